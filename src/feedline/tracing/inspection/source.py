"""Finds the syntax tree of a function, and compiles a changed one in its place."""

import __future__

import ast
import copy
import functools
import itertools
import linecache
import sys
import warnings
import weakref
from types import CodeType, FunctionType
from typing import Any

from feedline.tracing.inspection.instructions import Instruction, instructions, why_unreadable

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_kept: weakref.WeakKeyDictionary[FunctionType, Definition] = weakref.WeakKeyDictionary()


def definition_of(function: FunctionType) -> Definition | None:
    """A copy of the function's tree, if the source is there and compiles to its code.

    A file may have been edited since it was imported, and a line may hold several lambdas.
    """
    if (kept := _kept.get(function)) is not None:
        return copy.deepcopy(kept)
    if why_unreadable(code := function.__code__):
        return None
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    for node in _definitions(text).get((code.co_name, code.co_firstlineno), ()):
        try:
            if _meaning(compiled(own := _mangled(node, code.co_qualname), code)) == _meaning(code):
                return own
        except SyntaxError:
            continue
    return None


def keep_definition(function: FunctionType, node: Definition) -> None:
    """Register the tree of a generated function, which has no source for `definition_of`."""
    _kept[function] = node


def parsed_at(source: str, origin: ast.AST) -> list[Any]:
    """Parse generated statements, and give them the line and column of `origin`."""
    module = ast.parse(source)
    for node in ast.walk(module):
        ast.copy_location(node, origin)
    return module.body


def compiled(node: Definition, original: CodeType, *free: str) -> CodeType:
    """Compile a definition with the file and free variables of `original`, plus those in `free`."""
    node = copy.copy(node)
    # Defaults and decorators were evaluated when the function was defined.
    node.args = copy.copy(node.args)
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    lines = [f"def scope({', '.join((*original.co_freevars, *free))}):", "    pass"]
    if not isinstance(node, ast.Lambda):
        node.decorator_list = []
        if sys.version_info >= (3, 12):
            node.type_params = []  # Those that the body uses are among its free variables.
        if node.name not in original.co_freevars:
            lines.insert(1, f"    global {node.name}")
    module: Any = ast.parse("\n".join(lines))
    module.body[0].body[-1] = ast.Expr(node) if isinstance(node, ast.Lambda) else node
    ast.fix_missing_locations(module)
    flags = original.co_flags & __future__.annotations.compiler_flag
    with warnings.catch_warnings(action="ignore"):  # The import has shown any warnings already.
        scope = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = _last_code(_last_code(scope))
    return code.replace(co_qualname=original.co_qualname)


def _mangled(node: Definition, qualified_name: str) -> Definition:
    """A copy of the tree, with private names mangled for the enclosing class."""
    node, scopes = copy.deepcopy(node), qualified_name.split(".")
    classes = [a for a, b in itertools.pairwise(scopes) if "<" not in a and b != "<locals>"]
    for part, field in itertools.product(ast.walk(node) if classes else (), ("id", "attr", "arg")):
        name = getattr(part, field, None) or ""
        if name.startswith("__") and not name.endswith("__") and not isinstance(part, ast.keyword):
            setattr(part, field, f"_{classes[-1].lstrip('_')}{name}")
    return node


def _last_code(code: CodeType) -> CodeType:
    """From Python 3.14, a function's annotations have code of their own beside it."""
    inner = (constant for constant in reversed(code.co_consts) if isinstance(constant, CodeType))
    return next(constant for constant in inner if constant.co_name != "__annotate__")


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """The functions and lambdas in a file's text, by name and first line."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return {}
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])
            found.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
    return found


def _meaning(code: CodeType) -> list[Any]:
    """The instructions, without what depends on the rest of the file."""
    # A method call gets a `PUSH_NULL` if the file imports a module under its object's name.
    steps = [step for step in instructions(code) if step.name != "PUSH_NULL"]

    def operand(step: Instruction) -> Any:
        if step.growth_on_jump is not None:
            return sum(other.offset < step.argument for other in steps)
        value = step.argument
        return _meaning(value) if isinstance(value, CodeType) else _spelling(value)

    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return [parameters, code.co_freevars, *((step.name, operand(step)) for step in steps)]


def _spelling(constant: Any) -> Any:
    """A key that tells apart constants which compare equal, as `(0, 1)` and `(-0.0, True)` do."""
    return set(map(repr, constant)) if isinstance(constant, frozenset) else repr(constant)
