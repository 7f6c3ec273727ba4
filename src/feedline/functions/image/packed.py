"""Images of any sizes in one array, so that one call of a kernel can work on a whole block."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from feedline.base import buffers
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.runs import copy_runs
from feedline.tracing.ir.uneven import Uneven

KERNEL_DTYPES = (np.uint8, np.float32)


@dataclass(frozen=True)
class PackedImages:
    pixels: Array
    frames: Array
    """Each image's start in `pixels`, height, width and channels."""
    rows: Array
    """Each image's row in the column. A row that is a batch has several images."""
    shapes: Array
    """The shape of each row of the column."""

    @classmethod
    def empty(cls, shapes: Array, dtype: np.dtype[Any]) -> PackedImages:
        rows = np.arange(len(shapes)).repeat(shapes[:, :-3].prod(axis=1))
        splits = splits_of(shapes[rows, -3:].prod(axis=1))
        frames = np.ascontiguousarray(np.column_stack([splits[:-1], shapes[rows, -3:]]))
        return cls(buffers.empty((int(splits[-1]),), dtype), frames, rows, shapes)

    @classmethod
    def copy_of(cls, source: Column) -> PackedImages:
        if isinstance(source, np.ndarray):
            packed = cls.empty(shapes_of(source), source.dtype)
            packed.pixels.reshape(source.shape)[...] = source
            return packed
        images = Uneven.of(source)
        packed = cls.empty(images.shapes, images.spec.dtype)
        for array, image in zip(packed._arrays(), images.parts([()] * len(images)), strict=True):
            array[...] = image
        return packed

    def column(self) -> Array | Uneven:
        """All rows, as views of `pixels`."""
        if (self.shapes == self.shapes[0]).all():
            return self.pixels.reshape(len(self.shapes), *self.shapes[0])
        return Uneven(self._arrays())

    def _arrays(self) -> list[Array]:
        parts = np.split(self.pixels, self.shapes.prod(axis=1).cumsum()[:-1])
        return list(map(np.reshape, parts, self.shapes.tolist()))

    @property
    def sizes(self) -> Array:
        """Each image's width and height."""
        return self.frames[:, [2, 1]]

    @property
    def lengths(self) -> Array:
        """The number of values in each image."""
        lengths: Array = self.frames[:, 1:].prod(axis=1)
        return lengths

    def select(self, chosen: Array) -> PackedImages:
        """Some of the images, in the same memory."""
        return replace(self, frames=self.frames[chosen], rows=self.rows[chosen])

    def with_pixels(self, pixels: Array) -> PackedImages:
        return replace(self, pixels=pixels)

    def gathered(self) -> PackedImages:
        """A copy of the selected images, with no gaps between them."""
        copy = self.empty(self.frames[:, 1:], self.pixels.dtype)
        copy_runs(self.pixels, self.frames[:, 0], self.lengths, copy.pixels, None)
        return copy

    def scatter(self, pixels: Array) -> None:
        """Overwrite the selected images with pixels that are laid out as `gathered` has them."""
        copy_runs(pixels, None, self.lengths, self.pixels, self.frames[:, 0])


def shapes_of(images: Array | Uneven) -> Array:
    """The shape of each row of a column."""
    if isinstance(images, Uneven):
        return images.shapes
    return np.tile(images.shape[1:], (len(images), 1))


def for_kernels(values: Array) -> Array:
    """The values as bytes or float32, on their own scale."""
    return values if values.dtype in KERNEL_DTYPES else values.astype(np.float32)


def from_kernels(values: Array, dtype: np.dtype[Any]) -> Array:
    """The inverse of `for_kernels`. Integers are rounded, and clipped to what `dtype` holds."""
    if values.dtype == dtype or dtype.kind == "f":
        return values.astype(dtype, copy=False)
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    # float32 rounds the largest int32 up, and so out of range.
    limit = np.floor(np.nextafter(np.float32(most + 1), 0))
    rounded: Array = np.clip(np.rint(values), least, limit).astype(dtype)
    return rounded
