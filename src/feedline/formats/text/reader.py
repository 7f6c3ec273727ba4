"""Text files, a line at a time."""

from collections.abc import Generator

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.arrow_strings import from_buffers
from feedline.data.block import Columns
from feedline.data.ragged import splits_of
from feedline.data.spec import Spec, TensorSpec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.files.streams import FileEncoding
from feedline.formats.indexing.scanning import RecordRules
from feedline.formats.parser import Parser, RecordStart
from feedline.formats.reader import Reader
from feedline.formats.text.index import IndexedLines
from feedline.formats.text.records import Records, next_line_start, read_records


class TextLines(Reader):
    kind = "text_lines"

    storage: FileEncoding

    @property
    def spec(self) -> Spec:
        return TensorSpec((), bytes if self.storage.encoding is None else str)

    def parser(self, file: File) -> Parser[Records]:
        return _LineParser(file, self.storage)


class _LineParser(IndexedLines):
    def __init__(self, file: File, storage: FileEncoding):
        super().__init__(file)
        self.storage = storage

    def records(self, place: RecordStart | None, size: int) -> Generator[Records]:
        return read_records(self.file, self.storage, place or RecordStart(), size)

    @property
    def rules(self) -> RecordRules:
        return RecordRules(self.storage, "lines")

    def next_start(self, offset: int) -> int | None:
        return next_line_start(self.file, self.storage, offset)

    def parse(self, records: Records) -> Columns:
        view = np.frombuffer(records.data, np.uint8)
        lengths = records.stops - records.starts
        for byte in b"\n\r":
            lengths -= (lengths > 0) & (view[records.starts + lengths - 1] == byte)
        if records.has_inner_cr:
            text = b"".join(records)
        else:
            text = records.joined().replace(b"\n", b"").replace(b"\r", b"")

        dtype = bytes if self.storage.encoding is None else str
        try:
            lines = from_buffers(text, splits_of(lengths), dtype)
        except ValueError:
            raise undecodable(self.file, int(records.lines[0]), self.storage) from None
        return Columns(nest.LEAF, [Text(lines, dtype)], len(records))


def undecodable(file: File, line: int, storage: FileEncoding) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{file}, line {line}: the text is not valid {storage.encoding}. "
        "Pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'."
    )
