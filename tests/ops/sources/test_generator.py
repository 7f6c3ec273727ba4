import functools
import itertools
import types

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, exact, full_message, outcomes, plain, stream


def test_break_runs_the_generators_finally_and_the_next_loop_starts_afresh():
    closed = []

    def endless():
        try:
            yield from itertools.count()
        finally:
            closed.append(True)

    dataset = fl.Dataset.from_generator(endless)
    for number in dataset:
        if number == 1:
            break
    assert closed == [True]
    assert plain(dataset.take(2)) == [0, 1]


@pytest.mark.parametrize("spent", [lambda: (n for n in range(2)), lambda: iter([0, 1])])
def test_a_spent_generator_is_an_error_in_the_next_round_or_pass(spent):
    values = spent()
    dataset = fl.Dataset.from_generator(lambda: values)
    iterator = iter(dataset.repeat())
    assert [next(iterator), next(iterator)] == [0, 1]
    for later in (iterator, iter(dataset)):
        with pytest.raises(fl.FailedPreconditionError, match="already spent"):
            next(later)


HOLDERS = {
    "the generator": lambda held: lambda: held,
    "a wrapper": lambda held: lambda: (n for n in held),
    "a partial": lambda held: functools.partial(map, int, held),
    "an attribute": lambda held: lambda box=types.SimpleNamespace(rows=held): iter(box.rows),  # noqa: B008
}
LOOKS = {
    "spec": lambda x: x.element_spec,
    "twice": lambda x: (x.element_spec, x.map(str).element_spec),
    "batches": lambda x: x.shuffle(4, seed=0).batch(2).element_spec,
    "explain": lambda x: (x.explain(), repr(x)),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("look", LOOKS)
def test_a_look_at_the_spec_takes_nothing_from_a_generator_that_is_held(holder, look):
    dataset = fl.Dataset.from_generator(HOLDERS[holder](n for n in range(9)))
    LOOKS[look](dataset)
    assert plain(dataset) == list(range(9))


def test_a_generator_in_place_of_its_function_is_refused():
    with pytest.raises(TypeError, match="without calling it"):
        fl.Dataset.from_generator(n for n in range(3))


def test_a_counting_generator_resumes():
    assert_resumes(lambda: fl.Dataset.from_generator(range, args=[7]))


def test_an_error_comes_after_the_elements_before_it_and_ends_the_data():
    def fails():
        yield 1
        raise KeyError("gone")

    first, error = outcomes(fl.Dataset.from_generator(fails))
    assert first == 1
    assert type(error) is KeyError
    assert "from_generator(fails) at test_generator.py" in full_message(error)


def test_a_signature_casts_and_checks():
    rows = [[1, 2], [1, 2, 3], [0.5, 1], [4, 5]]
    dataset = fl.Dataset.from_generator(lambda: rows, output_signature=fl.TensorSpec([2], np.int32))
    first, too_long, fractional, last = outcomes(dataset)
    assert exact((first, last)) == exact((np.int32([1, 2]), np.int32([4, 5])))
    assert "shape=(2,)" in str(too_long)
    assert "int32 can hold" in str(fractional)


def test_types_and_shapes_declare_a_signature_too():
    dataset = fl.Dataset.from_generator(lambda: [(1, ["a"])], (np.float32, str), ((), (None,)))
    assert dataset.element_spec == (fl.TensorSpec((), np.float32), fl.TensorSpec([None], str))
    assert stream(dataset) == [exact((np.float32(1), np.array(["a"], object)))]


def test_without_a_signature_the_spec_claims_no_sizes():
    dataset = fl.Dataset.from_generator(lambda: [np.zeros((2, 3))]).batch(4, drop_remainder=True)
    assert dataset.element_spec == fl.TensorSpec([4, None, None], np.float64)


@pytest.mark.parametrize(
    ("value", "signature", "expected"),
    [
        ((1, 2), fl.TensorSpec([2], int), [1, 2]),
        (((1, 2), (3, 4)), fl.TensorSpec([None, 2], float), [[1.0, 2.0], [3.0, 4.0]]),
        ((("a", "b"), 3), (fl.TensorSpec([2], str), fl.TensorSpec([], int)), (["a", "b"], 3)),
        ({"box": (1, 2)}, {"box": fl.TensorSpec([2], np.float32)}, {"box": [1.0, 2.0]}),
    ],
)
def test_a_tuple_becomes_the_array_that_is_declared(value, signature, expected):
    dataset = fl.Dataset.from_generator(lambda: [value], output_signature=signature)
    assert plain(dataset) == [expected]


def test_a_tuple_is_no_scalar():
    dataset = fl.Dataset.from_generator(lambda: [(1, 2)], output_signature=fl.TensorSpec([], int))
    with pytest.raises(fl.InvalidArgumentError, match=r"as declared, but got .*\(2,\)"):
        list(dataset)
