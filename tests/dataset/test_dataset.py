import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, full_message, plain

NUMBERS = fl.Dataset.range(5)
UNKNOWN = NUMBERS.filter(lambda x: x > 0)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (UNKNOWN.batch(2), r"after filter\(<lambda>\) at test_dataset.py:\d+ is unknown"),
        (NUMBERS.repeat().batch(2), r"repeat\(count=-1\) at test_dataset.py:\d+ makes it infinite"),
    ],
)
def test_len_names_the_stage_that_prevents_it(dataset, cause):
    with pytest.raises(TypeError, match=cause):
        len(dataset)


def test_list_and_truth_need_no_length():
    assert UNKNOWN
    assert list(UNKNOWN) == [1, 2, 3, 4]


def test_zip_takes_any_nest():
    zipped = fl.Dataset.zip(datasets={"a": NUMBERS, "b": (UNKNOWN, NUMBERS.batch(2))})
    assert plain(zipped.take(1)) == [{"a": 0, "b": (1, [0, 1])}]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fl.Dataset.zip([NUMBERS, NUMBERS]), "Use a tuple"),
        (lambda: list(NUMBERS.flat_map(lambda x: [x, x])), "from_tensor_slices"),
        (lambda: fl.Dataset.zip(NUMBERS, 3), "expected a Dataset, but got a int"),
        (lambda: NUMBERS.concatenate(NUMBERS.map(lambda x: x / 2)), "int64.*float64"),
        (lambda: NUMBERS.shard(2, 2), "index must be below num_shards"),
        (lambda: NUMBERS.shard(0, 0), "num_shards must be at least 1"),
        (lambda: NUMBERS.map(3), "must be callable"),
        (lambda: NUMBERS.skip(10**30), "must fit in 64 bits"),
        (lambda: NUMBERS.take(1.5), "must be an integer"),
        (lambda: NUMBERS.prefetch(-2), "at least 0"),
        (lambda: NUMBERS.apply(lambda dataset: None), "expected a Dataset"),
        (lambda: fl.Options(external_state="never"), "must be one of"),
    ],
)
def test_bad_arguments_are_refused_when_the_stage_is_built(build, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        build()


def test_concatenate_covers_both_shapes():
    joined = fl.Dataset.from_tensors([1]).concatenate(fl.Dataset.from_tensors([1, 2]))
    assert joined.element_spec == fl.TensorSpec([None], np.int64)


def test_a_thousand_concatenations_do_not_nest():
    dataset = NUMBERS
    for _ in range(1_000):
        dataset = dataset.concatenate(NUMBERS)
    assert sum(dataset) == 10_010


def test_reduce_gives_state_and_whole_element_and_spares_the_callers_array():
    def add(state, element):
        state["total"] += element[0] * element[1]
        return state

    start = {"total": np.zeros(1)}
    assert plain(fl.Dataset.zip(NUMBERS, NUMBERS).reduce(start, add)) == {"total": [30]}
    assert start["total"] == 0


def test_reduce_works_with_no_state_and_with_no_elements():
    assert NUMBERS.reduce((), lambda state, x: state) == ()
    assert exact(NUMBERS.take(0).reduce(1, max)) == exact(np.int64(1))


def test_an_error_in_reduce_names_the_element():
    with pytest.raises(ZeroDivisionError) as caught:
        NUMBERS.reduce(0, lambda state, x: 1 // int(x - 3))
    assert "on element 3" in full_message(caught.value)


def test_later_options_override_earlier_ones_and_are_copied():
    options = fl.Options(debug=True, block_bytes=8)
    dataset = NUMBERS.with_options(options).with_options(fl.Options(debug=False))
    options.block_bytes = 16
    assert dataset.options() == fl.Options(debug=False, block_bytes=8)


def test_a_pipeline_over_arrays_imports_only_numpy():
    script = (
        "import sys, feedline as fl\n"
        "list(fl.Dataset.range(9).map(lambda x: x + 1).shuffle(3).batch(2).prefetch())\n"
        "print(*{'pyarrow', 'tqdm', 'pandas'} & sys.modules.keys(), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b""


def test_count_reads_if_it_must():
    assert (NUMBERS.count(), UNKNOWN.count()) == (5, 4)
    with pytest.raises(ValueError, match="infinite"):
        NUMBERS.repeat().count()


@pytest.mark.parametrize(("length", "found"), [(0, "none"), (2, "more")])
def test_get_single_element_wants_exactly_one(length, found):
    with pytest.raises(ValueError, match=found):
        NUMBERS.take(length).get_single_element()


def test_output_types_and_shapes_describe_an_iterator():
    pairs = NUMBERS.batch(2).enumerate()
    assert (pairs.output_types, pairs.output_shapes) == ((np.int64, np.int64), ((), (None,)))
    assert fl.Iterator.from_structure(pairs.output_types, pairs.output_shapes).make_initializer(
        pairs
    )


def test_a_notebook_shows_spec_and_plan_and_keeps_names_as_text():
    page = (
        fl.Dataset.from_tensor_slices({"<b>": [1]}).map(lambda row: row, name="<i>")._repr_html_()
    )
    assert all(part in page for part in ("&lt;b&gt;", "&lt;i&gt;", "int64", "vectorised"))
    assert "<i>" not in page


def test_showing_a_dataset_runs_no_function_and_raises_nothing():
    calls = []
    assert "first element" in fl.Dataset.range(3).map(calls.append)._repr_html_()
    assert "batch axis" in fl.Dataset.range(3).unbatch()._repr_html_()
    assert calls == []


@pytest.mark.parametrize("nest", [lambda x: (x, x), lambda x: {"a": x, "b": x}])
def test_shuffled_batches_zipped_with_themselves_are_equal(nest):
    batches = fl.Dataset.range(1, 100).shuffle(100).batch(25)
    pairs = [tuple(x.values()) if isinstance(x, dict) else x for x in fl.Dataset.zip(nest(batches))]
    assert [len(a) for a, _ in pairs] == [25, 25, 25, 24]
    assert all(np.array_equal(a, b) for a, b in pairs)
