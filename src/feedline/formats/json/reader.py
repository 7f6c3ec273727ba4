"""Reads JSON values: one on each line, or all in one array."""

import contextlib
from collections.abc import Collection, Generator, Iterator, Sequence
from typing import Any, cast

import pyarrow

from feedline.base.errors import InvalidArgumentError
from feedline.data.block import Columns
from feedline.data.column import Column
from feedline.data.elements import object_array
from feedline.data.object_column import ObjectColumn
from feedline.data.spec import Spec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.formats.arrow.columns import Path, leaf_arrays
from feedline.formats.arrow.reader import ArrowParser, ArrowReader
from feedline.formats.indexing.scanning import Extents, RecordRules
from feedline.formats.json import by_arrow, by_python
from feedline.formats.json.arrays import as_lines, depth_of_records, is_named_as_lines
from feedline.formats.json.columns import ColumnBuilder, MisfitError, declaration_for, values_at
from feedline.formats.json.records import json_records, not_an_object
from feedline.formats.json.schema import JsonConversion, JsonSchema
from feedline.formats.parser import Parser, RecordStart
from feedline.formats.text.index import IndexedLines
from feedline.formats.text.records import Records, next_line_start

_TEXT_COPIES, _BYTES_A_CELL = 7, 16
"""What parsing takes, as measured. A key that a line lacks has a cell too."""


class JsonLines(ArrowReader):
    kind = "json_lines"

    schema: JsonSchema

    def known_spec(self) -> Spec:
        found = cast("JsonConversion", self.schema.inferred)
        return found.spec[by_python.VALUE] if found.is_plain else found.spec

    def parser(self, file: File) -> Parser[Any]:
        found = cast("JsonConversion", self.schema.inferred)
        paths = enumerate(found.leaves)
        unread = {path for i, path in paths if self.leaves is not None and i not in self.leaves}
        # Checking the layout costs a read. Skip it for a file that is named as JSON Lines, if all
        # the sampled files had a record on each line.
        is_sure = is_named_as_lines(file) and found.has_only_lines
        depth = None if is_sure else depth_of_records(file, self.schema.storage)
        parser = JsonParser if depth is None else _JsonValuesParser
        return parser(file, self.schema, self.needed, unread, depth)


