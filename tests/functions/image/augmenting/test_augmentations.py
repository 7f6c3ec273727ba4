"""Jitter, policies, warps and erasing. Pillow is the oracle for their steps."""

import itertools
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import feedline as fl
from feedline.functions.image.augmenting import policies
from feedline.kernels import tones
from tests.functions.image.augmenting.operations import OPERATIONS, draws, operation
from tests.functions.media import encoded, photo
from tests.helpers import stream
from tests.tracing.oracle import define, expressions

RGB, GREY = photo(37, 52) // 2 + 30, photo(40, 33, 1)
CALLS = expressions("""
    color_jitter(x, 0.4, 0.4, 0.4, 0.2); color_jitter(x / 255, hue=0.5, contrast=1)
    rand_augment(x, 4, 20); rand_augment(x / 255, 5, interpolation="bilinear", fill=0.5)
    trivial_augment(np.stack([x, x[::-1]])); rand_augment(x[..., : 1 + 2 * (x[0, 0, 0] % 2)], 3)
    random_erasing(x, 0.8, value=(1, 2, 3)); random_erasing(x / 255, value="random")
    random_erasing(x.transpose(2, 0, 1), 1, channels_first=True)
    rotate(x, fl.random.uniform([], -90, 90), "bilinear", True)
    rotate(x[..., :2], 30, center=(1, 2))
    random_affine(x, 30, (0.2, 0.2), (0.5, 2), 10); random_affine(x > 99, 30, fill=True)
    rot90(x); rot90(x, fl.random.integers([], 4)); rot90(x[:9, :9], x[0, 0, 0])
    flip_up_down(x); random_flip_up_down(x); random_flip_up_down(np.stack([x, x]))
    resize_with_crop_or_pad(x, 25, 19); crop_to_bounding_box(x, 2, x[0, 0, 0] // 50, 9, 11)
    pad_to_bounding_box(x, 1, 2, x.shape[0] + 3, 42); rgb_to_grayscale(x)
""")


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("sizes", [[(20, 24), (20, 24), (33, 17), (48, 40)] * 3, [(32, 24)] * 9])
def test_a_block_gives_what_its_elements_give(call, sizes):
    function = define("x", f"fl.image.{call}")
    files = [encoded(photo(*size, seed=n), "JPEG") for n, size in enumerate(sizes)]
    decoded = fl.Dataset.from_tensor_slices(files).map(lambda x: fl.image.decode_jpeg(x, 3))
    expected = stream(decoded.map(function, seed=0, vectorize=False))
    assert stream(decoded.map(function, seed=0, vectorize=True)) == expected
    if len(set(sizes)) == 1:
        arrays = fl.Dataset.from_tensor_slices(np.stack(list(decoded)))
        assert stream(arrays.map(function, seed=0, vectorize=True)) == expected


def test_one_call_of_a_kernel_serves_photos_of_all_sizes(monkeypatch):
    counts, saturate = [], tones.saturate
    monkeypatch.setattr(tones, "saturate", lambda *x: counts.append(len(x[1])) or saturate(*x))
    files = fl.Dataset.from_tensor_slices([encoded(photo(9, n), "JPEG") for n in range(1, 41)])
    list(files.map(lambda x: fl.image.color_jitter(fl.io.decode_jpeg(x), saturation=1), seed=0))
    assert sum(counts) == 40
    assert len(counts) <= 12  # In each of a few blocks, one for each place in the order.


def augmented(image):
    image = fl.image.rand_augment(fl.image.color_jitter(image, 0.4, 0.4, 0.4, 0.1))
    image = fl.image.trivial_augment(fl.image.random_affine(image, 20, (0.1, 0.1)))
    return fl.image.random_flip_up_down(fl.image.random_erasing(image))


def test_augmented_images_resume_and_leave_their_source_alone():
    images = np.stack([photo(12, 14, seed=n) for n in range(5)])
    before = images.copy()
    fl.testing.assert_resumable(fl.Dataset.from_tensor_slices(images).map(augmented, seed=0))
    augmented(images[0])
    assert np.array_equal(images, before)


def test_what_a_seed_gives_is_pinned():
    assert zlib.crc32(draws(augmented, RGB, 50).tobytes()) == 480678779


