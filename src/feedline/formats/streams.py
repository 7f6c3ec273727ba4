"""A file's bytes: decompressed, and as UTF-8 if they are text."""

from __future__ import annotations

import bz2
import codecs
import contextlib
import functools
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow

from feedline.core.errors import DataLossError, Error, InvalidArgumentError, NotFoundError

_MAGIC = {
    "GZIP": rb"\x1f\x8b",
    "ZLIB": rb"\x78[\x01\x9c\xda]",
    "BZIP2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "XZ": rb"\xfd7zXZ\x00",
    "ZIP": rb"PK(\x03\x04|\x05\x06)",
    "ZSTD": rb"\x28\xb5\x2f\xfd",
    "LZ4": rb"\x04\x22\x4d\x18",
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, UnicodeError)
_COMPRESSED_READ = 1 << 16  # What a failed read had decompressed is lost, so reads are small.


@dataclass(frozen=True)
class Storage:
    """How files are stored."""

    compression: str | None = None
    """`None` to recognise it, and `""` for none."""
    encoding: str | None = None
    """`None` for bytes that are not text."""

    @classmethod
    def checked(cls, compression_type: str | None, encoding: str | None = None) -> Storage:
        compression = "AUTO" if compression_type is None else str(compression_type).upper()
        if compression not in ("AUTO", "", *_MAGIC):
            raise InvalidArgumentError(
                f"compression_type must be one of {list(_MAGIC)}, '' for none or None to "
                f"recognise it, but is {compression_type!r}."
            )
        try:
            encoding = encoding and codecs.lookup(encoding).name
        except LookupError:
            raise InvalidArgumentError(f"Python knows no encoding {encoding!r}.") from None
        return cls(None if compression == "AUTO" else compression, encoding)

    def read(self, path: str, offset: int, size: int) -> Generator[bytes]:
        """The bytes from `offset` on, in pieces of about `size` at most."""
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(path, "rb"))
            except FileNotFoundError:
                raise NotFoundError(f"The file {path} does not exist.") from None
            try:
                compression = _recognise(file) if self.compression is None else self.compression
                transcoded = self.encoding not in (None, "utf-8")
                if compression:
                    stream = stack.enter_context(_decompressing(file, compression))
                    read = functools.partial(stream.read1, min(size, _COMPRESSED_READ))
                else:
                    read = functools.partial(file.read1, size)
                    if offset and not transcoded:
                        offset -= file.seek(offset)
                pieces: Iterator[bytes] = iter(read, b"")
                if self.encoding is not None and transcoded:
                    pieces = _transcoding(pieces, self.encoding)
                yield from _dropping(pieces, offset)
            except _DAMAGE as error:
                if isinstance(error, Error):
                    raise
                raise DataLossError(f"{path} can't be read to its end: {error}") from error


def _recognise(file: io.BufferedReader) -> str:
    start = file.peek(16)
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), "")


def _decompressing(file: io.BufferedReader, compression: str) -> Any:
    match compression:
        case "GZIP":
            return gzip.open(file)
        case "BZIP2":
            return bz2.open(file)
        case "XZ":
            return lzma.open(file)
        case "ZIP":
            return _only_member(zipfile.ZipFile(file))
    # Arrow's gzip codec reads zlib streams too.
    codec = "gzip" if compression == "ZLIB" else compression.lower()
    return pyarrow.CompressedInputStream(file, codec)


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX/")]
    if len(names) != 1:
        raise InvalidArgumentError(
            f"Expected {archive.filename} to hold one file, but it holds {len(names)}: "
            f"{names[:5]}. Unpack it or, if it is a spreadsheet, export it as CSV."
        )
    return archive.open(names[0])


def _transcoding(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    # A byte that the encoding lacks becomes invalid UTF-8, and so fails its own line alone.
    for text in codecs.iterdecode(pieces, encoding, "surrogateescape"):
        yield text.encode("utf-8", "surrogatepass")


def _dropping(pieces: Iterable[bytes], count: int) -> Iterator[bytes]:
    for piece in pieces:
        if count < len(piece):
            yield piece[count:]
        count = max(0, count - len(piece))
