"""What Parquet and JSON Lines share: records become an Arrow batch, and that becomes elements."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from feedline.formats.arrow import Conversion, Path
from feedline.formats.inference import InferringReader, LazySchema
from feedline.formats.parser import C, Parser


@dataclass
class ArrowSchema(LazySchema[Conversion]):
    selected: tuple[str, ...] | None
    declared: Mapping[str, Any]
    """Arrow types of leaves, by their dotted paths."""

    def chosen(self, kind: Any, file: File) -> Any:
        """The struct type `kind`, cut down to the selected fields and given the declared types."""
        names = [field.name for field in kind]
        for name in self.selected or ():
            if name not in names:
                raise InvalidArgumentError(
                    f"{file} has no column {name!r}. Its columns are {names}."
                )
        if self.selected is not None:
            kind = pyarrow.struct([kind[name] for name in self.selected])
        unused = dict(self.declared)
        kind = _retyped(kind, (), unused)
        if unused:
            raise InvalidArgumentError(
                f"column_types has {next(iter(unused))!r}, but the columns read are "
                f"{[field.name for field in kind]}. A struct's field is written as 'column.field'."
            )
        return kind


def declared_types(column_types: Mapping[str, Any] | None) -> dict[str, Any]:
    def arrow_type(declaration: Any) -> Any:
        try:
            dtype = TensorSpec((), declaration).dtype
            return pyarrow.from_numpy_dtype(np.dtype(dtype))
        except (TypeError, pyarrow.ArrowException):
            raise InvalidTypeError(f"No column can have the type {declaration!r}.") from None

    if not isinstance(column_types, Mapping | None):
        raise InvalidTypeError(f"column_types must be a dict, but is {column_types!r}.")
    return {name: arrow_type(kind) for name, kind in (column_types or {}).items()}


def _retyped(kind: Any, path: Path, declared: dict[str, Any]) -> Any:
    """`kind` with the declared types for its leaves. Used entries are removed from `declared`."""
    if types.is_struct(kind):
        fields = (f.with_type(_retyped(f.type, (*path, f.name), declared)) for f in kind)
        return pyarrow.struct(fields)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        items = _retyped(kind.value_type, path, declared)
        size = getattr(kind, "list_size", -1)
        return kind if items == kind.value_type else pyarrow.list_(items, size)
    return declared.pop(".".join(path), kind)


class ArrowReader(InferringReader):
    schema: ArrowSchema

    def known_spec(self) -> dict[str, Spec]:
        return self.schema.inferred.spec

    @property
    def needed(self) -> list[str]:
        """The columns in the projection. If it is empty, one column, to count the rows by."""
        spec = self.known_spec()
        if self.leaves is None:
            return list(spec)
        owners = [name for name, part in spec.items() for _ in nest.flatten(part)[0]]
        cheapest = sorted(spec, key=lambda name: OBJECT in nest.flatten(spec[name])[0])[:1]
        return list(dict.fromkeys(owners[leaf] for leaf in sorted(self.leaves))) or cheapest

    def remark(self) -> str:
        if self.leaves is None:
            return ""
        return f"reads {len(self.needed)} of {len(self.known_spec())} columns"


class ArrowParser(Parser[C]):
    def __init__(self, file: File, schema: ArrowSchema, names: Sequence[str]):
        super().__init__(file)
        self._conversion = schema.inferred
        self._specs, self._structure = nest.flatten(schema.inferred.spec)
        self.columns = pyarrow.schema([self._conversion.kind[name] for name in names])
        """The Arrow schema of the columns that are read."""

    @abstractmethod
    def table(self, records: C) -> Any:
        """The records as an Arrow batch of `columns`, in which missing values are still nulls."""

    def parse(self, records: C) -> Columns:
        read, rows = self._read(records), len(records)
        pairs = zip(self._structure.routes(), self._specs, strict=True)
        columns = [read[path] if path in read else zeros(spec, rows) for path, spec in pairs]
        return Columns(self._structure, columns, rows)

    def _read(self, records: C) -> dict[Path, Column]:
        return self._columns_of(self.table(records), records)

    def _columns_of(self, table: Any, records: C) -> dict[Path, Column]:
        try:
            columns, structure = nest.flatten(self._conversion.columns(table.to_struct_array()))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{self.where(records.place())}: {error}") from None
        return dict(zip(structure.routes(), columns, strict=True))
