"""What was measured of each stage."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from feedline.engine.node import Node


@dataclass(frozen=True, eq=False)
class Stage:
    """One row of a profile."""

    _node: Node = field(repr=False)
    inputs: tuple[Stage, ...]
    seconds: float
    """The time spent in the stage's own work, summed over its threads."""
    processor_seconds: float
    elements: int
    parallelism: int
    queue_fill: float | None
    """How full the stage's queue was on average when read, or `None` if it has no queue."""

    @property
    def name(self) -> str:
        return self._node.label()

    @property
    def site(self) -> str:
        return self._node.site

    @property
    def remark(self) -> str:
        return self._node.remark()

    @property
    def load(self) -> float:
        """The seconds that the stage would take if it never had to wait for another stage."""
        return self.seconds / self.parallelism

    def walk(self) -> Iterator[Stage]:
        for stage in self.inputs:
            yield from stage.walk()
        yield self
