"""Reads the folders that TensorFlow Datasets prepares, without importing it."""
