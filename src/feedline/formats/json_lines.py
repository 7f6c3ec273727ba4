"""JSON Lines: an object on each line."""

import contextlib
import functools
import itertools
import json
import re
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types

from feedline.base.errors import Error, InvalidArgumentError
from feedline.base.halving import halving
from feedline.data import nest
from feedline.data.arrow_strings import owned_by_arrow
from feedline.data.column import Column
from feedline.data.elements import object_array
from feedline.data.object_column import ObjectColumn
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats import json_objects
from feedline.formats.arrow import (
    Conversion,
    Path,
    is_list_of_structs,
    leaf_arrays,
    leaves_with_nulls,
)
from feedline.formats.arrow_files import ArrowParser, ArrowReader, ArrowSchema
from feedline.formats.inference import INFERENCE_BYTES
from feedline.formats.line_index import IndexedLines
from feedline.formats.parser import Parser, RecordStart
from feedline.formats.records import Records, next_line_start, read_records
from feedline.formats.scanning import RecordRules
from feedline.formats.text_lines import undecodable

_FIRST_BYTES, _CHUNK_BYTES = 1 << 14, 1 << 20
_MAX_FAILURES = 1000
_WHITESPACE = b" \t"
_MAX_EXACT = 2**53
_MAX_DEPTH = 100
_OBJECT_IN_LIST = re.compile(rb"[\[,]\s*\{")
_NOT_FINITE = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')


@dataclass
class JsonSchema(ArrowSchema):
    """Has every key in the first 64 MB, with the type of the key's first values."""

    storage: FileEncoding

    def infer(self, files: list[File]) -> Conversion:
        if not files:
            raise InvalidArgumentError("Expected at least one file, but got none.")
        problems: list[Exception] = []
        samples = list(self._samples(files, problems))
        if not samples:
            raise next(iter(problems), InvalidArgumentError(f"{files[0]} is empty."))
        seen = functools.reduce(_merged, (batch.type for _, batch in samples), pyarrow.null())
        later = [name for name in self.declared if "." not in name and not _has(seen, name)]
        seen = pyarrow.struct([*seen, *((name, pyarrow.null()) for name in later)])
        kind = _without_nulls(self.chosen(seen, files[0]))

        gappy: set[Path] = set()
        by_arrow = pyarrow.schema(
            json_objects.fields_without(kind, set(json_objects.paths_of_lists(kind)))
        )
        for lines, batch in samples if by_arrow else ():
            with contextlib.suppress(ValueError):
                if batch.type != kind:
                    batch = _decode(lines, by_arrow, "ignore").to_struct_array()
                gappy.update(leaves_with_nulls(batch))
        return Conversion(kind, frozenset(gappy))

    @property
    def python_paths(self) -> list[Path]:
        """The lists of objects that Python parses: all but those with a declared type in them."""
        paths = json_objects.paths_of_lists(self.inferred.kind)
        return [x for x in paths if not any(y.startswith(".".join(x) + ".") for y in self.declared)]

    @property
    def _has_settled_types(self) -> bool:
        """Whether every column read is declared as text or floats, which gaps don't widen."""
        kinds = [self.declared.get(name, pyarrow.null()) for name in self.selected or ()]
        return bool(kinds) and all(types.is_string(x) or types.is_floating(x) for x in kinds)

    def _is_settled_by(self, seen: Any) -> bool:
        """Whether no later line could change the schema: each column has shown a single value."""
        if not self._has_settled_types:
            return False
        kinds = (seen[x].type if _has(seen, x) else pyarrow.null() for x in self.selected or ())
        return not any(types.is_null(kind) or types.is_nested(kind) for kind in kinds)

    def _samples(self, files: list[File], problems: list[Exception]) -> Iterator[tuple[Any, Any]]:
        """Runs of lines that Arrow can decode, each with its array. Errors go to `problems`."""

        def decodable_runs(file: File, lines: Records) -> Iterator[tuple[Records, Any]]:
            def decoded(rows: slice) -> Any:
                return lines[rows], _inferred(lines[rows]).to_struct_array()

            def failed(row: int, error: Any) -> None:
                problems.append(_line_error(file, lines[row : row + 1], self.storage, error))

            runs = halving(len(lines), decoded, ValueError, failed)
            return filter(None, itertools.takewhile(lambda _: len(problems) < _MAX_FAILURES, runs))

        budget = INFERENCE_BYTES
        size = _FIRST_BYTES if self._has_settled_types else _CHUNK_BYTES
        for file in files:
            try:
                for lines in filter(None, _lines(file, self.storage, RecordStart(), size)):
                    for sample in decodable_runs(file, lines):
                        budget -= max(int(sample[0].stops[-1] - sample[0].starts[0]), 1 << 12)
                        yield sample
                        if budget <= 0 or self._is_settled_by(sample[1].type):
                            return
                    if len(problems) >= _MAX_FAILURES:
                        return
            except (Error, OSError) as error:
                problems.append(error)


