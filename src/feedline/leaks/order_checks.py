"""Catches at run time what no analysis can see, such as a library that shuffles in a generator.

An `AgreementCheck` is placed next to a stage whose order is in doubt, if a later stage needs that
order to repeat. It records a number at some positions, and raises a `LeakError` if an earlier pass
or another process recorded a different number there.

It compares the first sixteen positions, four more for each doubling, and the passes' lengths. That
needs two passes in one process, a loader's workers, or PyTorch's process group.
"""

import dataclasses
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from feedline.base.errors import Failure, LeakError
from feedline.data.block import Block, Item
from feedline.data.digests import digest
from feedline.data.elements import Element
from feedline.engine.context import Context, Observation
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import History, Node, UnaryNode
from feedline.engine.requirement import Cause, Requirement
from feedline.engine.seeds import Cell
from feedline.engine.spot_checks import is_checked, next_checked
from feedline.engine.traits import PASS_THROUGH, STORE, Traits

_MAX_RECORDS = 256

Measure = Literal["elements", "failures", "consumed", "length"]
"""What a check records besides the length.

Elements' digests, the positions that failed, or how many inputs the stage has consumed.
"""


@dataclass(frozen=True)
class ObservationLog:
    """Says where one stage's observations are kept across passes, and which passes must agree."""

    requirement: Requirement
    history: History
    name: str
    """The same in every process that runs this plan."""
    varies_by_epoch: bool
    is_posted: bool
    """Whether the observations are also sent to other processes to compare."""
    scope: Hashable = None
    """For a stage of an inner dataset, the outer stage's pass and element."""

    def pass_of(self, node: Node, context: Context) -> Hashable:
        """A key that is equal for two passes over a node that have to agree."""
        draws = tuple(context.draws[source] for source in node.random_sources())
        if draws and self.varies_by_epoch:
            return self.scope, context.lanes, draws, context.path
        return self.scope, context.lanes, tuple(draw.seed for draw in draws)


class Observer:
    """Records one pass's observations of a stage, and compares them with earlier passes'."""

    def __init__(self, log: ObservationLog, node: Node, context: Context, stage: str):
        records = log.history.setdefault("observations", {})
        key = stage, log.pass_of(node, context)
        # Reinserted at the end (LRU), so that the records of past epochs are evicted first.
        self._seen: dict[int | str, int] = records.pop(key, {})
        records[key] = self._seen
        for old in list(records)[:-_MAX_RECORDS]:
            records.pop(old, None)
        self._name = f"{log.name} {context.path} {context.lanes}"
        self._posted = context.observations if log.is_posted else None
        reason = f"{stage} does not give the same elements every time"
        self._error = log.requirement.explain(Cause.HIDDEN_DRAW, reason)

    def note(self, place: int | str, value: int) -> None:
        if self._seen.setdefault(place, value) != value:
            raise LeakError(self._error)
        if self._posted is not None:
            self._posted.append((f"{self._name} {place}", Observation(value, self._error)))


class Check(UnaryNode):
    """A stage that feedline adds to a plan to watch another stage. Users never see it."""

    in_checkpoint = False

    def title(self) -> str:
        return self.input.title()


class AgreementCheck(Check):
    kind = "witness"

    measure: Measure
    log: ObservationLog = field(compare=False)
    stage: str = field(compare=False)
    """The description of the watched stage, for errors."""

    @property
    def traits(self) -> Traits:
        base = PASS_THROUGH if self.measure in ("consumed", "length") else STORE
        return dataclasses.replace(base, whole_stream=True)

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        return self.with_inputs(self.input.with_projection(None if self.read_inputs else leaves))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        consumed = Cell(0)
        source = self.input.open(dataclasses.replace(context, consumed=consumed), position, state)
        if not is_checked(context.path):
            return source
        observer = Observer(self.log, self.input, context, self.stage)
        if self.measure == "failures":
            return _FailuresCursor(source, observer)
        if self.measure == "length":
            return _LengthCursor(source, observer)
        return _SpotCursor(source, observer, consumed if self.measure == "consumed" else None)


class ConsumptionCounter(Check):
    """Counts the inputs that a watched stage consumes. Impure, so the stage can't read ahead."""

    kind = "tap"
    traits = dataclasses.replace(PASS_THROUGH, whole_stream=True)
    forwards_leaves = True

    @property
    def pure(self) -> bool:
        return False

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        assert context.consumed is not None
        return _ConsumptionCursor(self.input.open(context, position, state), context.consumed)


