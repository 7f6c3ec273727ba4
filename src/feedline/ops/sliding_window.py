"""`sliding_window`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.block import Block, Columns, Rows, concatenate
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.elements import Element
from feedline.core.errors import Failure
from feedline.ops.batch import Batch


@dataclass(frozen=True, eq=False, repr=False)
class SlidingWindow(Batch):
    """Batches that may overlap. One that is not full is left out."""

    kind = "sliding_window"

    shift: int
    stride: int

    @property
    def span(self) -> int:
        """How many elements a window reaches over."""
        return (self.size - 1) * self.stride + 1

    @property
    def cardinality(self) -> int:
        length = self.input.cardinality
        return length if length < 0 else self.windows_in(length)

    def windows_in(self, length: int) -> int:
        return max(0, (length - self.span) // self.shift + 1)

    def first_needed(self, position: int) -> int:
        """Where in the input to go on from. It is never beyond the end of the window before."""
        return position and (position - 1) * self.shift + min(self.shift, self.span)

    def arguments(self) -> dict[str, Any]:
        return {"size": self.size, "shift": self.shift, "stride": self.stride}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source = self.input.open(context, self.first_needed(position), state)
        return _WindowCursor(self, context, source, position)


class _WindowCursor(Cursor):
    def __init__(self, node: SlidingWindow, context: Context, source: Cursor, position: int):
        super().__init__(source, position=position, pure=source.pure)
        self._node = node
        self._context = context
        self._input = source
        self._held: Block | None = None
        """The elements from the start of the next window that have been read."""

    def state(self, position: int) -> State:
        return self._input.state(self._node.first_needed(position))

    def _produce(self, wanted: int) -> Block | None:
        node, start = self._node, self.position * self._node.shift
        self._input.skip(max(0, start - self._input.position))
        parts = [self._held] if self._held else []
        while (missing := start + node.span - self._input.position) > 0:
            if (part := self._input.read(missing)) is None:
                for failure in concatenate(parts).failures() if parts else ():
                    failure.discard()
                return None
            parts.append(part)

        held = concatenate(parts)
        rows = self._context.block_rows(held.nbytes // len(held) * node.size, wanted)
        count = min(node.windows_in(len(held)), rows)
        self._held = held[count * node.shift :]
        indices = np.arange(count)[:, None] * node.shift + np.arange(node.size) * node.stride
        if isinstance(held, Columns):
            flat = held.take(indices.ravel())
            return flat.map_columns(lambda c: c.reshape(indices.shape + c.shape[1:]), count)
        elements = list(held.elements())
        windows = ([elements[index] for index in window] for window in indices.tolist())
        return concatenate([self._stack(w, i) for i, w in enumerate(windows, self.position)])

    def _stack(self, elements: list[Element], position: int) -> Block:
        for element in elements:
            if type(element) is Failure:  # A copy, since it fails every window that it is in.
                return Rows([Failure(element.error, truncates=element.truncates)])
        try:
            return self._node.stack(elements)
        except Exception as error:
            return Rows([Failure(error, f"In {self._node}, on window {position}.")])

    def _release(self) -> None:
        self._held = None
