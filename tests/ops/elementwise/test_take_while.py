import itertools

import pytest

import feedline as fl
from tests.helpers import plain


def test_it_starts_afresh_under_repeat_and_works_through_apply():
    numbers = fl.Dataset.range(10)
    assert plain(numbers.take_while(lambda x: x < 2).repeat(5)) == [0, 1] * 5
    assert plain(numbers.apply(fl.experimental.take_while(lambda x: x < 2))) == [0, 1]


def test_the_predicate_is_called_no_further():
    calls = []
    list(fl.Dataset.range(10).take_while(lambda x: calls.append(x) or x != 2).batch(8))
    assert calls == [0, 1, 2]


def test_it_works_on_booleans_text_and_batches():
    slices = fl.Dataset.from_tensor_slices
    assert plain(slices([True, False, True]).take_while(lambda x: x)) == [True]
    assert plain(slices(["a", "stop", "b"]).take_while(lambda x: x != "stop")) == ["a"]
    batches = fl.Dataset.counter().batch(3).take_while(lambda batch: batch.max() < 7)
    assert plain(batches.flat_map(slices)) == list(range(6))


def test_with_a_stateful_predicate_it_cannot_be_saved():
    budget = itertools.count()
    with pytest.raises(fl.CheckpointError, match="take_while"):
        iter(fl.Dataset.range(9).take_while(lambda x: next(budget) < 3)).state_dict()
