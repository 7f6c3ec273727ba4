"""Cropping and padding images to a given box, and turning them upside down."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.image.geometry import image_shape
from feedline.functions.image.streaming import StreamingOperation
from feedline.functions.operation import (
    ColumnOperation,
    as_array,
    require,
    require_integers,
    traceable,
)
from feedline.functions.random import random_bits
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.tracers.base import is_traced


@traceable
def crop_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """The part of an image or a batch that has this top left corner and this size."""
    return _CropToBox.of(image, offset_height, offset_width, target_height, target_width)


@traceable
def pad_to_bounding_box(
    image: Any, offset_height: Any, offset_width: Any, target_height: Any, target_width: Any
) -> Any:
    """An image or a batch among zeros of the target's size, with its top left at the offset."""
    return _PadToBox.of(image, offset_height, offset_width, target_height, target_width)


@traceable
def resize_with_crop_or_pad(image: Any, target_height: Any, target_width: Any) -> Any:
    """An image or a batch at a new size, unscaled: each axis is cropped or padded on both sides.

    >>> import feedline as fl
    >>> fl.image.resize_with_crop_or_pad(np.arange(1, 6).reshape(1, 5, 1), 3, 2)[..., 0]
    array([[0, 0],
           [2, 3],
           [0, 0]])
    """
    return _CropOrPad.of(image, 0, 0, target_height, target_width)


@traceable
def flip_up_down(image: Any) -> Any:
    """An image or a batch, upside down."""
    image_shape("flip_up_down", image := as_array(image))
    return image[..., ::-1, :, :].copy()


@traceable
def random_flip_up_down(image: Any, seed: int | None = None) -> Any:
    """An image, or each of a batch, turned upside down with probability 0.5.

    Two calls with one `seed` agree for an element, so an image and its mask get the same flip.
    """
    shape = image_shape("random_flip_up_down", image := as_array(image))
    # Not the bit of `random_flip_left_right`: with one seed, the two would always come together.
    return _FlipUpDown()(image, random_bits(shape[:-3], seed) & 1 == 1)


class _FlipUpDown(ColumnOperation):
    def types(self, *specs: TensorSpec) -> Any:
        return Type.of(specs[0].shape or (), specs[0].dtype)

    def columns(self, *leaves: Any) -> Any:
        images, chosen = leaves
        results = np.array(images, order="C")
        results[chosen] = images[chosen][:, ::-1]
        return results


@dataclass(frozen=True)
class _Reframe(StreamingOperation):
    """Shows a window of each image, with zeros beyond its edges. Only that part is decoded.

    The leaves after the image are the two offsets, and then the target's height and width.
    """

    name: ClassVar[str]

    size: tuple[int | None, ...]
    """The target's height and width, or `None` for one that is computed."""

    @classmethod
    def of(cls, image: Any, *box: Any) -> Any:
        image_shape(cls.name, image := as_array(image))
        size = tuple(None if is_traced(n) else integer("A target size", n, 1) for n in box[2:])
        return cls(size)(image, *map(as_array, box))

    @abstractmethod
    def _corners(self, sizes: Array, offsets: Array, targets: Array) -> Array:
        """Each window's top and left, in the image's own pixels."""

    def types(self, *specs: TensorSpec) -> Any:
        for spec in specs[1:]:
            require_integers(self.name, spec.dtype)
            if spec.shape:
                raise InvalidArgumentError(f"{self.name} expected one number, not {spec.shape}.")
        *outer, _, _, channels = image_shape(self.name, specs[0])
        return Type.of((*outer, *self.size, channels), specs[0].dtype)

    def rows(self, *leaves: Any) -> Iterator[Array]:
        self.types(*map(column.spec, leaves))
        images, boxes = (
            Uneven.of(leaves[0]),
            np.stack(leaves[1:], 1, dtype=np.int64, casting="unsafe"),
        )
        shapes, offsets, targets = images.shapes, boxes[:, :2], boxes[:, 2:]
        require(offsets >= 0, "{} expected offsets of 0 or more, not {}.", self.name, offsets[0])
        require(targets > 0, "{} expected a size of 1 or more, not {}.", self.name, targets[0])
        sizes = shapes[:, -3:-1].copy()
        corners = self._corners(sizes, offsets, targets)
        starts, stops = np.maximum(corners, 0), np.minimum(corners + targets, sizes)
        outer = (slice(None),) * (shapes.shape[1] - 3)
        pairs = zip(starts.tolist(), stops.tolist(), strict=True)
        parts = images.parts([(*outer, *map(slice, *pair)) for pair in pairs])
        shapes[:, -3:-1] = targets
        places = (starts - corners).tolist()
        for part, shape, (top, left) in zip(parts, shapes.tolist(), places, strict=True):
            if list(part.shape) == shape:
                yield part
                continue
            padded, (height, width) = np.zeros(shape, part.dtype), part.shape[-3:-1]
            padded[..., top : top + height, left : left + width, :] = part
            yield padded


class _CropToBox(_Reframe):
    name = "crop_to_bounding_box"

    def _corners(self, sizes: Array, offsets: Array, targets: Array) -> Array:
        problem = "A crop of {} at {} does not fit in an image of {}."
        require(targets <= sizes - offsets, problem, targets[0], offsets[0], sizes[0])
        return offsets


class _PadToBox(_Reframe):
    name = "pad_to_bounding_box"

    def _corners(self, sizes: Array, offsets: Array, targets: Array) -> Array:
        problem = "An image of {} at {} does not fit in a target of {}."
        require(sizes <= targets - offsets, problem, sizes[0], offsets[0], targets[0])
        return -offsets


class _CropOrPad(_Reframe):
    name = "resize_with_crop_or_pad"

    def _corners(self, sizes: Array, offsets: Array, targets: Array) -> Array:
        corners: Array = np.sign(sizes - targets) * (np.abs(sizes - targets) // 2)
        return corners
