"""Finds the damage in a PNG, GIF or BMP that Pillow would leave black or pass over.

None of it depends on Pillow's `LOAD_TRUNCATED_IMAGES`, which many training scripts turn on for the
whole process. Each check raises `ValueError`.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

PNG_START, _PNG_END = b"\x89PNG\r\n\x1a\n", b"\0\0\0\0IEND\xaeB`\x82"
_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
PNG_PALETTE = 3
PNG_SAMPLES = {0: 1, 2: 3, PNG_PALETTE: 1, 4: 2, 6: 4}
"""The number of samples in a pixel, for each of PNG's colour types."""
_ADAM7_PASSES = (
    (0, 8, 0, 8),
    (0, 8, 4, 8),
    (4, 8, 0, 4),
    (0, 4, 2, 4),
    (2, 4, 0, 2),
    (0, 2, 1, 2),
    (1, 2, 0, 1),
)
"""For each pass of an interlaced PNG: first row, row step, first column and column step."""
_LAST_FILTER = 4
_CHUNK_HEAD, _CHECKSUM = struct.Struct(">I4s"), struct.Struct(">I")


class WholeFile(io.BytesIO):
    """An in-memory file that raises `ValueError` when it is read at its end."""

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        if not data and size:
            raise ValueError("it is cut short")
        return data


def png_for_pixels(contents: memoryview) -> bytes:
    """Verify a PNG's checksums, and return it with only the chunks that its pixels need."""
    chunks = [(name, chunk) for name, chunk in png_chunks(contents) if name in _PIXEL_CHUNKS]
    names = [name for name, _ in chunks]
    if names[:1] != [b"IHDR"] or names.count(b"IHDR") > 1 or b"IDAT" not in names:
        raise ValueError("it lacks its header or its pixels")
    if chunks[0][1][17:18] == bytes([PNG_PALETTE]) and b"PLTE" not in names:
        raise ValueError("it lacks its palette")
    return b"".join([contents[: len(PNG_START)], *(chunk for _, chunk in chunks), _PNG_END])


def require_png_rows(contents: bytes) -> None:
    """Check that the compressed data has every row. Pillow silently accepts too few."""
    width, height, depth, colour, _, _, interlaced = struct.unpack_from(">IIBBBBB", contents, 16)
    chunks = png_chunks(memoryview(contents))
    data = b"".join(chunk[8:-4] for name, chunk in chunks if name == b"IDAT")
    inflater = zlib.decompressobj()
    for top, down, left, across in _ADAM7_PASSES if interlaced else [(0, 1, 0, 1)]:
        rows, columns = len(range(top, height, down)), len(range(left, width, across))
        if rows and columns:
            row_bytes = 1 + -(-columns * depth * PNG_SAMPLES[colour] // 8)
            found, data = inflater.decompress(data, rows * row_bytes), inflater.unconsumed_tail
            if len(found) < rows * row_bytes or max(found[::row_bytes]) > _LAST_FILTER:
                raise ValueError("some of its rows are missing")


def png_chunks(contents: memoryview) -> list[tuple[bytes, memoryview]]:
    """The name and the bytes of each chunk, up to the last IDAT chunk."""
    chunks, at, has_pixels = [], len(PNG_START), False
    while at + _CHUNK_HEAD.size <= len(contents):
        length, name = _CHUNK_HEAD.unpack_from(contents, at)
        if has_pixels and name != b"IDAT":
            break
        if (stop := at + 12 + length) > len(contents):
            raise ValueError("it is cut short")
        if zlib.crc32(contents[at + 4 : stop - 4]) != _CHECKSUM.unpack_from(contents, stop - 4)[0]:
            raise ValueError(f"the chunk {name!r} fails its checksum")
        chunks.append((name, contents[at:stop]))
        at, has_pixels = stop, name == b"IDAT"
    if not has_pixels:
        raise ValueError("it is cut short")
    return chunks


class GifFrame(NamedTuple):
    right: int
    bottom: int
    size: tuple[int, int]
    code_bits: int
    data: bytes
    """The frame's LZW codes, still in the file's sub-blocks."""


def gif_frames(contents: memoryview) -> Iterator[GifFrame]:
    """A GIF's frames. A missing trailer is an error, since frames may have been lost with it."""
    file = WholeFile(contents)

    def pass_palette(flags: int) -> None:
        file.read(6 << (flags & 7) if flags & 0x80 else 0)

    def blocks() -> bytes:
        start = file.tell()
        while size := file.read(1)[0]:
            file.read(size)
        return bytes(contents[start : file.tell()])

    pass_palette(file.read(13)[10])
    while file.tell() < len(contents):
        if (kind := file.read(1)) == b";":
            return
        if kind == b",":
            left, top, width, height, flags = struct.unpack("<HHHHB", file.read(9))
            pass_palette(flags)
            yield GifFrame(left + width, top + height, (width, height), file.read(1)[0], blocks())
        elif kind == b"!":
            file.read(1)
            blocks()
        elif kind != b"\0":  # Some encoders end a block twice.
            raise ValueError(f"a block starts with {kind!r}")
    raise ValueError(
        "it has no trailer, so frames may be missing. For the first, pass expand_animations=False"
    )
