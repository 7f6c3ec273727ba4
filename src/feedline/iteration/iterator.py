"""The public `Iterator`, its implementations, and their clean-up at exit and after a fork."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from typing import Any, Self

from feedline.base.arguments import require_callable
from feedline.base.errors import (
    FailedPreconditionError,
    Failure,
    InvalidArgumentError,
    OutOfRangeError,
)
from feedline.data.components import ALL, OnComponents, call
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import to_element
from feedline.data.signature import Signature
from feedline.data.spec import Spec, are_compatible, without_lists
from feedline.engine.handle import as_dataset, node_of
from feedline.engine.mode import eagerly, recorded
from feedline.engine.node import Node
from feedline.iteration.checkpoint import read_state, write_state
from feedline.iteration.optional import Optional
from feedline.iteration.plan import Plan
from feedline.iteration.rank_states import SavedStates
from feedline.iteration.run import Run
from feedline.rewrite.sampling import sampled_spec


class Initializer:
    """Starts an iterator on a dataset's next epoch. Call it, or give it to `Session.run`."""

    def __init__(self, iterator: DatasetIterator, node: Node):
        self._iterator, self._node = iterator, node

    @recorded("initialize")
    def __call__(self) -> None:
        self._iterator.start(self._node)


class Iterator(ABC):
    """Gives a dataset's elements. Get one from `iter(dataset)`. Threads may share it.

    An element that failed is raised when its turn comes, and the iterator can go on after it.

    Using one that has not been started is a `FailedPreconditionError`. After a fork, the child's
    copy reopens at its position.

    >>> import feedline as fl
    >>> dataset = fl.Dataset.range(6).shuffle(6)
    >>> first = iter(dataset)
    >>> seen = [next(first), next(first)]
    >>> second = iter(dataset)
    >>> second.load_state_dict(first.state_dict())
    >>> list(second) == list(first)
    True
    """

    @staticmethod
    @recorded("from_structure")
    def from_structure(
        output_types: Any,
        output_shapes: Any = None,
        shared_name: str | None = None,
        output_classes: Any = None,
    ) -> Iterator:
        """An iterator that `make_initializer` can start on any dataset of such elements.

        `shared_name` and `output_classes` have no effect.

        >>> iterator = Iterator.from_structure("int64", [None])
        >>> start = iterator.make_initializer(Dataset.range(4).batch(2))
        >>> start()
        >>> iterator.get_next()
        array([0, 1])
        """
        return DatasetIterator(None, Signature.of_types(output_types, output_shapes).spec)

    @abstractmethod
    def __next__(self) -> Any: ...

    @abstractmethod
    def has_next(self) -> bool:
        """Whether an element, or an error in its place, is still to come. It consumes nothing."""

    @property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each leaf, as `Dataset.element_spec` gives. It consumes nothing."""
        return self._spec_finder()()

    @property
    @abstractmethod
    def initializer(self) -> Initializer:
        """Call this to start the iterator on the next epoch of its own dataset."""

    @abstractmethod
    def make_initializer(self, dataset: Any, name: str | None = None) -> Initializer:
        """Call the result to start the iterator on `dataset`, whose spec has to fit."""

    @abstractmethod
    def state_dict(self) -> dict[str, Any]:
        """The position after the last element delivered, as a small dict of JSON values.

        It may be called from a signal handler or another thread, and after `close()`. A state holds
        positions, not contents. Only `scan`'s state (numbers, dates and text), `unique`'s set and
        `rejection_resample`'s class counts are stored.

        It can't hold what a function keeps for itself, such as a random generator, a clock, a
        stream or what the function writes to. Calls are followed into your helpers and into
        installed packages such as torchvision and albumentations, but state in compiled code is not
        seen.

        - It is a `CheckpointError` if such state is in a predicate, `flat_map` or `interleave`, if
          a generator draws from a hidden source, or if a `map` draws before a stage that orders by
          value, as `filter`, `pack` and buckets do.
        - It is one `CheckpointWarning` in any other `map` or `scan`, for a draw in `from_sequence`,
          and for a generator that only writes.
        """

    @abstractmethod
    def load_state_dict(self, state: SavedStates) -> None:
        """Go on from a saved state. The dataset's later epochs follow on from it too.

        It also takes a list of all ranks' states, which a pipeline with `lanes` needs to seek.

        A state that does not belong is a `CheckpointError`, and leaves the iterator as it was.

        That is so if the state is damaged, if operators or arguments that affect order have
        changed, if a file has another base name or size, or if one that was being read has other
        first or last bytes. A generator or a server's query that starts with other elements is
        refused once it is run again.

        A restore seeks in plain files, reads compressed ones up to the position, and runs a
        generator again from its start. It refills the stages that hold elements:

        - A shuffle buffer of B replays about B ln B elements, or fetches its own directly where the
          source has random access.
        - An empty `cache` is filled up to the position.
        - Windows, groups, buckets and packed rows replay from the oldest element that they hold,
          which for a rare key may be far back. `group_by_reducer` folds its input again.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop threads, and close files and generators. The state can still be saved.

        It waits up to two seconds for a function of yours that is running on a thread.
        """

    @recorded("loop")
    def __iter__(self) -> Self:
        return self

    def next(self) -> Any:
        """The same as Python's `next(iterator)`."""
        return next(self)

    @recorded("use")
    def get_next(self, name: str | None = None) -> Any:
        """As `next`, but the end is an `OutOfRangeError`."""
        try:
            return next(self)
        except StopIteration:
            raise OutOfRangeError("The iterator has no more elements.") from None

    @recorded("use")
    def get_next_as_optional(self) -> Optional:
        """The next element, or at the end an `Optional` that has no value."""
        try:
            return Optional((next(self),), self._spec_finder())
        except StopIteration:
            return Optional((), self._spec_finder())

    def map(self, map_func: Callable[..., Any]) -> Iterator:
        """A view that applies a function to each element, and shares position and initializer."""
        require_callable("map_func", map_func)
        return self._view(map_func)

    def map_one_component(self, index_or_key: Any, map_func: Callable[..., Any]) -> Iterator:
        """As `map`, for one component of each element. The others are kept."""
        require_callable("map_func", map_func)
        return self._view(OnComponents(map_func, index_or_key))

    def map_all_components(self, map_func: Callable[..., Any]) -> Iterator:
        """As `map`, for each component of each element."""
        return self.map_one_component(ALL, map_func)

    def save(self, path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
        """Return the state and, given a path, write it there: whole or not at all."""
        state = self.state_dict()
        if path is not None:
            write_state(state, path)
        return state

    def restore(self, path: str | os.PathLike[str] | SavedStates) -> None:
        """Go on from what `save` wrote or returned."""
        self.load_state_dict(read_state(path) if isinstance(path, str | os.PathLike) else path)

    def _view(self, function: Callable[..., Any]) -> Iterator:
        return MappedIterator(self, function)

    def _spec_finder(self, *functions: Callable[..., Any]) -> Callable[[], Spec]:
        """A function that gives the spec after these maps, and does not keep the iterator alive."""
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("An iterator can't be pickled. Pickle its dataset and its state_dict().")


class DatasetIterator(Iterator):
    """The iterator over a dataset. It has no run until `start`, `follow` or an initializer."""

    def __init__(self, node: Node | None, spec: Spec = None):
        self.node = node
        self.spec = spec
        self.lock = threading.RLock()
        self._run: Run | None = None
        _iterators.add(self)

    def start(self, node: Node, epoch: int | None = None) -> Self:
        return self.follow(Run.start(Plan(node), epoch))

    def follow(self, run: Run) -> Self:
        with self.lock:
            old, self._run = self._run, run
            if old is not None:
                old.close()
        return self

    def copy(self) -> DatasetIterator | None:
        """A new iterator at the same point of the same pass, or `None` if not started."""
        if (run := self._run) is None:
            return None
        twin = Run(run.plan, run.context, run.position, run.cursor.state(run.position))
        return DatasetIterator(run.plan.node).follow(twin)

    @property
    def run(self) -> Run:
        if self._run is None:
            raise _not_started()
        return self._run

    def __next__(self) -> Any:
        lock = self.lock
        lock.acquire()  # `with` would add a third to the cost of an element.
        run = self._run
        del self  # A traceback keeps this frame, and must not keep a loop's threads running.
        if run is None:
            lock.release()
            raise _not_started()
        try:
            element, _ = next(run.items)
            run.position += 1
        except BaseException as error:
            if run.unwind(error):
                raise StopIteration from None
            raise
        finally:
            lock.release()
        if type(element) is Failure:
            raise element.deliver()
        return element

    @recorded("use")
    def has_next(self) -> bool:
        with self.lock:
            return self.run.peek()

    @property
    @recorded("use")
    def initializer(self) -> Initializer:
        if self.node is None:
            raise no_dataset()
        return Initializer(self, self.node)

    @recorded("use")
    def make_initializer(self, dataset: Any, name: str | None = None) -> Initializer:
        node = node_of("make_initializer", dataset)
        if self.spec is None and self.node is not None:
            self.spec = sampled_spec(self.node)
        require_fit(self.spec, sampled_spec(node))
        return Initializer(self, node)

    @recorded("use_if_open")
    def state_dict(self) -> dict[str, Any]:
        return self.run.save()  # Without the lock, so that a signal handler need not wait.

    @recorded("use_if_open")
    def load_state_dict(self, state: SavedStates) -> None:
        plan = Plan(self.node) if self._run is None and self.node else self.run.plan
        self.follow(Run.restore(plan, state))

    def close(self) -> None:
        self.leave(for_good=True)

    def leave(self, *, for_good: bool = False) -> None:
        """As `close`, but a pass that has reached its end keeps its workers for the next."""
        if (run := self._run) is not None:
            run.cancel()
            # A signal handler has interrupted `next`, which closes the run on its way out.
            if _is_held_here(self.lock):
                return
            with self.lock:
                run.close(for_good=for_good)

    def _spec_finder(self, *functions: Callable[..., Any]) -> Callable[[], Spec]:
        if self.spec is not None and not functions:
            return functools.partial(without_lists, self.spec)
        return functools.partial(_spec_after, self.node or self.run.plan.node, functions)

    def __dir__(self) -> list[str]:
        """Offer only `Iterator`'s public names for completion. The rest are internal."""
        return dir(Iterator)

    def __del__(self) -> None:
        # `weakref.finalize` would hold the cursors, and through a failure's traceback they may
        # refer to this iterator, which would then never be collected.
        if self._run is not None:
            self._run.close()


class MappedIterator(Iterator):
    def __init__(self, source: Iterator, function: Callable[..., Any]):
        self._source = source
        self._function = function

    def __next__(self) -> Any:
        element = next(self._source)
        try:
            return element_with_arrays(to_element(call(self._function, element)))
        except Exception as error:
            raise Failure(error, "In a map of an iterator.").deliver()  # noqa: B904 (it is `error`)

    def has_next(self) -> bool:
        return self._source.has_next()

    @property
    def initializer(self) -> Initializer:
        return self._source.initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Initializer:
        return self._source.make_initializer(dataset, name)

    def state_dict(self) -> dict[str, Any]:
        return self._source.state_dict()

    def load_state_dict(self, state: SavedStates) -> None:
        self._source.load_state_dict(state)

    def close(self) -> None:
        self._source.close()

    def _spec_finder(self, *functions: Callable[..., Any]) -> Callable[[], Spec]:
        return self._source._spec_finder(self._function, *functions)


@eagerly
def _spec_after(node: Node, functions: tuple[Callable[..., Any], ...]) -> Spec:
    dataset = as_dataset(node)
    for function in functions:
        # With a seed of its own, the map takes none from the sequence that `set_seed` fixes.
        dataset = dataset.map(function, seed=0)
    return sampled_spec(node_of("element_spec", dataset))


@contextlib.contextmanager
def one_pass(dataset: Any) -> Generator[DatasetIterator]:
    """An iterator for a loop that feedline runs. A finished pass keeps its workers for the next."""
    iterator = iter(dataset)
    try:
        yield iterator
    finally:
        iterator.leave()


def require_fit(expected: Spec, found: Spec) -> None:
    if not are_compatible(expected, found):
        raise InvalidArgumentError(
            f"Expected a dataset that fits the iterator's {expected}, but it has {found}."
        )


def _is_held_here(lock: threading.RLock) -> bool:
    """Whether this thread holds a lock, found by way of `notify`, which raises if it does not."""
    try:
        threading.Condition(lock).notify(0)
    except RuntimeError:
        return False
    return True


def no_dataset() -> InvalidArgumentError:
    return InvalidArgumentError(
        "An iterator from from_structure has no dataset of its own. Use make_initializer(dataset)."
    )


def _not_started() -> FailedPreconditionError:
    return FailedPreconditionError(
        "The iterator has not been started. Call its initializer, or one from make_initializer."
    )


_iterators: weakref.WeakSet[DatasetIterator] = weakref.WeakSet()


@atexit.register
def _close_all() -> None:
    """Stop the threads while they can still run. Later in the exit, Python freezes them."""
    for iterator in list(_iterators):
        if (run := iterator._run) is not None:
            run.cancel()
            # A daemon thread of the user's may be inside `next`, and hold the lock for good.
            if iterator.lock.acquire(timeout=1):
                run.close()
                iterator.lock.release()


def _reopen_all() -> None:
    for iterator in _iterators:
        iterator.lock = threading.RLock()
        if iterator._run is not None:
            iterator._run.leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reopen_all)
