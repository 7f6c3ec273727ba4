"""Datasets on disk: the one format of `save`, `cache` and `snapshot`."""
