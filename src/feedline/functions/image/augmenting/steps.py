"""The steps of which `color_jitter` and `rand_augment` are made, with torchvision's values.

Each changes a selection of images in place, and takes an amount for each image.
"""

from collections.abc import Callable

import numpy as np

from feedline.data.elements import Array
from feedline.functions.image.packed import PackedImages
from feedline.kernels import tones
from feedline.kernels.pixels import turn_hues

Step = Callable[[PackedImages, Array], None]

_TO_BYTES = np.float32(255.999)
"""Times a float from 0 to 1, and rounded down, it gives each byte an equal share."""


def brightness(images: PackedImages, factors: Array) -> None:
    tones.scale(images.pixels, images.frames, factors.astype(np.float32), False)


def contrast(images: PackedImages, factors: Array) -> None:
    tones.scale(images.pixels, images.frames, factors.astype(np.float32), True)


def saturation(images: PackedImages, factors: Array) -> None:
    tones.saturate(images.pixels, images.frames, factors.astype(np.float32))


def sharpness(images: PackedImages, factors: Array) -> None:
    tones.sharpen(images.pixels, images.frames, factors.astype(np.float32), _lines(images, 4))


def posterize(images: PackedImages, bits: Array) -> None:
    tones.remap(images.pixels, images.frames, (1 << bits.astype(int)).astype(np.float32), False)


def solarize(images: PackedImages, thresholds: Array) -> None:
    tones.remap(images.pixels, images.frames, thresholds.astype(np.float32), True)


def autocontrast(images: PackedImages, _: Array) -> None:
    tones.stretch(images.pixels, images.frames, _lines(images, 2))


def equalize(images: PackedImages, _: Array) -> None:
    table = np.empty(256, np.int64)
    if images.pixels.dtype == np.uint8:
        tones.equalize(images.pixels, images.frames, table)
        return
    copy = images.gathered()
    levels = (copy.pixels.clip(0, 1) * _TO_BYTES).astype(np.uint8)
    tones.equalize(levels, copy.frames, table)
    images.scatter(levels * np.float32(1 / 255))


def hue(images: PackedImages, turns: Array) -> None:
    if not (is_rgb := images.frames[:, 3] == 3).any():
        return
    images, turns = images.select(is_rgb), turns[is_rgb].astype(np.float32)
    # The kernel takes rows of one length, so images of several sizes are cut into equal pieces.
    length = np.gcd.reduce(images.lengths)
    pieces = images.gathered().pixels.astype(np.float32, copy=False).reshape(-1, length)
    turn_hues(pieces, turns.repeat(images.lengths // length), turned := np.empty_like(pieces))
    if images.pixels.dtype == np.uint8:
        turned = np.multiply(turned, _TO_BYTES / 255, out=turned).astype(np.uint8)
    images.scatter(turned.reshape(-1))


def _lines(images: PackedImages, count: int) -> Array:
    """Room for so many rows of the widest image."""
    return np.empty((count, images.frames[:, 2:].prod(axis=1).max()), np.float32)
