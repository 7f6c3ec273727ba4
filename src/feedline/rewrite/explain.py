"""Plans as text, and as HTML."""

from collections.abc import Iterator
from html import escape
from typing import Any

from feedline.data import nest
from feedline.data.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    without_lists,
)
from feedline.engine.node import Node


def explain(plan: Node) -> str:
    """A line per stage, in the order that elements pass through them."""
    rows = [(indent + node.label(), node.site, node.remark()) for node, indent in indented(plan)]
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    lines = (f"{stage:{widths[0]}}  {site:{widths[1]}}  {remark}" for stage, site, remark in rows)
    return "\n".join(line.rstrip() for line in lines)


def as_html(node: Node, plan: str) -> str:
    """A dataset's length, the spec of each of its leaves, and its plan."""
    words = {INFINITE_CARDINALITY: "endless", UNKNOWN_CARDINALITY: "length unknown"}
    length = words.get(node.cardinality, f"{node.cardinality:,} elements")
    leaves, structure = nest.flatten(without_lists(node.spec))
    cells = (
        (path, "known from its first element" if leaf is UNKNOWN_SPEC else repr(leaf))
        for path, leaf in zip(structure.paths(), leaves, strict=True)
    )
    cell = '<td style="text-align: left"><code>{}</code></td>'.format
    rows = "".join(f"<tr>{cell(escape(path))}{cell(escape(spec))}</tr>" for path, spec in cells)
    return f"<div><b>Dataset</b>, {length}<table>{rows}</table><pre>{escape(plan)}</pre></div>"


def indented(last: Any) -> Iterator[tuple[Any, str]]:
    """Each stage of a tree, after its `inputs`, with an indent that tells several inputs apart."""
    for source in last.inputs:
        for index, (stage, indent) in enumerate(indented(source)):
            yield stage, ("" if len(last.inputs) == 1 else "  " if index else "+ ") + indent
    yield last, ""
