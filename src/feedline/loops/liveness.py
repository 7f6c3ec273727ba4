"""Liveness analysis: which names code assigns, and which it may read before assigning them."""

import ast
from collections.abc import Iterable, Iterator, Sequence

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_TARGETS = (ast.Name, ast.Attribute, ast.Subscript)
_LEAVING = (ast.Break, ast.Continue, ast.Return, ast.Raise)


def stores(*nodes: ast.AST) -> Iterator[ast.expr]:
    """The names, attributes and items that are assigned to, in this scope."""
    for node in nodes:
        if isinstance(node, _TARGETS) and not isinstance(node.ctx, ast.Load):
            yield node
        if not isinstance(node, (*_SCOPES, ast.comprehension)):
            yield from stores(*ast.iter_child_nodes(node))


def assigned_names(*nodes: ast.AST) -> set[str]:
    return {node.id for node in stores(*nodes) if isinstance(node, ast.Name)}


def _read_names(*nodes: ast.AST) -> set[str]:
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.AugAssign):
            names |= assigned_names(node.target)
        own = assigned_names(*(each.target for each in getattr(node, "generators", ())))
        if isinstance(node, ast.Lambda | ast.FunctionDef):
            own |= {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
        names |= _read_names(*ast.iter_child_nodes(node)) - own
    return names


def live_names(statements: Sequence[ast.stmt], later: set[str]) -> set[str]:
    """The names that are live before the statements, given the names that are live after them."""
    live = later
    for node in reversed(statements):
        if isinstance(node, ast.If):
            within = live_names(node.body, live) | live_names(node.orelse, live)
            live = _through([node.test], within)
        elif isinstance(node, ast.For):
            within = live_names(node.body, set()) - assigned_names(node.target)
            live = _through([node.iter], within | live_names(node.orelse, live) | live)
        elif isinstance(node, ast.While):
            within = live_names(node.body, set())
            live = _through([node.test], within | live_names(node.orelse, live) | live)
        elif isinstance(node, ast.With):
            live = _through(node.items, live_names(node.body, live))
        elif isinstance(node, ast.Try):
            live = live_names(node.finalbody, live)
            handled = (live_names(x.body, live) - {x.name or ""} for x in node.handlers)
            live = live_names(node.body + node.orelse, live).union(*handled)
        elif isinstance(node, ast.Match):
            cases = [(filter(None, [x.guard]), live_names(x.body, live)) for x in node.cases]
            live = _through([node.subject], live.union(*(_through(*case) for case in cases)))
        elif not (isinstance(node, ast.AnnAssign) and node.value is None):
            live = _through([node], set() if isinstance(node, _LEAVING) else live)
    return live


def _through(parts: Iterable[ast.AST], later: set[str]) -> set[str]:
    """The names that are live before code that contains no nested statement."""
    nodes = list(parts)
    walruses = [x for node in nodes for x in ast.walk(node) if isinstance(x, ast.NamedExpr)]
    own = assigned_names(*walruses) - _read_names(*walruses)
    return (_read_names(*nodes) - own) | (later - assigned_names(*nodes))


def live_after(loop: ast.For, parent: ast.AST, later: set[str]) -> set[str] | None:
    """The names that may be read after a loop, if it lies within `parent`."""
    if isinstance(parent, ast.For):
        later = later | (live_names(parent.body, set()) - assigned_names(parent.target))
    elif isinstance(parent, ast.While):
        later = later | live_names(parent.body, set()) | _read_names(parent.test)
    for _, children in ast.iter_fields(parent):
        for index, child in enumerate(children if isinstance(children, list) else ()):
            if isinstance(child, ast.AST) and any(node is loop for node in ast.walk(child)):
                if isinstance(child, ast.stmt):
                    later = live_names(children[index + 1 :], later)
                if child is loop:
                    return live_names(loop.orelse, later)
                return live_after(loop, child, later)
    return None


def temporaries(loop: ast.For) -> set[str]:
    """The names that every whole turn assigns before it reads them."""
    found = assigned_names(loop.target)
    for node in loop.body:
        if any(isinstance(part, ast.Continue) for part in ast.walk(node)):
            break
        if isinstance(node, ast.Assign):
            found |= assigned_names(*node.targets)
    return found - (live_names(loop.body, set()) - assigned_names(loop.target))
