"""Reads a WAV file: plain PCM and floats itself, and other codings through libsndfile."""

import re
import struct
from typing import NamedTuple

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.data.elements import Array
from feedline.functions.audio import libsndfile, mp3
from feedline.functions.audio.libsndfile import Stream, damaged

_PCM, _MS_ADPCM, _FLOAT, _MP3, _EXTENSIBLE = 1, 2, 3, 0x55, 0xFFFE
_OTHER_CODINGS = {_PCM, _FLOAT, _MS_ADPCM, 0x06, 0x07, 0x11, 0x31, 0x38, 0x40}
"""What libsndfile decodes. The numbers are A-law, mu-law, IMA's ADPCM, GSM and two more ADPCMs."""
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_OPEN_SIZES = (range(0x7FFE0000, 0x80000001), range(0xFFFE0000, 1 << 32))
"""A writer that can't seek back, as in a pipe, records a size just short of 2 or 4 GiB."""
_CHUNK_NAME = re.compile(rb"\0?[A-Za-z_][\w ]{2}")
"""The start of a chunk or a tag, perhaps after a byte of padding."""


class _Layout(NamedTuple):
    coding: int
    channels: int
    width: int
    """The bytes in a sample."""
    block: int
    """The bytes that are coded together."""
    rate: int
    is_plain: bool
    """Whether NumPy can read the samples as they lie."""
    start: int = 0
    size: int = 0


def is_wav(contents: bytes) -> bool:
    return contents[:4] in _BYTE_ORDERS and contents[8:12] == b"WAVE"


def read(contents: bytes, max_samples: int, limit: int | None = None) -> tuple[Array, int]:
    """Float32 samples by channels, no more than the first `limit` of them, and the sample rate."""
    layout = _layout(contents)
    if layout.is_plain:
        libsndfile.require_room(layout.size // layout.width, max_samples)
        return _unpacked(contents, layout, limit), layout.rate
    audio, rate = libsndfile.read("WAV", _streams(contents, layout), max_samples)
    return audio[:limit], rate


def _streams(contents: bytes, layout: _Layout) -> list[Stream]:
    if layout.coding == _MP3 and layout.size:
        return mp3.streams(contents[layout.start : layout.start + layout.size])
    if layout.coding not in _OTHER_CODINGS:
        raise InvalidArgumentError(
            f"The WAV file's samples have the coding {layout.coding:#x}, which libsndfile can't "
            "decode. Convert it to PCM."
        )
    if layout.coding == _MS_ADPCM and layout.size % max(layout.block, 1):
        raise damaged("WAV", "its samples end within a block")  # libsndfile would drop that.
    return [Stream(contents)]


def _unpacked(contents: bytes, layout: _Layout, limit: int | None) -> Array:
    channels, width = layout.channels, layout.width
    frames = layout.size // (channels * width)
    frames = frames if limit is None else min(frames, limit)
    data = np.frombuffer(contents, np.uint8, frames * channels * width, layout.start)
    if layout.coding == _FLOAT:
        with np.errstate(over="ignore", invalid="ignore"):
            return data.view(f"<f{width}").astype(np.float32).reshape(frames, channels)
    if width in (2, 4):
        samples = data.view(f"<i{width}").astype(np.float32).reshape(frames, channels)
        samples *= 2.0 ** (1 - 8 * width)
        return samples
    # A sample of another width becomes the high bytes of an int32. Only 8-bit samples are unsigned.
    words = np.zeros((frames, channels, 4), np.uint8)
    signed = (data ^ 128 if width == 1 else data).reshape(frames, channels, width)
    words[..., -min(width, 4) :] = signed[..., -4:]
    return words.view("<i4")[..., 0].astype(np.float32) * np.float32(2.0**-31)


def _layout(contents: bytes) -> _Layout:
    """Checks the sizes for every coding, since libsndfile reads a cut file without a word."""
    if not is_wav(contents):
        raise InvalidArgumentError(f"Expected a WAV file, but got {contents[:12]!r}.")
    order = _BYTE_ORDERS[contents[:4]]
    at, description, long_sizes = 12, b"", None
    while at + 8 <= len(contents):
        name, size = struct.unpack_from(order + "4sI", contents, at)
        start, at = at + 8, at + 8 + size + size % 2
        if name == b"fmt ":
            description = contents[start : start + size]
        elif name == b"ds64" and start + 16 <= len(contents):
            long_sizes = struct.unpack_from("<2Q", contents, start)
        elif name == b"data":
            total, size = long_sizes or (struct.unpack_from(order + "I", contents, 4)[0], size)
            layout = _sampling(description, order)
            return layout._replace(start=start, size=_data_size(contents, start, size, 8 + total))
    raise damaged("WAV", "it ends before its samples start")


def _data_size(contents: bytes, start: int, size: int, end: int) -> int:
    """The bytes of samples, given the `size` and the file's `end` that the header records."""
    present = len(contents) - start
    if size > present:
        if any(size in sizes for sizes in _OPEN_SIZES):
            return present
        raise DataLossError(f"The WAV file ends before its {size} bytes of samples do.")
    # A recorder that was stopped leaves the sizes as they were before its first sample.
    if size == 0 and end <= start:
        return present
    rest = contents[start + size : end if size else None]
    if len(rest) >= 8 and rest.strip(b"\0") and not _CHUNK_NAME.match(rest):
        raise damaged("WAV", f"{len(rest)} bytes follow the samples that its header counts")
    return size


def _sampling(description: bytes, order: str) -> _Layout:
    """What the `fmt` chunk says."""
    if len(description) < 16:
        raise damaged("WAV", "its header does not describe its samples")
    fields = struct.unpack_from(order + "HHIIHH", description)
    coding, channels, rate, byte_rate, frame_bytes, bits = fields
    if coding == _EXTENSIBLE and len(description) >= 28:
        (coding,) = struct.unpack_from(order + "I", description, 24)
    width = -(-bits // 8)
    is_fixed = coding == _PCM or (coding == _FLOAT and bits in (32, 64))
    adds_up = 0 < frame_bytes == channels * width and 0 < byte_rate == rate * frame_bytes < 1 << 31
    if is_fixed and not adds_up:
        raise damaged(
            "WAV",
            f"{channels} channels of {bits} bits at {rate} Hz don't make {frame_bytes} bytes a "
            f"frame and {byte_rate} a second",
        )
    return _Layout(coding, channels, width, frame_bytes, rate, is_plain=is_fixed and order == "<")
