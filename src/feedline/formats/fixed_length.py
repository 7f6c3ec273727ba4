"""Files of records that all have one length."""

import dataclasses
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import DataLossError, Error
from feedline.data import nest
from feedline.data.arrow_strings import from_buffers
from feedline.data.block import Columns
from feedline.data.elements import Array
from feedline.data.spec import Spec, TensorSpec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.group_cache import GroupCache
from feedline.formats.parser import Chunk, Index, Parser, RecordStart
from feedline.formats.reader import Reader

_TRIAL_BYTES = 1 << 16


class Sizes(NamedTuple):
    record_bytes: int
    header_bytes: int
    footer_bytes: int

    def place(self, number: int) -> RecordStart:
        return RecordStart(self.header_bytes + number * self.record_bytes, number)

    def records_in(self, length: int) -> tuple[int, int]:
        """How many whole records a file of this length has, and how many bytes are left over."""
        body = length - self.header_bytes - self.footer_bytes
        return divmod(body, self.record_bytes) if body >= 0 else (0, body)

    def chunk(self, data: bytes, numbers: Array) -> Chunk:
        records = from_buffers(data, np.arange(len(numbers) + 1) * self.record_bytes, bytes)
        return Chunk(records, self.header_bytes + numbers * self.record_bytes, numbers)


class FixedLengthRecords(Reader):
    kind = "fixed_length_record"

    storage: FileEncoding
    sizes: Sizes

    @property
    def spec(self) -> Spec:
        return TensorSpec((), bytes)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | self.sizes._asdict()

    def parser(self, file: File) -> Parser[Any]:
        return _SliceParser(file, self.storage, self.sizes)


class _SliceParser(Parser[Chunk]):
    unit = "record"
    index_is_free = True

    def __init__(self, file: File, storage: FileEncoding, sizes: Sizes):
        super().__init__(file)
        self._declared = storage
        self.sizes = sizes

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        width, _, footer = self.sizes
        offset, number = place or self.sizes.place(0)
        data, wanted = b"", max(1, size // width) * width + footer
        with ByteStream(self.file, self._storage, offset) as stream:
            ended = False
            while not ended:
                data += stream.read(wanted - len(data))
                ended, count = len(data) < wanted, max(0, len(data) - footer) // width
                yield self.sizes.chunk(data, number + np.arange(count))
                data, number = data[count * width :], number + count
            if damage := self._damage(min(stream.position, stream.length or np.inf), stream.damage):
                raise damage

    def parse(self, records: Chunk) -> Columns:
        return Columns(nest.LEAF, [Text(records.items, bytes)], len(records))

    @property
    def has_index(self) -> bool:
        return self._storage.compression == ""

    def index(self) -> Index:
        size = self.file.stamp().size
        return _SliceIndex(self.sizes.records_in(size)[0], size, self._damage(size), self)

    def _damage(self, length: Any, cause: Error | None = None) -> Error | None:
        count, over = self.sizes.records_in(length)
        if not (over or cause):
            return None
        width, header, footer = self.sizes
        problem = (
            f"the file's {length} bytes are not a header of {header}, whole records of {width} "
            f"and a footer of {footer}."
        )
        return self.cut_short(self.sizes.place(count), cause, problem)

    @cached_property
    def _storage(self) -> FileEncoding:
        """Plain records may look compressed. They are plain if decoding fails and the size fits."""
        if self._declared.compression is not None:
            return self._declared
        plain = dataclasses.replace(self._declared, compression="")
        try:
            with ByteStream(self.file, self._declared) as stream:
                stream.read(_TRIAL_BYTES)
            if stream.length is not None:
                return plain
            if stream.damage is None:
                return self._declared
        except DataLossError:
            pass
        return self._declared if self.sizes.records_in(self.file.stamp().size)[1] else plain


@dataclass(frozen=True)
class _SliceIndex(Index):
    reads_only_records = True

    parser: _SliceParser

    def place(self, number: int) -> RecordStart:
        return self.parser.sizes.place(number)

    def take(self, numbers: Array, cache: GroupCache) -> Chunk:
        width, header, _ = sizes = self.parser.sizes
        starts = header + numbers * width
        return sizes.chunk(self.parser.file.read_ranges(starts, starts + width), numbers)
