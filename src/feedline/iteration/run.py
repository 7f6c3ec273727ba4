"""One pass over a plan."""

import copy
import dataclasses
import functools
import itertools
import time
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, Self

from feedline.base.errors import Cancelled, InvalidArgumentError
from feedline.data.block import Block, Item
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.resources import PassResources
from feedline.engine.seeds import SeedAndEpoch, fixed_epoch
from feedline.engine.spot_checks import next_checked
from feedline.files.file_list import save_files
from feedline.iteration.checkpoint import Checkpoint
from feedline.iteration.epochs import PassCount
from feedline.iteration.peers import Peers
from feedline.iteration.plan import Plan
from feedline.iteration.rank_states import SavedStates
from feedline.kernels import background
from feedline.ops.passthrough.progress import Progress


class Run:
    """The open cursors of one pass. The caller increments `position` for each of `items` taken."""

    def __init__(
        self,
        plan: Plan,
        context: Context,
        position: int = 0,
        state: State = None,
        *,
        count: PassCount | None = None,
        peers: Peers | None = None,
        refusal: Exception | None = None,
    ):
        self.plan = plan
        self.context = dataclasses.replace(context, observations=deque()) if peers else context
        self.position = position
        """How many elements have been delivered."""
        self.skipped = 0
        """How much of `position` was skipped, being left to a loader's other workers."""
        self.count, self._peers, self._refusal = count, peers, refusal
        self._closing = self._has_ended = False
        self._open(state)
        self.items = self._stream = self._with_checks(self.cursor.items())

    @classmethod
    def start(cls, plan: Plan, epoch: int | None = None) -> Self:
        """Start a pass. A refusal is raised by the first read, so a state can be loaded first."""
        epochs = plan.epochs
        draws = epochs.next_draws() if epoch is None else fixed_epoch(list(epochs.counters), epoch)
        try:
            plan.require_own_rows(draws)
            draws = epochs.take() if epoch is None else draws
        except InvalidArgumentError as error:
            return cls(plan, plan.context(draws), refusal=error)
        count = PassCount(epochs, draws) if epoch is None and epochs.is_shared else None
        peers = Peers.of(epochs.ranks, is_counted=epoch is None)
        return cls(plan, plan.context(draws), count=count, peers=peers)

    @classmethod
    def start_as_worker(cls, plan: Plan, draws: Iterable[SeedAndEpoch], peek: int | None) -> Self:
        """Start a loader worker's part of a pass, with the epochs that the first worker took."""
        context = plan.context(dict(zip(plan.epochs.counters, draws, strict=True)))
        plan.require_own_rows(context.draws)
        context = dataclasses.replace(context, observations=deque())
        return cls(plan, context, count=PassCount(plan.epochs, context.draws, peek))

    @classmethod
    def restore(cls, plan: Plan, state: SavedStates) -> Self:
        with plan.keeping_draws_on_error():  # A changed file may show only as the cursors open.
            saved, files = plan.decode(state)
            context = dataclasses.replace(plan.context(saved.draws), files=files)
            for source, draw in saved.draws.items():
                source.restored_seed = draw.seed
            plan.require_own_rows(saved.draws)
            peers = Peers.of(plan.epochs.ranks, is_counted=True)
            run = cls(plan, context, saved.position, saved.cursor_state, peers=peers)
        for source, counter in plan.epochs.counters.items():
            source.seed, counter.next_epoch = saved.draws[source].seed, saved.next_epochs[source]
        return run

    def save(self) -> dict[str, Any]:
        position, draws, epochs = self.position, self.context.draws, self.plan.epochs
        # A restored pass is never a peek, and with ranks nothing would count it at its end.
        next_epochs = {source: draws[source].epoch + 1 for source in epochs.counters}
        for source, counter in () if epochs.ranks else epochs.counters.items():
            next_epochs[source] = max(counter.next_epoch, next_epochs[source] if self.count else 0)
        state = self.cursor.state(position)
        files = save_files(self.plan.written, self.context.files)
        return self.plan.encode(Checkpoint(position, state, draws, next_epochs, files))

    def peek(self) -> bool:
        """Whether there is another item. It is not consumed."""
        try:
            self.items = itertools.chain([next(self.items)], self._stream)
        except BaseException as error:
            if not self.unwind(error):
                raise
            return False
        return True

    def why_not_in_blocks(self) -> str | None:
        """The reason why `upcoming` can't be used, or `None` if it can."""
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
        """The next elements as a block, without consuming them. `None` at the end."""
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
        """Count `count` elements as delivered. It must be less than the length of `upcoming`."""
        self.position += count
        rest: Any = self.upcoming()
        items = itertools.chain.from_iterable(map(Block.items, [rest]))
        self.items = self._stream = self._with_checks(itertools.chain(items, self.cursor.items()))
        if count:
            self._reach(self.position - 1)

    def skip(self, count: int) -> None:
        """Skip other workers' elements. The last stage must give one element at a time."""
        skipped = self.cursor.skip(count)
        self.position += skipped
        self.skipped += skipped

    def unwind(self, error: BaseException) -> bool:
        """Release the cursors after an exception. Returns whether it marks the end of the pass.

        If not, as after Ctrl-C, the cursors reopen on the next read.
        """
        if isinstance(error, StopIteration) or (isinstance(error, Cancelled) and self._closing):
            if not self._closing:
                self._has_ended = True
                if self.count is not None:
                    self.count.finish()
            self.close()
            return True
        self.items = self._stream = self._resume()
        self._release()
        return False

    def leave_to_parent(self) -> None:
        """In a forked child, drop the parent's threads and files. The next read reopens them."""
        if not self._closing:
            self.items = self._stream = self._resume()
            self.cursor.abandon()
        self.count = self._peers = None
        self.context = dataclasses.replace(self.context, resources=PassResources())

    def cancel(self) -> None:
        """From any thread: make a `next` that is under way end soon."""
        self._closing = True
        self.items = iter(())
        if not self.cursor.closed:
            self.cursor.cancel()
        if not self._has_ended:
            self.context.resources.cancel()

    def close(self, *, for_good: bool = False) -> None:
        """Release everything, but keep the workers of a finished pass unless `for_good`."""
        self._closing = True
        self.items = self._stream = iter(())
        has_started = self.position or self.cursor.position or self._has_ended
        if self.count is not None and not has_started:
            self.count.give_back()
        self._release(keeps_workers=self._has_ended and not for_good)

    def _release(self, *, keeps_workers: bool = False) -> None:
        resources = self.context.resources
        try:
            if not keeps_workers:
                resources.cancel()
            self.cursor.close()
        finally:
            resources.release(for_next_pass=keeps_workers)
            if not keeps_workers:
                background.stop(asked_since=self._opened)

    def _open(self, state: State) -> None:
        self._opened = time.monotonic()
        resources = PassResources(functools.partial(_take_state, weakref.ref(self)))
        self.context = dataclasses.replace(self.context, resources=resources)
        if self._refusal is not None:
            self.cursor: Cursor = _RefusingCursor(self._refusal)
            return
        try:
            self.cursor = self.plan.open(self.context, self.position, state)
        except BaseException:
            resources.release()
            raise

    def _resume(self) -> Iterator[Item]:
        self._open(self.cursor.state(self.position))
        yield from self._with_checks(self.cursor.items())

    def _with_checks(self, items: Iterator[Item]) -> Iterator[Item]:
        """`items`, with a call of `_reach` at each checked position and no overhead in between."""
        if self.count is None and self._peers is None:
            return items
        return itertools.chain.from_iterable(_stretches(weakref.proxy(self), items))

    def _reach(self, delivered: int) -> None:
        if self.count is not None:
            self.count.reach(delivered)
            # A loop over `range(len(dataset))` has had the whole epoch, and never sees its end.
            if delivered and self.position + 1 >= self.plan.written.cardinality >= 0:
                self.count.finish()
        if self._peers is not None and delivered:
            self._peers.compare(self.context)


def _stretches(run: Run, items: Iterator[Item]) -> Iterator[Iterable[Item]]:
    """The items in runs, with the checks of epochs and peers between one run and the next."""
    # A loader's worker starts further on and skips, so its position is not what it has delivered.
    delivered, last = run.position - run.skipped, run.plan.written.cardinality - 1
    for item in items:
        run._reach(delivered)
        stop = next_checked(delivered + 1)
        stop = min(stop, last) if delivered < last else stop
        yield (item,)
        yield itertools.islice(items, stop - delivered - 1)
        delivered = stop
    if (delivered := run.position - run.skipped) > 1:
        run._reach(delivered)


class _RefusingCursor(Cursor):
    def __init__(self, error: Exception):
        super().__init__(position=0, pure=True)
        self._error = error

    def _produce(self, wanted: int) -> Block | None:
        raise copy.copy(self._error)


def _take_state(reference: weakref.ref[Run]) -> None:
    # A run has no cursor until its first one has opened.
    if (run := reference()) is not None and hasattr(run, "cursor"):
        run.cursor.state(run.position)
