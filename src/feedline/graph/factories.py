"""Makes a graph's iterators: for its datasets, and for iterators that were made outside it."""

import functools
from typing import Any

from feedline.base.errors import InvalidTypeError
from feedline.data.spec import Spec
from feedline.dataset import Dataset
from feedline.engine.handle import Handle
from feedline.engine.mode import MODE, RECORDERS, eagerly
from feedline.graph.building import ADOPTERS, EARLY, Graph, graph_for, refuse_loop, session_of
from feedline.graph.iterators import GraphIterator
from feedline.graph.slots import IteratorSlot, identity_of
from feedline.graph.steps import Schedule
from feedline.graph.tensor import Tensor
from feedline.iteration.iterator import Initializer, Iterator, MappedIterator


def get_input_nodes(dataset: Any) -> dict[Any, str]:
    """The name of each feature's tensor. Of a tuple, the features are the first component.

    The tensors come from the first `get_next()` on this dataset or iterator, called now if need be.

    >>> from feedline import graph
    >>> with graph.Session() as session:
    ...     table = Dataset.from_tensor_slices(({"age": [30, 40]}, [0, 1])).batch(2)
    ...     names = graph.get_input_nodes(table)
    ...     age = session.graph.get_tensor_by_name(names["age"])
    ...     names, session.run(age + 1, {names["age"]: [7]})
    ({'age': 'IteratorGetNext:0'}, array([8]))
    """
    graph = graph_for([dataset])
    if isinstance(dataset, Handle):
        own = [x for x in graph._iterators.values() if x._slot.runs(dataset)]
        own.sort(key=lambda iterator: iterator._slot.first is None)
        if not own:
            own = [_new(dataset, start=_starter(Dataset.iterator, dataset))]
            graph._unclaimed[identity_of(dataset)] = own[0]
        iterator = own[0]
    else:
        iterator = adopted(dataset, graph)
    if iterator._slot.first is None:
        iterator.get_next()
        iterator._slot.first_is_unclaimed = not iterator._is_view
    element = iterator._slot.first
    features = element[0] if isinstance(element, tuple) and element else element
    if not isinstance(features, dict) or not all(isinstance(x, Tensor) for x in features.values()):
        raise InvalidTypeError(f"Expected features that are a dict of tensors, not {features}.")
    return {key: tensor.name for key, tensor in features.items()}


def adopted(iterator: Any, graph: Graph) -> GraphIterator:
    """The graph's counterpart of any iterator. Each session starts at the iterator's position."""
    if isinstance(iterator, GraphIterator):
        return iterator
    if isinstance(iterator, MappedIterator):
        return adopted(iterator._source, graph)._view(iterator._function)  # type: ignore[return-value]
    if iterator not in graph._iterators:
        dataset = None if iterator.node is None else Dataset(iterator.node)
        slot = IteratorSlot(graph, dataset, iterator.spec, iterator.copy, IteratorSlot.OUTSIDE)
        graph._iterators[iterator] = GraphIterator(slot)
    return graph._iterators[iterator]  # type: ignore[no-any-return]


def _new(dataset: Any, spec: Spec = None, start: Any = None) -> GraphIterator:
    graph: Graph = MODE.graph
    if dataset is not None:
        graph._require_own(dataset, dataset._graph)
        if waiting := graph._unclaimed.pop(identity_of(dataset), None):
            waiting._slot.start = start
            return waiting  # type: ignore[no-any-return]
    iterator = GraphIterator(IteratorSlot(graph, dataset, spec, start, "Iterator"))
    graph._iterators[iterator] = iterator
    return iterator


def _starter(function: Any, dataset: Any, **options: Any) -> Any:
    """A function that starts a pass with no initializer, or `None` if placeholders need feeds."""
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
    if session_of(MODE.graph) and iterator in MODE.graph._iterators:
        return _use(function, iterator, *arguments)
    return eagerly(function)(iterator, *arguments)


def _adopt_initializer(initializer: Initializer, graph: Graph) -> Any:
    slot = adopted(initializer._iterator, graph)._slot
    if initializer._node is initializer._iterator.node:
        return slot.initializer
    with graph._at_top():
        return slot.initializer_of(Dataset(initializer._node), None, EARLY)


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
