"""Augmentations that draw a sequence of steps for each image.

A block takes its steps in rounds. In each, one call of a kernel does all images that drew its step.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.image.augmenting import steps
from feedline.functions.image.augmenting.affine import Warp, inverse_maps
from feedline.functions.image.augmenting.augmentation import (
    Augmentation,
    Range,
    between,
    range_about,
    words,
)
from feedline.functions.image.augmenting.steps import Step
from feedline.functions.image.colours import convert_image_dtype
from feedline.functions.image.packed import KERNEL_DTYPES, PackedImages
from feedline.functions.operation import traceable
from feedline.functions.random import below

_OVERSHOOT = 0.5
"""How far beyond 0 and 1 floats may lie, as they do after a sharp filter has resized them."""


@traceable
def color_jitter(
    image: Any,
    brightness: Any = None,
    contrast: Any = None,
    saturation: Any = None,
    hue: Any = None,
    *,
    seed: int | None = None,
) -> Any:
    """A grey or RGB image with random changes of colour, made in a random order.

    `brightness`, `contrast` and `saturation` are each a range of factors, where one number `x`
    means `(max(1 - x, 0), 1 + x)`. `hue` is a range within `(-0.5, 0.5)` of a turn, where `x` means
    `(-x, x)`. Floats run from 0 to 1, and the dtype stays what it was.
    """
    factors = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
    ranges = [range_about(1, name, 0 if x is None else x, 0) for name, x in factors.items()]
    turns = range_about(0, "hue", 0 if hue is None else hue, -0.5, 0.5)
    return _ColorJitter((*ranges, turns)).of(image, seed)


@traceable
def rand_augment(
    image: Any,
    num_ops: int = 2,
    magnitude: int = 9,
    num_magnitude_bins: int = 31,
    interpolation: str = "nearest",
    fill: Any = None,
    *,
    seed: int | None = None,
) -> Any:
    """A grey or RGB image after `num_ops` operations, each drawn from RandAugment's fourteen.

    `magnitude` is their strength, from 0 to `num_magnitude_bins - 1`. `interpolation` and `fill`
    are as for `rotate`. Floats run from 0 to 1, and the dtype stays what it was.
    """
    bins = integer("num_magnitude_bins", num_magnitude_bins, 2)
    if (level := integer("magnitude", magnitude, 0)) >= bins:
        raise InvalidArgumentError(
            f"magnitude must be below num_magnitude_bins, which is {bins}, but is {level}."
        )
    count = integer("num_ops", num_ops, 0)
    return _RandAugment(Warp.of(interpolation, fill), count, bins, level).of(image, seed)


@traceable
def trivial_augment(
    image: Any,
    num_magnitude_bins: int = 31,
    interpolation: str = "nearest",
    fill: Any = None,
    *,
    seed: int | None = None,
) -> Any:
    """As `rand_augment`, with one operation at a random strength: `TrivialAugmentWide`."""
    bins = integer("num_magnitude_bins", num_magnitude_bins, 2)
    return _TrivialAugment(Warp.of(interpolation, fill), 1, bins, None).of(image, seed)


class _InRounds(Augmentation):
    """Works on a copy of the images, as bytes or as float32."""

    @abstractmethod
    def _steps(self, images: PackedImages) -> Sequence[Step | None]:
        """The steps to choose from. `None` changes nothing."""

    @abstractmethod
    def _draw(self, keys: Array, sizes: Array) -> tuple[Array, Array]:
        """For each image and round, the index of a step and its amount."""

    def types(self, *specs: TensorSpec) -> Any:
        kind = super().types(*specs)
        if kind.dtype.kind == "b":
            raise InvalidTypeError(f"{self.name} expected integers or floats, but got bool.")
        self._require_channels(kind.shape[-1])
        return kind

    def columns(self, *leaves: Any) -> Any:
        dtype = self.types(column.spec(leaves[0])).dtype
        images = PackedImages.copy_of(leaves[0])
        self._require_channels(*np.unique(images.shapes[:, -1]))
        if dtype.kind == "f":
            self._require_unit_range(images.pixels)
        all_steps = self._steps(images)
        images = images.with_pixels(_for_steps(images.pixels)).select(images.lengths > 0)
        choices, amounts = self._draw(leaves[1][images.rows], images.sizes)
        for chosen, amount in zip(choices.T, amounts.T, strict=True):
            for index in np.unique(chosen):
                if (step := all_steps[index]) is not None:
                    step(images.select(chosen == index), amount[chosen == index])
        if dtype not in KERNEL_DTYPES:
            images = images.with_pixels(convert_image_dtype(images.pixels, dtype, saturate=True))
        return images.column()

    def _require_channels(self, *counts: int | None) -> None:
        for count in counts:
            if count not in (1, 3, None):
                raise InvalidArgumentError(
                    f"{self.name} expected 1 or 3 channels, on the last axis, but got {count}."
                )

    def _require_unit_range(self, pixels: Array) -> None:
        """Most steps clip, so floats on another scale would lose their picture."""
        for value in (pixels.max(initial=0), pixels.min(initial=0)):
            if not -_OVERSHOOT <= value <= 1 + _OVERSHOOT:
                raise InvalidArgumentError(
                    f"{self.name} expected floats from 0 to 1, but got {value:g}. Call it before "
                    "normalize. The floats that resize makes of uint8 have to be divided by 255."
                )


def _for_steps(values: Array) -> Array:
    return values if values.dtype in KERNEL_DTYPES else convert_image_dtype(values, np.float32)


@dataclass(frozen=True)
class _ColorJitter(_InRounds):
    name = "color_jitter"

    ranges: tuple[Range, ...]
    """Of brightness, contrast, saturation and hue."""

    def _steps(self, images: PackedImages) -> Sequence[Step | None]:
        each = steps.brightness, steps.contrast, steps.saturation, steps.hue
        triples = zip(each, self.ranges, (1, 1, 1, 0), strict=True)
        return [None if span == (neutral, neutral) else step for step, span, neutral in triples]

    def _draw(self, keys: Array, sizes: Array) -> tuple[Array, Array]:
        bits = words(self.name, keys, 2, 4)
        order = np.argsort(bits[:, 0], kind="stable")
        return order, np.take_along_axis(between(bits[:, 1], self.ranges), order, 1)


class _Limits(NamedTuple):
    """What a policy's operations do at their greatest strength."""

    slope: float
    shift_share: float
    shift_pixels: float
    degrees: float
    factor_change: float
    dropped_bits: int


