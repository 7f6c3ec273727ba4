"""A stage's `num_parallel_calls`, `deterministic` and `executor` arguments."""

from dataclasses import dataclass, field
from typing import Any, Self

from feedline.base.arguments import AUTOTUNE, one_of, tunable

EXECUTORS = ("thread", "process", "ray")


class AcrossPasses:
    """What a stage keeps between passes. Shared by rewritten copies; not pickled."""

    def __init__(self) -> None:
        self.threads: int | None = None
        """The number of threads that autotuning last chose."""
        self.pools: dict[Any, Any] = {}
        """Idle worker pools. Their workers exit when the pool is garbage collected."""

    def __reduce__(self) -> tuple[Any, ...]:
        return AcrossPasses, ()


@dataclass(frozen=True)
class Parallel:
    count: int
    executor: str = "thread"
    deterministic: bool | None = None
    in_order: bool = True
    """Cleared by a rewrite, if the user allows that and nothing downstream needs the order."""
    share: int = 1
    """The number of sibling stages among which `AUTOTUNE` divides the cores."""
    across_passes: AcrossPasses = field(default_factory=AcrossPasses, compare=False)

    @classmethod
    def of(
        cls, count: Any, deterministic: Any = None, executor: str = "thread", share: int = 1
    ) -> Self | None:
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
