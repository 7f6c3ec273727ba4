"""Iterators in graph mode. Each stands for one real iterator in every session."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from feedline.core.errors import FailedPreconditionError, InvalidTypeError, warn
from feedline.core.handle import Handle
from feedline.core.mode import MODE, RECORDERS, eagerly
from feedline.core.spec import UNKNOWN_SPEC, Spec, TensorSpec
from feedline.dataset import Dataset
from feedline.graph.arguments import Template
from feedline.graph.building import (
    ADOPTERS,
    EARLY,
    Graph,
    Operation,
    Symbolic,
    graph_for,
    open_session,
    refuse_loop,
    session_of,
)
from feedline.graph.datasets import common_spec_of, examples_of, examples_with
from feedline.graph.inference import Box, Kind, boxes_of
from feedline.graph.steps import Schedule, Step, running
from feedline.graph.tensor import Tensor, tensors_of
from feedline.iteration.iterator import (
    DatasetIterator,
    Initializer,
    Iterator,
    View,
    require_fit,
)
from feedline.iteration.optional import Optional

_MANY_CALLS = 32
_BOOLEAN = Box(Kind(TensorSpec((), bool)))


class Slot:
    """What an iterator and its views share: the datasets that it may run, and how it starts."""

    OUTSIDE = "OutsideIterator"
    """The name of those that were made outside the graph. It meets them as they are used."""

    def __init__(
        self, graph: Graph, dataset: Any, spec: Spec, start: Callable[[], Any] | None, name: str
    ):
        self.graph, self.dataset, self._declared, self.start = graph, dataset, spec, start
        self.name = graph.add(name, None).name
        self.datasets: list[Any] = [] if dataset is None else [dataset]
        self._indices = {_identity(each): 0 for each in self.datasets}
        self.calls = 0
        self.first: Any = None
        """What the first `get_next` outside a loop or a branch gave."""
        self.first_is_unclaimed = False
        """Whether `get_input_nodes` made that call, for the user's own first one to give again."""
        self._initializer = None
        if dataset is not None:
            with graph.at_top():
                self._initializer = self.initializer_of(
                    dataset, None, EARLY * (not dataset._recipe)
                )

    @functools.cached_property
    def spec(self) -> Spec:
        return self.dataset.element_spec if self._declared is None else self._declared

    @property
    def initializer(self) -> Any:
        return self._initializer or eagerly(lambda: DatasetIterator(None).initializer)()

    def runs(self, dataset: Any) -> bool:
        return _identity(dataset) in self._indices

    def initializer_of(self, dataset: Any, name: str | None, order: int = 0) -> Operation:
        index = self._indices.setdefault(_identity(dataset), len(self.datasets))
        self.datasets += [dataset] * (index == len(self.datasets))

        def initialize(built: Dataset = dataset) -> None:
            if dataset._recipe is not None and built._node.spec is not UNKNOWN_SPEC:
                require_fit(self._declared or built._node.spec, built._node.spec)
            running.get().catch_up(self)
            running.get().replace(self, built.iterator(), index)

        steps = [] if dataset._recipe is None else [self.graph.step_of(dataset._recipe)]
        return self.graph.add(name or "MakeIterator", initialize, steps, order)

    def started(self) -> DatasetIterator:
        """The real iterator of a session that has not used this one yet."""
        if self.start is None or (iterator := self.start()) is None:
            raise FailedPreconditionError(
                f"{self.name} has not been started in this session. Run its initializer first, "
                "or one from make_initializer."
            )
        return iterator  # type: ignore[no-any-return]


