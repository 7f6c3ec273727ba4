import traceback

import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, full_message, outcomes, plain, stream

TABLE = np.arange(5) * 10


def look_up(x):
    return TABLE[x]


@pytest.mark.parametrize("vectorize", [True, False])
def test_an_error_keeps_its_type_and_traceback_and_names_stage_and_element(vectorize):
    source = fl.Dataset.from_tensor_slices([0, 1, 77, 3])
    results = list(outcomes(source.map(look_up, name="prices", vectorize=vectorize)))
    error = results.pop(2)
    assert results == [0, 10, 30]
    assert type(error) is IndexError
    assert traceback.extract_tb(error.__traceback__)[-1].line == "return TABLE[x]"
    assert 'map(look_up) "prices" at test_map.py:' in full_message(error)
    assert "on element 2: 77" in full_message(error)


def test_an_error_keeps_its_elements_number_through_a_shuffle():
    dataset = fl.Dataset.from_tensor_slices([0, 1, 77, 3]).map(look_up).shuffle()
    (error,) = [outcome for outcome in outcomes(dataset) if isinstance(outcome, Exception)]
    assert "on element 2: 77" in full_message(error)


def test_stop_iteration_from_a_function_does_not_end_the_loop_in_silence():
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(fl.Dataset.range(3).map(lambda x: next(iter(()))))


def test_a_plain_tuple_is_spread_and_a_list_is_an_array():
    lines = fl.Dataset.from_tensor_slices((["a b", "c"], [1, 2]))
    assert plain(lines.map(lambda line, n: line).map(str.split)) == [["a", "b"], ["c"]]


def test_a_traced_spec_is_exact_and_a_sampled_one_has_no_sizes():
    rows = fl.Dataset.from_tensor_slices(np.zeros((2, 3), np.uint8))
    assert rows.map(lambda x: x / 255).element_spec == fl.TensorSpec([3], np.float64)
    assert rows.map(lambda x: np.unique(x)).element_spec == fl.TensorSpec([None], np.uint8)


@pytest.mark.parametrize("vectorize", [True, False])
def test_a_declared_signature_casts_and_checks(vectorize):
    spec = fl.TensorSpec((), np.uint8)
    dataset = fl.Dataset.range(3).map(lambda x: x * 200, output_signature=spec, vectorize=vectorize)
    assert stream(dataset) == [*map(exact, np.uint8([0, 200])), ("error", "InvalidArgumentError")]


def test_vectorize_true_raises_with_the_reason():
    with pytest.raises(ValueError, match=r"vectorize=True, but it uses print \(test_map.py"):
        fl.Dataset.range(3).map(lambda x: print(x), vectorize=True)


def test_building_and_printing_call_nothing():
    calls = []
    dataset = fl.Dataset.range(3).map(lambda x: calls.append(x) or x).batch(2)
    repr(dataset), dataset.explain(), len(dataset), dataset.concatenate(dataset)
    assert calls == []


def test_debug_calls_the_function_itself():
    dataset = fl.Dataset.range(3).map(look_up).prefetch().with_options(fl.Options(debug=True))
    assert dataset.explain().endswith("debug=True")
    assert plain(dataset) == [0, 10, 20]


def test_a_function_after_a_generator_is_traced_on_what_comes_and_copes_with_a_change():
    values = [*range(40), *[0.5] * 20, "a"]
    dataset = fl.Dataset.from_generator(lambda: values).map(lambda x: x * 2).batch(20)
    assert plain(dataset) == [list(range(0, 40, 2)), list(range(40, 80, 2)), [1.0] * 20, ["aa"]]


def test_a_method_of_an_object_leaf_is_called_only_on_demand():
    class Lazy:
        loads = 0

        def load(self):
            Lazy.loads += 1
            return 0

    things = fl.Dataset.from_tensor_slices([Lazy() for _ in range(30)])
    next(iter(things.map(lambda thing: thing.load())))
    assert Lazy.loads == 1


def test_a_later_pass_traces_again_only_if_something_may_have_changed():
    table, scale = np.ones(1), 2

    def traced(dataset):
        return iter(dataset).run.plan.rewritten.analysis.evaluator

    fixed = fl.Dataset.range(1, 2).map(lambda x: np.abs(x) * scale)
    changing = fl.Dataset.range(1, 2).map(lambda x: x * table[0])
    assert traced(fixed) is traced(fixed)
    assert list(changing) == [1]
    table[0], scale = 5, 3
    assert (list(fixed), list(changing)) == ([3], [5])
