"""Base classes for functions written once, on columns. A plain value is a one-row column."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column, nest
from feedline.data.block import Columns, map_arrays, repeated, sliceable
from feedline.data.column import Column
from feedline.data.columnar import to_column
from feedline.data.elements import Array, to_arrays
from feedline.data.ragged import Ragged
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec, dtype_name
from feedline.data.text import Text
from feedline.engine.mode import MODE
from feedline.tracing.ir.builder import emit
from feedline.tracing.ir.operations import Operation
from feedline.tracing.ir.program import Kernel, Primitive, Type, Value, spec_of_type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.primitives.branches import PICK, Raises, several
from feedline.tracing.rules import library, numpy_rules
from feedline.tracing.tracers.base import is_traced, operand_of, wrap

F = TypeVar("F", bound=Callable[..., Any])


class ColumnOperation(Operation, ABC):
    """A function of traced or plain leaves. Its other arguments go to the constructor."""

    row_bytes = 0
    """The working memory needed per element, which limits the size of blocks."""
    takes_uneven = False
    """Whether `columns` accepts rows of differing shapes in one call."""
    takes_text = False
    """Whether its leaves are text, so that `[]` is an empty vector of that."""

    @abstractmethod
    def types(self, *specs: TensorSpec) -> Any:
        """A nest with the `Type` of each result. Raises for specs that `columns` would reject."""

    @abstractmethod
    def columns(self, *leaves: Any) -> Any:
        """A nest with a column for each result. No two columns may share writable memory.

        An error message may assume one row, since a block that fails is retried in halves.
        """

    def __call__(self, *leaves: Any) -> Any:
        if not is_traced(leaves):
            if self.takes_text:
                leaves = tuple(
                    np.zeros(0, object) if type(x) is list and not x else x for x in leaves
                )
            results, structure = nest.flatten(self.columns(*map(_column_of, leaves)))
            return next(Columns(structure, results, 1).elements())
        operands = list(map(operand_of, leaves))
        specs = (
            spec_of_type(x.type) if isinstance(x, Value) else column.spec(_column_of(x))
            for x in operands
        )
        # A `Type` is a named tuple, so it is wrapped in a list to make `nest` treat it as a leaf.
        boxes, structure = nest.flatten(_boxed(self.types(*specs)))
        ranks = tuple(kind.rank for (kind,) in boxes)
        applied = emit(_APPLY[self.takes_uneven], *operands, operation=self, ranks=ranks)
        picks = (emit(PICK, applied, index=i, kind=x) for i, (x,) in enumerate(boxes))
        return structure.build(map(wrap, picks))


class PerValueOperation(ColumnOperation):
    """An operation on each number or string of a single leaf, which may be ragged."""

    takes_uneven = is_row_by_row = True

    @abstractmethod
    def value_type(self, dtype: Any) -> Type:
        """The type of one value's result."""

    @abstractmethod
    def of_values(self, values: Any) -> Column:
        """The results for a column of scalars."""

    def types(self, *specs: TensorSpec) -> Any:
        (spec,) = specs
        shape, each = spec.shape or (), self.value_type(spec.dtype)
        rank = spec.ragged_rank if each.ragged_rank is None else len(shape)
        return Type.of((*shape, *each.shape), each.dtype)._replace(ragged_rank=rank)

    def columns(self, *leaves: Any) -> Any:
        (source,) = leaves
        if isinstance(source, RaggedColumn):
            return RaggedColumn(self.columns(source.values), source.splits, source.size)
        if isinstance(source, Uneven):
            arrays = (to_column(source.array(row)[None]) for row in range(len(source)))
            return Uneven([next(iter(column.leaves(self.columns(x)))) for x in arrays])
        flat = Text(source.values, source.dtype) if isinstance(source, Text) else source.reshape(-1)
        return shaped_like(self.of_values(flat), source)


def as_array(leaf: Any, dtype: Any = None) -> Any:
    """As `np.asarray`, for a function whose NumPy code is traced as it stands."""
    convert = numpy_rules.RULES[np.asarray] if is_traced(leaf) else np.asarray
    return convert(leaf, dtype)


