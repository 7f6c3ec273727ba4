"""Cropping, flipping and resizing images, whose last axes are height, width and channels."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.base import buffers
from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import Shape, TensorSpec, dtype_name
from feedline.functions.image.resampling import METHODS, resize_into
from feedline.functions.operation import (
    ColumnOperation,
    as_array,
    require,
    require_integers,
    traceable,
)
from feedline.functions.random import below, fractions, random_bits
from feedline.kernels.pixels import mirror
from feedline.tracing.ir.builder import emit, tracing
from feedline.tracing.ir.program import Kernel, Primitive, Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.primitives.elementwise import as_value
from feedline.tracing.tracers.base import is_traced, operand_of, wrap

_ATTEMPTS = 10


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
        return _ResizeEach(_known_sizes(size, 1), *settings)(images, as_array(size))
    return _Resize(_size_of(size), *settings)(images)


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
    size = _size_of((target_height, target_width))
    return _ResizeWithPad(size, one_of("method", method, METHODS), bool(antialias), False)(image)


@traceable
def central_crop(image: Any, central_fraction: float) -> Any:
    """The middle of an image or a batch: that fraction of its height, and of its width."""
    is_valid = (central_fraction > 0) & (central_fraction <= 1)
    require(is_valid, "central_fraction must be in (0, 1], not {}.", central_fraction)
    sizes = image_shape("central_crop", image := as_array(image))[-3:-1]
    top, left = (np.floor((n - n * central_fraction) / 2).astype(np.int64) for n in sizes)
    return image[..., top : sizes[0] - top, left : sizes[1] - left, :].copy()


@traceable
def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Any:
    """A part of an array, from a random place.

    `size` has an entry for each axis, so for an image it is height, width and channels. `seed` is
    as for `random.uniform`.
    """
    sizes = _known_sizes(size, 0)
    computed = [as_array(size)] if None in sizes else []
    return _Crop(sizes)(value, random_bits([len(sizes)], seed), *computed)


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
    size = _size_of(size if np.iterable(size) else (size, size))
    method = one_of("interpolation", interpolation, METHODS)
    crop = _ResizedCrop(size, method, bool(antialias), tuple(scale), tuple(ratio))
    return crop(image, random_bits([2, _ATTEMPTS + 1], seed))


@traceable
def flip_left_right(image: Any) -> Any:
    """An image or a batch, mirrored."""
    shape = image_shape("flip_left_right", image := as_array(image))
    return _flipped(image, np.True_ if len(shape) == 3 else np.ones_like(image[:, 0, 0, 0], bool))


@traceable
def random_flip_left_right(image: Any, seed: int | None = None) -> Any:
    """An image, or each of a batch, mirrored with probability 0.5.

    Two calls with one `seed` agree for an element, so an image and its mask get the same flip.
    """
    shape = image_shape("random_flip_left_right", image := as_array(image))
    return _flipped(image, random_bits(shape[:-3], seed) >> 63 == 1)


def image_shape(name: str, image: Any) -> tuple[Any, ...]:
    """The shape of an array, a tracer or a spec. Raises unless it is an image or a batch."""
    if len(shape := tuple(image.shape)) not in (3, 4):
        raise InvalidArgumentError(
            f"{name} expected height, width and channels, or a batch of those, but got "
            f"{len(shape)} axes." + " Add the channels with image[..., None]." * (len(shape) == 2)
        )
    if isinstance(image.dtype, type) or image.dtype.kind not in "biuf":
        raise InvalidTypeError(f"{name} expected numbers, but got {dtype_name(image.dtype)}.")
    return shape


def _size_of(size: Any) -> tuple[int, int]:
    if not hasattr(size, "__len__") or len(size) != 2:
        raise InvalidArgumentError(f"Expected size to be a height and a width, but got {size!r}.")
    return integer("The height", size[0], 1), integer("The width", size[1], 1)


def _known_sizes(size: Any, least: int) -> tuple[int | None, ...]:
    """The validated sizes, with `None` for each size that is traced."""
    return tuple(None if is_traced(n) else integer("A size", n, least) for n in size)


def _flipped(image: Any, chosen: Any) -> Any:
    if tracing() is None:
        return np.where(chosen[..., None, None, None], image[..., ::-1, :], image)
    return wrap(emit(_FLIP, as_value(operand_of(image)), as_value(operand_of(chosen))))


def _lower_flip(*_: Any) -> Kernel:
    def kernel(images: Array, chosen: Array, out: Array | None = None) -> Array:
        if out is None or not out.flags.c_contiguous:
            out = np.array(images, order="C")
        if out.size:
            *_, height, width, channels = out.shape
            matrices = out.view(f"u{out.itemsize}").reshape(-1, height, width * channels)
            mirror(matrices, np.array(chosen).reshape(-1), channels, matrices[0, 0].copy())
        return out

    return kernel


_FLIP = Primitive(
    "flip",
    lambda image, chosen: image.type._replace(ragged_rank=None),
    _lower_flip,
    takes_out=True,
    owns_result=True,
)


@dataclass(frozen=True)
class _Crop(ColumnOperation):
    takes_uneven = True

    size: Shape
    """The crop's shape. If any size is `None`, a third leaf gives each row's sizes."""

    def types(self, *specs: TensorSpec) -> Any:
        _require_room(self.size, specs[0].shape or ())
        if specs[0].is_text or specs[0].ragged_rank:
            raise InvalidTypeError("random_crop expected an array of numbers.")
        for spec in specs[2:]:
            require_integers("random_crop", spec.dtype)
        return Type.of(self.size, specs[0].dtype)

    def columns(self, *leaves: Any) -> Any:
        source, bits, *computed = leaves
        size: Any = self.size
        if isinstance(source, np.ndarray) and not computed:
            _require_room(size, source.shape[1:])
            starts = below(bits, np.subtract(source.shape[1:], size) + 1)
            views = sliding_window_view(source, size, tuple(range(1, source.ndim)))
            return views[np.arange(len(source)), *starts.T]
        arrays = Uneven.of(source)
        self.types(arrays.spec)
        shapes, dtype = arrays.shapes, arrays.spec.dtype
        if computed:
            size = computed[0].astype(np.int64)
            require((size >= 0) & (size <= shapes), "A crop does not fit.")
            crops = Uneven.empty(list(map(tuple, size.tolist())), dtype)
        else:
            _require_room(size, tuple(shapes.min(axis=0).tolist()))
            crops = buffers.empty((len(arrays), *size), dtype)
        starts = below(bits, shapes - size + 1)
        corners = zip(starts.tolist(), (starts + size).tolist(), strict=True)
        windows = [tuple(map(slice, start, stop)) for start, stop in corners]
        for row, part in enumerate(arrays.parts(windows)):
            crops[row][...] = part
        return Uneven.column_of(crops)


def _require_room(size: Shape, shape: Shape) -> None:
    pairs = zip(size, shape, strict=False)
    if len(shape) != len(size) or any(a is not None and b is not None and a > b for a, b in pairs):
        raise InvalidArgumentError(f"A crop of {size} does not fit in the shape {shape}.")


@dataclass(frozen=True)
class _Resize(ColumnOperation):
    takes_uneven = True

    size: Shape
    method: str
    antialias: bool
    keeps_ratio: bool

    def types(self, *specs: TensorSpec) -> Any:
        *outer, height, width, channels = image_shape("resize", specs[0])
        dtype = specs[0].dtype if self.method == "nearest" else np.dtype(np.float32)
        return Type.of((*outer, *self._size_for(height, width), channels), dtype)

    def columns(self, *leaves: Any) -> Any:
        dtype = self.types(column.spec(source := leaves[0])).dtype
        if isinstance(source, np.ndarray):
            return self._into(np.empty(self._shape_for(source.shape), dtype), source)
        images = Uneven.of(source)
        results = Uneven.empty([self._shape_for(x) for x in images.shapes.tolist()], dtype)
        for row, result in enumerate(results):
            self._into(result, images.array(row))
        return Uneven.column_of(results)

    def _into(self, results: Array, images: Array) -> Array:
        resize_into(results, images, self.method, self.antialias)
        return results

    def _shape_for(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-3], *self._size_for(*shape[-3:-1]), shape[-1])

    def _size_for(self, height: int | None, width: int | None) -> tuple[Any, ...]:
        if 0 in (height, width):
            raise InvalidArgumentError(f"An image of {height} x {width} can't be resized.")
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
            one = _Resize(_size_of(size), self.method, self.antialias, self.keeps_ratio)
            results.append(one.columns(images.array(row)[None])[0])
        return Uneven.column_of(results)


class _ResizeWithPad(_Resize):
    def _into(self, results: Array, images: Array) -> Array:
        old, room = np.array(images.shape[-3:-1], np.float32), np.array(self.size, np.float32)
        exact = old / (old / room).max()
        height, width = np.maximum(exact, 1).astype(int).tolist()
        top, left = (np.maximum(room - exact, 0) / 2).astype(int).tolist()
        inner = np.empty((*images.shape[:-3], height, width, images.shape[-1]), results.dtype)
        results[...] = 0
        results[..., top : top + height, left : left + width, :] = super()._into(inner, images)
        return results


@dataclass(frozen=True)
class _ResizedCrop(ColumnOperation):
    takes_uneven = True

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

    def columns(self, *leaves: Any) -> Any:
        images = Uneven.of(leaves[0])
        shapes, dtype = images.shapes, images.spec.dtype
        self.types(TensorSpec(shapes.min(axis=0).tolist(), dtype))
        boxes = self._boxes(shapes[:, -3:-2], shapes[:, -2:-1], leaves[1]).tolist()
        results = Uneven.empty([(*x[:-3], *self.size, x[-1]) for x in shapes.tolist()], dtype)
        outer = (slice(None),) * (shapes.shape[1] - 3)
        windows = [(*outer, slice(y, y + h), slice(x, x + w)) for y, x, h, w in boxes]
        direct = self.method == "nearest" or dtype == np.float32
        for result, image in zip(results, images.parts(windows), strict=True):
            resized = result if direct else np.empty(result.shape, np.float32)
            resize_into(resized, image, self.method, self.antialias)
            if not direct:
                result[...] = resized if dtype.kind == "f" else _rounded(resized, dtype)
        return Uneven.column_of(results)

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


def _rounded(values: Array, dtype: np.dtype[Any]) -> Array:
    least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.clip(np.rint(values, out=values), least, most, out=values)
