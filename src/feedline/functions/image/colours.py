"""Colour and intensity changes. Most are plain NumPy, and are traced as user code is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.spec import TensorSpec
from feedline.functions.image.geometry import image_shape
from feedline.functions.operation import ColumnOperation, as_array, require, traceable
from feedline.functions.random import uniform
from feedline.kernels.pixels import scale_saturations, turn_hues
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import is_traced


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
            if int(most) > limits.max:  # The limit was rounded up, and would wrap around.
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
    require(max_delta >= 0, "max_delta must not be negative, but is {}.", max_delta)
    floats = _as_floats(image := as_array(image))
    delta = uniform([], -max_delta, max_delta, seed=seed).astype(floats.dtype)
    return convert_image_dtype(floats + delta, image.dtype, saturate=True)


@traceable
def random_contrast(image: Any, lower: float, upper: float, seed: int | None = None) -> Any:
    """An image with each channel spread about its mean, by one factor from `lower` to `upper`.

    The dtype stays what it was, and integers are clipped. `seed` is as for `random.uniform`.
    """
    _require_factors(lower, upper)
    height, width = image_shape("random_contrast", image := as_array(image))[-3:-1]
    floats = _as_floats(image)
    # Summing over the height first is both faster and more exact.
    totals = floats.sum(axis=-3, keepdims=True, dtype=np.float32).sum(axis=-2, keepdims=True)
    means = np.repeat((totals / (height * width)).astype(floats.dtype), width, axis=-2)
    factor = uniform([], lower, upper, seed=seed).astype(floats.dtype)
    return convert_image_dtype((floats - means) * factor + means, image.dtype, saturate=True)


@traceable
def adjust_hue(image: Any, delta: Any, name: str | None = None) -> Any:
    """An RGB image or a batch, with its colours moved round the wheel by `delta` of a turn.

    >>> import feedline as fl
    >>> fl.image.adjust_hue(np.uint8([[[255, 0, 0]]]), 1 / 3)
    array([[[  0, 255,   0]]], dtype=uint8)
    """
    require(abs(delta) <= 1, "delta must be from -1 to 1, but is {}.", delta)
    return _Recolour("adjust_hue", turn_hues).of(image, delta)


@traceable
def random_hue(image: Any, max_delta: float, seed: int | None = None) -> Any:
    """As `adjust_hue`, by one number from `-max_delta` to `max_delta`, which is at most 0.5."""
    is_valid = (max_delta >= 0) & (max_delta <= 0.5)
    require(is_valid, "max_delta must be from 0 to 0.5, but is {}.", max_delta)
    delta = uniform([], -max_delta, max_delta, seed=seed)
    return _Recolour("random_hue", turn_hues).of(image, delta)


@traceable
def adjust_saturation(image: Any, saturation_factor: Any, name: str | None = None) -> Any:
    """An RGB image or a batch, with its saturation multiplied, up to the full. 0 gives greys."""
    return _Recolour("adjust_saturation", scale_saturations).of(image, saturation_factor)


@traceable
def random_saturation(image: Any, lower: float, upper: float, seed: int | None = None) -> Any:
    """As `adjust_saturation`, by one factor from `lower` to `upper`."""
    _require_factors(lower, upper)
    factor = uniform([], lower, upper, seed=seed)
    return _Recolour("random_saturation", scale_saturations).of(image, factor)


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
    if not is_traced((image, mean, std)):  # NumPy would start a loop for each pixel.
        mean, std = (np.tile(x, (image.shape[-2], 1)) if x.ndim == 1 else x for x in (mean, std))
    return (image - mean) / std


@traceable
def rgb_to_grayscale(images: Any, name: str | None = None) -> Any:
    """Each RGB pixel's brightness, on a last axis of size 1. The dtype stays what it was."""
    shape = tuple((images := as_array(images)).shape)
    problem = "rgb_to_grayscale expected 3 channels on the last axis, but got the shape {}."
    require(bool(shape) and shape[-1] == 3, problem, shape)
    floats = convert_image_dtype(images, np.float32)
    # Not a matrix product, whose rounding may depend on the size of the block.
    greys = floats[..., :1] * 0.2989 + floats[..., 1:2] * 0.587 + floats[..., 2:] * 0.114
    return convert_image_dtype(greys, images.dtype)


def _as_floats(image: Any) -> Any:
    is_ready = image.dtype in (np.float16, np.float32)
    return image if is_ready else convert_image_dtype(image, np.float32)


def _require_factors(lower: Any, upper: Any) -> None:
    problem = "Expected 0 <= lower < upper, but got {} and {}."
    require((lower >= 0) & (lower < upper), problem, lower, upper)


@dataclass(frozen=True)
class _Recolour(ColumnOperation):
    """Runs a colour kernel on float32 RGB images, with one amount for each element."""

    name: str
    kernel: Callable[..., None]

    def of(self, image: Any, amount: Any) -> Any:
        """Recolour an image of any dtype by way of float32, and convert it back."""
        image_shape(self.name, image := as_array(image))
        tinted = self(convert_image_dtype(image, np.float32), as_array(amount, np.float32))
        return convert_image_dtype(tinted, image.dtype, saturate=True)

    def types(self, *specs: TensorSpec) -> Any:
        *outer, channels = image_shape(self.name, specs[0])
        if channels not in (3, None):
            raise InvalidArgumentError(f"{self.name} expected 3 channels, but got {channels}.")
        if shape := specs[1].shape:
            raise InvalidArgumentError(f"{self.name} expected one number, not {len(shape)} axes.")
        return Type.of((*outer, 3), specs[0].dtype)

    def columns(self, *leaves: Any) -> Any:
        self.types(*map(column.spec, leaves))
        images, amounts = leaves
        results = np.empty(images.shape, np.float32)
        rows = np.ascontiguousarray(images).reshape(len(images), -1)
        self.kernel(rows, np.array(amounts), results.reshape(rows.shape))
        return results