def require(condition: Any, problem: str, *values: Any) -> None:
    """Raise `InvalidArgumentError` unless all of `condition`, which may be traced, is true.

    `values` fill the braces in the message `problem`.
    """
    if condition is not True and condition is not np.True_ and not np.all(condition):
        raise Raises if is_traced(condition) else InvalidArgumentError(problem.format(*values))


def traceable(function: F) -> F:
    """Add a feedline function to the tracer's allow-list. The function must accept tracers."""
    library.allow(function)
    return function


def require_text(name: str, spec: TensorSpec, rank: int | None = None) -> tuple[int | None, ...]:
    """A leaf's shape. Raises `InvalidTypeError` unless it is text, of `rank` if that is given."""
    shape = spec.shape or ()
    if not spec.is_text or spec.ragged_rank is not None:
        raise InvalidTypeError(f"{name} expected bytes or str, but got {dtype_name(spec.dtype)}.")
    if rank is not None and len(shape) != rank:
        wanted = "a vector of records" if rank else "one record"
        raise InvalidTypeError(f"{name} expected {wanted}, but got an array of shape {shape}.")
    return shape


def require_file(spec: TensorSpec) -> None:
    if spec.dtype is not bytes or spec.shape:
        hint = " To decode the file at a path, pass it through fl.io.read_file first."
        raise InvalidTypeError(
            f"Expected the bytes of one file, but got {dtype_name(spec.dtype)} of shape "
            f"{spec.shape}.{hint * (spec.dtype is str)}"
        )


def require_integers(name: str, dtype: Any) -> None:
    if isinstance(dtype, type) or dtype.kind not in "iu":
        raise InvalidTypeError(f"{name} expected integers, but got {dtype_name(dtype)}.")


def shaped_like(flat: Column, source: Text | Array) -> Column:
    """Reshape `flat`, which has one result for each item of `source`, to the shape of `source`."""
    for axis in range(len(source.shape) - 1, 0, -1):
        flat = column.grouped(flat, int(np.prod(source.shape[:axis])), source.shape[axis])
    return flat


def _column_of(leaf: Any) -> Any:
    if isinstance(leaf, bytearray | memoryview):
        leaf = bytes(leaf)
    leaf = to_arrays(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype == object and not leaf.size:
        return Text.of(leaf[None], bytes)
    if isinstance(leaf, Ragged):
        return column.grouped(map_arrays(_values_of, sliceable(leaf)), 1, len(leaf))
    if leaf is None or isinstance(leaf, str | bytes | np.ndarray | np.generic):
        return repeated(np.zeros(0) if leaf is None else leaf, 1)
    hint = "" if MODE.graph is None else " In graph mode, use it in a map or in fl.graph.call."
    raise InvalidTypeError(f"Expected numbers or text, but got a {type(leaf).__name__}.{hint}")


def _values_of(array: Array) -> Column:
    return Text.of(array, bytes) if array.dtype == object and not array.size else to_column(array)


def _boxed(types: Any) -> Any:
    if isinstance(types, Type):
        return [types]
    if isinstance(types, dict):
        return {key: _boxed(item) for key, item in types.items()}
    return tuple(map(_boxed, types))


def _lower_apply(result: Type, *operands: Any, operation: ColumnOperation, ranks: Any) -> Kernel:
    constants = [None if isinstance(x, Value) else _column_of(x) for x in operands]

    def kernel(*leaves: Any) -> Sequence[Column]:
        rows = np.zeros(len(leaves[[x is None for x in constants].index(True)]), np.int64)
        pairs = zip(leaves, constants, strict=True)
        columns = (leaf if x is None else column.take(x, rows) for leaf, x in pairs)
        results = nest.flatten(operation.columns(*columns))[0]
        for values, rank in zip(results, ranks, strict=True):
            if isinstance(values, Uneven) and values.shapes.shape[1] != rank:
                raise TypeError  # A GIF has an extra axis. Fall back to the user's function.
        return results

    return kernel


def _infer_apply(*operands: Any, operation: ColumnOperation, ranks: Any) -> Type:
    return several(operation.row_bytes)


_APPLY = [Primitive("apply", _infer_apply, _lower_apply, takes_uneven=x) for x in (False, True)]
