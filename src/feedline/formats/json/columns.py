"""Makes columns of the values that Python has parsed from JSON, and says why if they don't fit."""

import itertools
import json
from collections.abc import Collection
from dataclasses import dataclass
from types import NoneType
from typing import Any

import numpy as np
import pyarrow
from pyarrow import types

from feedline.data.ragged import splits_of
from feedline.formats.arrow.columns import Path
from feedline.formats.json.by_arrow import MAX_EXACT


class MisfitError(ValueError):
    """A value that its column can't hold. The message ends with the declaration that would."""


@dataclass
class ColumnBuilder:
    declared: Collection[str]
    """The dotted paths whose values are converted. All others have to fit as they are."""
    unencodable: dict[Path, list[str]] | None = None
    """If given, collects the text that Arrow can't hold, which is then null in the array."""

    def batch(self, rows: list[dict[str, Any]], schema: Any) -> Any:
        return pyarrow.RecordBatch.from_struct_array(self._array(rows, pyarrow.struct(schema), ()))

    def _array(self, values: list[Any], kind: Any, path: Path) -> Any:
        if not types.is_nested(kind):
            return self._leaves(values, kind, path)
        is_struct = types.is_struct(kind)
        _require(
            values, {dict if is_struct else list}, path, "an object" if is_struct else "a list"
        )
        gaps = pyarrow.array([x is None for x in values], pyarrow.bool_())
        if not is_struct:
            items = list(itertools.chain.from_iterable(filter(None, values)))
            splits = splits_of([len(x or ()) for x in values]).astype(np.int32)
            inner = ColumnBuilder(self.declared)._array(items, kind.value_type, path)
            return pyarrow.ListArray.from_arrays(splits, inner, kind, mask=gaps)
        if not kind.num_fields:
            return pyarrow.array([None if x is None else {} for x in values], kind)
        objects, children = [x or {} for x in values], []
        for field in kind:
            name = field.name
            children.append(self._array([x.get(name) for x in objects], field.type, (*path, name)))
        return pyarrow.StructArray.from_arrays(children, fields=list(kind), mask=gaps)

    def _leaves(self, values: list[Any], kind: Any, path: Path) -> Any:
        is_declared = ".".join(path) in self.declared
        if not is_declared:
            _require_exact(values, kind, path)
        try:
            if not is_declared:
                return pyarrow.array(values, kind)
            values = [_converted(x, kind) for x in values]
            if types.is_integer(kind) or types.is_duration(kind):
                return pyarrow.array(values, kind)
            return pyarrow.array(values).cast(kind)
        except UnicodeEncodeError:
            if self.unencodable is None or not types.is_string(kind):
                raise _misfit(path, "text that UTF-8 can hold", values[0], "object") from None
            self.unencodable[path] = [x or "" for x in values]
            return pyarrow.nulls(len(values), kind)
        except (ValueError, TypeError, OverflowError, pyarrow.ArrowException):
            is_unsigned = all(type(x) is int and 0 <= x < 2**64 for x in values)
            cure = "'uint64'" if is_unsigned and types.is_integer(kind) else "object"
            raise _misfit(path, str(kind), values[0], cure) from None


def values_at(rows: list[dict[str, Any]], path: Path) -> list[Any]:
    """Each row's value at a path, or `None` if it has none."""
    values: list[Any] = rows
    for depth, key in enumerate(path):
        if depth:
            _require(values, {dict}, path[:depth], "an object")
        values = [None if value is None else value.get(key) for value in values]
    return values


def declaration_for(value: Any) -> str:
    """The type to declare for a key that other lines lack, given one of its values."""
    if type(value) is float or (type(value) is int and abs(value) <= MAX_EXACT):
        return "float"
    return "str" if type(value) is str else "object"


def _require_exact(values: list[Any], kind: Any, path: Path) -> None:
    if types.is_floating(kind):
        _require(values, {int, float}, path, "a number")
        for value in values:
            if type(value) is int and abs(value) > MAX_EXACT:
                raise MisfitError(
                    f"a float would round {value}. Pass column_types="
                    f"{{{'.'.join(path)!r}: object}}, or float to allow that."
                )
    elif types.is_integer(kind):
        _require(values, {int}, path, "an integer")
    elif types.is_boolean(kind):
        _require(values, {bool}, path, "true or false")
    else:
        _require(values, {str}, path, "text")


def _require(values: list[Any], classes: set[type], path: Path, expected: str) -> None:
    if others := set(map(type, values)) - classes - {NoneType}:
        cure = "float" if others == {float} and classes == {int} else "object"
        raise _misfit(path, expected, next(x for x in values if type(x) in others), cure)


def _misfit(path: Path, expected: str, value: Any, cure: str) -> MisfitError:
    name = ".".join(path)
    return MisfitError(
        f"expected {expected} for {name!r}, but got {json.dumps(value):.60}. Pass "
        f"column_types={{{name!r}: {cure}}}, or name other columns= to read."
    )


def _converted(value: Any, kind: Any) -> Any:
    """A value in the form that Arrow takes for a declared type: a number, or else text."""
    is_text = types.is_string(kind) or types.is_binary(kind)
    if value is None or (value == "" and not is_text):
        return None
    if types.is_floating(kind):
        return float(value)
    if types.is_integer(kind) or types.is_duration(kind):
        if type(value) is float and not value.is_integer():
            raise ValueError
        return int(value)
    return value if type(value) is str else json.dumps(value)
