"""Functions that are written once, for columns. A plain value is a column of one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from feedline.core import column, nest
from feedline.core.block import Columns, repeated
from feedline.core.column import Column
from feedline.core.elements import to_element
from feedline.core.errors import InvalidTypeError
from feedline.core.spec import TensorSpec, dtype_name
from feedline.core.text import Text
from feedline.tracing import library
from feedline.tracing.branches import PICK, several
from feedline.tracing.graph import emit
from feedline.tracing.ir import Kernel, Primitive, Type, Value, spec_of_type
from feedline.tracing.traced import is_traced, operand_of, wrap

F = TypeVar("F", bound=Callable[..., Any])


class Operation(ABC):
    """Its arguments other than leaves are fixed when it is made."""

    row_bytes = 0
    """The memory that it works in for each element, so that blocks can be cut to suit."""
    takes_uneven = False
    """Whether it takes leaves of differing shapes in one call."""

    @abstractmethod
    def types(self, *specs: TensorSpec) -> Any:
        """A nest with the `Type` of each result. It raises as `columns` would for such leaves."""

    @abstractmethod
    def columns(self, *leaves: Any) -> Any:
        """A nest with the column of each result, which shares no writable memory with another.

        An error need only make sense for one row.
        """

    def __call__(self, *leaves: Any) -> Any:
        if not is_traced(leaves):
            results, structure = nest.flatten(self.columns(*map(_column_of, leaves)))
            return next(Columns(structure, results, 1).elements())
        operands = list(map(operand_of, leaves))
        specs = (
            spec_of_type(x.type) if isinstance(x, Value) else column.spec(_column_of(x))
            for x in operands
        )
        # Each type is boxed, since a named tuple would pass for a nest.
        boxes, structure = nest.flatten(_boxed(self.types(*specs)))
        applied = emit(_APPLY[self.takes_uneven], *operands, operation=self)
        picks = (emit(PICK, applied, index=i, kind=x) for i, (x,) in enumerate(boxes))
        return structure.build(map(wrap, picks))


def traceable(function: F) -> F:
    """Lets pure functions call one of feedline's, which hands its leaves to an `Operation`."""
    library.allow(function)
    return function


def require_text(name: str, spec: TensorSpec, rank: int | None = None) -> tuple[int | None, ...]:
    """The shape of a leaf that has to be `bytes` or `str`."""
    shape = spec.shape or ()
    if not spec.is_text or spec.ragged_rank is not None:
        raise InvalidTypeError(f"{name} expected bytes or str, but got {dtype_name(spec.dtype)}.")
    if rank is not None and len(shape) != rank:
        wanted = "a vector of records" if rank else "one record"
        raise InvalidTypeError(f"{name} expected {wanted}, but got an array of shape {shape}.")
    return shape


def shaped_like(flat: Column, source: Text) -> Column:
    """A column with a result for each string of `source`, given the strings' own axes."""
    for axis in range(len(source.shape) - 1, 0, -1):
        flat = column.grouped(flat, int(np.prod(source.shape[:axis])), source.shape[axis])
    return flat


def _column_of(leaf: Any) -> Any:
    if isinstance(leaf, bytearray | memoryview):
        leaf = bytes(leaf)
    leaf = to_element(leaf)
    if isinstance(leaf, np.ndarray) and leaf.dtype == object and not leaf.size:
        return Text.of(leaf[None], bytes)
    if leaf is None or isinstance(leaf, str | bytes | np.ndarray | np.generic):
        return repeated(np.zeros(0) if leaf is None else leaf, 1)
    raise InvalidTypeError(f"Expected numbers or text, but got a {type(leaf).__name__}.")


def _boxed(types: Any) -> Any:
    if isinstance(types, Type):
        return [types]
    if isinstance(types, dict):
        return {key: _boxed(item) for key, item in types.items()}
    return tuple(map(_boxed, types))


def _lower_apply(result: Type, *operands: Any, operation: Operation) -> Kernel:
    constants = [None if isinstance(x, Value) else _column_of(x) for x in operands]

    def kernel(*leaves: Any) -> Sequence[Column]:
        rows = np.zeros(len(leaves[[x is None for x in constants].index(True)]), np.int64)
        pairs = zip(leaves, constants, strict=True)
        columns = (leaf if x is None else column.take(x, rows) for leaf, x in pairs)
        return nest.flatten(operation.columns(*columns))[0]

    return kernel


def _infer_apply(*operands: Any, operation: Operation) -> Type:
    return several(operation.row_bytes)


_APPLY = [Primitive("apply", _infer_apply, _lower_apply, takes_uneven=x) for x in (False, True)]
