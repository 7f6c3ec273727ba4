"""Sessions, which run a graph and hold its iterators' positions and its variables' values."""

from __future__ import annotations

import contextlib
import functools
import operator
import threading
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.base.errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.column import borrow, stacked
from feedline.data.elements import to_arrays
from feedline.data.signature import Signature
from feedline.engine.mode import MODE
from feedline.engine.seeds import own_epochs
from feedline.graph.arguments import Template
from feedline.graph.building import Graph, Operation, Symbolic, symbolic_of
from feedline.graph.slots import IteratorSlot
from feedline.graph.steps import Schedule, Step, running
from feedline.graph.tensor import Tensor
from feedline.graph.variables import Variable
from feedline.iteration.iterator import DatasetIterator, Iterator

_MAX_CACHED_PLANS = 256


class ActiveIterator(NamedTuple):
    iterator: DatasetIterator
    dataset: int
    """The index, in the slot's `datasets`, of the dataset that the iterator reads."""


class Session:
    """Runs a graph, and holds its iterators' positions and its variables' values.

    `graph` defaults to the graph that is being built, or else to a new one. Within `with`, this
    thread is in graph mode and builds that graph. `target` and `config` have no effect.
    """

    def __init__(self, target: str = "", graph: Graph | None = None, config: Any = None):
        if isinstance(target, Graph):
            graph = target
        self.graph: Graph = graph or MODE.graph or Graph()
        self._values: dict[Variable, Any] = {}
        self._iterators: dict[IteratorSlot, ActiveIterator] = {}
        self._unrestored: dict[str, functools.partial[None]] = {}
        """By name, restores for eager iterators that the graph has not adopted yet."""
        self._epochs: dict[Any, int] = {}
        self._lock = threading.RLock()
        self._plans: dict[Any, _RunPlan] = {}
        self._is_closed = False
        self._outer: list[tuple[Any, Any]] = []

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """The values of any nest of tensors or names, with each step that they need run once.

        An operation gives `None`. `feed_dict` has values for placeholders, or for any tensor.
        """
        self._require_open()
        feeds = self._feeds(feed_dict) if feed_dict else {}
        plan = self._plan(fetches, tuple(feeds))
        return self._call(plan.run, list(feeds.values()))

    def _call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function eagerly, on this session's variables, iterators and epochs."""
        graph, MODE.graph = MODE.graph, None
        tokens = running.set(self), own_epochs.set(self._epochs)
        try:
            return function(*arguments)
        finally:
            MODE.graph = graph
            running.reset(tokens[0])
            own_epochs.reset(tokens[1])

    @contextlib.contextmanager
    def as_default(self) -> Generator[Self]:
        """As `with` on the session itself, but it stays open afterwards."""
        self.__enter__()
        try:
            yield self
        finally:
            MODE.graph, MODE.session = self._outer.pop()

    def close(self) -> None:
        """Release the iterators' threads and files, and the variables."""
        self._is_closed = True
        with contextlib.ExitStack() as closing:
            for started in self._iterators.values():
                closing.callback(started.iterator.close)
            self._iterators, self._values, self._unrestored, self._plans = {}, {}, {}, {}

    def __enter__(self) -> Self:
        self._outer.append((MODE.graph, MODE.session))
        MODE.graph, MODE.session = self.graph, self
        return self

    def __exit__(self, *exception: object) -> None:
        MODE.graph, MODE.session = self._outer.pop()
        self.close()

    def _require_open(self) -> None:
        if self._is_closed:
            raise FailedPreconditionError("The session is closed. Open another.")

    def _iterator(self, slot: IteratorSlot) -> DatasetIterator:
        if slot not in self._iterators:
            with self._lock:
                self._require_open()
                self._restore_if_due(slot)
                if slot not in self._iterators:
                    self._iterators[slot] = ActiveIterator(self._call(slot.started), 0)
        return self._iterators[slot].iterator

    def _restore_if_due(self, slot: IteratorSlot) -> None:
        if (restore := self._unrestored.get(slot.name)) is not None:
            self._call(restore, slot)
            del self._unrestored[slot.name]

    def _replace(self, slot: IteratorSlot, iterator: DatasetIterator, dataset: int) -> None:
        with self._lock:
            old = self._iterators.get(slot)
            self._iterators[slot] = ActiveIterator(iterator, dataset)
        if old is not None:
            old.iterator.leave()

    def _restored(
        self, slot: IteratorSlot, state: Mapping[str, Any], index: int | None = None
    ) -> ActiveIterator:
        """A new iterator at `state`, on the slot's dataset `index` or else the dataset last run."""
        old = self._iterators.get(slot)
        index = index if index is not None else 0 if old is None else old.dataset
        index = min(index, len(slot.datasets) - 1)  # Some programs build one for each epoch.
        if old is not None and old.dataset == index:
            node = old.iterator.node
        elif slot.datasets and slot.datasets[index]._recipe is None:
            node = slot.datasets[index]._node
        else:
            raise FailedPreconditionError(
                f"{slot.name} can't be restored before it knows its dataset. Run the initializer "
                "that was run last before saving, with the same feeds, and then restore."
            )
        (iterator := DatasetIterator(node)).load_state_dict(state)
        return ActiveIterator(iterator, index)

    def _plan(self, fetches: Any, fed: tuple[Step, ...]) -> _RunPlan:
        key = _key_of(fetches), fed
        if (plan := self._plans.get(key)) is None:
            if len(self._plans) >= _MAX_CACHED_PLANS:
                self._plans.clear()
            plan = self._plans[key] = _RunPlan(Template(fetches, self._fetched), fed)
        return plan

    def _fetched(self, leaf: Any) -> Symbolic | None:
        if leaf is None or type(leaf) is list or nest.container_kind(type(leaf)):
            return None
        found = self.graph._find(leaf) if isinstance(leaf, str) else leaf
        if isinstance(found, Iterator):
            raise InvalidTypeError("An iterator can't be fetched. Fetch what its get_next() gives.")
        symbolic = symbolic_of(found, self.graph)
        self.graph._require_own(symbolic, symbolic.graph)
        return symbolic

    def _feeds(self, feed_dict: Mapping[Any, Any]) -> dict[Step, Any]:
        feeds: dict[Step, Any] = {}
        for key, value in feed_dict.items():
            if isinstance(key, tuple):
                feeds |= self._feeds(dict(zip(key, value, strict=True)))
                continue
            tensor = self.graph.get_tensor_by_name(key) if isinstance(key, str) else key
            if not isinstance(tensor, Tensor) or isinstance(tensor, Variable):
                raise InvalidTypeError(
                    f"Only tensors can be fed, and variables are assigned to, but got {key!r:.80}."
                )
            self.graph._require_own(tensor, tensor.graph)
            feeds[_top_level_step(tensor)] = _conformed(tensor, value)
        return feeds


