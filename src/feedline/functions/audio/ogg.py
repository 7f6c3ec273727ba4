"""Checks the pages of an Ogg file, and parts a chain of streams.

libsndfile passes over a page with a wrong checksum, takes a cut file for a shorter one, and reads
only the first stream of a chain.
"""

import struct
import zlib

from feedline.base.errors import InvalidArgumentError
from feedline.functions.audio.libsndfile import Stream, damaged

SIGNATURE = b"OggS"
_PAGE = struct.Struct("<4sxB8xII4sB")
"""Signature, flags, the stream's serial number, the page's number, checksum, count of segments."""
_CHECKSUM = slice(22, 26)
_BEGINS, _ENDS = 2, 4
_CODINGS = (b"\1vorbis", b"OpusHead")
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ONES = 0xFFFFFFFF


def streams(contents: bytes) -> list[Stream]:
    found, at = [], 0
    while at < len(contents) and SIGNATURE.startswith(contents[at : at + 4]):  # It may be cut.
        start, at = at, _end_of_stream(contents, at)
        found.append(Stream(contents[start:at]))
    if contents.find(SIGNATURE, at) >= 0:  # Otherwise the rest is taken for a tag.
        raise damaged("Ogg", f"there is no page at byte {at:,}")
    return found


def _end_of_stream(contents: bytes, at: int) -> int:
    """Walk the pages of the stream that starts at `at`."""
    pages: list[bytes] = []
    expected: tuple[int, int] | None = None
    flags = 0
    while not flags & _ENDS:
        if at + _PAGE.size > len(contents):
            raise damaged("Ogg", "it ends before its last page")
        signature, flags, serial, number, _, segments = _PAGE.unpack_from(contents, at)
        if signature != SIGNATURE:
            raise damaged("Ogg", f"there is no page at byte {at:,}")
        body = at + _PAGE.size + segments
        start, at = at, body + sum(contents[body - segments : body])
        if at > len(contents):
            raise damaged("Ogg", "it ends within a page")
        pages.append(contents[start:at])
        if (serial, number) != expected:  # The first page, or one that is out of turn.
            _require_checksums(pages)
            # The first pages of all streams that play together come before any other.
            if not flags & _BEGINS or len(pages) > 2:
                raise damaged("Ogg", f"a page is missing at byte {start:,}")
            if expected or not contents.startswith(_CODINGS, body):
                raise InvalidArgumentError(
                    "Expected an Ogg file of Vorbis or Opus alone, but it has video or another "
                    "coding. Extract its sound first."
                )
        expected = serial, number + 1
    _require_checksums(pages)
    return at


def _require_checksums(pages: list[bytes]) -> None:
    """Check all pages in one call.

    A page's CRC is taken with its own field zeroed, and appending it brings the CRC back to zero.
    Ogg's CRC is zlib's with the bits of each byte mirrored, and without the inversions.
    """
    parts = []
    for page in pages:
        parts += [page[: _CHECKSUM.start], bytes(4), page[_CHECKSUM.stop :], page[_CHECKSUM][::-1]]
    if zlib.crc32(b"".join(parts).translate(_MIRRORED), _ONES) != _ONES:
        raise damaged("Ogg", "a page has a wrong checksum")
