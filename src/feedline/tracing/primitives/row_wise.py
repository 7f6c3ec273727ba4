"""Whether a function of batches treats each row alone, so that it can be run on a part of one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from feedline.tracing.ir.operations import operation_of
from feedline.tracing.ir.program import Primitive, Program, Value, values_among
from feedline.tracing.primitives.arranging import CONCATENATE, REARRANGE, RESHAPE, STACK, order_of
from feedline.tracing.primitives.branches import PICK
from feedline.tracing.primitives.comparisons import COMPARE_TEXT
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE, RETYPE
from feedline.tracing.primitives.indexing import LENGTH, SLICE, TAKE
from feedline.tracing.primitives.reductions import REDUCE, SUM
from feedline.tracing.primitives.slots import OperandSlot

_MOVING_AXES = (np.transpose, np.swapaxes, np.moveaxis, np.expand_dims, np.squeeze, np.flip)


def is_row_by_row(program: Program) -> bool:
    """Whether a program, traced with an unknown batch size, never mixes the rows of a batch."""
    batches = {value for value in program.inputs if value is not None and value.type.rank}
    for step in filter(lambda step: not _is_batch_size(step), program.steps):
        operands = step.operands[:1] if step.primitive is RESHAPE else step.operands
        if not (batches.issuperset(values_among(operands)) and _keeps_rows(step)):
            return False
        batches.add(step)
    return all(x is None or (isinstance(x, Value) and x in batches) for x in program.outputs)


def _is_batch_size(value: Value) -> bool:
    return value.primitive is LENGTH and dict(value.parameters)["axis"] == 0


def _keeps_rows(step: Value) -> bool:
    if (operation := operation_of(step)) is not None:
        return operation.is_row_by_row
    parameters = dict(step.parameters)
    rule = _RULES.get(step.primitive)
    return rule is not None and step.type.rank > 0 and rule(step, *step.operands, **parameters)


def _broadcasts_within_rows(step: Value, *operands: Any, **_: Any) -> bool:
    rank = step.type.rank
    return all(
        x.type.rank == rank if isinstance(x, Value) else np.ndim(x) < rank or len(x) == 1
        for x in operands
    )


def _takes(step: Value, source: Any, indices: Any, *, axis: int) -> bool:
    if isinstance(source, Value):
        return axis > 0 and not isinstance(indices, Value)
    return axis == 0


def _reduces(step: Value, source: Value, *, axis: Any = None, **_: Any) -> bool:
    return axis is not None and 0 not in normalize_axis_tuple(axis, source.type.rank)


def _joins(step: Value, *parts: Any, axis: int) -> bool:
    return axis % step.type.rank > 0 and all(isinstance(part, Value) for part in parts)


def _reshapes(step: Value, source: Value, *sizes: Value, shape: tuple[Any, ...]) -> bool:
    if sizes:
        return len(sizes) == 1 and shape[0] == OperandSlot(0) and _is_batch_size(sizes[0])
    row: Any = source.type.shape[1:]
    return shape[0] == -1 and None not in row and math.prod(row) == math.prod(shape[1:])


def _rearranges(step: Value, source: Value, *sizes: Value, function: Any, settings: Any) -> bool:
    if sizes or function not in _MOVING_AXES:
        return False
    rows = 3
    order = order_of(function, [rows, *(min(n or 2, 2) for n in source.type.shape[1:])], settings)
    return len(order) == rows and all(
        (row // (order.size // rows) == index).all() for index, row in enumerate(order)
    )


_RULES: dict[Primitive | None, Callable[..., bool]] = {
    **dict.fromkeys((CAST, RETYPE, PICK, SUM), lambda *_, **__: True),
    **dict.fromkeys((ELEMENTWISE, COMPARE_TEXT), _broadcasts_within_rows),
    **dict.fromkeys((STACK, CONCATENATE), _joins),
    SLICE: lambda step, source, *sizes, key, **_: not sizes and key[0] == slice(None),
    TAKE: _takes,
    REDUCE: _reduces,
    RESHAPE: _reshapes,
    REARRANGE: _rearranges,
}
