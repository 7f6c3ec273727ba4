"""`resample`, by soxr."""

from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra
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
from feedline.functions.operation import ColumnOperation, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven

_MAX_RATIO = 1000
"""Beyond this, a rate is more likely a mistake, and soxr's buffers grow with the ratio."""
_MAX_CHANNELS = 1024
"""As in libsndfile."""


@traceable
def resample(audio: Any, sample_rate: Any, new_rate: Any) -> Any:
    """Sound at `sample_rate` as float32 at `new_rate`, filtered against aliasing.

    `audio` is a vector of samples, or samples by channels. Both rates are in hertz, and may differ
    from element to element. The values are those of soxr's high quality, as in librosa.

    The length is rounded to the nearest sample.

    >>> import feedline as fl, numpy as np
    >>> fl.audio.resample(np.zeros((44100, 2)), 44100, 16000).shape
    (16000, 2)
    """
    return _Resample()(audio, sample_rate, new_rate)


def resampled(audio: Array, rate: float, new_rate: float) -> Array:
    """One clip of float32 at another rate, in new memory."""
    if rate == new_rate:
        return audio.copy()
    if not 1 / _MAX_RATIO <= new_rate / rate <= _MAX_RATIO:
        raise InvalidArgumentError(
            f"Expected sample rates within a factor of {_MAX_RATIO}, but got {rate} and "
            f"{new_rate}. Both are in hertz."
        )
    if audio.ndim > 1 and not 0 < audio.shape[1] <= _MAX_CHANNELS:
        raise InvalidArgumentError(
            f"Expected samples by 1 to {_MAX_CHANNELS} channels, but got the shape {audio.shape}. "
            "If the channels come first, pass audio.T."
        )
    with from_extra("audio", "resample sound"):
        import soxr

    result: Array = soxr.resample(audio, rate, new_rate, "HQ")
    return result


class _Resample(ColumnOperation):
    row_bytes = CLIP_BYTES
    takes_uneven = True

    def types(self, *specs: TensorSpec) -> Any:
        audio, rate, new_rate = specs
        require_audio("resample", audio, may_have_channels=True)
        require_rate("sample_rate", rate)
        require_rate("new_rate", new_rate)
        return Type.of((None, *(audio.shape or ())[1:]), FLOAT32)

    def columns(self, *leaves: Any) -> Any:
        self.types(*map(column.spec, leaves))
        rates = rates_in("sample_rate", leaves[1]), rates_in("new_rate", leaves[2])
        return Uneven.column_of(list(map(resampled, clips_in(leaves[0]), *rates)))