class _ConsumptionCursor(RelayCursor):
    def __init__(self, source: Cursor, consumed: Cell):
        super().__init__(source)
        self.pure, self._consumed = False, consumed
        consumed.value = source.position

    def items(self) -> Iterator[Item]:
        while self._pending is not None and (block := self.read_at_most(1)) is not None:
            yield from block.items()
        consumed = self._consumed
        for consumed.value, item in enumerate(self._input.items(), self.position + 1):
            yield item

    def _produce(self, wanted: int) -> Block | None:
        block = self._input.read_at_most(wanted)
        self._consumed.value = self._input.position
        return block

    def _skip(self, count: int) -> int:
        skipped = self._input.skip(count)
        self._consumed.value = self._input.position
        return skipped


class _LengthCursor(RelayCursor):
    def __init__(self, source: Cursor, observer: Observer):
        super().__init__(source)
        self._observer = observer

    def items(self) -> Iterator[Item]:
        return super().items() if self.pure or self._pending is not None else self._each()

    def _each(self) -> Iterator[Item]:
        length = self.position
        for length, item in enumerate(self._input.items(), length + 1):  # noqa: B007, B020
            yield item
        self._ended(length)

    def _produce(self, wanted: int) -> Block | None:
        if (block := self._input.read_ready(wanted)) is None:
            self._ended(self.position)
        return block

    def _skip(self, count: int) -> int:
        if not (skipped := self._input.skip(count)):
            self._ended(self.position)
        return skipped

    def _ended(self, length: int) -> None:
        if not (self._cancelled or self._closed):
            self._observer.note("length", length)


class _SpotCursor(_LengthCursor):
    """At checked positions, records the element's digest or, if given, the count in `consumed`."""

    def __init__(self, source: Cursor, observer: Observer, consumed: Cell | None):
        super().__init__(source, observer)
        self._consumed = consumed

    def _each(self) -> Iterator[Item]:
        position = self.position
        checked = next_checked(position)
        for item in self._input.items():
            if position == checked:
                self._note(position, item[0])
                checked = next_checked(position + 1)
            position += 1
            yield item
        self._ended(position)

    def _produce(self, wanted: int) -> Block | None:
        start = self.position
        checked = next_checked(start)
        if self.pure:
            block = self._input.read_ready(wanted)
        else:  # Stop at the checked element, so that `consumed` is the count for that element.
            block = self._input.read_at_most(min(wanted, checked + 1 - start))
        if block is None:
            self._ended(start)
        while block is not None and checked < start + len(block):
            (element,) = block[checked - start : checked - start + 1].elements()
            self._note(checked, element)
            checked = next_checked(checked + 1)
        return block

    def _skip(self, count: int) -> int:
        gap = next_checked(self.position) - self.position
        return super()._skip(min(count, gap)) if gap else Cursor._skip(self, 1)

    def _note(self, position: int, element: Element) -> None:
        if self._consumed is not None:
            self._observer.note(position, self._consumed.value)
        elif type(element) is not Failure:  # A failure has no value to compare.
            self._observer.note(position, digest(element))


class _FailuresCursor(RelayCursor):
    """Records the sum of the failed positions in each stretch between two checked positions.

    Its consumer is `ignore_errors`, which reads blocks and never skips.
    """

    def __init__(self, source: Cursor, observer: Observer):
        super().__init__(source)
        self._observer = observer
        self._stop = next_checked(self.position + 1)
        self._sum = 0 if next_checked(self.position) == self.position else None
        """`None` if a restore began in the middle of this stretch."""

    def _produce(self, wanted: int) -> Block | None:
        if (block := self._input.read_ready(wanted)) is None:
            self._observer.note("length", self.position)
            if self._sum is not None:
                self._observer.note("last", self._sum)
            return None
        elements = block.elements() if block.failures() else ()
        for position, element in enumerate(elements, self.position):
            if type(element) is Failure:
                self._reach(position)
                self._sum = None if self._sum is None else self._sum + position + 1
        self._reach(self.position + len(block))
        return block

    def _reach(self, position: int) -> None:
        while self._stop <= position:
            if self._sum is not None:
                self._observer.note(self._stop, self._sum)
            self._stop, self._sum = next_checked(self._stop + 1), 0
