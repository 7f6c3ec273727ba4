"""The primitive that calls one of Python's own functions on each row's values.

It is exact by construction, and so serves string methods and look-ups. The loop over the rows runs
in C, and values that repeat a lot are worked on once. A shortcut may do the whole column instead.
"""

import contextlib
import itertools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column
from feedline.data.components import name_of
from feedline.data.elements import Array, object_array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text, distinct_strings, repeats_a_lot, to_buffers
from feedline.tracing.ir.program import (
    Form,
    Kernel,
    Primitive,
    Type,
    UntraceableError,
    Value,
    type_of,
)
from feedline.tracing.primitives.arrow_shortcuts import bytes_and_offsets, join_parts, shortcut
from feedline.tracing.primitives.byte_tables import character_edit
from feedline.tracing.primitives.characters import Characters

_WORD_BYTES, _MANY_WORDS = 16, 512
"""A column of at least `_MANY_WORDS` strings of this mean size is taken to be words that repeat."""


def _infer(*operands: Any, function: Callable[..., Any], kind: Type, **_: Any) -> Type:
    if any(isinstance(x, Value) and x.type.rank and x.type.form is not Form.LIST for x in operands):
        raise UntraceableError(f"it passes an array to {name_of(function)}")
    return kind


def _lower(result: Type, *operands: Any, function: Callable[..., Any], **_: Any) -> Kernel:
    traced = [i for i, operand in enumerate(operands) if isinstance(operand, Value)]
    is_sure = hasattr(function, "__objclass__") or function in (len, ord, join_parts)
    has_text = any(operands[i].type.is_text for i in traced)
    edit = character_edit(function, *operands)

    def row_by_row(*arguments: Any) -> Column:
        rows = (
            _objects(x, operands[i].type) if i in traced else itertools.repeat(x)
            for i, x in enumerate(arguments)
        )
        if edit is not None:
            results = edit(list(rows)[traced[0]])
        elif function is join_parts and traced[0]:
            results = list(map(arguments[0].join, zip(*list(rows)[1:], strict=False)))
        else:
            results = list(map(function, *rows))
        return _column(results, result, is_sure=is_sure)

    if function is list and operands[0].type == Type.python(str):
        return lambda strings: Characters.of_strings(strings.objects().tolist())
    power = _power_of_columns(result, *operands) if function is operator.pow else None

    def kernel(*arguments: Any) -> Column:
        if power is not None:
            with contextlib.suppress(FloatingPointError), np.errstate(all="raise"):
                return power(*arguments, dtype=result.dtype)  # type: ignore[no-any-return]
        if has_text and (quick := shortcut(function, *arguments)) is not None:
            return quick
        if len(traced) == 1 and (found := _distinct(arguments[traced[0]])) is not None:
            given = (found[0] if i in traced else x for i, x in enumerate(arguments))
            return column.take(row_by_row(*given), found[1])
        return row_by_row(*arguments)

    return kernel


def _power_of_columns(result: Type, base: Any, exponent: Any) -> np.ufunc | None:
    """The ufunc that gives the bits of `base ** exponent`, if there is one.

    Python and NumPy's floats call the C library's `pow`, as `np.float_power` does. `np.power` has
    vector code that rounds differently, and NumPy's integers hand a Python float on to that.
    """
    kinds = [type_of(base), type_of(exponent)]
    if result.dtype != np.float64 or "f" not in (kinds[0].kind, kinds[1].kind):
        return None
    if all(kind.form is Form.PYTHON or kind.dtype == np.float64 for kind in kinds):
        return np.float_power
    return np.power if kinds[0].kind in "iu" and type(exponent) is float else None


def _distinct(source: Any) -> tuple[Column, Array] | None:
    """A column's distinct values and each row's index into them, if the values repeat a lot."""
    if isinstance(source, Characters):
        return source.distinct()
    is_arrow_vector = isinstance(source, Text) and not source.shape[1:] and source.is_arrow
    if is_arrow_vector and (_are_words(source.values) or repeats_a_lot(source.values)):
        strings, indices = distinct_strings(source.values)
        return Text(strings, source.dtype), indices
    return column.few_integers(source) if isinstance(source, np.ndarray) else None


def _are_words(strings: Any) -> bool:
    if len(strings) < _MANY_WORDS:
        return False
    splits = to_buffers(strings)[1]
    return bool(splits[-1] - splits[0] <= _WORD_BYTES * len(strings))


def _objects(source: Any, kind: Type) -> Iterable[Any]:
    if isinstance(source, RaggedColumn):
        return source.stacked().to_list()
    array = source.objects() if isinstance(source, Text) else source
    return array if kind.form is Form.SCALAR else array.tolist()


def _column(results: list[Any], kind: Type, *, is_sure: bool) -> Column:
    """The results as a column. Unless `is_sure`, a result of another type is a `TypeError`."""
    if kind.is_list:
        items = list(itertools.chain.from_iterable(results))
        values = _column(items, kind.item, is_sure=is_sure)
        if kind.shape[0] is not None:
            return column.grouped(values, len(results), kind.shape[0])
        return RaggedColumn(values, splits_of(np.fromiter(map(len, results), np.int64)))
    if not (is_sure or {type(kind.example())}.issuperset(map(type, results))):
        raise TypeError
    if kind.is_text:
        return Text(object_array(results), kind.dtype)
    return np.fromiter(results, kind.dtype, len(results))


def _lower_from_bytes(result: Type, operand: Value, **_: Any) -> Kernel:
    def kernel(source: Text) -> Column:
        if source.is_arrow:
            data, splits = bytes_and_offsets(source.values)
        else:
            strings = source.values.tolist()
            data = np.frombuffer(b"".join(strings), np.uint8)
            splits = splits_of(np.fromiter(map(len, strings), np.int64))
        if (splits % result.dtype.itemsize).any():
            raise ValueError
        numbers = np.require(data.view(result.dtype), requirements="A")
        return RaggedColumn(numbers, splits // result.dtype.itemsize)

    return kernel


FROM_BYTES = Primitive(
    "from bytes", lambda operand, dtype: Type.of([None], dtype), _lower_from_bytes
)
"""`np.frombuffer`."""
CALL = Primitive(
    "call", _infer, _lower, takes_uneven=True, leaves_trace=lambda *_, varies, **__: varies
)
"""`kind` is the result type of `function`. With `varies`, some rows may give another type."""
