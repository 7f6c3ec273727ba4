"""Checks and casts elements against a declared spec, such as an `output_signature`."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.elements import (
    PLAIN_DTYPES,
    Array,
    Element,
    copy_of_value,
    rounds_integers,
    to_arrays,
    to_element,
    with_numpy,
)
from feedline.data.framework_arrays import framework_of
from feedline.data.object_column import OBJECT
from feedline.data.ragged import Ragged
from feedline.data.spec import ListSpec, Spec, TensorSpec, dtype_name, leaf_spec, nested

_Converter = Callable[[Any], Any]
_EXACT_IN_FLOAT64, _MAX_INT64 = 2**53, 2**63 - 1
_NUMPY_REALS = {dtype.type for dtype in PLAIN_DTYPES if dtype.kind != "c"}


class Signature:
    """A declared spec, validated and flattened once for use on many elements."""

    def __init__(self, spec: Spec):
        self.spec = spec
        self.leaves, self.structure = nest.flatten(spec)
        if not all(leaf is None or isinstance(leaf, TensorSpec) for leaf in self.leaves):
            raise InvalidTypeError(
                f"output_signature must be a TensorSpec, or a tuple or dict of them, not {spec!r}."
            )
        self._paths = self.structure.paths()

    @classmethod
    def of_types(cls, types: Any, shapes: Any = None) -> Self:
        """The signature for tf.data's `output_types` and `output_shapes`."""
        return cls(_specs_of_types(types, shapes))

    def conform(self, value: Any) -> Element:
        """`value` as an element, cast to the declared dtypes. Raises if it does not fit."""
        try:
            return self._convert(value)
        except Exception:
            pass  # The general way words the error, and reports the structure before any leaf.
        return self._conformed(self.structure.leaves_of(value))

    def conform_generated(self, value: Any) -> Element:
        """As `conform`, but a tuple in the place of one leaf is an array, as in tf.data."""
        try:
            return self._convert(value)
        except Exception:
            pass
        try:
            leaves = self.structure.leaves_of(value)
        except InvalidArgumentError:
            leaves = self.structure.leaves_of(_tuples_as_lists(value, self.structure))
        return self._conformed(leaves)

    def _conformed(self, leaves: Iterable[Any]) -> Element:
        converted = map(_as_declared, leaves, self.leaves)
        return self.structure.build(map(_conform_leaf, converted, self.leaves, self._paths))

    @functools.cached_property
    def _convert(self) -> _Converter:
        """Gives what `_conformed` would, or raises. It is many times faster on the usual values."""
        return _nest_converter(self.structure, map(_leaf_converter, self.leaves))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_convert"}

    def promote(self, value: Any) -> Element:
        """`value` as an element, with numbers and empty arrays cast where the structure matches."""
        leaves, structure = nest.flatten(element := to_element(value))
        same = structure == self.structure
        return structure.build(map(_promote_leaf, leaves, self.leaves)) if same else element


def _nest_converter(structure: nest.Structure, leaves: Iterator[_Converter]) -> _Converter:
    if structure.kind is None:
        return next(leaves)
    parts = [_nest_converter(child, leaves) for child in structure.children]
    by_key, outermost = list(zip(structure.keys, parts, strict=True)), structure.outermost()

    def of_any(value: Any) -> Element:
        return outermost.build(map(operator.call, parts, outermost.children_of(value)))

    def of_tuple(value: Any) -> Element:
        if type(value) is not tuple or len(value) != len(parts):
            return of_any(value)
        return tuple(map(operator.call, parts, value))

    def of_dict(value: Any) -> Element:
        if type(value) is not dict or len(value) != len(parts):
            return of_any(value)
        return {key: convert(value[key]) for key, convert in by_key}

    return of_tuple if structure.kind is tuple else of_dict if structure.kind is dict else of_any


