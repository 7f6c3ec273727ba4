"""Pools the rows of small CSV files for inference, since a file costs far more than its rows do."""

import numpy as np

from feedline.files.locations import File
from feedline.files.streams import ByteStream
from feedline.formats.csv.layout import CsvLayout, Dialect
from feedline.formats.text.records import Records, ends_in_quotes, record_ends, split_cells

SMALL_BYTES = 1 << 14


class SmallFiles:
    """The rows of the small files that begin as `model` does, and so have its `layout`."""

    def __init__(self, model: File, dialect: Dialect, layout: CsvLayout):
        self._dialect, self._layout = dialect, layout
        self._quoting = layout.delimiter if dialect.quoted else None
        self._top = None
        """What comes before the rows: the header and any lines above it."""
        self._bodies: list[bytes] = []
        self.size = 0
        if layout.start is not None and (text := self._text(model)) is not None:
            header = self._first_row(text[layout.start.offset :]) if layout.header else b""
            self._top = text[: layout.start.offset] + header

    def add(self, file: File, first_rows: list[list[str]]) -> bool:
        """False if the file has to be read on its own. With no header, adds to `first_rows`."""
        if self._top is None or (text := self._text(file)) is None:
            return False
        body, layout = text[len(self._top) :], self._layout
        if not text.startswith(self._top):
            return False
        if self._quoting and ends_in_quotes(body, self._quoting, cr_ends_line=False):
            return False
        if layout.header is None:
            first = self._first_row(body)
            row = split_cells(first.rstrip(b"\r\n"), layout.delimiter, quoted=self._dialect.quoted)
            # Only the width of its rows can show that a file with no header has this delimiter.
            if not (1 < len(row) == len(layout.first_row or ()) and "".join(row).strip()):
                return False
            first_rows.append(row)
            body = body[len(first) :]
        self._bodies.append(body)
        self.size += len(text)
        return True

    def take(self) -> tuple[Records, int]:
        """The rows that were added since the last call, and the size of their files."""
        data, size = b"".join(self._bodies), self.size
        self._bodies, self.size = [], 0
        bounds = np.append(0, record_ends(data, self._quoting))
        records = Records(data, 0, bounds[:-1], bounds[1:], np.arange(len(bounds) - 1))
        return self._dialect.filled(records, self._layout.delimiter), size

    def _text(self, file: File) -> bytes | None:
        """A file with a last line break. `None` if it is large, damaged or has a lone CR."""
        with ByteStream(file, self._dialect.storage) as stream:
            text = stream.read(SMALL_BYTES)
        has_lone_cr = text.count(b"\r") > text.count(b"\r\n")
        if len(text) == SMALL_BYTES or stream.damage or has_lone_cr:
            return None
        return text if text.endswith(b"\n") else text + b"\n"

    def _first_row(self, text: bytes) -> bytes:
        return text[: next(iter(record_ends(text, self._quoting)), 0)]
