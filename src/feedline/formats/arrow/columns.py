"""Converts Arrow's types to specs, and its arrays to columns.

Structs become dicts, and lists become arrays. A null is NaN in numbers, NaT in dates, and empty in
text and lists. Integers with nulls become floats. A list of structs is an exception to all of that:
it stays a list of dicts, which hold Python's values and `None` for nulls.
"""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
import pyarrow
import pyarrow.compute as pc
from pyarrow import types

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column, nest
from feedline.data.arrow_strings import arrow_type
from feedline.data.block import Columns
from feedline.data.column import Column
from feedline.data.elements import Array, object_array
from feedline.data.object_column import OBJECT, ObjectColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import Spec, TensorSpec, map_specs
from feedline.data.text import Text

Path = tuple[str, ...]
"""The names of the fields that lead to a leaf."""

_TEXT = (types.is_string, types.is_large_string, types.is_string_view)
_BYTES = (types.is_binary, types.is_large_binary, types.is_binary_view, types.is_fixed_size_binary)
_LISTS = (types.is_list, types.is_large_list, types.is_list_view, types.is_large_list_view)

# Arrow's own `to_pandas_dtype` needs pandas, in some of the versions that we support.
_NUMBERS = {
    pyarrow.from_numpy_dtype(dtype): dtype.type
    for dtype in map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split())
}


@dataclass(frozen=True)
class Conversion:
    """How the arrays of one Arrow type become elements."""

    kind: Any
    gappy: Set[Path]
    """The leaves that have nulls anywhere in the data, so that a dtype never changes midway."""
    objects: Set[Path] | None = None
    """The leaves that stay Python's values, since an array would change them."""

    @cached_property
    def spec(self) -> dict[str, Spec]:
        return cast("dict[str, Spec]", self._spec(self.kind, ()))

    @cached_property
    def leaves(self) -> dict[tuple[Any, ...], TensorSpec]:
        """Each leaf's spec by its path, in the order of `structure`."""
        return dict(zip(self.structure.routes(), nest.flatten(self.spec)[0], strict=True))

    @cached_property
    def structure(self) -> nest.Structure:
        return nest.structure_of(self.spec)

    def block(self, array: Any) -> Columns:
        columns, structure = nest.flatten(self.columns(array))
        return Columns(structure, columns, len(array))

    def _spec(self, kind: Any, path: Path) -> Spec:
        order = getattr(kind, "permutation", None) or []
        if order != sorted(order):
            raise InvalidTypeError(f"The column {'.'.join(path)!r} has its axes out of order.")
        if path in (self.objects or ()) or is_list_of_structs(kind):
            return OBJECT
        kind, shape = plain_type(kind)
        if types.is_struct(kind):
            require_distinct_names(kind)
            return {field.name: self._spec(field.type, (*path, field.name)) for field in kind}
        if not is_list(kind):
            return TensorSpec((), self.dtype(kind, path))

        def listed(item: TensorSpec) -> TensorSpec:
            inner = None if item.ragged_rank is None else item.ragged_rank + 1
            rank = inner if shape else inner or 0
            axes = (*(shape or [None]), *(item.shape or ()))
            return TensorSpec(axes, item.dtype, ragged_rank=rank)

        return map_specs(listed, self._spec(kind.value_type, path))

    def dtype(self, kind: Any, path: Path) -> Any:
        if any(test(kind) for test in _TEXT):
            return str
        if any(test(kind) for test in _BYTES):
            return bytes
        if kind in _NUMBERS:
            widens = path in self.gappy and not types.is_floating(kind)
            return np.float64 if widens else _NUMBERS[kind]
        if types.is_null(kind) or types.is_decimal(kind):
            return np.float64
        if types.is_date(kind):
            return "M8[D]"
        if types.is_timestamp(kind) or types.is_duration(kind) or types.is_time(kind):
            return f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]"
        raise InvalidTypeError(f"The column {'.'.join(path)!r} holds {kind}, which no array can.")

    def stored_dtype(self, field: Any) -> np.dtype[Any] | None:
        """The dtype of a column of numbers that are read just as Arrow holds them, or `None`."""
        if not (types.is_integer(field.type) or types.is_floating(field.type)):
            return None
        dtype = np.dtype(_NUMBERS[field.type])
        return dtype if self.leaves[field.name,].dtype == dtype else None

    def columns(self, array: Any, path: Path = ()) -> Any:
        """The array as a nest with a column for each leaf."""
        if path in (self.objects or ()) or is_list_of_structs(array.type):
            return _objects(array, path)
        shape, array = plain_type(array.type)[1], plain_array(array)
        if types.is_struct(array.type):
            pairs = zip(array.type, array.flatten(), strict=True)
            return {field.name: self.columns(x, (*path, field.name)) for field, x in pairs}
        if not is_list(array.type):
            return self._leaves(array, path)

        def fixed(items: Column) -> Column:
            for axis in reversed(range(len(shape))):
                items = column.grouped(items, len(array) * int(np.prod(shape[:axis])), shape[axis])
            return items

        items = self.columns(list_items(array), path)
        if shape:
            return nest.map_leaves(fixed, items)
        splits = splits_of(pc.list_value_length(array).fill_null(0).to_numpy())
        return nest.map_leaves(lambda values: RaggedColumn(values, splits), items)

    def _leaves(self, array: Any, path: Path) -> Column:
        dtype, kind = self.dtype(array.type, path), array.type
        if dtype is str or dtype is bytes:
            large = array.cast(arrow_type(dtype))
            return Text(large.fill_null(dtype()) if large.null_count else large, dtype)
        if array.null_count and np.dtype(dtype).kind in "iub":
            raise InvalidArgumentError(
                f"The column {'.'.join(path)!r} has a gap, which {np.dtype(dtype)} can't hold. "
                f"To read it as NaN, pass column_types={{{'.'.join(path)!r}: float}}."
            )
        if types.is_time(kind):
            ticks = array.view(pyarrow.int32() if kind.bit_width == 32 else pyarrow.int64())
            array = ticks.cast(pyarrow.int64()).cast(pyarrow.duration(kind.unit))
        elif types.is_decimal(kind):
            array = _floats_of_column(array, ".".join(path))
        elif dtype is np.float64:
            try:
                array = array.cast(pyarrow.float64())
            except pyarrow.ArrowInvalid:
                raise InvalidArgumentError(
                    f"The column {'.'.join(path)!r} has gaps, and so becomes floats, but also "
                    "integers that a float would round. Fill the gaps, or leave the column out."
                ) from None
        values: Column = array.to_numpy(zero_copy_only=False).astype(dtype, copy=False)
        return values


