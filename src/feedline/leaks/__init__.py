"""Keeps parts, shards and ranks disjoint: one analysis, and run-time checks for the rest.

A stage that selects by position has a requirement (`engine/requirement.py`): the causes of disorder
that it rules out, each with its cure. `repeatability.py` carries that need up to the sources, and
lists what stands against it. `split`, `take` with `skip`, `shard`, ranks, a loader's workers,
stores and `state_dict` all ask it.

Where user code decides an order that has to repeat, `order_checks.py` notes a digest at some
positions. Passes compare their notes through the node's history, a loader's workers through their
shared files, and ranks through the store of PyTorch's process group.
"""
