"""Functions of images, whose channels come last. Inside `map` they run on whole blocks."""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.functions.image.colours import (
    adjust_hue,
    adjust_saturation,
    convert_image_dtype,
    normalize,
    random_brightness,
    random_contrast,
    random_hue,
    random_saturation,
)
from feedline.functions.image.geometry import (
    center_crop,
    central_crop,
    flip_left_right,
    random_crop,
    random_flip_left_right,
)
from feedline.functions.image.resizing import (
    ResizeMethod,
    random_resized_crop,
    resize,
    resize_shorter_side,
    resize_with_pad,
)

__all__ = [
    "ResizeMethod",
    "adjust_hue",
    "adjust_saturation",
    "center_crop",
    "central_crop",
    "convert_image_dtype",
    "flip_left_right",
    "normalize",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip_left_right",
    "random_hue",
    "random_resized_crop",
    "random_saturation",
    "resize",
    "resize_shorter_side",
    "resize_with_pad",
]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
