"""A record of the values that a function captured when it was traced, to detect later changes."""

import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from feedline.data.elements import PLAIN_DTYPES
from feedline.data.spec import text_type

_SMALL_ARRAY_BYTES = 1 << 16
_MAX_COPIED_BYTES = 1 << 22
"""Comparing more than this takes longer than tracing a function again."""
_ITEMS_PER_ROW = 256
"""Comparing this many items takes about as long as one call of a function."""


class CapturedValues:
    def __init__(self) -> None:
        self._values: list[tuple[Any, Callable[..., Any], tuple[Any, ...]]] = []
        self._containers: list[tuple[Any, list[Any]]] = []
        self._arrays: list[tuple[Any, Any]] = []
        self._large_arrays: list[tuple[Any, Any]] = []
        self._copied_bytes = 0
        self.size = 0
        """How many items of containers `is_current` compares."""

    def note_value(self, value: Any, read: Callable[..., Any], *arguments: Any) -> None:
        """Record that `read(*arguments)` has to go on giving `value`."""
        self._values.append((value, read, arguments))

    def note_container(self, container: Any) -> None:
        if not isinstance(container, tuple | frozenset):
            self._containers.append((container, items_of(container)))
            self.size += len(container)

    def note_array(self, array: Any) -> None:
        """Record an array. The contents of a large one are compared only between passes."""
        self.note_value(True, _has_layout, array, array.shape, array.dtype)
        if array.nbytes <= _SMALL_ARRAY_BYTES:
            self._arrays.append((array, _contents(array)))
            return
        self._copied_bytes += array.nbytes
        is_copied = self._copied_bytes <= _MAX_COPIED_BYTES and type(array) is np.ndarray
        self._large_arrays.append((array, _contents(array) if is_copied else None))

    def is_current(self, rows: int | None = None) -> bool:
        """Whether nothing has changed. False too if checking would cost more than `rows` calls."""
        if rows is not None and self.size > rows * _ITEMS_PER_ROW:
            return False
        for old, read, arguments in self._values:
            if (new := read(*arguments)) is not old and not _is_same(old, new):
                return False
        for array, contents in self._arrays:
            if not _holds(array, contents):
                return False
        return all(_are_same(items_of(new), old) for new, old in self._containers)

    def has_same_large_arrays(self) -> bool:
        """Whether the large arrays are unchanged. False if one was too large to keep a copy of."""
        return all(old is not None and _holds(array, old) for array, old in self._large_arrays)


class _OrderedSet(set[Any]):
    """A copy of a set that keeps the order of the original, which a plain copy need not."""

    def __init__(self, items: Iterable[Any]):
        self._items = list(items)
        super().__init__(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __repr__(self) -> str:
        return f"{{{repr(self._items)[1:-1]}}}"


def copy_of(container: Any, convert: Callable[[Any], Any] | None = None) -> Any:
    """A shallow copy of one of Python's containers, with `convert` applied to keys and items."""
    kind = type(container)
    if isinstance(container, dict):
        pairs = list(container.items())  # Converting may import, and this may be `sys.modules`.
        return kind((convert(k), convert(v)) for k, v in pairs) if convert else container.copy()
    if convert is None and isinstance(container, tuple | frozenset):
        return container
    items = list(container if convert is None else map(convert, container))
    if kind is list:
        return items
    copy = kind(items)
    return copy if all(map(operator.is_, copy, items)) else _OrderedSet(items)


def items_of(container: Any) -> list[Any]:
    """The items of a container, or the keys and then the values of a dict."""
    if isinstance(container, dict):
        base: Any = OrderedDict if isinstance(container, OrderedDict) else dict
        return [*base.keys(container), *base.values(container)]
    return list(list.__iter__(container) if isinstance(container, list) else container)


def have_same_items(first: Any, second: Any) -> bool:
    """Whether two containers hold the very same objects, in the same order."""
    return _are_same(items_of(first), items_of(second))


def _are_same(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second))


def _contents(array: Any) -> Any:
    """A copy to compare with. Text is listed, since its bytes are addresses that may be reused."""
    if array.dtype.kind == "T" or (array.dtype == object and text_type(array) is not None):
        return array.tolist()
    return array.tobytes()


def _holds(array: Any, contents: Any) -> bool:
    """Whether `_contents` would give the same again. Numbers are compared with no copy."""
    if array.dtype in PLAIN_DTYPES and array.flags.c_contiguous and type(contents) is bytes:
        return len(contents) == array.nbytes and contents.startswith(array.data)
    return bool(_contents(array) == contents)


def _has_layout(array: Any, shape: tuple[int, ...], dtype: Any) -> bool:
    return bool(array.shape == shape and array.dtype == dtype)


def _is_same(old: Any, new: Any) -> bool:
    """Compare by identity, except for bound methods, which each lookup creates anew."""
    is_method = type(old) is type(new) and type(old) in (types.MethodType, types.BuiltinMethodType)
    return old is new or (is_method and bool(old == new))
