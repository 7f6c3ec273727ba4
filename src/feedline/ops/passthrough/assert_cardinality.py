"""`assert_cardinality`."""

from typing import Any

from feedline.base.errors import FailedPreconditionError, Failure
from feedline.data.block import Block, Rows
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, EmptyCursor, RelayCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import Traits

_FAILED = "broken"
"""The state after the error, which matches no position of the input."""


class AssertCardinality(UnaryNode):
    kind = "assert_cardinality"
    traits = Traits(
        reads="nothing", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    forwards_leaves = True

    expected: int

    @property
    def cardinality(self) -> int:
        return self.expected

    def arguments(self) -> dict[str, Any]:
        return {"expected_cardinality": self.expected}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if state == _FAILED:
            return EmptyCursor(position=position, pure=self.pure, state=state)
        return _CountingCursor(self, self.input.open(context, position, state))


class _CountingCursor(RelayCursor):
    def __init__(self, node: AssertCardinality, source: Cursor):
        super().__init__(source)
        self._node = node
        self._failed_at: int | None = None

    def state(self, position: int) -> State:
        if self._failed_at is not None and position > self._failed_at:
            return _FAILED
        return super().state(position)

    def _produce(self, wanted: int) -> Block | None:
        if self._failed_at is not None:
            return None
        endless = self._node.expected == INFINITE_CARDINALITY
        left = None if endless else self._node.expected - self.position
        ready = self._input.peek(wanted if left is None else max(1, min(wanted, left)))
        if ready and left != 0:
            return self._input.read_at_most(min(ready, left or ready))
        if not ready and left == 0:
            return None

        self._failed_at = self.position
        expected = "endless" if endless else self._node.expected
        found = "more" if ready else self.position
        error = FailedPreconditionError(f"Expected {expected} elements, but there are {found}.")
        return Rows([Failure(error, f"In {self._node}.", truncates=True)])
