"""Cropping and flipping images, whose last axes are height, width and channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.spec import Shape, TensorSpec, dtype_name
from feedline.functions.image.streaming import StreamingOperation
from feedline.functions.operation import (
    as_array,
    require,
    require_integers,
    traceable,
)
from feedline.functions.random import below, random_bits
from feedline.kernels.pixels import mirror
from feedline.tracing.ir.builder import emit, tracing
from feedline.tracing.ir.program import Primitive, Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.primitives.elementwise import as_value
from feedline.tracing.tracers.base import is_traced, operand_of, wrap


@traceable
def central_crop(image: Any, central_fraction: float) -> Any:
    """The middle of an image or a batch: that fraction of its height, and of its width."""
    is_valid = (central_fraction > 0) & (central_fraction <= 1)
    require(is_valid, "central_fraction must be in (0, 1], not {}.", central_fraction)
    sizes = image_shape("central_crop", image := as_array(image))[-3:-1]
    top, left = (np.floor((n - n * central_fraction) / 2).astype(np.int64) for n in sizes)
    return image[..., top : sizes[0] - top, left : sizes[1] - left, :].copy()


@traceable
def center_crop(image: Any, size: Any) -> Any:
    """The middle of an image or a batch. As in torchvision, zeros surround one that is too small.

    `size` is a height and a width, or one number for a square.
    """
    return _CentreCrop(square_or_size(size))(as_array(image))


@traceable
def random_crop(value: Any, size: Any, seed: int | None = None, name: str | None = None) -> Any:
    """A part of an array, from a random place.

    `size` has an entry for each axis, so for an image it is height, width and channels. `seed` is
    as for `random.uniform`.
    """
    sizes = known_sizes(size, 0)
    computed = [as_array(size)] if None in sizes else []
    return _Crop(sizes)(value, random_bits([len(sizes)], seed), *computed)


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


def size_of(size: Any) -> tuple[int, int]:
    if not hasattr(size, "__len__") or len(size) != 2:
        raise InvalidArgumentError(f"Expected size to be a height and a width, but got {size!r}.")
    return integer("The height", size[0], 1), integer("The width", size[1], 1)


def square_or_size(size: Any) -> tuple[int, int]:
    return size_of(size if np.iterable(size) else (size, size))


def known_sizes(size: Any, least: int) -> tuple[int | None, ...]:
    """The validated sizes, with `None` for each size that is traced."""
    return tuple(None if is_traced(n) else integer("A size", n, least) for n in size)


def _flipped(image: Any, chosen: Any) -> Any:
    if tracing() is None:
        return _mirrored(image, chosen)
    return wrap(emit(_FLIP, as_value(operand_of(image)), as_value(operand_of(chosen))))


def _mirrored(images: Array, chosen: Array, out: Array | None = None) -> Array:
    if out is None or not out.flags.c_contiguous:
        out = np.array(images, order="C")
    if out.size:
        *_, height, width, channels = out.shape
        matrices = out.view(f"u{out.itemsize}").reshape(-1, height, width * channels)
        mirror(matrices, np.array(chosen).reshape(-1), channels, matrices[0, 0].copy())
    return out


_FLIP = Primitive(
    "flip",
    lambda image, chosen: image.type._replace(ragged_rank=None),
    lambda *_: _mirrored,
    takes_out=True,
    owns_result=True,
)


@dataclass(frozen=True)
class _Crop(StreamingOperation):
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
        return super().columns(*leaves)

    def rows(self, *leaves: Any) -> Iterator[Array]:
        arrays = Uneven.of(leaves[0])
        size: Any = leaves[2].astype(np.int64) if leaves[2:] else self.size
        self.types(arrays.spec)
        shapes = arrays.shapes
        if leaves[2:]:
            require((size >= 0) & (size <= shapes), "A crop does not fit.")
        else:
            _require_room(size, tuple(shapes.min(axis=0).tolist()))
        starts = below(leaves[1], shapes - size + 1)
        corners = zip(starts.tolist(), (starts + size).tolist(), strict=True)
        return arrays.parts([tuple(map(slice, start, stop)) for start, stop in corners])


@dataclass(frozen=True)
class _CentreCrop(StreamingOperation):
    size: tuple[int, int]

    def types(self, *specs: TensorSpec) -> Any:
        *outer, _, _, channels = image_shape("center_crop", specs[0])
        return Type.of((*outer, *self.size, channels), specs[0].dtype)

    def rows(self, *leaves: Any) -> Iterator[Array]:
        self.types((images := Uneven.of(leaves[0])).spec)
        spare = images.shapes[:, -3:-1] - self.size
        starts = np.rint(np.maximum(spare, 0) / 2).astype(np.int64)
        outer = (slice(None),) * (images.shapes.shape[1] - 3)
        corners = zip(starts.tolist(), (starts + self.size).tolist(), strict=True)
        parts = images.parts([(*outer, *map(slice, start, stop)) for start, stop in corners])
        for part, lacking in zip(parts, np.maximum(-spare, 0).tolist(), strict=True):
            sides = [(0, 0)] * len(outer) + [(n // 2, n - n // 2) for n in lacking] + [(0, 0)]
            yield np.pad(part, sides) if any(lacking) else part


def _require_room(size: Shape, shape: Shape) -> None:
    pairs = zip(size, shape, strict=False)
    if len(shape) != len(size) or any(a is not None and b is not None and a > b for a, b in pairs):
        raise InvalidArgumentError(f"A crop of {size} does not fit in the shape {shape}.")
