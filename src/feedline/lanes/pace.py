"""Stops a lane that has caught up with the next one, and so gives the same rows beside it.

That happens under an endless `repeat` if the lane's first part gives next to nothing, as when a
`filter` drops a stretch of sorted data. A lane can tell by itself, so no rank has to ask another.
"""

import dataclasses
from collections.abc import Iterator
from typing import Any

from feedline.base.errors import FailedPreconditionError
from feedline.data.block import Block, Item
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import PASS_THROUGH
from feedline.ops.combining.chain import ChainCursor, Part, Repeat

_FIRST_CHECK = 64
"""The position of the first check. Shorter parts differ widely in length by mere chance."""
_MAX_RATIO = 16
"""How many times as much one part may give as all that the lane has read before it."""
_NEARLY = 7 / 8
"""The fraction of a round from which it counts as used up."""


class RepeatInLane(Repeat):
    """An endless `repeat` that makes its cursor known to the checks after it."""

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        cursor = _RoundsCursor(self, context, state)
        for repeats in context.repeats:
            repeats[self] = cursor
        return cursor.advance_to(position)


class _RoundsCursor(ChainCursor):
    round_in_state = 0
    """The first round that the latest state has not used up, or nearly: a shuffle keeps a few."""

    def _state_from(self, start: int, part: Part, position: int) -> State:
        is_nearly_used = part.length is not None and position - start >= _NEARLY * part.length
        self.round_in_state = part.index + is_nearly_used
        return super()._state_from(start, part, position)

    @property
    def round(self) -> int:
        return self._part.index


class PaceCheck(UnaryNode):
    kind = "pace_check"
    traits = PASS_THROUGH
    in_checkpoint = False
    forwards_leaves = True

    def title(self) -> str:
        return "check_lanes_stay_apart()"

    def remark(self) -> str:
        return "raises if two lanes come to give the same rows"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        repeats: dict[Any, _RoundsCursor] = {}
        watched = dataclasses.replace(context, repeats=(*context.repeats, repeats))
        source = self.input.open(watched, position, state)
        return _PaceCursor(source, repeats, context.lanes[-1].number)


class _PaceCursor(RelayCursor):
    def __init__(self, source: Cursor, repeats: dict[Any, _RoundsCursor], lane: int):
        super().__init__(source)
        self._repeats, self._lane = repeats, lane
        self._next_check = max(_FIRST_CHECK, _MAX_RATIO * self.position)

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None or self._closed:
            yield from super().items()
            return
        for count, item in enumerate(self._input.items(), self.position + 1):
            if count >= self._next_check:
                self._check(count)
            yield item

    def _produce(self, wanted: int) -> Block | None:
        block = self._input.read_ready(wanted)
        if self._input.position >= self._next_check:
            self._check(self._input.position)
        return block

    def _skip(self, count: int) -> int:
        return self._input.skip(count)

    def _check(self, count: int) -> None:
        """Raise if all but the first few of `count` elements are of one round, and not the first.

        Buffers and reading ahead blur which round an element is of. But a state never lies ahead
        of its position, and a cursor never behind, so where the two agree there is no doubt.
        """
        self._next_check, few = 2 * count, count // _MAX_RATIO
        for cursor in (cursors := list(self._repeats.values())):
            cursor.round_in_state = 0
        self._input.state(few)
        if cursors and all(0 < cursor.round_in_state == cursor.round for cursor in cursors):
            raise FailedPreconditionError(
                f"Lane {self._lane} got at most {few} elements from its own part of the data, and "
                f"then {count - few} from another lane's. So under {next(iter(self._repeats))}, "
                "lanes would give the same rows side by side. A filter on sorted data does this, "
                "and so do files of very different sizes. Spread the rows over the parts with "
                "global_shuffle(seed) after the source, use fewer lanes, or put repeat after lanes."
            )
