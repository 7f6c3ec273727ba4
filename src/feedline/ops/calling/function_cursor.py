"""The cursor of a stage that has an outcome for each element, such as `map` or `filter`."""

import itertools
from collections.abc import Generator, Iterator

from feedline.data.block import Block, Columns, Item, concatenate
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.ops.calling.callers import Caller
from feedline.ops.calling.user_function import FunctionNode
from feedline.runtime.lookahead import AutomaticLookahead, Task

_EAGER_PIECES = 4

_Outcomes = tuple[int, Iterator[Block]]
"""The input's position after a block, and that block's outcomes in pieces."""


class FunctionCursor(ElementCursor):
    """Works on blocks if the function allows, and otherwise per element, through `_generate`."""

    def __init__(self, node: FunctionNode, caller: Caller, source: Cursor, position: int):
        super().__init__(source, position=position)
        self.pure = node.pure
        self._input = source
        self._node = node
        self._context = caller.context
        self._caller = caller
        self._by_element = node.analysis.finding is not None
        self._lookahead = self._own(AutomaticLookahead[_Outcomes](caller.context, node.parallel))
        self._pieces: Iterator[Block] = iter(())
        self._consumed = source.position
        """How many input elements the pieces so far have come from."""

    def state(self, position: int) -> State:
        return self._input.state(position)

    def items(self) -> Iterator[Item]:
        return Cursor.items(self) if self.pure else super().items()

    def cancel(self) -> None:
        self._caller.cancelled = True
        super().cancel()

    def _generate(self) -> Generator[Item]:
        return self._caller.on_items(self._input.items(), itertools.count(self._input.position))

    def _produce(self, wanted: int) -> Block | None:
        if self._by_element:
            return super()._produce(wanted)
        while (piece := next(self._pieces, None)) is None:
            self._at_boundary(self._consumed)
            if (result := self._lookahead.next_result(self._next_task, wanted)) is None:
                return None
            _, (self._consumed, self._pieces) = result
        return piece

    def _next_task(self, wanted: int) -> Task[_Outcomes] | None:
        start, evaluator = self._input.position, self._caller.evaluator
        row_bytes = evaluator.row_bytes if evaluator and self.pure else 0
        # Where one batch is more than a block, as of photos, a task makes one whole batch.
        is_batch = self._context.block_bytes < wanted * row_bytes <= self._context.ram_budget // 4
        if not self.pure:
            # Until a function has been traced, it may yet prove to have effects.
            block = self._input.read_at_most(wanted if self._caller.traces else 1)
        elif is_batch:
            block = self._input.read_exactly(wanted - start % wanted)
        else:
            multiple = wanted if wanted * row_bytes <= self._context.block_bytes else 1
            rows = self._context.block_rows(row_bytes, multiple, start)
            ready = self._input.peek(wanted)
            block = self._input.read_at_most(rows if ready > 2 * rows else ready) if ready else None
        if block is None:
            return None
        stop = self._input.position
        pieces = self._caller.on_block(block, range(start, stop))
        is_whole = is_batch or not self.pure

        def run() -> _Outcomes:
            # Where elements fail there are many pieces, and a pure stage makes them lazily.
            ready = list(itertools.islice(pieces, None if is_whole else _EAGER_PIECES))
            joined = [concatenate(ready)] if is_whole and ready else ready
            return stop, itertools.chain(joined, pieces)

        return Task(run, self._bytes_worked_on(block) if self.pure else 0)

    def _bytes_worked_on(self, block: Block) -> int:
        evaluator = self._caller.evaluator
        assert evaluator is not None
        if self._node.fused and isinstance(block, Columns):  # The next stage moves the rows.
            read = (block.columns[index] for index in evaluator.program.reads(None))
            return sum(source.nbytes for source in read if source is not None)
        return max(block.nbytes, len(block) * evaluator.row_bytes)

    def _skip(self, count: int) -> int:
        return super()._skip(count) if self._by_element else Cursor._skip(self, count)

    def _at_boundary(self, consumed: int) -> None:
        """Called once the outcomes of the first `consumed` input elements have been handed on."""

    def _release(self) -> None:
        self._pieces = iter(())
        super()._release()
