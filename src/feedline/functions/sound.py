"""TensorFlow's `decode_wav`. Saved datasets name `Wav` by this module."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.base.arguments import integer
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.audio import wav
from feedline.functions.operation import ColumnOperation, require_file, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven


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
        audio, rate = wav.read(contents, sys.maxsize, self.samples)
        if self.channels is not None:
            audio = audio[:, np.minimum(np.arange(self.channels), audio.shape[1] - 1)]
        return np.pad(audio, [(0, (self.samples or len(audio)) - len(audio)), (0, 0)]), rate