def leaf_dtype(kind: Any) -> Any:
    """The dtype that values of a scalar Arrow type are read as, if none is null."""
    return Conversion(kind, frozenset()).dtype(kind, ())


def slices_between(chunks: Sequence[Any], splits: Array, start: int, stop: int) -> list[Any]:
    """The rows from `start` up to `stop` of some chunks, where chunk i starts at `splits[i]`."""
    first, last = np.searchsorted(splits, [start, stop - 1], side="right") - 1
    pairs = zip(chunks[first : last + 1], splits[first:].tolist(), strict=False)
    return [chunk[max(0, start - offset) : stop - offset] for chunk, offset in pairs]


def viewed_numbers(array: Any, dtype: np.dtype[Any]) -> Array:
    """As `to_numpy` without nulls, but it keeps the GIL, which is slow to get back."""
    data, offset = array.buffers()[1], array.offset * dtype.itemsize
    return column.borrow(np.frombuffer(data, dtype, len(array), offset))


def floats_of_decimals(array: Any, *, may_round: bool = False) -> Any:
    """The nearest floats. A `ValueError` if one is so large that whole units would be lost."""
    floats = array.cast(pyarrow.string()).cast(pyarrow.float64())  # A direct cast may be further.
    large = pc.greater_equal(pc.abs(floats), float(2**53))
    for value in () if may_round else array.filter(large).to_pylist():
        if float(value) != value:
            raise ValueError(f"{value:f}")
    return floats


def _floats_of_column(decimals: Any, name: str) -> Any:
    try:
        return floats_of_decimals(decimals)
    except ValueError as error:
        raise InvalidArgumentError(
            f"The column {name!r} has the decimal {error}, which a float would round. Pass "
            f"column_types={{{name!r}: str}}, or int if all are whole numbers of 64 bits without "
            "gaps, or float to round them. For from_arrow, cast the column first."
        ) from None


