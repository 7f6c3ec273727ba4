"""`progress`."""

from collections.abc import Iterator
from typing import Any

from feedline.data.block import Block, Item
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import PASS_THROUGH


class Progress(UnaryNode):
    kind = "progress"
    traits = PASS_THROUGH
    in_checkpoint = False
    forwards_leaves = True

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ProgressCursor(self.input.open(context, position, state), self)


class _ProgressCursor(RelayCursor):
    def __init__(self, source: Cursor, node: Progress):
        super().__init__(source)
        self._node = node
        self._bar: Any = None

    def items(self) -> Iterator[Item]:
        # Counted as they are taken, so that the bar follows the consumer and not the blocks.
        bar = self._progress_bar()
        for item in self._input.items():
            bar.update()
            yield item

    def _produce(self, wanted: int) -> Block | None:
        bar = self._progress_bar()
        block = self._input.read_ready(wanted)
        bar.update(0 if block is None else len(block))
        return block

    def _skip(self, count: int) -> int:
        skipped = self._input.skip(count)
        self._progress_bar().update(skipped)
        return skipped

    def _progress_bar(self) -> Any:
        if self._bar is None:
            from tqdm.auto import tqdm  # Too slow to import for pipelines that show no bar.

            class Bar(tqdm):  # type: ignore[type-arg]
                monitor_interval = 0  # tqdm's monitor thread would outlive the iterator.

            total = self._node.cardinality
            self._bar = Bar(
                desc=self._node.name,
                total=total if total >= 0 else None,
                initial=self.position,
                miniters=1,
            )
        return self._bar

    def _release(self) -> None:
        if self._bar is not None:
            self._bar.close()
