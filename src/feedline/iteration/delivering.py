"""The last cursor of a pass, which gives the consumer arrays in place of lists."""

from collections.abc import Iterator

from feedline.data.block import Block, Item
from feedline.data.delivery import block_with_arrays, items_with_arrays
from feedline.data.spec import Spec
from feedline.engine.cursor import Cursor, RelayCursor


class DeliveringCursor(RelayCursor):
    def __init__(self, source: Cursor, spec: Spec):
        super().__init__(source)
        self._spec = spec

    def items(self) -> Iterator[Item]:
        if self.pure or self._pending is not None:
            return super().items()
        return items_with_arrays(self._input.items(), self._spec)

    def _produce(self, wanted: int) -> Block | None:
        return (block := self._input.read_ready(wanted)) and block_with_arrays(block, self._spec)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)
