"""Infers the columns of JSON files from their first 64 MB."""

import contextlib
import functools
import sys
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow
from pyarrow import types

from feedline.base.errors import Error, InvalidArgumentError
from feedline.base.halving import halving
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.arrow.columns import Conversion, Path, is_list_of_structs
from feedline.formats.arrow.reader import ArrowSchema
from feedline.formats.inference import INFERENCE_BYTES, MIN_FILE_COST, blocks_for
from feedline.formats.json import by_arrow, by_python
from feedline.formats.json.arrays import depth_of_records
from feedline.formats.json.records import json_records, not_an_object
from feedline.formats.json.shapes import MAX_SPARSE_KEYS, Shape
from feedline.formats.text.records import Records

_FIRST_BYTES, _CHUNK_BYTES = 1 << 14, 1 << 20
_FIRST_ROWS = 64
_MAX_FAILURES = 1000


@dataclass(frozen=True)
class JsonConversion(Conversion):
    unselected: tuple[Any, ...] | None = None
    """The fields that were seen but not selected, if Arrow can parse them all."""
    has_only_lines: bool = True
    """Whether each file that was sampled has a record on each line."""
    is_plain: bool = False
    """Whether the records are not objects. Each is then the value of one column."""


@dataclass
class JsonSchema(ArrowSchema):
    """Infers a column for every key in the first 64 MB, with a type that holds all its values."""

    storage: FileEncoding

    def infer(self, files: list[File]) -> JsonConversion:
        if not files:
            raise InvalidArgumentError("Expected at least one file, but got none.")
        sample = _Sample(self, is_plain=False)
        sample.read(files)
        names_keys = self.selected is not None or self.declared.keys() - {by_python.VALUE}
        if not (sample.root.count or names_keys):
            values = _Sample(self, is_plain=True)
            values.read(files)
            # Some lines of any text are JSON by chance.
            sample = values if values.root.count >= len(values.problems) else sample
        root = sample.root
        if not root.count:
            raise next(iter(sample.problems), InvalidArgumentError(f"{files[0]} is empty."))
        unselected = sample.unselected()
        for name in self.declared:
            root.expect(name)
        kind = _without_nulls(self.chosen(root.kind(self.declared), files[0]))
        gaps = dict(root.leaves_with_gaps())
        long = {x for x, leaf in gaps.items() if leaf.is_long and ".".join(x) not in self.declared}
        return JsonConversion(
            kind,
            frozenset(gaps),
            frozenset(long),
            unselected,
            sample.has_only_lines,
            sample.is_plain,
        )

    @cached_property
    def python_paths(self) -> list[Path]:
        """The values that stay as Python parses them: all objects but those with declared types."""
        parents = {name[:i] for name in self.declared for i, x in enumerate(name) if x == "."}
        paths = by_python.paths_where(is_list_of_structs, self.inferred.kind)
        unlike = set(by_python.paths_where(by_python.ANY.equals, self.inferred.kind))
        return [path for path in paths if path in unlike or ".".join(path) not in parents]


