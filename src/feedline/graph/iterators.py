"""Iterators in graph mode. Each stands for one real iterator in every session."""

import functools
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from feedline.base.errors import InvalidTypeError, warn
from feedline.data.spec import Spec, TensorSpec
from feedline.dataset import Dataset
from feedline.engine.mode import MODE, eagerly
from feedline.graph.arguments import Template
from feedline.graph.building import (
    Operation,
    Symbolic,
    graph_for,
    open_session,
    refuse_loop,
    session_of,
)
from feedline.graph.datasets import common_spec_of, examples_of, examples_with
from feedline.graph.inference import TensorType, types_of
from feedline.graph.slots import IteratorSlot
from feedline.graph.steps import Step, running
from feedline.graph.tensor import Tensor, tensors_of
from feedline.iteration.iterator import Iterator, MappedIterator, require_fit
from feedline.iteration.optional import Optional
from feedline.iteration.rank_states import SavedStates

_MANY_CALLS = 32
_BOOLEAN = TensorType(TensorSpec((), bool))


class GraphIterator(Iterator, Symbolic):
    """An iterator that adds steps. In a function that a session calls, it reads real data."""

    def __init__(self, slot: IteratorSlot, functions: tuple[Any, ...] = ()):
        self.graph, self._slot, self._functions = slot.graph, slot, Template(functions)
        self._is_view = bool(functions)

    @functools.cached_property
    def element_spec(self) -> Spec:
        slot, holes = self._slot, self._functions.holes
        if not self._is_view:
            return slot.spec
        examples = examples_with(slot.spec) if slot.dataset is None else examples_of(slot.dataset)
        mapped = {}
        for size, example in enumerate(dict.fromkeys(examples), 2):
            functions = self._functions.filled([x._type.example(size) for x in holes])  # type: ignore[attr-defined]
            mapped[example] = functools.reduce(eagerly(Dataset.map), functions, example)
        return common_spec_of(list(mapped.values()))

    def get_next(self, name: str | None = None) -> Any:
        if _is_running():
            return self._real().get_next()
        if self._slot.first_is_unclaimed and not (self._is_view or self.graph._where.scopes[1:]):
            self._slot.first_is_unclaimed = False
            return self._slot.first
        self._slot.calls += 1
        if self._slot.calls == _MANY_CALLS:
            warn(
                f"get_next() has been called {_MANY_CALLS} times on one iterator, and each call "
                "adds to the graph. Call it once, before the loop, and run its result in the loop."
            )
        operation = self._operation(name or "IteratorGetNext", Iterator.get_next)
        tensors = tensors_of(operation, types_of(self.element_spec))
        if self._slot.first is None and operation._step().scope is None:
            self._slot.first = tensors
        return tensors

    def get_next_as_optional(self) -> Optional:
        if _is_running():
            return self._real().get_next_as_optional()
        operation = self._operation("IteratorGetNextAsOptional", Iterator.get_next_as_optional)
        return GraphOptional(tensors_of(operation, TensorType()), self.element_spec)

    def has_next(self) -> Any:
        if _is_running():
            return self._real().has_next()
        operation = self._operation("IteratorHasNext", lambda real: np.bool_(real.has_next()))
        return tensors_of(operation, _BOOLEAN)

    @property
    def initializer(self) -> Any:
        return self._slot.initializer

    def make_initializer(self, dataset: Any, name: str | None = None) -> Any:
        if not isinstance(dataset, Dataset):
            raise InvalidTypeError(f"make_initializer expected a Dataset, but got {dataset!r:.80}.")
        graph_for([self])._require_own(self, self.graph)
        self.graph._require_own(dataset, dataset._graph)
        if dataset._recipe is None or dataset._recipe.has_spec:
            require_fit(self._slot.spec, dataset.element_spec)
        return self._slot.initializer_of(dataset, name)

    def state_dict(self) -> dict[str, Any]:
        return open_session(self.graph)._call(self._real().state_dict)  # type: ignore[no-any-return]

    def load_state_dict(self, state: SavedStates) -> None:
        session = open_session(self.graph)
        session._replace(self._slot, *session._call(session._restored, self._slot, state))

    def close(self) -> None:
        if (session := session_of(self.graph)) and self._slot in session._iterators:
            self._real().close()

    def __iter__(self) -> Self:
        return self._real() if _is_running() else refuse_loop()  # type: ignore[return-value]

    def __next__(self) -> Any:
        return next(iter(self))

    def __repr__(self) -> str:
        return f"<Iterator {self._slot.name!r}>"

    def _view(self, function: Callable[..., Any]) -> Iterator:
        return GraphIterator(self._slot, (*self._functions.filled(self._functions.holes), function))

    def _step(self) -> Step:
        return self._operation("IteratorHandle", lambda real: real)._step()

    def _real(self, *captured: Any) -> Iterator:
        real: Iterator = open_session(self.graph)._iterator(self._slot)
        return functools.reduce(MappedIterator, self._functions.filled(captured), real)

    def _operation(self, name: str, use: Callable[[Iterator], Any]) -> Operation:
        graph_for([self])._require_own(self, self.graph)
        steps = list(map(self.graph._step_of, self._functions.holes))
        if not self._is_view:
            return self.graph._add(name, lambda: use(running.get()._iterator(self._slot)))
        return self.graph._add(name, lambda *captured: use(self._real(*captured)), steps)


class GraphOptional(Optional, Symbolic):
    """A symbolic `Optional`, whose tensor holds the real `Optional` at run time."""

    def __init__(self, tensor: Tensor, element_spec: Spec):
        self.graph, self._tensor, self.element_spec = tensor.graph, tensor, element_spec

    def has_value(self, name: str | None = None) -> Any:
        return self._part(name or "OptionalHasValue", lambda x: np.bool_(x.has_value()), _BOOLEAN)

    def get_value(self, name: str | None = None) -> Any:
        types = types_of(self.element_spec)
        return self._part(name or "OptionalGetValue", Optional.get_value, types)

    def __bool__(self) -> bool:
        return bool(self.has_value())

    def __repr__(self) -> str:
        return f"<Optional {self._tensor.name!r}>"

    def _step(self) -> Step:
        return self._tensor._step()

    def _part(self, name: str, function: Callable[[Optional], Any], types: Any) -> Any:
        graph = graph_for([self])
        return tensors_of(graph._add(name, function, [graph._step_of(self)]), types)


def _is_running() -> bool:
    return MODE.graph is None and running.get() is not None
