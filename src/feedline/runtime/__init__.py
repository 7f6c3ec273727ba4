"""Threads and queues. This layer knows cursors and blocks, and no operator."""
