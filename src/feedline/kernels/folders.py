"""Locates feedline's cache folders."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """The path of a named cache folder. The folder may not exist, and may not be creatable."""
    import platformdirs  # Most pipelines never need it.

    try:
        root = os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline", False)
    except RuntimeError:  # There is no home directory, as in a container that runs under any id.
        root = os.devnull
    return Path(root, name)
