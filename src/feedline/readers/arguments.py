"""The arguments that every reader takes."""

from typing import Any, NamedTuple, Self, TypeVar

from feedline.base.arguments import AUTOTUNE, integer, tunable
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.engine.mode import builds_datasets
from feedline.engine.node import Node
from feedline.files.file_list import FileList
from feedline.files.locations import File, find_files
from feedline.ops.calling.templates import AnyName, describing
from feedline.ops.combining.interleave import AUTOTUNED_CYCLE
from feedline.rewrite.sampling import sample
from feedline.tracing.rules import library
from feedline.tracing.tracers import inner_datasets

_MAX_SAMPLED_NAMES = 10_000

D = TypeVar("D", bound=type[Dataset])


class ReaderArguments(NamedTuple):
    """The checked arguments that all readers share, in the order of a `Reader`'s first fields."""

    names: Node
    cycle_length: int
    block_length: int
    buffer_size: int | None

    @classmethod
    def of(
        cls,
        filenames: Any,
        wanted: str | None = None,
        num_parallel_reads: int | None = None,
        buffer_size: int | None = None,
    ) -> Self:
        """`wanted` is the format whose files are read from any folder among `filenames`."""
        count = 1 if num_parallel_reads is None else num_parallel_reads
        count, size = tunable("num_parallel_reads", count), tunable("buffer_size", buffer_size, 0)
        cycle_length = AUTOTUNED_CYCLE if count == AUTOTUNE else count
        return cls(_names(filenames, wanted), cycle_length, 1, size if size > 0 else None)

    def sampled(self) -> list[File]:
        """The files to infer types from. Sorted if they come from a dataset, which may shuffle."""
        if isinstance(self.names, FileList):
            return self.names.files
        names = sample(self.names, _MAX_SAMPLED_NAMES if self.names.pure else 1)
        return sorted(set(map(File.of, names)), key=lambda file: file.name)

    def shuffled(self, seed: int | None) -> Dataset:
        return Dataset(self.names).shuffle(UNKNOWN_CARDINALITY, seed)


def reader(cls: D) -> D:
    """Register a reader class, so that an `interleave` that only opens it can be traced."""
    library.allow(cls, inner_datasets.reader)
    return builds_datasets(cls)


def record_limit(max_record_bytes: int) -> int:
    return integer("max_record_bytes", max_record_bytes, 1)


def _names(filenames: Any, wanted: str | None) -> Node:
    if describing.get():
        return AnyName()
    if isinstance(filenames, Dataset):
        return node_of("A reader", filenames)
    return FileList.of_files([file.absolute() for file in find_files(filenames, wanted)])
