"""The format in which an iterator's position is saved: `"feedline iterator"`, version 1.

A state is a JSON object with these keys:

- `format` and `version` are `"feedline iterator"` and 1.
- `pipeline` lists each stage as it was written, with the arguments that affect order.
- `seeds` has the seed, the current epoch and the next epoch of each distinct stage that has a seed.
- `position` is the number of elements delivered.
- `hints` is what the last stage needs beyond its position, with its inputs' hints nested in it. It
  is `null` if the stage needs nothing.
- `files` is there if the pass reads any. It has a digest of each list of names, and a mark for each
  of the last 24 files that the pass opened. A mark is a hash of the file's name, size and outer 16
  kB.
- `generator_keys` is there if workers seed generators whose first state counts. For each stage that
  has a seed, it has a key for each of those generators.
- `source_seeds` is there if workers run a sequence or a generator that draws. It has that source's
  seed and epochs, as in `seeds`.
- `checksum` is the CRC-32 of the other keys as JSON, sorted.

The orders that seeds give are part of the format, and the tests pin both.

Ranks can usually be added or removed between a save and a restore. In three rare cases the hints
count something that the new pipeline lacks, and the state is refused:

- The pipeline has no `for_rank`, and the old one had dropped a batch.
- It has no `distribute`, and later stages had regrouped the old one's elements.
- It has either of them, and the state was taken out of order.
"""

import dataclasses
import itertools
import json
import os
import reprlib
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

from feedline.base.atomic import replacing
from feedline.base.errors import CheckpointError, CheckpointWarning, NotFoundError, warn
from feedline.data.json_values import checksum_of
from feedline.engine.capabilities import ExternalState
from feedline.engine.cursor import State
from feedline.engine.node import Node
from feedline.engine.requirement import Cause
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.lanes.for_rank import LanesForRank
from feedline.leaks.repeatability import Need, obstacles, runs_input_in_workers
from feedline.ops.calling.rekeying import draws, fix_keys
from feedline.ops.passthrough.annotations import options_of
from feedline.ranks.for_rank import ForRank

FORMAT = "feedline iterator"
VERSION = 1
_AFTER_RANKS = " after for_rank("


class Checkpoint(NamedTuple):
    position: int
    cursor_state: State
    draws: Mapping[Randomness, SeedAndEpoch]
    next_epochs: Mapping[Randomness, int]
    files: State = None


class StateCodec:
    """Converts checkpoints to and from JSON, and rejects the state of another pipeline."""

    def __init__(self, plan: Node):
        written = plan.transform(lambda node: node.as_written())
        self._stages = [node.signature() for node in written.walk() if node.in_checkpoint]
        counting = [node for node in plan.walk() if _counts_own_rows(node)]
        ties = sorted({tie for node in counting for tie in _ties_to_world_size(node)})
        self._stages += ties
        self.counts_own_rows = bool(ties)
        """Whether a stage after `for_rank` has a state that differs between ranks."""
        self._counting_kinds = {node.kind for node in counting}
        self._plan, sources = plan, plan.random_sources()
        self._sources = [source for source in sources if not source.is_optional]
        self._optional = [source for source in sources if source.is_optional]

    def encode(self, checkpoint: Checkpoint) -> dict[str, Any]:
        def seeds_of(sources: list[Randomness]) -> list[list[int]]:
            return [[*checkpoint.draws[s], checkpoint.next_epochs[s]] for s in sources]

        state = {
            "format": FORMAT,
            "version": VERSION,
            "pipeline": list(self._stages),
            "seeds": seeds_of(self._sources),
            "position": checkpoint.position,
            "hints": checkpoint.cursor_state,
        }
        for node in self._plan.walk():  # A state may be taken before the first pass.
            if (
                node.is_remote
                and (source := node.random_source())
                and source.generator_keys is None
            ):
                fix_keys(node)
        keys = [dict(source.generator_keys or {}) for source in (*self._sources, *self._optional)]
        if any(keys):
            state["generator_keys"] = keys
        if self._has_drawing_source:
            state["source_seeds"] = seeds_of(self._optional)
        return sealed(state if checkpoint.files is None else {**state, "files": checkpoint.files})

    def decode(self, state: Any) -> Checkpoint:
        verify(state, FORMAT, VERSION)
        stages = filter(self._binds, state["pipeline"])
        for saved, ours in itertools.zip_longest(stages, self._stages):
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
        seeds |= self._optional_seeds(state)
        keys = dict(zip(seeds, state.get("generator_keys", ()), strict=False))
        for source in seeds:
            source.generator_keys = dict(keys.get(source, {}))
        return Checkpoint(
            state["position"],
            state["hints"],
            {source: SeedAndEpoch(seed, epoch) for source, (seed, epoch, _) in seeds.items()},
            {source: next_epoch for source, (_, _, next_epoch) in seeds.items()},
            state.get("files"),
        )

    @cached_property
    def _has_drawing_source(self) -> bool:
        return any(x.random_source() in self._optional and draws(x) for x in self._plan.walk())

    def _optional_seeds(self, state: Mapping[str, Any]) -> dict[Randomness, list[int]]:
        """A source that had no workers when the state was saved joins the other stages' epoch."""
        if len(saved := state.get("source_seeds", ())) == len(self._optional):
            return dict(zip(self._optional, saved, strict=True))
        epochs = max((entry[1:] for entry in state["seeds"]), default=[0, 1])
        return {source: [source.seed, *epochs] for source in self._optional}

    def _binds(self, stage: str) -> bool:
        """Whether a saved entry has to match. A tie to a world size may be for a stage we lack."""
        kind, is_tie, _ = stage.partition(_AFTER_RANKS)
        return not is_tie or kind in self._counting_kinds