def _leaf_converter(declared: TensorSpec | None) -> _Converter:
    def of_any(leaf: Any) -> Any:
        if type(leaf) in (dict, int) and declared == OBJECT:
            return copy_of_value(leaf)  # As a column of objects holds it: no nest, and no int64.
        if nest.container_kind(type(leaf)) is not None:
            raise InvalidArgumentError("Expected a leaf.")
        return _conform_leaf(_as_declared(leaf, declared), declared, "")

    if type(declared) is not TensorSpec or declared.ragged_rank:
        return of_any
    dtype, shape, admits = (
        declared.dtype,
        declared.shape,
        functools.lru_cache(1024)(declared.admits),
    )
    if declared.is_text and not shape:
        return lambda leaf: leaf if type(leaf) is dtype else of_any(leaf)
    if declared.is_text or dtype not in PLAIN_DTYPES:
        return of_any
    own, casts = dtype.type, _scalar_casts(dtype)

    def of_scalar(leaf: Any) -> Any:
        if (kind := type(leaf)) is own:
            return leaf
        number = leaf.item() if kind in _NUMPY_REALS else leaf
        if (found := casts.get(type(number))) and found[0] <= number <= found[1]:
            return found[2](number)
        return of_any(leaf) if shape == () else of_array(leaf)

    def of_array(leaf: Any) -> Any:
        array = to_arrays(with_numpy(leaf)) if type(leaf) is list else leaf
        if type(array) is np.ndarray and (found := array.shape) and admits(found):
            if array.dtype == dtype:
                return array.copy() if array is leaf else array
            if array.dtype in PLAIN_DTYPES:
                return np.ascontiguousarray(declared_cast(array, dtype))
        return of_any(leaf)

    return of_array if shape else of_scalar


def _as_declared(leaf: Any, declared: TensorSpec | None) -> Any:
    """A list or a framework's array is NumPy's array, unless it is declared to be an object."""
    is_object = declared is not None and declared.is_object and declared.shape == ()
    return to_element(leaf) if is_object else to_arrays(with_numpy(leaf))


def _tuples_as_lists(value: Any, structure: nest.Structure) -> Any:
    """`value`, with lists for the tuples that stand where the structure has a leaf."""
    if structure.kind is None:
        is_sequence = type(value) in (tuple, list)
        return [_tuples_as_lists(item, structure) for item in value] if is_sequence else value
    parts = map(_tuples_as_lists, structure.children_of(value), structure.children)
    return structure.outermost().build(parts)


def _promote_leaf(leaf: Any, spec: TensorSpec | None) -> Any:
    if type(leaf) is list and isinstance(spec, ListSpec):
        return _promote_list(leaf, spec)
    if type(leaf) is list and not leaf and spec is not None:
        leaf = np.zeros(0)
    if spec is None or not isinstance(leaf, np.ndarray | np.generic):
        return leaf
    if not leaf.size:
        return leaf.astype(object if spec.is_text else spec.dtype)
    are_numbers = not spec.is_text and {leaf.dtype.kind, spec.dtype.kind} <= set("biufc")
    fits = are_numbers and (leaf.dtype.kind != "c" or spec.dtype.kind == "c")
    if fits and rounds_integers(leaf, spec.dtype):
        raise InvalidArgumentError(
            f"The function's branches give integers and floats, so its result is {spec.dtype}, "
            f"which would round {leaf!r}. Return one type from every branch, or pass "
            "vectorize=False to keep each element's own."
        )
    if fits and leaf.dtype.kind in "iu" and spec.dtype.kind in "iu":
        return declared_cast(np.asarray(leaf), spec.dtype)[()]
    return leaf.astype(spec.dtype, copy=False) if fits else leaf


def _promote_list(items: list[Any], spec: ListSpec) -> list[Any]:
    """Cast the numbers whose class depends on the branch taken to the class that the spec has."""
    classes = spec.items if len(spec.items) > 1 else spec.items * len(items)
    if len(classes) != len(items):
        return items
    return [
        _promote_leaf(np.asarray(item)[()], TensorSpec((), cls))
        if issubclass(cls, np.number) and np.isscalar(item)
        else item
        for item, cls in zip(items, classes, strict=True)
    ]


def _specs_of_types(types: Any, shapes: Any) -> Spec:
    structure = nest.structure_of(types)
    if structure.kind is None:
        return TensorSpec(shapes, types)
    # One level at a time, since a shape may be a tuple too.
    parts = [None] * len(structure.keys) if shapes is None else structure.children_of(shapes)
    return nested(structure.outermost(), map(_specs_of_types, structure.children_of(types), parts))


