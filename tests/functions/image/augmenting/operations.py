"""Helpers for the tests of augmentations."""

import numpy as np

import feedline as fl
from feedline.functions.image.augmenting.affine import Warp
from feedline.functions.image.packed import PackedImages

OPERATIONS = """Identity ShearX ShearY TranslateX TranslateY Rotate Brightness Color Contrast
    Sharpness Posterize Solarize AutoContrast Equalize""".split()


def operation(policy, name, image, level, sign=1, interpolation="nearest"):
    """One of a policy's operations, at one of 31 strengths."""
    policy, index = policy(Warp.of(interpolation, 0), 1, 31, level), OPERATIONS.index(name)
    images = PackedImages.copy_of(image[None])
    strength = np.full((len(images.rows), 1), level / 30)
    amounts = np.broadcast_to(policy._amounts(strength, sign, images.sizes)[index], strength.shape)
    if step := policy._steps(images)[index]:
        step(images, amounts[:, 0])
    return images.column()[0]


def draws(function, image, count):
    """A batch of what a function gives for so many copies of an image."""
    copies = fl.Dataset.from_tensors(image).repeat(count)
    return copies.map(function, seed=0).batch(count).get_single_element()
