"""One pass over a plan."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from feedline.core.arguments import AUTOTUNE
from feedline.core.belongings import Belongings
from feedline.core.block import Block, Item
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.errors import Cancelled, CheckpointError
from feedline.core.landmarks import ON_CLUSTER
from feedline.core.node import Node
from feedline.core.seeds import Draw, EpochCounter, Randomness, fixed_epoch, start_epoch
from feedline.formats.files import restore_files, save_files
from feedline.iteration.checkpoint import Checkpoint, Fingerprint, check_external_state
from feedline.ops.annotations import options_of
from feedline.ops.distribute import Distribute
from feedline.ops.for_rank import DROPPED, ForRank
from feedline.ops.prefetch import Prefetch
from feedline.ops.progress import Progress
from feedline.ops.user_function import AnalysedNode
from feedline.rewrite.rules import plan_inner, prepare, rewrite


class Plan:
    """A dataset made ready to run, with what its functions capture now."""

    def __init__(self, node: Node):
        self.node, self._options = node, options_of(node)
        self.written = prepare(node, self._options)
        for stage in self.written.walk():
            if isinstance(stage, AnalysedNode):
                stage.warn_if_rebound()
        self.rewritten = rewrite(self.written, self._options)
        self._checked_external_state = False

    def start(self, epoch: int | None = None) -> Run:
        if epoch is None:
            return self.start_with(self.take_epoch())
        return Run(self, self._context(fixed_epoch(self._sources, epoch)))

    def take_epoch(self) -> list[Draw]:
        """The seeds and epochs of a new pass."""
        started = start_epoch(source for source in self._sources if source not in self._counters)
        return list({**self._next_draws(), **started}.values())

    def start_with(self, draws: Iterable[Draw]) -> Run:
        context = self._context(dict(zip(self._sources, draws, strict=True)))
        return Run(self, context, counts_at_end=True)

    def count_pass(self, draws: Mapping[Randomness, Draw]) -> None:
        for source, counter in self._counters.items():
            counter.next_epoch = max(counter.next_epoch, draws[source].epoch + 1)

    def save(self, run: Run | None) -> dict[str, Any]:
        """The state of a run or, given none, the state in which the next would start."""
        if not self._checked_external_state:
            check_external_state(self.written, self._options.external_state)
            self._checked_external_state = True
        position, draws = (run.position, run.context.draws) if run else (0, self._next_draws())
        next_epochs = {
            source: source.next_epoch if run and source not in self._counters else draw.epoch + 1
            for source, draw in draws.items()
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
        run = Run(self, context, saved.position, saved.hints)
        for source, draw in saved.draws.items():
            source.seed = draw.seed
            self._counters.get(source, source).next_epoch = saved.next_epochs[source]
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

    def _next_draws(self) -> dict[Randomness, Draw]:
        return {x: Draw(x.seed, self._counters.get(x, x).next_epoch) for x in self._sources}

    @cached_property
    def _sources(self) -> list[Randomness]:
        return self.written.random_sources()

    @cached_property
    def _counters(self) -> dict[Randomness, Any]:
        """With ranks, every stage's epoch is counted by a `for_rank`: its own, or the last."""
        ranks = [node for node in self.written.walk() if isinstance(node, ForRank)]
        owners = [(self.written, node) for node in ranks[-1:]] + [(node, node) for node in ranks]
        return {x: rank.counter for node, rank in owners for x in node.random_sources()}

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint(self.written)


def counters_of(plan: Node) -> list[EpochCounter]:
    """All that say which epoch a plan's next pass is."""
    return [*plan.random_sources(), *(x.counter for x in plan.walk() if isinstance(x, ForRank))]


