"""Reads files for `convert`, as Arrow batches of one schema with nulls for missing values."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from feedline.base.errors import InvalidArgumentError
from feedline.base.halving import first_bad_row
from feedline.cli.sources import InputFiles, blocks_of
from feedline.data.arrow_strings import to_arrow
from feedline.data.block import Columns, raise_failures, zeros
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.formats.arrow.reader import ArrowParser, ArrowReader
from feedline.formats.json.by_python import has_unlike_objects
from feedline.formats.json.reader import JsonParser

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class JsonBatch:
    """Takes a batch's place from JSON to JSON, where objects need not have one type."""

    columns: dict[str, Any]
    """Arrow arrays, and lists of Python's values."""
    rows: int

    def __len__(self) -> int:
        return self.rows


def read(source: InputFiles, bar: Any, target: str) -> Iterator[Any]:
    """The files' batches. The first is empty, so that there is always one to give the schema."""
    if source.kind in ("parquet", "jsonl"):
        return _as_stored(source, bar, target)
    if source.kind == "csv":
        return _of_columns(source.records(), bar, nan_is_gap=True)
    if source.kind != "tfrecord":
        raise InvalidArgumentError(
            f"convert reads CSV, JSON Lines, Parquet and TFRecord, but {source.files[0]} looks "
            f"like {source.kind}. If it is one of those, pass --format."
        )
    from feedline.cli.examples import parse, schema_of  # It brings in Numba.

    # A feature that only the last record has must not be lost.
    found = schema_of(source.files, source.options.get("columns"), math.inf)
    optional = [name for name, seen in found.context.items() if seen.counts == {0, 1}]
    batches = _of_columns(parse(source.records(), found), bar)
    return (_unlisted(batch, optional) for batch in batches)


def _as_stored(source: InputFiles, bar: Any, target: str) -> Iterator[Any]:
    """The parsers' own batches. Going through elements would make floats of integers with nulls."""
    reader = node_of("convert", source.records())
    assert isinstance(reader, ArrowReader)
    kind, is_json = reader.schema.inferred.kind, source.kind == target == "jsonl"
    if not is_json and (unlike := [field.name for field in kind if has_unlike_objects(field.type)]):
        raise InvalidArgumentError(
            f"The objects in {unlike[0]!r} differ in their types, which only JSON can hold. "
            "Name the other columns with --columns."
        )
    yield pyarrow.RecordBatch.from_pylist([], pyarrow.schema(kind))
    for parser in map(reader.parser, source.files):
        assert isinstance(parser, ArrowParser)
        with contextlib.closing(parser.records(None, _CHUNK_BYTES)) as chunks:
            for records in filter(None, chunks):
                bar.update(len(records))
                if is_json and isinstance(parser, JsonParser):
                    yield JsonBatch(_parsed(parser.exact_columns, records), len(records))
                else:
                    yield _parsed(parser.table, records)


def _parsed(parse: Callable[[Any], Any], records: Any) -> Any:
    try:
        return parse(records)
    except InvalidArgumentError as error:
        # Only the error of a single record says where it is.
        bad = first_bad_row(len(records), lambda x: parse(records[x]), InvalidArgumentError)
        raise (error if bad is None else bad[1]) from None


def _of_columns(dataset: Dataset, bar: Any, *, nan_is_gap: bool = False) -> Iterator[Any]:
    spec = dataset.element_spec
    empty = [_array(zeros(leaf, 0), False) for leaf in spec.values()]
    yield pyarrow.record_batch(empty, list(spec))
    for block in raise_failures(blocks_of(dataset, bar)):
        assert isinstance(block, Columns)
        yield pyarrow.record_batch([_array(c, nan_is_gap) for c in block.columns], list(spec))


def _array(source: Any, nan_is_gap: bool) -> Any:
    if isinstance(source, Text) and len(source.shape) == 1:
        return to_arrow(source)
    if isinstance(source, np.ndarray) and source.ndim == 1:
        return pyarrow.array(source, from_pandas=nan_is_gap)
    rows = RaggedColumn.of(source, 0)
    return pyarrow.LargeListArray.from_arrays(rows.splits, _array(rows.values, nan_is_gap))


def _unlisted(batch: Any, names: list[str]) -> Any:
    """Replace each named column's lists, of at most one item, with that item or a null."""
    for name in names:
        lists = batch.column(name)
        firsts = pc.if_else(pc.equal(lists.value_lengths(), 1), lists.offsets[:-1], None)
        index = batch.schema.get_field_index(name)
        batch = batch.set_column(index, name, lists.values.take(firsts))
    return batch
