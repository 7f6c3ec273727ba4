"""Sharing a pipeline's batches among training processes, and among a cluster's workers."""
