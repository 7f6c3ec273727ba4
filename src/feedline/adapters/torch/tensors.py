"""Converts elements to PyTorch tensors, and copies them to a device."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import get_worker_info
from torch.utils.data._utils.collate import default_collate_fn_map

from feedline.adapters.feed import converted_ahead
from feedline.adapters.torch.loader_frames import is_under_a_loader
from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import Array, Element, object_array, to_element
from feedline.data.framework_arrays import as_numpy, framework_of
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.engine.node import Node
from feedline.ops.passthrough.convert import Convert

Move = Callable[[Any], Any]

_NATIVE = {np.dtype(code).type for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()}
"""The types that `torch.from_numpy` takes."""


def as_tensors(node: Node, device: Any) -> Node:
    """The plan, with stages that make its elements into tensors on a `torch.device`."""
    if device.type == "cuda":
        ahead = converted_ahead(node, lambda: _Copier(device).copy, "to_torch")
        return Convert(ahead, lambda: _for_this_loop(_hand_over), name="to_torch")
    moving = functools.partial(tensors_of, move=lambda tensor: tensor.to(device))
    convert = tensors_of if device.type == "cpu" else moving
    return Convert(node, lambda: _for_this_loop(convert), name="to_torch")


def tensors_of(element: Element, move: Move = lambda tensor: tensor) -> Element:
    """An element with tensors for its arrays. They share memory unless `move` copies them."""
    return nest.map_leaves(functools.partial(_tensor, move), element)


def _tensor(move: Move, leaf: Any) -> Any:
    """One leaf as a tensor. Text, dates and others that PyTorch has no dtype for are unchanged."""
    if framework_of(leaf.__class__) in ("jax", "tensorflow"):
        leaf = to_element(as_numpy(leaf))
    if type(leaf) is list:
        return _of_list(move, leaf)
    if isinstance(leaf, np.ndarray | np.generic):
        if leaf.dtype.type in _NATIVE:
            return move(torch.from_numpy(np.asarray(leaf)))
        if (dtype := _torch_dtype(leaf.dtype)) is not None:
            return move(torch.from_numpy(np.asarray(leaf).view(f"u{leaf.itemsize}")).view(dtype))
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            return _of_objects(move, leaf)
        return _as_numpy_leaf(leaf) if get_worker_info() else leaf
    if isinstance(leaf, Sparse) and _torch_dtype(leaf.dtype):
        indices, values = _tensor(move, leaf.indices).T, _tensor(move, leaf.values)
        return torch.sparse_coo_tensor(indices, values, leaf.shape, check_invariants=False)
    if isinstance(leaf, Ragged) and _torch_dtype(leaf.dtype) and leaf.ragged_rank == 1:
        values, offsets = _tensor(move, leaf.values), _tensor(move, leaf.row_splits)
        lengths = leaf.row_lengths().tolist() or [0]  # Spares PyTorch a sync with the device.
        return torch.nested.nested_tensor_from_jagged(
            values, offsets, min_seqlen=min(lengths), max_seqlen=max(lengths)
        )
    return move(leaf) if isinstance(leaf, torch.Tensor) else leaf


@functools.lru_cache
def _torch_dtype(dtype: np.dtype[Any]) -> Any:
    """The matching PyTorch dtype, or `None`. The small floats of ml_dtypes have PyTorch's names."""
    if dtype.kind in "biufc" or "float" in dtype.name:
        return getattr(torch, dtype.name, None)
    return None


