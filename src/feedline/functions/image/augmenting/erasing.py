"""Erasing a random rectangle of an image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import one_of
from feedline.base.errors import InvalidTypeError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.hashing import mixed
from feedline.data.spec import TensorSpec
from feedline.functions.image.augmenting.augmentation import (
    Augmentation,
    Range,
    between,
    bounded,
    colour_of,
    numbers,
    positive_range,
    range_of,
    require_layout,
    words,
)
from feedline.functions.image.packed import PackedImages, shapes_of
from feedline.functions.operation import traceable
from feedline.functions.random import below, fractions, standard_normal
from feedline.tracing.ir.operations import Patch
from feedline.tracing.ir.uneven import Uneven

_ATTEMPTS = 10


@traceable
def random_erasing(
    image: Any,
    p: float = 0.5,
    scale: tuple[float, float] = (0.02, 0.33),
    ratio: tuple[float, float] = (0.3, 3.3),
    value: Any = 0,
    *,
    channels_first: bool | None = None,
    seed: int | None = None,
) -> Any:
    """An image of which, with probability `p`, a random rectangle is set to `value`.

    The rectangle's share of the area is drawn from the range `scale`, and its height over its width
    from `ratio`. `value` is one number, one for each channel, or `"random"`, which gives normalised
    floats noise from a normal distribution. Pass `channels_first` for an image that is transposed.
    """
    is_noise = isinstance(value, str) and one_of("value", value, ["random"])
    return _Erase(
        bounded("p", p, 1, 0, 1)[0],
        range_of("scale", scale, 0, 1),
        positive_range("ratio", ratio),
        None if is_noise else numbers("value", value),
        channels_first,
    ).of(image, seed)


@dataclass(frozen=True)
class _Erase(Augmentation, Patch):
    name = "random_erasing"

    chance: float
    scale: Range
    ratio: Range
    value: tuple[float, ...] | None
    """`None` stands for noise."""
    channels_first: bool | None

    def types(self, *specs: TensorSpec) -> Any:
        kind = super().types(*specs)
        require_layout(self.name, kind.shape, self.channels_first)
        if self.value is None and kind.dtype.kind != "f":
            raise InvalidTypeError(
                f'value="random" is noise for normalised floats, but the image is {kind.dtype}. '
                "Erase after normalize, or pass a colour."
            )
        return kind

    def columns(self, *leaves: Any) -> Any:
        self.overwrite(results := PackedImages.copy_of(leaves[0]).column(), leaves[1])
        return results

    def overwrite(self, images: Array | Uneven, keys: Array) -> None:
        shapes, dtype = shapes_of(images), column.spec(images).dtype
        for shape in set(map(tuple, shapes.tolist())):
            self.types(TensorSpec(shape, dtype))
        shapes = shapes[:, [-2, -1, -3] if self.channels_first else [-3, -2, -1]]
        colour = colour_of("value", self.value or (0,), shapes[:, 2], dtype)
        # NumPy is slow to repeat so few values, so it is given a whole row of them.
        line = np.tile(colour, (shapes[:, 1].max(), 1))
        bits = words(self.name, keys, 2, _ATTEMPTS + 2)
        for row, top, left, height, width in self._boxes(shapes[:, :2], bits).tolist():
            image = images.array(row) if isinstance(images, Uneven) else images[row]
            image = np.moveaxis(image, -3, -1) if self.channels_first else image
            box = image[..., top : top + height, left : left + width, :]
            if self.value is None:
                noise = mixed(bits[row, 1, :1], np.arange(math.prod(box.shape[-3:])))
                box[...] = standard_normal(noise, dtype).reshape(box.shape[-3:])
            else:
                box[...] = line[:width, : box.shape[-1]]

    def _boxes(self, sizes: Array, bits: Array) -> Array:
        """The row, top, left, height and width of each box: the first attempt that fits, if any."""
        areas = sizes.prod(axis=1, keepdims=True) * between(bits[:, 0, 2:], self.scale)
        ratios = np.exp(between(bits[:, 1, 2:], np.log(self.ratio)))
        attempts = np.rint(np.sqrt(np.dstack([areas * ratios, areas / ratios]))).astype(np.int64)
        fits = (attempts < sizes[:, None]).all(axis=2)
        rows = np.flatnonzero(fits.any(axis=1) & (fractions(bits[:, 0, 0]) < self.chance))
        chosen = attempts[rows, fits[rows].argmax(axis=1)]
        return np.column_stack([rows, below(bits[rows, :, 1], sizes[rows] - chosen + 1), chosen])
