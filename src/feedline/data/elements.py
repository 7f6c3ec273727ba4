"""Converts users' values to elements, stacks leaves, and previews elements for errors."""

import contextlib
import copy
import reprlib
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.base import buffers
from feedline.base.errors import InvalidArgumentError
from feedline.base.redaction import redacted
from feedline.data import nest
from feedline.data.framework_arrays import as_numpy, framework_of, protected
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse

Element = Any
Array = NDArray[Any]

# Arithmetic on these makes a NumPy number several times faster than its constructor does.
_INTEGER_ZERO, _FLOAT_ONE = np.int64(0), np.float64(1)

_LARGE = 1 << 14
_EXACT_IN_FLOAT64 = np.float64(2**53)
_NUMBERS = (bool, int, float, complex, np.number, np.bool_)
PLAIN_DTYPES = {np.dtype(code) for code in "?" + np.typecodes["AllInteger"] + "efdFD"}
IMMUTABLE = {bool, int, float, str, bytes, type(None), *(dtype.type for dtype in PLAIN_DTYPES)}
FINAL_LEAVES = IMMUTABLE - {bool, int, float}
"""The classes of the leaves that need neither a copy nor a conversion."""
_STRUCT_CODES = {int: "q", float: "d"}
_OPTIONAL_TEXT = ({str, type(None)}, {bytes, type(None)})


def to_element(value: Any) -> Element:
    """A copy of `value`, with NumPy scalars for the Python numbers that are not within a list."""
    return _CONVERTERS.get(type(value), _from_other)(value)


def to_element_with_long_integers(value: Any) -> Element:
    """As `to_element`, but an integer that int64 can't hold stays Python's."""
    try:
        return to_element(value)
    except InvalidArgumentError:
        return nest.map_leaves(
            lambda x: x if type(x) is int and not -(2**63) <= x < 2**63 else to_element(x), value
        )


def to_arrays(value: Any) -> Element:
    """As `to_element`, with an array for each list. Raises if a list forms none."""
    if type(value) is list:
        return list_to_array(value)
    if nest.container_kind(value.__class__) is None or nest.is_special_dict(type(value)):
        return to_element(value)
    return nest.map_leaves(to_arrays, value)


def copy_of_value(item: Any) -> Any:
    """A deep copy of containers and arrays, in which Python's numbers stay what they are."""
    kind = type(item)
    if kind is list:
        return (
            item.copy() if IMMUTABLE.issuperset(map(type, item)) else list(map(copy_of_value, item))
        )
    if kind is dict:
        if IMMUTABLE.issuperset(map(type, item.values())):
            return item.copy()
        return {key: copy_of_value(value) for key, value in item.items()}
    if kind is np.ndarray:
        return _from_array(item)
    if kind is tuple:
        return tuple(map(copy_of_value, item))
    if kind in IMMUTABLE:
        return item
    if nest.container_kind(item.__class__) is None or nest.is_special_dict(kind):
        return to_element(item)
    return nest.map_leaves(copy_of_value, item)


def _from_tuple(value: tuple[Any, ...]) -> Element:
    items = []
    for item in value:  # Written out, since a call for each item would double the time.
        kind = type(item)
        if kind is np.ndarray and item.ndim and item.dtype in PLAIN_DTYPES:
            items.append(item.copy())
        else:
            items.append(item if kind in FINAL_LEAVES else _CONVERTERS.get(kind, _from_other)(item))
    return tuple(items)


def _from_dict(value: dict[Any, Any]) -> Element:
    element = value.copy()
    for key, item in value.items():
        if type(item) not in FINAL_LEAVES:
            element[key] = _CONVERTERS.get(type(item), _from_other)(item)
    return element


def _from_other(value: Any) -> Element:
    if nest.container_kind(value.__class__) is None:
        return protected(value) if framework_of(value.__class__) else value
    if nest.is_special_dict(type(value)):
        with contextlib.suppress(TypeError):  # A subclass that can't be copied becomes a dict.
            if (twin := copy.copy(value)) is not value:
                # Through `dict`, since the subclass may override these methods.
                dict.update(twin, [(key, to_element(item)) for key, item in dict.items(value)])
                return twin
    structure = nest.outermost_of(value)
    assert structure.kind is not None
    children = (nest.getter(structure.kind, key)(value) for key in structure.keys)
    return structure.build(map(to_element, children))


