"""Where feedline keeps what it could work out again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    """A folder that need not exist, and that it may not be possible to make."""
    import platformdirs  # Most pipelines never need it.

    try:
        root = os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline", False)
    except RuntimeError:  # The user has no home, as in a container that runs under any id.
        root = os.devnull
    return Path(root, name)
