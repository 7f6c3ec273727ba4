"""`IteratorSlot`: the graph's record of an iterator, under which each session keeps a real one."""

import functools
from collections.abc import Callable
from typing import Any

from feedline.base.errors import FailedPreconditionError
from feedline.data.spec import UNKNOWN_SPEC, Spec
from feedline.dataset import Dataset
from feedline.graph.building import EARLY, Graph, Operation
from feedline.graph.steps import running
from feedline.iteration.iterator import DatasetIterator, no_dataset, require_fit


class IteratorSlot:
    """What an iterator and its views share: the datasets that it may run, and how it starts."""

    OUTSIDE = "OutsideIterator"
    """The name given to eager iterators, which the graph adopts when they are first used."""

    def __init__(
        self, graph: Graph, dataset: Any, spec: Spec, start: Callable[[], Any] | None, name: str
    ):
        self.graph, self.dataset, self._declared, self.start = graph, dataset, spec, start
        self.name = graph._add(name, None).name
        self.datasets: list[Any] = [] if dataset is None else [dataset]
        self._indices = {identity_of(each): 0 for each in self.datasets}
        self.calls = 0
        self.first: Any = None
        """What the first `get_next` outside a loop or a branch gave."""
        self.first_is_unclaimed = False
        """Whether `get_input_nodes` made `first`, which the user's next `get_next` then returns."""
        self._initializer = None
        if dataset is not None:
            # A dataset that is built from tensors has to wait for the steps that compute them.
            order = EARLY if dataset._recipe is None else 0
            with graph._at_top():
                self._initializer = self.initializer_of(dataset, None, order)

    @functools.cached_property
    def spec(self) -> Spec:
        return self.dataset.element_spec if self._declared is None else self._declared

    @property
    def initializer(self) -> Any:
        if self._initializer is None:
            raise no_dataset()
        return self._initializer

    def runs(self, dataset: Any) -> bool:
        return identity_of(dataset) in self._indices

    def initializer_of(self, dataset: Any, name: str | None, order: int = 0) -> Operation:
        index = self._indices.setdefault(identity_of(dataset), len(self.datasets))
        if index == len(self.datasets):
            self.datasets.append(dataset)

        def initialize(built: Dataset = dataset) -> None:
            if dataset._recipe is not None and built._node.spec is not UNKNOWN_SPEC:
                require_fit(self._declared or built._node.spec, built._node.spec)
            running.get()._restore_if_due(self)
            running.get()._replace(self, built.iterator(), index)

        steps = [] if dataset._recipe is None else [self.graph._step_of(dataset._recipe)]
        return self.graph._add(name or "MakeIterator", initialize, steps, order)

    def started(self) -> DatasetIterator:
        """Start a real iterator for a session's first use. Raises if it needs an initializer."""
        if self.start is None or (iterator := self.start()) is None:
            raise FailedPreconditionError(
                f"{self.name} has not been started in this session. Run its initializer first, "
                "or one from make_initializer."
            )
        return iterator  # type: ignore[no-any-return]


def identity_of(dataset: Any) -> Any:
    return dataset._recipe or dataset._node
