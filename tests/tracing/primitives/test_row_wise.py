import numpy as np
import pytest

import feedline as fl

TABLE = np.arange(100) * 2
WORDS = fl.Vocabulary([1, 2], oov_buckets=3)
BATCHES = fl.Dataset.from_tensor_slices(np.arange(64).reshape(4, 4, 4)).batch(4, True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x / 255 - np.arange(4), {"same": x}),
        lambda x: x.astype(np.float32).transpose(0, 2, 1)[:, ::-1, 0],
        lambda x: x - x.mean(axis=(1, 2), keepdims=True),
        lambda x: x.reshape(-1, 16).max(-1),
        lambda x: x.reshape(len(x), -1),
        lambda x: np.concatenate([TABLE[x], x[:, [0, 2]]], axis=1),
        lambda x: np.stack([x, np.where(x > 9, x, 0)], -1),
        lambda x: fl.one_hot(WORDS(x), 5),
    ],
)
def test_a_function_of_each_row_gives_a_part_of_a_batch_its_part(function):
    assert BATCHES.map(function)._node.is_row_by_row
    own, whole = (
        BATCHES.map(function).for_rank(1, 2).with_options(fl.Options(optimize=x))
        for x in (True, False)
    )
    np.testing.assert_equal(list(own), list(whole))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x - x.mean(),
        lambda x: x - x.mean(axis=0),
        lambda x: x / len(x),
        lambda x: x + x[:, 0, 0],
        lambda x: x + np.arange(4)[:, None, None],
        lambda x: x[::-1],
        lambda x: x[:100],
        lambda x: x[[1, 0, 3, 2]],
        lambda x: x.T,
        lambda x: np.flip(x),
        lambda x: np.roll(x, 3, axis=0),
        lambda x: np.cumsum(x, axis=0),
        lambda x: x.reshape(-1, 4),
        lambda x: x.reshape(4, -1),
        lambda x: x.reshape(-1, len(x)),
        lambda x: np.concatenate([x, x]),
        lambda x: (x, TABLE[:4]),
        lambda x: (x, np.full(4, len(x))),
        lambda x: x + fl.random.uniform([], seed=0),
        lambda x: x if x.sum() > 9 else -x,
        lambda x: print(end="") or x,
    ],
)
def test_any_other_needs_the_whole_batch(function):
    assert not BATCHES.map(function)._node.is_row_by_row


def test_a_batch_of_records_is_parsed_row_by_row():
    records = fl.Dataset.from_tensor_slices([fl.io.serialize_example({"x": [n]}) for n in range(4)])
    features = {"x": fl.io.VarLenFeature(np.int64)}
    own = records.batch(4).map(lambda x: fl.io.parse_example(x, features)).for_rank(1, 2)
    assert "only for the rows" in own.explain()
    assert own.get_single_element()["x"].to_list() == [[2], [3]]
