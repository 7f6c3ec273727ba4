"""What Parquet and JSON Lines share: records become an Arrow batch, and that becomes elements."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow
from pyarrow import types

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.block import Columns, zeros
from feedline.data.column import Column
from feedline.data.object_column import OBJECT
from feedline.data.spec import Spec, TensorSpec
from feedline.files.locations import File
from feedline.formats.arrow.columns import Conversion, Path
from feedline.formats.inference import InferringReader, LazySchema
from feedline.formats.parser import C, Parser

_NAMES_SHOWN = 100


@dataclass
class ArrowSchema(LazySchema[Conversion]):
    selected: tuple[str, ...] | None
    declared: Mapping[str, Any]
    """Arrow types of leaves, by their dotted paths."""

    def chosen(self, kind: Any, file: File) -> Any:
        """The struct type `kind`, cut down to the selected fields and given the declared types."""
        names = [field.name for field in kind]
        if self.selected is not None:
            if absent := sorted(set(self.selected) - set(names)):
                raise InvalidArgumentError(
                    f"{file} has no column {absent[0]!r}. Its columns are {abridged(names)}."
                )
            kind = pyarrow.struct([kind[name] for name in self.selected])
        unused = dict(self.declared)
        kind = retyped(kind, (), unused)
        if unused:
            raise InvalidArgumentError(
                f"column_types has {next(iter(unused))!r}, but the columns read are "
                f"{abridged([field.name for field in kind])}. A struct's field is written as "
                "'column.field'."
            )
        return kind


def abridged(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return f"{names[:_NAMES_SHOWN]}{f' and {more} more' if more > 0 else ''}"


def declared_types(column_types: Mapping[str, Any] | None, objects: Any = None) -> dict[str, Any]:
    """Arrow's type for each declaration. `objects` stands for `object`, if the format has that."""

    def arrow_type(declaration: Any) -> Any:
        if declaration is object and objects is not None:
            return objects
        try:
            dtype = TensorSpec((), declaration).dtype
            return pyarrow.from_numpy_dtype(np.dtype(dtype))
        except (TypeError, pyarrow.ArrowException):
            raise InvalidTypeError(f"No column can have the type {declaration!r}.") from None

    if not isinstance(column_types, Mapping | None):
        raise InvalidTypeError(f"column_types must be a dict, but is {column_types!r}.")
    return {name: arrow_type(kind) for name, kind in (column_types or {}).items()}


def retyped(kind: Any, path: Path, declared: dict[str, Any]) -> Any:
    """`kind` with the declared types for its leaves. Used entries are removed from `declared`."""
    if path and declared.get(".".join(path)) == kind:
        return declared.pop(".".join(path))
    if types.is_struct(kind):
        fields = (f.with_type(retyped(f.type, (*path, f.name), declared)) for f in kind)
        return pyarrow.struct(fields)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        items = retyped(kind.value_type, path, declared)
        size = getattr(kind, "list_size", -1)
        return kind if items == kind.value_type else pyarrow.list_(items, size)
    if types.is_map(kind):
        key, item = (
            retyped(f.type, (*path, f.name), declared) for f in (kind.key_field, kind.item_field)
        )
        return kind if (key, item) == (kind.key_type, kind.item_type) else pyarrow.map_(key, item)
    return declared.pop(".".join(path), kind)


class ArrowReader(InferringReader):
    schema: ArrowSchema

    def known_spec(self) -> Spec:
        return self.schema.inferred.spec

    @cached_property
    def needed(self) -> list[str]:
        """The columns in the projection. If it is empty, one column, to count the rows by."""
        if self.leaves is None:
            return list(self.schema.inferred.spec)
        leaves = self.schema.inferred.leaves
        if paths := [path for leaf, path in enumerate(leaves) if leaf in self.leaves]:
            return list(dict.fromkeys(path[0] for path in paths))
        costly = {path[0] for path, spec in leaves.items() if spec == OBJECT}
        return sorted(self.schema.inferred.spec, key=costly.__contains__)[:1]

    def remark(self) -> str:
        if self.leaves is None:
            return ""
        return f"reads {len(self.needed)} of {len(self.schema.inferred.spec)} columns"


class ArrowParser(Parser[C]):
    def __init__(self, file: File, schema: ArrowSchema, names: Sequence[str]):
        super().__init__(file)
        self._conversion = schema.inferred
        self.columns = pyarrow.schema([self._conversion.kind[name] for name in names])
        """The Arrow schema of the columns that are read."""

    @abstractmethod
    def table(self, records: C) -> Any:
        """The records as an Arrow batch of `columns`, in which missing values are still nulls."""

    def parse(self, records: C) -> Columns:
        read, rows = self._read(records), len(records)
        pairs = self._conversion.leaves.items()
        columns = [read[path] if path in read else zeros(spec, rows) for path, spec in pairs]
        return Columns(self._conversion.structure, columns, rows)

    def _read(self, records: C) -> dict[Path, Column]:
        return self._columns_of(self.table(records), records)

    def _columns_of(self, table: Any, records: C) -> dict[Path, Column]:
        try:
            columns, structure = nest.flatten(self._conversion.columns(table.to_struct_array()))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.where(records.place())}: {error}") from None
        return dict(zip(structure.routes(), columns, strict=True))