def require_distinct_names(fields: Any) -> None:
    for name, count in Counter(field.name for field in fields).items():
        if count > 1:
            raise InvalidArgumentError(f"There are several columns named {name!r}.")


def is_list_of_structs(kind: Any) -> bool:
    """Whether a type is a list of structs, or is a list or a map with one at any depth."""
    return is_list(plain_type(kind)[0]) and any(
        is_list(x) and types.is_struct(plain_type(x.value_type)[0]) for x in types_within(kind)
    )


def size_of_array(array: Any) -> int:
    try:
        return int(array.nbytes)
    except pyarrow.ArrowTypeError:  # Older versions can't tell how much of a string view is used.
        return int(array.get_total_buffer_size())


def types_within(kind: Any) -> Iterator[Any]:
    if isinstance(kind, pyarrow.BaseExtensionType):
        children = [kind.storage_type]
    elif types.is_map(kind):
        children = [kind.key_type, kind.item_type]
    else:
        children = [kind.field(index).type for index in range(kind.num_fields)]
    yield kind
    for child in children:
        yield from types_within(child)


def without_views(kind: Any) -> Any:
    """The type with plain text in place of views, from which Arrow can't take rows."""
    if not any(types.is_string_view(x) or types.is_binary_view(x) for x in types_within(kind)):
        return kind
    if isinstance(kind, pyarrow.BaseExtensionType):
        return without_views(kind.storage_type)
    if types.is_struct(kind):
        return pyarrow.struct([x.with_type(without_views(x.type)) for x in kind])
    if types.is_map(kind):
        return pyarrow.map_(without_views(kind.key_type), without_views(kind.item_type))
    if is_list(kind):
        return pyarrow.list_(without_views(kind.value_type), getattr(kind, "list_size", -1))
    return arrow_type(str if types.is_string_view(kind) else bytes)


def _objects(array: Any, path: Path) -> ObjectColumn:
    item_bytes = size_of_array(array) // max(len(array), 1)
    if not any(map(types.is_temporal, types_within(array.type))):
        return ObjectColumn(array, item_bytes)
    try:  # At once, so that a date that Python lacks fails as its own row.
        return ObjectColumn(object_array(array.to_pylist()), item_bytes)
    except (OverflowError, ValueError) as error:
        raise InvalidArgumentError(
            f"The column {'.'.join(path)!r} has a time that Python can't hold ({error})."
        ) from None


def leaves_with_nulls(array: Any) -> Iterator[Path]:
    return (path for path, values in leaf_arrays(array) if values.null_count)


def leaf_arrays(array: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The path of each leaf, and a flat array of all its values."""
    array = plain_array(array)
    if types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from leaf_arrays(child, (*path, field.name))
    elif is_list(array.type):
        yield from leaf_arrays(list_items(array), path)
    else:
        yield path, array


def is_list(kind: Any) -> bool:
    return types.is_fixed_size_list(kind) or any(test(kind) for test in _LISTS)


def list_items(array: Any) -> Any:
    """A list array's items. A null list of a fixed size counts as that many nulls."""
    if not types.is_fixed_size_list(array.type):
        return array.flatten()
    size = array.type.list_size
    items = array.values.slice(array.offset * size, len(array) * size)
    if not array.null_count:
        return items
    missing = np.repeat(array.is_null().to_numpy(zero_copy_only=False), size)
    return items.take(pyarrow.array(np.arange(len(items)), mask=missing))


def plain_type(kind: Any) -> tuple[Any, tuple[int, ...]]:
    """A type without any extension or encoding, and the shape of its lists if that is fixed."""
    if isinstance(kind, pyarrow.FixedShapeTensorType):
        return kind.storage_type, tuple(kind.shape)
    if isinstance(kind, pyarrow.BaseExtensionType):
        return plain_type(kind.storage_type)
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if types.is_map(kind):
        return pyarrow.list_(pyarrow.struct([kind.key_field, kind.item_field])), ()
    return kind, (kind.list_size,) if types.is_fixed_size_list(kind) else ()


def plain_array(array: Any) -> Any:
    if isinstance(array, pyarrow.ExtensionArray):
        return plain_array(array.storage)
    if types.is_dictionary(array.type):
        return plain_array(array.dictionary_decode())
    if types.is_run_end_encoded(array.type):
        return plain_array(pc.run_end_decode(array))
    return array.cast(plain_type(array.type)[0]) if types.is_map(array.type) else array
