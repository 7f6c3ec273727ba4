"""The sources for a `datasets.Dataset`: its Arrow data, or the rows that its format makes."""

import contextlib
import copy
import sys
import zlib
from collections.abc import Iterator
from dataclasses import field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow

from feedline.base.errors import Error, Failure, InvalidArgumentError
from feedline.base.extras import require_internal
from feedline.base.halving import halving
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array, to_element
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.data.spec import UNKNOWN_SPEC, Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.node import Node
from feedline.formats.arrow.columns import size_of_array, slices_between
from feedline.formats.hugging_face.features import Converter, null_paths, unstored_bytes
from feedline.ops.sources.indexed import IndexedSource
from feedline.ops.sources.sequence import FromSequence

TABLE_FORMATS = ("arrow", "pandas", "polars")
_SAMPLED_BATCHES = 16
_SAMPLED_ROWS = 16


def table_source(dataset: Any, name: str | None) -> Node:
    require_internal(
        hasattr(dataset, "_indices"), sys.modules["datasets"], "a Dataset's `_indices`"
    )
    chosen = dataset._indices
    indices = None if chosen is None else chosen.column(0).to_numpy().astype(np.int64)
    settings = dataset.format
    if settings["type"] in TABLE_FORMATS:
        raise table_format_error(settings["type"])
    shown = dataset.column_names if settings["output_all_columns"] else settings["columns"]
    features = {key: x for key, x in dataset.features.items() if key in shown}
    if settings["type"] is None:
        return HuggingFaceTable(dataset.data, indices, features, name=name)
    stored = HuggingFaceTable(dataset.data, indices, dict(dataset.features))
    # A copy, since `set_format` changes a dataset in place.
    return FormattedRows(copy.copy(dataset), len(dataset), stored, name=name)


def table_format_error(kind: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The dataset has the format {kind!r}, which makes a table of each row. "
        "Pass dataset.with_format(None)."
    )