class JsonLines(ArrowReader):
    kind = "json_lines"

    schema: JsonSchema

    def parser(self, file: File) -> Parser[Any]:
        paths = enumerate(nest.structure_of(self.known_spec()).routes())
        unread = {path for i, path in paths if self.leaves is not None and i not in self.leaves}
        return JsonParser(file, self.schema, self.needed, unread)


class JsonParser(IndexedLines, ArrowParser[Records]):
    """Arrow parses the columns that form arrays, and Python the lists of objects."""

    def __init__(
        self, file: File, schema: JsonSchema, names: Sequence[str], unread: Collection[Path]
    ):
        super().__init__(file, schema, names)
        self._storage, self._declared = schema.storage, schema.declared
        reads_all = schema.selected is None and len(names) == schema.inferred.kind.num_fields
        self._other_keys = "error" if reads_all else "ignore"
        self._lists = [path for path in schema.python_paths if path[0] in names]
        self._by_arrow = pyarrow.schema(json_objects.fields_without(self.columns, self._lists))
        self._by_python = [path for path in self._lists if path not in unread]
        self._keys = json_objects.key_tree(schema.inferred.kind, self._lists)

    def records(self, place: RecordStart | None, size: int) -> Generator[Records]:
        return _lines(self.file, self._storage, place or RecordStart(), size)

    @property
    def rules(self) -> RecordRules:
        return RecordRules(self._storage, "json lines")

    def next_start(self, offset: int) -> int | None:
        return next_line_start(self.file, self._storage, offset)

    def table(self, records: Records) -> Any:
        return self._table(records, self.columns, self._other_keys)

    def exact_columns(self, records: Records) -> dict[str, Any]:
        """As `table`, with a list of Python's values for a column that has lists of objects."""
        if not self._lists:
            return dict(zip(self.columns.names, self.table(records).columns, strict=True))
        rows, owners = self._rows(records), {path[0] for path in self._lists}
        others = pyarrow.schema([field for field in self.columns if field.name not in owners])
        table = self._table(records, others, "ignore") if others else {}
        names = self.columns.names
        return {x: [row.get(x) for row in rows] if x in owners else table[x] for x in names}

    def _read(self, records: Records) -> dict[Path, Column]:
        if not self._lists:
            return super()._read(records)
        read: dict[Path, Column] = {}
        if self._by_arrow:
            read = self._columns_of(self._table(records, self._by_arrow, "ignore"), records)
        if self._by_python or not self._by_arrow:
            rows, size = self._rows(records), int((records.stops - records.starts).mean())
            with self._naming_line(records):
                for path in self._by_python:
                    lists = object_array(json_objects.lists_at(rows, path))
                    read[path] = ObjectColumn(lists, size)
        return read

    def _rows(self, records: Records) -> list[dict[str, Any]]:
        with self._naming_line(records, self._keys):
            if not _are_shallow(records):
                raise ValueError
            rows = json_objects.parsed(records)
            if self._other_keys == "error" and list(json_objects.unknown_keys(rows, self._keys)):
                raise ValueError("unexpected field")
        return rows

    @contextlib.contextmanager
    def _naming_line(self, records: Records, keys: Any = None) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            keys = keys or json_objects.key_tree(pyarrow.struct(self.columns))
            raise _line_error(self.file, records, self._storage, error, keys) from None

    def _table(self, records: Records, schema: Any, other_keys: str) -> Any:
        with self._naming_line(records):
            batch = _decode(records, schema, other_keys)
        for path, values in leaf_arrays(batch.to_struct_array()):
            if ".".join(path) not in self._declared and _may_be_rounded(values):
                self._require_exact(records, path)
        return batch

    def _require_exact(self, records: Records, path: Path) -> None:
        """Raise if Arrow has rounded an integer that is too long, or that stands among floats."""
        for line in records:
            for value in _values_at(json.loads(line), path) if re.search(rb"\d{16}", line) else ():
                if type(value) is int and abs(value) > _MAX_EXACT:
                    raise InvalidArgumentError(
                        f"{self.where(records.place())}: a float would round {value}. Pass "
                        f"column_types={{{'.'.join(path)!r}: 'uint64'}}, or float to allow that."
                    )