def with_pillow(function, image):
    return np.atleast_3d(
        function(Image.fromarray(image.squeeze(-1) if image.shape[2] == 1 else image))
    )


def enhanced(kind, factor):
    return lambda image: kind(image).enhance(factor)


def warped(*matrix):
    return lambda image: image.transform(image.size, Image.Transform.AFFINE, matrix)


def by_pillow(name, slope, shifts, degrees, factor, bits, threshold):
    return {
        "Identity": lambda image: image,
        "ShearX": warped(1, slope, 0, 0, 1, 0),
        "ShearY": warped(1, 0, 0, slope, 1, 0),
        "TranslateX": warped(1, 0, -shifts[0], 0, 1, 0),
        "TranslateY": warped(1, 0, 0, 0, 1, -shifts[1]),
        "Rotate": lambda image: image.rotate(degrees),
        "Brightness": enhanced(ImageEnhance.Brightness, factor),
        "Color": enhanced(ImageEnhance.Color, factor),
        "Contrast": enhanced(ImageEnhance.Contrast, factor),
        "Sharpness": enhanced(ImageEnhance.Sharpness, factor),
        "Posterize": lambda image: ImageOps.posterize(image, bits),
        "Solarize": lambda image: ImageOps.solarize(image, threshold),
        "AutoContrast": ImageOps.autocontrast,
        "Equalize": ImageOps.equalize,
    }[name]


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("policy", "level", "sign", "amounts"),
    [
        (policies._RandAugment, 9, 1, (0.09, (7, 5), 9, 1.27, 7, 179)),
        (policies._RandAugment, 29, -1, (-0.29, (-22, -16), -29, 0.13, 4, 9)),
        (policies._TrivialAugment, 23, 1, (0.759, (24, 24), 103.5, 1.759, 3, 60)),
    ],
)
def test_each_operation_is_pillows(policy, level, sign, amounts, name):
    is_rounded = name in ("Brightness", "Color", "Contrast", "Sharpness", "AutoContrast")
    for image in (RGB, RGB[..., :1]):
        expected = with_pillow(by_pillow(name, *amounts), image).astype(int)
        ours = operation(policy, name, image, level, sign)
        assert (np.abs(ours - expected) > 2 * is_rounded).mean() <= 0.003 * (name == "Rotate")
        floats = operation(policy, name, np.float32(image / 255), level, sign)
        assert (np.abs(floats * 255 - ours) > 2).mean() == 0


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_each_jitter_is_pillows(name, kind):
    for image, factor in itertools.product([RGB, GREY], [0, 0.6, 1.7]):
        ours = fl.image.color_jitter(image, **{name: (factor, factor)})
        assert np.abs(ours - with_pillow(enhanced(kind, factor), image).astype(int)).max() <= 2


def test_a_third_of_a_turn_of_hue_swaps_the_channels():
    turned = fl.image.color_jitter(RGB, hue=(1 / 3, 1 / 3))
    assert np.array_equal(turned, np.roll(RGB, 1, axis=-1))
    assert np.array_equal(fl.image.color_jitter(GREY, hue=0.5), GREY)


def test_jitter_draws_its_factors_and_its_order():
    grey = np.full((1, 1, 1), 0.25, np.float32)
    factors = draws(lambda x: fl.image.color_jitter(x, brightness=1.5), grey, 4000) * 4
    assert np.quantile(factors, [0, 0.2, 0.6, 1]) == pytest.approx([0, 0.5, 1.5, 2.5], abs=0.06)
    # White is clipped if it is brightened first, and is not if the contrast has gone by then.
    pair = np.float32([[[0], [1]]])
    results = draws(lambda x: fl.image.color_jitter(x, (2, 2), (0, 0)), pair, 4000)
    assert (np.unique(results).tolist(), results.mean()) == ([0.5, 1], pytest.approx(0.75, 0.02))


