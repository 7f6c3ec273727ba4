"""The states of several ranks: the format of a pipeline with lanes, and how a list is read.

A state with lanes has an entry for each of its lanes, and one for all that the ranks share. The
entries are JSON in strings, under keys that depend only on which lanes a rank has. That suits
`torch.distributed.checkpoint`, which loads the keys that a fresh state has, from whichever rank
saved them.

A lane's entry is the state of all the pipeline's cursors, less the places of the other lanes.

The state is a JSON object with these keys:

- `format` and `version` are `"feedline lanes"` and 1.
- `position` is the step, and `pass` is a checksum of the stages, seeds and epochs. Ranks whose
  states differ in them are refused.
- `shared` is JSON in a string. It holds an iterator's state, less `position` and `hints`.
- `lanes` has JSON in a string under the number of each of the rank's lanes. It holds the `hints`,
  with that lane's alone.

How sources are cut into parts, and the order in which lanes are dealt, are part of the format.
"""

import functools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from feedline.base.errors import CheckpointError
from feedline.data.json_values import checksum_of
from feedline.engine.cursor import State
from feedline.engine.node import Node
from feedline.iteration.checkpoint import sealed, verify
from feedline.lanes.cursors import LANE_PLACES
from feedline.lanes.lanes import Lanes
from feedline.ranks.for_rank import ForRank

FORMAT = "feedline lanes"
VERSION = 1

SavedStates = Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""One state, or those of several ranks."""


class RankStates:
    """Converts between what users save and a plan's one state, as `StateCodec` has it."""

    def __init__(self, plan: Node):
        lanes = (lane for node in plan.walk() if isinstance(node, Lanes) for lane in node.own)
        self._own = list(map(str, sorted(set(lanes))))
        self._rank = next((x for x in reversed(list(plan.walk())) if isinstance(x, ForRank)), None)
        self._is_in_step = self._rank is None or not self._own or self._rank.remainder != "uneven"
        sources = (source for source in plan.random_sources() if not source.is_optional)
        self._is_seeded = [source.chosen for source in sources]

    def by_lane(self, state: dict[str, Any]) -> dict[str, Any]:
        """A state as users get it."""
        if not self._own:
            return state
        # Seeds that were drawn by chance differ between ranks, and decide no order.
        seeds = zip(state["seeds"], self._is_seeded, strict=True)
        draws = [[seed if is_seeded else 0, epoch] for (seed, epoch, _), is_seeded in seeds]
        common = {"format": FORMAT, "version": VERSION, "position": state["position"]}
        common["pass"] = checksum_of({"pipeline": state["pipeline"], "draws": draws})
        shared = {key: state[key] for key in state if key not in ("position", "hints", "checksum")}
        bare = _without(state["hints"], set(self._own))

        def entry(lane: str) -> str:
            hints = _with_lane(bare, state["hints"], lane)
            return json.dumps(sealed({**common, "hints": hints}))

        lanes = {lane: entry(lane) for lane in self._own}
        return {**common, "shared": json.dumps(sealed({**common, "state": shared})), "lanes": lanes}

    def own(self, saved: SavedStates) -> dict[str, Any]:
        """One state, with all that this rank needs of the given ones."""
        is_list = isinstance(saved, Sequence) and not isinstance(saved, str | bytes)
        states: list[Any] = list(saved) if is_list else [saved]
        if not states or not all(isinstance(state, Mapping) for state in states):
            raise CheckpointError(
                f"Expected the state of a feedline iterator, or a list, but got {saved!r:.80}."
            )
        if not any(state.get("format") == FORMAT for state in states):
            return dict(self._without_lanes(states))
        for state in states:
            _require_format(state)
        if self._is_in_step and len({(x["pass"], x["position"]) for x in states}) > 1:
            raise _apart()
        ours = [x for x in states if not x["lanes"].keys().isdisjoint(self._own)] or states[:1]
        entries = {lane: entry for state in ours for lane, entry in state["lanes"].items()}
        # Without an own lane, any other still has the step.
        lanes = [lane for lane in self._own if lane in entries] or list(entries)[:1]
        return {**ours[0], "lanes": {lane: entries[lane] for lane in lanes}}

    def joined(self, saved: SavedStates) -> tuple[dict[str, Any], bool]:
        """The plan's one state, and whether it was made from this rank's own."""
        if (state := self.own(saved)).get("format") != FORMAT:
            return state, True
        shared, *entries = map(_parsed, [state["shared"], *state["lanes"].values()])
        if any(entry["pass"] != shared["pass"] for entry in entries) or not entries:
            raise _apart()
        positions = {entry["position"] for entry in entries}
        if len(positions) > 1 and self._is_in_step:
            raise _apart()
        hints = [entry["hints"] for entry in entries]
        merged = None if positions == {0} and None in hints else functools.reduce(_merged, hints)
        whole = sealed({**shared["state"], "position": max(positions), "hints": merged})
        return whole, state["lanes"].keys() >= set(self._own)

    def _without_lanes(self, states: list[Mapping[str, Any]]) -> Mapping[str, Any]:
        """Any rank's state will do. Its own has the seeds that it drew by chance."""
        rank = self._rank
        own = states[rank.rank] if rank and rank.world_size == len(states) else states[0]
        if len(states) > 1 and any(x.get("pipeline") != own.get("pipeline") for x in states):
            raise CheckpointError(
                "The states are from different pipelines, as those of shards are. Pass only the "
                "state that this process saved."
            )
        if any(state.get("position") != own.get("position") for state in states):
            raise _apart()
        return own


