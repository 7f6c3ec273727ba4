"""Graph mode for calls that read a whole dataset. Each becomes a step that makes the eager call."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from feedline.data import nest
from feedline.data.elements import to_arrays
from feedline.data.spec import UNKNOWN_SPEC, Spec, spec_of
from feedline.dataset import Dataset
from feedline.engine.handle import Handle
from feedline.engine.mode import MODE, RECORDERS, eagerly
from feedline.graph.arguments import Template, symbolic_in
from feedline.graph.building import Symbolic
from feedline.graph.factories import adopted
from feedline.graph.inference import TensorType, types_of
from feedline.graph.tensor import Tensor, deferred
from feedline.graph.variables import Variable
from feedline.iteration.drivers import fold
from feedline.iteration.iterator import Iterator
from feedline.tracing.analysis import Analysis
from feedline.tracing.inspection.source import definition_of


def _called(function: Callable[..., Any], arguments: Any, options: Any, types: Any) -> Any:
    def make(function: Callable[..., Any], arguments: Any, options: Any) -> Any:
        return nest.map_leaves(_as_value, function(*arguments, **options))

    template = Template((function, arguments, options), _hole)
    return deferred(getattr(function, "__name__", "function"), make, template, types)


def _hole(leaf: Any) -> Symbolic | None:
    if isinstance(leaf, Handle):
        MODE.graph._require_own(leaf, leaf._graph)
        if leaf not in MODE.graph._consumed[-1:]:
            MODE.graph._consumed.append(leaf)
    if isinstance(leaf, Variable):
        return None  # It can be read and assigned to while the call runs.
    return adopted(leaf, MODE.graph) if isinstance(leaf, Iterator) else symbolic_in(leaf)


def _as_value(leaf: Any) -> Any:
    if isinstance(leaf, Variable):
        return leaf._live_value()
    return leaf if type(leaf) is list else to_arrays(leaf)


def _folded(function: Callable[..., Any], state: Spec, element: Spec) -> Any:
    """A fold's result: the state's types if tracing shows they are kept, or else unknown types."""
    known = all(leaf is not None for leaf in nest.flatten(state)[0])
    result = eagerly(Analysis)(function, (state, element)).spec if known else UNKNOWN_SPEC
    if result == state:
        return types_of(state)
    return nest.map_leaves(lambda _: TensorType(), state if result is UNKNOWN_SPEC else result)


def _reduce(
    reduce: Any, dataset: Any, initial_state: Any, reduce_func: Any, name: str | None = None
) -> Any:
    def spec_of_leaf(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return leaf._type.spec
        return None if type(leaf) is list else spec_of(to_arrays(leaf))

    state = nest.map_leaves(spec_of_leaf, initial_state)
    types = _folded(reduce_func, state, dataset.element_spec)
    read = nest.map_leaves(lambda x: x[()] if isinstance(x, Variable) else x, initial_state)
    return _called(reduce, (dataset, read, reduce_func, name), {}, types)


def _map_reduce(map_reduce: Any, dataset: Any, map_fn: Any, reduce_fn: Any = operator.add) -> Any:
    mapped = dataset.map(map_fn)
    spec = (mapped if isinstance(mapped, Dataset) else adopted(mapped, MODE.graph)).element_spec
    if reduce_fn is operator.add and isinstance(spec, tuple):
        types = TensorType()  # Tuples are joined, not added.
    else:
        types = _folded(reduce_fn, spec, spec)
    return _called(fold, (mapped, reduce_fn), {}, types)


def _single(function: Any, dataset: Any, name: str | None = None) -> Any:
    return _called(function, (dataset,), {}, types_of(dataset.element_spec))


def _function(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Record a call of an `@fl.function`. Its `return` statements give the result's structure."""
    original = getattr(function, "__wrapped__", function)
    tree = definition_of(original) if hasattr(original, "__code__") else None
    layouts = [_layout(node.value) for node in _returns(tree)] if tree else []
    agree = layouts and all(layout == layouts[0] for layout in layouts)
    types = nest.map_leaves(lambda _: TensorType(), layouts[0] if agree else None)
    return _called(function, arguments, options, types)


def _returns(tree: ast.AST) -> list[ast.Return]:
    inner = (x for x in ast.iter_child_nodes(tree) if not isinstance(x, ast.FunctionDef))
    return [tree] if isinstance(tree, ast.Return) else [x for y in inner for x in _returns(y)]


def _layout(node: ast.expr | None) -> Any:
    """The tuples and dicts that an expression spells out, with `None` for each leaf."""
    if isinstance(node, ast.Tuple) and not any(isinstance(x, ast.Starred) for x in node.elts):
        return tuple(map(_layout, node.elts))
    if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
        return {key.value: _layout(x) for key, x in zip(node.keys, node.values, strict=True)}  # type: ignore[union-attr]
    return None


RECORDERS.update(reduce=_reduce, map_reduce=_map_reduce, single=_single, function=_function)