def test_rand_augment_draws_each_operation_and_sign_equally():
    image, expected = photo(20, 24) // 2, Counter()
    for name, sign in itertools.product(OPERATIONS, [1, -1]):
        expected[operation(policies._RandAugment, name, image, 20, sign).tobytes()] += 200
    seen = Counter(map(bytes, draws(lambda x: fl.image.rand_augment(x, 1, 20), image, 5600)))
    assert len(expected) == 23
    assert dict(seen) == pytest.approx(dict(expected), rel=0.25)


def test_trivial_augment_draws_every_strength():
    image = photo(9, 70) // 2
    choices = itertools.product(OPERATIONS, [0, 10, 20, 30], [1, -1])
    expected = {operation(policies._TrivialAugment, x, image, *y).tobytes() for x, *y in choices}
    assert set(map(bytes, draws(lambda x: fl.image.trivial_augment(x, 4), image, 2000))) == expected


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "float16", "float32", "float64"])
def test_every_dtype_is_kept_and_gives_the_same_picture(dtype):
    def change(x):
        x = fl.image.color_jitter(x, 0.3, 0.3, 0.3, 0.1)
        return fl.image.random_erasing(fl.image.random_affine(x, 40, interpolation="bilinear"))

    image = fl.image.convert_image_dtype(floats := np.float32(RGB / 255), dtype)
    assert fl.image.rand_augment(image, 20).dtype == dtype
    results = draws(change, image, 8)
    assert results.dtype == dtype
    difference = fl.image.convert_image_dtype(results, np.float32) - draws(change, floats, 8)
    assert np.abs(difference).max() < (0.03 if dtype == "uint8" else 0.002)


@pytest.mark.parametrize(
    "shape", [(1, 1, 3), (1, 9, 1), (2, 2, 3), (0, 5, 3), (5, 0, 1), (0, 4, 4, 3)]
)
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_tiny_and_empty_images(shape, dtype):
    image = np.ones(shape, dtype)
    assert draws(augmented, image, 60).shape == (60, *shape)
    assert fl.image.rand_augment(image, 60, interpolation="bilinear").shape == shape
    assert fl.image.rot90(image).shape == (*shape[:-3], shape[-2], shape[-3], shape[-1])


def test_all_images_of_a_batch_get_one_draw():
    def change(x):
        return fl.image.random_erasing(fl.image.rand_augment(fl.image.random_affine(x, 30)))

    assert np.array_equal(draws(change, np.stack([RGB, RGB]), 20)[:, 1], draws(change, RGB, 20))


@pytest.mark.parametrize("angle", [0, 17, -133.3, 180, 400])
@pytest.mark.parametrize("options", [{}, {"expand": True}, {"center": (5, 9)}])
def test_rotate_is_pillows(angle, options):
    expected = with_pillow(lambda x: x.rotate(angle, fillcolor=(1, 2, 3), **options), RGB)
    assert (fl.image.rotate(RGB, angle, fill=(1, 2, 3), **options) != expected).mean() < 0.003


@pytest.mark.parametrize("image", [RGB, GREY])
def test_bilinear_is_pillows_but_fades_into_the_fill(image):
    expected = with_pillow(lambda x: x.rotate(25, Image.Resampling.BILINEAR), image).astype(int)
    is_inside = fl.image.rotate(np.ones(image.shape), 25, "bilinear") == 1
    assert is_inside.mean() > 0.7
    assert np.abs(fl.image.rotate(image, 25, "bilinear") - expected)[is_inside].max() <= 1
    flat = np.full_like(image, 90)
    assert np.array_equal(fl.image.rotate(flat, 25, "bilinear", fill=90), flat)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float64, bool])
def test_right_angles_are_exact(dtype):
    images = np.stack([photo(5, 8, 2), photo(5, 8, 2) % 2]).astype(dtype)
    for k in range(-1, 6):
        expected = np.rot90(images, k, (1, 2))
        assert np.array_equal(fl.image.rot90(images, k), expected)
        assert np.array_equal(fl.image.rotate(images, 90 * k, "bilinear", expand=True), expected)
    # Here every point lies on the border between two pixels.
    assert np.array_equal(fl.image.rotate(images[0], 90)[:, 1:6], np.rot90(images[0])[1:6])


def test_interpolation_keeps_the_largest_integers_in_range():
    white = np.full((3, 3, 1), 2**31 - 1, np.int32)
    assert fl.image.rotate(white, 10, "bilinear")[1, 1] > 2**31 - 200


