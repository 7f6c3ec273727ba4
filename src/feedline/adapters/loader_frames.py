"""Inspects the call stack for what a `DataLoader` is doing, since it tells its dataset nothing."""

import sys
import traceback

import torch
from torch.utils.data import _utils

from feedline.base.extras import require_internal

_LOADERS = ("torch.utils.data.", "torchdata.stateful_dataloader.")
_FETCH = getattr(getattr(_utils.fetch, "_IterableDatasetFetcher", None), "fetch", None)
_IS_KNOWN = getattr(_FETCH, "__module__", "").startswith(_LOADERS)
require_internal(_IS_KNOWN, torch, "the fetcher of a DataLoader")


def is_under_a_loader() -> bool:
    """Whether a loader is among the callers. A loader without workers gives no other sign."""
    frames = traceback.walk_stack(sys._getframe())
    return any(str(frame.f_globals.get("__name__")).startswith(_LOADERS) for frame, _ in frames)


def is_fetching() -> bool:
    """Whether a worker is making a batch, as opposed to starting or ending an epoch."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is getattr(_FETCH, "__code__", None) for frame, _ in frames)
