"""What stages require of their input's order, and the error messages for when that is not met.

`split`, `shard` and ranks select rows by position, in passes that know nothing of each other. They
get disjoint rows only if every pass has the same row at the same position.
"""

import enum
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property


class Cause(enum.Flag):
    """Why two passes may have different rows at one position, or one row at two."""

    EPOCH = enum.auto()
    """A stage draws anew in each epoch."""
    NO_SEED = enum.auto()
    """A stage has no seed, so each process picks a different one."""
    HIDDEN_DRAW = enum.auto()
    """A function draws from something that feedline does not control, such as `np.random`."""
    COPIES = enum.auto()
    """A stage gives a row more than once."""


@dataclass(frozen=True, eq=False)
class Requirement:
    harm: str
    """What would go wrong, as the start of a sentence."""
    cures: Mapping[Cause, str]
    """The forbidden causes, each with the advice that its error gives."""
    can_be_waived: bool = True
    """Whether `Options(external_state=...)` can vouch that hidden draws agree."""
    spans_processes: bool = False
    """Whether several processes run the pass side by side, and so can compare observations."""

    @cached_property
    def forbidden(self) -> Cause:
        return Cause(sum(cause.value for cause in self.cures))

    def explain(self, cause: Cause, reason: str) -> str:
        return f"{self.harm}, since {reason}. {self.cures[cause]}"


_SEED = "Give it one, or call fl.set_seed first."
_BY_KEY = "or pass key= to split, so that a row's own value decides its part."
_USE_SPLIT = "Use split before that stage, or split(key=...) after it."
_KEYED_DRAWS = (
    "Draw with shuffle, fl.random or random_map. If every process does get the same, set "
    "Options(external_state='warn') before it."
)

SPLIT = Requirement(
    "The parts of split would share rows",
    {
        **dict.fromkeys(Cause, f"Split first, {_BY_KEY}"),
        Cause.NO_SEED: f"Give it one, split first, {_BY_KEY}",
    },
    can_be_waived=False,
)
TAKE_AND_SKIP = Requirement(
    "take and skip of this dataset would share rows",
    {Cause.EPOCH: _USE_SPLIT, Cause.HIDDEN_DRAW: _USE_SPLIT},
    can_be_waived=False,
)
SHARDS = Requirement(
    "The shards would share rows", {Cause.NO_SEED: _SEED, Cause.HIDDEN_DRAW: _KEYED_DRAWS}
)
INNER_SHARDS = Requirement(
    "Within flat_map or interleave, the shards would share rows",
    {**SHARDS.cures, Cause.EPOCH: "Shard before that stage."},
)
RANKS = Requirement("Each rank would have an order of its own", SHARDS.cures, spans_processes=True)
LANES = Requirement("Lanes in different processes would share rows", {Cause.NO_SEED: _SEED})
RANKS_OF_LANES = Requirement(
    "The batches would depend on the number of ranks", LANES.cures, spans_processes=True
)
"""Ranks never read each other's lanes, so a hidden draw in one can't give them the same row."""
WORKERS = Requirement(
    "Each worker would have an order of its own",
    {
        Cause.HIDDEN_DRAW: "Take its shuffling, draws and sharding out into the pipeline, or use "
        "at most one worker. If every worker does get the same, set Options(external_state='warn')."
    },
    spans_processes=True,
)
"""A loader's workers get copies of one pipeline, so they share even the seeds picked at random."""
STORED_CUT = Requirement(
    "A later run would read stored rows that its own order has in another part",
    {Cause.NO_SEED: _SEED},
)
