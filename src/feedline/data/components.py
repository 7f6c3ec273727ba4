"""Calling a function on an element, or on its components."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import Element

ALL: Any = ...


@dataclass(frozen=True)
class Wrapper(ABC):
    """An internal function around a user's `func`. It gets each element whole, never unpacked.

    A wrapper can be traced if `func` can. Its other fields must be constants.
    """

    func: Callable[..., Any]

    @abstractmethod
    def __call__(self, element: Element) -> Any: ...


@dataclass(frozen=True)
class OnComponents(Wrapper):
    """Maps one of an element's outermost components, or `ALL`."""

    key: Any
    """A name or an index. An element that is a single leaf is its own component 0."""

    def __call__(self, element: Element) -> Element:
        structure = nest.structure_of(element)
        is_leaf = structure.kind is None
        parts = [element] if is_leaf else structure.children_of(element)
        for index in range(len(parts)) if self.key is ALL else [self._find(structure.keys, parts)]:
            parts[index] = call(self.func, parts[index])
        return parts[0] if is_leaf else structure.outermost().build(parts)

    def _find(self, keys: tuple[Any, ...], parts: list[Any]) -> int:
        if self.key in keys:
            return keys.index(self.key)
        if isinstance(self.key, int) and -len(parts) <= self.key < len(parts):
            return self.key
        raise InvalidArgumentError(
            f"The element has no component {self.key!r}. Its components are {list(keys or [0])}."
        )


def spread_type(function: Callable[..., Any]) -> type | None:
    """The type of element that is unpacked into this function's arguments, if any."""
    return None if isinstance(function, Wrapper) else tuple


def call(function: Callable[..., Any], element: Element) -> Any:
    """Call a function on an element. A plain tuple is unpacked into positional arguments."""
    spread = type(element) is spread_type(function)
    return function(*element) if spread else function(element)


def name_of(function: Any) -> str:
    while isinstance(function, Wrapper | functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))
