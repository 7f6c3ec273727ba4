"""What the augmentations share: their random numbers, and the checks of their arguments."""

import math
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.hashing import mixed
from feedline.data.spec import TensorSpec
from feedline.functions.image.geometry import image_shape
from feedline.functions.operation import ColumnOperation, as_array
from feedline.functions.random import fractions, random_bits
from feedline.tracing.ir.program import Type

Range = tuple[float, float]

_MAX_USUAL_CHANNELS = 4


@dataclass(frozen=True)
class Augmentation(ColumnOperation):
    """A random change that keeps an image's shape and dtype. Its leaves are an image and a key."""

    takes_uneven = True
    name: ClassVar[str]

    def of(self, image: Any, seed: int | None) -> Any:
        image_shape(self.name, image := as_array(image))
        return self(image, random_bits([], seed))

    def types(self, *specs: TensorSpec) -> Any:
        return Type.of(image_shape(self.name, specs[0]), specs[0].dtype)


def words(name: str, keys: Array, *shape: int) -> Array:
    """An array of random bits for each key.

    The function's name is hashed in, so that two functions with one seed draw independently. What a
    seed gives therefore depends on that name, and on the place of each word.
    """
    own = mixed(keys, zlib.crc32(name.encode()))
    return mixed(own[:, None], np.arange(math.prod(shape))).reshape(len(keys), *shape)


def between(bits: Array, ranges: Any) -> Array:
    """Turn random bits into uniform floats. The last axis of `ranges` has their bounds."""
    low, high = np.moveaxis(np.asarray(ranges), -1, 0)
    values: Array = low + fractions(bits) * (high - low)
    return values


def numbers(name: str, value: Any, *counts: int) -> tuple[float, ...]:
    """A number or a sequence as floats. If any `counts` are given, it must have one of them."""
    if (array := np.asarray(value)).dtype.kind not in "biuf" or array.ndim > 1:
        raise InvalidTypeError(f"{name} must be a number or a list of them, but is {value!r}.")
    if not array.size or (counts and array.size not in counts):
        wanted = " or ".join(map(str, counts)) or "some"
        plural = "s" * (counts != (1,))
        raise InvalidArgumentError(f"{name} must have {wanted} number{plural}, but is {value!r}.")
    return tuple(array.reshape(-1).tolist())


def bounded(
    name: str, value: Any, count: int, least: float = -math.inf, most: float = math.inf
) -> tuple[float, ...]:
    """`count` finite numbers from `least` to `most`."""
    found = numbers(name, value, count)
    if not all(math.isfinite(x) and least <= x <= most for x in found):
        limits = f"from {least} to {most}" if math.isfinite(most) else f"{least} or more"
        wanted = limits if math.isfinite(least) else "finite"
        raise InvalidArgumentError(f"{name} must be {wanted}, but is {value!r}.")
    return found


def range_of(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> Range:
    low, high = bounded(name, value, 2, least, most)
    if low > high:
        raise InvalidArgumentError(f"{name} must have its lower bound first, but is {value!r}.")
    return low, high


def positive_range(name: str, value: Any) -> Range:
    if (found := range_of(name, value))[0] <= 0:
        raise InvalidArgumentError(f"{name} must be above 0, but is {value!r}.")
    return found


def range_about(
    centre: float, name: str, value: Any, least: float = -math.inf, most: float = math.inf
) -> Range:
    """A pair as it is, or one number as the range that reaches so far each way from `centre`."""
    if len(numbers(name, value, 1, 2)) == 2:
        return range_of(name, value, least, most)
    (reach,) = bounded(name, value, 1, 0, most - centre)
    return max(centre - reach, least), centre + reach


def require_layout(name: str, shape: Any, channels_first: bool | None) -> None:
    """Raise if the layout is not given, and the shape looks like one with the channels first."""
    if channels_first is None and shape[-3] in (1, 3) and (shape[-1] or 0) > _MAX_USUAL_CHANNELS:
        raise InvalidArgumentError(
            f"{name} expected the channels last, but the shape is {tuple(shape)}. Pass "
            "channels_first=True, or False if they really are last."
        )


def colour_of(name: str, colour: tuple[float, ...], channels: Array, dtype: np.dtype[Any]) -> Array:
    """A value for each channel, for images that have these numbers of channels."""
    if len(colour) > 1 and (others := channels[channels != len(colour)]).size:
        raise InvalidArgumentError(
            f"{name} must be one number, or one for each of {others[0]} channels, but is {colour}."
        )
    if dtype.kind != "f":
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(least <= x <= most and x == int(x) for x in colour):
            raise InvalidArgumentError(
                f"For {dtype}, {name} must be whole numbers from {least} to {most}, not {colour}."
            )
    return np.resize(np.array(colour, dtype), channels.max(initial=1))