@dataclass(frozen=True)
class _Policy(_InRounds):
    limits: ClassVar[_Limits]

    warp: Warp
    count: int
    bins: int
    level: int | None
    """The bin of every operation, or `None` to draw it."""

    def _steps(self, images: PackedImages) -> Sequence[Step | None]:
        """In the order of `_amounts`. What a seed gives depends on it."""
        fill = _for_steps(self.warp.colour_for(images))
        return (
            None,
            *(partial(self._move, fill, motion) for motion in range(5)),
            *(steps.brightness, steps.saturation, steps.contrast, steps.sharpness),
            *(steps.posterize, steps.solarize, steps.autocontrast, steps.equalize),
        )

    def _amounts(self, strength: Array, sign: Array, sizes: Array) -> list[Any]:
        """Each operation's amount, at strengths from 0 to 1."""
        limits, signed = self.limits, strength * sign
        reach = limits.shift_share * sizes.T[..., None] + limits.shift_pixels
        return [
            0,
            *[limits.slope * signed] * 2,
            *np.trunc(reach * signed),
            limits.degrees * signed,
            *[1 + limits.factor_change * signed] * 4,
            *(np.rint(8 - limits.dropped_bits * strength), 1 - strength, 0, 0),
        ]

    def _draw(self, keys: Array, sizes: Array) -> tuple[Array, Array]:
        choices, signs, levels = words(self.name, keys, self.count, 3).transpose(2, 0, 1)
        level = below(levels, np.int64(self.bins)) if self.level is None else self.level
        strength = np.broadcast_to(level / (self.bins - 1), signs.shape)
        amounts = self._amounts(strength, np.where(signs >> 63, -1, 1), sizes)
        chosen = below(choices, np.int64(len(amounts)))
        return chosen, np.choose(chosen, amounts)

    def _move(self, fill: Array, motion: int, images: PackedImages, amounts: Array) -> None:
        """`motion` counts a shear along x and along y, a shift along each, and a rotation."""
        motions = np.zeros((len(amounts), 5))
        motions[:, motion] = amounts
        slopes, shifts, degrees = motions[:, :2], motions[:, 2:4], motions[:, 4]
        # As in torchvision, shears hold the top left corner, and rotations go anticlockwise.
        centres = images.sizes / 2 * (motion >= 2)
        maps = inverse_maps(centres, -degrees, 1, shifts, slopes)
        self.warp.write(images.gathered(), maps, fill, images)


class _RandAugment(_Policy):
    name = "rand_augment"
    limits = _Limits(0.3, 150 / 331, 0, 30, 0.9, 4)


class _TrivialAugment(_Policy):
    name = "trivial_augment"
    limits = _Limits(0.99, 0, 32, 135, 0.99, 6)
