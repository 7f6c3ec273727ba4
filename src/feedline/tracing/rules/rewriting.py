"""Rewrites a function's source where Python has no hook for a tracer to overload.

That is in f-strings, comprehensions, `[a, *b]`, look-ups in literals and methods of constant
strings, and wherever branches come together again. The rewritten function only ever gets tracers.
"""

import ast
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from feedline.tracing.inspection.source import compiled, definition_of, parsed_at
from feedline.tracing.rules.hooks import HOOKED_METHODS

HOOKS_NAME = "__feedline__"

_LEAVING = (ast.Return, ast.Break, ast.Continue)
_BOUND_TO_THEIR_SCOPE = (ast.NamedExpr, ast.Yield, ast.YieldFrom, ast.Await)
_DECLARING = (ast.FunctionDef, ast.Nonlocal, ast.Global, ast.Delete, ast.AnnAssign, ast.Match)
_CONVERSIONS = {ord("s"): "str", ord("r"): "repr", ord("a"): "ascii"}

_rewritten: dict[tuple[CodeType, str], CodeType | None] = {}


def rewritten(function: FunctionType) -> CodeType | None:
    """The new code, whose globals need `hooks.HOOKS` as `HOOKS_NAME`. `None` without source."""
    code = function.__code__
    if (key := (code, code.co_filename)) not in _rewritten:
        if (node := definition_of(function)) is not None:
            _Rewriter().generic_visit(node)
        _rewritten[key] = None if node is None else compiled(node, code)
    return _rewritten[key]


def _hook(name: str, *arguments: ast.expr) -> ast.expr:
    hook = ast.Attribute(ast.Name(HOOKS_NAME, ast.Load()), name, ast.Load())
    return ast.Call(hook, list(arguments), [])


def _parameters(*names: str) -> ast.arguments:
    return ast.arguments([], [ast.arg(name) for name in names], None, [], [], None, [])


def _has(node: ast.AST, kinds: tuple[type, ...]) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))


def _assigned_names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _assigned_names(child)


class _Rewriter(ast.NodeTransformer):
    """Replaces each construct that a tracer can't intercept with a call of a hook."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Raise | ast.pattern):
            return node
        new = super().visit(node)
        for part in new if isinstance(new, list) else [new]:
            if part is not node:
                ast.copy_location(part, node)
        return new

    def visit_If(self, node: ast.If) -> Any:
        movable = not _has(node, _LEAVING + _BOUND_TO_THEIR_SCOPE + _DECLARING)
        names = sorted(set(_assigned_names(node)))
        self.generic_visit(node)
        if not movable:
            return node
        # An assignment that never runs keeps each name a variable of the outer function.
        template = (
            f"if 0: {' = '.join([*names, '0'])}\n"
            f"def __statement__():\n    {'nonlocal ' + ', '.join(names) if names else 'pass'}\n"
            f"{HOOKS_NAME}.merged(__statement__)"
        )
        statements = parsed_at(template, node)
        statements[1].body.append(node)
        return statements

    def visit_IfExp(self, node: ast.expr) -> ast.expr:
        return self._merged(self.generic_visit(node))

    visit_BoolOp = visit_IfExp

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return self._merged(node) if isinstance(node.op, ast.Not) else node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        if len(node.ops) > 1:
            return self._merged(node)
        if not isinstance(node.ops[0], ast.In | ast.NotIn):
            return node
        found = _hook("contains", node.left, node.comparators[0])
        return self._merged(found if type(node.ops[0]) is ast.In else ast.UnaryOp(ast.Not(), found))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        arguments = list(map(self._argument, node.args))
        node.args = []
        self.generic_visit(node)
        node.args, callee = arguments, node.func
        if isinstance(callee, ast.Attribute) and callee.attr in HOOKED_METHODS:
            node.func = _hook("method", callee.value, ast.Constant(callee.attr))
        return self._merged(node)

    def _argument(self, node: ast.expr) -> Any:
        # Only as an argument is a generator sure to be consumed before its variables change.
        if isinstance(node, ast.GeneratorExp):
            return self._comprehension(node, "generated")
        return self.visit(node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        return self._comprehension(node, "listed")

    def visit_List(self, node: ast.List) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load) or ast.Starred not in map(type, node.elts):
            return node
        parts = [
            _hook("list", x.value) if isinstance(x, ast.Starred) else ast.List([x], ast.Load())
            for x in node.elts
        ]
        return _hook("chained", *parts)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        key = ast.Subscript(_hook("key"), node.slice, ast.Load())
        return _hook("subscript", node.value, key)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        return _hook("modulo", node.left, node.right) if isinstance(node.op, ast.Mod) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        self.generic_visit(node)
        return self._merged(_hook("joined", *node.values))

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        self.generic_visit(node)
        conversion = _CONVERSIONS.get(node.conversion)
        value = node.value if conversion is None else _hook(conversion, node.value)
        return _hook("format", value, node.format_spec or ast.Constant(""))

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp, hook: str) -> ast.expr:
        self.generic_visit(node)
        if _has(node, _BOUND_TO_THEIR_SCOPE):
            return node
        items, node.generators[0].iter = node.generators[0].iter, ast.Name("__items__", ast.Load())
        function = ast.Lambda(_parameters("__items__"), node)
        return ast.copy_location(_hook(hook, items, function), node)

    def _merged(self, node: Any) -> ast.expr:
        stays = _has(node, _BOUND_TO_THEIR_SCOPE)
        return node if stays else _hook("merged", ast.Lambda(_parameters(), node))
