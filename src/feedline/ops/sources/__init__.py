"""Operators that start a pipeline from memory or from Python code."""
