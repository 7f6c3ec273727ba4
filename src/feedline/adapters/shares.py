"""Checks that a pipeline gives each training process the rows that its framework expects there.

No process asks another. Each has exactly one right share, so if every process passes its own
check, they all agree.
"""

from typing import NamedTuple

from feedline.base.errors import LeakError
from feedline.engine.node import Node
from feedline.engine.requirement import RANKS, Requirement
from feedline.leaks.repeatability import Need, obstacles, refuse, waived_by
from feedline.ops.ordering.selection import Shard
from feedline.ops.passthrough.annotations import options_of
from feedline.ranks.for_rank import ForRank
from feedline.ranks.process_group import RankAndWorldSize

WHOLE = RankAndWorldSize(0, 1)

_REPLICAS = Requirement("Processes that need the same rows would each have their own", RANKS.cures)

Cuts = tuple[ForRank | Shard, ...]
"""The stages that leave a process only some rows of one source, from the source down."""


class Place(NamedTuple):
    """What a framework expects of this process."""

    share: RankAndWorldSize
    processes: int
    """How many processes take part. If more than the share's `world_size`, some share rows."""
    owner: str
    """The framework that expects the share, as the subject of an error message."""


def is_shared(node: Node) -> bool:
    """Whether a `for_rank` or a `shard` leaves some rows to other processes."""
    return any(_cuts_of(node))


def require_place(node: Node, place: Place, advice: str = "") -> None:
    """Raise a `LeakError` unless the pipeline gives the share of `place`. It ends with `advice`."""
    for cuts in _cuts_of(node):
        if _share_of(cuts, place.processes) != place.share:
            raise LeakError(f"{_mismatch(cuts, place)} {advice}".rstrip())
    if place.share.world_size < place.processes:
        require_same_in_all_processes(node, _REPLICAS, with_values=True)


def require_same_in_all_processes(
    node: Node, requirement: Requirement, *, with_values: bool = False
) -> None:
    causes = requirement.forbidden & ~waived_by(options_of(node).external_state, requirement)
    refuse(obstacles(node, Need(causes, causes) if with_values else Need(causes)), requirement)


def _cuts_of(node: Node) -> list[Cuts]:
    """The cuts on the way from each source of rows."""
    if node.traits.rows == "same" and len(node.inputs) > 1:
        # An input whose values the stage reads only chooses among the other inputs. Its own rows
        # are not handed on.
        parts = [source for source in node.inputs if source not in node.read_inputs]
        return [cuts for source in parts or node.inputs for cuts in _cuts_of(source)]
    # A dataset that is zipped to a process's own rows, such as a counter, needs no cut.
    found = [_cuts_of(source) for source in node.inputs]
    paths = [cuts for branch in found if any(branch) for cuts in branch] or [()]
    if isinstance(node, ForRank | Shard) and _part_of(node) != WHOLE:
        return [(*cuts, node) for cuts in paths]
    return paths


def _part_of(cut: ForRank | Shard) -> RankAndWorldSize:
    if isinstance(cut, Shard):
        return RankAndWorldSize(cut.index, cut.shards)
    return RankAndWorldSize(cut.rank, cut.world_size)


def _share_of(cuts: Cuts, processes: int) -> RankAndWorldSize:
    """The share that successive cuts leave, as of a shard by machine and then a rank by GPU."""
    rank, world_size = WHOLE
    has_rank = any(isinstance(cut, ForRank) for cut in cuts)
    for cut in cuts:
        index, count = _part_of(cut)
        # Beside a rank, shards that can't be dealt among the processes only thin out the data.
        if not (has_rank and isinstance(cut, Shard) and processes % count):
            rank, world_size = rank * count + index, world_size * count
    return RankAndWorldSize(rank, world_size)


def _mismatch(cuts: Cuts, place: Place) -> str:
    rank, world_size = place.share
    expected = "all the rows" if place.share == WHOLE else f"part {rank} of {world_size}"
    start = f"{place.owner} takes {expected} of each batch from this process, but"
    cure = f"for_rank({rank}, {world_size})"
    if not cuts:
        return (
            f"{start} the dataset has no for_rank or shard, so every process would feed the same "
            f"rows. Batch to the global size, and add {cure}."
        )
    found = " and then ".join(map(str, cuts))
    if place.share != WHOLE and all(isinstance(cut, Shard) for cut in cuts):
        cure = f"shard({world_size}, {rank}), or {cure} after batch,"
    return f"{start} the dataset has {found}. Use {cure} instead."