def standard_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype that arrays of `dtype` have in a pipeline: objects for text, native byte order."""
    if dtype.kind in "SUT":
        return np.dtype(object)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def object_array(items: Sequence[Any]) -> Array:
    """A 1-D object array of `items`, even if they are sequences that `np.array` would unpack."""
    return np.fromiter(items, object, len(items))


def array_of_numbers(numbers: Sequence[Any], kind: type) -> Array:
    """A vector of numbers that are all of one class. `OverflowError` for an integer past int64."""
    if (code := _STRUCT_CODES.get(kind)) is None:
        return np.fromiter(numbers, kind, len(numbers))
    array: Array = np.empty(len(numbers), kind)
    try:  # `struct` reads Python's numbers three times as fast as NumPy does.
        struct.Struct(f"{len(numbers)}{code}").pack_into(array.data, 0, *numbers)
    except struct.error:
        raise OverflowError from None
    return array


def list_to_array(items: Sequence[Any]) -> Array:
    """A list as one array. Raises `InvalidArgumentError` if its items don't form one."""
    types = set(map(type, items))
    if all(issubclass(cls, _NUMBERS) for cls in types):
        array = np.array(items)
        integers = all(issubclass(cls, int | np.integer) for cls in types)
        if items and integers and array.dtype.kind in "fO":
            raise _not_an_array(items, "no integer type holds all of its numbers")
        return array
    if types == {str} or types == {bytes}:
        return object_array(items)

    parts = [list_to_array(x) if type(x) in (tuple, list) else to_element(x) for x in items]
    if any(part is None or nest.container_kind(part.__class__) for part in parts):
        raise _not_an_array(items, "it holds None, dicts or records")
    try:
        return stack_leaves(parts)
    except InvalidArgumentError as error:
        raise _not_an_array(items, f"it holds {error}") from None


def as_array_if_possible(items: list[Any]) -> Any:
    """A list as one array, or the list itself if it holds dicts, `None` or unlike items."""
    if items and nest.container_kind(type(items[0])) in (None, tuple):
        with contextlib.suppress(InvalidArgumentError):
            array = list_to_array(items)
            if array.dtype != object or set(map(type, array.flat)) in ({str}, {bytes}):
                return array
    return items if items else np.zeros(0)


def with_numpy(leaf: Any) -> Any:
    """A leaf with NumPy's views for the frameworks' arrays, within lists too.

    A list is judged by its first item, so that a list of numbers is not copied.
    """
    if type(leaf) is not list:
        return as_numpy(leaf)
    return leaf if not leaf or type(leaf[0]) in IMMUTABLE else list(map(with_numpy, leaf))


def stack_leaves(leaves: Sequence[Any]) -> Array:
    """Stack leaves along a new first axis, promoting dtypes as `np.stack` does.

    Raises `InvalidArgumentError` with a phrase for the caller to quote: "different shapes: ...".
    """
    types = set(map(type, leaves))
    if types == {np.ndarray}:
        shapes = {leaf.shape for leaf in leaves}
        if len(shapes) > 1:
            raise _unequal("shapes", [leaf.shape for leaf in leaves])
        # An empty list became a float array, whatever it would have held.
        dtypes = {leaf.dtype for leaf in leaves}
        if leaves[0].size and len(set(map(_family, dtypes))) > 1:
            raise _unequal("types", [_family(leaf.dtype) for leaf in leaves])
        first = leaves[0]
        if len(dtypes) > 1:
            return _promoted(leaves)
        if first.nbytes < _LARGE or first.dtype.hasobject:
            return np.array(leaves)
        return np.stack(leaves, out=buffers.empty((len(leaves), *first.shape), first.dtype))
    if np.ndarray in types:
        raise _unequal("shapes", [x.shape if type(x) is np.ndarray else () for x in leaves])

    families = {cls: _scalar_family(cls) for cls in types}
    if len(set(families.values())) > 1 and types not in _OPTIONAL_TEXT:
        raise _unequal("types", [families[type(leaf)] for leaf in leaves])
    if not isinstance(leaves[0], np.generic):
        return object_array(leaves)
    return _promoted(leaves) if len(types) > 1 else np.array(leaves)


def rounds_integers(values: Array | np.generic, dtype: np.dtype[Any]) -> bool:
    """Whether casting integer `values` to a floating-point `dtype` would round any of them."""
    if values.dtype.kind not in "iu" or dtype.kind not in "fc":
        return False
    with np.errstate(over="ignore"):
        return bool(values.astype(dtype).tolist() != values.tolist())


