"""`window`, which gives datasets, and `sliding_window`, which gives arrays."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError, is_loss
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.elements import Array, to_element
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_SPEC, DatasetSpec, Spec, map_specs
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import Traits
from feedline.ops.batching.batch import ENDED, Batch
from feedline.ops.sources.window_source import Windows


class Windowing(UnaryNode):
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    @abstractmethod
    def windows(self, held: Block, starts: Array, lengths: Array, first: int) -> Block:
        """An element for each window of `held`. No window holds a failure."""

    @property
    def traits(self) -> Traits:
        later_starts = range(self.shift, self.span, self.shift)
        overlap = any(start % self.stride == 0 for start in later_starts)
        return Traits(
            reads="values",
            order="kept",
            count="by_length",
            rows="grouped",
            copies=overlap,
            whole_stream=True,
        )

    @property
    def span(self) -> int:
        """How many elements a full window reaches over."""
        return (self.size - 1) * self.stride + 1

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        return length if length < 0 else self.windows_in(length, full=self.drop_remainder)

    def windows_in(self, length: int, *, full: bool) -> int:
        return max(0, (length - (self.span if full else 1)) // self.shift + 1)

    def first_needed(self, position: int) -> int:
        """The input position to resume from. It is never past the end of the previous window."""
        return position and (position - 1) * self.shift + min(self.shift, self.span)

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size, "shift": self.shift, "stride": self.stride}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if state == ENDED:
            return EmptyCursor(position=position, pure=self.pure, state=state)
        source = self.input.open(context, self.first_needed(position), state)
        return _WindowCursor(self, context, source, position)


class Window(Windowing):
    kind = "window"

    @cached_property
    def spec(self) -> Spec:
        return map_specs(DatasetSpec, self.input.spec)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"drop_remainder": self.drop_remainder}

    def windows(self, held: Block, starts: Array, lengths: Array, first: int) -> Block:
        parts: list[Block | None]
        if isinstance(held, Columns):
            structure = held.structure
            parts = [
                None if c is None else Columns(nest.LEAF, [c], len(held)) for c in held.columns
            ]
        elif len(starts) > 1:  # The structure may differ between windows, but not within one.
            each = ((starts[i : i + 1], lengths[i : i + 1], first + i) for i in range(len(starts)))
            return concatenate([self.windows(held, *window) for window in each])
        else:
            elements = list(held.take(starts[0] + np.arange(lengths[0]) * self.stride).elements())
            return self._of_elements(elements, first)
        return self._of_parts(structure, parts, starts, lengths, self.stride)

    def _of_elements(self, elements: list[Any], position: int) -> Block:
        structure = nest.structure_of(elements[0])
        try:
            leaves = structure.columns_of(elements)
        except InvalidArgumentError as error:
            return Rows([Failure(error, f"In {self}, on window {position}.")])
        parts = [None if all(x is None for x in each) else Rows(list(each)) for each in leaves]
        return self._of_parts(structure, parts, np.array([0]), np.array([len(elements)]), 1)

    def _of_parts(
        self,
        structure: nest.Structure,
        parts: list[Any],
        starts: Array,
        lengths: Array,
        stride: int,
    ) -> Block:
        known = self.input.spec is not UNKNOWN_SPEC
        specs = structure.leaves_of(self.input.spec) if known else [UNKNOWN_SPEC] * len(parts)
        columns = [
            None if part is None else Windows(part, starts, lengths, spec, stride)
            for part, spec in zip(parts, specs, strict=True)
        ]
        return Columns(structure, columns, len(starts))


class SlidingWindow(Windowing):
    kind = "sliding_window"
    forwards_leaves = True

    @property
    def spec(self) -> Spec:
        return self._batch.spec

    def windows(self, held: Block, starts: Array, lengths: Array, first: int) -> Block:
        if len(starts) > 1:  # Each row is then converted once, and not for each of its windows.
            held = held.as_columns() or held
        indices = starts[:, None] + np.arange(self.size) * self.stride
        return self._batch.assemble(held.take(indices.ravel()), self.size, first)

    @cached_property
    def _batch(self) -> Batch:
        return _Stacking(self.input, self.size, True, name=self.name, site=self.site)


class _Stacking(Batch):
    """A `Batch` that stacks sliding windows, and names them in its errors."""

    def title(self) -> str:
        return f"sliding_window(size={self.size})"

    def describe_batch(self, position: int, size: int) -> str:
        return f"window {position}"

    def stack_leaves(self, leaves: Sequence[Any], path: str) -> Column | None:
        stacked = super().stack_leaves(leaves, path)
        # Windows overlap, and each needs its own copy of any lists.
        has_objects = isinstance(stacked, np.ndarray) and stacked.dtype.hasobject
        return to_element(stacked) if has_objects else stacked


class _WindowCursor(Cursor):
    """A failure fails every window that holds it.

    A failure that truncates the data also fails the windows that span it, or the next window if it
    lies between two. After the last window, such a failure is delivered as an element of its own.
    """

    def __init__(self, node: Windowing, context: Context, source: Cursor, position: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node = node
        self._context = context
        self._input = source
        self._held: Block | None = None
        """The elements from the start of the next window that have been read."""
        self._loss: Failure | None = None
        """A truncating failure from the gap before the next window."""
        self._ends_at: int | None = None
        """Set once a loss has been delivered after the last window."""

    def state(self, position: int) -> State:
        needed = self._node.first_needed(position)
        has_ended = needed > self._input.position or position == self._ends_at
        return ENDED if has_ended else self._input.state(needed)

    def _produce(self, wanted: int) -> Block | None:
        if self._ends_at is not None:
            return None
        node, start = self._node, self.position * self._node.shift
        while (gap := start - self._input.position) > 0 and (loss := self._input.skip_to_loss(gap)):
            self._loss = self._loss or loss
        parts = [self._held] if self._held else []
        # The later windows that are wanted need their elements too, unless there are gaps to skip.
        later = 0 if self.pure or node.shift > node.span else (wanted - 1) * node.shift
        while (missing := start + node.span - self._input.position) > 0:
            if (part := self._input.read_ready(missing + later)) is None:
                break
            parts.append(part)
        if not parts:
            return self._last(self._loss)

        held = concatenate(parts)
        rows = self._context.block_rows(held.nbytes // len(held) * node.size, wanted)
        count = min(node.windows_in(len(held), full=missing <= 0 or node.drop_remainder), rows)
        if not count:
            overlap = max(0, node.span - node.shift) if self.position else 0
            return self._last(self._loss or _first_loss(held[overlap:]))
        self._held = held[count * node.shift :]
        starts = np.arange(count) * node.shift
        lengths = np.minimum(node.size, -((starts - len(held)) // node.stride))
        if not (self._loss or held.failures()):
            return node.windows(held, starts, lengths, self.position)
        each = zip(starts.tolist(), lengths.tolist(), strict=True)
        return concatenate([self._one_window(held, *pair, i) for i, pair in enumerate(each)])

    def _one_window(self, held: Block, start: int, length: int, index: int) -> Block:
        """One window of a block that has failures, or the failure that fails that window."""
        node, reach = self._node, held[start : start + self._node.span]
        loss = self._loss or _first_loss(reach)
        self._loss = _first_loss(held[start + node.span : start + node.shift])
        if failure := loss or next(iter(reach[:: node.stride].failures()), None):
            return Rows([failure.again()])  # A copy, since it fails every window that it is in.
        reach = reach[: (length - 1) * node.stride + 1]
        return node.windows(reach, np.array([0]), np.array([length]), self.position + index)

    def _last(self, loss: Failure | None) -> Block | None:
        if loss is None:
            return None
        self._ends_at = self.position + 1
        return Rows([loss])

    def _release(self) -> None:
        self._held = self._loss = None


def _first_loss(block: Block) -> Failure | None:
    return next(filter(is_loss, block.failures()), None)
