"""Threads, workers and their tuning. This layer knows cursors and blocks, and no operator.

A stage that works ahead only says what its next task is. A `Lookahead` runs the tasks, and hands
their results on in order. A task for a process or for Ray is a thread that sends a block to a
`WorkerPool` and waits. So retries, tuning and cancelling are written once.

No more tasks start than fit the memory budget. A batch that is too large for every thread to have
one is made in parts, which the last thread to finish joins.
"""
