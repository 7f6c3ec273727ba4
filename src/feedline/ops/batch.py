"""`batch` and `unbatch`."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.block import Block, Columns, Rows, concatenate, settled, slices
from feedline.core.context import Context
from feedline.core.cursor import Cursor, EmptyCursor, State
from feedline.core.elements import Array, Element, object_array, stack_leaves
from feedline.core.errors import Failure, InvalidArgumentError, first_failure
from feedline.core.node import UnaryNode
from feedline.core.origins import NO_ORIGIN
from feedline.core.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    Spec,
    TensorSpec,
    map_specs,
)
from feedline.ops.trail import Trail

_ENDED = "ended"
"""The state after a last batch that was short, and so has no position in the input."""


@dataclass(frozen=True, eq=False, repr=False)
class Batch(UnaryNode):
    kind = "batch"
    forwards_leaves = True

    size: int
    drop_remainder: bool

    @cached_property
    def spec(self) -> Spec:
        size = self.size if self.drop_remainder else None

        def batched(leaf: TensorSpec) -> TensorSpec:
            return TensorSpec(None if leaf.shape is None else (size, *leaf.shape), leaf.dtype)

        return map_specs(batched, self.input.spec)

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        if length < 0:
            return length
        return length // self.size if self.drop_remainder else -(-length // self.size)

    def arguments(self) -> dict[str, Any]:
        return {"batch_size": self.size, "drop_remainder": self.drop_remainder}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if state == _ENDED:
            return EmptyCursor(position=position, pure=self.pure, state=state)
        return _BatchCursor(self, self.input.open(context, position * self.size, state), position)

    def widen(self, block: Columns) -> Columns:
        """Regular elements as they are to be in a batch."""
        return block

    def stack(self, elements: Sequence[Element]) -> Block:
        """A block of one batch. Each leaf is written straight into its array."""
        structure = nest.structure_of(elements[0])
        columns = zip(structure.columns_of(elements), structure.paths(), strict=True)
        arrays = [self._stack_leaves(leaves, path) for leaves, path in columns]
        return settled(Columns(structure, [a if a is None else a[None] for a in arrays], 1))

    def _stack_leaves(self, leaves: Sequence[Any], path: str) -> Array | None:
        if path in self._object_paths:
            return object_array(leaves)
        if leaves[0] is None and all(leaf is None for leaf in leaves):
            return None
        try:
            return stack_leaves(leaves)
        except InvalidArgumentError as error:
            hint = " To pad them to one shape, use padded_batch." if "shapes" in str(error) else ""
            raise InvalidArgumentError(
                f"Expected {path} to be alike throughout the batch, but got {error}.{hint}"
            ) from None

    @cached_property
    def _object_paths(self) -> set[str]:
        """The leaves that are known to be objects, which need not resemble each other."""
        if self.input.spec is UNKNOWN_SPEC:
            return set()
        leaves, structure = nest.flatten(self.input.spec)
        pairs = zip(leaves, structure.paths(), strict=True)
        return {path for leaf, path in pairs if leaf == TensorSpec((), object)}


class _BatchCursor(Cursor):
    def __init__(self, node: Batch, source: Cursor, position: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node = node
        self._input = source

    def state(self, position: int) -> State:
        consumed = position * self._node.size
        return _ENDED if consumed > self._input.position else self._input.state(consumed)

    def _produce(self, wanted: int) -> Block | None:
        size, start = self._node.size, self._input.position
        count = self._input.peek(size if self.pure else size * wanted) // size
        block = self._input.pull(count * size) if count else self._collect()
        if block is None:
            return None
        if len(block) < size and self._node.drop_remainder:
            # An error in the remainder is raised all the same: it may be why the data ended.
            failure = first_failure(block.failures())
            return None if failure is None else Rows([failure])
        if isinstance(block, Columns):
            shape = (count := count or 1, len(block) // count)
            # Otherwise each batch fails on its own, below.
            with contextlib.suppress(InvalidArgumentError):
                wide = self._node.widen(block)
                return wide.map_columns(lambda c: c.reshape(shape + c.shape[1:]), count)
        rows = list(block.elements())
        return concatenate(
            [self._stack(rows[i : i + size], start + i) for i in range(0, len(rows), size)]
        )

    def _collect(self) -> Block | None:
        """One batch's elements, from as many blocks as it takes."""
        parts, size = [], self._node.size
        missing = size
        # Asking a pure input for a whole batch makes its next block end where a batch does.
        while missing and self._input.peek(size if self.pure else missing):
            part = self._input.pull(missing)
            assert part is not None
            parts.append(part)
            missing -= len(part)
        return concatenate(parts) if parts else None

    def _stack(self, elements: Sequence[Element], start: int) -> Block:
        if (failure := first_failure(elements)) is not None:
            return Rows([failure])
        try:
            return self._node.stack(elements)
        except Exception as error:
            note = f"In {self._node}, on elements {start} to {start + len(elements) - 1}."
            return Rows([Failure(error, note)])


@dataclass(frozen=True, eq=False, repr=False)
class Unbatch(UnaryNode):
    kind = "unbatch"
    forwards_leaves = True

    @cached_property
    def spec(self) -> Spec:
        def unbatched(leaf: TensorSpec) -> TensorSpec:
            if leaf.shape == ():
                raise InvalidArgumentError(
                    f"{self} expected a batch axis on every component, but got {self.input.spec}."
                )
            return TensorSpec(leaf.shape and leaf.shape[1:], leaf.dtype)

        return map_specs(unbatched, self.input.spec)

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        if length == INFINITE_CARDINALITY:
            return length
        leaves = [] if self.input.spec is UNKNOWN_SPEC else nest.flatten(self.input.spec)[0]
        sizes = {leaf.shape[0] for leaf in leaves if leaf is not None and leaf.shape} - {None}
        return length * sizes.pop() if length >= 0 and len(sizes) == 1 else UNKNOWN_CARDINALITY

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _UnbatchCursor(self, Trail(self.input, context, state)).advance_to(position)


class _UnbatchCursor(Cursor):
    def __init__(self, node: Unbatch, trail: Trail):
        super().__init__(trail.input, position=trail.start, pure=trail.input.pure)
        self._node = node
        self._trail = trail
        self._input = trail.input

    def state(self, position: int) -> State:
        return self._trail.state(position)

    def _produce(self, wanted: int) -> Block | None:
        while True:
            start = self._input.position
            self._trail.mark(self.position, start)
            if (block := self._input.read()) is None:
                return None
            if isinstance(block, Columns) and (size := _batch_size(block)):
                return _merge_axes(block, size)
            pieces = [self._split(*item, i) for i, item in enumerate(block.items(), start)]
            if pieces := [piece for piece in pieces if len(piece)]:
                return concatenate(pieces)

    def _split(self, batch: Element, origin: int, position: int) -> Block:
        if type(batch) is Failure:
            return Rows([batch])
        try:
            block = slices(*nest.flatten(batch))
        except InvalidArgumentError as error:
            return Rows([Failure(error, f"In {self._node}, on element {position}.")])
        block.origins = None if origin == NO_ORIGIN else np.full(len(block), origin)
        return settled(block)


def _batch_size(block: Columns) -> int | None:
    sizes = {column.shape[1:2] for column in block.columns if column is not None}
    return next(iter(sizes.pop()), None) if len(sizes) == 1 else None


def _merge_axes(block: Columns, size: int) -> Columns:
    length = len(block) * size
    origins = None if block.origins is None else np.repeat(block.origins, size)
    return block.map_columns(lambda c: c.reshape((length, *c.shape[2:])), length, origins)
