"""`stft` and `log_mel`. Each clip is worked on alone, so no bit depends on its block."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.audio.clips import (
    CLIP_BYTES,
    FLOAT32,
    clips_in,
    rates_in,
    require_audio,
    require_rate,
)
from feedline.functions.audio.mel_filters import mel_filters
from feedline.functions.operation import ColumnOperation, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven

_COMPLEX64 = np.dtype(np.complex64)
_WINDOWS = {"hann": 0.5, "hamming": 0.54, "rectangular": 1.0}
"""Each window is `a - (1 - a) * cos`, with this `a`."""
_CHUNK_SAMPLES = 1 << 17
"""Frames are transformed so many samples at a time, which fit the CPU's cache."""
_LEAST_POWER = 1e-10
_WHISPER_DECADES = 8


@traceable
def stft(
    audio: Any,
    n_fft: int = 400,
    hop_length: int = 160,
    win_length: int | None = None,
    *,
    window: str = "hann",
    center: bool = True,
) -> Any:
    """The short-time Fourier transform of a vector of samples: complex64, frames by frequencies.

    It is the transpose of `torch.stft`, with `n_fft // 2 + 1` frequencies. The `window` is
    `"hann"`, `"hamming"` or `"rectangular"`, periodic, and `win_length` long in the middle of
    its frame. With `center`, frame `t` lies around sample `t * hop_length`, and the clip is
    reflected at its ends. Without it the frame starts there, and only whole frames count.

    >>> import feedline as fl, numpy as np
    >>> fl.audio.stft(np.zeros(16000), n_fft=512, hop_length=256).shape
    (63, 257)
    """
    return _Stft(_framing(n_fft, hop_length, win_length, window, center))(audio)


@traceable
def log_mel(
    audio: Any,
    sample_rate: Any,
    n_mels: int = 80,
    *,
    n_fft: int = 400,
    hop_length: int = 160,
    win_length: int | None = None,
    f_min: float = 0,
    f_max: float | None = None,
    desired_samples: int | None = None,
    scale: str = "whisper",
) -> Any:
    """The log-mel spectrogram of a vector of samples: float32, frames by `n_mels` bands.

    At 16 kHz the defaults give the transpose of Whisper's features. There is a frame for each
    whole `hop_length` of samples. `desired_samples` first cuts the clip to that many, or pads it
    with silence: 480,000 are Whisper's 30 seconds.

    The bands sum the power of `stft` through Slaney's filters, from `f_min` to `f_max`, which is
    half the sample rate unless given. With `scale="log"`, the result is the natural logarithm of
    that, or of 1e-10 at the least. `"whisper"` takes `log10`, raises it to at most 8 below the
    clip's greatest, adds 4 and divides by 4.

    A clip that is shorter than one hop gives no frames. No transform is spent on padding. The
    default values are within 0.0001 of those of `transformers.WhisperFeatureExtractor`.
    `sample_rate` may differ from element to element.

    >>> import feedline as fl, numpy as np
    >>> fl.audio.log_mel(np.zeros(16000), 16000).shape
    (100, 80)
    """
    operation = _LogMel(
        _framing(n_fft, hop_length, win_length, "hann", center=True),
        integer("n_mels", n_mels, 1),
        float(f_min),
        None if f_max is None else float(f_max),
        None if desired_samples is None else integer("desired_samples", desired_samples, 0),
        one_of("scale", scale, ("whisper", "log")),
    )
    return operation(audio, sample_rate)


