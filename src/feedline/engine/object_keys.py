"""Follows columns of Python's objects through stages whose results have no spec."""

from typing import Any

from feedline.data import nest
from feedline.data.object_column import OBJECT
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.node import Node


def object_keys(node: Node) -> frozenset[tuple[Any, ...]]:
    """The last key of each object leaf in the nearest known specs, at `node` or before it.

    An element that is itself an object has no key, and gives the empty tuple.
    """
    keys: set[tuple[Any, ...]] = set()
    pending = [node]
    while pending:
        if (spec := (node := pending.pop()).spec) is UNKNOWN_SPEC:
            pending += node.inputs
        else:
            leaves, structure = nest.flatten(spec)
            pairs = zip(structure.routes(), leaves, strict=True)
            keys.update(route[-1:] for route, leaf in pairs if leaf == OBJECT)
    return frozenset(keys)
