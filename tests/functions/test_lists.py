"""feedline's functions treat a list from an earlier stage as the array that it forms."""

import numpy as np
import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import plain, stream

LINES = ["1 2", "3", "", "1 3 2"] * 100
WORDS = fl.Vocabulary(["1", "2", "3"])
OF_TEXT = {
    "vocabulary": lambda x: WORDS(x),
    "join": lambda x: fl.strings.join([x, x], "-"),
    "to_number": lambda x: fl.strings.to_number(x),
    "decode_csv": lambda x: fl.io.decode_csv(x, [0]),
}
OF_NUMBERS = {"one_hot": lambda x: fl.one_hot(x, 4), "decode": lambda x: WORDS.decode(x)}


def words(vectorize):
    return Dataset.from_tensor_slices(LINES).map(lambda line: line.split(), vectorize=vectorize)


def numbers(vectorize):
    return Dataset.range(400).map(lambda n: np.arange(n % 4).tolist(), vectorize=vectorize)


@pytest.mark.parametrize("vectorize", [True, False])
@pytest.mark.parametrize("name", [*OF_TEXT, *OF_NUMBERS])
def test_a_list_gives_what_its_array_gives(name, vectorize):
    lists, function = (words, OF_TEXT[name]) if name in OF_TEXT else (numbers, OF_NUMBERS[name])
    assert plain(lists(vectorize).map(function)) == [plain(function(x)) for x in lists(True)]


@pytest.mark.parametrize("lists", [words, numbers])
def test_an_empty_list_is_a_missing_feature_traced_or_not(lists):
    expected = [fl.io.serialize_example({"x": x.tolist()}) for x in lists(True)]
    for vectorize in (True, False):
        assert list(lists(vectorize).map(lambda x: fl.io.serialize_example({"x": x}))) == expected


def test_an_empty_list_is_no_records():
    features = {"x": fl.io.FixedLenFeature([], np.int64)}
    assert fl.io.parse_example([], features)["x"].shape == (0,)


@pytest.mark.parametrize("vectorize", [True, False])
@pytest.mark.parametrize("lists", [words, numbers])
def test_a_list_is_the_same_key_as_its_array(lists, vectorize):
    def members(dataset):
        part, _ = dataset.enumerate().split([0.5, 0.5], seed=3, key=lambda _, x: x)
        return stream(part.map(lambda n, _: n))

    assert members(lists(vectorize)) == members(Dataset.from_sequence(list(lists(True)))) != []
