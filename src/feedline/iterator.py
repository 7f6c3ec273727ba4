"""The iterator: one pass over a dataset, which can be saved, restored and closed."""

from __future__ import annotations

import atexit
import collections.abc
import os
import threading
import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

from feedline.checkpoint import Checkpoint, Fingerprint, check_external_state
from feedline.core.block import Item
from feedline.core.context import Context
from feedline.core.cursor import Cancelled, State
from feedline.core.errors import Failure
from feedline.core.node import Node
from feedline.core.seeds import fixed_epoch, start_epoch
from feedline.ops.annotations import options_of
from feedline.ops.user_function import FunctionNode
from feedline.rewrite.rules import prepare, rewrite


class _Run:
    """The open cursors of an iterator."""

    def __init__(self, plan: Node, context: Context, position: int = 0, hints: State = None):
        self.plan = plan
        self.context = context
        self.position = position
        """How many elements have been delivered."""
        self.closing = False
        self.cursor = plan.open(context, position, hints)
        self.items = self.cursor.items()

    def interrupt(self) -> None:
        """Release cursors that an exception has passed through. They reopen if need be."""
        self.items = self._resume()
        self.cursor.close()

    def leave_to_parent(self) -> None:
        """After a fork, when the threads are gone and open files share their offsets."""
        if not self.closing:
            self.items = self._resume()
            self.cursor.abandon()

    def cancel(self) -> None:
        """From any thread: make a `next` that is under way end soon."""
        self.closing = True
        if not self.cursor.closed:
            self.cursor.cancel()

    def close(self) -> None:
        self.closing = True
        self.items = iter(())
        self.cursor.close()

    def _resume(self) -> collections.abc.Iterator[Item]:
        self.cursor = self.plan.open(self.context, self.position, self.cursor.state(self.position))
        yield from self.cursor.items()


class Iterator:
    """Gives a dataset's elements. Get one from `iter(dataset)`. Threads may share it.

    An element that failed is raised when its turn comes, and the iterator can go on after it.

    >>> import feedline as fl
    >>> dataset = fl.Dataset.range(6).shuffle(6)
    >>> first = iter(dataset)
    >>> seen = [next(first), next(first)]
    >>> second = iter(dataset)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second) == list(first)
    True
    """

    def __init__(self, plan: Node, epoch: int | None = None):
        self._options = options_of(plan)
        self._plan = prepare(plan, self._options)
        for node in self._plan.walk():
            if isinstance(node, FunctionNode):
                node.warn_if_rebound()
        rewritten, sources = rewrite(self._plan, self._options), plan.random_sources()
        draws = start_epoch(sources) if epoch is None else fixed_epoch(sources, epoch)
        self._lock = threading.RLock()
        self._checked_external_state = False
        self._run = _Run(rewritten, Context(self._options, draws))
        _open_iterators.add(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        lock = self._lock
        lock.acquire()  # `with` would add a third to the cost of an element.
        run = self._run
        del self  # A traceback keeps this frame, and must not keep a loop's threads running.
        try:
            element, _ = next(run.items)
            run.position += 1
        except StopIteration:
            run.close()
            raise
        except BaseException as error:
            if isinstance(error, Cancelled) and run.closing:
                raise StopIteration from None
            run.interrupt()
            raise
        finally:
            lock.release()
        if type(element) is Failure:
            raise element.deliver()
        return element

    def state_dict(self) -> dict[str, Any]:
        """The position after the last element delivered, as a small dict of JSON values."""
        if not self._checked_external_state:
            check_external_state(self._plan, self._options.external_state)
            self._checked_external_state = True
        run = (
            self._run
        )  # Without the lock, so that a signal handler or another thread need not wait.
        position, draws = run.position, run.context.draws
        next_epochs = {source: source.next_epoch for source in draws}
        hints = run.cursor.state(position)
        return self._fingerprint.encode(Checkpoint(position, hints, draws, next_epochs))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. The dataset's later epochs follow on from it too.

        A state that does not belong is a `CheckpointError`, and leaves the iterator as it was.
        """
        saved = self._fingerprint.decode(state)
        with self._lock:
            context = Context(self._options, saved.draws)
            old, self._run = self._run, _Run(self._run.plan, context, saved.position, saved.hints)
            for source, draw in saved.draws.items():
                source.seed, source.next_epoch = draw.seed, saved.next_epochs[source]
            old.close()

    def close(self) -> None:
        """Stop threads, and close files and generators. The state can still be saved."""
        self._run.cancel()
        with self._lock:
            self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        # Not by `weakref.finalize`, which would keep the cursors alive. A failure that they hold
        # may lead back here, through its traceback.
        if hasattr(self, "_run"):
            self._run.close()

    def __reduce__(self) -> Any:
        raise TypeError("An iterator can't be pickled. Pickle its dataset and its state_dict().")

    @cached_property
    def _fingerprint(self) -> Fingerprint:
        return Fingerprint(self._plan)


_open_iterators: weakref.WeakSet[Iterator] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Stop the threads while they can still run. Later in the exit, Python freezes them."""
    for iterator in list(_open_iterators):
        iterator._run.cancel()
        # A daemon thread of the user's may be inside `next`, and hold the lock for good.
        if iterator._lock.acquire(timeout=1):
            iterator._run.close()
            iterator._lock.release()


def _reopen_all() -> None:
    for iterator in _open_iterators:
        iterator._lock = threading.RLock()
        iterator._run.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_all)
