"""What `strict=True` checks."""

import ast
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.loops.liveness import assigned_names, stores
from feedline.loops.places import UNBOUND, Scope

_KINDS = {bool: "b", int: "iu", float: "f", complex: "c"}


class Verifier:
    """Checks that each of a loop's variables keeps the type that it had before the loop."""

    def __init__(self, loop: ast.For, scope: Scope, live: set[str], site: str):
        self._site = site
        self._is_within_turn = False
        varying = assigned_names(loop.target, *loop.body)
        variables = live - assigned_names(loop.target)
        self._places = {}
        for node in stores(*loop.body):
            # Where the key changes from turn to turn, the whole container is the variable.
            while isinstance(node, ast.Subscript) and not scope.place_of(node, varying):
                node = node.value
            place = scope.place_of(node, varying)
            if place and getattr(node, "id", None) not in varying - variables:
                self._places[ast.unparse(node)] = place
        self._before = {name: _copied(place.get()) for name, place in self._places.items()}
        for name, value in self._before.items():
            if value is UNBOUND:
                raise InvalidTypeError(
                    f"{name} is undefined before the loop at {site}, which assigns it. "
                    "With strict=True, it needs a value of its type beforehand."
                )

    def watching(self, elements: Iterable[Any]) -> Iterator[Any]:
        for element in elements:
            self._is_within_turn = True
            yield element
            self.check()

    def check(self) -> None:
        """Raise if a variable changed type in the last turn, even one that left the loop."""
        if not self._is_within_turn:
            return
        self._is_within_turn = False
        for name, place in self._places.items():
            if not are_alike(old := self._before[name], new := place.get()):
                raise InvalidTypeError(
                    f"{name} is {_described(old)} before a turn of the loop at {self._site}, and "
                    f"{_described(new)} after it. With strict=True, it has to keep its type."
                )
            self._before[name] = _copied(new)


def are_alike(old: Any, new: Any) -> bool:
    """Whether two nests have the same types. A Python number matches NumPy's of its kind."""
    (olds, structure), (news, other) = nest.flatten(old), nest.flatten(new)
    return structure == other and all(map(_are_alike_leaves, olds, news))


def _are_alike_leaves(old: Any, new: Any) -> bool:
    if hasattr(old, "dtype") and hasattr(new, "dtype"):
        return bool(old.dtype == new.dtype and old.shape == new.shape)
    for plain, other in ((old, new), (new, old)):
        if type(plain) in _KINDS and isinstance(other, np.generic | np.ndarray):
            return other.shape == () and other.dtype.kind in _KINDS[type(plain)]
    return type(old) is type(new)


def _copied(value: Any) -> Any:
    """Copy a nest's containers but not its leaves, since a turn may change a dict in place."""
    return nest.map_leaves(lambda leaf: leaf, value)


class _Name(str):
    __repr__ = str.__str__


def _described(value: Any) -> str:
    def name_of(leaf: Any) -> _Name:
        if not hasattr(leaf, "dtype"):
            return _Name(leaf if leaf is None or leaf is UNBOUND else type(leaf).__name__)
        return _Name(f"{leaf.dtype}{list(leaf.shape) or ''}")

    return repr(nest.map_leaves(name_of, value))
