"""`mixup` and `cutmix`."""

import numpy as np
import pytest

import feedline as fl
from tests.functions.image.augmenting.operations import draws
from tests.functions.media import photo
from tests.helpers import stream
from tests.tracing.oracle import define

IMAGES = np.stack([photo(12, 16, seed=n) for n in range(10)])
FLAT = np.arange(10, dtype=np.float32).reshape(-1, 1, 1, 1) * np.ones((12, 16, 3), np.float32)
"""Each image is its own class id throughout, so its mean tells what its label has to be."""
IDS = np.arange(10)


def either(images, labels):
    if fl.random.uniform([]) < 0.5:
        return fl.image.mixup(images, labels, alpha=0.8, num_classes=10)
    return fl.image.cutmix(images, labels, num_classes=10)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float16, np.float32, np.float64])
def test_mixup_takes_a_weighted_mean_with_the_image_before(dtype):
    images, labels = fl.image.mixup(IMAGES.astype(dtype), IDS, num_classes=11)
    share, eye = float(labels[0, 0]), np.eye(10, 11)
    assert (images.dtype, labels.dtype) == (dtype, np.float32)
    assert labels == pytest.approx(share * eye + (1 - share) * np.roll(eye, 1, 0), abs=1e-6)
    error = np.abs(images - (share * IMAGES + (1 - share) * np.roll(IMAGES, 1, 0))).max()
    assert error < {np.uint8: 0.501, np.int16: 0.501, np.float16: 0.07}.get(dtype, 1e-4)


def test_cutmix_pastes_one_box_and_weighs_the_labels_by_its_area():
    images, labels = draws(lambda x: fl.image.cutmix(x, IDS, num_classes=10), FLAT, 300)
    boxes = images[:, 0, :, :, 0] != 0
    assert np.array_equal(boxes, boxes.any(1, keepdims=True) & boxes.any(2, keepdims=True))
    assert np.array_equal(images, np.where(boxes[:, None, ..., None], np.roll(FLAT, 1, 0), FLAT))
    assert labels[:, 0, 9] == pytest.approx(boxes.mean(axis=(1, 2)))
    assert boxes.any(axis=0).all()


def test_the_shares_follow_the_beta_distribution():
    _, labels = draws(lambda x: fl.image.mixup(x, np.eye(2), alpha=2), FLAT[:2, :1, :1], 4000)
    assert (labels[:, 0, 0].mean(), labels[:, 0, 0].var()) == pytest.approx((0.5, 0.05), rel=0.05)
    # Half of the area is drawn, which whole pixels and the edges then cut down.
    _, labels = draws(
        lambda x: fl.image.cutmix(x, np.eye(2), alpha=1e6), np.zeros((2, 48, 48, 1), "u1"), 900
    )
    assert labels[:, 0, 1].mean() == pytest.approx(0.31, abs=0.015)


def test_cutmix_is_the_same_with_channels_first():
    def first(x):
        return fl.image.cutmix(x.transpose(0, 3, 1, 2), np.eye(10), channels_first=True)

    (ours, labels), (last, expected) = (
        draws(function, IMAGES, 9) for function in (first, lambda x: fl.image.cutmix(x, np.eye(10)))
    )
    assert np.array_equal(ours, np.moveaxis(last, -1, 2))
    assert np.array_equal(labels, expected)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_blocks_of_batches_give_what_single_ones_give_and_resume(size):
    batches = fl.Dataset.from_tensor_slices((IMAGES, IDS)).repeat(2).batch(size)
    traced = batches.map(either, seed=0, vectorize=True)
    assert stream(traced) == stream(batches.map(either, seed=0, vectorize=False))
    fl.testing.assert_resumable(traced.take(4))


def test_before_for_rank_the_ranks_share_the_mixed_global_batch():
    mixed = fl.Dataset.from_tensor_slices((FLAT, IDS)).repeat(4).batch(8).map(either, seed=0)
    ranks = zip(*(mixed.for_rank(rank, 2) for rank in range(2)), strict=True)
    assert stream(tuple(map(np.concatenate, zip(*x, strict=True))) for x in ranks) == stream(mixed)


def test_after_for_rank_each_rank_mixes_its_own_rows_by_the_global_batchs_weight():
    batches = fl.Dataset.from_tensor_slices((FLAT, IDS)).take(8).repeat(6).batch(8)
    shares = []
    for rank in range(2):
        images, labels = map(
            np.stack, zip(*batches.for_rank(rank, 2).map(either, seed=0), strict=True)
        )
        assert images.mean(axis=(2, 3, 4)) == pytest.approx(labels @ IDS, abs=1e-4)
        assert labels[..., 4 * rank : 4 * rank + 4].sum(axis=2) == pytest.approx(1)
        shares.append(labels[:, 0, 4 * rank].tolist())
    assert shares[0] == shares[1]


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_an_empty_slice_of_a_batch_passes(name):
    images, labels = getattr(fl.image, name)(IMAGES[:0], IDS[:0], num_classes=10)
    assert (images.shape, labels.shape) == ((0, 12, 16, 3), (0, 10))


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ("mixup(x[0], y[0], num_classes=10)", "after batch"),
        ("mixup(x, y)", "needs num_classes"),
        ("mixup(x, y, num_classes=9)", "from 0 to 8, but got 9"),
        ("mixup(x, y - 1, num_classes=10)", "but got -1"),
        ("mixup(x, y[1:], num_classes=10)", "10 images, but 9 labels"),
        ("mixup(x, y / 2)", r"labels\[:, None\]"),
        ("mixup(x, y[:, None], num_classes=10)", "must have one axis"),
        ("mixup(x, y, alpha=0, num_classes=10)", "above 0"),
        ("cutmix(x.transpose(0, 3, 1, 2), y, num_classes=10)", "Pass channels_first=True"),
    ],
)
def test_bad_arguments(call, problem):
    batches = fl.Dataset.from_tensor_slices((IMAGES, IDS)).batch(10)
    with pytest.raises((fl.InvalidArgumentError, TypeError), match=problem):
        list(batches.map(define("x, y", f"fl.image.{call}")))
