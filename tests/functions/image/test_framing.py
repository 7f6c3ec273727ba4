"""Crops and pads to a box, vertical flips, and greys."""

import numpy as np
import pytest

import feedline as fl
from tests.functions.image.augmenting.operations import draws
from tests.functions.media import photo
from tests.tracing.oracle import define, expressions

IMAGES = np.stack([photo(7, 10), photo(7, 10, seed=1)])


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("crop_to_bounding_box(x, 1, 2, 6, 4)", IMAGES[:, 1:, 2:6]),
        ("pad_to_bounding_box(x, 1, 0, 10, 12)", np.pad(IMAGES, [(0, 0), (1, 2), (0, 2), (0, 0)])),
        (
            "resize_with_crop_or_pad(x, 4, 13)",
            np.pad(IMAGES[:, 1:5], [(0, 0), (0, 0), (1, 2), (0, 0)]),
        ),
        ("resize_with_crop_or_pad(x, 7, 10)", IMAGES),
        ("flip_up_down(x)", IMAGES[:, ::-1]),
    ],
)
def test_an_image_or_a_batch_gives_a_new_array(call, expected):
    function = define("x", f"fl.image.{call}")
    assert np.array_equal(function(IMAGES), expected)
    assert np.array_equal(function(IMAGES[1]), expected[1])
    assert not np.shares_memory(function(IMAGES), IMAGES)


def test_each_image_of_a_batch_is_flipped_or_not():
    results = draws(fl.image.random_flip_up_down, IMAGES, 400)
    is_kept, is_flipped = ((results == x).all(axis=(2, 3, 4)) for x in (IMAGES, IMAGES[:, ::-1]))
    assert (is_kept != is_flipped).all()
    assert np.bincount(is_flipped @ [1, 2]) == pytest.approx([100] * 4, abs=30)


def test_greys():
    colours = np.uint8([[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]])
    assert fl.image.rgb_to_grayscale(colours).tolist() == [[76], [149], [29], [255]]
    assert fl.image.rgb_to_grayscale(np.float32([1, 0, 1])) == pytest.approx([0.4129])


def test_known_sizes_are_in_the_spec():
    def frame(data):
        image = fl.image.resize_with_crop_or_pad(fl.image.decode_png(data, 3), 8, 6)
        return fl.image.rot90(image), fl.image.rot90(image[:6], fl.random.integers([], 4))

    specs = fl.Dataset.from_tensor_slices([b""]).map(frame, vectorize=True).element_spec
    assert [spec.shape for spec in specs] == [(6, 8, 3), (6, 6, 3)]


@pytest.mark.parametrize(
    "call",
    expressions("""
        crop_to_bounding_box(x, 2, 0, 6, 4); crop_to_bounding_box(x, -1, 0, 2, 2)
        crop_to_bounding_box(x, 0, 0, 0, 2); crop_to_bounding_box(x, 0.5, 0, 2, 2)
        pad_to_bounding_box(x, 0, 1, 7, 10); pad_to_bounding_box(x, 0, -1, 20, 20)
        resize_with_crop_or_pad(x, 0, 5); resize_with_crop_or_pad(x, x[0, 0, 0] * 0, 5)
        resize_with_crop_or_pad(x[0], 5, 5); rgb_to_grayscale(x[..., :1]); flip_up_down(x[0])
    """),
)
def test_bad_arguments(call):
    with pytest.raises((fl.InvalidArgumentError, TypeError), match=r"expected|must be|not fit"):
        draws(define("x", f"fl.image.{call}"), IMAGES[0], 2)
