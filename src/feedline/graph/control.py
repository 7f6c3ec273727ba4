"""`cond` and `while_loop`. A branch or a body is a schedule of its own, within one step."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.spec import dtype_name
from feedline.graph.arguments import leaves_of, rebuilt
from feedline.graph.building import Graph, Symbolic, graph_for, symbolic_of
from feedline.graph.inference import TensorType
from feedline.graph.iterators import GraphOptional
from feedline.graph.steps import Schedule, Step
from feedline.graph.tensor import Tensor, applied, frozen, holding, tensors_of
from feedline.iteration.iterator import Initializer


def cond(
    pred: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    strict: bool = False,
    name: str | None = None,
) -> Any:
    """The result of `true_fn` or `false_fn`. Both are built, but only the chosen branch runs.

    Numbers of different dtypes are promoted to a common dtype. `strict` has no effect.
    """
    graph = graph_for([pred])
    scopes = [(*graph._where.scopes, object()) for _ in range(2)]
    results, sides = [], []
    for function, within in zip((true_fn, false_fn), scopes, strict=True):
        with graph._placed(within):
            results.append(function())
            _require_alike("true_fn and false_fn return", results[0], results[-1])
            sides.append(_tensors(graph, _in_order_of(results[0], results[-1])))
    types = [a._type.widened(b._type) for a, b in zip(*sides, strict=True)]
    yes, no = (_schedule(graph, *pair, types) for pair in zip(scopes, sides, strict=True))
    split = len(yes.captured)

    def choose(condition: Any, *captured: Any) -> list[Any]:
        return yes.run(captured[:split]) if _truth(condition) else no.run(captured[split:])

    steps = [*map(graph._step_of, _tensors(graph, pred)), *yes.captured, *no.captured]
    outputs = tensors_of(graph._add(name or "cond", choose, steps), types)
    return _shaped_like(results[0], outputs)


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Sequence[Any],
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """While `cond(*loop_vars)`, replace them with `body(*loop_vars)`. Iterations run serially.

    Dtypes and shapes widen as the body requires, and `body` is then called again. So
    `shape_invariants` has no effect, and nor have `parallel_iterations`, `back_prop` and
    `swap_memory`. A single variable is returned unwrapped, unless `return_same_structure`.

    What is built outside the loop, such as an initializer, runs once before it.
    """
    if not isinstance(loop_vars, list | tuple) or not loop_vars:
        raise InvalidTypeError(f"loop_vars must be a list or a tuple of some, not {loop_vars!r}.")
    graph = graph_for(leaves_of(loop_vars))
    with graph.as_default():
        initial = _tensors(graph, loop_vars)
    types: list[TensorType] = []
    wider = [x._type for x in initial]
    variables_before = len(graph._variables)
    while wider != types:
        del graph._variables[variables_before:]
        types, scopes = wider, (*graph._where.scopes, object())
        with graph._placed(scopes):
            inputs = [tensors_of(graph._add("while/input", None), kind) for kind in types]
            variables = _shaped_like(loop_vars, inputs)
            (condition,), result = _tensors(graph, cond(*variables)), body(*variables)
            if len(loop_vars) == 1 and _structure(result) != _structure(loop_vars):
                result = [result]
            _require_alike("loop_vars and the result of body are", loop_vars, result)
            outputs = _tensors(graph, _in_order_of(loop_vars, result))
        wider = [kind.widened(output._type) for kind, output in zip(types, outputs, strict=True)]

    given = [x._step() for x in inputs]
    test = _schedule(graph, scopes, [condition], [condition._type], given)
    turn = _schedule(graph, scopes, outputs, types, given)
    count, split = len(given), len(given) + len(test.captured)

    def loop(limit: Any, *values: Any) -> list[Any]:
        state, for_test, for_turn, turns = values[:count], values[count:split], values[split:], 0
        while (limit is None or turns < limit) and _truth(*test.run([*state, *for_test])):
            state, turns = turn.run([*state, *for_turn]), turns + 1  # type: ignore[assignment]
        return list(state)

    with graph.as_default():
        firsts = [*_tensors(graph, maximum_iterations), *map(_as_type, initial, types)]
    steps = [*map(graph._step_of, firsts), *test.captured, *turn.captured]
    finals = tensors_of(graph._add(name or "while", loop, steps), types)
    result = _shaped_like(loop_vars, finals)
    return result[0] if len(result) == 1 and not return_same_structure else result


def _tensors(graph: Graph, values: Any) -> list[Tensor]:
    """A tensor for each leaf. A variable is read at this point of the graph."""

    def tensor_of(leaf: Any) -> Tensor:
        if isinstance(leaf, Symbolic | Initializer):
            step = graph._step_of(symbolic_of(leaf, graph))
            kind = getattr(leaf, "_type", TensorType())
            return Tensor(graph, getattr(leaf, "name", ""), step, kind)
        return holding(graph, leaf if type(leaf) in (int, float) else frozen(leaf))

    return list(map(tensor_of, leaves_of(values)))


def _shaped_like(values: Any, tensors: Sequence[Tensor]) -> Any:
    pairs = zip(leaves_of(values), tensors, strict=True)
    return rebuilt(values, (_as_class_of(old, new) for old, new in pairs))


def _as_class_of(old: Any, new: Tensor) -> Any:
    if not isinstance(old, GraphOptional):
        return None if old is None else new
    optional = copy.copy(old)
    optional._tensor = new
    return optional


def _as_type(tensor: Tensor, kind: TensorType) -> Tensor:
    if kind.spec is None:
        return tensor
    has_dtype = dtype_name(tensor.dtype) == dtype_name(kind.spec.dtype)
    if has_dtype and tensor._type.is_weak == kind.is_weak:
        return tensor
    return applied(float, tensor) if kind.is_weak else tensor.astype(kind.spec.dtype)  # type: ignore[no-any-return]


def _schedule(
    graph: Graph,
    scopes: tuple[object, ...],
    outputs: Sequence[Tensor],
    types: Sequence[TensorType],
    given: Sequence[Step] = (),
) -> Schedule:
    with graph._placed(scopes):
        steps = [tensor._step() for tensor in map(_as_type, outputs, types)]
    return Schedule(steps, given, scopes[-1])


def _structure(values: Any) -> Any:
    """A nest's layout, for comparing. Lists equal tuples, and the order of keys is ignored."""
    if isinstance(values, list | tuple):
        return list(map(_structure, values))
    if (structure := nest.outermost_of(values)).kind is None:
        return "*"
    return dict(zip(structure.keys, map(_structure, structure.children_of(values)), strict=True))


def _in_order_of(like: Any, values: Any) -> Any:
    if isinstance(like, list | tuple):
        return list(map(_in_order_of, like, values))
    if (structure := nest.outermost_of(like)).kind is None:
        return values
    return _in_order_of(structure.children_of(like), structure.children_of(values))


def _require_alike(what: str, first: Any, second: Any) -> None:
    if (ours := _structure(first)) != (theirs := _structure(second)):
        raise InvalidArgumentError(f"{what} different structures: {ours} and {theirs}.")


def _truth(condition: Any) -> bool:
    if np.size(condition) != 1:
        raise InvalidArgumentError(
            f"A condition must be one boolean, but has the shape {np.shape(condition)}."
        )
    return bool(condition)
