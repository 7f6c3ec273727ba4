"""Finding out which features the records of TFRecord files have."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.data.arrow_strings import is_utf8
from feedline.data.spec import dtype_name
from feedline.data.text import Text
from feedline.files.locations import File, find_files
from feedline.files.streams import Storage
from feedline.formats.inference import INFERENCE_BYTES
from feedline.formats.parser import MAX_RECORD_BYTES
from feedline.formats.tf_record import FrameParser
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
    Examples,
    Keys,
    Measured,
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
    return survey(find_files(path), Storage.checked(compression_type)).features()


def infer_sequence_features(
    path: Any, *, compression_type: str | None = None
) -> dict[str, Feature]:
    """As `infer_features`, for the feature lists of SequenceExamples."""
    return survey(find_files(path), Storage.checked(compression_type)).feature_lists()


@dataclass
class FeatureSummary:
    """What the records so far have had for one key."""

    counts: set[int] = field(default_factory=set)
    """The least and the most values in each block. If it has one member, the length is fixed."""
    kind: int | None = None
    is_text: bool = True

    def dtype(self, *, text: bool) -> Any:
        dtype = bytes if self.kind is None else DTYPES[self.kind]
        return str if dtype is bytes and text and self.is_text else dtype

    @property
    def shape(self) -> tuple[int, ...] | None:
        count = max(self.counts, default=0)
        return None if len(self.counts) != 1 or not count else (count,) * (count > 1)


class Survey:
    """What the records so far have had: in their features or context, and in their lists."""

    def __init__(self) -> None:
        self.context: dict[str, FeatureSummary] = {}
        self.lists: dict[str, FeatureSummary] = {}
        self.records = 0

    def features(self, *, text: bool = False) -> dict[str, Feature]:
        return {
            name: VarLenFeature(seen.dtype(text=text))
            if seen.shape is None
            else FixedLenFeature(seen.shape, seen.dtype(text=text))
            for name, seen in sorted(self.context.items())
        }

    def feature_lists(self, *, text: bool = False) -> dict[str, Feature]:
        return {
            name: VarLenFeature(seen.dtype(text=text))
            if seen.shape is None
            else FixedLenSequenceFeature(seen.shape, seen.dtype(text=text), allow_missing=True)
            for name, seen in sorted(self.lists.items())
        }

    def add(self, examples: Examples) -> None:
        names = examples.names(FEATURES, list(self.context))
        for name in names:
            self.context.setdefault(name, FeatureSummary({0} if self.records else set()))
        _note(self.context, names, examples, examples.features(Keys(names)))

        names = examples.names(FEATURE_LISTS, list(self.lists))
        entries = examples.locate(FEATURE_LISTS, Keys(names))
        for index, name in enumerate(names):
            self.lists.setdefault(name, FeatureSummary())
            _note(self.lists, [name], examples, examples.steps(entries[:, index])[0])
        self.records += len(examples)


def survey(files: Iterable[File], storage: Storage, budget: float = INFERENCE_BYTES) -> Survey:
    """Of the records up to the budget or the first damage, which reading reports in its turn."""
    found = Survey()
    for file in files:
        try:
            with contextlib.closing(_payloads(file, storage)) as blocks:
                for payloads in blocks:
                    found.add(Examples(Text(payloads, bytes)))
                    if (budget := budget - payloads.nbytes) <= 0:
                        return found
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{file}: {error}") from None
        except DataLossError:
            if not found.records:
                raise
    return found


def _payloads(file: File, storage: Storage) -> Generator[Any]:
    parser = FrameParser(file, storage, MAX_RECORD_BYTES)
    with contextlib.closing(parser.records(None, _CHUNK_BYTES)) as chunks:
        yield from (payloads for chunk in chunks if len(payloads := chunk.items.drop_null()))


def _note(
    seen: dict[str, FeatureSummary], names: list[str], examples: Examples, found: Measured
) -> None:
    if not len(found.counts):
        return
    observations = [seen[name] for name in names]
    for name, observation, kinds, counts in zip(
        names, observations, found.kinds.T, found.counts.T, strict=True
    ):
        observation.counts |= {int(counts.min()), int(counts.max())}
        for kind in np.unique(kinds[kinds > 0]).tolist():
            if observation.kind not in (None, kind):
                both = " and ".join(dtype_name(DTYPES[x]) for x in (observation.kind, kind) if x)
                raise InvalidArgumentError(f"the feature {name!r} holds both {both}.")
            observation.kind = kind
    lists = examples.read(
        found, names, [observation.dtype(text=False) for observation in observations]
    )
    for observation, (values, _, _) in zip(observations, lists, strict=True):
        if isinstance(values, Text) and observation.is_text:
            observation.is_text = is_utf8(values.values)