class Run:
    """The open cursors of an iterator. Whoever takes from `items` adds to `position`."""

    def __init__(
        self,
        plan: Plan,
        context: Context,
        position: int = 0,
        hints: State = None,
        *,
        counts_at_end: bool = False,
    ):
        self.plan = plan
        self.context = context
        self.position = position
        """How many elements have been delivered."""
        self._counts_at_end = counts_at_end
        self._closing = self._has_ended = False
        self._open(hints)
        self.items = self._stream = self.cursor.items()

    def peek(self) -> bool:
        """Whether there is another item, which stays to be taken."""
        try:
            self.items = itertools.chain([next(self.items)], self._stream)
        except BaseException as error:
            if not self.unwind(error):
                raise
            return False
        return True

    def why_not_in_blocks(self) -> str | None:
        """Why `upcoming` can't be used, if it can't."""
        options = self.context.options
        if options.debug or options.optimize is False:
            return "debug=True" if options.debug else "optimize=False"
        if isinstance(self.plan.rewritten, Progress):
            return "its progress bar counts each element"
        if self.cursor.pure:
            return None
        culprit = next((node for node in self.plan.rewritten.walk() if not node.pure), None)
        return f"{culprit or 'its dataset'} gives one element at a time"

    def upcoming(self) -> Block | None:
        """The next elements, which stay to be taken."""
        cursor = self.cursor
        if cursor.closed:
            return None
        if cursor.position == self.position:
            try:
                if cursor.read_current() is None:
                    return None
            except BaseException as error:
                if self.unwind(error):
                    return None
                raise
            self.advance(0)
        return cursor.current and cursor.current[self.position - cursor.position :]

    def advance(self, count: int) -> None:
        """Count fewer elements than `upcoming` gave as delivered."""
        self.position += count
        rest: Any = self.upcoming()
        items = itertools.chain.from_iterable(map(Block.items, [rest]))
        self.items = self._stream = itertools.chain(items, self.cursor.items())

    def unwind(self, error: BaseException) -> bool:
        """Release the cursors that an exception has passed through, and say if it means the end.

        If not, as after Ctrl-C, they reopen when asked for more.
        """
        if isinstance(error, StopIteration) or (isinstance(error, Cancelled) and self._closing):
            if not self._closing:
                self._has_ended = True
                if self._counts_at_end:
                    self.plan.count_pass(self.context.draws)
            self.close()
            return True
        self.items = self._stream = self._resume()
        self._release()
        return False

    def leave_to_parent(self) -> None:
        """After a fork, when the threads are gone and open files share their offsets."""
        if not self._closing:
            self.items = self._stream = self._resume()
            self.cursor.abandon()
        self.context = dataclasses.replace(self.context, belongings=Belongings())

    def cancel(self) -> None:
        """From any thread: make a `next` that is under way end soon."""
        self._closing = True
        self.items = iter(())
        if not self.cursor.closed:
            self.cursor.cancel()
        if not self._has_ended:
            self.context.belongings.cancel()

    def close(self, *, for_good: bool = False) -> None:
        """Workers stay for the next pass if this one reached its end, unless `for_good`."""
        self._closing = True
        self.items = self._stream = iter(())
        self._release(keeps_workers=self._has_ended and not for_good)

    def _release(self, *, keeps_workers: bool = False) -> None:
        belongings = self.context.belongings
        try:
            if not keeps_workers:
                belongings.cancel()
            self.cursor.close()
        finally:
            belongings.release(for_next_pass=keeps_workers)

    def _open(self, hints: State) -> None:
        belongings = Belongings(functools.partial(_take_state, weakref.ref(self)))
        self.context = dataclasses.replace(self.context, belongings=belongings)
        try:
            self.cursor = self.plan.open(self.context, self.position, hints)
        except BaseException:
            belongings.release()
            raise

    def _resume(self) -> Iterator[Item]:
        self._open(self.cursor.state(self.position))
        yield from self.cursor.items()


def _take_state(reference: weakref.ref[Run]) -> None:
    if (run := reference()) is not None and hasattr(run, "cursor"):
        run.cursor.state(run.position)
