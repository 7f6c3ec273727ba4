"""Plans as text."""

from collections.abc import Iterator

from feedline.core.node import Node


def explain(plan: Node) -> str:
    """A line per stage, in the order that elements pass through them."""
    rows = list(_rows(plan))
    widths = [max(len(row[column]) for row in rows) for column in range(2)]
    lines = (f"{stage:{widths[0]}}  {site:{widths[1]}}  {remark}" for stage, site, remark in rows)
    return "\n".join(line.rstrip() for line in lines)


def _rows(node: Node) -> Iterator[tuple[str, str, str]]:
    for source in node.inputs:
        for index, (stage, site, remark) in enumerate(_rows(source)):
            indent = "" if len(node.inputs) == 1 else "  " if index else "+ "
            yield indent + stage, site, remark
    yield node.title() + ("" if node.name is None else f' "{node.name}"'), node.site, node.remark()
