"""Resizing bytes in integers, and torchvision's resize and centre crop."""

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.data.block import Rows
from feedline.functions.image.resampling import METHODS, resize_into
from tests.functions.media import encoded, photo
from tests.helpers import stream
from tests.tracing.oracle import define, expressions


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [False, True])
def test_bytes_are_the_rounded_floats_or_their_neighbours(method, antialias):
    generator = np.random.default_rng(0)
    for _ in range(20):
        old, new = generator.integers(1, 70, (2, 2))
        channels = generator.integers(1, 7)
        image = generator.choice(np.uint8([0, 255]), (*old, channels))  # The most overshoot.
        resize_into(result := np.empty((*new, channels), np.uint8), image, method, antialias)
        floats = fl.image.resize(image, new, method, antialias=antialias)
        assert np.abs(result - floats.clip(0, 255)).max() < 0.7


@pytest.mark.parametrize("method", METHODS)
def test_a_flat_image_stays_flat_however_much_it_shrinks(method):
    image = np.full((3000, 40, 3), [255, 1, 128], np.uint8)
    assert (fl.image.resize_shorter_side(image, 1, method) == image[0, 0]).all()


@pytest.mark.parametrize(
    ("old", "max_size", "new"),
    [((75, 100), None, (32, 42)), ((100, 75), None, (42, 32)), ((20, 100), 50, (10, 50))],
)
def test_resize_shorter_side_is_pillows_resize(old, max_size, new):
    resized = fl.image.resize_shorter_side(image := photo(*old), 32, max_size=max_size)
    expected = np.asarray(Image.fromarray(image).resize(new[::-1], Image.Resampling.BILINEAR))
    assert resized.dtype == np.uint8
    assert np.abs(resized.astype(int) - expected).max() <= 1


def test_center_crop_rounds_a_half_to_even_and_pads_less_before():
    def middle(height, size):
        return fl.image.center_crop(np.arange(1, height + 1)[:, None, None], (size, 1)).ravel()

    assert middle(5, 2).tolist() == [3, 4]
    assert middle(3, 2).tolist() == [1, 2]
    assert middle(2, 5).tolist() == [0, 1, 2, 0, 0]


def test_both_agree_with_torchvision():
    torch = pytest.importorskip("torch")
    functions = pytest.importorskip("torchvision.transforms.v2.functional")
    for height, width, size in np.random.default_rng(0).integers(2, 90, (50, 3)).tolist():
        tensor = torch.tensor(image := photo(height, width)).permute(2, 0, 1)
        for ours, theirs in [
            (fl.image.center_crop(image, size), functions.center_crop(tensor, size)),
            (fl.image.resize_shorter_side(image, size), functions.resize(tensor, size)),
        ]:
            assert np.abs(ours.astype(int) - theirs.permute(1, 2, 0).numpy()).max() <= 1


@pytest.mark.parametrize(
    "call",
    expressions("""
        resize(fl.image.convert_image_dtype(x, np.float32), (9, 8)); center_crop(x / [1, 2, 3], 9)
        random_crop(x.astype(np.float32) - 1, (9, 8, 3)); resize(x * 0.5, (x.shape[0] // 9, 8))
        resize(x.astype(np.float32), (9, 8), "nearest"); resize(x.astype(np.float32) * 3, (9, 8))
        resize_with_pad(0.3 * x.astype(np.float32), 9, 8)
        resize(x.astype(np.float32) * 0.3 * 0.7, (9, 8))
    """),
)
def test_arithmetic_on_whole_photos_is_done_for_one_at_a_time(call):
    files = [encoded(photo(150 + n, 160 - n % 2), "JPEG") for n in range(4)]
    function = define("data", f"(lambda x: fl.image.{call})(fl.io.decode_jpeg(data, 3))")
    photos = fl.Dataset.from_tensor_slices(files)
    traced = photos.map(function, seed=0, vectorize=True)
    assert stream(traced) == stream(photos.map(function, seed=0, vectorize=False))
    evaluator = traced._node.analysis.evaluator
    evaluator(Rows(files).as_columns())
    assert evaluator.scratch_bytes < 150 * 160 * 3 * 4


def test_small_images_come_in_large_blocks():
    files = fl.Dataset.from_tensor_slices([encoded(photo(8, 8), "PNG")] * 20)
    images = files.map(lambda data: fl.io.decode_png(data, 3) / 255)
    before = (evaluator := images._node.analysis.evaluator).row_bytes
    evaluator(Rows(list(files)).as_columns())
    assert evaluator.row_bytes < before / 100


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint32])
def test_an_overshoot_is_clipped_to_the_dtype(dtype):
    limits = np.iinfo(dtype)
    edge = np.array([[limits.min] * 4 + [limits.max] * 4], dtype)[..., None]
    row = fl.image.resize_shorter_side(edge, 2, "bicubic")[0, :, 0]
    assert row[6] == limits.min
    assert row[9] >= limits.max * 0.999


@pytest.mark.parametrize("name", ["center_crop", "resize_shorter_side", "random_resized_crop"])
def test_torchvisions_crops_take_an_image_of_pillows(name):
    image = pytest.importorskip("PIL.Image").new("RGB", (6, 6), (1, 2, 3))
    assert np.array_equal(getattr(fl.image, name)(image, 4), np.tile([1, 2, 3], (4, 4, 1)))
