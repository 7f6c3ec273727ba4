"""The functions that resize images, whose last axes are height, width and channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import Shape, TensorSpec
from feedline.functions.image.geometry import image_shape, known_sizes, size_of, square_or_size
from feedline.functions.image.resampling import METHODS, resize_into
from feedline.functions.image.streaming import StreamingOperation
from feedline.functions.operation import (
    ColumnOperation,
    as_array,
    require_integers,
    traceable,
)
from feedline.functions.random import below, fractions, random_bits
from feedline.tracing.ir.deferred_images import as_scaled
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.tracers.base import is_traced

_ATTEMPTS = 10


class ResizeMethod:
    """TensorFlow's names for the methods of `resize`."""

    AREA = "area"
    BICUBIC = "bicubic"
    BILINEAR = "bilinear"
    GAUSSIAN = "gaussian"
    LANCZOS3 = "lanczos3"
    LANCZOS5 = "lanczos5"
    MITCHELLCUBIC = "mitchellcubic"
    NEAREST_NEIGHBOR = "nearest"


@traceable
def resize(
    images: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
    name: str | None = None,
) -> Any:
    """An image or a batch at a new `size`, which is a height and a width.

    `method` is `"bilinear"`, `"bicubic"`, `"area"`, `"lanczos3"`, `"lanczos5"`, `"gaussian"` or
    `"mitchellcubic"`, which give float32 on the image's own scale, or `"nearest"`, which keeps the
    dtype. With `preserve_aspect_ratio` the result is the largest of the image's proportions that
    fits in `size`. `antialias` widens the filter when shrinking, so that every pixel counts.

    >>> import feedline as fl
    >>> fl.image.resize(np.zeros((40, 60, 3)), (30, 30), preserve_aspect_ratio=True).shape
    (20, 30, 3)
    """
    method = one_of("method", method, METHODS)
    settings = method, bool(antialias), bool(preserve_aspect_ratio)
    if is_traced(size) and len(size) == 2:
        return _ResizeEach(known_sizes(size, 1), *settings)(images, as_array(size))
    return _Resize(size_of(size), *settings)(images)


@traceable
def resize_with_pad(
    image: Any,
    target_height: int,
    target_width: int,
    method: str = "bilinear",
    antialias: bool = False,
) -> Any:
    """An image or a batch, as large as fits at its own proportions, in the middle of zeros.

    `method` and `antialias` are as for `resize`.
    """
    size = size_of((target_height, target_width))
    return _ResizeWithPad(size, one_of("method", method, METHODS), bool(antialias), False)(image)


@traceable
def resize_shorter_side(
    image: Any,
    size: int,
    interpolation: str = "bilinear",
    max_size: int | None = None,
    antialias: bool = True,
) -> Any:
    """An image or a batch whose shorter side is `size`, as from torchvision's `Resize(size)`.

    The proportions and the dtype stay what they were. If the longer side would pass `max_size`, the
    result is smaller. `interpolation` and `antialias` are as `resize`'s `method` and `antialias`.

    >>> import feedline as fl
    >>> fl.image.resize_shorter_side(np.zeros((375, 500, 3), np.uint8), 256).shape
    (256, 341, 3)
    """
    shorter = integer("size", size, 1)
    longest = None if max_size is None else integer("max_size", max_size, shorter + 1)
    method = one_of("interpolation", interpolation, METHODS)
    return _ResizeShorterSide((shorter, longest), method, bool(antialias), True)(as_array(image))


@traceable
def random_resized_crop(
    image: Any,
    size: Any,
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    interpolation: str = "bilinear",
    antialias: bool = True,
    *,
    seed: int | None = None,
) -> Any:
    """A random part of an image, resized. As in torchvision, the dtype stays what it was.

    `size` is a height and a width, or one number for a square. The part's share of the area is
    drawn from the range `scale`, and its width over its height from `ratio`. `interpolation` and
    `antialias` are as `resize`'s `method` and `antialias`, and `seed` is as for `random.uniform`.
    """
    if not (0 <= scale[0] <= scale[1] and 0 < ratio[0] <= ratio[1]):
        raise InvalidArgumentError(f"Expected two rising pairs, but got {scale} and {ratio}.")
    size = square_or_size(size)
    method = one_of("interpolation", interpolation, METHODS)
    crop = _ResizedCrop(size, method, bool(antialias), tuple(scale), tuple(ratio))
    return crop(as_array(image), random_bits([2, _ATTEMPTS + 1], seed))