def _conform_leaf(leaf: Any, declared: TensorSpec | None, path: str) -> Any:
    is_object = type(leaf) is list or framework_of(leaf.__class__)
    found = TensorSpec((), object) if is_object else leaf_spec(leaf)
    if found == declared:
        return leaf
    if found is not None and declared is not None and _may_fit(found, declared):
        if declared.is_object:
            return leaf
        if (found.ragged_rank or 0) == (declared.ragged_rank or 0):
            if dtype_name(found.dtype) == dtype_name(declared.dtype):
                return leaf
            if isinstance(leaf, Ragged):
                flat = TensorSpec(None, declared.dtype, ragged_rank=leaf.ragged_rank - 1)
                values = _conform_leaf(leaf.values, flat, path)
                return Ragged.unchecked(values, leaf.row_splits)
            if 0 in (found.shape or ()):
                return leaf.astype(object if declared.is_text else declared.dtype)
            if not (found.is_text or found.is_object or declared.is_text):
                return declared_cast(leaf, declared.dtype)
    raise InvalidArgumentError(f"Expected {path} to be {declared}, as declared, but got {found}.")


def _may_fit(found: TensorSpec, declared: TensorSpec) -> bool:
    """Whether the shapes agree, ignoring ragged axes."""
    shape = found.shape or ()
    if found.ragged_rank and declared.shape and len(shape) == len(declared.shape):
        shape = tuple(a if a is not None else b for a, b in zip(shape, declared.shape, strict=True))
    return declared.admits(shape)


def declared_cast(values: Array, dtype: np.dtype[Any]) -> Array:
    """Cast to a declared dtype. Rounding to a float is allowed, and any other change raises."""
    if (cast := _cast_between(values.dtype, dtype)(values, dtype)) is None:
        raise InvalidArgumentError(f"Expected values that {dtype} can hold, but got {values!r}.")
    return cast


def _scalar_casts(dtype: np.dtype[Any]) -> dict[type, tuple[Any, Any, Callable[[Any], Any]]]:
    """For Python's classes of number: the range that `dtype` is sure to hold, and the cast."""
    if dtype.kind == "b":
        return {bool: (False, True, (np.False_, np.True_).__getitem__)}
    # Arithmetic makes a NumPy number several times faster than its constructor does.
    cast = dtype.type(1).__mul__
    if dtype.kind in "iu":
        return {int: (np.iinfo(dtype).min, min(np.iinfo(dtype).max, _MAX_INT64), cast)}
    if dtype.kind != "f":
        return {}
    largest = float(np.finfo(dtype).max)
    whole = min(largest, _EXACT_IN_FLOAT64)  # A larger integer would be rounded twice.
    return {float: (-largest, largest, cast), int: (-whole, whole, cast)}


@functools.lru_cache(256)
def _cast_between(source: np.dtype[Any], target: np.dtype[Any]) -> Callable[..., Array | None]:
    """The cheapest cast that gives `None` for values that would change."""
    if source.kind in "biu" and target.kind in "iu":
        return _integers
    if source.kind in "biuf" and target.kind == "f":
        return _floats
    return _any_values


def _integers(values: Array, dtype: np.dtype[Any]) -> Array | None:
    cast = values.astype(dtype)
    return None if np.count_nonzero(cast != values) else cast


@np.errstate(all="ignore", over="raise")
def _floats(values: Array, dtype: np.dtype[Any]) -> Array | None:
    try:
        return values.astype(dtype)
    except FloatingPointError:
        return _any_values(values, dtype)


def _any_values(values: Array, dtype: np.dtype[Any]) -> Array | None:
    kinds = values.dtype.kind + dtype.kind
    if (kinds[0] == "c" and kinds != "cc") or (kinds[0] in "mM") != (kinds[1] in "mM"):
        return None
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind in "fc":
        return cast if np.array_equal(np.isfinite(cast), np.isfinite(values)) else None
    return cast if np.array_equal(cast, values, equal_nan=True) else None