@dataclass(frozen=True)
class _Framing:
    """How a clip is cut into frames."""

    size: int
    hop: int
    window_size: int
    window: str
    center: bool

    @property
    def frequencies(self) -> int:
        return self.size // 2 + 1

    @property
    def margin(self) -> int:
        return self.size // 2 if self.center else 0

    def count(self, samples: int) -> int:
        return max(0, (samples + 2 * self.margin - self.size) // self.hop + 1) if samples else 0

    def spectra(self, audio: Array, count: int) -> Iterator[tuple[slice, Array]]:
        """The first `count` frames' spectra, in chunks: which frames, and frequencies by frames.

        Each chunk overwrites the one before.
        """
        if not count:
            return
        frames = sliding_window_view(np.pad(audio, self.margin, "reflect"), self.size)[:: self.hop]
        step = min(count, max(1, _CHUNK_SAMPLES // self.size))
        windowed = np.empty((step, self.size), FLOAT32)
        spectra: Array = np.empty((self.frequencies, step), _COMPLEX64)
        for start in range(0, count, step):
            rows = min(step, count - start)
            np.multiply(frames[start : start + rows], _window(self), out=windowed[:rows])
            # NumPy computes in float32 only if it also scales. The window makes up for that.
            np.fft.rfft(windowed[:rows], norm="forward", out=spectra[:, :rows].T)
            yield slice(start, start + rows), spectra[:, :rows]


def _framing(n_fft: Any, hop_length: Any, win_length: Any, window: str, center: bool) -> _Framing:
    size = integer("n_fft", n_fft, 2)
    window_size = size if win_length is None else integer("win_length", win_length, 2)
    if window_size > size:
        raise InvalidArgumentError(
            f"win_length must be at most n_fft, {size}, but is {window_size}."
        )
    window = one_of("window", window, list(_WINDOWS))
    return _Framing(size, integer("hop_length", hop_length, 1), window_size, window, bool(center))


@functools.lru_cache(64)
def _window(framing: _Framing) -> Array:
    """The weights of a frame's samples, times the size of a frame."""
    level, length = _WINDOWS[framing.window], framing.window_size
    weights = level - (1 - level) * np.cos(2 * np.pi * np.arange(length) / length)
    spare = framing.size - length
    return np.pad(weights * framing.size, (spare // 2, spare - spare // 2)).astype(FLOAT32)


@dataclass(frozen=True)
class _Stft(ColumnOperation):
    row_bytes = CLIP_BYTES
    takes_uneven = True

    framing: _Framing

    def types(self, *specs: TensorSpec) -> Any:
        require_audio("stft", specs[0])
        (samples,) = specs[0].shape or ()
        count = None if samples is None else self.framing.count(samples)
        return Type.of((count, self.framing.frequencies), _COMPLEX64)

    def columns(self, *leaves: Any) -> Any:
        self.types(column.spec(leaves[0]))
        framing, clips = self.framing, list(clips_in(leaves[0]))
        shapes = [(framing.count(len(audio)), framing.frequencies) for audio in clips]
        results = Uneven.empty(shapes, _COMPLEX64)
        for audio, result in zip(clips, results, strict=True):
            for frames, spectra in framing.spectra(audio, len(result)):
                result[frames] = spectra.T
        return Uneven.column_of(results)


@dataclass(frozen=True)
class _LogMel(ColumnOperation):
    row_bytes = CLIP_BYTES
    takes_uneven = True

    framing: _Framing
    bands: int
    lowest: float
    highest: float | None
    samples: int | None
    scale: str

    def types(self, *specs: TensorSpec) -> Any:
        require_audio("log_mel", specs[0])
        require_rate("sample_rate", specs[1])
        (samples,) = specs[0].shape or ()
        return Type.of((self._count(samples), self.bands), FLOAT32)

    def columns(self, *leaves: Any) -> Any:
        self.types(*map(column.spec, leaves))
        clips, rates = list(clips_in(leaves[0])), rates_in("sample_rate", leaves[1])
        results = Uneven.empty([(self._count(len(x)), self.bands) for x in clips], FLOAT32)
        for audio, rate, result in zip(clips, rates, results, strict=True):
            self._write_power(audio, rate, result)
            self._take_logarithm(result)
        return Uneven.column_of(results)

    def _count(self, samples: int | None) -> Any:
        """How many frames a clip has, or `None` if that is not known."""
        samples = samples if self.samples is None else self.samples
        return None if samples is None else samples // self.framing.hop

    def _write_power(self, audio: Array, rate: float, result: Array) -> None:
        framing, count = self.framing, len(result)
        filters = mel_filters(rate, framing.size, self.bands, self.lowest, self.highest)
        if self.samples is not None:
            # Frames that lie wholly in the padding have no power, and need no transform.
            length = min(self.samples, len(audio) + 2 * framing.size)
            audio = np.pad(audio[:length], (0, max(0, length - len(audio))))
            count = min(count, framing.count(length))
            result[count:] = 0
        for frames, spectra in framing.spectra(audio, count):
            power = np.abs(spectra)
            power *= power
            result[frames] = filters.apply(power).T

    def _take_logarithm(self, power: Array) -> None:
        if self.scale == "log":
            np.log(np.maximum(power, _LEAST_POWER, out=power), out=power)
            return
        least = np.maximum(power.max(initial=0) * 10.0**-_WHISPER_DECADES, _LEAST_POWER)
        np.log(np.maximum(power, least, out=power), out=power)  # `log10` is four times slower.
        power *= 1 / math.log(10) / 4
        power += 1
