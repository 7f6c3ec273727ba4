"""Reads a dataset's folder for `convert`, as Arrow batches. Images stay their files' bytes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow

from feedline.cli.dataset_folders import load_saved, read_tfds
from feedline.cli.sources import InputFiles, blocks_of
from feedline.data import nest
from feedline.data.arrow_strings import arrow_type
from feedline.data.block import raise_failures
from feedline.data.ragged import Ragged

_BATCH_ROWS = 1000


def read(source: InputFiles, bar: Any) -> Iterator[Any]:
    """The first batch is empty, so that there is always one to give the schema."""
    folder, options = source.files[0], source.folder_options()
    if source.kind == "huggingface":
        yield from _as_stored(load_saved(folder, **options), bar)
        return
    is_tfds = source.kind == "tfds"
    dataset = read_tfds(folder, decodes=False, **options) if is_tfds else source.records()
    schema = pyarrow.schema(_arrow_type(dataset.element_spec))
    yield pyarrow.RecordBatch.from_pylist([], schema)
    for block in raise_failures(blocks_of(dataset, bar)):
        rows = [nest.map_leaves(_plain, row) for row in block.elements()]
        yield pyarrow.RecordBatch.from_pylist(rows, schema)


def _as_stored(dataset: Any, bar: Any) -> Iterator[Any]:
    tables = dataset.with_format("arrow")
    yield pyarrow.RecordBatch.from_pylist([], pyarrow.schema(map(_stored, dataset.data.schema)))
    for table in tables.iter(_BATCH_ROWS):
        for batch in table.combine_chunks().to_batches():
            bar.update(len(batch))
            columns = [getattr(array, "storage", array) for array in batch.columns]
            yield pyarrow.record_batch(columns, batch.schema.names)


def _stored(field: Any) -> Any:
    return field.with_type(getattr(field.type, "storage_type", field.type))


def _arrow_type(spec: Any) -> Any:
    if isinstance(spec, dict):
        return pyarrow.struct({name: _arrow_type(part) for name, part in spec.items()})
    kind = arrow_type(spec.dtype) if spec.is_text else pyarrow.from_numpy_dtype(spec.dtype)
    for _ in spec.shape:
        kind = pyarrow.list_(kind)
    return kind


def _plain(leaf: Any) -> Any:
    if isinstance(leaf, Ragged):
        return leaf.to_list()
    return leaf.tolist() if isinstance(leaf, np.ndarray | np.generic) else leaf
