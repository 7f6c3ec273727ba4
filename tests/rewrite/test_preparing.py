"""A function that reads what another stage changes sees each change, as in a plain loop."""

import types

import pytest

import feedline as fl
from tests.helpers import plain

LENGTH = 100


def test_a_map_sees_what_its_generator_has_just_set():
    settings = {"scale": 0}

    def generate():
        for number in range(LENGTH):
            settings["scale"] = number // 10
            yield number

    numbers = fl.Dataset.from_generator(generate, output_signature=fl.TensorSpec([], int))
    scaled = numbers.map(lambda x: x * settings["scale"]).batch(LENGTH)
    assert plain(scaled) == [[x * (x // 10) for x in range(LENGTH)]]


@pytest.mark.parametrize("size", [1, LENGTH])
def test_a_map_sees_what_a_later_map_did_with_the_element_before(size):
    last = types.SimpleNamespace(value=0)

    def remember(x):
        last.value = int(x)
        return x

    sums = fl.Dataset.range(LENGTH).map(lambda x: x + last.value).map(remember)
    assert plain(sums.batch(size).unbatch()) == [x * (x + 1) // 2 for x in range(LENGTH)]


def test_a_filter_sees_a_set_that_a_later_map_adds_to():
    seen = set()
    rests = fl.Dataset.range(LENGTH).map(lambda x: x % 7).filter(lambda x: x not in seen)
    assert plain(rests.map(lambda x: seen.add(int(x)) or x).batch(LENGTH)) == [list(range(7))]


def test_the_reason_is_explained_and_other_functions_stay_traced():
    settings, offset = {"scale": 1}, 3
    scaled = fl.Dataset.range(LENGTH).map(lambda x: x + offset).map(lambda x: x * settings["scale"])
    plan = str(scaled.map(lambda x: settings.update(scale=2) or x).explain())
    assert "it reads settings" in plan
    assert "vectorised" in plan
