"""Checks a rank's pass against the other ranks', through the store of PyTorch's process group.

Nothing here waits for another rank. The first to arrive leaves a value, and the others compare.
"""

import contextlib
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any, Self

from feedline.base.errors import InvalidArgumentError, LeakError
from feedline.base.extras import require_internal
from feedline.engine.context import Context, Observation
from feedline.engine.node import Node
from feedline.engine.requirement import RANKS, RANKS_OF_LANES, Cause
from feedline.leaks.repeatability import Need, obstacles
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import running_rank, torch_group

_passes: Counter[str] = Counter()
"""How many passes of each name this process has compared."""


def require_rank_matches_group(rank: ForRank) -> None:
    if not rank.defaults or (place := running_rank()) is None:
        return
    if any(getattr(rank, name) != getattr(place, name) for name in rank.defaults):
        raise InvalidArgumentError(
            f"{rank} was built before the process group started, in which this is rank "
            f"{place.rank} of {place.world_size}. Call for_rank once the group has started, or "
            "pass rank and world_size."
        )


class Peers:
    """The other ranks, for one pass."""

    def __init__(self, group: Any, rank: ForRank, *, is_counted: bool):
        self._group, self._rank = group, rank
        stages = " ".join(
            node.signature() for node in rank.as_written().walk() if node.in_checkpoint
        )
        self._stream = f"{rank.site}/{zlib.crc32(stages.encode())}/{is_counted}"
        self._name: str | None = None

    @classmethod
    def of(cls, ranks: list[ForRank], *, is_counted: bool) -> Self | None:
        """The peers of the last `for_rank`, or `None` unless it matches a running process group."""
        is_apart = ranks and ranks[-1].requirement in (RANKS, RANKS_OF_LANES)
        if not is_apart or (group := torch_group()) is None:
            return None
        group = ranks[-1].group.value or group
        is_same = (group.rank(), group.size()) == (ranks[-1].rank, ranks[-1].world_size)
        return cls(group, ranks[-1], is_counted=is_counted) if is_same else None

    def compare(self, context: Context) -> None:
        """Raise `LeakError` if ranks disagree. Skipped for a peek, which a rank may do alone."""
        observations: list[tuple[str, Observation]] = []
        if self._name is None:
            # Passes belong together if they began between the same two collective operations.
            count: Any = getattr(self._group, "_get_sequence_number_for_group", None)
            require_internal(callable(count), sys.modules["torch"], "a group's count of operations")
            name = f"{self._stream}/{count()}"
            _passes[name] += 1
            self._name = f"feedline/{name}/{_passes[name]}"
            observations += self._draws(context)
        observations += context.take_observations()
        # The process that holds the store may have finished, and then nobody is left to ask.
        with contextlib.suppress(RuntimeError):
            store = self._group.get_group_store()
            for key, (value, error) in observations:
                if store.compare_set(f"{self._name}/{key}", "", str(value)).decode() != str(value):
                    raise LeakError(error)

    def _draws(self, context: Context) -> Iterator[tuple[str, Observation]]:
        """The seed and the epoch of each stage that decides the order."""
        plan, need = self._rank.input, Need(Cause.EPOCH)
        deciding: set[Node] = {stage for _, stage, _ in obstacles(plan, need)}
        for index, stage in enumerate(plan.walk()):
            inner = (node for example in stage.inner_datasets() for node in example.walk())
            source = stage.random_source()
            if source is None or deciding.isdisjoint([stage, *inner]):
                continue
            seed, epoch = context.draws[source]
            problem = (
                f"The ranks would share rows, since this one is in epoch {epoch} of {stage} and "
                "another is not. Give a pass that only some ranks make an epoch of its own, with "
                "dataset.iterator(epoch=n), or call an adapter's set_epoch(n) on every rank."
            )
            yield f"epoch {index}", Observation(epoch, problem)
            if source.chosen and stage in deciding:
                problem = (
                    f"The ranks would share rows, since {stage} has another seed on another rank. "
                    "Give all the same one: for_rank is what sets them apart."
                )
                yield f"seed {index}", Observation(seed, problem)
