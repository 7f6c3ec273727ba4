"""A dataset made ready to run: it starts passes, and saves and restores them."""

from __future__ import annotations

import dataclasses
import json
from collections import deque
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from feedline.base.arguments import AUTOTUNE
from feedline.base.errors import CheckpointError, InvalidArgumentError
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_CLUSTER
from feedline.engine.node import Node
from feedline.engine.seeds import Draw, Randomness, fixed_epoch
from feedline.files.file_list import restore_files, save_files
from feedline.iteration.checkpoint import (
    Checkpoint,
    Fingerprint,
    require_resumable,
    warn_of_external_state,
)
from feedline.iteration.epochs import Epochs, PassCount
from feedline.iteration.peers import Peers, require_the_groups_place
from feedline.iteration.run import Run
from feedline.leaks.cuts import require_seeded_splits
from feedline.leaks.placement import guarded
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.passthrough.annotations import options_of
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ranks.distribute import Distribute
from feedline.ranks.for_rank import DROPPED, ForRank
from feedline.rewrite.rules import plan_inner, prepare, rewrite


class Plan:
    """A dataset made ready to run, with what its functions capture now."""

    def __init__(self, node: Node):
        self.node, self._options = node, options_of(node)
        self.written = prepare(node, self._options)
        for stage in self.written.walk():
            if isinstance(stage, AnalysedNode):
                stage.warn_if_rebound()
        self.rewritten = rewrite(guarded(self.written, self._options), self._options)
        self.epochs = Epochs(self.written)
        self._has_warned = False
        self._forms_checked: int | None = None

    def start(self, epoch: int | None = None) -> Run:
        """If the pass may not run, its first read says so. A state can be loaded before that."""
        draws = self.epochs.next_draws() if epoch is None else fixed_epoch(self._sources, epoch)
        try:
            self._require_own_rows(draws)
            draws = self.epochs.take() if epoch is None else draws
        except InvalidArgumentError as error:
            return Run(self, self._context(draws), refusal=error)
        count = PassCount(self.epochs, draws) if epoch is None and self.epochs.is_shared else None
        return self._run(self._context(draws), count=count, is_counted=epoch is None)

    def start_as_worker(self, draws: Iterable[Draw], peek: int | None) -> Run:
        """One of several runs of a pass, for which one worker has taken the epochs."""
        context = self._context(dict(zip(self._sources, draws, strict=True)))
        self._require_own_rows(context.draws)
        context = dataclasses.replace(context, sightings=deque())
        return Run(self, context, count=PassCount(self.epochs, context.draws, peek))

    def save(self, run: Run | None) -> dict[str, Any]:
        """The state of a run or, given none, the state in which the next would start."""
        self._check_external_state()
        position = run.position if run else 0
        draws = run.context.draws if run else self.epochs.next_draws()
        # What is restored is no peek, and with ranks nothing would count it at its end.
        has_own_count = run is None or self.epochs.ranks
        next_epochs = {
            source: draws[source].epoch + 1
            if has_own_count
            else max(counter.next_epoch, (draws[source].epoch + 1) * bool(run and run.count))
            for source, counter in self.epochs.counters.items()
        }
        hints = run and run.cursor.state(position)
        files = run and save_files(self.written, run.context.files)
        return self._fingerprint.encode(Checkpoint(position, hints, draws, next_epochs, files))

    def check(self, state: Mapping[str, Any]) -> None:
        restore_files(self.written, self._fingerprint.decode(state).files)

    def restore(self, state: Mapping[str, Any]) -> Run:
        saved = self._fingerprint.decode(state)
        files = restore_files(self.written, saved.files)
        context = dataclasses.replace(self._context(saved.draws), files=files)
        for source, draw in saved.draws.items():
            source.restored_seed = draw.seed
        self._require_own_rows(saved.draws)
        run = self._run(context, saved.position, saved.hints)
        for source, counter in self.epochs.counters.items():
            source.seed, counter.next_epoch = saved.draws[source].seed, saved.next_epochs[source]
        return run

    def open(self, context: Context, position: int, hints: State) -> Cursor:
        """Also from the hints of a `for_rank` or a `distribute` that this plan lacks, if it can."""
        kinds, start = set(map(type, self.written.walk())) if hints else set(), position
        if Distribute not in kinds:
            start, hints = ON_CLUSTER.start_for(position, hints)
        for kind, key in ((Distribute, ON_CLUSTER.key), (ForRank, DROPPED)):
            if hints and kind not in kinds and f'"{key}":' in json.dumps(hints):
                raise CheckpointError(
                    f"The state counts the elements of a {kind.kind}, which this pipeline lacks. "
                    "Put it back, with any number of ranks."
                )
        return self.rewritten.open(context, start, hints).advance_to(position)

    def _context(self, draws: Mapping[Randomness, Draw]) -> Context:
        queues = sum(
            node.parallel is not None or (isinstance(node, Prefetch) and node.depth == AUTOTUNE)
            for node in self.written.walk()
        )
        return Context(self._options, draws, plan_inner, queues=max(1, queues))

    def _run(
        self,
        context: Context,
        position: int = 0,
        hints: State = None,
        *,
        count: PassCount | None = None,
        is_counted: bool = True,
    ) -> Run:
        if (peers := Peers.of(self.epochs.ranks, is_counted=is_counted)) is not None:
            context = dataclasses.replace(context, sightings=deque())
        return Run(self, context, position, hints, count=count, peers=peers)

    def _require_own_rows(self, draws: Mapping[Randomness, Draw]) -> None:
        """The checks that building a stage came too early for."""
        require_seeded_splits(self.written, draws)
        for rank in self.epochs.ranks:
            require_the_groups_place(rank)

    def _check_external_state(self) -> None:
        """Again whenever a function has made a new form of dataset."""
        forms = sum(len(node.inner_datasets()) for node in self.written.walk())
        if forms != self._forms_checked:
            policy = self._options.external_state
            require_resumable(self.written, policy)
            self._has_warned = self._has_warned or warn_of_external_state(self.written, policy)
            self._forms_checked = forms

    @property
    def _sources(self) -> list[Randomness]:
        return list(self.epochs.counters)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint(self.written)
