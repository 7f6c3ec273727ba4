"""Elements as PyTorch's tensors, and on a device."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from feedline.adapters.feed import converted_ahead
from feedline.core import nest
from feedline.core.elements import Array, Element
from feedline.core.errors import InvalidArgumentError
from feedline.core.node import Node
from feedline.core.ragged import Ragged
from feedline.core.sparse import Sparse
from feedline.ops.convert import Convert

Move = Callable[[Any], Any]

_NUMBERS = "biufc"


def as_tensors(node: Node, device: Any) -> Node:
    """The plan, with stages that make its elements into tensors on a `torch.device`."""
    if device.type == "cuda":
        copier = _Copier(device)
        ahead = converted_ahead(node, lambda: copier.copy, "to_torch")
        return Convert(ahead, lambda: copier.hand_over, name="to_torch")
    moving = functools.partial(tensors_of, move=lambda tensor: tensor.to(device))
    return Convert(node, lambda: tensors_of if device.type == "cpu" else moving, name="to_torch")


def tensors_of(element: Element, move: Move = lambda tensor: tensor) -> Element:
    """Unless they are moved, they share the arrays' memory."""
    return nest.map_leaves(functools.partial(_tensor, move), element)


def _tensor(move: Move, leaf: Any) -> Any:
    """What PyTorch has no type for, such as text and dates, stays as it is."""
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in _NUMBERS:
        return move(torch.from_numpy(np.asarray(leaf)))
    if isinstance(leaf, np.ndarray) and isinstance(next(leaf.flat, None), torch.Tensor):
        return move(_stacked(leaf))
    if isinstance(leaf, Sparse) and leaf.dtype.kind in _NUMBERS:
        indices, values = _tensor(move, leaf.indices).T, _tensor(move, leaf.values)
        return torch.sparse_coo_tensor(indices, values, leaf.shape, check_invariants=False)
    if isinstance(leaf, Ragged) and leaf.dtype.kind in _NUMBERS and leaf.ragged_rank == 1:
        values, offsets = _tensor(move, leaf.values), _tensor(move, leaf.row_splits)
        lengths = leaf.row_lengths().tolist() or [0]  # Or it would have to ask the device.
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
        )
    return move(leaf) if isinstance(leaf, torch.Tensor) else leaf


def _stacked(tensors: Array) -> Any:
    """To a pipeline a tensor is an object, and a batch of them is an array of objects."""
    if len(shapes := {tuple(tensor.shape) for tensor in tensors.flat}) > 1:
        raise InvalidArgumentError(
            f"Tensors of shapes {' and '.join(map(str, sorted(shapes)[:2]))} form no batch. Map "
            "each to tensor.numpy(), and use padded_batch or ragged_batch."
        )
    return torch.stack(list(tensors.flat)).reshape((*tensors.shape, *shapes.pop()))


class _Copier:
    """Copies through pinned memory on a stream of its own, so that no step waits for it."""

    def __init__(self, device: Any):
        # Another thread has another current device.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)

    def copy(self, element: Element) -> tuple[Element, list[Any]]:
        copies = []

        def move(tensor: Any) -> Any:
            source = tensor.pin_memory() if tensor.is_cpu else tensor
            copies.append(source.to(self._device, non_blocking=True))
            return copies[-1]

        with torch.cuda.device(self._device), torch.cuda.stream(stream := _stream(self._device)):
            element = tensors_of(element, move)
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
