"""`decode_wav`: reads plain PCM and float samples itself, and other codings through soundfile."""

import io
import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.operation import ColumnOperation, require_file, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}
_OPEN_SIZES = (range(0x7FFE0000, 0x80000001), range(0xFFFE0000, 1 << 32))
"""A writer that can't seek back, as in a pipe, records a size just short of 2 or 4 GiB."""
_CHUNK_NAME = re.compile(rb"\0?[A-Za-z_][\w ]{2}")
"""The start of a chunk or a tag, perhaps after a byte of padding."""


class Wav(NamedTuple):
    """What `decode_wav` gives."""

    audio: Array
    sample_rate: np.int32


@traceable
def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> Wav:
    """The bytes of a WAV file as a named tuple of `audio` and `sample_rate`.

    Codings other than plain PCM and floats, such as mu-law and ADPCM, need the `audio` extra.

    The audio is samples by channels, as float32 from -1 to 1. To reach the sizes desired, it is
    cut, padded with silence, or has its last channel repeated. A size of -1 is the file's own.
    """
    channels = integer("desired_channels", desired_channels, -1)
    samples = integer("desired_samples", desired_samples, -1)
    sizes = (None if size < 0 else size for size in (samples, channels))
    return Wav(*_DecodeWav(*sizes)(contents))


@dataclass(frozen=True)
class _DecodeWav(ColumnOperation):
    row_bytes = 1 << 16  # A typical clip.

    samples: int | None
    channels: int | None

    def types(self, *specs: TensorSpec) -> Any:
        require_file(specs[0])
        audio = Type.of((self.samples, self.channels), np.dtype(np.float32))
        return audio, Type.of((), np.dtype(np.int32))

    def columns(self, *leaves: Any) -> Any:
        require_file(column.spec(leaves[0]))
        clips, rates = zip(*map(self._clip, leaves[0].objects()), strict=True)
        return Uneven.column_of(clips), np.array(rates, np.int32)

    def _clip(self, contents: bytes) -> tuple[Array, int]:
        layout = _layout(contents)
        audio = (_unpacked if layout.is_plain else _decoded)(contents, layout, self.samples)
        if self.channels is not None:
            audio = audio[:, np.minimum(np.arange(self.channels), audio.shape[1] - 1)]
        return np.pad(audio, [(0, (self.samples or len(audio)) - len(audio)), (0, 0)]), layout.rate


class _Layout(NamedTuple):
    coding: int
    channels: int
    width: int
    """The bytes in a sample."""
    rate: int
    is_plain: bool
    """Whether NumPy can read the samples as they lie."""
    start: int = 0
    size: int = 0


def _unpacked(contents: bytes, layout: _Layout, limit: int | None) -> Array:
    channels, width = layout.channels, layout.width
    frames = layout.size // (channels * width)
    frames = frames if limit is None else min(frames, limit)
    data = np.frombuffer(contents, np.uint8, frames * channels * width, layout.start)
    if layout.coding == _FLOAT:
        with np.errstate(over="ignore", invalid="ignore"):
            return data.view(f"<f{width}").astype(np.float32).reshape(frames, channels)
    # A sample of any width becomes the high bytes of an int32. Only 8-bit samples are unsigned.
    words = np.zeros((frames, channels, 4), np.uint8)
    signed = (data ^ 128 if width == 1 else data).reshape(frames, channels, width)
    words[..., -min(width, 4) :] = signed[..., -4:]
    return words.view("<i4")[..., 0].astype(np.float32) * np.float32(2.0**-31)


def _decoded(contents: bytes, layout: _Layout, limit: int | None) -> Array:
    with from_extra("audio", "decode WAV files that are not plain PCM"):
        import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(contents)) as file:
            frames = file.frames if limit is None else min(file.frames, limit)
            audio: Array = file.read(frames, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InvalidArgumentError(
            f"The WAV file, of format {layout.coding}, can't be decoded: {error.error_string}"
        ) from None
    return audio


def _layout(contents: bytes) -> _Layout:
    """Checks the sizes for every coding, since libsndfile reads a cut file without a word."""
    if (order := _BYTE_ORDERS.get(contents[:4])) is None or contents[8:12] != b"WAVE":
        raise InvalidArgumentError(f"Expected a WAV file, but got {contents[:12]!r}.")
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
    raise _damaged("it ends before its samples start")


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
        raise _damaged(f"{len(rest)} bytes follow the samples that its header counts")
    return size


def _sampling(description: bytes, order: str) -> _Layout:
    """What the `fmt` chunk says."""
    if len(description) < 16:
        raise _damaged("its header does not describe its samples")
    fields = struct.unpack_from(order + "HHIIHH", description)
    coding, channels, rate, byte_rate, frame_bytes, bits = fields
    if coding == _EXTENSIBLE and len(description) >= 28:
        (coding,) = struct.unpack_from(order + "I", description, 24)
    width = -(-bits // 8)
    is_fixed = coding == _PCM or (coding == _FLOAT and bits in (32, 64))
    adds_up = 0 < frame_bytes == channels * width and 0 < byte_rate == rate * frame_bytes < 1 << 31
    if is_fixed and not adds_up:
        raise _damaged(
            f"{channels} channels of {bits} bits at {rate} Hz don't make {frame_bytes} bytes a "
            f"frame and {byte_rate} a second"
        )
    return _Layout(coding, channels, width, rate, is_plain=is_fixed and order == "<")


def _damaged(reason: str) -> DataLossError:
    return DataLossError(f"The WAV file is damaged: {reason}.")
