"""Nests: the tuples, dicts, named tuples and dataclasses that hold an element's leaves.

Anything else is a leaf, lists and `None` included. Dicts keep their key order.

This is not optree, which took a fifth as long to import as NumPy, and which lacks the operations
that blocks need on columns of nests.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import InvalidArgumentError

_MAX_DISPLAY = 64
COMMON_LEAVES = frozenset({np.ndarray, str, bytes, np.int64, np.float64, np.float32, np.bool_})
"""Testing for these first spares most leaves a call of `container_kind`."""


def _container_kind(cls: type) -> type | None:
    """The type that a container of class `cls` is rebuilt as, or `None` for a leaf."""
    if issubclass(cls, tuple):
        return cls if cls is tuple or hasattr(cls, "_fields") else None
    if issubclass(cls, Mapping):
        return OrderedDict if cls is OrderedDict else dict
    return cls if dataclasses.is_dataclass(cls) else None


container_kind: Callable[[type], type | None] = functools.lru_cache(1024)(_container_kind)


def is_special_dict(cls: type) -> bool:
    """Whether `cls` is a dict subclass with its own behaviour, such as `Counter`.

    An element keeps such a class, and so has no columnar form. Its batch and spec are plain dicts.
    """
    return cls is not dict and cls is not OrderedDict and issubclass(cls, dict)


def has_special_dict(nest: Any) -> bool:
    """Whether `is_special_dict` holds for any container in a nest."""
    if (kind := container_kind(nest.__class__)) is None:
        return False
    children = (getter(kind, key)(nest) for key in _keys(kind, nest))
    return is_special_dict(type(nest)) or any(map(has_special_dict, children))


def _is_mapping(kind: type | None) -> bool:
    return kind is dict or kind is OrderedDict


def _keys(kind: type, container: Any) -> tuple[Any, ...]:
    if _is_mapping(kind):
        return tuple(container)
    if kind is tuple:
        return tuple(range(len(container)))
    if issubclass(kind, tuple):
        return tuple(container._fields)
    return tuple(field.name for field in dataclasses.fields(container))


def getter(kind: type, key: Any) -> Callable[[Any], Any]:
    by_item = kind is tuple or _is_mapping(kind)
    return operator.itemgetter(key) if by_item else operator.attrgetter(key)


def _assemble(kind: Any, keys: tuple[Any, ...], children: Iterable[Any]) -> Any:
    if issubclass(kind, tuple):
        return tuple.__new__(kind, children)
    if _is_mapping(kind):
        return kind(zip(keys, children, strict=True))
    # Not through the constructor: `__post_init__` is user code, and has already run once.
    instance = object.__new__(kind)
    for key, child in zip(keys, children, strict=True):
        object.__setattr__(instance, key, child)
    return instance


def dicts_of(keys: Sequence[Any], columns: Sequence[Iterable[Any]]) -> Iterator[dict[Any, Any]]:
    """A dict for each row, given a column of values for each key."""
    if len(keys) <= _MAX_DISPLAY:
        return _dict_builder(len(keys))(*keys, *columns)
    return map(dict, map(zip, itertools.repeat(keys), zip(*columns, strict=True)))


@functools.cache
def _dict_builder(size: int) -> Callable[..., Iterator[Any]]:
    """A function of `size` keys and as many columns, which yields a dict for each row.

    It is generated because a dict display is four times as fast as `dict(zip(keys, row))`.
    """
    keys, values, columns = ([f"{letter}{i}" for i in range(size)] for letter in "kvc")
    display = ", ".join(map("{}: {}".format, keys, values))
    rows = f"for {', '.join(values)}, in zip({', '.join(columns)})"
    return eval(f"lambda {', '.join(keys + columns)}: ({{{display}}} {rows})")  # type: ignore[no-any-return]


class Structure(NamedTuple):
    """A nest without its leaves."""

    kind: type | None = None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The nest that holds `leaves`."""
        leaves = iter(leaves)
        if self.kind is None:
            return next(leaves)
        children = [next(leaves) if x.kind is None else x.build(leaves) for x in self.children]
        return _assemble(self.kind, self.keys, children)

    def build_each(self, columns: Iterable[Iterable[Any]], count: int) -> Iterator[Any]:
        """`count` nests, given a column of values for each leaf."""
        columns = iter(columns)
        if self.kind is None:
            return iter(next(columns))
        children = [
            next(columns) if child.kind is None else child.build_each(columns, count)
            for child in self.children
        ]
        if self.kind is dict and children:
            return dicts_of(self.keys, children)
        rows = zip(*children, strict=True) if children else itertools.repeat((), count)
        if self.kind is tuple:
            return rows
        return map(functools.partial(_assemble, self.kind, self.keys), rows)

    def columns_of(self, nests: Sequence[Any], *, exact: bool = False) -> list[Sequence[Any]]:
        """The reverse of `build_each`. Unless `exact`, dicts may list their keys in any order."""
        parts = self.children_of_each(nests, exact=exact)
        if self.kind is None:
            return [nests]
        pairs = zip(self.children, parts, strict=True)
        return [column for child, part in pairs for column in child.columns_of(part, exact=exact)]

    def children_of_each(self, nests: Sequence[Any], *, exact: bool = False) -> list[list[Any]]:
        """For each key, that child of every nest. Raises unless all match the top level."""
        if not self._fits(nests, exact):
            found = next(structure_of(nest) for nest in nests if not self._fits([nest], exact))
            raise InvalidArgumentError(f"Expected the structure {self}, but got {found}.")
        kind = self.kind
        return [] if kind is None else [list(map(getter(kind, key), nests)) for key in self.keys]

    def leaves_of(self, nest: Any) -> list[Any]:
        """The leaves of a nest that must have this structure, in this structure's order."""
        return [column[0] for column in self.columns_of([nest])]

    def children_of(self, nest: Any) -> list[Any]:
        """A container's direct children. Raises unless it matches this structure's top level."""
        if self.kind is None or not self._fits([nest], exact=False):
            raise InvalidArgumentError(f"Expected the structure {self}, but got {nest!r}.")
        return [getter(self.kind, key)(nest) for key in self.keys]

    def paths(self, root: str = "element") -> list[str]:
        """The Python expression for each leaf, as in `element[0]['label']`."""
        if self.kind is None:
            return [root]
        by_item = self.kind is tuple or _is_mapping(self.kind)
        return [
            path
            for key, child in zip(self.keys, self.children, strict=True)
            for path in child.paths(f"{root}[{key!r}]" if by_item else f"{root}.{key}")
        ]

    def routes(self) -> list[tuple[Any, ...]]:
        """The keys that lead to each leaf."""
        if self.kind is None:
            return [()]
        pairs = zip(self.keys, self.children, strict=True)
        return [(key, *rest) for key, child in pairs for rest in child.routes()]

    def outermost(self) -> Structure:
        """This structure with a leaf in the place of each child."""
        return self._replace(children=(LEAF,) * len(self.children))

    def graft(self, subtrees: Iterator[Structure]) -> Structure:
        """This structure with one of `subtrees` in the place of each leaf."""
        if self.kind is None:
            return next(subtrees)
        return self._replace(children=tuple(child.graft(subtrees) for child in self.children))

    def kinds(self) -> set[type]:
        """Every container type in the nest."""
        kinds = set() if self.kind is None else {self.kind}
        for child in self.children:
            if child.kind is not None:
                kinds |= child.kinds()
        return kinds

    def _fits(self, nests: Sequence[Any], exact: bool) -> bool:
        """Whether the outermost container of each nest is this structure's."""
        classes = set(map(type, nests))
        kinds = set(map(container_kind, classes))
        if not _is_mapping(self.kind):
            return kinds == {self.kind} and (
                self.kind is not tuple or set(map(len, nests)) == {len(self.keys)}
            )
        if not (classes == {self.kind} if exact else all(map(_is_mapping, kinds))):
            return False
        orders = set(map(tuple, nests))
        return orders == {self.keys} if exact else all(set(o) == set(self.keys) for o in orders)

    def __repr__(self) -> str:
        if self.kind is None:
            return "*"
        if self.kind is tuple:
            return repr(self.children)
        fields = dict(zip(self.keys, self.children, strict=True))
        return repr(fields) if _is_mapping(self.kind) else f"{self.kind.__name__}({fields})"


LEAF = Structure()


def flatten(nest: Any) -> tuple[list[Any], Structure]:
    """A nest's leaves, and the structure that rebuilds it from them."""
    leaves: list[Any] = []
    return leaves, _collect(nest, leaves)


def _collect(nest: Any, leaves: list[Any]) -> Structure:
    kind = container_kind(nest.__class__)
    if kind is None:
        leaves.append(nest)
        return LEAF
    keys = _keys(kind, nest)
    return Structure(kind, keys, tuple(_collect(getter(kind, key)(nest), leaves) for key in keys))


def structure_of(nest: Any) -> Structure:
    return flatten(nest)[1]


def outermost_of(nest: Any) -> Structure:
    """As `structure_of(nest).outermost()`, without visiting the children."""
    if (kind := container_kind(nest.__class__)) is None:
        return LEAF
    return Structure(kind, keys := _keys(kind, nest), (LEAF,) * len(keys))


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    """A new nest of the same structure, with `function` applied to each leaf."""
    kind = container_kind(nest.__class__)
    if kind is None:
        return function(nest)
    keys = _keys(kind, nest)
    return _assemble(kind, keys, [map_leaves(function, getter(kind, key)(nest)) for key in keys])
