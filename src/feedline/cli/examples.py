"""Parses TFRecord files for the commands, with features inferred from the records."""

import functools
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.dataset import Dataset
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.inference import INFERENCE_BYTES
from feedline.functions.example.inference import InferredSchema, infer_schema
from feedline.functions.example.parsing import parse_single_sequence_example


def schema_of(files: list[File], columns: Any, budget: float = INFERENCE_BYTES) -> InferredSchema:
    """The features of the files' first `budget` bytes. If `columns` are given, only those."""
    found = infer_schema(files, FileEncoding(), budget)
    names = [*found.context, *found.lists]
    if not names:
        raise InvalidArgumentError(f"No record of {files[0]} has a feature.")
    if both := found.context.keys() & found.lists.keys():
        raise InvalidArgumentError(f"{min(both)!r} is both a feature and a feature list.")
    for name in (columns := names if columns is None else columns):
        if name not in names:
            raise InvalidArgumentError(f"No record has the feature {name!r}. They have {names}.")
    found.context = {name: seen for name, seen in found.context.items() if name in columns}
    found.lists = {name: seen for name, seen in found.lists.items() if name in columns}
    return found


def parse(records: Dataset, found: InferredSchema) -> Dataset:
    features = found.features(text=True), found.feature_lists(text=True)
    return records.map(functools.partial(_parse, *features))


def _parse(features: Any, feature_lists: Any, record: bytes) -> dict[str, Any]:
    context, lists = parse_single_sequence_example(record, features, feature_lists)
    return {**context, **lists}
