"""The decorator. It puts each `for` within a `with` that says what the loop is to run over."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import operator
import types
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from feedline.core.arguments import require_callable
from feedline.core.handle import Handle
from feedline.iteration.forwarding import Counted, Elements, Forwarding, Source, Zipped
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.iterator import Iterator as AnyIterator
from feedline.loops.body import Body
from feedline.loops.liveness import live_after, live_names
from feedline.loops.places import Scope
from feedline.loops.verifying import Verifier
from feedline.tracing.bytecode import place_in
from feedline.tracing.source import compiled, definition_of

F = TypeVar("F", bound=Callable[..., Any])

_LOOPS = "__loops__"
_TEMPLATE = f"""
with {_LOOPS}[{{index}}].over(__iterable__, lambda: ({{names}})) as __elements{{index}}__:
    pass
"""


@overload
def function(func: F, *, strict: bool = False) -> F: ...
@overload
def function(*, strict: bool = False) -> Callable[[F], F]: ...
def function(func: Any = None, *, strict: bool = False) -> Any:
    """Compile each long `for` over a dataset or an iterator in a function. Results are unchanged.

    With `strict`, it is an error if a variable of such a loop is undefined before it, or changes
    structure, dtype or shape. The function's `explain()` says what became of each loop.

    >>> import feedline as fl
    >>> @fl.function
    ... def first_total_above(numbers, limit):
    ...     total = 0
    ...     for number in numbers:
    ...         total += number
    ...         if total > limit:
    ...             break
    ...     return total
    >>> first_total_above(fl.Dataset.counter(), 20)
    np.int64(21)
    """
    if func is None:
        return functools.partial(function, strict=strict)
    require_callable("func", func)
    if isinstance(func, staticmethod | classmethod):
        return type(func)(function(func.__func__, strict=strict))
    tree = definition_of(func) if isinstance(func, types.FunctionType) else None
    if tree is None:
        new: Any = functools.wraps(func)(lambda *arguments, **options: func(*arguments, **options))
        new.explain = lambda: "plain Python: the function's source is unavailable"
        return new

    wrapping = _Wrapping(tree, func.__code__, strict)
    code = compiled(wrapping.generic_visit(tree), func.__code__, _LOOPS)  # type: ignore[arg-type]
    cells = dict(zip(func.__code__.co_freevars, func.__closure__ or (), strict=True))
    cells[_LOOPS] = types.CellType(wrapping.loops)
    closure = tuple(cells[name] for name in code.co_freevars)
    new = types.FunctionType(code, func.__globals__, None, func.__defaults__, closure)
    new.__kwdefaults__ = func.__kwdefaults__
    new = functools.update_wrapper(new, func)
    new.explain = functools.partial(_explained, wrapping.loops)
    return new


@dataclass(eq=False)
class _Loop:
    tree: ast.For
    site: str
    live: set[str]
    """The names whose values last beyond a turn."""
    strict: bool
    outcome: str = "not run yet"
    is_judged: bool = False

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Stands for a call named `enumerate` or `zip` in the head of the loop."""
        if function in (enumerate, zip) and any(map(_is_ours, arguments)):
            return _Call(function, arguments, options)
        return function(*(x.made() if isinstance(x, _Call) else x for x in arguments), **options)

    def over(self, iterable: Any, witness: Callable[[], Any]) -> Any:
        if _is_ours(iterable):
            return self._running(iterable, Scope(witness))
        self.outcome = "plain Python: it is not over a dataset or an iterator"
        return contextlib.nullcontext(iterable)

    @contextlib.contextmanager
    def _running(self, iterable: Any, scope: Scope) -> Iterator[Iterator[Any]]:
        verifier = Verifier(self.tree, scope, self.live, self.site) if self.strict else None
        with contextlib.ExitStack() as opened:
            iterable = _started(iterable, opened)
            if (source := _source_of(iterable)) is None:
                self.outcome = "plain Python: it is over more than datasets and their own iterators"
                elements = iterable.made() if isinstance(iterable, _Call) else iterable
            else:
                body = functools.partial(Body, self.tree, scope, strict=self.strict)
                loop = Forwarding(source, body, scope.code)
                elements = loop.elements(judge=not self.is_judged)
                opened.callback(self._note, loop)
            yield elements if verifier is None else verifier.watching(elements)
        if verifier is not None:
            verifier.check()

    def _note(self, loop: Forwarding) -> None:
        if loop.outcome is not None:
            self.outcome, self.is_judged = loop.outcome, True
        elif not self.is_judged:
            self.outcome = "plain Python: it ended too soon to be traced"


