"""What the groups of `Dataset`'s methods share."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from feedline.base.errors import InvalidTypeError
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.handle import as_dataset
from feedline.engine.node import Node
from feedline.rewrite.rules import with_indexes

if TYPE_CHECKING:
    from feedline.dataset import Dataset


def wrap(node: Node) -> Dataset:
    return cast("Dataset", as_dataset(node))


def why_no_length(node: Node) -> str:
    """A phrase for errors, naming the stage that makes the length infinite or unknown."""
    length = node.cardinality
    while source := next((n for n in node.inputs if n.cardinality == length), None):
        node = source
    if length == INFINITE_CARDINALITY:
        return f"{node} makes it infinite"
    return f"its length after {node} is unknown until it has been read"


def with_random_access(method: str, plan: Node) -> Node:
    """`plan` with indexes, or an `InvalidTypeError` that names the stage without random access."""
    plan = node = with_indexes(plan)
    if not plan.random_access:
        while source := next((n for n in node.inputs if not n.random_access), None):
            if node.reads_files:
                break
            node = source
        raise InvalidTypeError(
            f"{method} needs random access, which {node} prevents. Arrays, sequences, uncompressed "
            "files (TFRecord, tar, fixed-length records, and text, CSV or JSON Lines in UTF-8), "
            "Parquet and saved datasets have it, and stages such as map, batch and concatenate "
            "keep it."
        )
    return plan
