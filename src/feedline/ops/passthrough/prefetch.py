"""`prefetch`."""

from feedline.base.arguments import AUTOTUNE
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import IndexedOnRequest, UnaryNode
from feedline.engine.traits import PASS_THROUGH
from feedline.runtime.prefetcher import Prefetcher
from feedline.runtime.tuning import TaskSizer


class Prefetch(UnaryNode, IndexedOnRequest):
    kind = "prefetch"
    traits = PASS_THROUGH
    in_checkpoint = False
    forwards_leaves = True

    buffer_size: int

    def title(self) -> str:
        return f"prefetch({'AUTOTUNE' if self.buffer_size == AUTOTUNE else self.buffer_size})"

    def gatherer(self, context: Context) -> Gatherer:
        return self.input.gatherer(context)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source = self.input.open(context, position, state)
        if self.buffer_size == 0:
            return source
        depth = None if self.buffer_size == AUTOTUNE else self.buffer_size
        may_wait = any(not (x.inputs or x.pure or x.random_access) for x in self.walk())
        sizer = None if may_wait else TaskSizer(context, "thread")
        return Prefetcher(source, depth, context.ram_budget, sizer=sizer)


class ReadAhead(Prefetch):
    """The prefetch that the `read_ahead` rule puts after a file reader."""

    def title(self) -> str:
        return "read_ahead()"
