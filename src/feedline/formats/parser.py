"""What a file format has to provide: cutting a file into records, and making elements of them."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

from feedline.base.errors import DataLossError, Error, Failure, InvalidArgumentError
from feedline.base.halving import halving
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array
from feedline.data.origins import origin_of_file
from feedline.engine.context import Context
from feedline.files.locations import File
from feedline.formats.group_cache import GroupCache

MAX_RECORD_BYTES = 1 << 30
"""The default `max_record_bytes` of the formats that store each record's length."""


class RecordStart(NamedTuple):
    """Where a record starts. Lines count from 1, and other formats' records from 0."""

    offset: int = 0
    line: int = 1


class RawRecords(Protocol):
    """Some records that have been found, and not yet parsed."""

    @property
    def lines(self) -> Array: ...

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice) -> Self: ...

    def take(self, rows: Array) -> Self: ...

    def place(self) -> RecordStart:
        """Where the first record starts."""


@dataclass(frozen=True)
class Chunk:
    """A `RawRecords` whose items are a list, or an array or batch of Arrow's."""

    items: Any
    offsets: Array
    lines: Array

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.items[rows], self.offsets[rows], self.lines[rows])

    def take(self, rows: Array) -> Self:
        is_list = isinstance(self.items, list)
        items = [self.items[row] for row in rows] if is_list else self.items.take(rows)
        return type(self)(items, self.offsets[rows], self.lines[rows])

    def place(self) -> RecordStart:
        return RecordStart(int(self.offsets[0]), int(self.lines[0]))


C = TypeVar("C", bound=RawRecords)


@dataclass(frozen=True)
class Index(ABC):
    """Random access to the records of one file."""

    reads_only_records: ClassVar[bool] = False
    """Whether `take` holds little more than its result, so that many files may be read at once."""

    count: int
    nbytes: int
    """The total size of the records."""
    damage: Error | None
    """The error that stopped indexing before the end of the file, if any."""

    @abstractmethod
    def place(self, number: int) -> RecordStart:
        """Where a record starts. Given `count`, it is where the last one ends."""

    @abstractmethod
    def take(self, numbers: Array, cache: GroupCache) -> RawRecords:
        """Read the records with these numbers, which must be distinct and in ascending order."""

    def read_together(self, numbers: Array) -> list[Array]:
        """Split the numbers into runs that `take` can read, or fail to read, independently."""
        return [numbers]


class Parser(ABC, Generic[C]):
    """Reads one file."""

    unit: ClassVar[str] = "line"
    """What messages call a record."""
    index_is_free: ClassVar[bool] = False
    """Whether an index takes only the file's size or its footer."""

    def __init__(self, file: File):
        self.file = file
        self.context: Context | None = None
        """Set if `records` may use the threads of this pass."""

    @abstractmethod
    def records(self, place: RecordStart | None, size: int) -> Generator[C]:
        """Yield the records from `place`, or from the start, in chunks of about `size` bytes.

        If the file proves damaged, all whole records before the damage are yielded before the
        error.
        """

    @abstractmethod
    def parse(self, records: C) -> Columns:
        """Convert records to elements. An error's message need only be right for one record."""

    def landmarks(self, records: C) -> dict[int, RecordStart]:
        """The places that saved states may name in the chunk that `records` gave last, by row."""
        return {0: records.place()}

    def bytes_without_gil(self, records: C) -> int:
        """How much data `parse` works on with the GIL released. Small amounts get no thread."""
        return 0

    def scratch_bytes(self, records: C) -> int:
        """About how much memory `parse` takes, for its temporaries and its result."""
        return 0

    @property
    def first_number(self) -> int:
        """The number of a file's first record. Lines count from 1, and other records from 0."""
        return int(self.unit == "line")

    @property
    def has_index(self) -> bool:
        return False

    def index(self) -> Index:
        """An index to seek by. It may leave out the last records, or all if it would cost much."""
        raise NotImplementedError

    def whole_index(self, buffer_size: int | None = None) -> Index:
        """An index of all records. The reader's `buffer_size` may raise its limit on their size."""
        return self.index()

    def next_start(self, offset: int) -> int | None:
        """The first place at or after an `offset` above 0 where a record may start, or the end.

        It must not fall as `offset` grows. `None`, for any offset, if the file can only be read
        from its start. A format that gives places has `records` stop at `File.stop`.
        """
        return None

    def proven_start(self, offset: int, known: int, size: int) -> int:
        """From a result of `next_start`, where the first record does start, or else the end.

        The two differ if `offset` is within a record. `known` is 0 or the start of an earlier
        record, from which to search. `size` is as for `records`.
        """
        return offset

    def records_from(self, offset: int, size: int) -> Generator[C]:
        """As `records`, from a result of `proven_start`. Lines count from there."""
        return self.records(RecordStart(offset, self.first_number), size)

    def blocks(self, records: C, note: str) -> Iterator[Block]:
        """Parse the records into blocks, in which each bad record becomes a `Failure`."""

        def parsed(rows: slice) -> Block:
            block = self.parse(records[rows])
            block.origins = records.lines[rows] + self._origin
            return block

        def failed(row: int, error: Exception) -> Block:
            return Rows([Failure(error, note)], records.lines[row : row + 1] + self._origin)

        return halving(len(records), parsed, (InvalidArgumentError, DataLossError), failed)

    def where(self, place: RecordStart) -> str:
        offset = f" at offset {place.offset}" if self.unit == "record" else ""
        return f"{self.file}, {self.unit} {place.line}{offset}"

    def cut_short(self, place: RecordStart, damage: Error | None, problem: str) -> Error:
        """The error for a truncated record. It gives the stream's `damage`, or else `problem`."""
        return DataLossError(f"{self.where(place)}: {damage or problem}")

    @cached_property
    def _origin(self) -> int:
        return origin_of_file(str(self.file), self.unit)


def too_long(where: str, length: int, limit: int) -> Error:
    return DataLossError(
        f"{where}: its length of {length} bytes is past the limit of {limit}. "
        "If that is right, pass a larger max_record_bytes."
    )