class GraphIterator(Iterator, Symbolic):
    """In a function that a session calls, it is that session's real iterator."""

    def __init__(self, slot: Slot, functions: tuple[Any, ...] = ()):
        self.graph, self.slot, self._functions = slot.graph, slot, Template(functions)
        self.is_view = bool(functions)

    @functools.cached_property
    def element_spec(self) -> Spec:
        slot, holes = self.slot, self._functions.holes
        if not self.is_view:
            return slot.spec
        examples = examples_with(slot.spec) if slot.dataset is None else examples_of(slot.dataset)
        mapped = {}
        for size, example in enumerate(dict.fromkeys(examples), 2):
            functions = self._functions.filled([x._kind.example(size) for x in holes])  # type: ignore[attr-defined]
            mapped[example] = functools.reduce(eagerly(Dataset.map), functions, example)
        return common_spec_of(list(mapped.values()))

    def get_next(self, name: str | None = None) -> Any:
        if _is_running():
            return self._real().get_next()
        if self.slot.first_is_unclaimed and not (self.is_view or self.graph.where.scopes[1:]):
            self.slot.first_is_unclaimed = False
            return self.slot.first
        self.slot.calls += 1
        if self.slot.calls == _MANY_CALLS:
            warn(
                f"get_next() has been called {_MANY_CALLS} times on one iterator, and each call "
                "adds to the graph. Call it once, before the loop, and run its result in the loop."
            )
        operation = self._operation(name or "IteratorGetNext", Iterator.get_next)
        tensors = tensors_of(operation, boxes_of(self.element_spec))
        if self.slot.first is None and operation._step().scope is None:
            self.slot.first = tensors
        return tensors

    def get_next_as_optional(self) -> Optional:
        if _is_running():
            return self._real().get_next_as_optional()
        operation = self._operation("IteratorGetNextAsOptional", Iterator.get_next_as_optional)
        return GraphOptional(tensors_of(operation, Box()), self.element_spec)

    def has_next(self) -> Any:
        if _is_running():
            return self._real().has_next()
        operation = self._operation("IteratorHasNext", lambda real: np.bool_(real.has_next()))
        return tensors_of(operation, _BOOLEAN)

    @property
    def initializer(self) -> Any:
        return self.slot.initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        if not isinstance(dataset, Dataset):
            raise InvalidTypeError(f"make_initializer expected a Dataset, but got {dataset!r:.80}.")
        graph_for([self]).require_own(self, self.graph)
        self.graph.require_own(dataset, dataset._graph)
        if dataset._recipe is None or dataset._recipe.has_spec:
            require_fit(self.slot.spec, dataset.element_spec)
        return self.slot.initializer_of(dataset, name)

    def state_dict(self) -> dict[str, Any]:
        return open_session(self.graph).within(self._real().state_dict)  # type: ignore[no-any-return]

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        session = open_session(self.graph)
        session.replace(self.slot, *session.within(session.restored, self.slot, state))

    def close(self) -> None:
        if (session := session_of(self.graph)) and self.slot in session.iterators:
            self._real().close()

    def __iter__(self) -> Self:
        return self._real() if _is_running() else refuse_loop()  # type: ignore[return-value]

    def __next__(self) -> Any:
        return next(iter(self))

    def __repr__(self) -> str:
        return f"<Iterator {self.slot.name!r}>"

    def _view(self, function: Callable[..., Any]) -> Iterator:
        return GraphIterator(self.slot, (*self._functions.filled(self._functions.holes), function))

    def _step(self) -> Step:
        return self._operation("IteratorHandle", lambda real: real)._step()

    def _real(self, *captured: Any) -> Iterator:
        real: Iterator = open_session(self.graph).iterator(self.slot)
        return functools.reduce(View, self._functions.filled(captured), real)

    def _operation(self, name: str, use: Callable[[Iterator], Any]) -> Operation:
        graph_for([self]).require_own(self, self.graph)
        steps = list(map(self.graph.step_of, self._functions.holes))
        if not self.is_view:
            return self.graph.add(name, lambda: use(running.get().iterator(self.slot)))
        return self.graph.add(name, lambda *captured: use(self._real(*captured)), steps)


class GraphOptional(Optional, Symbolic):
    """Stands for an `Optional`, which its tensor holds."""

    def __init__(self, tensor: Tensor, element_spec: Spec):
        self.graph, self.tensor, self.element_spec = tensor.graph, tensor, element_spec

    def has_value(self, name: str | None = None) -> Any:
        return self._part(name or "OptionalHasValue", lambda x: np.bool_(x.has_value()), _BOOLEAN)

    def get_value(self, name: str | None = None) -> Any:
        boxes = boxes_of(self.element_spec)
        return self._part(name or "OptionalGetValue", Optional.get_value, boxes)

    def __bool__(self) -> bool:
        return bool(self.has_value())

    def __repr__(self) -> str:
        return f"<Optional {self.tensor.name!r}>"

    def _step(self) -> Step:
        return self.tensor._step()

    def _part(self, name: str, function: Callable[[Optional], Any], boxes: Any) -> Any:
        graph = graph_for([self])
        return tensors_of(graph.add(name, function, [graph.step_of(self)]), boxes)


