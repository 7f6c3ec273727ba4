"""`decode_wav`."""

from __future__ import annotations

import io
import wave
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core import column
from feedline.core.arguments import integer
from feedline.core.elements import Array
from feedline.core.errors import DataLossError, InvalidArgumentError
from feedline.core.spec import TensorSpec
from feedline.functions.operation import Operation, require_file, traceable
from feedline.tracing.ir import Type
from feedline.tracing.uneven import Uneven

_TYPICAL_CLIP_BYTES = 1 << 16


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
class _DecodeWav(Operation):
    row_bytes = _TYPICAL_CLIP_BYTES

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
        try:
            with wave.open(io.BytesIO(contents)) as file:
                channels, width, rate, frames = file.getparams()[:4]
                frames = frames if self.samples is None else min(frames, self.samples)
                data = np.frombuffer(file.readframes(frames), np.uint8)
        except (wave.Error, EOFError, RuntimeError) as error:
            raise InvalidArgumentError(f"Expected a WAV file of PCM samples: {error!r}.") from None
        if len(data) < frames * channels * width:
            raise DataLossError(f"The WAV file ends before its {frames} samples do.")
        # Of any width, a sample becomes the high bytes of an int32. Only single bytes are unsigned.
        words = np.zeros((frames, channels, 4), np.uint8)
        signed = (data ^ 128 if width == 1 else data).reshape(frames, channels, width)
        words[..., -min(width, 4) :] = signed[..., -4:]
        audio = words.view("<i4")[..., 0].astype(np.float32) * np.float32(2.0**-31)
        if self.channels is not None:
            audio = audio[:, np.minimum(np.arange(self.channels), channels - 1)]
        return np.pad(audio, [(0, (self.samples or frames) - frames), (0, 0)]), rate
