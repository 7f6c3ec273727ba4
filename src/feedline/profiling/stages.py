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
    """Of its own work, on all of its threads together."""
    processor_seconds: float
    elements: int
    parallelism: int
    queue_fill: float | None
    """The share of its queue that was ready when its consumer came, if it has one."""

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
        """How long its work would take if it never had to wait for another stage."""
        return self.seconds / self.parallelism

    def walk(self) -> Iterator[Stage]:
        for stage in self.inputs:
            yield from stage.walk()
        yield self
