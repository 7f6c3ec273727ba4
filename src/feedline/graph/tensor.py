"""Tensors: the results of steps, which NumPy's functions and operators combine."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline.base.arguments import require_callable
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.column import borrow
from feedline.data.components import name_of
from feedline.data.elements import to_arrays
from feedline.data.signature import Signature
from feedline.data.spec import Shape, Spec, TensorSpec, dtype_name
from feedline.graph.arguments import Template, leaves_of, rebuilt, replaced, symbolic_in
from feedline.graph.building import Graph, Operation, Symbolic, graph_for, open_session
from feedline.graph.inference import TensorType, inferred, types_of
from feedline.graph.steps import Step
from feedline.tracing.inspection.bytecode import unpacked_count

_WRITERS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)


def _method(function: Any) -> Callable[..., Any]:
    def method(self: Tensor, *arguments: Any, **options: Any) -> Any:
        return applied(function, self, *arguments, **options)

    method.__doc__ = f"The tensor of `{function.__name__}`, applied to this one."
    return method


def _reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: applied(function, other, self)


class Tensor(Symbolic):
    """A value that `Session.run` computes. NumPy's functions and operators build new tensors.

    It has a `name` and a `graph`. Get one from `placeholder`, `constant` or `get_next()`.
    """

    def __init__(self, graph: Graph, name: str, step: Step, kind: TensorType):
        self.graph, self.name, self._own, self._type = graph, name, step, kind

    @property
    def shape(self) -> Shape | None:
        """The size of each axis. `None` is a size, or a whole shape, that is not known."""
        return None if self._type.spec is None else self._type.spec.shape

    @property
    def dtype(self) -> Any:
        """The dtype, or `None` if it is not known."""
        return self._type.spec and self._type.spec.dtype

    @property
    def ndim(self) -> int | None:
        """The number of axes, or `None` if it is not known."""
        return None if self.shape is None else len(self.shape)

    @property
    def size(self) -> Any:
        """A tensor that holds the number of items."""
        return applied(np.size, self)

    @property
    def T(self) -> Any:
        """A tensor with the axes reversed."""
        return np.transpose(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Its value, from a run of `session` or else of the one that is open."""
        return (session or open_session(self.graph)).run(self, feed_dict)

    def astype(self, dtype: Any) -> Any:
        """A tensor with the same values, cast to `dtype`."""
        result = applied(_cast, self, dtype)
        if isinstance(result, Tensor) and result.dtype is None:
            result._type = TensorType(TensorSpec(None, dtype))
        return result

    def reshape(self, *shape: Any) -> Any:
        """A tensor with the same items in another shape."""
        return np.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Any:
        """A tensor with the axes in the order given, or else reversed."""
        return np.transpose(self, (axes[0] if len(axes) == 1 else axes) or None)

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argsort = _method(np.argsort)
    clip = _method(np.clip)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    dot = _method(np.dot)
    flatten = _method(np.ravel)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    var = _method(np.var)

    __add__, __radd__ = _method(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _method(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _method(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _method(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _method(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _method(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _method(operator.pow), _reflected(operator.pow)
    __matmul__, __rmatmul__ = _method(operator.matmul), _reflected(operator.matmul)
    __and__, __rand__ = _method(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _method(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _method(operator.xor), _reflected(operator.xor)
    __lshift__, __rlshift__ = _method(operator.lshift), _reflected(operator.lshift)
    __rshift__, __rrshift__ = _method(operator.rshift), _reflected(operator.rshift)
    __eq__ = _method(operator.eq)
    __ne__ = _method(operator.ne)
    __lt__ = _method(operator.lt)
    __le__ = _method(operator.le)
    __gt__ = _method(operator.gt)
    __ge__ = _method(operator.ge)
    __neg__ = _method(operator.neg)
    __pos__ = _method(operator.pos)
    __abs__ = _method(operator.abs)
    __invert__ = _method(operator.invert)

    def __getitem__(self, key: Any) -> Any:
        return applied(operator.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        _refuse_change(self)

    def __len__(self) -> int:
        if not self.shape or self.shape[0] is None:
            raise InvalidTypeError(
                f"The length of {self!r} is not known before it runs. "
                "For a tensor that holds it, use fl.graph.call(len, tensor)."
            )
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        if not (self.shape and self.shape[0]) and (count := unpacked_count(sys._getframe(1))):
            checked = applied(_of_length, self, count)
            return (checked[index] for index in range(count))
        return map(self.__getitem__, range(len(self)))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if "out" in options or method == "at":
            _refuse_change(self)
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        return applied(function, *inputs, **options)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if options.get("out") is not None or function in _WRITERS:
            _refuse_change(self)
        return applied(function, *arguments, **options)

    def __bool__(self) -> NoReturn:
        raise InvalidTypeError(
            f"{self!r} has no value until it is run, so `if`, `while`, `and`, `or` and `not` can't "
            "take it. Use fl.graph.cond or while_loop, `&`, `|` or `~`, or Session.run it first."
        )

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise InvalidTypeError(
            f"{self!r} has no value until it is run. Use Session.run, np.stack to join tensors, "
            "np.take to index an array with it, or fl.graph.call to hand it to any function."
        )

    __int__ = __float__ = __index__ = __array__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        dtype = dtype_name(self.dtype)
        return f"<{type(self).__name__} {self.name!r} shape={self.shape} dtype={dtype}>"


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor whose value comes from the `feed_dict` of each run that needs it.

    >>> from feedline.graph import Session
    >>> with Session() as session:
    ...     x = placeholder("int64", [None])
    ...     session.run(x.sum(), {x: [1, 2]})
    np.int64(3)
    """
    graph = graph_for(())
    sizes = None if shape is None else [None if size == -1 else size for size in shape]
    with graph._at_top():
        operation = graph._add(name or "Placeholder", None)
    return tensors_of(operation, TensorType(TensorSpec(sizes, dtype)))  # type: ignore[no-any-return]


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    """A tensor that holds a copy of a value. A number fills a `shape`."""
    if shape is not None:
        value = np.reshape(value, shape) if np.ndim(value) else np.full(shape, value)
    if dtype is not None:
        value = Signature(TensorSpec(None, dtype)).conform(value)
    return holding(graph_for(()), frozen(value), name or "Const")


def call(
    fn: Callable[..., Any], *tensors: Any, output_signature: Spec = None, name: str | None = None
) -> Any:
    """Call any function on the values of some tensors, in each run that needs its result.

    The result is one tensor of unknown dtype and shape, unless `output_signature` declares it.
    """
    require_callable("fn", fn)
    convert = _result if output_signature is None else Signature(output_signature).conform

    def calling(fn: Callable[..., Any], *arguments: Any) -> Any:
        return convert(fn(*arguments))

    def find(leaf: Any) -> Symbolic | None:
        """A variable that `fn` captures is not replaced by its value, so `fn` can assign to it."""
        is_live = isinstance(leaf, Symbolic) and leaf._is_variable and id(leaf) not in given
        return None if is_live else symbolic_in(leaf)

    given = set(map(id, leaves_of(tensors)))
    types = TensorType() if output_signature is None else types_of(output_signature)
    return deferred(name or name_of(fn).strip("<>"), calling, Template((fn, *tensors), find), types)


def deferred(name: str, function: Callable[..., Any], arguments: Template, types: Any) -> Any:
    """Add a step that calls user code, and return its tensors. Shared arrays are copied first."""
    graph, filled = graph_for(arguments.holes), arguments.filled

    def compute(*values: Any) -> Any:
        return function(*filled([to_arrays(x) for x in values]))

    return tensors_of(graph._add(name, compute, list(map(graph._step_of, arguments.holes))), types)


def applied(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    """Add a step that calls a NumPy function on tensors and constants, and return its tensors."""
    template = Template(replaced((arguments, options), _snapshot))
    holes: Any = template.holes

    def compute(values: Sequence[Any]) -> Any:
        given, named = template.filled(values)
        result = function(*given, **named)
        return np.bool_(result) if type(result) is bool else result  # `~True` is -2.

    if all(hole._live_value() is not None for hole in holes):
        return compute([hole._live_value() for hole in holes])
    graph = graph_for(holes)
    if others := [hole for hole in holes if not isinstance(hole, Tensor)]:
        raise InvalidTypeError(f"Expected tensors to compute with, but got {others[0]!r}.")
    steps = list(map(graph._step_of, holes))
    operation = graph._add(name_of(function).strip("_"), lambda *values: compute(values), steps)
    return tensors_of(operation, inferred(compute, [hole._type for hole in holes]))


def tensors_of(operation: Operation, types: Any) -> Any:
    """A tensor for each `TensorType` in `types`, a nest that describes the operation's result."""
    graph, tensors = operation.graph, []
    for index, (kind, route) in enumerate(zip(leaves_of(types), _routes(types), strict=True)):
        name, step = f"{operation.name}:{index}", operation._step()
        if route:
            step = graph._add(f"{operation.name}/{index}", _picker(route), [step])._step()
        tensors.append(kind and Tensor(graph, name, step, kind))
        if kind:
            graph._register(tensors[-1])
    return rebuilt(types, tensors)


def holding(graph: Graph, value: Any, name: str = "Const") -> Tensor:
    return tensors_of(graph._add(name, lambda: value), TensorType.of(value))  # type: ignore[no-any-return]


def frozen(value: Any) -> Any:
    """A read-only copy of a value, which is safe to keep from run to run."""
    value = to_arrays(value)
    if nest.container_kind(type(value)):
        raise InvalidTypeError(f"Expected one array or number, but got {value!r:.80}. Use a list.")
    return borrow(value) if isinstance(value, np.ndarray) else value


def _routes(types: Any) -> list[tuple[Any, ...]]:
    """The getters that lead to each leaf."""
    if type(types) is list:
        types = tuple(types)
    if (structure := nest.outermost_of(types)).kind is None:
        return [()]
    getters = (nest.getter(structure.kind, key) for key in structure.keys)
    return [(get, *rest) for get in getters for rest in _routes(get(types))]


def _picker(route: tuple[Any, ...]) -> Any:
    if len(route) == 1:
        return route[0]
    return lambda result: functools.reduce(lambda part, get: get(part), route, result)


def _result(value: Any) -> Any:
    """A user function's result, with arrays copied since the function may still hold them."""
    return replaced(value, to_arrays)


def _snapshot(leaf: Any) -> Any:
    return borrow(leaf.copy()) if isinstance(leaf, np.ndarray) and leaf.flags.writeable else leaf


def _cast(value: Any, dtype: Any) -> Any:
    return value.astype(dtype) if hasattr(value, "astype") else np.asarray(value, dtype)[()]


def _of_length(value: Any, count: int) -> Any:
    if isinstance(length := len(value), int) and length != count:
        raise InvalidArgumentError(f"Expected {count} values to unpack, but got {length}.")
    return value


def _refuse_change(tensor: Tensor) -> NoReturn:
    raise InvalidTypeError(
        f"{tensor!r} can't be changed in place, or written into an array. Build a new tensor, or "
        "assign to a Variable."
    )
