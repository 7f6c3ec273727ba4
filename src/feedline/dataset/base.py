"""What the groups of `Dataset`'s methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from feedline.core.errors import InvalidTypeError
from feedline.core.handle import as_dataset
from feedline.core.node import Node
from feedline.core.spec import INFINITE_CARDINALITY

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def wrap(node: Node) -> Dataset:
    return cast("Dataset", as_dataset(node))


def why_no_length(node: Node) -> str:
    """Names the first of the stages up to `node` that all lack a length in the same way."""
    length = node.cardinality
    while source := next((n for n in node.inputs if n.cardinality == length), None):
        node = source
    if length == INFINITE_CARDINALITY:
        return f"{node} makes it infinite"
    return f"its length after {node} is unknown until it has been read"


def require_random_access(method: str, node: Node) -> None:
    if not node.random_access:
        while source := next((n for n in node.inputs if not n.random_access), None):
            node = source
        raise InvalidTypeError(
            f"{method} needs random access, which {node} prevents. Arrays, sequences, and maps "
            "of them have it."
        )
