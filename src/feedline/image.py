"""Functions of images, whose channels come last. Inside `map` they run on whole blocks.

The augmentations follow torchvision's `transforms.v2`, and keep the dtype. For its
`RandomRotation`, give `rotate` an angle from `fl.random.uniform`.

- One call of an augmentation makes one draw, even for a batch or a video.
- A setting that is computed from the element makes the function run per element. The exceptions are
  `rotate`'s angle, `rot90`'s `k`, and the sizes and offsets of `resize`, `random_crop`,
  `central_crop`, `resize_with_crop_or_pad` and the bounding-box functions.
- Functions that change colours take grey or RGB, as integers or as floats from 0 to 1. Floats far
  outside that range are an error, since they would be clipped. `rotate`, `random_affine` and
  `random_erasing` take any channels and dtype, and so masks too.

Values differ from torchvision's in these ways:

- On uint8, resizing, colours and `"bilinear"` differ by at most 1, from rounding.
- With `"nearest"`, shifts and solarizing, a value exactly on a border may fall to its other side.
- With `"bilinear"` and a `fill`, the rim fades into the fill. torchvision darkens it as well.
- `mixup` rounds integers, where torchvision refuses them.
- Arithmetic on other dtypes than uint8 is in float32, even for float64.
"""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.functions.image.augmenting.affine import random_affine, rot90, rotate
from feedline.functions.image.augmenting.erasing import random_erasing
from feedline.functions.image.augmenting.mixing import cutmix, mixup
from feedline.functions.image.augmenting.policies import color_jitter, rand_augment, trivial_augment
from feedline.functions.image.colours import (
    adjust_hue,
    adjust_saturation,
    convert_image_dtype,
    normalize,
    random_brightness,
    random_contrast,
    random_hue,
    random_saturation,
    rgb_to_grayscale,
)
from feedline.functions.image.decoding.decoders import decode_image, decode_jpeg, decode_png
from feedline.functions.image.framing import (
    crop_to_bounding_box,
    flip_up_down,
    pad_to_bounding_box,
    random_flip_up_down,
    resize_with_crop_or_pad,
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
    "color_jitter",
    "convert_image_dtype",
    "crop_to_bounding_box",
    "cutmix",
    "decode_image",
    "decode_jpeg",
    "decode_png",
    "flip_left_right",
    "flip_up_down",
    "mixup",
    "normalize",
    "pad_to_bounding_box",
    "rand_augment",
    "random_affine",
    "random_brightness",
    "random_contrast",
    "random_crop",
    "random_erasing",
    "random_flip_left_right",
    "random_flip_up_down",
    "random_hue",
    "random_resized_crop",
    "random_saturation",
    "resize",
    "resize_shorter_side",
    "resize_with_crop_or_pad",
    "resize_with_pad",
    "rgb_to_grayscale",
    "rot90",
    "rotate",
    "trivial_augment",
]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
