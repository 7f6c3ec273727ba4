"""Threads, workers and their tuning. This layer knows cursors and blocks, and no operator."""
