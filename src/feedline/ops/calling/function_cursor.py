"""The cursor of a stage that has an outcome for each element, such as `map` or `filter`."""

import functools
import itertools
import time
from collections import deque
from collections.abc import Generator, Iterator

from feedline.data.block import Block, Columns, Item, is_plain_data
from feedline.data.joining import concatenate
from feedline.data.spec import may_hold_objects
from feedline.engine.cursor import Cursor, ElementCursor, State, skip_stops_at_loss
from feedline.ops.calling.callers import Caller
from feedline.ops.calling.user_function import FunctionNode
from feedline.runtime.lookahead import LIGHT_THREADS, AutomaticLookahead, Lookahead, Task
from feedline.runtime.tuning import TaskSizer

_EAGER_PIECES = 4
_MAX_ROWS = 1024
"""The most rows that the stage asks of an input that works on demand."""
_WATCHED_ROWS = 2
_LONG_TASK = 20
"""A batch form keeps several cores busy only in calls this many times as long as other tasks."""

_Outcomes = tuple[int, Iterator[Block]]
"""The input's position after a block, and that block's outcomes in pieces."""


class FunctionCursor(ElementCursor):
    """Works on blocks if the function allows, and otherwise per element, through `_generate`."""

    def __init__(self, node: FunctionNode, caller: Caller, source: Cursor, position: int):
        super().__init__(source, position=position)
        self.pure = node.pure or (source.pure and node.is_closed)
        self._input = source
        self._node = node
        self._context = caller.context
        self._caller = caller
        self._is_on_trial = not source.pure and may_hold_objects(node.input.spec)
        """Whether the next block decides `_by_element`, since its elements may be of any type."""
        may_trace = self._is_on_trial and node.analysis.finding is None
        self._by_element = not (source.pure or node.takes_blocks or may_trace)
        conduct = None if source.pure or node.input.inert else node.analysis.conduct
        self._rows_to_watch = _WATCHED_ROWS if conduct and not conduct.is_closed else 0
        """How many more elements come singly, to see if making them changes captured values."""
        self._may_overshoot = node.input.inert and node.analysis.finding is None
        """Whether a batch form may be given more elements than are needed yet."""
        if node.pure:
            lookahead: Lookahead[_Outcomes] = AutomaticLookahead(caller.context, node.parallel)
            self._lookahead = self._own(lookahead)
        self._sizer = TaskSizer(caller.context, "thread")
        self._pieces: Iterator[Block] = iter(())
        self._parts: deque[Task[_Outcomes]] = deque()
        """The tasks of a batch that have yet to be started."""
        self._consumed = source.position
        """How many input elements the pieces so far have come from."""

    def state(self, position: int) -> State:
        return self._input.state(position)

    def items(self) -> Iterator[Item]:
        if self.pure:
            return Cursor.items(self)
        if self._may_overshoot and not self._by_element:
            return itertools.chain.from_iterable(self._stretches())
        return super().items()

    def _stretches(self) -> Iterator[Iterator[Item]]:
        """Blocks while the function may have a batch form, and then single elements."""
        while self._pending is not None or self._is_on_trial or self._caller.has_batch_form:
            if (block := self.read_current()) is None:
                return
            yield block.items()
        yield super().items()

    def cancel(self) -> None:
        self._caller.cancelled = True
        super().cancel()

    def _generate(self) -> Generator[Item]:
        return self._caller.on_items(self._input.items(), itertools.count(self._input.position))

    def _produce(self, wanted: int) -> Block | None:
        if self._by_element:
            return super()._produce(wanted)
        if not self._node.pure:
            return self._on_this_thread(wanted)
        while (piece := next(self._pieces, None)) is None:
            self._at_boundary(self._consumed)
            if (result := self._lookahead.next_result(self._next_task, wanted)) is None:
                return None
            _, (self._consumed, self._pieces) = result
        return piece

    def _on_this_thread(self, wanted: int) -> Block | None:
        """The outcomes of the elements that are sure to be needed, or of more if that is safe."""
        source, caller = self._input, self._caller
        while not self._by_element:
            runs_ahead = self.pure or (self._may_overshoot and caller.has_batch_form)
            count = min(wanted, _MAX_ROWS)
            count *= -(-self._sizer.size // count) if runs_ahead else 1
            self._at_boundary(start := source.position)
            is_single = self._rows_to_watch or (self._is_on_trial and self._node.may_meet_effects)
            if (block := source.read_at_most(1 if is_single else count)) is None:
                return None
            began = time.thread_time() if runs_ahead else 0
            pieces = list(caller.on_block(block, range(start, source.position)))
            if runs_ahead:
                seconds = (time.thread_time() - began) / (
                    _LONG_TASK if caller.has_batch_form else 1
                )
                self._sizer.observe(block, seconds, sum(piece.nbytes for piece in pieces))
            if self._is_on_trial and (is_plain_data(block) or not block.failures()):
                self._is_on_trial = False
                is_harmless = self._node.takes_blocks and caller.is_self_contained_on(block)
                self._by_element = not (caller.has_traced or is_harmless)
            if self._rows_to_watch:
                self._rows_to_watch -= 1
                self._by_element |= not self._node.analysis.has_same_captures()
            if pieces:
                return concatenate(pieces)
        return super()._produce(wanted)

    def _next_task(self, wanted: int) -> Task[_Outcomes] | None:
        if self._parts:
            return self._parts.popleft()
        start, evaluator = self._input.position, self._caller.evaluator
        row_bytes = evaluator.row_bytes if evaluator else 0
        # Where one batch is more than a block, as of photos, a task makes one whole batch.
        budget, threads = self._context.ram_budget, max(self._lookahead.width, LIGHT_THREADS)
        most = budget // threads if threads == LIGHT_THREADS else budget
        is_batch = self._context.block_bytes < wanted * row_bytes <= most
        if is_batch:
            block = self._input.read_exactly(wanted - start % wanted)
        else:
            multiple = wanted if wanted * row_bytes <= self._context.block_bytes else 1
            rows = self._context.block_rows(row_bytes, multiple, start)
            rows *= self._context.blocks_at_once(len(evaluator.program.inputs) if evaluator else 0)
            ready = self._input.peek(wanted)
            block = self._input.read_at_most(rows if ready > 2 * rows else ready) if ready else None
        if block is None:
            return None
        stop = self._input.position
        # Calls of the function itself hold the GIL, so threads would gain nothing.
        nbytes = 0 if self._node.analysis.last_choice else self._bytes_worked_on(block)
        is_shared = is_batch and threads > LIGHT_THREADS and not self._caller.has_batch_form
        if is_shared and nbytes * threads > budget:
            count = min(len(block), -(-nbytes * threads // budget))
            self._parts += self._in_parts(block, range(start, stop), count, nbytes)
            return self._parts.popleft()

        def run() -> _Outcomes:
            # Where elements fail there are many pieces, which are made lazily.
            pieces = iter(self._caller.on_block(block, range(start, stop)))
            if self._caller.has_batch_form:  # Only that form is sure to be safe on threads.
                return stop, pieces
            ready = list(itertools.islice(pieces, None if is_batch else _EAGER_PIECES))
            joined = [concatenate(ready)] if is_batch and ready else ready
            return stop, itertools.chain(joined, pieces)

        return Task(run, nbytes)

    def _in_parts(
        self, batch: Block, positions: range, count: int, nbytes: int
    ) -> list[Task[_Outcomes]]:
        """Tasks that share a batch, where a batch for each thread would not fit the budget.

        The last to finish joins the parts, since one consumer could not copy for all the threads.
        """
        made: list[list[Block]] = [[] for _ in range(count)]
        joined: list[Block] = []
        finished = itertools.count(1)

        def run(part: int) -> _Outcomes | None:
            rows = slice(len(batch) * part // count, len(batch) * (part + 1) // count)
            made[part] += self._caller.on_block(batch[rows], positions[rows])
            if next(finished) == count and (pieces := list(itertools.chain(*made))):
                made.clear()
                joined.append(concatenate(pieces))
            # Results are taken in order, so every part has finished before this one is read.
            return (positions.stop, iter(joined)) if part == count - 1 else None

        return [Task(functools.partial(run, part), nbytes // count) for part in range(count)]

    def _bytes_worked_on(self, block: Block) -> int:
        evaluator = self._caller.evaluator
        assert evaluator is not None
        if self._node.fused and isinstance(block, Columns):  # The next stage moves the rows.
            read = (block.columns[index] for index in evaluator.program.reads(None))
            return sum(source.nbytes for source in read if source is not None)
        return max(block.nbytes, len(block) * evaluator.row_bytes)

    def _skip(self, count: int) -> int:
        self._by_element |= skip_stops_at_loss() and not (self.pure or self._node.inert)
        return super()._skip(count) if self._by_element else Cursor._skip(self, count)

    def _at_boundary(self, consumed: int) -> None:
        """Called once the outcomes of the first `consumed` input elements have been handed on."""

    def _release(self) -> None:
        self._pieces = iter(())
        self._parts.clear()
        super()._release()