def get_input_nodes(dataset: Any) -> dict[Any, str]:
    """The name of each feature's tensor. Of a tuple, the features are the first component.

    They are those of the first `get_next()` on this dataset or iterator, which is made if need be.
    """
    graph = graph_for([dataset] if isinstance(dataset, Symbolic) else ())
    if isinstance(dataset, Handle):
        own = [x for x in graph.iterators.values() if x.slot.runs(dataset)]
        own.sort(key=lambda iterator: iterator.slot.first is None)
        if not own:
            own = [_new(dataset, start=_starter(Dataset.iterator, dataset))]
            graph.unclaimed[_identity(dataset)] = own[0]
        iterator = own[0]
    else:
        iterator = adopted(dataset, graph)
    if iterator.slot.first is None:
        iterator.get_next()
        iterator.slot.first_is_unclaimed = not iterator.is_view
    element = iterator.slot.first
    features = element[0] if isinstance(element, tuple) and element else element
    if not isinstance(features, dict) or not all(isinstance(x, Tensor) for x in features.values()):
        raise InvalidTypeError(f"Expected features that are a dict of tensors, not {features}.")
    return {key: tensor.name for key, tensor in features.items()}


def adopted(iterator: Any, graph: Graph) -> GraphIterator:
    """What stands for an iterator in a graph. Each session starts where the iterator is."""
    if isinstance(iterator, GraphIterator):
        return iterator
    if isinstance(iterator, View):
        return adopted(iterator.source, graph)._view(iterator.function)  # type: ignore[return-value]
    if iterator not in graph.iterators:
        dataset = None if iterator.node is None else Dataset(iterator.node)
        slot = Slot(graph, dataset, iterator.spec, iterator.copy, Slot.OUTSIDE)
        graph.iterators[iterator] = GraphIterator(slot)
    return graph.iterators[iterator]  # type: ignore[no-any-return]


def _is_running() -> bool:
    return MODE.graph is None and running.get() is not None


def _identity(dataset: Any) -> Any:
    return dataset._recipe or dataset._node


def _new(dataset: Any, spec: Spec = None, start: Any = None) -> GraphIterator:
    graph: Graph = MODE.graph
    if dataset is not None:
        graph.require_own(dataset, dataset._graph)
        if waiting := graph.unclaimed.pop(_identity(dataset), None):
            waiting.slot.start = start
            return waiting  # type: ignore[no-any-return]
    iterator = GraphIterator(Slot(graph, dataset, spec, start, "Iterator"))
    graph.iterators[iterator] = iterator
    return iterator


def _starter(function: Any, dataset: Any, **options: Any) -> Any:
    """What starts a pass with no initializer, unless the dataset waits for placeholders."""
    if dataset._recipe is None:
        return functools.partial(function, dataset, **options)
    schedule = Schedule([dataset._recipe._step()])
    return None if schedule.unfed() else lambda: function(*schedule.run([]), **options)


def _one_shot(function: Any, dataset: Any, **options: Any) -> GraphIterator:
    if (start := _starter(function, dataset, **options)) is None:
        dataset._node  # noqa: B018 (raises, and says what to do)
    return _new(dataset, start=start)


def _use(function: Any, iterator: Iterator, /, *arguments: Any, **options: Any) -> Any:
    member = getattr(adopted(iterator, MODE.graph), function.__name__)
    return member if function.__name__ == "initializer" else member(*arguments, **options)


def _use_if_open(function: Any, iterator: Iterator, /, *arguments: Any) -> Any:
    if session_of(MODE.graph) and iterator in MODE.graph.iterators:
        return _use(function, iterator, *arguments)
    return eagerly(function)(iterator, *arguments)


def _adopt_initializer(initializer: Initializer, graph: Graph) -> Operation:
    slot = adopted(initializer.iterator, graph).slot
    if initializer.node is initializer.iterator.node:
        return slot.initializer  # type: ignore[no-any-return]
    with graph.at_top():
        return slot.initializer_of(Dataset(initializer.node), None, EARLY)


ADOPTERS[Initializer] = _adopt_initializer
RECORDERS.update(
    one_shot=_one_shot,
    initializable=lambda _, dataset, shared_name=None: _new(dataset),
    from_structure=lambda make, *types, **named: _new(None, make(*types, **named).spec),
    use=_use,
    use_if_open=_use_if_open,
    initialize=lambda _, initializer: _adopt_initializer(initializer, MODE.graph).run(),
    loop=refuse_loop,
)