class NumpyLeaf(np.ndarray[Any, Any]):
    """Wraps dates, records and other arrays that no tensor holds, while in a `DataLoader`.

    A loader fails on such values if they are plain NumPy arrays, but leaves a subclass alone.
    """

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A worker's results arrive as NumPy's own arrays and scalars."""
        return np.asarray(self)[()].__reduce_ex__(protocol)


# PyTorch documents this table as the way to batch a further class.
default_collate_fn_map[NumpyLeaf] = lambda leaves, **_: np.stack(list(map(np.asarray, leaves)))


def _as_numpy_leaf(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype != object:
        return np.asarray(leaf).view(NumpyLeaf)
    return leaf


def _for_this_loop(convert: Callable[[Any], Element]) -> Callable[[Any], Element]:
    if is_under_a_loader():
        return lambda element: nest.map_leaves(_as_numpy_leaf, convert(element))
    return convert


def _of_list(move: Move, items: list[Any]) -> Any:
    """Convert a list that forms no array. Alike tensors are stacked, and other items converted."""
    forms = {(x.shape, x.dtype, x.device) if isinstance(x, torch.Tensor) else None for x in items}
    if len(forms) == 1 and None not in forms:
        return move(torch.stack(items))
    return [tensors_of(item, move) for item in items]


def _of_objects(move: Move, batch: Array) -> Any:
    """Convert an object array, which may hold lists, or tensors that NumPy can't hold."""
    if isinstance(first := next(batch.flat, None), torch.Tensor):
        return move(_stacked(batch))
    if isinstance(first, str | bytes) or list not in map(type, batch.flat):
        return batch
    rows = object_array([_of_list(move, x) if type(x) is list else x for x in batch.flat])
    shapes = {row.shape if isinstance(row, torch.Tensor) else None for row in rows}
    rows = rows.reshape(batch.shape)
    return _stacked(rows) if len(shapes) == 1 and None not in shapes else rows


def _stacked(tensors: Array) -> Any:
    if len(shapes := {tuple(tensor.shape) for tensor in tensors.flat}) > 1:
        raise InvalidArgumentError(
            f"Tensors of shapes {' and '.join(map(str, sorted(shapes)[:2]))} form no batch. Map "
            "each to tensor.detach().cpu(), in a dtype that NumPy has, and use padded_batch."
        )
    return torch.stack(list(tensors.flat)).reshape((*tensors.shape, *shapes.pop()))


class _Copier:
    """Copies through pinned memory on a separate CUDA stream, so that no training step waits.

    One is made for each pass, on the loop's thread, since each thread has a current device and a
    current stream of its own.
    """

    def __init__(self, device: Any):
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device = torch.device("cuda", index)
        self._stream = _stream(self._device)
        # The loop's stream may still be writing tensors that the pipeline's source holds.
        self._stream.wait_stream(torch.cuda.current_stream(self._device))

    def copy(self, element: Element) -> tuple[Element, list[Any]]:
        copies = []

        def move(tensor: Any) -> Any:
            source = tensor.pin_memory() if tensor.is_cpu else tensor
            copies.append(source.to(self._device, non_blocking=True))
            return copies[-1]

        # The pipeline's functions queue their kernels on this thread's stream. Training usually
        # runs on that stream too, so a batch from the CPU must not wait for it.
        if _has_cuda_tensor(element):
            self._stream.wait_stream(torch.cuda.current_stream(self._device))
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            element = tensors_of(element, move)
        self._stream.synchronize()
        return element, copies


def _has_cuda_tensor(element: Element) -> bool:
    """Whether the element has a CUDA tensor, even within a list or an object array."""
    for leaf in nest.flatten(element)[0]:
        if isinstance(leaf, np.ndarray) and leaf.dtype == object:
            leaf = [] if isinstance(next(leaf.flat, None), str | bytes) else list(leaf.flat)
        if isinstance(leaf, torch.Tensor) and leaf.is_cuda:
            return True
        if type(leaf) is list and any(map(_has_cuda_tensor, leaf)):
            return True
    return False


def _hand_over(copied: tuple[Element, list[Any]]) -> Element:
    """Record the consumer's stream, or PyTorch would reuse the tensors' memory too soon."""
    element, copies = copied
    for tensor in copies:
        tensor.record_stream(torch.cuda.current_stream(tensor.device))
    return element


@functools.cache
def _stream(device: Any) -> Any:
    return torch.cuda.Stream(device)