def found_maps(count, **options):
    """The linear part and the shift that each draw gives, read from a ramp of coordinates."""
    ramp = np.dstack(np.mgrid[-20:21, -30:31][::-1]).astype(np.float32)
    warped = draws(lambda x: fl.image.random_affine(x, **options)[20:22, 30:32], ramp, count)
    origins = warped[:, 0, 0]
    inverse = np.stack([warped[:, 0, 1] - origins, warped[:, 1, 0] - origins], axis=2)
    return np.linalg.inv(inverse), -origins


def test_random_affine_draws_each_parameter_in_its_range():
    def spread(values):
        return pytest.approx(np.quantile(values, [0, 0.25, 0.5, 1]), abs=float(np.ptp(values)) / 15)

    smooth = {"interpolation": "bilinear"}
    linear, _ = found_maps(900, degrees=(10, 50), scale=(0.5, 2.5), **smooth)
    assert spread(np.degrees(np.arctan2(linear[:, 1, 0], linear[:, 0, 0]))) == [10, 20, 30, 50]
    assert spread(np.sqrt(np.linalg.det(linear))) == [0.5, 1, 1.5, 2.5]
    linear, _ = found_maps(900, degrees=0, shear=(-20, 20, 0, 40), **smooth)
    assert spread(np.degrees(np.arctan(-linear[:, 0, 1]))) == [-20, -10, 0, 20]
    assert spread(np.degrees(np.arctan(-linear[:, 1, 0]))) == [0, 10, 20, 40]
    _, shifts = found_maps(900, degrees=0, translate=(0.2, 0.1), **smooth)
    assert [set(x) for x in shifts.T] == [set(range(-12, 13)), set(range(-4, 5))]


def test_one_seed_moves_an_image_and_its_mask_alike():
    def move(x):
        x = fl.image.random_affine(x, 30, (0.2, 0.2), (0.7, 1.3), 10, seed=1)
        return fl.image.random_erasing(fl.image.random_flip_up_down(x, seed=1), seed=1)

    images, masks = draws(lambda x: (move(x), move(x[..., :1].astype(np.int64))), RGB, 30)
    assert np.array_equal(images[..., :1], masks)
    assert len(set(map(bytes, images))) == 30


def test_two_functions_with_one_seed_draw_independently():
    def change(x):
        x = fl.image.random_flip_left_right(fl.image.random_flip_up_down(x, seed=1), seed=1)
        return x[0, 0, 0], fl.image.random_erasing(np.ones((9, 9, 1)), seed=1).min()

    seen = Counter(zip(*draws(change, np.arange(4).reshape(2, 2, 1), 1600), strict=True))
    assert list(seen.values()) == pytest.approx([200] * 8, rel=0.25)


def test_random_erasing_draws_a_box_of_the_area_and_shape_asked_for():
    options = {"p": 0.7, "scale": (0.1, 0.2), "ratio": (1, 4), "value": (1, 2, 3)}
    results = draws(
        lambda x: fl.image.random_erasing(x, **options), np.zeros((60, 50, 3), "u1"), 1500
    )
    boxes = results[..., 0] == 1
    assert np.array_equal(results, boxes[..., None] * np.uint8([1, 2, 3]))
    boxes = boxes[boxes.any(axis=(1, 2))]
    assert len(boxes) == pytest.approx(1050, abs=60)
    heights, widths = boxes.any(axis=2).sum(axis=1), boxes.any(axis=1).sum(axis=1)
    assert np.array_equal(boxes.sum(axis=(1, 2)), heights * widths)
    assert np.quantile(heights * widths, [0, 0.5, 1]) == pytest.approx([300, 450, 600], rel=0.06)
    assert np.quantile(heights / widths, [0, 0.5, 1]) == pytest.approx([1, 2, 4], rel=0.08)
    assert boxes.any(axis=(0, 1)).all()
    assert boxes.any(axis=(0, 2)).all()


def test_many_channels_may_be_said_to_be_last():
    bands = np.ones((3, 40, 8))
    erased = fl.image.random_erasing(bands, 1, (0.03, 0.04), (1, 1), channels_first=False)
    assert (erased == 0).sum(axis=(0, 1)).tolist() == [4] * 8


