"""One pass over a plan."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from feedline.core.block import Block, Item
from feedline.core.context import Context
from feedline.core.cursor import Cancelled, State
from feedline.core.node import Node
from feedline.core.seeds import Draw, Randomness, fixed_epoch, start_epoch
from feedline.iteration.checkpoint import Checkpoint, Fingerprint, check_external_state
from feedline.ops.annotations import options_of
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
        sources = self.written.random_sources()
        draws = start_epoch(sources) if epoch is None else fixed_epoch(sources, epoch)
        return Run(self, self._context(draws))

    def save(self, run: Run) -> dict[str, Any]:
        if not self._checked_external_state:
            check_external_state(self.written, self._options.external_state)
            self._checked_external_state = True
        position, draws = run.position, run.context.draws
        next_epochs = {source: source.next_epoch for source in draws}
        hints = run.cursor.state(position)
        return self._fingerprint.encode(Checkpoint(position, hints, draws, next_epochs))

    def restore(self, state: Mapping[str, Any]) -> Run:
        saved = self._fingerprint.decode(state)
        run = Run(self, self._context(saved.draws), saved.position, saved.hints)
        for source, draw in saved.draws.items():
            source.seed, source.next_epoch = draw.seed, saved.next_epochs[source]
        return run

    def _context(self, draws: Mapping[Randomness, Draw]) -> Context:
        return Context(self._options, draws, plan_inner)

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint(self.written)


class Run:
    """The open cursors of an iterator. Whoever takes from `items` adds to `position`."""

    def __init__(self, plan: Plan, context: Context, position: int = 0, hints: State = None):
        self.plan = plan
        self.context = context
        self.position = position
        """How many elements have been delivered."""
        self.cursor = plan.rewritten.open(context, position, hints)
        self.items = self._stream = self.cursor.items()
        self._closing = False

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
            self.close()
            return True
        self.items = self._stream = self._resume()
        self.cursor.close()
        return False

    def leave_to_parent(self) -> None:
        """After a fork, when the threads are gone and open files share their offsets."""
        if not self._closing:
            self.items = self._stream = self._resume()
            self.cursor.abandon()

    def cancel(self) -> None:
        """From any thread: make a `next` that is under way end soon."""
        self._closing = True
        if not self.cursor.closed:
            self.cursor.cancel()

    def close(self) -> None:
        self._closing = True
        self.items = self._stream = iter(())
        self.cursor.close()

    def _resume(self) -> Iterator[Item]:
        hints = self.cursor.state(self.position)
        self.cursor = self.plan.rewritten.open(self.context, self.position, hints)
        yield from self.cursor.items()
