"""What a `DataLoader` is doing. It tells its dataset nothing, so this looks at the call stack."""

import sys
import traceback

import torch
from torch.utils.data import _utils

from feedline.base.extras import require_internal

_LOADERS = ("torch.utils.data.", "torchdata.stateful_dataloader.")
_FETCH = getattr(getattr(_utils.fetch, "_IterableDatasetFetcher", None), "fetch", None)
require_internal(
    getattr(_FETCH, "__module__", "").startswith(_LOADERS), torch, "the fetcher of a DataLoader"
)


def is_under_a_loader() -> bool:
    """Whether a loader is the caller. One without workers gives no other sign of itself."""
    frames = traceback.walk_stack(sys._getframe())
    return any(str(frame.f_globals.get("__name__")).startswith(_LOADERS) for frame, _ in frames)


def is_fetching() -> bool:
    """Whether a worker is making a batch, as opposed to starting or ending an epoch."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is getattr(_FETCH, "__code__", None) for frame, _ in frames)
