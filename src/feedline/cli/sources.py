"""The files that a command is given: which format they have, and their dataset."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tqdm import tqdm

import feedline
from feedline.base.errors import InvalidArgumentError, warn
from feedline.cli import dataset_folders
from feedline.data.block import Block
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.files.folders import EXTENSIONS, extension_of
from feedline.files.locations import File, find_files
from feedline.files.streams import ByteStream, FileEncoding
from feedline.iteration.plan import Plan
from feedline.iteration.run import Run
from feedline.storage.folder import MANIFEST

_READERS = {
    "csv": "CsvDataset",
    "jsonl": "JsonLinesDataset",
    "parquet": "ParquetDataset",
    "tfrecord": "TFRecordDataset",
    "webdataset": "WebDataset",
    "text": "TextLineDataset",
}
FORMATS = [*_READERS, "saved", *dataset_folders.READERS]
CONVERTIBLE = ["csv", "jsonl", "parquet", "tfrecord"]

_STARTS = {
    "parquet": rb"PAR1",
    "webdataset": rb"(?s).{257}ustar",
    "jsonl": rb"(\xef\xbb\xbf)?\s*\{",
}


def format_by_name(name: str) -> str | None:
    extension = extension_of(name)
    return next((kind for kind, own in EXTENSIONS.items() if re.fullmatch(own, extension)), None)


class InputFiles:
    """The files, their format, and the options for its reader that were given."""

    def __init__(self, names: Sequence[str], kind: str | None, options: dict[str, Any]):
        self.options = {key: value for key, value in options.items() if value is not None}
        saved = len(names) == 1 and os.path.exists(os.path.join(names[0], MANIFEST))
        if kind is None and len(names) == 1 and not saved:
            kind = dataset_folders.kind_of(File.of(names[0]))
        if kind in dataset_folders.READERS:
            if len(names) > 1:
                raise InvalidArgumentError(f"Expected one {kind} folder, but got {len(names)}.")
            self.files = [File.of(names[0])]
        else:
            self.files = find_files(names, folders=saved or kind == "saved")
        self.kind: str = kind or ("saved" if saved else _format_of(self.files[0]))

    def records(self) -> Dataset:
        """The dataset that the format's reader gives, with TFRecords left as bytes."""
        if self.kind in dataset_folders.READERS:
            return dataset_folders.READERS[self.kind](self.files[0], **self.folder_options())
        options = dict(self.options)
        if self.kind == "saved":
            read = functools.partial(_load, self.files)
        else:
            names = [file.name for file in self.files]
            read = functools.partial(getattr(feedline, _READERS[self.kind]), names)
        if self.kind == "csv":
            options["select_cols"] = options.pop("columns", None)
        elif self.kind == "tfrecord":
            options.pop("columns", None)  # They are picked when the records are parsed.
        return read(**self._checked(options, read))

    def folder_options(self) -> dict[str, Any]:
        return self._checked(self.options, dataset_folders.READERS[self.kind])

    def _checked(self, options: dict[str, Any], read: Callable[..., Dataset]) -> dict[str, Any]:
        if others := options.keys() - inspect.signature(read).parameters.keys():
            flag = min(others).replace("_", "-")
            raise InvalidArgumentError(f"--{flag} is not for {self.kind} files.")
        return options

    @property
    def extent(self) -> str:
        """What is read, for a command's report."""
        return "1 folder" if self.kind in dataset_folders.READERS else f"{len(self.files)} file(s)"

    def parsed(self) -> Dataset:
        """As `records`, but TFRecords are parsed if they hold tf.Examples."""
        if self.kind != "tfrecord":
            return self.records()
        from feedline.cli.examples import parse, schema_of  # It brings in Numba.

        try:
            found = schema_of(self.files, self.options.get("columns"))
        except InvalidArgumentError as error:
            warn(f"The records are shown as bytes. {error}")
            return self.records()
        return parse(self.records(), found)


def progress_bar(label: str) -> tqdm[Any]:
    """A progress bar that is shown only on a terminal."""
    return tqdm(desc=label, unit=" records", unit_scale=True, disable=None, leave=False)


def blocks_of(dataset: Dataset, bar: tqdm[Any]) -> Iterator[Block]:
    with contextlib.closing(Run.start(Plan(node_of("A command", dataset)))) as run:
        for block in iter(run.cursor.read_ready, None):
            bar.update(len(block))
            yield block


def _load(folders: list[File]) -> Dataset:
    return functools.reduce(Dataset.concatenate, (Dataset.load(x.name) for x in folders))


def _format_of(file: File) -> str:
    if kind := format_by_name(file.base_name):
        return kind
    with ByteStream(file, FileEncoding()) as stream:
        start = stream.read(512)
    if kind := next((kind for kind, mark in _STARTS.items() if re.match(mark, start)), None):
        return kind
    # A TFRecord's length ends in zero bytes, which text lacks. The reader verifies its checksum.
    if start[5:8] == bytes(3) or (stream.damage and not start):
        return "tfrecord"
    lines = start.splitlines()[:2]
    has_cells = lines and any(all(mark in line for line in lines) for mark in (b",", b";", b"\t"))
    return "csv" if has_cells else "text"
