"""What a function's captured values were when it was traced, to tell whether they still are."""

import operator
import types
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_MAX_ARRAY_BYTES = 1 << 16
_ITEMS_PER_ROW = 256
"""Comparing this many items takes about as long as one call of a function."""


class CapturedValues:
    def __init__(self) -> None:
        self._values: list[tuple[Any, Callable[..., Any], tuple[Any, ...]]] = []
        self._containers: list[tuple[Any, Any]] = []
        self._arrays: list[tuple[Any, bytes]] = []
        self._size = 0

    def note_value(self, value: Any, read: Callable[..., Any], *arguments: Any) -> None:
        self._values.append((value, read, arguments))

    def note_container(self, container: Any, copy: Any) -> None:
        if not isinstance(container, tuple | frozenset):
            self._containers.append((container, copy))
            self._size += len(container)

    def note_array(self, array: Any) -> None:
        """A large array is not copied. It has to stay unchanged, as a source's does."""
        if array.nbytes <= _MAX_ARRAY_BYTES:
            self._arrays.append((array, array.tobytes()))

    def is_current(self, rows: int) -> bool:
        """Whether nothing has changed. False too if checking would cost more than `rows` calls."""
        return (
            self._size <= rows * _ITEMS_PER_ROW
            and all(_is_same(old, read(*arguments)) for old, read, arguments in self._values)
            and all(array.tobytes() == old for array, old in self._arrays)
            and all(have_same_items(new, old) for new, old in self._containers)
        )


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
        pairs = container.items()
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
    return len(first) == len(second) and all(map(operator.is_, items_of(first), items_of(second)))


def _is_same(old: Any, new: Any) -> bool:
    """Compare by identity, except for bound methods, which each lookup creates anew."""
    is_method = type(old) is type(new) and type(old) in (types.MethodType, types.BuiltinMethodType)
    return old is new or (is_method and bool(old == new))
