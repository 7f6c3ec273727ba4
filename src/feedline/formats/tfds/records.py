"""A source of TFRecords from files whose lengths are known, so that slices need no reading."""

import contextlib
import dataclasses
import zlib
from collections.abc import Generator, Iterable
from dataclasses import field
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import DataLossError, Error, Failure
from feedline.data.block import Block, Rows
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.spec import Spec, TensorSpec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import IndexedOnRequest, Node
from feedline.engine.replay import Replaying
from feedline.engine.traits import SOURCE
from feedline.files.file_list import describe_files
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.divisible import Divisible, run_of
from feedline.formats.indexing.catalogue import Catalogue
from feedline.formats.parser import MAX_RECORD_BYTES, RecordStart
from feedline.formats.tf_record.reader import FrameParser, TFRecords

_MIN_SEEK = 1000
_FAILURES_AT_ONCE = 1024


class Run(NamedTuple):
    """The records from `start` up to `stop` of a file that has `length`."""

    name: str
    length: int
    start: int
    stop: int


def _parser(file: File) -> FrameParser:
    return FrameParser(file, FileEncoding(), MAX_RECORD_BYTES)


class TfdsRecords(IndexedOnRequest, Divisible):
    kind = "tfds"
    traits = SOURCE

    runs: tuple[Run, ...]
    catalogue: Catalogue = field(compare=False)
    """Indexes the files, if random access is ever asked for."""

    @classmethod
    def of(cls, selected: Iterable[Run], name: str | None) -> Self:
        runs = tuple(selected)
        lengths = {File(run.name): run.length for run in runs}
        return cls(runs, Catalogue(list(lengths), _parser, counts=lengths), name=name)

    @property
    def spec(self) -> Spec:
        return TensorSpec((), bytes)

    @property
    def cardinality(self) -> int:
        return int(self.splits[-1])

    @cached_property
    def splits(self) -> Array:
        """The position at which each run starts."""
        return splits_of([run.stop - run.start for run in self.runs])

    @property
    def reads_files(self) -> bool:
        return not self.has_index

    @property
    def own_files(self) -> tuple[str, ...]:
        return tuple(run.name for run in self.runs)

    @property
    def row_bytes(self) -> int:
        return self.catalogue.row_bytes if self.has_index else super().row_bytes

    def arguments(self) -> dict[str, Any]:
        bounds = zlib.crc32(repr([run[1:] for run in self.runs]).encode())
        return {**describe_files([File(run.name) for run in self.runs]), "slices": f"{bounds:08x}"}

    def title(self) -> str:
        return f"tfds({self.cardinality} records)"

    def part(self, number: int, count: int) -> Node:
        runs, own = [], run_of(self.cardinality, number, count)
        for run, offset in zip(self.runs, self.splits.tolist(), strict=False):
            first, last = (run.start + x - offset for x in (own.start, own.stop))
            if (first := max(first, run.start)) < (last := min(last, run.stop)):
                runs.append(run._replace(start=first, stop=last))
        return dataclasses.replace(self, runs=tuple(runs))

    def gatherer(self, context: Context) -> Gatherer:
        files = [File(run.name) for run in self.runs]
        gather = self.catalogue.gatherer(files, 1, context, f"In {self}.")
        starts = splits_of([run.length for run in self.runs])[:-1] + [x.start for x in self.runs]
        shifts = starts - self.splits[:-1]
        return lambda at: gather(at + shifts[np.searchsorted(self.splits, at, "right") - 1])

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _RecordsCursor(self, context, position, state)


def _miscounted(run: Run, found: str) -> DataLossError:
    return DataLossError(
        f"Expected {File(run.name)} to hold {run.length} records, as dataset_info.json says, but "
        f"it holds {found}. Prepare or copy the dataset again."
    )


class _Landmark(NamedTuple):
    run: int
    place: RecordStart


class _RecordsCursor(Replaying[_Landmark | None], Cursor):
    """Reads the runs in turn. The position names a record, and a landmark gives its offset."""

    def __init__(self, node: TfdsRecords, context: Context, position: int, state: State):
        super().__init__(position=position, pure=True)
        self._node, self._context = node, context
        state = fields_of(state)
        self._landmark = None
        if state:
            self._landmark = _Landmark(state["run"], RecordStart(state["offset"], state["line"]))
            # Now, so that the restore itself fails if the file has changed.
            self._identified(node.runs[state["run"]])
        self._start_marking(position, self._landmark)
        self._blocks = self._read()

    def _state_from(self, start: int, landmark: _Landmark | None, position: int) -> State:
        return landmark and {"run": landmark.run, **landmark.place._asdict()}

    def known_remaining(self) -> int:
        return self._node.cardinality - self.position

    def _produce(self, wanted: int) -> Block | None:
        with cancelled_when(lambda: self._cancelled):
            return next(self._blocks, None)

    def _skip(self, count: int) -> int:
        if count < _MIN_SEEK:
            return super()._skip(count)
        self._blocks.close()
        self._blocks = self._read()  # It starts at the position that it finds when first asked.
        return min(count, self.known_remaining())

    def _read(self) -> Generator[Block]:
        splits, position = self._node.splits, self.position
        while position < splits[-1]:
            number = int(np.searchsorted(splits, position, "right")) - 1
            end = int(splits[number + 1])
            try:
                for block in self._read_run(number, position):
                    position += len(block)
                    yield block
            except (Error, OSError) as error:
                # Each record that is lost fails in its own place, so that the length holds.
                failure = Failure(error, f"In {self._node}.")
                for start in range(position, end, _FAILURES_AT_ONCE):
                    yield Rows([failure.again() for _ in range(start, end)[:_FAILURES_AT_ONCE]])
            position = end

    def _read_run(self, number: int, position: int) -> Generator[Block]:
        run = self._node.runs[number]
        offset = int(self._node.splits[number]) - run.start
        parser, wanted = _parser(self._identified(run)), position - offset
        size = TFRecords.blocks_per_read * self._context.block_bytes
        with contextlib.closing(parser.records(self._place(parser, number, wanted), size)) as found:
            for records in filter(None, found):
                first = int(records.lines[0])
                if first + len(records) > run.length:
                    raise _miscounted(run, "more")
                if kept := records[wanted - first : run.stop - first]:
                    self._landmark = _Landmark(number, kept.place())
                    self.mark(offset + wanted, self._landmark)
                    yield from parser.blocks(kept, f"In {self._node}.")
                    wanted += len(kept)
                if wanted == run.stop:
                    return
        raise _miscounted(run, "fewer")

    def _place(self, parser: FrameParser, number: int, wanted: int) -> RecordStart:
        """Where the `wanted` record of a run's file starts, or else an earlier one."""
        if self._landmark is not None and self._landmark.run == number:
            return self._landmark.place
        # Building an index reads the whole file once, which pays only for a long skip in a local
        # file.
        if wanted >= _MIN_SEEK and not parser.file.is_remote and parser.has_index:
            index = parser.whole_index()
            return index.place(min(wanted, index.count))
        return RecordStart(0, 0)

    def _identified(self, run: Run) -> File:
        file = File(run.name).identified()
        file.record(self._context)
        return file

    def _release(self) -> None:
        self._blocks.close()