@dataclass(frozen=True)
class _Resize(ColumnOperation):
    takes_uneven = reads_each_once = True
    keeps_dtype = False

    size: Shape
    method: str
    antialias: bool
    keeps_ratio: bool

    def types(self, *specs: TensorSpec) -> Any:
        *outer, height, width, channels = image_shape("resize", specs[0])
        if 0 in (height, width):
            raise InvalidArgumentError(f"An image of {height} x {width} can't be resized.")
        dtype = (
            specs[0].dtype if self.keeps_dtype or self.method == "nearest" else np.dtype(np.float32)
        )
        return Type.of((*outer, *self._size_for(height, width), channels), dtype)

    def columns(self, *leaves: Any) -> Any:
        dtype = self.types(column.spec(source := leaves[0])).dtype
        if isinstance(source, np.ndarray):
            return self._into(np.empty(self._shape_for(source.shape), dtype), source)
        images, factor = as_scaled(Uneven.of(source))
        self.types(TensorSpec((shapes := images.shapes).min(axis=0).tolist(), dtype))
        results = Uneven.empty([self._shape_for(x) for x in shapes.tolist()], dtype)
        for result, image in zip(results, images.parts([()] * len(images)), strict=True):
            self._into(result, image, factor)
        return Uneven.column_of(results)

    def _into(self, results: Array, images: Array, factor: float = 1) -> Array:
        resize_into(results, images, self.method, self.antialias, factor)
        return results

    def _shape_for(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-3], *self._size_for(*shape[-3:-1]), shape[-1])

    def _size_for(self, height: int | None, width: int | None) -> tuple[Any, ...]:
        if not self.keeps_ratio:
            return self.size
        if None in (height, width, *self.size):
            return None, None
        old = np.array([height, width], np.float32)
        new = np.rint(old * (np.array(self.size, np.float32) / old).min())
        return tuple(np.maximum(new, 1).astype(int).tolist())


class _ResizeEach(_Resize):
    """Resizes each image to a size of its own, which a second leaf gives."""

    def types(self, *specs: TensorSpec) -> Any:
        require_integers("resize", specs[1].dtype)
        return super().types(*specs)

    def columns(self, *leaves: Any) -> Any:
        images, results = Uneven.of(leaves[0]), []
        for row, size in enumerate(leaves[1].tolist()):
            one = _Resize(size_of(size), self.method, self.antialias, self.keeps_ratio)
            results.append(one.columns(images.array(row)[None])[0])
        return Uneven.column_of(results)


class _ResizeShorterSide(_Resize):
    """Its `size` is that of the shorter side, and the limit on the longer."""

    keeps_dtype = True

    def _size_for(self, height: int | None, width: int | None) -> tuple[Any, ...]:
        if height is None or width is None:
            return None, None
        shorter: Any = self.size[0]
        longer, limit = int(shorter * max(height, width) / min(height, width)), self.size[1]
        if limit is not None and longer > limit:
            shorter, longer = max(int(limit * shorter / longer), 1), limit
        return (longer, shorter) if width <= height else (shorter, longer)


class _ResizeWithPad(_Resize):
    def _into(self, results: Array, images: Array, factor: float = 1) -> Array:
        old, room = np.array(images.shape[-3:-1], np.float32), np.array(self.size, np.float32)
        exact = old / (old / room).max()
        height, width = np.maximum(exact, 1).astype(int).tolist()
        top, left = (np.maximum(room - exact, 0) / 2).astype(int).tolist()
        inner = np.empty((*images.shape[:-3], height, width, images.shape[-1]), results.dtype)
        results[...] = 0
        results[..., top : top + height, left : left + width, :] = super()._into(
            inner, images, factor
        )
        return results


@dataclass(frozen=True)
class _ResizedCrop(StreamingOperation):
    size: tuple[int, int]
    method: str
    antialias: bool
    scale: tuple[float, ...]
    ratio: tuple[float, ...]

    def types(self, *specs: TensorSpec) -> Any:
        *outer, height, width, channels = image_shape("random_resized_crop", specs[0])
        if 0 in (height, width):
            raise InvalidArgumentError(f"An image of {height} x {width} can't be resized.")
        return Type.of((*outer, *self.size, channels), specs[0].dtype)

    def rows(self, *leaves: Any) -> Iterator[Array]:
        images = Uneven.of(leaves[0])
        shapes, dtype = images.shapes, images.spec.dtype
        self.types(TensorSpec(shapes.min(axis=0).tolist(), dtype))
        boxes = self._boxes(shapes[:, -3:-2], shapes[:, -2:-1], leaves[1]).tolist()
        outer = (slice(None),) * (shapes.shape[1] - 3)
        windows = [(*outer, slice(y, y + h), slice(x, x + w)) for y, x, h, w in boxes]
        for image in images.parts(windows):
            result = np.empty((*image.shape[:-3], *self.size, image.shape[-1]), dtype)
            resize_into(result, image, self.method, self.antialias)
            yield result

    def _boxes(self, height: Array, width: Array, bits: Array) -> Array:
        """Each crop's top, left, height and width: the first attempt that fits, or the centre."""
        shares, turns = fractions(bits[:, :, 1:]).swapaxes(0, 1)
        areas = height * width * (self.scale[0] + shares * (self.scale[1] - self.scale[0]))
        ratios = self.ratio[0] * np.exp(turns * math.log(self.ratio[1] / self.ratio[0]))
        last = np.clip(width / height, self.ratio[0], self.ratio[1])
        heights = np.rint(np.hstack([np.sqrt(areas / ratios), np.clip(width / last, 1, height)]))
        widths = np.rint(np.hstack([np.sqrt(areas * ratios), np.clip(height * last, 1, width)]))
        first = ((heights > 0) & (heights <= height) & (widths > 0) & (widths <= width)).argmax(1)
        rows = np.arange(len(first))
        sizes = np.stack([heights[rows, first], widths[rows, first]], axis=1).astype(np.int64)
        spare = np.hstack([height, width]) - sizes
        starts = np.where(first[:, None] < _ATTEMPTS, below(bits[:, :, 0], spare + 1), spare // 2)
        return np.hstack([starts, sizes])