def _promoted(leaves: Sequence[Any]) -> Array:
    """Stack leaves of several dtypes. Raises if the common dtype would round an integer."""
    array = np.array(leaves)
    if array.dtype.kind in "fc" and (np.abs(array) >= _EXACT_IN_FLOAT64).any():
        for index, leaf in enumerate(leaves):
            if rounds_integers(leaf, array.dtype):
                raise InvalidArgumentError(
                    f"different dtypes, whose common {array.dtype} would round the {leaf.dtype} "
                    f"at index {index}. Give them all one dtype"
                )
    return array


def preview(element: Element) -> str:
    """An element in a line or two, for an error message. An `Ellipsis` marks a leaf left out."""

    def shorten(leaf: Any) -> _Verbatim:
        if leaf is ...:
            return _Verbatim("...")
        if isinstance(leaf := as_numpy(leaf), np.ndarray | Ragged | Sparse):
            return _Verbatim(f"{leaf.dtype}{list(leaf.shape)}")
        if isinstance(leaf, str) and "://" in leaf:  # Before shortening, which may cut the URL.
            leaf = redacted(leaf)
        elif isinstance(leaf, bytes) and b"://" in leaf[:32]:
            leaf = redacted(leaf.decode("latin-1")).encode("latin-1")
        return _Verbatim(leaf if isinstance(leaf, np.generic) else reprlib.repr(leaf))

    # `repr_instance` cuts long text short, and survives a record whose `__repr__` raises.
    printer = reprlib.Repr()
    printer.maxother = 500
    return printer.repr_instance(nest.map_leaves(shorten, element), 0)


class _Verbatim(str):
    def __repr__(self) -> str:
        return str(self)


def _family(dtype: np.dtype[Any]) -> str:
    names = {"O": "text or objects", "M": "dates", "m": "durations", "V": "records"}
    return names.get(dtype.kind, "numbers")


def _scalar_family(cls: type) -> str:
    if issubclass(cls, np.generic):
        return _family(np.dtype(cls))
    return cls.__name__ if cls in (str, bytes, type(None)) else "objects"


def require_alike(what: str, values: list[Any]) -> None:
    if len(set(values)) > 1:
        raise _unequal(what, values)


def _unequal(what: str, values: list[Any]) -> InvalidArgumentError:
    index, other = next((i, value) for i, value in enumerate(values) if value != values[0])
    return InvalidArgumentError(
        f"different {what}: {values[0]} at index 0 and {other} at index {index}"
    )


def _not_an_array(items: Sequence[Any], reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"A list becomes one array here, but {reprlib.repr(items)} can't: {reason}. "
        "To keep several components apart, use a tuple. from_sequence takes any list."
    )


def _from_int(value: int) -> np.int64:
    try:
        return _INTEGER_ZERO + value
    except OverflowError:
        raise InvalidArgumentError(
            f"Python integers become int64, which can't hold {value}. "
            "Convert it to np.uint64, float or str."
        ) from None


def _from_array(array: Array) -> Any:
    if array.dtype in PLAIN_DTYPES and array.ndim:
        return array.copy()
    return _from_any_array(array)


def _from_any_array(array: Array) -> Any:
    own = np.array(array, dtype=standard_dtype(array.dtype), order="C")
    if own.dtype == object and own.size and type(own.flat[0]) not in (str, bytes):
        # A batch of lists, or of tensors that NumPy can't hold.
        for index, item in enumerate(own.flat):
            if type(item) is list or framework_of(item.__class__):
                own.reshape(-1)[index] = to_element(item)
    return own if own.ndim else to_element(own[()])


def _unchanged(value: Any) -> Any:
    return value


_CONVERTERS: dict[type, Callable[[Any], Any]] = {
    **dict.fromkeys([str, bytes, type(None), *np.sctypeDict.values()], _unchanged),
    bool: (np.False_, np.True_).__getitem__,
    int: _from_int,
    float: _FLOAT_ONE.__mul__,
    complex: np.complex128,
    np.str_: str,
    np.bytes_: bytes,
    np.void: np.void.copy,
    np.ndarray: _from_array,
    np.memmap: _from_any_array,
    Ragged: lambda value: Ragged.unchecked(to_element(value.values), value.row_splits.copy()),
    Sparse: lambda value: Sparse(*to_element((value.indices, value.values, value.dense_shape))),
    list: copy_of_value,
    tuple: _from_tuple,
    dict: _from_dict,
}