class HuggingFaceTable(IndexedSource):
    kind = "from_huggingface"

    data: Any
    """The library's own table. One that is mapped from files is pickled as their paths."""
    indices: Array | None
    """The table's rows that `select`, `shuffle` or `filter` chose, or `None` for all."""
    features: dict[str, Any]

    @cached_property
    def spec(self) -> Spec:
        if not self._is_regular:
            return UNKNOWN_SPEC
        empty = pyarrow.RecordBatch.from_pylist([], self._table.schema)
        spec: Spec = self._columns(empty).element_spec
        return spec

    @property
    def cardinality(self) -> int:
        return len(self.data if self.indices is None else self.indices)

    @cached_property
    def row_bytes(self) -> int:
        batches = self._batches[:: max(1, len(self._batches) // _SAMPLED_BATCHES)]
        total = sum(
            size_of_array(batch[name]) + unstored_bytes(feature, batch[name])
            for batch in batches
            for name, feature in self.features.items()
        )
        return total // max(sum(map(len, batches)), 1)

    def arguments(self) -> dict[str, Any]:
        return {"length": self.cardinality, "rows": self._digest}

    def title(self) -> str:
        return f"from_huggingface({self.cardinality} rows)"

    def between(self, start: int, stop: int) -> Block:
        if self.indices is not None:
            return self._gathered(self.indices[start:stop])
        return self._converted(slices_between(self._batches, self._splits, start, stop))

    def gatherer(self, context: Context) -> Gatherer:
        return lambda at: self._gathered(at if self.indices is None else self.indices[at])

    def _gathered(self, rows: Array) -> Block:
        if len(rows) == 1 and not self._has_missing_text:
            return self._one_row(int(rows[0]))
        order = np.argsort(rows)
        return self._converted(list(self._pieces(rows[order]))).take(np.argsort(order))

    def _one_row(self, row: int) -> Rows:
        """One row, for `dataset[i]`. Making columns of it would take ten times as long."""
        part = int(self._splits.searchsorted(row, "right")) - 1
        row -= int(self._splits[part])
        pairs = zip(self._converters.items(), self._batches[part].columns, strict=True)
        try:
            found = {name: converter.value(array, row) for (name, converter), array in pairs}
            return Rows([found if self._is_regular else to_element(found)])
        except (Error, OSError) as error:
            return self._failed(row, error)

    def _failed(self, row: int, error: Exception) -> Rows:
        return Rows([Failure(error, f"In {self}.")])

    def _pieces(self, rows: Array) -> Iterator[Any]:
        """The rows with these ascending numbers. Arrow's own `take` would first join all chunks."""
        cuts = np.searchsorted(rows, self._splits)
        parts = np.flatnonzero(cuts[1:] > cuts[:-1])
        within = rows - np.repeat(self._splits[:-1], np.diff(cuts))
        for part, start, stop in np.stack([parts, cuts[parts], cuts[parts + 1]], 1).tolist():
            yield from _taken(self._batches[part], within[start:stop])

    def _converted(self, pieces: list[Any]) -> Block:
        """The pieces as one block, in which a row whose file can't be read is a `Failure`."""
        table = pyarrow.Table.from_batches(pieces, self._table.schema).combine_chunks()

        def convert(rows: slice) -> Block:
            block = concatenate(list(map(self._columns, table[rows].to_batches())))
            return block if self._is_regular else Rows(list(map(to_element, block.elements())))

        return concatenate(list(halving(len(table), convert, (Error, OSError), self._failed)))

    def _columns(self, batch: Any) -> Columns:
        found = {name: x.columns(batch[name]) for name, x in self._converters.items()}
        columns, structure = nest.flatten(found)
        return Columns(structure, columns, len(batch))

    @cached_property
    def _table(self) -> Any:
        return self.data.table.select(list(self.features))

    @cached_property
    def _batches(self) -> list[Any]:
        return [batch for batch in self._table.to_batches() if len(batch)]

    @cached_property
    def _splits(self) -> Array:
        return splits_of(list(map(len, self._batches)))

    @cached_property
    def _converters(self) -> dict[str, Converter]:
        kinds = self._table.schema
        return {
            name: Converter(feature, kinds.field(name).type, self._nulls[name])
            for name, feature in self.features.items()
        }

    @cached_property
    def _is_regular(self) -> bool:
        return all(converter.is_regular for converter in self._converters.values())

    @cached_property
    def _has_missing_text(self) -> bool:
        """Whether some text is null. Only a column tells `batch` the type of such a `None`."""
        return self._is_regular and any(self._nulls.values())

    @cached_property
    def _nulls(self) -> dict[str, set[tuple[str, ...]]]:
        return {name: self._nulls_of(name) for name in self.features}

    def _nulls_of(self, name: str) -> set[tuple[str, ...]]:
        """Where a column has nulls among the chosen rows, since a `filter` often drops them all."""
        paths: set[tuple[str, ...]] = set()
        for part, batch in enumerate(self._batches):
            found = set(null_paths(batch[name]))
            if self.indices is not None and not found <= paths:
                start, stop = np.searchsorted(self._ascending, self._splits[part : part + 2])
                chosen = _taken(batch[name], self._ascending[start:stop] - self._splits[part])
                found = {path for piece in chosen for path in null_paths(piece)}
            paths |= found
        return paths

    @cached_property
    def _ascending(self) -> Array:
        assert self.indices is not None
        return np.sort(self.indices)

    @cached_property
    def _digest(self) -> str:
        """A checksum of the selection and some rows. The library's own varies by process."""
        length, indices = self.cardinality, self.indices
        rows = np.linspace(0, length - 1, min(length, _SAMPLED_ROWS), dtype=np.int64)
        checksum = 0 if indices is None else zlib.crc32(indices.tobytes())
        for piece in self._pieces(rows if indices is None else np.sort(indices[rows])):
            for row in range(len(piece)):
                # Text, since the bytes of a slice depend on how the table is cut into chunks.
                values = [
                    getattr(x, "storage", x)[row : row + 1].to_pylist() for x in piece.columns
                ]
                checksum = zlib.crc32(ascii(values).encode(), checksum)
        return f"{checksum:08x}"


def _taken(source: Any, rows: Array) -> list[Any]:
    """Rows of an Arrow array or batch, in pieces. A slice costs a fraction of a `take`."""
    if len(rows) > 2:
        with contextlib.suppress(NotImplementedError):  # String views have no `take`.
            return [source.take(rows)]
    return [source.slice(row, 1) for row in rows.tolist()]


class FormattedRows(FromSequence):
    """The rows as the dataset itself gives them, since its format or transform may do anything."""

    stored: HuggingFaceTable = field(compare=False)

    def arguments(self) -> dict[str, Any]:
        return self.stored.arguments()

    def title(self) -> str:
        return f"from_huggingface({self.length} rows, format={self.sequence.format['type']!r})"