class _RunPlan:
    """The cached schedule for one combination of fetches and fed tensors."""

    def __init__(self, fetches: Template, fed: Sequence[Step]):
        self._filled = fetches.filled
        schedule = Schedule(list(map(_top_level_step, fetches.holes)), fed)
        self._run = schedule.run
        self._finish = [_nothing if isinstance(x, Operation) else _as_result for x in fetches.holes]
        if missing := schedule.unfed():
            raise InvalidArgumentError(
                f"This run needs a value for the placeholder {'; and '.join(missing)}. Pass it as "
                "feed_dict={placeholder: value}."
            )

    def run(self, feeds: list[Any]) -> Any:
        return self._filled(list(map(operator.call, self._finish, self._run(feeds))))


def _key_of(fetches: Any) -> Any:
    """A cache key for a nest of fetches. A tensor's `==` builds a tensor, so its step is used."""
    if isinstance(fetches, Tensor):
        return fetches._own
    if type(fetches) in (list, tuple):
        return type(fetches), *map(_key_of, fetches)
    if (structure := nest.outermost_of(fetches)).kind is not None:
        return structure, *map(_key_of, structure.children_of(fetches))
    return fetches if isinstance(fetches, Hashable) else object()


def _top_level_step(symbolic: Symbolic) -> Step:
    step = symbolic._own if isinstance(symbolic, Tensor) else symbolic._step()
    if step.scope is not None:
        raise InvalidArgumentError(
            f"{symbolic!r} belongs to a branch or a loop, so it can't be fetched or fed. "
            "Return it from there."
        )
    return step


def _conformed(tensor: Tensor, value: Any) -> Any:
    if isinstance(value, Symbolic):
        raise InvalidTypeError(f"Expected a value for {tensor!r}, but got {value!r}. Run it first.")
    if (spec := tensor._type.spec) is None:
        return to_arrays(value)
    is_array = isinstance(value, np.ndarray) and value.ndim and value.dtype.kind != "O"
    if is_array and value.dtype == spec.dtype and spec.admits(value.shape):
        return borrow(value)
    given = np.asarray(value) if hasattr(value, "__array__") else value
    try:
        return Signature(spec).conform(list(given) if type(given) in (tuple, range) else given)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(
            f"The value fed for {tensor!r} does not fit. {error} Reshape or cast it, or declare "
            "the placeholder with None for each size that varies."
        ) from None


def _as_result(value: Any) -> Any:
    if type(value) is np.ndarray:
        return stacked(value) if value.ndim else value[()]
    return to_arrays(value) if type(value) in (int, float) else value


def _nothing(value: Any) -> None:
    return None
