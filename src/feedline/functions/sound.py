"""`decode_wav`: parses WAV files of PCM samples."""

import re
import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.operation import ColumnOperation, require_file, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven

_PCM, _EXTENSIBLE = 1, 0xFFFE
_UNKNOWN_SIZE = 0xFFFFFFFF
"""The data size that a writer records when it can't seek back, as in a pipe."""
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
    """The bytes of a PCM file as a named tuple of `audio` and `sample_rate`.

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
        channels, width, rate, start, size = _layout(contents)
        frames = size // (channels * width)
        wanted = frames if self.samples is None else min(frames, self.samples)
        needed = wanted if size == _UNKNOWN_SIZE else frames
        if start + needed * channels * width > len(contents):
            raise DataLossError(f"The WAV file ends before its {needed} samples do.")
        data = np.frombuffer(contents, np.uint8, wanted * channels * width, start)
        # A sample of any width becomes the high bytes of an int32. Only 8-bit samples are unsigned.
        words = np.zeros((wanted, channels, 4), np.uint8)
        signed = (data ^ 128 if width == 1 else data).reshape(wanted, channels, width)
        words[..., -min(width, 4) :] = signed[..., -4:]
        audio = words.view("<i4")[..., 0].astype(np.float32) * np.float32(2.0**-31)
        if self.channels is not None:
            audio = audio[:, np.minimum(np.arange(self.channels), channels - 1)]
        return np.pad(audio, [(0, (self.samples or wanted) - wanted), (0, 0)]), rate


def _layout(contents: bytes) -> tuple[int, int, int, int, int]:
    """The channels, the bytes in a sample, the rate, and the start and size of the samples."""
    if contents[:4] != b"RIFF" or contents[8:12] != b"WAVE":
        raise InvalidArgumentError(
            f"Expected a WAV file of PCM samples, but got {contents[:12]!r}."
        )
    at, description = 12, b""
    while at + 8 <= len(contents):
        name, size = struct.unpack_from("<4sI", contents, at)
        start, at = at + 8, at + 8 + size + size % 2
        if name == b"fmt ":
            description = contents[start : start + size]
        elif name == b"data":
            sampling = _sampling(description)
            # A recorder that was stopped leaves every size at zero.
            end = 8 + int.from_bytes(contents[4:8], "little") if size else len(contents)
            rest = contents[start + size : end]
            if len(rest) >= 8 and rest.strip(b"\0") and not _CHUNK_NAME.match(rest):
                raise _damaged(f"{len(rest)} bytes follow the samples that its header counts")
            return *sampling, start, size
    raise _damaged("it ends before its samples start")


def _sampling(description: bytes) -> tuple[int, int, int]:
    """The channels, the bytes in a sample and the rate, from the `fmt` chunk."""
    if len(description) < 16:
        raise _damaged("its header does not describe its samples")
    fields = struct.unpack_from("<HHIIHH", description)
    coding, channels, rate, byte_rate, frame_bytes, bits = fields
    if coding == _EXTENSIBLE:
        coding = int.from_bytes(description[24:26], "little")
    if coding != _PCM:
        raise InvalidArgumentError(
            f"Expected a WAV file of PCM samples (format {_PCM}), but its format is {coding}."
        )
    width = -(-bits // 8)
    if not (0 < frame_bytes == channels * width and 0 < byte_rate == rate * frame_bytes < 1 << 31):
        raise _damaged(
            f"{channels} channels of {bits} bits at {rate} Hz don't make {frame_bytes} bytes a "
            f"frame and {byte_rate} a second"
        )
    return channels, width, rate


def _damaged(reason: str) -> DataLossError:
    return DataLossError(f"The WAV file is damaged: {reason}.")
