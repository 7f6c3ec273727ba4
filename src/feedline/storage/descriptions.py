"""Structures, dtypes and specs as JSON values. Reading one imports nothing and runs no code."""

import ast
import collections
import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_SPEC, ListSpec, SparseSpec, Spec, TensorSpec, nested

_CONTAINERS = {cls.__name__: cls for cls in (tuple, dict, collections.OrderedDict, Ragged, Sparse)}
_ITEMS = {cls.__name__: cls for cls in (bool, int, float, complex, str, bytes, list, np.ndarray)}


def describe_structure(structure: nest.Structure) -> Any:
    if (kind := structure.kind) is None:
        return None
    description: dict[str, Any] = {"kind": kind.__name__}
    if kind not in _CONTAINERS.values():
        form = "namedtuple" if issubclass(kind, tuple) else "dataclass"
        description = {"kind": form, "class": f"{kind.__module__}:{kind.__qualname__}"}
    children = list(map(describe_structure, structure.children))
    return description | {"keys": list(map(_literal, structure.keys)), "children": children}


def structure_from(description: Any) -> nest.Structure:
    if description is None:
        return nest.LEAF
    form, keys = description["kind"], tuple(map(ast.literal_eval, description["keys"]))
    kind = _CONTAINERS.get(form) or _record_class(form, description["class"], keys)
    return nest.Structure(kind, keys, tuple(map(structure_from, description["children"])))


def describe_dtype(dtype: Any) -> str:
    """`"str"`, `"bytes"`, or a dtype as a Python literal, the way that NumPy's files have it."""
    if isinstance(dtype, type):
        return dtype.__name__
    # The dtypes that other packages add, such as bfloat16, are known by name alone.
    return repr(dtype.name if dtype.isbuiltin == 2 else dtype_to_descr(dtype))


def dtype_from(description: str) -> Any:
    if description in ("str", "bytes"):
        return str if description == "str" else bytes
    try:
        return descr_to_dtype(ast.literal_eval(description))
    except TypeError:
        message = f"Import the package that defines the dtype {description}."
        raise InvalidTypeError(message) from None


def describe_items(items: tuple[type, ...]) -> list[str]:
    """The classes of a list's items: Python's by name, and NumPy's scalars by dtype."""
    return [x.__name__ if x in _ITEMS.values() else describe_dtype(np.dtype(x)) for x in items]


def items_from(description: list[str]) -> tuple[type, ...]:
    return tuple(_ITEMS.get(name) or dtype_from(name).type for name in description)


def describe_spec(spec: Spec) -> Any:
    def describe(leaf: TensorSpec) -> dict[str, Any]:
        shape = None if leaf.shape is None else list(leaf.shape)
        marks: dict[str, Any] = {"ragged_rank": leaf.ragged_rank}
        marks["sparse"] = isinstance(leaf, SparseSpec)
        if isinstance(leaf, ListSpec):
            marks["items"] = describe_items(leaf.items)
        return {"shape": shape, "dtype": describe_dtype(leaf.dtype), **marks}

    if spec is UNKNOWN_SPEC:
        return None
    leaves, structure = nest.flatten(spec)
    described = [leaf and describe(leaf) for leaf in leaves]
    return {"structure": describe_structure(structure), "leaves": described}


def spec_from(description: Any) -> Spec:
    def leaf_from(leaf: dict[str, Any]) -> TensorSpec:
        if "items" in leaf:
            lists = ListSpec(leaf["shape"], dtype_from(leaf["dtype"]), items_from(leaf["items"]))
            lists.ragged_rank = leaf["ragged_rank"]
            return lists
        cls = SparseSpec if leaf["sparse"] else TensorSpec
        return cls(leaf["shape"], dtype_from(leaf["dtype"]), ragged_rank=leaf["ragged_rank"])

    if description is None:
        return UNKNOWN_SPEC
    leaves = (leaf and leaf_from(leaf) for leaf in description["leaves"])
    return nested(structure_from(description["structure"]), leaves)


def _literal(key: Any) -> str:
    key = key.item() if isinstance(key, np.generic) else key
    with contextlib.suppress(ValueError, SyntaxError):
        if ast.literal_eval(repr(key)) == key:
            return repr(key)
    raise InvalidTypeError(f"A dict that is stored has strings or numbers as keys, not {key!r}.")


def _record_class(form: str, name: str, fields: tuple[str, ...]) -> type:
    """The newest loaded class with this name and these fields, or else a generated stand-in."""
    for cls in _subclasses(tuple if form == "namedtuple" else object):
        if cls.__qualname__ == name.partition(":")[2] and name.startswith(f"{cls.__module__}:"):
            is_record = nest.container_kind(cls) is cls
            if is_record and fields == _fields(cls):
                return cls
    return _stand_in(form, name.rpartition(":")[2].rpartition(".")[2], fields)


def _subclasses(cls: type) -> Iterator[type]:
    direct: list[type] = type.__subclasses__(cls)
    for subclass in reversed(direct):
        yield subclass
        yield from _subclasses(subclass)


def _fields(cls: Any) -> tuple[str, ...]:
    if dataclasses.is_dataclass(cls):
        return tuple(field.name for field in dataclasses.fields(cls))
    return tuple(getattr(cls, "_fields", ()))


@functools.cache
def _stand_in(form: str, name: str, fields: tuple[str, ...]) -> type:
    make: Any = collections.namedtuple if form == "namedtuple" else dataclasses.make_dataclass
    cls: type = make(name, fields)
    return cls
