"""Slaney's mel filters, which are librosa's default and Whisper's: triangles of equal area."""

import functools
import math
from typing import NamedTuple

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data.elements import Array

# The scale is linear up to 1 kHz, which is 15 mels. From there, 27 mels are a factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS = 1000, 15
_MELS_PER_LOG = 27 / math.log(6.4)


class MelFilters(NamedTuple):
    """Each band as the few frequencies that it covers, with their weights.

    A matrix would be 97% zeros. Its product would also go to BLAS, which starts threads of its own,
    and rounds differently as their number changes.
    """

    frequencies: Array
    weights: Array
    """Both are bands by the width of the widest, so a narrower band ends in weights of zero."""

    def apply(self, power: Array) -> Array:
        """From frequencies by frames to bands by frames."""
        bands: Array = np.einsum("bft,bf->bt", power.take(self.frequencies, 0), self.weights)
        return bands


@functools.lru_cache(64)
def mel_filters(
    rate: float, n_fft: int, bands: int, lowest: float, highest: float | None
) -> MelFilters:
    highest = rate / 2 if highest is None else highest
    if not 0 <= lowest < highest <= rate / 2:
        raise InvalidArgumentError(
            f"Expected 0 <= f_min < f_max <= {rate / 2:g}, which is half the sample rate, but got "
            f"{lowest:g} and {highest:g}."
        )
    corners = _to_hertz(np.linspace(_to_mels(lowest), _to_mels(highest), bands + 2))[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    heights = np.minimum((hertz - left) / (peak - left), (right - hertz) / (right - peak))
    matrix = np.maximum(heights, 0) * 2 / (right - left)
    widths = np.count_nonzero(matrix, axis=1)
    if not widths.all():
        raise InvalidArgumentError(
            f"With n_fft={n_fft} at {rate:g} Hz, some of the {bands} mel bands are too narrow to "
            "hold a frequency. Resample to a lower rate, raise n_fft, or lower n_mels."
        )
    starts = np.minimum((matrix > 0).argmax(axis=1), len(hertz) - widths.max())
    frequencies = starts[:, None] + np.arange(widths.max())
    return MelFilters(frequencies, np.take_along_axis(matrix, frequencies, 1).astype(np.float32))


def _to_mels(hertz: float) -> float:
    ratio = hertz / _KNEE_HERTZ
    return _KNEE_MELS * ratio if ratio < 1 else _KNEE_MELS + _MELS_PER_LOG * math.log(ratio)


def _to_hertz(mels: Array) -> Array:
    above = np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
    return _KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above)
