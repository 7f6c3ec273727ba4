"""Inspects the call stack for what a `DataLoader` is doing, since it tells its dataset nothing."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

import torch
from torch.utils.data import _utils

from feedline.base.extras import require_internal

_LOADERS = ("torch.utils.data.", "torchdata.stateful_dataloader.")
_ACCELERATE_CLASSES = ("DataLoaderDispatcher", "DataLoaderShard", "IterableDatasetShard")
_FETCH = getattr(getattr(_utils.fetch, "_IterableDatasetFetcher", None), "fetch", None)
_IS_KNOWN = getattr(_FETCH, "__module__", "").startswith(_LOADERS)
require_internal(_IS_KNOWN, torch, "the fetcher of a DataLoader")


def is_under_a_loader() -> bool:
    """Whether a loader is among the callers. A loader without workers gives no other sign."""
    return any(str(frame.f_globals.get("__name__")).startswith(_LOADERS) for frame in _callers())


def is_fetching() -> bool:
    """Whether a worker is making a batch, as opposed to starting or ending an epoch."""
    return any(frame.f_code is getattr(_FETCH, "__code__", None) for frame in _callers())


def accelerate_callers() -> list[Any]:
    """Accelerate's loaders and dataset wrappers among the callers, from the nearest outwards."""
    if (module := sys.modules.get("accelerate.data_loader")) is None:
        return []
    classes: Any = tuple(getattr(module, name, None) for name in _ACCELERATE_CLASSES)
    require_internal(all(classes), sys.modules["accelerate"], "the classes of a prepared loader")
    owners = (frame.f_locals.get("self") for frame in _callers() if frame.f_globals is vars(module))
    return [owner for owner in owners if isinstance(owner, classes)]


def is_under_a_hugging_face_trainer() -> bool:
    return any(frame.f_globals.get("__name__") == "transformers.trainer" for frame in _callers())


def _callers() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
