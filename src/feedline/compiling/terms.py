"""Source for the items of a value. An array need not be stored: it may be a formula of others."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.compiling.formulas import converted

Index = Sequence[str]


@dataclass(frozen=True)
class Term:
    """A value in generated code. `at` gives the source of the item at an index."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    at: Callable[[Index], str]
    flat: Callable[[str], str] | None = None
    """Gives the source of the item at a flat offset in C order. `None` if that needs division."""
    reads: frozenset[str] = frozenset()
    """The names of the buffers that the term reads."""
    computes: bool = False
    """Whether an item takes more than a load."""
    buffer: tuple[str, str] | None = None
    """If the term is stored: the name of its flat array, and its offset there."""

    @classmethod
    def scalar(cls, source: str, dtype: np.dtype[Any]) -> Term:
        return cls((), dtype, lambda _: source, lambda _: source)

    @classmethod
    def stored(
        cls, name: str, shape: Sequence[Any], dtype: np.dtype[Any], start: str = "0"
    ) -> Term:
        def flat(place: str) -> str:
            return f"{name}[np.uint64({start} + {place if shape else 0})]"

        def at(index: Index) -> str:
            return flat(place_of(index, shape))

        return cls(tuple(shape), dtype, at, flat, frozenset([name]), buffer=(name, start))

    @classmethod
    def of(cls, template: str, terms: Sequence[Term], shape: Any, dtype: np.dtype[Any]) -> Term:
        """A formula of terms that are broadcast together."""

        def at(index: Index) -> str:
            return template.format(*(term.at(_broadcast(index, term.shape)) for term in terms))

        def flat(place: str) -> str:
            return template.format(*(term.flat(place) for term in terms if term.flat))

        aligned = all(term.flat and term.shape in ((), shape) for term in terms)
        reads = frozenset().union(*(term.reads for term in terms))
        return cls(shape, dtype, at, flat if aligned else None, reads, computes=True)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def as_type(self, dtype: np.dtype[Any]) -> Term:
        if dtype == self.dtype:
            return self
        return Term.of(converted("{0}", dtype), [self], self.shape, dtype)

    def moved(self, shape: Any, origin: Callable[[Index], Index]) -> Term:
        """The same items in a new shape. `origin` maps each new index to the old index."""
        parts = self.reads, self.computes
        return Term(shape, self.dtype, lambda index: self.at(origin(index)), None, *parts)

    def reshaped(self, shape: Any) -> Term:
        flat = self.flat
        assert flat is not None
        parts = flat, self.reads, self.computes, self.buffer
        return Term(shape, self.dtype, lambda index: flat(place_of(index, shape)), *parts)

    def sliced(self, key: Sequence[Any]) -> Term:
        """Index by integers, slices and `None`. A string is the source of an index in range."""
        sizes = iter(self.shape)
        picks = [x if x is None else _picked(next(sizes), x) for x in key]
        shape = tuple(1 if x is None else len(x) for x in picks if not isinstance(x, str))

        def origin(index: Index) -> Index:
            new = iter(index)
            places = [(x, None if isinstance(x, str) else next(new)) for x in picks]
            return [x if i is None else f"({x.start} + {x.step} * {i})" for x, i in places if x]

        return self.moved(shape, origin)


def place_of(index: Index, shape: Sequence[int]) -> str:
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return " + ".join(f"{i} * {n}" for i, n in zip(index, strides, strict=True)) or "0"


def _broadcast(index: Index, shape: tuple[int, ...]) -> Index:
    pairs = zip(index[len(index) - len(shape) :], shape, strict=True)
    return [i if size > 1 else "0" for i, size in pairs]


def _picked(size: int, item: Any) -> Any:
    picked = item if isinstance(item, str) else range(size)[item]
    return picked if isinstance(picked, range) else str(picked)
