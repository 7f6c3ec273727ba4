"""Text files, a line at a time."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import pyarrow

from feedline.core import nest
from feedline.core.block import Columns
from feedline.core.errors import InvalidArgumentError
from feedline.core.spec import Spec, TensorSpec
from feedline.core.text import Text
from feedline.formats.files import Parser, Reader
from feedline.formats.records import Place, Records, read_records
from feedline.formats.streams import Storage


@dataclass(frozen=True, eq=False, repr=False)
class TextLines(Reader):
    kind = "text_lines"

    storage: Storage

    @property
    def spec(self) -> Spec:
        return TensorSpec((), bytes if self.storage.encoding is None else str)

    def parser(self, path: str) -> Parser:
        return _LineParser(path, self.storage)


@dataclass(frozen=True)
class _LineParser(Parser):
    path: str
    storage: Storage

    def records(self, place: Place | None, size: int) -> Generator[Records]:
        return read_records(self.path, self.storage, place or Place(), size)

    def parse(self, records: Records) -> Columns:
        view = np.frombuffer(records.data, np.uint8)
        lengths = records.stops - records.starts
        for byte in b"\n\r":
            lengths -= (lengths > 0) & (view[records.starts + lengths - 1] == byte)
        offsets = np.append(0, lengths.cumsum())
        text = records.joined().replace(b"\n", b"").replace(b"\r", b"")

        is_text = self.storage.encoding is not None
        kind = pyarrow.large_string() if is_text else pyarrow.large_binary()
        buffers = [None, pyarrow.py_buffer(offsets), pyarrow.py_buffer(text)]
        lines = pyarrow.Array.from_buffers(kind, len(records), buffers)
        try:
            lines.validate(full=True)
        except pyarrow.ArrowInvalid:
            raise undecodable(self.path, int(records.lines[0]), self.storage) from None
        return Columns(nest.LEAF, [Text(lines, str if is_text else bytes)], len(records))


def undecodable(path: str, line: int, storage: Storage) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{path}, line {line}: the text is not valid {storage.encoding}. "
        "Pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'."
    )
