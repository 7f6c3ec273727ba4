"""`filter`."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Selected
from feedline.data.elements import Element, preview
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import FILTER
from feedline.ops.calling.callers import Caller
from feedline.ops.calling.function_cursor import FunctionCursor
from feedline.ops.calling.plain_calls import DROPPED, KEPT
from feedline.ops.calling.user_function import FunctionNode
from feedline.runtime.lookahead import RequestedLookahead, Task
from feedline.tracing.analysis import Analysis, Result


def as_boolean(result: Any) -> bool:
    """A predicate's result as a `bool`. Raises unless it is a single boolean."""
    if type(result) is bool or type(result) is np.bool_:
        return bool(result)
    array = np.asarray(result) if hasattr(result, "__array__") else None
    if array is not None and array.dtype == bool and array.ndim == 0:
        return bool(array)
    many = array is not None and array.ndim > 0
    raise InvalidTypeError(
        f"Expected the predicate to return one boolean, but got {preview(result)}. "
        + ("Reduce it with .all() or .any()." if many else "Compare it, or pass it to bool().")
    )


class PredicateNode(FunctionNode):
    """The base of `filter` and `take_while`, whose function decides which elements are kept."""

    replaces_elements = False
    cardinality = UNKNOWN_CARDINALITY

    def new_analysis(self) -> Analysis:
        spec, in_blocks = self.input.spec, self.input.pure
        return Analysis(self.function, spec, result=Result.BOOLEAN, in_blocks=in_blocks)

    def needs_no_conversion(self, results: Columns) -> bool:
        return results.layout == (nest.LEAF, (np.dtype(bool), ()))

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        evaluator = self.analysis.evaluator
        if evaluator is None or leaves is None:
            return self.with_inputs(self.input.with_projection(None))
        return self.with_inputs(self.input.with_projection(leaves | evaluator.program.reads(None)))


class Filter(PredicateNode):
    kind = "filter"
    traits = FILTER
    takes_workers = True

    @property
    def conversion(self) -> Callable[[Any], Element]:
        return lambda result: KEPT if as_boolean(result) else DROPPED

    def outcomes(self, block: Block, results: Columns) -> Block | None:
        (kept,) = np.asarray(results.columns[0]).nonzero()
        if len(kept) == len(block):
            return block
        if not len(kept):
            return None
        return (
            Selected(block, kept) if self.fused and isinstance(block, Columns) else block.take(kept)
        )

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.parallel is None or self.pure:
            replayed = ReplayedInput(self.input, context, state)
            return _FilterCursor(self, context, replayed).advance_to(position)
        return _ParallelFilterCursor(self, context, state).advance_to(position)


class _FilterCursor(FunctionCursor):
    def __init__(self, node: Filter, context: Context, replayed: ReplayedInput):
        super().__init__(node, Caller(node, context), replayed.input, replayed.start)
        self._replayed = replayed

    def state(self, position: int) -> State:
        return self._replayed.state(position)

    def _generate(self) -> Generator[Item]:
        position, before = self.position, self._input.position
        for consumed, item in enumerate(super()._generate(), before + 1):
            if item[0] is not DROPPED:
                position += 1
                self._replayed.mark(position, (consumed, None))
                yield item

    def _at_boundary(self, consumed: int) -> None:
        self._replayed.mark(self.position, (consumed, None))


@dataclass
class _Judged:
    """A task's result. Its length and size are its input's, since those size the next tasks."""

    kept: list[Block]
    count: int
    nbytes: int

    def __len__(self) -> int:
        return self.count


class _ParallelFilterCursor(ReplayingCursor):
    """Judges several blocks at once, on threads or in workers, and hands them on in order."""

    def __init__(self, node: Filter, context: Context, state: State):
        assert node.parallel is not None
        self._caller: Any
        if node.is_remote:
            # Pickling and processes are slow to import.
            from feedline.ops.calling.remote import RemoteCaller

            self._caller = RemoteCaller(node, context)
        else:
            self._caller = Caller(node, context)
        lookahead = RequestedLookahead(context, node.parallel)
        super().__init__(ReplayedInput(node.input, context, state))
        self.pure, self._consumed = False, self._input.position
        self._lookahead: Any = self._own(lookahead)

    def cancel(self) -> None:
        self._release()
        super().cancel()

    def _produce(self, wanted: int) -> Block | None:
        while True:
            self._mark(self._consumed)
            if (result := self._lookahead.next_result(self._next_task)) is None:
                return None
            start, judged = result
            self._consumed = start + len(judged)
            if judged.kept:
                return concatenate(judged.kept)

    def _next_task(self, wanted: int) -> Task[_Judged] | None:
        start = self._input.position
        if (block := self._input.read_at_most(wanted)) is None:
            return None
        positions, nbytes = range(start, self._input.position), block.nbytes

        def judge() -> _Judged:
            return _Judged(list(self._caller.on_block(block, positions)), len(block), nbytes)

        return Task(judge, nbytes, start)

    def _release(self) -> None:
        self._caller.cancelled = True  # A `Caller` checks this between elements.
