"""Rotating, shearing, scaling and shifting images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import one_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec, dtype_name
from feedline.functions.image.augmenting.augmentation import (
    Augmentation,
    Range,
    between,
    bounded,
    colour_of,
    numbers,
    positive_range,
    range_about,
    range_of,
    words,
)
from feedline.functions.image.geometry import image_shape
from feedline.functions.image.packed import PackedImages, for_kernels, from_kernels
from feedline.functions.operation import ColumnOperation, as_array, require_integers, traceable
from feedline.kernels.warping import warp_bilinear, warp_nearest
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import is_traced

_GRID = 2.0**32
"""Matrices are rounded to multiples of 1 / `_GRID`. Right angles and sums of steps are then exact,
so points on the border between two pixels all fall to one side."""
_SLACK = 1e-4
"""An expanded image gets no extra pixel for a corner that reaches only so far into it."""


@traceable
def rotate(
    image: Any,
    angle: Any,
    interpolation: str = "nearest",
    expand: bool = False,
    center: Any = None,
    fill: Any = 0,
) -> Any:
    """An image or a batch, turned anticlockwise by `angle` degrees, which may be drawn.

    It turns about its middle, or about `center`, which is x and y in pixels. With `expand` it grows
    to hold the whole picture. `interpolation` is `"nearest"` or `"bilinear"`. `fill` is the colour
    of the new corners: one number, or one for each channel.

    >>> import feedline as fl
    >>> fl.image.rotate(np.ones((3, 3, 1), np.uint8), 45, expand=True, fill=7)[..., 0]
    array([[7, 7, 1, 7, 7],
           [7, 1, 1, 1, 7],
           [1, 1, 1, 1, 1],
           [7, 1, 1, 1, 7],
           [7, 7, 1, 7, 7]], dtype=uint8)
    """
    image_shape("rotate", image := as_array(image))
    centre = None if expand else _centre_of(center)
    return _Rotate(Warp.of(interpolation, fill), centre, bool(expand))(image, as_array(angle))


@traceable
def rot90(image: Any, k: Any = 1, name: str | None = None) -> Any:
    """An image or a batch, turned anticlockwise by `k` right angles. `k` may be drawn."""
    image_shape("rot90", image := as_array(image))
    require_integers("rot90", (k := as_array(k)).dtype)
    if k.ndim:
        raise InvalidArgumentError(f"rot90 expected k to be one number, not {k.ndim} axes.")
    is_sideways = None if is_traced(k) else bool(k % 2)
    return _QuarterTurns(Warp.of("nearest", 0), None, True, is_sideways)(image, k % 4 * 90.0)


@traceable
def random_affine(
    image: Any,
    degrees: Any,
    translate: Any = None,
    scale: Any = None,
    shear: Any = None,
    interpolation: str = "nearest",
    fill: Any = 0,
    center: Any = None,
    *,
    seed: int | None = None,
) -> Any:
    """An image that is sheared, turned, scaled and shifted by random amounts, at its own size.

    `degrees` is the range of clockwise angles, where one number `d` means `(-d, d)`. `shear` is the
    same for the shear along x, or four numbers for x and y. `translate` has the largest shifts, as
    shares of the width and the height. `scale` is a range of factors. The rest is as for `rotate`.

    Two calls with one `seed` agree for an element, so an image and its mask move alike.
    """
    shears = numbers("shear", 0 if shear is None else shear, 1, 2, 4)
    across, down = (0, 0) if translate is None else bounded("translate", translate, 2, 0, 1)
    ranges = (
        range_about(0, "degrees", degrees),
        (1, 1) if scale is None else positive_range("scale", scale),
        (-across, across),
        (-down, down),
        range_about(0, "shear", shears[:2]),
        range_of("shear", shears[2:] or (0, 0)),
    )
    return _RandomAffine(Warp.of(interpolation, fill), _centre_of(center), ranges).of(image, seed)


def _centre_of(center: Any) -> tuple[float, ...] | None:
    return None if center is None else bounded("center", center, 2)


def inverse_maps(
    centres: Array, degrees: Any = 0, scales: Any = 1, shifts: Any = 0, slopes: Any = (0, 0)
) -> Array:
    """For each image, the matrix from a point of the result to the point that it shows.

    The picture is sheared along x and then along y by `slopes`, turned clockwise and scaled, all
    about its centre, and then shifted. Centres, shifts and slopes have x and y on their last axis.
    """
    radians = np.radians(np.broadcast_to(degrees, len(centres)) % 360)
    cos, sin, slopes = np.cos(radians), np.sin(radians), np.asarray(slopes)
    to_y = np.column_stack([-sin, cos]) + slopes[..., 1:] * np.column_stack([cos, sin])
    to_x = np.column_stack([cos, sin]) + slopes[..., :1] * to_y
    linear = np.rint(np.stack([to_x, to_y], 1) / np.reshape(scales, (-1, 1, 1)) * _GRID) / _GRID
    offsets = centres - (linear * (centres + shifts)[:, None]).sum(axis=2)
    return np.dstack([linear, offsets])


@dataclass(frozen=True)
class Warp:
    """How a warp reads between pixels, and beyond the edge."""

    is_bilinear: bool
    fill: tuple[float, ...]

    @classmethod
    def of(cls, interpolation: str, fill: Any) -> "Warp":
        method = one_of("interpolation", interpolation, ("nearest", "bilinear"))
        return cls(method == "bilinear", numbers("fill", 0 if fill is None else fill))

    def colour_for(self, images: PackedImages) -> Array:
        return colour_of("fill", self.fill, images.frames[:, 3], images.pixels.dtype)

    def applied(self, images: PackedImages, maps: Array, shapes: Array) -> PackedImages:
        """The images warped into new ones, whose rows have these shapes."""
        fill, dtype = self.colour_for(images), images.pixels.dtype
        if self.is_bilinear:
            images, fill = images.with_pixels(for_kernels(images.pixels)), for_kernels(fill)
        self.write(images, maps, fill, results := PackedImages.empty(shapes, fill.dtype))
        return results.with_pixels(from_kernels(results.pixels, dtype))

    def write(self, images: PackedImages, maps: Array, fill: Array, results: PackedImages) -> None:
        maps = np.ascontiguousarray(maps).reshape(-1, 6)
        if self.is_bilinear:
            warp_bilinear(images.pixels, images.frames, maps, fill, results.pixels, results.frames)
        else:
            warp_nearest(*_in_bytes(images), maps, fill.view(np.uint8), *_in_bytes(results))


def _in_bytes(images: PackedImages) -> tuple[Array, Array]:
    size = images.pixels.itemsize
    return images.pixels.view(np.uint8), images.frames * [size, 1, 1, size]


@dataclass(frozen=True)
class _Rotate(ColumnOperation):
    takes_uneven = True

    warp: Warp
    centre: tuple[float, ...] | None
    expands: bool

    def types(self, *specs: TensorSpec) -> Any:
        image, angle = specs
        if angle.shape or angle.is_text or angle.dtype.kind not in "iuf":
            raise InvalidTypeError(
                f"rotate expected the angle to be one number, but got {dtype_name(angle.dtype)} "
                f"of shape {angle.shape}."
            )
        *outer, height, width, channels = image_shape("rotate", image)
        return Type.of((*outer, *self._size_for(height, width), channels), image.dtype)

    def _size_for(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        return (None, None) if self.expands else (height, width)

    def columns(self, *leaves: Any) -> Any:
        self.types(*map(column.spec, leaves))
        images, angles = PackedImages.copy_of(leaves[0]), leaves[1].astype(float)
        if not np.isfinite(angles).all():
            raise InvalidArgumentError(f"rotate expected a finite angle, but got {angles[0]}.")
        shapes = images.shapes.copy()
        sizes = shapes[:, [-2, -3]]
        centres = sizes / 2 if self.centre is None else np.tile(self.centre, (len(sizes), 1))
        new_sizes = _expanded(sizes, angles) if self.expands else sizes
        shapes[:, [-2, -3]] = new_sizes
        maps = inverse_maps(centres, -angles, shifts=(new_sizes - sizes) / 2)
        return self.warp.applied(images, maps[images.rows], shapes).column()


def _expanded(sizes: Array, angles: Array) -> Array:
    """The widths and heights that hold the turned images. Margins are whole pixels, if they can."""
    spans = (np.abs(inverse_maps(sizes / 2, angles)[..., :2]) * sizes[:, None]).sum(axis=2)
    with_margins = sizes + 2 * np.ceil((spans - sizes) / 2 - _SLACK)
    expanded: Array = np.where(angles[:, None] % 90 == 0, spans, with_margins)
    return expanded.astype(np.int64)


@dataclass(frozen=True)
class _QuarterTurns(_Rotate):
    is_sideways: bool | None
    """Whether height and width change places, or `None` if that depends on the element."""

    def _size_for(self, height: int | None, width: int | None) -> tuple[int | None, int | None]:
        if self.is_sideways is None and height != width:
            return None, None
        return (width, height) if self.is_sideways else (height, width)


@dataclass(frozen=True)
class _RandomAffine(Augmentation):
    name = "random_affine"

    warp: Warp
    centre: tuple[float, ...] | None
    ranges: tuple[Range, ...]
    """Of the angle, the scale, the shifts along x and y, and the shears along x and y."""

    def columns(self, *leaves: Any) -> Any:
        images = PackedImages.copy_of(leaves[0])
        drawn = between(words(self.name, leaves[1], 6), self.ranges)[images.rows]
        sizes = images.sizes
        centres = sizes / 2 if self.centre is None else np.tile(self.centre, (len(sizes), 1))
        shifts, slopes = np.rint(drawn[:, 2:4] * sizes), np.tan(np.radians(drawn[:, 4:]))
        maps = inverse_maps(centres, drawn[:, 0], drawn[:, 1], shifts, slopes)
        return self.warp.applied(images, maps, images.shapes).column()