def _lines(file: File, storage: FileEncoding, place: RecordStart, size: int) -> Generator[Records]:
    with contextlib.closing(read_records(file, storage, place, size)) as chunks:
        yield from (records.without_blanks(_WHITESPACE) for records in chunks)


def _inferred(lines: Records) -> Any:
    """As `_decode`, for the lines' types. The objects in a list may differ in theirs."""

    def infer(text: bytes, count: int) -> Any:
        return _read(_finite(text), count, None, "infer")

    try:
        return _decode(lines, None, "infer")
    except ValueError:
        if not (_OBJECT_IN_LIST.search(lines.joined()) and _are_objects(lines)):
            raise
    return infer(json_objects.with_unlike_marked(json_objects.parsed(lines), infer), len(lines))


def _finite(text: bytes) -> bytes:
    if b"NaN" not in text and b"Infinity" not in text:
        return text
    return _NOT_FINITE.sub(lambda found: found[1] or b"0.5", text)


def _decode(lines: Records, schema: Any, other_keys: str) -> Any:
    """Decode the lines to a batch with a row for each. Raises `ValueError` if any line is bad."""
    if not _are_objects(lines):
        raise ValueError
    text = lines.joined()
    try:
        return _read(text, len(lines), schema, other_keys)
    except ValueError:
        if (finite := _finite(text)) is text:
            raise
    # Python writes NaN and Infinity, which Arrow may reject. Let it check the keys and types on a
    # copy without them, and take the float columns from Python's parser.
    batch = _read(finite, len(lines), schema, other_keys)
    objects = [] if schema is None else list(map(json.loads, lines))
    for index, field in enumerate(schema or ()):
        if any(types.is_floating(values.type) for _, values in leaf_arrays(batch[index])):
            column = pyarrow.array([row.get(field.name) for row in objects], field.type)
            batch = batch.set_column(index, field, column)
    return batch


def _read(text: bytes, count: int, schema: Any, other_keys: str) -> Any:
    table = pyarrow.json.read_json(
        owned_by_arrow(text),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 2),
        pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
    )
    table.validate(full=True)
    if len(table) != count:
        raise ValueError
    return table.combine_chunks().to_batches()[0]


def _are_objects(lines: Records) -> bool:
    """Whether each line starts and ends as an object does, and is shallow enough for the stack."""
    text = lines.as_arrow()
    if not pc.all(pc.match_substring_regex(text, r"^[ \t\r]*\{")).as_py():
        return False
    if not pc.all(pc.ends_with(pc.ascii_rtrim_whitespace(text.view("large_string")), "}")).as_py():
        return False
    return _are_shallow(lines)


