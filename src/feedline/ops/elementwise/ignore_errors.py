"""`ignore_errors`."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.base.errors import DataWarning, Failure, warn
from feedline.base.redaction import redacted
from feedline.base.reports import record, unrecorded
from feedline.data.block import Block, Item
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits

_FIRST_REPORT = {INFINITE_CARDINALITY: 1, UNKNOWN_CARDINALITY: 10}
"""By cardinality: after how many dropped elements a pass that may never end first warns."""
_GROWTH = 10
"""A pass warns again each time its count of dropped elements has grown by this factor."""


class IgnoreErrors(UnaryNode):
    """Blocks projection, since which elements exist must not depend on the columns read later."""

    kind = "ignore_errors"
    traits = Traits(
        reads="failures",
        order="kept",
        count="by_value",
        rows="same",
        copies=False,
        whole_stream=False,
    )
    cardinality = UNKNOWN_CARDINALITY

    log_warning: bool = False
    max_errors: int | None = None

    def arguments(self) -> dict[str, Any]:
        return {} if self.max_errors is None else {"max_errors": self.max_errors}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _IgnoringCursor(self, ReplayedInput(self.input, context, state)).advance_to(position)


class _IgnoringCursor(ReplayingCursor):
    def __init__(self, node: IgnoreErrors, replayed: ReplayedInput):
        super().__init__(replayed)
        self._node = node
        self._dropped = replayed.input.position - replayed.start
        self._truncated = 0
        self._first: str | None = None
        self._next_report = _FIRST_REPORT.get(node.input.cardinality, 1000)

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            yield from super().items()
            return
        position = self.position
        for consumed, item in enumerate(self._input.items(), self._input.position + 1):
            if not self._drops(item[0]):
                position += 1
                self._replayed.mark(position, (consumed, None))
                yield item
        self.close()

    def _produce(self, wanted: int) -> Block | None:
        while True:
            self._mark(self._input.position)
            block = self._input.read_ready(wanted)
            if block is None or not block.failures():
                return block
            kept = [i for i, element in enumerate(block.elements()) if not self._drops(element)]
            if kept:
                return block.take(np.array(kept))

    def _drops(self, element: Any) -> bool:
        if type(element) is not Failure:
            return False
        if self._dropped == self._node.max_errors:
            element.error.add_note(f"{self._node} has already dropped as many as it may.")
            return False
        self._dropped += 1
        self._truncated += element.truncates
        self._first = self._first or redacted(element.describe())
        if self._node.log_warning:
            cause = redacted(element.describe())
            logging.getLogger("feedline").warning("%s dropped: %s", self._node, cause)
        if self._dropped >= self._next_report:
            self._next_report = _GROWTH * self._dropped
            with unrecorded():
                warn(self._report(" so far"), DataWarning)
        return True

    def _report(self, when: str = "") -> str:
        rest = f", {self._truncated} of them with the rest of a file, a generator or a batch"
        return (
            f"{self._node} dropped {self._dropped} failed element(s){when}"
            f"{rest if self._truncated else ''}. The first: {self._first}"
        )

    def _release(self) -> None:
        if self._first is not None:
            record(self._report())
            warn(self._report(), DataWarning)
