"""Writes Arrow batches in each format. What a format can't hold is an error, or a warning."""

import collections
import contextlib
import gzip
import itertools
import json
import os
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO

import numpy as np
import pyarrow
import pyarrow.compute as pc
import pyarrow.parquet
from pyarrow import types

from feedline.base.atomic import remove_abandoned, replacing
from feedline.base.errors import DataWarning, InvalidArgumentError, warn
from feedline.cli.formulas import without_formulas
from feedline.cli.sources import CONVERTIBLE, format_by_name
from feedline.cli.tables import JsonBatch
from feedline.data.arrow_strings import arrow_type
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text, to_buffers
from feedline.files.folders import COMPRESSION_SUFFIXES, extension_of
from feedline.files.locations import File
from feedline.formats.arrow.columns import is_list, plain_array
from feedline.formats.csv.layout import DELIMITER_BY_EXTENSION

_ROW_GROUP_BYTES = 32 << 20


def write(
    output: str, kind: str | None, read: Callable[[str], Iterator[Any]], formulas: str | None
) -> int:
    """Write a file, whole or not at all, and say how many records it has."""
    file, total = File.of(output), 0
    if (kind := kind or format_by_name(file.base_name)) not in CONVERTIBLE:
        raise InvalidArgumentError(f"The name {file} gives no format to write. Pass --to.")
    extension = os.path.splitext(file.name)[1][1:].lower()
    if file.is_remote or (f".{extension}" in COMPRESSION_SUFFIXES and extension != "gz"):
        raise InvalidArgumentError(
            f"Expected a local file, plain or .gz, to write, but got {file}."
        )
    if os.path.isdir(file.name) or not os.path.isdir(os.path.dirname(file.absolute().name)):
        raise InvalidArgumentError(f"Expected a file in a folder that exists, but got {file}.")
    if kind == "parquet" and extension == "gz":
        raise InvalidArgumentError("Parquet is compressed within. Leave out the .gz.")

    def counted() -> Generator[Any]:
        nonlocal total
        for batch in read(str(kind)):
            total += len(batch)
            yield batch

    remove_abandoned(file.name)
    with contextlib.ExitStack() as stack:
        sink: Any = stack.enter_context(replacing(file.name))
        if extension == "gz":
            sink = stack.enter_context(gzip.GzipFile("", "wb", 6, sink, mtime=0))
        batches = stack.enter_context(contextlib.closing(counted()))
        if kind == "csv":
            delimiter = DELIMITER_BY_EXTENSION.get(extension_of(file.base_name), b",")
            _write_csv(batches, sink, delimiter.decode(), formulas)
        elif kind == "jsonl":
            _write_json_lines(batches, sink)
        elif kind == "parquet":
            _write_parquet(batches, sink)
        else:
            _write_tf_records(batches, sink)
    return total


def _write_parquet(batches: Iterator[Any], sink: BinaryIO) -> None:
    held, size = [next(batches)], 0
    try:
        writer = pyarrow.parquet.ParquetWriter(sink, held[0].schema, write_page_checksum=True)
    except pyarrow.ArrowNotImplementedError as error:  # As for an object that never has a key.
        raise InvalidArgumentError(
            f"Parquet can't hold one of the columns ({error}). Name the others with --columns."
        ) from None
    with writer:
        for batch in itertools.chain(batches, [None]):
            if batch is not None:
                held.append(batch.cast(writer.schema))
                size += batch.nbytes
            if held and (batch is None or size >= _ROW_GROUP_BYTES):
                writer.write_table(pyarrow.Table.from_batches(held))
                held, size = [], 0


def _write_json_lines(batches: Iterator[Any], sink: BinaryIO) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for batch in batches:
        given = batch.columns if isinstance(batch, JsonBatch) else dict(_columns(batch))
        columns = (
            x if type(x) is list else _for_json(name, x).to_pylist() for name, x in given.items()
        )
        rows = (dict(zip(given, row, strict=True)) for row in zip(*columns, strict=True))
        # A lone surrogate, which UTF-8 lacks, gets the escape that it had.
        sink.write("".join(f"{encode(row)}\n" for row in rows).encode(errors="backslashreplace"))


def _write_csv(batches: Iterator[Any], sink: Any, delimiter: str, formulas: str | None) -> None:
    def lines(columns: list[Any]) -> bytes:
        quote, nothing, between, end = pyarrow.array(['"', "", delimiter, "\n"], arrow_type(str))
        special = r'["\r\n,;|\t]|^\s|\s$'
        cells = []
        for texts in (column.fill_null("") for column in columns):
            escaped = pc.replace_substring(texts, '"', '""')
            quoted = pc.binary_join_element_wise(quote, escaped, quote, nothing)
            cells.append(pc.if_else(pc.match_substring_regex(texts, special), quoted, texts))
        rows = pc.binary_join_element_wise(*cells, between)
        # Readers pass over a row of delimiters alone, but not one that starts with a quoted gap.
        gaps = delimiter * (len(columns) - 1)
        rows = pc.if_else(pc.equal(rows, gaps), pyarrow.scalar(f'""{gaps}', rows.type), rows)
        data, splits = to_buffers(pc.binary_join_element_wise(rows, nothing, end))
        return data[splits[0] : splits[-1]].tobytes()

    written = 0
    for index, batch in enumerate(batches):
        columns, texts = dict(_flat_columns(batch)), []
        if index == 0:
            names = (pyarrow.array([name], arrow_type(str)) for name in columns)
            sink.write(lines([without_formulas(name, formulas) for name in names]))
        for name, array in columns.items():
            if is_list(array.type):
                raise InvalidArgumentError(
                    f"CSV can't hold the lists of {name!r}. Name the others with --columns."
                )
            text = _as_text(name, array)
            is_number = _is_number(array.type)
            texts.append(text if is_number else without_formulas(text, formulas, name, written))
        sink.write(lines(texts))
        written += len(batch)


