"""Where feedline keeps what it could work out again."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    import platformdirs  # Most pipelines never need it.

    root = os.environ.get("FEEDLINE_CACHE") or platformdirs.user_cache_dir("feedline", False)
    return Path(root, name)
