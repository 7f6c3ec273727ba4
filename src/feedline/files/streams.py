"""A file's bytes: decompressed, and as UTF-8 if they are text."""

import codecs
import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from feedline.base.errors import DataLossError, Error, InvalidArgumentError
from feedline.files.decompression import DAMAGE, decompressing
from feedline.files.locations import File

_MAGIC = {
    "GZIP": rb"\x1f\x8b",
    "ZLIB": rb"\x78[\x01\x9c\xda]",
    "BZIP2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "XZ": rb"\xfd7zXZ\x00",
    "ZIP": rb"PK(\x03\x04|\x05\x06)",
    "ZSTD": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",  # pzstd starts with a skippable frame.
    "LZ4": rb"\x04\x22\x4d\x18",
}
_DAMAGE = (*DAMAGE, UnicodeError, DataLossError)
_COMPRESSED_READ = 1 << 16  # What a failed read had decompressed is lost, so reads are small.
_MAX_READ = 1 << 24  # Python allocates what a read asks for, however little there is.


def by_magic(start: bytes) -> str:
    """The compression that a file's first bytes suggest, or `""`."""
    return next((name for name, magic in _MAGIC.items() if re.match(magic, start)), "")


@dataclass(frozen=True)
class FileEncoding:
    """The compression and the text encoding of a reader's files."""

    compression: str | None = None
    """`None` to recognise the compression from a file's first bytes, and `""` for none."""
    encoding: str | None = None
    """`None` for bytes that are not text."""
    recognise: Callable[[bytes], str] = by_magic

    @classmethod
    def checked(cls, compression_type: str | None, encoding: str | None = None) -> Self:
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


class ByteStream:
    """Reads forward from an offset. A short read means the end, unless `damage` has been set."""

    def __init__(self, file: File, storage: FileEncoding, offset: int = 0):
        self.file = file
        self.position = 0
        self.damage: Error | None = None
        self.length: int | None = None
        """Known only for a seekable file that is neither decompressed nor transcoded."""
        self._rest = b""
        with contextlib.ExitStack() as stack:
            self._raw: Any = stack.enter_context(file.open())
            try:
                self._next = self._start(self._raw, storage, stack)
            except _DAMAGE as error:
                raise self._as_damage(error) from None
            self._opened = stack.pop_all()
        self.seek(offset)

    def read(self, size: int) -> bytes:
        parts, missing = [], 0 if self.damage else size
        try:
            while missing > 0 and (piece := self._rest or self._next(min(missing, _MAX_READ))):
                parts.append(piece[:missing])
                self._rest, missing = piece[missing:], missing - len(piece)
        except _DAMAGE as error:
            self.damage = self._as_damage(error)
        data = b"".join(parts)
        self.position += len(data)
        return data

    def read_into(self, target: memoryview) -> int:
        """As `read`. The bytes of a plain local file are not copied on the way."""
        if self.length is None or self.file.is_remote or self.damage or self._rest:
            data = self.read(len(target))
            target[: len(data)] = data
            return len(data)
        try:
            count: int = self._raw.readinto(target)
        except _DAMAGE as error:
            self.damage, count = self._as_damage(error), 0
        self.position += count
        return count

    def peek(self, size: int) -> bytes:
        """The bytes that `read` would give, without consuming them. Damage is deferred too."""
        data = self.read(size)
        self._rest, self.position = data + self._rest, self.position - len(data)
        if self.damage is not None:
            self._next, self.damage = functools.partial(_fail, self.damage), None
        return data

    def tell(self) -> int:
        return self.position

    def seek(self, position: int) -> None:
        near = _COMPRESSED_READ if self.file.span is None else len(self._rest)
        if self.length is not None and position > self.position + near:
            self.position, self._rest = self._raw.seek(position), b""
        while self.position < position and self.read(min(position - self.position, 1 << 20)):
            pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def _start(
        self, raw: Any, storage: FileEncoding, stack: contextlib.ExitStack
    ) -> Callable[[int], bytes]:
        compression = storage.compression
        if compression is None:
            compression = storage.recognise(raw.peek(16))
        encoding = None if storage.encoding == "utf-8" else storage.encoding
        if not (compression or encoding) and raw.seekable():
            self.length = self.file.size_of(raw)
        read: Callable[[int], bytes] = raw.read
        if compression:
            stream = stack.enter_context(decompressing(raw, compression))
            read = lambda _: stream.read1(_COMPRESSED_READ)  # noqa: E731
        if encoding is None:
            return read
        pieces = _transcoding(iter(functools.partial(read, _COMPRESSED_READ), b""), encoding)
        return lambda _: next(pieces, b"")

    def _as_damage(self, error: Exception) -> Error:
        if isinstance(error, Error):
            return error
        return DataLossError(f"{self.file} can't be read to its end: {error}")


def _fail(error: Exception, size: int) -> bytes:
    raise error


def _transcoding(pieces: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    # A byte that the encoding lacks becomes invalid UTF-8, and so fails its own line alone.
    for text in codecs.iterdecode(pieces, encoding, "surrogateescape"):
        yield text.encode("utf-8", "surrogatepass")
