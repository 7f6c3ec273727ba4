"""Finding out which features the records of TFRecord files have."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.data.arrow_strings import is_utf8
from feedline.data.spec import dtype_name
from feedline.data.text import Text
from feedline.files.locations import File, find_files
from feedline.files.streams import FileEncoding
from feedline.formats.inference import INFERENCE_BYTES
from feedline.formats.parser import MAX_RECORD_BYTES
from feedline.formats.tf_record.reader import FrameParser
from feedline.functions.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from feedline.functions.example.value_lists import (
    DTYPES,
    FEATURE_LISTS,
    FEATURES,
    ExampleBlock,
    KeyTable,
    ListSizes,
)

_CHUNK_BYTES = 1 << 18


def infer_features(path: Any, *, compression_type: str | None = None) -> dict[str, Feature]:
    """The features of the tf.Examples, or contexts, in the first 64 MB of some TFRecord files.

    `path` is a path, a URL, a pattern or a list of those. A feature that every record has, with one
    number of values, is a `FixedLenFeature`, and any other is a `VarLenFeature`. Strings are
    `bytes`, since the format does not say which are text.

    >>> import feedline as fl
    >>> with fl.io.TFRecordWriter(folder / "a.tfrecord") as writer:
    ...     writer.write(fl.io.serialize_example({"ids": [4, 2]}))
    >>> fl.io.infer_features(folder / "a.tfrecord")
    {'ids': FixedLenFeature(shape=(2,), dtype=dtype('int64'), default_value=None)}
    """
    return infer_schema(find_files(path), FileEncoding.checked(compression_type)).features()


def infer_sequence_features(
    path: Any, *, compression_type: str | None = None
) -> dict[str, Feature]:
    """As `infer_features`, for the feature lists of SequenceExamples."""
    return infer_schema(find_files(path), FileEncoding.checked(compression_type)).feature_lists()


@dataclass
class FeatureSummary:
    """What has been seen of one feature in the records so far."""

    counts: set[int] = field(default_factory=set)
    """Each block's smallest and largest number of values. One member means a fixed length."""
    kind: int | None = None
    is_text: bool = True

    def dtype(self, *, text: bool) -> Any:
        dtype = bytes if self.kind is None else DTYPES[self.kind]
        return str if dtype is bytes and text and self.is_text else dtype

    def feature(self, fixed: Callable[..., Feature], *, text: bool) -> Feature:
        """`fixed(shape, dtype)` if all records have as many values, or else a `VarLenFeature`."""
        count, dtype = max(self.counts, default=0), self.dtype(text=text)
        if len(self.counts) != 1 or not count:
            return VarLenFeature(dtype)
        return fixed((count,) if count > 1 else (), dtype)


class InferredSchema:
    """The inferred schema: a summary of each feature (`context`) and feature list (`lists`)."""

    def __init__(self) -> None:
        self.context: dict[str, FeatureSummary] = {}
        self.lists: dict[str, FeatureSummary] = {}
        self.records = 0

    def features(self, *, text: bool = False) -> dict[str, Feature]:
        summaries = sorted(self.context.items())
        return {name: summary.feature(FixedLenFeature, text=text) for name, summary in summaries}

    def feature_lists(self, *, text: bool = False) -> dict[str, Feature]:
        fixed = functools.partial(FixedLenSequenceFeature, allow_missing=True)
        return {name: x.feature(fixed, text=text) for name, x in sorted(self.lists.items())}

    def add(self, examples: ExampleBlock) -> None:
        names = examples.names(FEATURES, list(self.context))
        for name in names:
            self.context.setdefault(name, FeatureSummary({0} if self.records else set()))
        _summarize(self.context, examples, examples.features(KeyTable(names)))

        names = examples.names(FEATURE_LISTS, list(self.lists))
        entries = examples.locate(FEATURE_LISTS, KeyTable(names))
        for index, name in enumerate(names):
            summary = self.lists.setdefault(name, FeatureSummary())
            _summarize({name: summary}, examples, examples.steps(entries[:, index])[0])
        self.records += len(examples)


def infer_schema(
    files: Iterable[File], storage: FileEncoding, budget: float = INFERENCE_BYTES
) -> InferredSchema:
    """Infer a schema from about `budget` bytes. Damage is an error only before any record."""
    found = InferredSchema()
    for file in files:
        try:
            with contextlib.closing(_payloads(file, storage)) as blocks:
                for payloads in blocks:
                    found.add(ExampleBlock(Text(payloads, bytes)))
                    if (budget := budget - payloads.nbytes) <= 0:
                        return found
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{file}: {error}") from None
        except DataLossError:
            if not found.records:
                raise
    return found


def _payloads(file: File, storage: FileEncoding) -> Generator[Any]:
    parser = FrameParser(file, storage, MAX_RECORD_BYTES)
    with contextlib.closing(parser.records(None, _CHUNK_BYTES)) as chunks:
        yield from (payloads for chunk in chunks if len(payloads := chunk.items.drop_null()))


def _summarize(summaries: dict[str, FeatureSummary], block: ExampleBlock, found: ListSizes) -> None:
    """Add a block to the summaries, which are in the order of the columns of `found`."""
    if not len(found.counts):
        return
    for index, (name, summary) in enumerate(summaries.items()):
        kinds, counts = found.kinds[:, index], found.counts[:, index]
        summary.counts |= {int(counts.min()), int(counts.max())}
        for kind in np.unique(kinds[kinds > 0]).tolist():
            if summary.kind not in (None, kind):
                both = " and ".join(dtype_name(DTYPES[x]) for x in (summary.kind, kind) if x)
                raise InvalidArgumentError(f"the feature {name!r} holds both {both}.")
            summary.kind = kind
    lists = block.read(found, list(summaries), [x.dtype(text=False) for x in summaries.values()])
    for summary, (values, _, _) in zip(summaries.values(), lists, strict=True):
        if isinstance(values, Text) and summary.is_text:
            summary.is_text = is_utf8(values.values)
