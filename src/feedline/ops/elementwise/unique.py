"""`unique`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidTypeError
from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.elements import Element, preview
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.data.text import Text
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits

_ACCEPTED = (np.integer, str, bytes, np.bool_, Failure)


class Unique(UnaryNode):
    kind = "unique"
    traits = Traits(
        reads="values", order="kept", count="by_value", rows="same", copies=False, whole_stream=True
    )
    cardinality = UNKNOWN_CARDINALITY

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        given = list(map(_decode, fields_of(state).get("given", ())))
        replayed = ReplayedInput(self.input, context, state)
        return _UniqueCursor(self, replayed, given).advance_to(position)


class _UniqueCursor(ReplayingCursor):
    def __init__(self, node: Unique, replayed: ReplayedInput, given: list[Any]):
        super().__init__(replayed)
        self._node = node
        self._given = given
        """The value given at each position so far, with `None` for a failure."""
        self._seen = set(given)

    def state(self, position: int) -> State:
        state = fields_of(super().state(position))
        return {**state, "given": list(map(_encode, self._given[: state["start"]]))}

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            yield from super().items()
            return
        for consumed, item in self._new_items(self._input.items(), self._input.position):
            self._replayed.mark(len(self._given), (consumed, None))
            yield item

    def _produce(self, wanted: int) -> Block | None:
        source = self._input
        while True:
            self._mark(start := source.position)
            if (block := source.read_ready(wanted)) is None:
                return None
            column = block.columns[0] if isinstance(block, Columns) and block.columns else None
            if isinstance(block, Columns) and block.structure.kind is None and _is_keys(column):
                new = self._new_of_column(block, column)
            else:
                new = self._new_of_rows(block, start)
            if len(new):
                return new

    def _new_of_column(self, block: Columns, column: Any) -> Block:
        if isinstance(column, Text):
            values = column.objects().tolist()
            firsts = dict(zip(reversed(values), reversed(range(len(values))), strict=True))
            column, indices = column.objects(), np.fromiter(firsts.values(), np.int64)
        else:
            indices = np.unique(column, return_index=True)[1]
        indices.sort()
        seen = np.fromiter(map(self._seen.__contains__, column[indices].tolist()), bool)
        new = column[indices[~seen]].tolist()
        self._seen.update(new)
        self._given += new
        return block.take(indices[~seen])

    def _new_of_rows(self, block: Block, start: int) -> Block:
        kept = [item for _, item in self._new_items(block.items(), start)]
        return Rows.of(kept) if kept else Rows([])

    def _new_items(self, items: Iterable[Item], start: int) -> Iterator[tuple[int, Item]]:
        """The items not seen before, each with the input's position after it."""
        for position, (element, origin) in enumerate(items, start):
            if not isinstance(element, _ACCEPTED):
                problem = f"Expected one integer or string, but got {preview(element)}."
                note = f"In {self._node}, on element {position}."
                element = Failure(InvalidTypeError(problem), note)
            value = _value_of(element)
            if value is None or value not in self._seen:
                self._seen.add(value)
                self._given.append(value)
                yield position + 1, (element, origin)


def _is_keys(column: Any) -> bool:
    is_integers = isinstance(column, np.ndarray) and column.dtype.kind in "iub"
    return (is_integers or isinstance(column, Text)) and len(column.shape) == 1


def _value_of(element: Element) -> Any:
    if isinstance(element, np.generic):
        return element.item()
    return None if isinstance(element, Failure) else element


def _encode(value: Any) -> Any:
    return [value.hex()] if isinstance(value, bytes) else value


def _decode(value: Any) -> Any:
    return bytes.fromhex(value[0]) if isinstance(value, list) else value
