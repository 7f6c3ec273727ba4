"""The `@fl.function` decorator, which rewrites each `for` to run through a `Loop`."""

import ast
import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, TypeVar, overload

from feedline.base.arguments import require_callable
from feedline.engine.mode import recorded
from feedline.loops.liveness import live_after, live_names
from feedline.loops.running import Loop
from feedline.tracing.inspection.bytecode import place_in
from feedline.tracing.inspection.source import compiled, definition_of, parsed_at

F = TypeVar("F", bound=Callable[..., Any])

_LOOPS = "__loops__"
_TEMPLATE = """
{it} = ...
{run} = None if {it}.__class__ in {loop}.others else {loop}.over({it}, lambda: ({names}))
try:
    for _ in {it} if {run} is None else {run}.elements:
        pass
finally:
    if {run} is not None:
        {run}.close()
    del {it}, {run}
"""
_LITERALS = (ast.Tuple, ast.List, ast.Set, ast.Dict, ast.Constant, ast.ListComp, ast.GeneratorExp)


@overload
def function(func: F, *, strict: bool = False) -> F: ...
@overload
def function(*, strict: bool = False) -> Callable[[F], F]: ...
def function(func: Any = None, *, strict: bool = False) -> Any:
    """Compile each long `for` over a dataset or an iterator in a function. Results are unchanged.

    With `strict`, it is an error if a variable of such a loop is undefined before it, or changes
    structure, dtype or shape. The decorated function's `explain()` says what became of each loop.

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

    `break`, `continue`, `return`, `else`, tuple targets, `enumerate` and `zip` work. Of nested
    loops over datasets, the innermost is compiled. On leaving, a dataset's iterator is closed, and
    one that you hold goes on from the next element.

    A loop's state is the locals, globals, attributes and items that it assigns. Their types change
    as in Python: `total = 0` may become a float, NumPy's integers wrap, and Python's grow. Python
    takes the turns (iterations) that reach a branch which can't be compiled, and the rest are
    compiled if such turns are 16,000 or more apart.

    A loop stays plain Python:

    - If it applies `np.exp`, `np.tanh` and their like, or `@`, to its state, since compiled code
      would round differently. `math.exp` does compile.
    - If its dataset has a generator or an untraced function in it, or ends in `progress()`.
    - If its state is over 16 MB, or its inner loops come to more than about a thousand steps.
    - Under `debug=True` or `optimize=False`, or where `np.errstate` asks for errors.
    - If the function's source is unavailable. Notebooks have it.

    `strict` needs the source too. A name that no later turn reads, nor any code after the loop, is
    not a variable for it, and one of Python's numbers counts as any NumPy number of its kind.

    Called in graph mode, the function gives a tensor for each thing that it returns, and is run
    whenever one is needed. Their dtypes and shapes are not known before that.
    """
    if func is None:
        return functools.partial(function, strict=strict)
    require_callable("func", func)
    if isinstance(func, staticmethod | classmethod):
        return type(func)(function(func.__func__, strict=strict))
    if not (tree := definition_of(func) if isinstance(func, types.FunctionType) else None):
        return _in_either_mode(_unchanged(func, "the function's source is unavailable"))
    wrapping = _LoopWrapper(tree, func.__code__, strict)
    try:
        code = compiled(wrapping.generic_visit(tree), func.__code__, _LOOPS)  # type: ignore[arg-type]
    except SyntaxError:
        return _in_either_mode(_unchanged(func, "its loops are nested too deeply"))
    if not wrapping.loops:
        reason = "the function has no for over a dataset"
        if hasattr(func, "__wrapped__"):
            reason += ". Put @fl.function below the other decorators"
        return _unchanged(func, reason)
    new = _with_code(func, code, **{_LOOPS: types.CellType(wrapping.loops)})
    new.explain = functools.partial(_explained, wrapping.loops)
    return _in_either_mode(new)


def _in_either_mode(func: Any) -> Any:
    """Wrap a function so that, in graph mode, a call returns tensors and runs in a session."""
    kinds = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    if not inspect.isfunction(func) or any(is_kind(func) for is_kind in kinds):
        return func
    return recorded("function")(func)


def _with_code(func: Any, code: types.CodeType, **cells: Any) -> Any:
    cells |= zip(func.__code__.co_freevars, func.__closure__ or (), strict=True)
    closure = tuple(cells[name] for name in code.co_freevars)
    new = types.FunctionType(code, func.__globals__, None, func.__defaults__, closure)
    new.__kwdefaults__ = func.__kwdefaults__
    return functools.update_wrapper(new, func)


def _unchanged(func: Any, reason: str) -> Any:
    if isinstance(func, types.FunctionType):
        new = _with_code(func, func.__code__)
    else:
        new = functools.update_wrapper(functools.partial(func), func)
    new.explain = lambda: f"plain Python: {reason}"
    return new


def _explained(loops: list[Loop]) -> str:
    heads = [f"for {ast.unparse(x.tree.target)} in {ast.unparse(x.tree.iter)}" for x in loops]
    width = max(map(len, heads))
    lines = (f"{head:{width}}  {x.site}  {x.outcome}" for head, x in zip(heads, loops, strict=True))
    return "\n".join(lines)


class _LoopWrapper(ast.NodeTransformer):
    """Puts each `for` that may be over a dataset within `_TEMPLATE`, and lists it in `loops`."""

    def __init__(self, tree: ast.AST, code: types.CodeType, strict: bool):
        self._tree, self._code, self._strict = copy.deepcopy(tree), code, strict
        self.loops: list[Loop] = []

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return node

    def visit_For(self, node: ast.For) -> Any:
        callee = getattr(getattr(node.iter, "func", None), "id", None)
        if callee == "range" or isinstance(node.iter, _LITERALS):
            return self.generic_visit(node)
        where = node.lineno, node.col_offset
        loops = (x for x in ast.walk(self._tree) if isinstance(x, ast.For))
        original = next(x for x in loops if (x.lineno, x.col_offset) == where)
        live = live_names(original.body, set()) | (live_after(original, self._tree, set()) or set())
        index = len(self.loops)
        self.loops.append(Loop(original, place_in(self._code, node.lineno), live, self._strict))

        parts = (x for part in (original.target, *original.body) for x in ast.walk(part))
        names = "".join(f"{n}, " for n in sorted({x.id for x in parts if isinstance(x, ast.Name)}))
        iterable, run, loop = f"__iterable{index}__", f"__running{index}__", f"{_LOOPS}[{index}]"
        source = _TEMPLATE.format(names=names, it=iterable, run=run, loop=loop)
        first, second, guarded = statements = parsed_at(source, node.iter)
        self.generic_visit(node)
        first.value = _through(second.value.orelse.func.value, node.iter)
        node.iter, guarded.body = guarded.body[0].iter, [node]
        return statements


def _through(loop: ast.expr, node: ast.expr) -> ast.expr:
    """The head of a loop, with its calls of `enumerate` and `zip` made through `Loop.call`."""
    if not (isinstance(node, ast.Call) and getattr(node.func, "id", None) in ("enumerate", "zip")):
        return node
    arguments = [node.func, *(_through(loop, argument) for argument in node.args)]
    call = ast.Call(ast.Attribute(loop, "call", ast.Load()), arguments, node.keywords)
    return ast.copy_location(call, node)
