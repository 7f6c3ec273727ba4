"""Lets the layers below `Dataset` recognise and create datasets without importing the class."""

from __future__ import annotations

from functools import cached_property
from typing import Any, ClassVar

from feedline.base.errors import FailedPreconditionError, InvalidTypeError
from feedline.engine.depth import make_room_for
from feedline.engine.node import Node


class Handle:
    """The base of `Dataset`: a reference to the last node of a pipeline."""

    _dataset_class: ClassVar[type[Handle]]
    """Set where `Dataset` is defined."""

    _graph: Any = None
    """In graph mode, the graph that the dataset was built in."""
    _recipe: Any = None
    """Replaces `_node` if the dataset was built from a graph's tensors."""

    def __init__(self, node: Node):
        make_room_for(node)
        self._node = node

    @cached_property
    def _node(self) -> Node:
        raise FailedPreconditionError(
            "This dataset is built from tensors, so it has no elements until they are fed. Within "
            "its graph, use make_initializable_iterator(), and run that iterator's initializer."
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"_node": self._node}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)  # A subclass may keep more, such as the names of its classes.
        Handle.__init__(self, state["_node"])


def as_dataset(node: Node) -> Any:
    return Handle._dataset_class(node)


def node_of(method: str, dataset: Any) -> Node:
    if not isinstance(dataset, Handle):
        hint = ""
        if isinstance(dataset, list) and any(isinstance(item, Handle) for item in dataset):
            hint = " Use a tuple, since a list is one leaf."
        elif isinstance(dataset, list):
            hint = " Dataset.from_tensor_slices makes a dataset of its items."
        raise InvalidTypeError(
            f"{method} expected a Dataset, but got a {type(dataset).__name__}.{hint}"
        )
    return dataset._node