def _write_tf_records(batches: Iterator[Any], sink: BinaryIO) -> None:
    from feedline.formats.tf_record.writer import Framing  # These bring in Numba.
    from feedline.functions.example.serializing import serializer_for

    framing, rounded = Framing(None), set[str]()
    for batch in batches:
        columns = {name: _as_feature(name, x, rounded) for name, x in sorted(_flat_columns(batch))}
        records = serializer_for(tuple(columns)).columns(*columns.values())
        sink.write(framing.encode(*to_buffers(records.values)))
    if rounded:
        warn(f"tf.Example has 32-bit floats, so {sorted(rounded)} lost digits.", DataWarning)


def _columns(batch: Any) -> Iterator[tuple[str, Any]]:
    return zip(batch.schema.names, map(plain_array, batch.columns), strict=True)


def _flat_columns(batch: Any) -> list[tuple[str, Any]]:
    """The batch's columns, with each struct replaced by a column such as `a.b` for each field."""

    def flatten(name: str, array: Any) -> Iterator[tuple[str, Any]]:
        if not types.is_struct(array.type):
            yield name, array
            return
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from flatten(f"{name}.{field.name}", plain_array(child))

    columns = [pair for whole in _columns(batch) for pair in flatten(*whole)]
    for name, count in collections.Counter(name for name, _ in columns).items():
        if count > 1:
            raise InvalidArgumentError(f"{name!r} is both a column and the field of a struct.")
    return columns


def _as_text(name: str, array: Any) -> Any:
    try:
        texts = array.cast(arrow_type(str))
    except pyarrow.ArrowException:
        raise InvalidArgumentError(
            f"The column {name!r} holds {array.type} that has no form as text. "
            "Name the others with --columns."
        ) from None
    if types.is_floating(array.type):  # So that it is not taken for integers when it is read.
        return pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.0")
    return texts


def _is_number(kind: Any) -> bool:
    return any(test(kind) for test in (types.is_integer, types.is_floating, types.is_boolean))


def _for_json(name: str, array: Any) -> Any:
    """The array with dates, decimals and bytes as text, and NaN as null."""
    gaps = array.is_null()
    if types.is_struct(array.type):
        children = [_for_json(name, plain_array(child)) for child in array.flatten()]
        return pyarrow.StructArray.from_arrays(children, array.type.names, mask=gaps)
    if is_list(array.type):
        splits = splits_of(pc.list_value_length(array).fill_null(0).to_numpy())
        items = _for_json(name, plain_array(array.flatten()))
        return pyarrow.LargeListArray.from_arrays(splits, items, mask=gaps)
    if types.is_floating(array.type):
        array = array.cast(pyarrow.float64())
        return pc.if_else(pc.is_nan(array), None, array)
    return array if _is_number(array.type) else _as_text(name, array)


def _as_feature(name: str, array: Any, rounded: set[str]) -> RaggedColumn:
    """The column as a tf.Example feature: a list for each row, which is empty for a null."""
    if is_list(array.type):
        counts, items = pc.list_value_length(array).fill_null(0), plain_array(array.flatten())
    else:
        counts, items = array.is_valid().cast(pyarrow.int64()), array.drop_null()
    if types.is_nested(items.type) or (items.null_count and not types.is_floating(items.type)):
        raise InvalidArgumentError(
            f"tf.Example can't hold the nested lists, or gaps within lists, of {name!r}. "
            "Name the others with --columns."
        )
    values: Any
    if _is_number(items.type):
        values = items.to_numpy(zero_copy_only=False)
        if values.dtype == np.float64 and _loses_digits(values):
            rounded.add(name)
    elif "binary" in str(items.type):
        values = Text(items.cast(arrow_type(bytes)), bytes)
    else:
        values = Text(_as_text(name, items), str)
    return RaggedColumn(values, splits_of(counts.to_numpy()))


def _loses_digits(values: Any) -> bool:
    """Whether float32 would lose digits. 5.1 loses none: its nearest float32 prints as 5.1."""
    with np.errstate(over="ignore"):
        shortest = pyarrow.array(values.astype(np.float32)).cast(pyarrow.string())
        exact = values.astype(np.float32) == values
    same = exact | np.isnan(values) | (shortest.cast(pyarrow.float64()).to_numpy() == values)
    return not same.all()
