"""Pairs each element with a key, for the stages that group or count by one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import Failure, InvalidTypeError
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import few_integers, spec
from feedline.data.components import Wrapper, call, name_of
from feedline.data.elements import Array, Element, object_array, preview
from feedline.data.framework_arrays import as_numpy
from feedline.data.spec import UNKNOWN_SPEC, Spec, TensorSpec, component
from feedline.data.text import Text
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.ops.elementwise.map import Map
from feedline.tracing.captures import Captures

_ANY = TensorSpec(None, object)


@dataclass(frozen=True)
class WithKey(Wrapper):
    def __call__(self, element: Element) -> Element:
        return call(self.func, element), element


class Keyed(Map):
    """A map that gives `(key, element)`, and is traced like any other."""

    kind = "key"
    decides_order = True
    takes_workers = False

    parameter: str = field(kw_only=True, compare=False)
    """The name under which the user passed the function, such as `key_func`."""

    @classmethod
    def of(cls, source: Node, function: Callable[..., Any], parameter: str) -> Keyed:
        own = WithKey(function), Randomness.create("key", None), Captures(function)
        return cls(source, *own, parameter=parameter)

    def title(self) -> str:
        return f"{self.parameter}({name_of(self.function)})"

    @property
    def spec(self) -> Spec:
        """Has the input's spec for the element, even if the key function can't be traced."""
        traced, element = self.analysis.spec, self.input.spec
        return traced if traced is not UNKNOWN_SPEC or element is UNKNOWN_SPEC else (_ANY, element)


def element_spec(keyed: Node) -> Spec:
    return component(keyed.spec, 1)


def key_of(value: Any) -> Any:
    """A key as a Python `int`, `str` or `bytes`. Any other type raises."""
    if isinstance(value := as_numpy(value), np.integer | np.bool_):
        return int(value)
    if type(value) is str or type(value) is bytes:
        return value
    raise InvalidTypeError(
        f"Expected the key to be an integer or a string, but got {preview(value)}."
    )


def one_type(known: type | None, key: Any) -> type:
    """The type of `key`. Raises unless it is the `known` type, since keys have to be sorted."""
    if known not in (None, type(key)):
        raise InvalidTypeError(f"Expected keys of one type, but got {key!r} after another.")
    return type(key)


class KeyedRun(NamedTuple):
    """Consecutive elements, with their keys."""

    start: int
    keys: Array
    elements: Block


def runs(
    block: Block, start: int, check: Callable[[Any], object], stage: Node
) -> Iterator[KeyedRun | Failure]:
    """Split a block of `(key, element)` into runs and failures. `start` is the block's position.

    An element becomes a `Failure` of `stage` if `check` raises for its key.
    """
    if isinstance(block, Columns) and (keys := _key_column(block)) is not None:
        try:
            counted = few_integers(keys)
            for key in (np.unique(keys) if counted is None else counted[0]).tolist():
                check(key)
        except Exception:
            pass  # The per-element path below finds which elements fail.
        else:
            structure = block.structure.children[1]
            elements = Columns(structure, block.columns[1:], len(block), block.origins)
            yield KeyedRun(start, keys, elements)
            return

    items = [
        (checked(pair, check, stage, i), origin)
        for i, (pair, origin) in enumerate(block.items(), start)
    ]
    for failed, group in itertools.groupby(items, lambda item: type(item[0]) is Failure):
        run = list(group)
        if failed:
            yield from (failure for failure, _ in run)
        else:
            found = [key for (key, _), _ in run]
            keys = np.array(found) if type(found[0]) is int else object_array(found)
            yield KeyedRun(start, keys, Rows.of([(pair[1], origin) for pair, origin in run]))
        start += len(run)


def checked(pair: Element, check: Callable[[Any], object], stage: Node, position: int) -> Any:
    """The pair with its key as `key_of` gives it, or a `Failure` if the key is refused."""
    if type(pair) is Failure:
        return pair
    try:
        check(key := key_of(pair[0]))
    except Exception as error:
        return Failure(error, f"In {stage}, on element {position}: {preview(pair[1])}")
    return key, pair[1]


def _key_column(block: Columns) -> Array | None:
    keys = block.columns[0] if block.structure.children[0].kind is None else None
    if keys is None or spec(keys).shape != ():
        return None
    if isinstance(keys, Text):
        return keys.objects()
    if isinstance(keys, np.ndarray) and np.can_cast(keys.dtype, np.int64):
        return keys.astype(np.int64, copy=False)
    return None