def _require_format(state: Mapping[str, Any]) -> None:
    if state.get("format") != FORMAT or state.get("version") != VERSION:
        verify(state, FORMAT, VERSION)  # It words the error.
    has_numbers = all(isinstance(state.get(key), int) for key in ("pass", "position"))
    if not (has_numbers and "shared" in state and isinstance(state.get("lanes"), Mapping)):
        raise CheckpointError("The state is damaged: some of its entries are missing.")


def _parsed(text: str) -> dict[str, Any]:
    try:
        entry: dict[str, Any] = json.loads(text)
    except (TypeError, ValueError):
        raise CheckpointError(f"The state is damaged: {text!r:.80} is not JSON.") from None
    verify(entry, FORMAT, VERSION)
    return entry


def _without(hints: State, lanes: Collection[str]) -> State:
    if isinstance(hints, list):
        return [_without(item, lanes) for item in hints]
    if not isinstance(hints, dict):
        return hints
    if LANE_PLACES in hints:
        return hints | {
            LANE_PLACES: {k: v for k, v in hints[LANE_PLACES].items() if k not in lanes}
        }
    return {key: _without(value, lanes) for key, value in hints.items()}


def _with_lane(bare: Any, hints: Any, lane: str) -> Any:
    """`bare`, which `_without` made of `hints`, with one lane's places put back."""
    if isinstance(bare, list):
        return [_with_lane(*pair, lane) for pair in zip(bare, hints, strict=True)]
    if not isinstance(bare, dict):
        return bare
    if LANE_PLACES in bare:
        place = {lane: hints[LANE_PLACES][lane]} if lane in hints[LANE_PLACES] else {}
        return bare | {LANE_PLACES: bare[LANE_PLACES] | place}
    return {key: _with_lane(value, hints[key], lane) for key, value in bare.items()}


def _merged(one: Any, other: Any) -> Any:
    """Two lanes' entries as one. All but the lanes' places has to be the same in both."""
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        if LANE_PLACES in one:
            later = max(one, other, key=lambda hints: hints["dealt"])
            return later | {LANE_PLACES: one[LANE_PLACES] | other[LANE_PLACES]}
        return {key: _merged(one[key], other[key]) for key in one}
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return list(map(_merged, one, other))
    if one != other:
        raise CheckpointError(
            "The ranks' states differ in a stage after for_rank, and so fit only the number of "
            "ranks that saved them."
        )
    return one


def _apart() -> CheckpointError:
    return CheckpointError(
        "The ranks' states are from different steps, epochs or pipelines. Pass those that the "
        "ranks saved at one step."
    )
