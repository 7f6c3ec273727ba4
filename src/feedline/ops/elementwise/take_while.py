"""`take_while`."""

import itertools
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.traits import Traits
from feedline.ops.calling.callers import Caller
from feedline.ops.calling.function_cursor import FunctionCursor
from feedline.ops.calling.plain_calls import KEPT
from feedline.ops.elementwise.filter import PredicateNode, as_boolean

END = object()
"""The outcome of an element that the predicate rejects."""


class _EndsWithin(Exception):
    """Makes `Caller` halve a block, until the first rejected element stands alone."""


class TakeWhile(PredicateNode):
    kind = "take_while"
    traits = Traits(
        reads="values", order="kept", count="by_value", rows="same", copies=False, whole_stream=True
    )

    @property
    def conversion(self) -> Callable[[Any], Element]:
        return lambda result: KEPT if as_boolean(result) else END

    def outcomes(self, block: Block, results: Columns) -> Block:
        if not np.asarray(results.columns[0]).all():
            raise _EndsWithin
        return block

    def needs_no_conversion(self, results: Columns) -> bool:
        return super().needs_no_conversion(results) and bool(np.asarray(results.columns[0]).all())

    @property
    def takes_blocks(self) -> bool:
        return self.pure  # Otherwise any element may be the last that is needed.

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _TakeWhileCursor(self, context, self.input.open(context, position, state))


class _TakeWhileCursor(FunctionCursor):
    def __init__(self, node: TakeWhile, context: Context, source: Cursor):
        super().__init__(node, Caller(node, context), source, source.position)
        self._by_element, self._is_on_trial = not self.pure, False
        self._ended = False

    def _generate(self) -> Generator[Item]:
        yield from itertools.takewhile(lambda item: item[0] is not END, super()._generate())

    def _produce(self, wanted: int) -> Block | None:
        block = None if self._ended else super()._produce(wanted)
        if isinstance(block, Rows):
            for index, outcome in enumerate(block.rows):
                if outcome is END:
                    self._ended = True
                    return block[:index] if index else None
        return block
