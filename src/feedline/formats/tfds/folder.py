"""Finds a prepared folder, and reads what it says about its splits, files and class names."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from feedline.base.errors import DataLossError, InvalidArgumentError, NotFoundError
from feedline.files.listing import child_of, entries_of
from feedline.files.locations import File
from feedline.formats.tfds.features import Leaf
from feedline.formats.tfds.records import Run
from feedline.formats.tfds.slices import select

INFO, FEATURES = "dataset_info.json", "features.json"
_VERSION = re.compile(r"\d+\.\d+\.\d+")
_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
_MAX_DEPTH = 3
"""A data_dir holds name/config/version."""


def prepared_folders(folder: File, depth: int = _MAX_DEPTH) -> list[File]:
    """The folder itself if it is a prepared one, or else the finished versions beneath it."""
    entries = entries_of(folder)
    if INFO in entries:
        return [folder]
    names = sorted(name for name, is_folder in entries.items() if is_folder and name[0] != ".")
    # An unfinished version's name has a suffix or a prefix. Downloads may be very many.
    names = [x for x in names if x != "downloads" and "incomplete" not in x]
    names = [x for x in names if depth > 1 or (depth == 1 and _VERSION.fullmatch(x))]
    return [x for name in names for x in prepared_folders(child_of(folder, name), depth - 1)]


class PreparedFolder:
    def __init__(self, folder: File):
        if len(found := prepared_folders(folder)) > 1:
            raise InvalidArgumentError(
                f"Expected one version of one dataset in {folder}, but there are {len(found)}. "
                f"Pass one of them: {', '.join(map(str, found[:10]))}."
            )
        if not found:
            raise NotFoundError(
                f"Expected a folder that TensorFlow Datasets prepared, but there is no {INFO} in "
                f"{folder} or beneath it. Such a folder is ~/tensorflow_datasets/mnist/3.0.1."
            )
        self.folder = found[0]
        self._entries = entries_of(self.folder)
        if "state.json" in self._entries and FEATURES not in self._entries:
            raise InvalidArgumentError(
                f"{self.folder} is Hugging Face's. Read it with "
                "Dataset.from_huggingface(datasets.load_from_disk(folder))."
            )
        self._info = self._json(INFO)
        self.splits: dict[str, Any] = {x["name"]: x for x in self._info.get("splits", ())}
        stored = [self._info.get("fileFormat", "tfrecord")]
        if "tfrecord" not in stored + self._info.get("alternativeFileFormats", []):
            raise InvalidArgumentError(
                f"Expected TFRecord files, but {self.folder} holds {stored[0]}. "
                "Prepare the dataset with file_format='tfrecord'."
            )

    @cached_property
    def features(self) -> dict[str, Any]:
        features = self._json(FEATURES) if FEATURES in self._entries else {}
        if not features or "content" in features:
            raise InvalidArgumentError(
                f"{self.folder} has no {FEATURES} in the present format, since an old version of "
                "TensorFlow Datasets prepared it. Have a new one write that file: "
                "tfds.builder(name).info.features.save_config(folder)."
            )
        return features

    @property
    def supervised_keys(self) -> Any:
        """A nest of the features' names, or `None` if the dataset declares none."""
        keys = self._info.get("supervisedKeys")
        if keys and "input" in keys:
            return keys["input"], keys["output"]
        return _nest_of(keys) if keys else None

    def runs(self, description: str) -> Iterator[Run]:
        """The records of each file that a split's description selects."""
        lengths = {
            name: list(map(int, split.get("shardLengths", ())))
            for name, split in self.splits.items()
        }
        for split, start, stop in select(description, lengths):
            offset = 0
            for number, length in enumerate(lengths[split]):
                first, last = max(start - offset, 0), min(stop - offset, length)
                if first < last:
                    yield Run(self._shard(split, number, len(lengths[split])), length, first, last)
                offset += length

    def class_names(self, leaf: Leaf) -> list[str]:
        """Classes that were given no names have their numbers for names, as in TFDS."""
        name = "-".join(part.replace("/", ".") for part in leaf.path) + ".labels.txt"
        if name not in self._entries:
            return list(map(str, range(leaf.classes or 0)))
        return list(filter(None, map(str.strip, self._read(name).decode().split("\n"))))

    def _shard(self, split: str, number: int, count: int) -> str:
        index, total = (str(x).zfill(max(5, len(str(count)))) for x in (number, count))
        variables = {
            "DATASET": self._info["name"],
            "SPLIT": split,
            "FILEFORMAT": "tfrecord",
            "SHARD_INDEX": index,
            "NUM_SHARDS": total,
            "SHARD_X_OF_Y": f"{index}-of-{total}",
        }
        template = self.splits[split].get("filepathTemplate") or _TEMPLATE
        name = re.sub(r"\{(\w+)\}", lambda found: variables.get(found[1], found[0]), template)
        file = child_of(self.folder, name)
        if "/" not in name and name not in self._entries:
            raise NotFoundError(f"The file {file} does not exist, though {INFO} lists it.")
        return file.name

    def _read(self, name: str) -> bytes:
        return child_of(self.folder, name).read()

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._read(name)))
        except (TypeError, ValueError) as error:
            file = child_of(self.folder, name)
            raise DataLossError(f"Expected a JSON object in {file}, but: {error}.") from None


def _nest_of(keys: dict[str, Any]) -> Any:
    if "tuple" in keys:
        return tuple(map(_nest_of, keys["tuple"]["items"]))
    if "dict" in keys:
        return {name: _nest_of(item) for name, item in sorted(keys["dict"]["dict"].items())}
    return keys["featureKey"]