@dataclass
class _Call:
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def made(self) -> Any:
        arguments = (x.made() if isinstance(x, _Call) else x for x in self.arguments)
        return self.function(*arguments, **self.options)


def _is_ours(iterable: Any) -> bool:
    return isinstance(iterable, Handle | AnyIterator | _Call)


def _started(iterable: Any, opened: contextlib.ExitStack) -> Any:
    """With an iterator for each dataset. Those are the loop's to close, unlike the caller's own."""
    if isinstance(iterable, _Call):
        arguments = tuple(_started(argument, opened) for argument in iterable.arguments)
        return _Call(iterable.function, arguments, iterable.options)
    return opened.enter_context(iterable.iterator()) if isinstance(iterable, Handle) else iterable  # type: ignore[attr-defined]


def _source_of(iterable: Any) -> Source | None:
    if not isinstance(iterable, _Call):
        return Elements(iterable) if isinstance(iterable, DatasetIterator) else None
    sources = list(map(_source_of, iterable.arguments))
    if iterable.function is zip:
        found = [source for source in sources if source is not None]
        is_plain = len(found) == len(sources) and iterable.options.keys() <= {"strict"}
        return Zipped(found, iterable.options.get("strict", False)) if is_plain else None
    starts = [*iterable.arguments[1:], *iterable.options.values()] or [0]
    is_plain = len(starts) == 1 and iterable.options.keys() <= {"start"}
    return Counted(sources[0], operator.index(starts[0])) if sources[0] and is_plain else None


def _explained(loops: list[_Loop]) -> str:
    heads = [f"for {ast.unparse(x.tree.target)} in {ast.unparse(x.tree.iter)}" for x in loops]
    width = max(map(len, heads), default=0)
    lines = (f"{head:{width}}  {x.site}  {x.outcome}" for head, x in zip(heads, loops, strict=True))
    return "\n".join(lines) or "plain Python: the function has no for loop"


class _Wrapping(ast.NodeTransformer):
    def __init__(self, tree: ast.AST, code: types.CodeType, strict: bool):
        self._tree, self._code, self._strict = copy.deepcopy(tree), code, strict
        self.loops: list[_Loop] = []

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        if getattr(getattr(node.iter, "func", None), "id", None) == "range":
            return self.generic_visit(node)
        where = node.lineno, node.col_offset
        loops = (x for x in ast.walk(self._tree) if isinstance(x, ast.For))
        original = next(x for x in loops if (x.lineno, x.col_offset) == where)
        live = live_names(original.body, set()) | (live_after(original, self._tree, set()) or set())
        index = len(self.loops)
        self.loops.append(_Loop(original, place_in(self._code, node.lineno), live, self._strict))

        parts = (x for part in (original.target, *original.body) for x in ast.walk(part))
        names = "".join(f"{n}, " for n in sorted({x.id for x in parts if isinstance(x, ast.Name)}))
        wrapper: Any = ast.parse(_TEMPLATE.format(index=index, names=names)).body[0]
        for part in ast.walk(wrapper):
            ast.copy_location(part, node.iter)
        self.generic_visit(node)
        call = wrapper.items[0].context_expr
        call.args[0] = _through(call.func.value, node.iter)
        node.iter = ast.copy_location(ast.Name(f"__elements{index}__", ast.Load()), node.iter)
        wrapper.body = [node]
        return wrapper  # type: ignore[no-any-return]


def _through(loop: ast.expr, node: ast.expr) -> ast.expr:
    if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("enumerate", "zip")):
        return node
    arguments = [node.func, *(_through(loop, argument) for argument in node.args)]
    call = ast.Call(ast.Attribute(loop, "call", ast.Load()), arguments, node.keywords)
    return ast.copy_location(call, node)
