"""Finds one Arrow type for two, and converts arrays to it without changing a value."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc
from pyarrow import types

from feedline.data.ragged import splits_of
from feedline.formats.arrow.columns import (
    Path,
    floats_of_decimals,
    is_list,
    leaf_dtype,
    list_items,
    plain_array,
    plain_type,
    require_distinct_names,
)

_UNITS = ["s", "ms", "us", "ns"]
_MAX_DIGITS, _INTEGER_DIGITS = 76, 20


class MismatchError(Exception):
    """The type at a path is `theirs`, and its values don't fit `ours`, which may be `None`."""

    def __init__(self, path: Path, ours: Any, theirs: Any):
        self.path, self.ours, self.theirs = path, ours, theirs
        self.name = ".".join(path)

    @property
    def cure(self) -> str:
        """A sentence for the error message: the argument with which both types can be read."""
        path, declaration = self.path, None
        if self.ours is None or types.is_null(self.ours):
            path, leaf = next(leaf_types(self.theirs, path), (path, pyarrow.null()))
            declaration = _declaration(leaf)
        elif not any(types.is_nested(plain_type(x)[0]) for x in (self.ours, self.theirs)):
            declaration = _declaration(
                _roomier(plain_type(self.ours)[0], plain_type(self.theirs)[0])
            )
        if declaration is None:
            return "Leave it out of columns=, or read these files as two datasets."
        return (
            f"Pass column_types={{{'.'.join(path)!r}: {declaration}}}, or leave it out of columns=."
        )


def common_type(ours: Any, theirs: Any, path: Path, declared: Collection[str] = ()) -> Any:
    """The type that holds the values of both. Leaves at `declared` paths may differ in any way."""
    if ours == theirs or types.is_null(theirs):
        return ours
    if types.is_null(ours):
        return theirs
    (first, shape), (second, other_shape) = plain_type(ours), plain_type(theirs)
    if types.is_struct(first) and types.is_struct(second):
        require_distinct_names(second)
        fields = {field.name: field.type for field in first}
        for x in second:
            known = fields.get(x.name, pyarrow.null())
            fields[x.name] = common_type(known, x.type, (*path, x.name), declared)
        return pyarrow.struct(fields)
    if is_list(first) and is_list(second) and _are_alike(shape, other_shape):
        items = common_type(first.value_type, second.value_type, path, declared)
        if types.is_map(ours) and types.is_map(theirs):
            return pyarrow.map_(items[0].type, items[1].type)
        if len(shape) > 1:
            return pyarrow.fixed_shape_tensor(items, shape)
        return pyarrow.list_(items, shape[0] if shape and shape == other_shape else -1)
    if not (types.is_nested(first) or types.is_nested(second)):
        if (found := _common_leaf(first, second)) is not None:
            return found
        if ".".join(path) in declared:
            return first
    raise MismatchError(path, ours, theirs)


def conformed(array: Any, kind: Any, path: Path, declared: Collection[str] = ()) -> Any:
    """The array as `kind`. Raises `MismatchError` if that would change or drop a value.

    A leaf at a `declared` path may be rounded to a float, or converted to or from text.
    """
    if array.type == kind:
        return array
    if has_no_values(array):
        return pyarrow.nulls(len(array), kind)
    if types.is_dictionary(kind):
        values = conformed(array, kind.value_type, path, declared)
        return _cast(values.dictionary_encode(), kind, path)
    theirs, array = array.type, plain_array(array)
    if not _are_alike(plain_type(kind)[1], plain_type(theirs)[1]):
        raise MismatchError(path, kind, theirs)
    if isinstance(kind, pyarrow.BaseExtensionType):
        return kind.wrap_array(conformed(array, kind.storage_type, path, declared))
    if types.is_struct(kind) and types.is_struct(array.type):
        return _conformed_struct(array, kind, path, declared)
    if is_list(plain_type(kind)[0]) and is_list(array.type):
        return _conformed_list(array, kind, path, declared)
    if types.is_nested(kind) or types.is_nested(array.type):
        raise MismatchError(path, kind, theirs)
    return _conformed_leaf(array, kind, path, is_declared=".".join(path) in declared)


def has_no_values(array: Any) -> bool:
    """Whether all is null or NaN. pandas gives such a column the type float, whatever it means."""
    if array.null_count == len(array):
        return True
    is_float = types.is_float64(array.type) or types.is_float32(array.type)
    return bool(is_float and pc.all(pc.is_nan(array)).as_py())


