"""`distribute`: every worker has the whole pipeline, and makes only some of its batches.

It skips the others, which costs it no postponed map. So the order is the pipeline's own, the
workers share nothing, and any of them can take over from another.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_CLUSTER
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import WORKERS, Requirement
from feedline.engine.traits import Traits


@dataclass(frozen=True, eq=False, repr=False)
class Distribute(UnaryNode):
    kind = "distribute"
    traits = Traits(
        reads="values", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    shapes_stream = False

    sent: Node = field(compare=False)
    """Its input as it was written. The workers analyse and rewrite that for themselves."""
    is_shared: bool = field(compare=False)
    """Whether more than one worker may run it."""

    @property
    def requirement(self) -> Requirement | None:
        return WORKERS if self.is_shared else None

    def remark(self) -> str:
        return f"all of the above {self.parallel}" if self.parallel else ""

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        start, state = ON_CLUSTER.start_for(position, state)
        if self.parallel is None:
            return self.input.open(context, start, state).advance_to(position)
        from feedline.ranks.distributed_cursor import DistributedCursor  # It is slow to import.

        return DistributedCursor(self, context, position, start, state)
