"""The augmentations give torchvision's values, and draw from its distributions.

torchvision is only in the benchmarks' environment, so run these there, with `-m heavy`.
"""

import itertools
from fractions import Fraction

import numpy as np
import pytest

import feedline as fl
from feedline.functions.image.augmenting import policies
from tests.functions.image.augmenting.operations import OPERATIONS, draws, operation
from tests.functions.media import photo

pytestmark = pytest.mark.heavy
v2 = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")
stats = pytest.importorskip("scipy.stats")

BYTES = [photo(37, 52) // 2 + 30, photo(64, 45, 1), photo(2, 3), photo(1, 1)]
IMAGES = [
    *BYTES,
    *(np.float32(x / 255) for x in BYTES[:2]),
    np.stack([photo(31, 30), photo(31, 30, seed=1)]),
]


def theirs(transform, image, *arguments, **options):
    planes = torch.from_numpy(np.moveaxis(image, -1, -3).copy())
    return transform(planes, *arguments, **options).movedim(-3, -1).numpy()


def assert_close(ours, expected, levels=1, outliers=0.0):
    """Within so many of 255 levels for bytes, and much closer for floats."""
    assert (ours.shape, ours.dtype) == (expected.shape, expected.dtype)
    tolerance = levels if ours.dtype == np.uint8 else 2e-5
    assert (np.abs(ours.astype(float) - expected) > tolerance).mean() <= outliers


def assert_same_distribution(ours, expected):
    for one, other in zip(np.transpose(ours), np.transpose(expected), strict=True):
        assert stats.ks_2samp(one, other, method="asymp").pvalue > 1e-3


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize(
    ("policy", "reference"),
    [(policies._RandAugment, v2.RandAugment), (policies._TrivialAugment, v2.TrivialAugmentWide)],
)
def test_each_operation_at_each_strength(policy, reference, name):
    assert list(reference._AUGMENTATION_SPACE) == OPERATIONS
    magnitudes_for, is_signed = reference._AUGMENTATION_SPACE[name]
    apply = reference()._apply_image_or_video_transform
    levels = range(0, 31, 3) if is_signed else range(31)
    for image, level, sign in itertools.product(IMAGES, levels, [1, -1][: 1 + is_signed]):
        magnitudes = magnitudes_for(31, *image.shape[-3:-1])
        magnitude = 0.0 if magnitudes is None else sign * float(magnitudes[level])
        # Without the rounding of torch.linspace, which makes a shift of 16 pixels one of 15.
        magnitude = float(Fraction(magnitude).limit_denominator(1000))
        expected = theirs(apply, image, name, magnitude, "bilinear", {"others": None})
        ours = operation(policy, name, image, level, sign, "bilinear")
        assert_close(ours, expected, levels=name not in ("Posterize", "Solarize", "Equalize"))


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_each_jitter(name):
    amounts = [-0.5, -0.21, 0.03, 0.5] if name == "hue" else [0.0, 0.37, 1.21, 3.0]
    for image, amount in itertools.product(IMAGES, amounts):
        expected = theirs(getattr(v2.functional, f"adjust_{name}"), image, amount)
        assert_close(fl.image.color_jitter(image, **{name: (amount, amount)}), expected)


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_rotate(interpolation):
    options = [{}, {"expand": True}, {"center": [5, 9]}]
    for image, angle, given in itertools.product(IMAGES, [0, 17, -133.3, 180, 400], options):
        expected = theirs(v2.functional.rotate, image, angle, interpolation, **given)
        assert_close(fl.image.rotate(image, angle, interpolation, **given), expected, 1, 0.002)
    expected = theirs(v2.functional.rotate, BYTES[0], 31, fill=[1, 2, 3])
    assert_close(fl.image.rotate(BYTES[0], 31, fill=[1, 2, 3]), expected, 0, 0.002)


def test_the_size_of_an_expanded_image():
    for size, angle in itertools.product([(9, 14), (8, 8), (5, 21)], range(0, 360, 5)):
        image = photo(*size)
        expected = theirs(v2.functional.rotate, image, angle, expand=True)
        assert fl.image.rotate(image, angle, expand=True).shape == expected.shape


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear"])
def test_an_affine_warp(interpolation):
    for image, center in itertools.product(IMAGES, [None, [3, 20]]):
        given = (21, 21), None, (1.3, 1.3), (11, 11, -27, -27), interpolation, None, center
        expected = theirs(v2.RandomAffine(*given), image)
        assert_close(fl.image.random_affine(image, *given), expected, 1, 0.002)


@pytest.mark.parametrize(
    ("name", "reference", "options"),
    [
        ("color_jitter", v2.ColorJitter, {"brightness": 1.2, "contrast": 0.9, "hue": 0.3}),
        ("color_jitter", v2.ColorJitter, {"saturation": (0.2, 3), "hue": (0, 0.4)}),
        ("rand_augment", v2.RandAugment, {}),
        ("rand_augment", v2.RandAugment, {"num_ops": 3, "magnitude": 7, "num_magnitude_bins": 9}),
        ("trivial_augment", v2.TrivialAugmentWide, {"fill": 200}),
        ("random_erasing", v2.RandomErasing, {}),
        ("random_erasing", v2.RandomErasing, {"p": 0.9, "scale": (0.4, 1), "ratio": (0.2, 9)}),
        ("random_affine", v2.RandomAffine, {"degrees": (5, 50), "translate": (0.1, 0.4)}),
        ("random_affine", v2.RandomAffine, {"degrees": 0, "scale": (0.3, 2), "shear": 40}),
    ],
)
def test_the_results_have_one_distribution(name, reference, options):
    def summary(results):
        """The mean of each channel in each quarter, with noise to hide single levels."""
        means = results.reshape(-1, 2, 12, 2, 16, 3).mean(axis=(2, 4)).reshape(-1, 12)
        return means + np.random.default_rng(len(means)).normal(0, 1, means.shape)

    image, transform = photo(24, 32), reference(**options)
    ours = draws(lambda x: getattr(fl.image, name)(x, **options), image, 4000)
    expected = np.stack([theirs(transform, image) for _ in range(1500)])
    assert_same_distribution(summary(ours), summary(expected))


@pytest.mark.parametrize("alpha", [0.4, 3.0])
@pytest.mark.parametrize(("name", "reference"), [("mixup", v2.MixUp), ("cutmix", v2.CutMix)])
def test_mixing(name, reference, alpha):
    def summary(images, labels):
        return [images[0, 0, 0, 0], images[1, 0, 5:].mean(), *images[:, 0, 5, 5], *labels[0]]

    def mix(x):
        layout = {"channels_first": True} if name == "cutmix" else {}
        return getattr(fl.image, name)(x, np.arange(3), alpha=alpha, num_classes=3, **layout)

    images = np.float32(np.arange(3).reshape(3, 1, 1, 1) * np.ones((3, 11, 16)))
    transform = reference(alpha=alpha, num_classes=3)
    results = (transform(torch.from_numpy(images), torch.arange(3)) for _ in range(1500))
    expected = [summary(x.numpy(), y.numpy()) for x, y in results]
    ours = list(map(summary, *draws(mix, images, 2000)))
    assert_same_distribution(np.round(ours, 4), np.round(expected, 4))
