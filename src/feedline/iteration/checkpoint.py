"""The format in which an iterator's position is saved."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from feedline.base.atomic import replacing
from feedline.base.errors import CheckpointError, CheckpointWarning, NotFoundError, warn
from feedline.data.json_values import checksum_of
from feedline.engine.capabilities import ExternalState
from feedline.engine.cursor import State
from feedline.engine.node import Node
from feedline.engine.requirement import Cause
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.leaks.repeatability import Need, obstacles
from feedline.ranks.for_rank import ForRank

FORMAT = "feedline iterator"
VERSION = 1
_AFTER_RANKS = " after for_rank("


class Checkpoint(NamedTuple):
    position: int
    hints: State
    draws: Mapping[Randomness, SeedAndEpoch]
    next_epochs: Mapping[Randomness, int]
    files: State = None


class Fingerprint:
    """What a state has to agree with: the stages of a plan as written, and its seeds."""

    def __init__(self, plan: Node):
        self._stages = [node.signature() for node in plan.walk() if node.in_checkpoint]
        counting = [node for node in plan.walk() if _counts_own_rows(node)]
        self._stages += sorted({tie for node in counting for tie in _ties_to_world_size(node)})
        self._counting_kinds = {node.kind for node in counting}
        self._sources = plan.random_sources()

    def encode(self, checkpoint: Checkpoint) -> dict[str, Any]:
        state = {
            "format": FORMAT,
            "version": VERSION,
            "pipeline": list(self._stages),
            "seeds": [[*checkpoint.draws[s], checkpoint.next_epochs[s]] for s in self._sources],
            "position": checkpoint.position,
            "hints": checkpoint.hints,
        }
        return sealed(state if checkpoint.files is None else {**state, "files": checkpoint.files})

    def decode(self, state: Any) -> Checkpoint:
        verify(state, FORMAT, VERSION)
        for saved, ours in itertools.zip_longest(
            filter(self._binds, state["pipeline"]), self._stages
        ):
            if saved != ours:
                raise CheckpointError(
                    "The state is from another pipeline, or from other files: "
                    f"it has {saved or 'no further stage'} where this one has {ours or 'none'}."
                )
        if len(state["seeds"]) != len(self._sources):
            raise CheckpointError(
                "The state is from another pipeline: one of the two uses a dataset twice where "
                "the other builds it twice, and so has more seeds."
            )
        seeds = dict(zip(self._sources, state["seeds"], strict=True))
        return Checkpoint(
            state["position"],
            state["hints"],
            {source: SeedAndEpoch(seed, epoch) for source, (seed, epoch, _) in seeds.items()},
            {source: next_epoch for source, (_, _, next_epoch) in seeds.items()},
            state.get("files"),
        )

    def _binds(self, stage: str) -> bool:
        """A state may tie more kinds of stage to the number of ranks than depend on it."""
        kind, is_tie, _ = stage.partition(_AFTER_RANKS)
        return not is_tie or kind in self._counting_kinds


def _counts_own_rows(node: Node) -> bool:
    """Whether the stage's place in a rank's batches would differ if they had other rows."""
    traits = node.traits
    depends = traits.reads == "values" and (traits.by_value or traits.whole_stream)
    return node.in_checkpoint and depends


def _ties_to_world_size(node: Node) -> Iterator[str]:
    """With these among its stages, a state holds for that number of ranks only."""
    for stage in itertools.chain.from_iterable(source.walk() for source in node.read_inputs):
        if isinstance(stage, ForRank) and stage.world_size > 1:
            yield f"{node.kind}{_AFTER_RANKS}world_size={stage.world_size})"


def require_resumable(plan: Node, policy: str | None) -> None:
    """Refuse to save where state that a checkpoint would lack decides which rows come when."""
    if policy in ("warn", "ignore"):
        return
    reasons = itertools.chain(
        (
            f"{node} has state of its own, as {state.reason}"
            for node, state in _external_states(plan)
            if policy == "fail" or state.decides_order
        ),
        (
            f"{obstacle.reason}, and a later stage orders its results by value"
            for obstacle in obstacles(plan, Need(Cause.HIDDEN_DRAW))
        ),
    )
    for reason in reasons:
        raise CheckpointError(
            f"The iterator can't be resumed exactly: {reason}. Draw with fl.random or random_map "
            "or, to save it anyway, set Options(external_state='warn')."
        )


def warn_of_external_state(plan: Node, policy: str | None) -> bool:
    """Say whether there was any to warn of."""
    found = [] if policy == "ignore" else list(_external_states(plan))
    if found:
        causes = "; ".join(f"{node}, as {state.reason}" for node, state in found)
        warn(f"The saved state leaves out the state of {causes}.", CheckpointWarning)
    return bool(found)


def _external_states(plan: Node) -> Iterator[tuple[Node, ExternalState]]:
    for node in plan.walk():
        if (state := node.external_state()) is not None:
            yield node, state
        for inner in node.inner_datasets():
            yield from _external_states(inner)


def write_state(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Replace a file with a state, so that a crash leaves the old one or the new."""
    with replacing(path) as file:
        file.write(json.dumps(state).encode())


def read_state(path: str | os.PathLike[str]) -> Any:
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except FileNotFoundError:
        raise NotFoundError(f"There is no saved state at {os.fspath(path)}.") from None
    except ValueError as error:
        raise CheckpointError(f"{os.fspath(path)} is damaged, or no state: {error}") from None


def sealed(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "checksum": checksum_of(state)}


def verify(state: Any, name: str, version: int) -> None:
    """Refuse a state that is of another format or version, or not as it was `sealed`."""
    if not isinstance(state, Mapping) or state.get("format") != name:
        raise CheckpointError(f"Expected the state of a {name}, but got {state!r:.80}.")
    if state.get("version") != version:
        raise CheckpointError(
            f"The state has format version {state.get('version')}, and this feedline reads "
            f"version {version}. Upgrade feedline."
        )
    if state.get("checksum") != checksum_of(state):
        raise CheckpointError("The state is damaged: its checksum does not match.")
