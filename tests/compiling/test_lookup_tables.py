"""What follows a crop of bytes runs as one pass, and gives NumPy's very bits."""

import pytest

import feedline as fl
from feedline.compiling.fusion import FusingEvaluator
from feedline.compiling.lookup_tables import with_lookup_tables
from feedline.data.block import Rows
from tests.functions.media import encoded, photo
from tests.helpers import outcomes, stream
from tests.tracing.oracle import define, expressions

FILES = [encoded(photo(90 + 7 * n, 130 - 9 * n, seed=n), "JPEG") for n in range(5)]
CROPS = expressions("""
    fl.image.random_resized_crop(x, (70, 80)); fl.image.random_crop(x, (70, 80, 3))
    fl.image.center_crop(x, (100, 80)); fl.image.resize_with_crop_or_pad(x, 100, 80)
""")
FUSED = expressions("""
    x / 255; x.transpose(2, 0, 1); np.moveaxis(x.astype(np.float16) / [1, 2, 3], -1, 0)
    fl.image.normalize(fl.image.random_flip_left_right(x) / np.float32(255), [1, 2, 3], [4, 5, 6])
    np.swapaxes(fl.image.random_flip_left_right(x * 0.1 - 1), 0, 1); x > [10, 100, 200]
    (x.transpose(2, 0, 1) - np.float32([1, 2, 3])[:, None, None]) * 2; (x / 2, x.transpose(2, 0, 1))
    (x / 255).sum(axis=0); fl.image.random_erasing(x / 255, 0.8, value=(1, 2, 3)).transpose(2, 0, 1)
    fl.image.random_erasing(np.moveaxis(x * 0.5, -1, 0), value="random", channels_first=True)
    fl.image.random_erasing(np.swapaxes(fl.image.rand_augment(x), 0, 1), 1).transpose(2, 0, 1)
    fl.image.flip_left_right(fl.image.random_erasing(fl.image.random_erasing(x / 9, 1), 1)) + 1
""")
NOT_FUSED = expressions("""
    fl.image.random_flip_left_right(x); x - np.ones((80, 1)); x / x[0, 0].clip(1)
    x.transpose(2, 0, 1).sum(axis=(1, 2), dtype=np.float32); 1 / x
""")


def mapped(crop, rest):
    decoded = fl.Dataset.from_tensor_slices(FILES).map(lambda data: fl.io.decode_jpeg(data, 3))
    return decoded.map(define("x", crop), seed=0).map(define("x", rest), seed=0, vectorize=True)


def evaluator_of(rest):
    crop, finish = define("x", CROPS[0]), define("x", rest)
    files = fl.Dataset.from_tensor_slices(FILES)
    return files.map(lambda x: finish(crop(fl.io.decode_jpeg(x, 3))))._node.analysis.evaluator


@pytest.mark.parametrize("rest", FUSED)
def test_fused_steps_give_the_same_bits(compiling, rest):
    evaluator, block = evaluator_of(rest), Rows(FILES).as_columns()
    assert "look up" in [step.name for step in with_lookup_tables(evaluator.program).steps]
    assert stream(FusingEvaluator(evaluator)(block).elements()) == stream(
        evaluator(block).elements()
    )


@pytest.mark.parametrize("rest", NOT_FUSED)
def test_other_steps_are_left(rest):
    assert with_lookup_tables(evaluator_of(rest).program) is None


@pytest.mark.parametrize("crop", CROPS)
def test_the_steps_may_be_in_several_maps(compiling, crop):
    dataset = mapped(crop, FUSED[3]).batch(2)
    plain = dataset.with_options(fl.Options(optimize=False))
    assert stream(dataset.iterator(epoch=0)) == stream(plain.iterator(epoch=0))


def test_a_damaged_photo_fails_alone(compiling):
    files = fl.Dataset.from_tensor_slices([*FILES[:2], FILES[2][:-400], *FILES[3:]])
    crops = files.map(lambda x: fl.image.random_resized_crop(fl.io.decode_jpeg(x, 3), 80) / 255)
    kinds = [type(x) for x in outcomes(crops)]
    assert [kind is fl.DataLossError for kind in kinds] == [False, False, True, False, False]