def leaf_types(kind: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    kind = plain_type(kind)[0]
    if types.is_struct(kind):
        for field in kind:
            yield from leaf_types(field.type, (*path, field.name))
    elif is_list(kind):
        yield from leaf_types(kind.value_type, path)
    else:
        yield path, kind


def _are_alike(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Lists of any lengths mix, but a tensor with several axes keeps its shape."""
    return shape == other or max(len(shape), len(other)) < 2


def _conformed_struct(array: Any, kind: Any, path: Path, declared: Collection[str]) -> Any:
    children = dict(zip(array.type.names, array.flatten(), strict=True))
    absent = pyarrow.nulls(len(array))
    arrays = [
        conformed(children.pop(x.name, absent), x.type, (*path, x.name), declared) for x in kind
    ]
    for name, child in children.items():
        if child.null_count < len(child):
            raise MismatchError((*path, name), None, child.type)
    return pyarrow.StructArray.from_arrays(arrays, fields=list(kind), mask=array.is_null())


def _conformed_list(array: Any, kind: Any, path: Path, declared: Collection[str]) -> Any:
    if types.is_fixed_size_list(kind):
        array = _cast(array, pyarrow.list_(array.type.value_type, kind.list_size), path, kind)
        items = conformed(list_items(array), kind.value_type, path, declared)
        return pyarrow.FixedSizeListArray.from_arrays(items, type=kind, mask=array.is_null())
    items = conformed(array.flatten(), plain_type(kind)[0].value_type, path, declared)
    splits, gaps = splits_of(pc.list_value_length(array).fill_null(0).to_numpy()), array.is_null()
    if types.is_map(kind):
        return pyarrow.MapArray.from_arrays(splits, *items.flatten(), kind, mask=gaps)
    lists = pyarrow.LargeListArray if types.is_large_list(kind) else pyarrow.ListArray
    return _cast(lists.from_arrays(splits, items, mask=gaps), kind, path)


def _conformed_leaf(array: Any, kind: Any, path: Path, *, is_declared: bool) -> Any:
    theirs = array.type
    if theirs == kind:
        return array
    if types.is_null(kind) or (not is_declared and _common_leaf(kind, theirs) is None):
        raise MismatchError(path, kind, theirs)
    try:
        if types.is_decimal(theirs) and types.is_floating(kind):  # As `Conversion` reads decimals.
            array = floats_of_decimals(array, may_round=is_declared)
        elif types.is_integer(theirs) and types.is_decimal(kind):
            array.cast(pyarrow.float64())  # Raises if reading the decimal would round it.
        cast = array.cast(kind)
        if is_declared and (types.is_floating(kind) or _sort(kind) == "bytes"):
            return cast
        if types.is_decimal(theirs) and types.is_integer(kind):
            return cast  # Arrow has checked the values, and has no cast back to few digits.
        back = cast.cast(array.type)
    except (ValueError, pyarrow.ArrowException):
        raise MismatchError(path, kind, theirs) from None
    if types.is_floating(array.type):
        before, after = (x.to_numpy(zero_copy_only=False) for x in (array, back))
        is_same = np.array_equal(before, after, equal_nan=True)
    else:
        is_same = back.equals(array)
    if not is_same:
        raise MismatchError(path, kind, theirs)
    return cast


def _cast(array: Any, kind: Any, path: Path, wanted: Any = None) -> Any:
    try:
        return array.cast(kind)
    except (ValueError, pyarrow.ArrowException):
        raise MismatchError(path, kind if wanted is None else wanted, array.type) from None


def _common_leaf(ours: Any, theirs: Any) -> Any | None:
    """The common type of two scalar types, or `None` if they hold different sorts of values.

    It may lack some extremes of either type, so `conformed` checks the values.
    """
    both, sort = (ours, theirs), _sort(ours)
    if ours == theirs:
        return ours
    if sort != _sort(theirs):
        return None
    if sort == "number":
        return _common_number(ours, theirs)
    if sort in ("text", "bytes"):
        return pyarrow.large_string() if sort == "text" else pyarrow.large_binary()
    unit = max((getattr(x, "unit", "s") for x in both), key=_UNITS.index)
    if sort == "instant":
        return pyarrow.timestamp(unit, ours.tz)
    if sort == "date":
        return pyarrow.date32() if all(map(types.is_date, both)) else pyarrow.timestamp(unit)
    if sort == "time":
        return ours if ours.unit == unit else theirs
    return pyarrow.duration(unit) if sort == "duration" else None


def _common_number(ours: Any, theirs: Any) -> Any:
    both = ours, theirs
    if not any(map(types.is_decimal, both)):
        dtype = np.result_type(*map(leaf_dtype, both))
        # NumPy mixes uint64 and signed integers as floats, which would round both.
        is_whole = dtype.kind == "f" and all(map(types.is_integer, both))
        return pyarrow.int64() if is_whole else pyarrow.from_numpy_dtype(dtype)
    scale = max(getattr(x, "scale", 0) for x in both)
    whole = max(x.precision - x.scale if types.is_decimal(x) else _INTEGER_DIGITS for x in both)
    if any(map(types.is_floating, both)) or whole + scale > _MAX_DIGITS:
        return pyarrow.float64()
    return (pyarrow.decimal128 if whole + scale <= 38 else pyarrow.decimal256)(whole + scale, scale)


def _sort(kind: Any) -> str:
    if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
        return "number"
    if types.is_timestamp(kind) or types.is_date(kind):
        # A time without a zone could be any of many instants.
        return "instant" if getattr(kind, "tz", None) else "date"
    if types.is_time(kind) or types.is_duration(kind):
        return "time" if types.is_time(kind) else "duration"
    return {str: "text", bytes: "bytes"}.get(leaf_dtype(kind), str(kind))


def _roomier(ours: Any, theirs: Any) -> Any:
    """The type to declare for a leaf whose values of the type `theirs` did not fit `ours`."""
    common, sorts = _common_leaf(ours, theirs), {_sort(ours), _sort(theirs)}
    if common is not None and common != ours:
        return common
    if sorts <= {"date", "instant"}:
        return theirs if len(sorts) == 1 and types.is_timestamp(theirs) else pyarrow.timestamp("us")
    if sorts == {"bool", "number"}:
        return theirs if types.is_boolean(ours) else ours
    if types.is_uint64(theirs) and types.is_integer(ours):
        return theirs
    return pyarrow.binary() if sorts == {"text", "bytes"} else pyarrow.string()


def _declaration(kind: Any) -> str:
    dtype = leaf_dtype(kind)
    if types.is_time(kind):  # It is read as a duration, to which Arrow has no cast.
        return "str"
    return dtype.__name__ if dtype in (str, bytes) else repr(np.dtype(dtype).name)
