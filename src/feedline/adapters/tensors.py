"""Elements as PyTorch's tensors, and on a device."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch

from feedline.adapters.feed import converted_ahead
from feedline.core import nest
from feedline.core.elements import Element
from feedline.core.node import Node
from feedline.core.ragged import Ragged
from feedline.core.sparse import Sparse
from feedline.ops.convert import Convert

_ARRAYS = (np.ndarray, np.generic, Ragged, Sparse)


def as_tensors(node: Node, device: Any) -> Node:
    """The plan, with stages that make its elements into tensors on a `torch.device`."""
    if device.type == "cuda":
        copier = _Copier(device)
        ahead = converted_ahead(node, lambda: copier.copy, "to_torch")
        return Convert(ahead, lambda: copier.hand_over, name="to_torch")
    return Convert(node, lambda: functools.partial(tensors_of, device=device), name="to_torch")


def tensors_of(element: Element, device: Any = "cpu") -> Element:
    """On the CPU they share the arrays' memory."""
    if str(device) == "cpu":
        return nest.map_leaves(functools.partial(_tensor, torch.from_numpy), element)
    return nest.map_leaves(
        functools.partial(_tensor, lambda array: torch.from_numpy(array).to(device)), element
    )


def _tensor(make: Any, leaf: Any) -> Any:
    """What PyTorch has no type for, such as text and dates, stays as it is."""
    if not isinstance(leaf, _ARRAYS) or leaf.dtype.kind not in "biufc":
        return leaf
    if isinstance(leaf, Sparse):
        indices, values = make(leaf.indices).T, make(leaf.values)
        return torch.sparse_coo_tensor(indices, values, leaf.shape, check_invariants=False)
    if isinstance(leaf, Ragged):
        if leaf.ragged_rank > 1:
            return leaf
        lengths = leaf.row_lengths().tolist() or [0]  # Or it would have to ask the device.
        return torch.nested.nested_tensor_from_jagged(
            make(leaf.values),
            make(leaf.row_splits),
            min_seqlen=min(lengths),
            max_seqlen=max(lengths),
        )
    return make(np.asarray(leaf))


class _Copier:
    """Copies through pinned memory on a stream of its own, so that no step waits for it."""

    def __init__(self, device: Any):
        # Another thread has another current device.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)

    def copy(self, element: Element) -> tuple[Element, list[Any]]:
        copies = []

        def make(array: Any) -> Any:
            copies.append(torch.from_numpy(array).pin_memory().to(self._device, non_blocking=True))
            return copies[-1]

        with torch.cuda.device(self._device), torch.cuda.stream(stream := _stream(self._device)):
            element = nest.map_leaves(functools.partial(_tensor, make), element)
        stream.synchronize()
        return element, copies

    def hand_over(self, copied: tuple[Element, list[Any]]) -> Element:
        """Unless told who uses their memory, PyTorch would give it to a later copy too soon."""
        element, copies = copied
        stream = torch.cuda.current_stream(self._device)
        for tensor in copies:
            tensor.record_stream(stream)
        return element


@functools.cache
def _stream(device: Any) -> Any:
    return torch.cuda.Stream(device)