def test_a_box_that_never_fits_erases_nothing():
    assert np.array_equal(fl.image.random_erasing(RGB, 1, scale=(1, 1)), RGB)


@pytest.mark.parametrize("value", [(1, 2, 3), "random"])
def test_erasing_is_the_same_with_channels_first(value):
    def first(x):
        return fl.image.random_erasing(x.transpose(2, 0, 1), 1, value=value, channels_first=True)

    image = np.full((30, 40, 3), 99, np.float32)
    last = draws(lambda x: fl.image.random_erasing(x, 1, value=value), image, 40)
    assert np.array_equal(draws(first, image, 40), last.transpose(0, 3, 1, 2))
    if value == "random":
        assert (last[last != 99].mean(), last[last != 99].std()) == pytest.approx((0, 1), abs=0.03)


def test_a_setting_may_come_from_the_element():
    rows = fl.Dataset.range(3).map(lambda n: fl.image.rand_augment(RGB, 3, n * 9, seed=1))
    jitters = fl.Dataset.range(3).map(lambda n: fl.image.color_jitter(RGB, (n, n)))
    assert len(set(map(bytes, rows))) == 3
    assert stream(jitters) == stream(np.uint8(np.minimum(RGB * float(n), 255)) for n in range(3))


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("color_jitter(x, -0.1)", "brightness must be 0 or more"),
        ("color_jitter(x, contrast=(2, 1))", "lower bound first"),
        ("color_jitter(x, hue=0.6)", "hue must be from 0 to 0.5"),
        ("color_jitter(x, saturation=(1, 2, 3))", "1 or 2 numbers"),
        ("color_jitter(x, 'high')", "must be a number"),
        ("color_jitter(x[..., :2], 0.1)", "1 or 3 channels"),
        ("color_jitter(x > 0, 0.1)", "but got bool"),
        ("color_jitter(fl.image.resize(x, (9, 9)), 0.1)", "divided by 255"),
        ("rand_augment(x / 127.5 - 1)", "before normalize"),
        ("rand_augment(x * np.nan)", "but got nan"),
        ("rand_augment(x[..., 0])", "Add the channels"),
        ("rand_augment(x.transpose(2, 0, 1))", "on the last axis"),
        ("rand_augment(x, -1)", "num_ops must be at least 0"),
        ("rand_augment(x, 2, 31)", "below num_magnitude_bins"),
        ("rand_augment(x, 0, fill=(1, 2))", "one for each of 3 channels"),
        ("trivial_augment(x, 1)", "at least 2"),
        ("trivial_augment(x, interpolation='bicubic')", "'nearest', 'bilinear'"),
        ("rotate(x, np.inf)", "finite angle"),
        ("rotate(x, [1, 2])", "one number"),
        ("rotate(x, 'left')", "one number"),
        ("rotate(x, 9, fill=256)", "whole numbers from 0 to 255"),
        ("rotate(x, 9, fill=0.5)", "whole numbers from 0 to 255"),
        ("rotate(x, 9, center=3)", "2 numbers"),
        ("rot90(x, 0.5)", "expected integers"),
        ("random_affine(x, np.nan)", "degrees must be"),
        ("random_affine(x, 0, translate=(0, 2))", "from 0 to 1"),
        ("random_affine(x, 0, scale=(0, 2))", "above 0"),
        ("random_affine(x, 0, shear=(1, 2, 3))", "1 or 2 or 4 numbers"),
        ("random_erasing(x, 2)", "p must be from 0 to 1"),
        ("random_erasing(x, value='noise')", "one of 'random'"),
        ("random_erasing(x, value='random')", "Erase after normalize"),
        ("random_erasing(x.transpose(2, 0, 1))", "Pass channels_first=True"),
    ],
)
def test_bad_arguments(call, problem):
    function = define("x", f"fl.image.{call}")
    with pytest.raises((fl.InvalidArgumentError, TypeError), match=problem):
        function(RGB)
    with pytest.raises((fl.InvalidArgumentError, TypeError), match=problem):
        draws(function, RGB, 2)