class _Sample:
    """Python parses the lines that show something new, and Arrow checks that the others don't."""

    def __init__(self, schema: JsonSchema, *, is_plain: bool):
        self.root, self.is_plain = Shape(), is_plain
        self.problems: list[Exception] = []
        self.has_only_lines = True
        self._schema, self._selected = schema, schema.selected
        self._blocks = 1
        self._tracks_all = True
        """False once the keys that are not selected have proved too many."""
        self._check: tuple[Any, str, int] | None = None
        """The schema that Arrow holds lines to, what it does with other keys, and its leaves."""
        kinds = [schema.declared.get(name, pyarrow.null()) for name in self._selected or ()]
        self._has_settled_types = bool(kinds) and all(
            types.is_string(x) or types.is_floating(x) for x in kinds
        )
        """Whether every column read is declared as text or floats, which gaps don't widen."""

    def read(self, files: list[File]) -> None:
        budget = INFERENCE_BYTES
        for file in files:
            before = budget
            with contextlib.closing(self._chunks(file)) as chunks:
                for depth, lines in chunks:
                    self._add(file, depth, lines)
                    budget -= int(lines.stops[-1] - lines.starts[0])
                    if budget <= 0 or len(self.problems) >= _MAX_FAILURES or self._is_settled():
                        return
            budget = min(budget, before - MIN_FILE_COST) if self.root.count else budget
            if budget <= 0 or len(self.problems) >= _MAX_FAILURES:
                return

    def unselected(self) -> tuple[Any, ...] | None:
        selected = set(self._selected or self.root.fields)
        fields = tuple(field for field in self.root.kind({}) if field.name not in selected)
        is_typed = not any(by_python.has_unlike_objects(field.type) for field in fields)
        return fields if self._tracks_all and is_typed else None

    def _chunks(self, file: File) -> Generator[tuple[int | None, Records]]:
        storage = self._schema.storage
        size = _CHUNK_BYTES
        if self._has_settled_types:  # A line may be enough, and a span is read with a small buffer.
            file, size = file.between(0, sys.maxsize), _FIRST_BYTES
        try:
            depth = depth_of_records(file, storage)
            self.has_only_lines &= depth is None
            place, blocks = None, 0
            # Where the objects prove to be wide, reading goes on in larger chunks.
            while self._blocks > 2 * blocks:
                blocks = self._blocks
                with contextlib.closing(
                    json_records(file, storage, depth, place, size * blocks)
                ) as chunks:
                    for lines in filter(None, chunks):
                        if self._blocks > 2 * blocks:
                            place = lines.place()
                            break
                        first = 0 if self.root.count else _FIRST_ROWS
                        yield from ((depth, x) for x in (lines[:first], lines[first:]) if x)
                    else:
                        return
        except (Error, OSError) as error:
            self.problems.append(error)  # Reading will report the error.

    def _add(self, file: File, depth: int | None, lines: Records) -> None:
        if self._shows_nothing_new(lines):
            return

        def failed(row: int, error: Exception) -> list[dict[str, Any]]:
            problem = not_an_object(file, self._schema.storage, depth, lines[row : row + 1])
            self.problems.append(problem)
            return []

        rows: list[dict[str, Any]] = []
        parsed = functools.partial(by_python.parsed, is_plain=self.is_plain)
        for run in halving(len(lines), lambda x: parsed(lines[x]), ValueError, failed):
            rows += run
            if len(self.problems) >= _MAX_FAILURES:
                break
        if rows:
            self._add_rows(file, rows)

    def _add_rows(self, file: File, rows: list[dict[str, Any]]) -> None:
        root, selected = self.root, set(self._selected or ())
        if not self._tracks_all:
            rows = [{key: row[key] for key in row if key in selected} for row in rows]
        root.add(rows)
        leaves, _ = root.settle_sparse()
        if root.classes != {dict}:
            if not selected:
                raise _no_table(file, list(root.fields))
            root.classes, self._tracks_all = {dict}, False
            root.fields = {key: x for key, x in root.fields.items() if key in selected}
        self._blocks = blocks_for(leaves) if self._tracks_all else 1
        kind, other_keys = list(root.kind({})), "error"
        own = [field for field in kind if field.name in selected]
        # Arrow ignores unknown keys at every depth or at none.
        if own and len(own) == len(selected) and not any(_has_struct(x.type) for x in own):
            kind, other_keys, leaves = own, "ignore", len(own)
        is_typed = not any(by_python.has_unlike_objects(field.type) for field in kind)
        self._check = (pyarrow.schema(kind), other_keys, leaves) if is_typed else None

    def _shows_nothing_new(self, lines: Records) -> bool:
        if self._check is None or self.is_plain:
            return False
        schema, other_keys, leaves = self._check
        # Arrow has a cost for each column, which a few wide lines don't repay.
        if leaves > 16 * len(lines) or leaves * len(lines) > by_arrow.MAX_CELLS:
            return False
        batch = by_arrow.decoded(lines, schema, other_keys)
        return batch is not None and self.root.add_array(batch.to_struct_array())

    def _is_settled(self) -> bool:
        """Whether no later line could change the schema: each column has shown a single value."""
        shapes = (self.root.fields.get(name, Shape()) for name in self._selected or ())
        return self._has_settled_types and all(
            x.classes and x.classes.isdisjoint({dict, list}) for x in shapes
        )


def _no_table(file: File, keys: list[str]) -> InvalidArgumentError:
    problem = (
        f"its objects have more than {MAX_SPARSE_KEYS} different keys, and each has few of them"
        if by_python.is_encodable(keys)
        else "a key has half of a surrogate pair"
    )
    return InvalidArgumentError(
        f"{file} is no table: {problem}. Name the columns= to read, or keep each object as it is "
        "with TextLineDataset(path).map(json.loads)."
    )


def _has_struct(kind: Any) -> bool:
    return bool(_has_struct(kind.value_type) if types.is_list(kind) else types.is_struct(kind))


def _without_nulls(kind: Any) -> Any:
    if types.is_struct(kind):
        return pyarrow.struct([(field.name, _without_nulls(field.type)) for field in kind])
    if types.is_list(kind):
        return pyarrow.list_(_without_nulls(kind.value_type))
    return pyarrow.float64() if types.is_null(kind) else kind
