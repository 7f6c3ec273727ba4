"""`Dataset.statistics`."""

import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, our_threads, plain

RNG = np.random.default_rng(0)
TABLE = {
    "number": np.where(RNG.random(60) < 0.2, np.nan, RNG.normal(5, 2, 60)),
    "vector": np.where(RNG.random((60, 4)) < 0.2, np.nan, RNG.random((60, 4))).astype(np.float32),
    "image": RNG.integers(0, 256, (60, 2, 5, 3), np.uint8),
    "flag": RNG.random(60) < 0.3,
    "name": np.array(list("abc") * 20),
}


def test_each_numeric_leaf_gets_numpys_figures_for_each_feature():
    found = fl.Dataset.from_tensor_slices(TABLE).statistics()
    assert found.pop("name") is None
    for key, ours in found.items():
        values = TABLE[key].reshape(-1, *TABLE[key].shape[1:][-1:]).astype(float)
        for field in ("mean", "std", "min", "max"):
            expected = getattr(np, f"nan{field}")(values, 0)
            np.testing.assert_allclose(getattr(ours, field) * 1.0, expected, 1e-6)
            assert np.shape(getattr(ours, field)) == expected.shape
        np.testing.assert_allclose(ours.variance, np.nanvar(values, 0), 1e-12)
        assert np.array_equal(ours.missing, np.isnan(values).sum(0))
        assert np.array_equal(ours.count + ours.missing, np.full(values.shape[1:], len(values)))


@pytest.mark.parametrize(
    "stages",
    [
        ".batch(4)",
        ".batch(7).prefetch(1).map(lambda row: row)",
        ".batch(5, True).batch(2)",
        ".batch(4).unbatch()",
        ".batch(4).rebatch(6)",
        ".padded_batch(6)",
        ".bucket_by_sequence_length(lambda row: 1, [2], [4, 4])",
        ".window(4).flat_map(lambda row: fl.Dataset.zip(row).batch(4))",
        ".map(lambda row: row, vectorize=False).batch(4)",
        ".batch(4).map(lambda row: print(end='') or row)",
        ".with_options(fl.Options(block_bytes=100))",
        ".with_options(fl.Options(debug=True))",
    ],
)
def test_batches_and_blocks_change_no_bit(stages):
    rows = fl.Dataset.from_tensor_slices(TABLE)
    assert exact(eval(f"rows{stages}").statistics()) == exact(rows.statistics())


def test_a_map_may_take_the_batch_axis_away():
    means = fl.Dataset.from_tensor_slices(np.eye(4)).batch(2).map(lambda x: x.mean(0))
    assert means.statistics().mean.tolist() == [0.25] * 4


def test_a_large_offset_cancels_no_digits():
    found = fl.Dataset.range(300_000).map(lambda i: 1e15 + i % 3).statistics()
    assert (found.mean, found.variance) == (1e15 + 1, pytest.approx(2 / 3, rel=1e-12))
    assert fl.Dataset.from_tensor_slices([2**62 + 1, 3]).statistics().max == 2**62 + 1


def test_axis_picks_the_features():
    images = fl.Dataset.from_tensor_slices(TABLE["image"]).batch(8)
    np.testing.assert_allclose(images.statistics(axis=-3).mean, TABLE["image"].mean((0, 2, 3)))
    assert images.statistics(axis=None).mean == pytest.approx(TABLE["image"].mean())
    with pytest.raises(fl.InvalidArgumentError, match="from the end"):
        images.statistics(axis=1)


@pytest.mark.parametrize("stages", ["", ".ragged_batch(2)", ".ragged_batch(1)"])
def test_only_leaves_of_one_width_have_features(stages):
    def mean(rows):
        return plain(
            eval(f"rows{stages}", {"rows": fl.Dataset.from_sequence(rows)}).statistics().mean
        )

    assert mean([[1, 2], [3, 4], [5]]) == 3
    assert mean([[1, 2], [3, 4], [5, 6]]) == [3, 4]
    assert mean([np.ones((2, 3)), np.ones((1, 3)), np.ones((2, 3))][:: 1 + bool(stages)]) == [1] * 3


def test_none_and_nan_are_missing():
    rows = [(1, [1.0, None], np.nan, np.inf), (None, None, np.nan, 0.0), (3, [3.0, 4.0], np.nan, 1)]
    number, vector, nothing, endless = fl.Dataset.from_sequence(rows).statistics()
    assert (number.count, number.mean, number.missing) == (2, 2, 1)
    assert (vector.mean.tolist(), vector.missing.tolist()) == ([2, 4], [1, 2])
    assert (nothing.count, nothing.missing) == (0, 3)
    assert np.isnan([nothing.mean, nothing.variance, nothing.min]).all()
    assert endless.mean == np.inf


def test_its_figures_trace_and_key_a_cache():
    def normalised():
        rows = fl.Dataset.from_tensor_slices({"x": [1.0, 3.0]})
        found = rows.statistics()
        return rows.map(lambda row: (row["x"] - found["x"].mean) / found["x"].std, vectorize=True)

    assert plain(normalised()) == [-1, 1]
    assert normalised().fingerprint() == normalised().fingerprint()


@pytest.mark.parametrize("last", [[[4]], [[4, None]], [[4], []]])
def test_nested_lists_that_form_no_array_are_pooled(last):
    rows = fl.Dataset.from_sequence([[[0, 1]], [[2], [3, None]], last])
    found = rows.statistics()
    assert (found.count, found.mean, found.missing) == (5, 2, 1 + (None in last[0]))
    assert fl.Dataset.from_sequence([[{"a": 1}], [["a"], []]]).statistics() is None


def test_it_advances_no_epoch_and_leaves_nothing_running():
    rows, twin = (fl.Dataset.range(9).shuffle(seed=0).prefetch(1) for _ in range(2))
    rows.statistics()
    assert list(rows) == list(twin)
    with pytest.raises(ZeroDivisionError):
        rows.map(lambda x: 1 // int(x)).statistics()
    assert not our_threads()


def test_it_needs_some_elements_and_an_end():
    with pytest.raises(fl.InvalidArgumentError, match="no elements"):
        fl.Dataset.range(0).statistics()
    with pytest.raises(fl.InvalidArgumentError, match="repeat"):
        fl.Dataset.range(3).repeat().statistics()


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_it_agrees_with_keras():
    import keras

    layer = keras.layers.Normalization()
    layer.adapt(TABLE["image"].astype(np.float32))
    found = fl.Dataset.from_tensor_slices(TABLE["image"]).batch(8).statistics()
    for ours, theirs in [(found.mean, layer.mean), (found.variance, layer.variance)]:
        np.testing.assert_allclose(ours, np.ravel(keras.ops.convert_to_numpy(theirs)), 1e-4)