def _counts_own_rows(node: Node) -> bool:
    """Whether the stage's state depends on which rows its rank gets."""
    traits = node.traits
    depends = traits.reads == "values" and (traits.by_value or traits.whole_stream)
    return (node.in_checkpoint and depends) or _replays_lanes(node)


def _replays_lanes(node: Node) -> bool:
    """Whether a restore of the stage reads past steps of a rank's lanes again.

    On another number of ranks, those steps may hold other rows.
    """
    traits = node.traits
    overlaps = traits.copies and traits.rows == "grouped"
    replays = traits.order != "kept" or traits.by_value or overlaps or node.fixes_epoch
    return replays and any(isinstance(stage, LanesForRank) for stage in node.walk())


def _ties_to_world_size(node: Node) -> Iterator[str]:
    """Extra entries for a state's list of stages, which bind the state to one number of ranks."""
    sources = node.inputs if _replays_lanes(node) else node.read_inputs
    for stage in itertools.chain.from_iterable(source.walk() for source in sources):
        if isinstance(stage, ForRank) and stage.world_size > 1:
            yield f"{node.kind}{_AFTER_RANKS}world_size={stage.world_size})"


def check_external_state(plan: Node, policy: str | None, has_warned: bool) -> bool:
    """Refuse to save, or warn once, if functions keep state. Returns the new `has_warned`."""
    if options_of(plan).debug:  # Everything runs in this process, where no hidden draw is keyed.
        plan = plan.transform(lambda node: dataclasses.replace(node, parallel=None))
    found = [] if policy == "ignore" else list(_external_states(plan))
    if policy not in ("warn", "ignore"):
        for node, state in found:
            if policy == "fail" or state.decides_order:
                raise _not_resumable(f"{node} has state of its own, as {state.reason}")
        for _, _, reason in obstacles(plan, Need(Cause.HIDDEN_DRAW)):
            raise _not_resumable(f"{reason}, and a later stage orders its results by value")
    if found and not has_warned:
        causes = "; ".join(f"{node}, as {state.reason}" for node, state in found)
        warn(f"The saved state leaves out the state of {causes}.", CheckpointWarning)
    return has_warned or bool(found)


def _not_resumable(reason: str) -> CheckpointError:
    return CheckpointError(
        f"The iterator can't be resumed exactly: {reason}. Draw with fl.random or random_map "
        "or, to save it anyway, set Options(external_state='warn')."
    )


def _external_states(node: Node, in_worker: bool = False) -> Iterator[tuple[Node, ExternalState]]:
    from feedline.ops.combining.keyed_plans import hidden_state  # It is slow to import.

    for source in node.inputs:
        yield from _external_states(source, in_worker or runs_input_in_workers(node))
    if (state := hidden_state(node, in_worker=in_worker).unkeyed) is not None:
        yield node, state
    for inner in node.inner_datasets():
        yield from _external_states(inner, in_worker)


def write_state(state: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    """Write a state to a file atomically."""
    with replacing(path) as file:
        file.write(json.dumps(state).encode())


def read_state(path: str | os.PathLike[str]) -> Any:
    try:
        with open(path, encoding="utf-8") as file:
            return json.load(file)
    except FileNotFoundError:
        raise NotFoundError(f"There is no saved state at {os.fspath(path)}.") from None
    except RecursionError:
        raise too_deep() from None
    except ValueError as error:
        raise CheckpointError(f"{os.fspath(path)} is damaged, or no state: {error}") from None


def too_deep() -> CheckpointError:
    return CheckpointError(
        "The state is damaged: it is nested too deeply for Python's recursion limit of "
        f"{sys.getrecursionlimit():,}, which any state of this pipeline would fit."
    )


def sealed(state: dict[str, Any]) -> dict[str, Any]:
    return {**state, "checksum": checksum_of(state)}


def verify(state: Any, name: str, version: int) -> None:
    """Raise `CheckpointError` unless a state has this format and version, and a valid checksum."""
    if not isinstance(state, Mapping) or state.get("format") != name:
        raise CheckpointError(f"Expected the state of a {name}, but got {reprlib.repr(state):.80}.")
    if (found := state.get("version")) != version:
        raise CheckpointError(
            f"The state has format version {reprlib.repr(found)}, and this feedline reads "
            f"version {version}. Upgrade feedline."
        )
    try:
        checksum = checksum_of(state)
    except RecursionError:
        raise too_deep() from None
    if state.get("checksum") != checksum:
        raise CheckpointError("The state is damaged: its checksum does not match.")
