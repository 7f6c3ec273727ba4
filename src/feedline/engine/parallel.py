"""What a stage was told about working on several elements at once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from feedline.base.arguments import AUTOTUNE, one_of, tunable

EXECUTORS = ("thread", "process", "ray")


class AcrossPasses:
    """What a stage keeps from one pass to the next. Rewritten copies share it, pickles don't."""

    def __init__(self) -> None:
        self.threads: int | None = None
        """As many as tuning last chose."""
        self.pools: dict[Any, Any] = {}
        """Idle workers. They end when nothing refers to them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return AcrossPasses, ()


@dataclass(frozen=True)
class Parallel:
    count: int
    executor: str = "thread"
    deterministic: bool | None = None
    in_order: bool = True
    """Rewriting clears it, where that was asked for and nothing downstream rests on the order."""
    share: int = 1
    """Among how many stages like it `AUTOTUNE` divides the cores."""
    across_passes: AcrossPasses = field(default_factory=AcrossPasses, compare=False)

    @classmethod
    def of(
        cls, count: Any, deterministic: Any = None, executor: str = "thread", share: int = 1
    ) -> Parallel | None:
        if count is None and executor == "thread":
            return None
        executor = one_of("executor", executor, EXECUTORS)
        wanted = None if deterministic is None else bool(deterministic)
        return cls(tunable("num_parallel_calls", count), executor, wanted, share=share)

    @property
    def is_remote(self) -> bool:
        return self.executor != "thread"

    def __str__(self) -> str:
        count = "AUTOTUNE" if self.count == AUTOTUNE else self.count
        unit = {"thread": "threads", "process": "processes", "ray": "Ray workers"}[self.executor]
        return f"on {count} {unit}" + ", in any order" * (not self.in_order)
