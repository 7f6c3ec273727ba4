"""Adapts a lane's plan to an endless `repeat`, so that no row comes too often or too soon.

Lanes give elements at one rate, whatever the sizes of their parts. So they have to move on from
part to part, and each follows the next lane at the distance of the part that it began with.
"""

import dataclasses

from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.lanes.pace import PaceCheck, RepeatInLane
from feedline.lanes.parts import FilesPart, IndexPart, LanePart, RotatedCache
from feedline.ops.combining.chain import Repeat
from feedline.ops.combining.interleave import Interleaving
from feedline.ops.ordering.shuffle import Shuffle


def for_endless_repeats(lane: Node, rotation: Randomness) -> Node:
    return _with_pace_checked(_adapted(lane, rotation, ()))


def _adapted(node: Node, rotation: Randomness, later: tuple[Node, ...]) -> Node:
    """`later` has the stages after `node`, the nearest first."""
    inputs = [_adapted(source, rotation, (node, *later)) for source in node.inputs]
    node = node.with_inputs(*(map(_with_pace_checked, inputs) if len(inputs) > 1 else inputs))
    if not any(isinstance(stage, LanePart) for stage in node.walk()):
        return node
    if _repeats_for_ever(node):
        return RepeatInLane(**{x.name: getattr(node, x.name) for x in dataclasses.fields(node)})
    if (repeat := next(filter(_repeats_for_ever, later), None)) is None:
        return node
    if isinstance(node, FilesPart) and node.slack is None:
        _refuse_repeated_shards(node.input.cardinality, node.count, later, repeat)
    if isinstance(node, IndexPart) and node.length:
        _refuse_repeated_shards(node.length, node.count, later, repeat)
    if isinstance(node, IndexPart) and 0 < node.length < node.count:
        return dataclasses.replace(node, is_spread=True)
    if node.fixes_epoch and not any(x.fixes_epoch for x in later[: later.index(repeat)]):
        return RotatedCache(node, rotation, site=node.site)
    return node


def _with_pace_checked(node: Node) -> Node:
    stages = list(node.walk())
    repeats = any(isinstance(stage, RepeatInLane) for stage in stages)
    may_be_uneven = any(stage.traits.count == "by_value" or stage.reads_files for stage in stages)
    return PaceCheck(node, site=node.site) if repeats and may_be_uneven else node


def _refuse_repeated_shards(shards: int, lanes: int, later: tuple[Node, ...], repeat: Node) -> None:
    """Raise if a lane would open a shard of another lane's part before it is done with its own."""
    # What `unbatch` takes apart is a shard only if no earlier stage put it together.
    opener = next((x for x in later if x.traits.rows not in ("same", "mapped")), None)
    if opener is None or opener.traits.rows == "grouped":
        return
    problem = f"{opener} takes apart {shards} element(s), which are too few for {lanes} lanes"
    harm = f"with {repeat}, several lanes would give the same rows at the same time"
    if shards < lanes:
        raise InvalidArgumentError(
            f"{problem}: {harm}. Use fewer lanes or more shards, or pass a list of files straight "
            "to a reader, as in fl.TFRecordDataset(files), which cuts the files too."
        )
    if not (between := later[later.index(repeat) : later.index(opener)]):
        return
    held = [opener.cycle_length if isinstance(opener, Interleaving) else 1]
    if any(x.reads_files for inner in (opener, *opener.inner_datasets()) for x in inner.walk()):
        held += [x.size for x in between if isinstance(x, Shuffle) and x.size]
    if shards < lanes * max(held):
        raise InvalidArgumentError(
            f"{problem} that each draw on {max(held)} at once: {harm}. Move repeat after {opener}."
        )


def _repeats_for_ever(node: Node) -> bool:
    return isinstance(node, Repeat) and node.count < 0