def _are_shallow(lines: Records) -> bool:
    (long,) = (lines.stops - lines.starts > 20 * _MAX_DEPTH).nonzero()
    return all(map(_is_shallow, lines[long]))


def _is_shallow(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= _MAX_DEPTH:
        return True
    brackets = re.sub(rb'"(?:[^"\\]++|\\.)*+"|[^][{}"]+', b"", line)
    for _ in range(_MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"").replace(b"{}", b"")
    return brackets.count(b"[") + brackets.count(b"{") <= _MAX_DEPTH


def _line_error(
    file: File, lines: Records, storage: FileEncoding, error: Exception, keys: Any = None
) -> InvalidArgumentError:
    """The error that tells the user why the first of these lines can't be read."""
    line, number = next(iter(lines)), int(lines.lines[0])
    where = f"{file}, line {number}"
    try:
        value = json.loads(text := line.decode())
        text.encode()
    except UnicodeError:
        return undecodable(file, number, storage)
    except (ValueError, RecursionError) as problem:
        if b"\0" in line:
            return undecodable(file, number, storage)
        return InvalidArgumentError(
            f"{where}: expected one JSON object on each line, but got {text!r:.60} ({problem})."
        )
    if not isinstance(value, dict) or not str(error):
        return InvalidArgumentError(
            f"{where}: expected a JSON object at most {_MAX_DEPTH} levels deep, but got {text:.60}."
        )
    if "unexpected field" in str(error):
        key = next(json_objects.unknown_keys([value], keys), "")
        return InvalidArgumentError(
            f"{where}: the key {key!r} is not in the first 64 MB. Give its type, as in "
            f"column_types={{{key!r}: float}}, or name the columns= to read."
        )
    reason = re.sub(r"^JSON parse error: | in row \d+", "", str(error))
    return InvalidArgumentError(
        f"{where}: {reason}. A column has one type: declare it in column_types, leave it out of "
        "columns=, or pass over such lines with ignore_errors()."
    )


def _merged(ours: Any, theirs: Any) -> Any:
    """A type that holds both types' values, or else `ours`. Text that looks like a date is text."""
    if types.is_timestamp(theirs):
        theirs = pyarrow.string()
    if is_list_of_structs(theirs) and not is_list_of_structs(ours):
        ours = pyarrow.null() if types.is_list(ours) or types.is_string(ours) else ours
    if types.is_struct(theirs) and (types.is_struct(ours) or types.is_null(ours)):
        fields = {field.name: field.type for field in (ours if types.is_struct(ours) else ())}
        for field in theirs:
            fields[field.name] = _merged(fields.get(field.name, pyarrow.null()), field.type)
        return pyarrow.struct(fields)
    if types.is_list(theirs) and (types.is_list(ours) or types.is_null(ours)):
        return pyarrow.list_(_merged(getattr(ours, "value_type", ours), theirs.value_type))
    widens = types.is_null(ours) or (types.is_integer(ours) and types.is_floating(theirs))
    return theirs if widens else ours


def _without_nulls(kind: Any) -> Any:
    if types.is_struct(kind):
        return pyarrow.struct([(field.name, _without_nulls(field.type)) for field in kind])
    if types.is_list(kind):
        return pyarrow.list_(_without_nulls(kind.value_type))
    return pyarrow.float64() if types.is_null(kind) else kind


def _has(kind: Any, name: str) -> bool:
    return bool(kind.get_field_index(name) >= 0)


def _may_be_rounded(values: Any) -> bool:
    return types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= _MAX_EXACT


def _values_at(value: Any, path: Path) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _values_at(item, path)
    elif not path:
        yield value
    elif isinstance(value, dict):
        yield from _values_at(value.get(path[0]), path[1:])