class JsonParser(IndexedLines, ArrowParser[Records]):
    """Arrow parses the columns that form arrays, and Python the objects and what Arrow refuses."""

    def __init__(
        self,
        file: File,
        schema: JsonSchema,
        names: Sequence[str],
        unread: Collection[Path],
        depth: int | None = None,
    ):
        super().__init__(file, schema, names)
        found, read = cast("JsonConversion", schema.inferred), set(names)
        self._storage, self._declared, self._depth = schema.storage, schema.declared, depth
        self._is_plain = found.is_plain
        self._objects = {path for path in schema.python_paths if path[0] in read}
        self._by_arrow = pyarrow.schema(by_python.fields_without(self.columns, self._objects))
        self._by_python = self._objects.difference(unread)
        self._reads_all = schema.selected is None and len(read) == found.kind.num_fields
        self._keys = by_python.key_tree(pyarrow.struct(self.columns), self._objects) or {}
        """The keys that an object may have. With unread columns, any top-level key is fine."""
        for name in {path[0] for path in unread} & read:
            self._keys[name] = None
        self._checks_keys = self._reads_all or any(x is not None for x in self._keys.values())
        self._everything = None
        """A schema of all keys, by which Arrow can refuse a new one at any depth."""
        if self._checks_keys and not self._objects and found.unselected is not None:
            fields = [*found.kind, *found.unselected]
            if not any(by_python.has_unlike_objects(field.type) for field in fields):
                self._everything = pyarrow.schema(fields)

    def records(self, place: RecordStart | None, size: int) -> Generator[Records]:
        width = max(len(self._everything or ()), len(self._conversion.leaves), 1)
        rows = max(by_arrow.MAX_CELLS // width, size // (4 * width), 1)
        chunks = json_records(self.file, self._storage, self._depth, place, size)
        with contextlib.closing(chunks):
            for records in chunks:
                yield from (records[i : i + rows] for i in range(0, len(records), rows))

    @property
    def rules(self) -> RecordRules:
        return RecordRules(self._storage, "json lines" if self._depth is None else "json values")

    def next_start(self, offset: int) -> int | None:
        return next_line_start(self.file, self._storage, offset)

    def parse(self, records: Records) -> Columns:
        block = super().parse(records)
        if not self._is_plain:
            return block
        return Columns(block.structure.children[0], block.columns, len(block))

    def bytes_without_gil(self, records: Records) -> int:
        checks_in_python = self._checks_keys and self._everything is None
        return 0 if self._by_python or self._is_plain or checks_in_python else records.nbytes

    def scratch_bytes(self, records: Records) -> int:
        cells = len(records) * len(self._everything or self._by_arrow)
        return _TEXT_COPIES * records.nbytes + _BYTES_A_CELL * cells

    def table(self, records: Records) -> Any:
        return self._table(records, self.columns, None)

    def exact_columns(self, records: Records) -> dict[str, Any]:
        """As `table`, with a list of Python's values for each column that Arrow can't hold."""
        unencodable: dict[Path, list[str]] = {}
        owners = {path[0] for path in self._objects}
        rows = self._rows(records) if owners else None
        others = pyarrow.schema([field for field in self.columns if field.name not in owners])
        table = self._table(records, others, rows, unencodable) if others else {}
        if owners := owners | {path[0] for path in unencodable}:
            rows = rows or self._rows(records)
        names = self.columns.names
        return {x: [row.get(x) for row in rows or ()] if x in owners else table[x] for x in names}

    def _read(self, records: Records) -> dict[Path, Column]:
        read: dict[Path, Column] = {}
        unencodable: dict[Path, list[str]] = {}
        rows = self._rows(records) if self._by_python or not self._by_arrow else None
        if self._by_arrow:
            read = self._columns_of(
                self._table(records, self._by_arrow, rows, unencodable), records
            )
        for path, texts in unencodable.items():
            read[path] = Text.of(object_array(texts), str)
        for path in self._by_python:
            size = int((records.stops - records.starts).mean()) // len(self._by_python)
            with self._naming(records):
                read[path] = ObjectColumn(object_array(values_at(rows or [], path)), size)
        return read

    def _table(
        self,
        records: Records,
        schema: Any,
        rows: list[dict[str, Any]] | None,
        unencodable: dict[Path, list[str]] | None = None,
    ) -> Any:
        """The records as a batch of `schema`. `rows` is the result of `_rows`, if it was called."""
        if rows is None and (self._is_plain or (self._checks_keys and self._everything is None)):
            rows = self._rows(records)
        if rows is None and self._everything is not None:
            batch = by_arrow.decoded(records, self._everything, "error")
            batch = batch if batch is None or self._reads_all else batch.select(schema.names)
        else:
            batch = None if self._is_plain else by_arrow.decoded(records, schema, "ignore")
        if batch is not None and not self._may_be_rounded(batch):
            return batch
        with self._naming(records):
            builder = ColumnBuilder(self._declared, unencodable)
            return builder.batch(rows or self._rows(records), schema)

    def _may_be_rounded(self, batch: Any) -> bool:
        return any(
            by_arrow.may_be_rounded(values) and ".".join(path) not in self._declared
            for path, values in leaf_arrays(batch.to_struct_array())
        )

    def _rows(self, records: Records) -> list[dict[str, Any]]:
        """The records as Python parses them. Raises for a key that would be lost."""
        try:
            rows = by_python.parsed(records, is_plain=self._is_plain)
        except ValueError:
            raise not_an_object(self.file, self._storage, self._depth, records) from None
        for path, value in by_python.unknown_keys(rows, self._keys) if self._checks_keys else ():
            if self._reads_all or len(path) > 1:
                name = ".".join(path)
                raise InvalidArgumentError(
                    f"{self.where(records.place())}: the key {name!r} is not in the data that the "
                    f"columns were inferred from. Pass column_types="
                    f"{{{name!r}: {declaration_for(value)}}}, or name other columns= to read."
                )
        return rows

    @contextlib.contextmanager
    def _naming(self, records: Records) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            raise InvalidArgumentError(f"{self.where(records.place())}: {error}") from None


class _JsonValuesParser(JsonParser):
    """Reads an array, or indented objects. Its records can be found only from the file's start."""

    unit = "record"
    reads_from_end = False

    def next_start(self, offset: int) -> None:
        return None

    def records_in(self, extents: Extents) -> Records:
        data = as_lines(extents.data, extents.splits[1:] - extents.gaps, self._depth or 0)
        return super().records_in(extents._replace(data=data))
