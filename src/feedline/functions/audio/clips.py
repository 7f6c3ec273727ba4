"""What the operations on decoded sound share: checks of their leaves, and a loop over the rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec, dtype_name
from feedline.tracing.ir.uneven import Uneven

FLOAT32 = np.dtype(np.float32)
CLIP_BYTES = 1 << 19
"""The size of a typical clip: eight seconds at 16 kHz."""


def require_audio(name: str, spec: TensorSpec, *, may_have_channels: bool = False) -> None:
    if spec.is_text or spec.dtype.kind != "f" or spec.ragged_rank:
        hint = "Decode the file first." if spec.is_text else "Divide int16 samples by 32768."
        raise InvalidTypeError(
            f"{name} expected samples as floats from -1 to 1, but got {dtype_name(spec.dtype)}. "
            + hint
        )
    if len(spec.shape or ()) not in (1, 1 + may_have_channels):
        wanted = "samples, or samples by channels" if may_have_channels else "one channel's samples"
        hint = "" if may_have_channels else " Decode with mono=True, or pass audio[:, 0]."
        raise InvalidTypeError(
            f"{name} expected {wanted}, but got an array of shape {spec.shape}.{hint} "
            "Call it on each clip, before batching."
        )


def require_rate(name: str, spec: TensorSpec) -> None:
    if spec.is_text or spec.dtype.kind not in "iuf" or spec.shape:
        raise InvalidTypeError(
            f"{name} must be one number, but is {dtype_name(spec.dtype)} of shape {spec.shape}."
        )


def clips_in(source: Any) -> Iterator[Array]:
    """Each row of a column, as contiguous float32. The caller must not write to it."""
    rows = Uneven.of(source)
    return (np.ascontiguousarray(rows.array(row), FLOAT32) for row in range(len(rows)))


def rates_in(name: str, source: Array) -> list[float]:
    rates: list[float] = source.tolist()
    for rate in rates:
        if not 0 < rate < np.inf:
            raise InvalidArgumentError(f"{name} must be a positive number of hertz, but is {rate}.")
    return rates
