"""Refuses sources that are too small for their lanes, where the result would be skewed.

A lane whose part is empty moves on to the next part in a `repeat`. That is harmless for single
rows. It is not for shards, since many lanes then give the same long run of rows at the same time.
And a `cache` holds a lane to its part, so that the lane can't move on at all.
"""

import dataclasses
from typing import Any

from feedline.base.errors import FailedPreconditionError, InvalidArgumentError
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.lanes.parts import IndexPart, LanePart
from feedline.ops.combining.chain import Repeat
from feedline.ops.combining.choose import Choose


def with_small_sources_refused(node: Node, later: tuple[Node, ...] = ()) -> Node:
    """A lane's plan, with its checks. `later` has the stages after `node`, the nearest first."""
    if isinstance(node, IndexPart) and 0 < node.length < node.count:
        _refuse_repeated_shards(node, later)
    inputs = [with_small_sources_refused(source, (node, *later)) for source in node.inputs]
    node = node.with_inputs(*inputs)
    if _repeats_for_ever(node) and any(isinstance(stage, Choose) for stage in later):
        caches = (stage for stage in node.walk() if stage.fixes_epoch)
        if any(isinstance(stage, LanePart) for cache in caches for stage in cache.walk()):
            fields: dict[str, Any] = {
                x.name: getattr(node, x.name) for x in dataclasses.fields(node)
            }
            return RepeatOfCachedPart(**fields)
    return node


class RepeatOfCachedPart(Repeat):
    """An endless dataset of a mixture. If it ended in some lanes, it would lose its weight."""

    def goes_on(self, context: Context, index: int, empty: int) -> bool:
        if not super().goes_on(context, index, empty):
            raise FailedPreconditionError(
                f"{self} has no elements in lane {context.lanes[-1].number}, which a cache holds "
                "to one part of the data, so the mixture would lose its weights. Leave out that "
                "cache, or use fewer lanes."
            )
        return True


def _refuse_repeated_shards(part: IndexPart, later: tuple[Node, ...]) -> None:
    # What `unbatch` takes apart is a shard only if no earlier stage put it together.
    opener = next((x for x in later if x.traits.rows not in ("same", "mapped")), None)
    if opener is None or opener.traits.rows == "grouped":
        return
    if (repeat := next(filter(_repeats_for_ever, later), None)) is not None:
        raise InvalidArgumentError(
            f"{opener} takes apart {part.length} element(s), which are too few for {part.count} "
            f"lanes: with {repeat}, several lanes would give the same rows at the same time. Use "
            "fewer lanes or more shards, or pass a list of files straight to a reader, as in "
            "fl.TFRecordDataset(files), which cuts the files too."
        )


def _repeats_for_ever(node: Node) -> bool:
    return isinstance(node, Repeat) and node.count < 0
