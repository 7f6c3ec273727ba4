"""Decompresses files, which may hold several compressed streams end to end."""

import bz2
import contextlib
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

import pyarrow

from feedline.base.errors import InvalidArgumentError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)
"""What reading a damaged file raises."""

_DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "GZIP": lambda: zlib.decompressobj(zlib.MAX_WBITS | 16),
    "ZLIB": zlib.decompressobj,
    "BZIP2": bz2.BZ2Decompressor,
    "XZ": lzma.LZMADecompressor,
    # `zstd --long=31` needs a window of 2 GiB, which Arrow's reader refuses.
    "ZSTD": lambda: zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 31}),
}
_INPUT_BYTES = 1 << 15
_XZ_PADDING = 4


def decompressing(raw: BinaryIO, compression: str) -> Any:
    """A context manager for a decompressed view of `raw`, which is read by `read1`."""
    if compression in _DECOMPRESSORS:
        return contextlib.nullcontext(_ConcatenatedStreams(raw, compression))
    if compression == "ZIP":
        return _only_member(zipfile.ZipFile(raw))
    return pyarrow.CompressedInputStream(raw, compression.lower())


class _ConcatenatedStreams:
    """Reads concatenated streams, and raises for anything but padding between or after them.

    Python's `bz2` and `lzma` take a damaged stream for the end of the file, and `gzip` skips a
    stream that has been zeroed. Arrow's readers lose what they have read before the damage.
    """

    def __init__(self, raw: BinaryIO, compression: str):
        self._raw, self._compression = raw, compression
        self._decompressor = _DECOMPRESSORS[compression]()
        self._input = raw.read(_INPUT_BYTES)
        self._has_ended = compression in ("GZIP", "ZSTD") and not self._input

    def read1(self, size: int) -> bytes:
        while not self._has_ended:
            if self._decompressor.eof:
                self._start_next()
                continue
            needs_input = not self._input and getattr(self._decompressor, "needs_input", True)
            data = self._raw.read(_INPUT_BYTES) if needs_input else self._input
            piece: bytes = self._decompressor.decompress(data, size)
            self._input = getattr(self._decompressor, "unconsumed_tail", b"")
            if piece:
                return piece
            if needs_input and not data and not self._decompressor.eof:
                raise EOFError("it ends before its compressed stream does")
        return b""

    def _start_next(self) -> None:
        data, zeros = self._decompressor.unused_data, 0
        while not (rest := data.lstrip(b"\0")):
            zeros += len(data)
            if not (data := self._raw.read(_INPUT_BYTES)):
                self._has_ended = True
                return
        zeros += len(data) - len(rest)
        # Zeros may pad the end of any file. Only xz allows them between its streams.
        if zeros and (self._compression != "XZ" or zeros % _XZ_PADDING):
            raise OSError(f"{zeros} zero bytes stand where a compressed stream should start")
        self._decompressor, self._input = _DECOMPRESSORS[self._compression](), rest


def _only_member(archive: zipfile.ZipFile) -> Any:
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX/")]
    if len(names) != 1:
        raise InvalidArgumentError(
            f"Expected {archive.filename} to hold one file, but it holds {len(names)}: "
            f"{names[:5]}. Unpack it or, if it is a spreadsheet, export it as CSV."
        )
    try:
        return archive.open(names[0])
    except RuntimeError as error:  # It has a password, or a compression that Python lacks.
        raise InvalidArgumentError(
            f"{archive.filename} can't be read: {error}. Unpack it first."
        ) from None
