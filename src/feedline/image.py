"""Functions of images, whose channels come last. Inside `map` they run on whole blocks."""

from feedline.functions.colours import (
    convert_image_dtype,
    normalize,
    random_brightness,
    random_contrast,
)
from feedline.functions.geometry import (
    central_crop,
    flip_left_right,
    random_crop,
    random_flip_left_right,
    random_resized_crop,
    resize,
)

__all__ = [
    "central_crop",
    "convert_image_dtype",
    "flip_left_right",
    "normalize",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_flip_left_right",
    "random_resized_crop",
    "resize",
]
