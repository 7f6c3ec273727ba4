"""Changing the values of pixels. Each is plain NumPy, and so is traced as a user's code is."""

from __future__ import annotations

from typing import Any

import numpy as np

from feedline.core.errors import InvalidArgumentError, InvalidTypeError
from feedline.functions.geometry import image_shape
from feedline.functions.operation import as_array, traceable
from feedline.functions.random import uniform


@traceable
def convert_image_dtype(
    image: Any, dtype: Any, saturate: bool = False, name: str | None = None
) -> Any:
    """An image in another dtype, scaled: floats run from 0 to 1, and integers up to their largest.

    With `saturate`, what does not fit is clipped. Otherwise it wraps around.

    >>> import feedline as fl
    >>> fl.image.convert_image_dtype(np.uint8([0, 51, 255]), np.float32)
    array([0.        , 0.20000002, 1.        ], dtype=float32)
    """
    old, new = (image := as_array(image)).dtype, np.dtype(dtype)
    if not {old.kind, new.kind} <= set("iuf"):
        raise InvalidTypeError(f"Expected integers or floats, but got {old} and {new}.")
    if old == new or old.kind == new.kind == "f":
        return image.astype(new)
    if new.kind == "f":
        return image.astype(new) * (1 / np.iinfo(old).max)
    limits = np.iinfo(new)
    if old.kind == "f":
        scaled = image * (limits.max + 0.5)
        if saturate:
            most = old.type(limits.max)
            if int(most) > limits.max:  # It was rounded up, and would wrap around.
                most = np.nextafter(most, 0)
            return np.clip(scaled, limits.min, most).astype(new)
        return scaled.astype(np.int64 if new.itemsize < 8 else new).astype(new)
    before, after = np.iinfo(old).max + 1, limits.max + 1
    if saturate and old.kind == "i" and new.kind == "u":
        image = np.maximum(image, 0)
    if before > after:
        return (image // (before // after)).astype(new)
    return image.astype(new) * (after // before)


@traceable
def random_brightness(image: Any, max_delta: float, seed: int | None = None) -> Any:
    """An image with one number from `-max_delta` to `max_delta` added throughout; 1 is white.

    The dtype stays what it was, and integers are clipped. `seed` is as for `random.uniform`.
    """
    if max_delta < 0:
        raise InvalidArgumentError(f"max_delta must not be negative, but is {max_delta}.")
    floats = _as_floats(image := as_array(image))
    delta = uniform([], -max_delta, max_delta, seed=seed).astype(floats.dtype)
    return convert_image_dtype(floats + delta, image.dtype, saturate=True)


@traceable
def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Any:
    """An image with each channel spread about its mean, by one factor from `lower` to `upper`.

    The dtype stays what it was, and integers are clipped. `seed` is as for `random.uniform`.
    """
    if not 0 <= lower < upper:
        raise InvalidArgumentError(f"Expected 0 <= lower < upper, but got {lower} and {upper}.")
    height, width = image_shape("random_contrast", image := as_array(image))[-3:-1]
    floats = _as_floats(image)
    # Down the columns first, which is both faster and more exact.
    totals = floats.sum(axis=-3, keepdims=True, dtype=np.float32).sum(axis=-2, keepdims=True)
    means = np.repeat((totals / (height * width)).astype(floats.dtype), width, axis=-2)
    factor = uniform([], lower, upper, seed=seed).astype(floats.dtype)
    return convert_image_dtype((floats - means) * factor + means, image.dtype, saturate=True)


@traceable
def normalize(image: Any, mean: Any, std: Any) -> Any:
    """`(image - mean) / std`, in the image's own dtype, which has to be one of floats.

    `mean` and `std` each have a number for every channel, or one for all.
    """
    image_shape("normalize", image := as_array(image))
    if image.dtype.kind != "f":
        raise InvalidTypeError(
            f"normalize expected floats, but got {image.dtype}. Use convert_image_dtype first."
        )
    mean, std = (as_array(numbers, image.dtype) for numbers in (mean, std))
    if not np.all(std):
        raise InvalidArgumentError("normalize can't divide by a std of 0.")
    return (image - mean) / std


def _as_floats(image: Any) -> Any:
    is_ready = image.dtype in (np.float16, np.float32)
    return image if is_ready else convert_image_dtype(image, np.float32)
