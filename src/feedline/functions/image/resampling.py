"""Resizing images: which pixels each new one is made of, and with what weights."""

import functools
import math
from collections.abc import Callable

import numpy as np

from feedline.data.elements import Array
from feedline.functions.image.packed import KERNEL_DTYPES, from_kernels
from feedline.kernels.resampling import ONE, VECTOR, resample, resample_bytes

_BICUBIC_STEPS = 1024  # The size of the table in which TensorFlow looks up bicubic weights.


def _cubic(b: float, c: float, x: Array) -> Array:
    """Mitchell and Netravali's family of filters."""
    near = ((12 - 9 * b - 6 * c) * x + (12 * b + 6 * c - 18)) * x * x + 6 - 2 * b
    far = (((-b - 6 * c) * x + 6 * b + 30 * c) * x - 12 * b - 48 * c) * x + 8 * b + 24 * c
    return np.where(x < 1, near, far) / 6


_FILTERS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    "bilinear": (1, lambda x: 1 - x),
    "bicubic": (2, functools.partial(_cubic, 0, 1 / 2)),
    "mitchellcubic": (2, functools.partial(_cubic, 1 / 3, 1 / 3)),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x)),
}
"""Each filter's radius, and its weight as a function of distance."""
METHODS = (*_FILTERS, "area", "nearest")


def resize_into(
    results: Array, images: Array, method: str, antialias: bool, factor: float = 1
) -> None:
    """Resize `images` into `results`. The last three axes are height, width and channels.

    `results` is contiguous, and either float32 or of the images' own dtype. For float32, each value
    is first multiplied by `factor`.
    """
    if method == "nearest" and results.dtype not in KERNEL_DTYPES:
        rows, columns = (
            _taps(images.shape[x], results.shape[x], method, False)[0] for x in (-3, -2)
        )
        results[...] = images.take(rows[:, 0], -3).take(columns[:, 0], -2)
    elif results.dtype not in KERNEL_DTYPES:
        resize_into(floats := np.empty(results.shape, np.float32), images, method, antialias)
        results[...] = from_kernels(floats, results.dtype)
    elif results.size:
        taps = _integer_taps if results.dtype == np.uint8 else _taps
        height, width, channels = images.shape[-3:]
        rows, down = taps(height, results.shape[-3], method, antialias)
        columns, across = taps(width, results.shape[-2], method, antialias)
        dtype = images.dtype if images.dtype in KERNEL_DTYPES else np.float32
        source = _as_matrices(np.ascontiguousarray(images, dtype))
        scratch = np.zeros((2, max(width, len(columns)) * channels + VECTOR), down.dtype)
        arguments = source, rows, down, columns * channels, across, scratch, _as_matrices(results)
        if results.dtype == np.uint8:
            resample_bytes(*arguments)
        else:
            resample(*arguments, np.float32(factor))


def _as_matrices(images: Array) -> Array:
    return images.reshape(-1, images.shape[-3], images.shape[-2] * images.shape[-1])


@functools.lru_cache(1024)
def _taps(old: int, new: int, method: str, antialias: bool) -> tuple[Array, Array]:
    """For each output pixel along one axis, the indices of its input pixels and their weights."""
    scale = np.float32(old) / np.float32(new)
    centres = ((np.arange(new, dtype=np.float32) + 0.5) * scale).astype(float)[:, None]
    if method == "nearest":
        return np.minimum(centres.astype(np.int64), old - 1), np.ones((new, 1), np.float32)
    stretch = max(float(scale), 1) if antialias else 1
    reach = (float(scale) + 1) / 2 if method == "area" else _FILTERS[method][0] * stretch
    if method == "bicubic" and not antialias:
        centres = np.rint(centres * _BICUBIC_STEPS) / _BICUBIC_STEPS
    indices = np.floor(centres - reach + 0.5).astype(np.int64) + np.arange(math.ceil(2 * reach))
    distances = np.abs(indices + 0.5 - centres)
    if method == "area":
        weights = np.minimum(reach - distances, min(float(scale), 1))
    else:
        weights = _FILTERS[method][1](distances / stretch)
    weights *= (distances < reach) & (indices >= 0) & (indices < old)
    weights /= weights.sum(axis=1, keepdims=True)
    return indices.clip(0, old - 1), weights.astype(np.float32)


@functools.lru_cache(1024)
def _integer_taps(old: int, new: int, method: str, antialias: bool) -> tuple[Array, Array]:
    """As `_taps`. The running sums are what is rounded, so that a flat image stays flat."""
    indices, weights = _taps(old, new, method, antialias)
    sums = np.rint(weights.cumsum(axis=1, dtype=float) * ONE)
    return indices, np.diff(sums, axis=1, prepend=0).astype(np.int32)
