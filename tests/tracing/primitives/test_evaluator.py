"""Running programs on blocks."""

import functools

import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, stream

TABLE = np.arange(12.0).reshape(4, 3)


def test_rounding_does_not_depend_on_the_block_size():
    rows = np.random.default_rng(0).standard_normal((300, 32), np.float32)
    dataset = fl.Dataset.from_tensor_slices(rows).filter(lambda x: x[0] > -1)
    dataset = dataset.map(lambda x: (x - x.mean()) / x.std() + np.exp(x))
    results = [stream(dataset.with_options(fl.Options(block_bytes=n))) for n in (1, 999, 1 << 20)]
    assert results[0] == results[1] == results[2]


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row["city"] == "Łódź",
        lambda row: (row["city"] < "M") & (row["n"] > 1),
        lambda row: row["city"] != row["other"],
        lambda row: (row["city"] == "Oslo") + (row["other"] == "Oslo"),
        lambda row: -(row["city"] == "Oslo") * row["n"],
        lambda row: {**row, "n": row["n"] * (row["city"] >= "")},
    ],
)
def test_text_compares_as_pythons_does_in_arrays_and_in_files(function, write):
    table = {"city": ["Oslo", "Łódź", "", "Lima"], "other": ["Oslo", "a", "b", "c"], "n": range(4)}
    lines = [",".join(map(str, row)) for row in [table, *zip(*table.values(), strict=True)]]
    for source in (fl.Dataset.from_tensor_slices(table), fl.CsvDataset(write("\n".join(lines)))):
        traced, called = (source.map(function, vectorize=flag) for flag in (True, False))
        assert stream(traced) == stream(called)


def test_an_element_that_fails_after_work_in_place_is_computed_afresh():
    def function(x, i):
        return (x + 1) * TABLE[i, 0]

    source = fl.Dataset.from_tensor_slices((np.arange(9.0), [1, 1, 1, 9, 1, 1, 1, 1, 1]))
    kept = source.filter(lambda x, i: x > 0)
    assert stream(kept.map(function)) == stream(kept.map(function, vectorize=False))


def test_numpys_error_settings_pick_out_the_element():
    dataset = fl.Dataset.range(-20, 20).map(functools.partial(np.divide, 1.0)).prefetch()
    with np.errstate(divide="raise"):
        failed = [isinstance(outcome, FloatingPointError) for outcome in outcomes(dataset)]
    assert np.flatnonzero(failed).tolist() == [20]


def test_what_only_python_can_compute_is_left_to_it():
    numbers = fl.Dataset.from_tensor_slices([4, -4, 2**40])
    for function in (lambda x: float(x) ** 0.5 if x else 0, lambda x: int(x) ** 3 % 7):
        assert stream(numbers.map(function, vectorize=True)) == stream(
            numbers.map(function, vectorize=False)
        )


@pytest.mark.parametrize("options", [{}, {"debug": True}])
def test_branches_give_their_common_type_however_the_function_is_run(options):
    values = np.float32([-1, 2])
    for source in (
        fl.Dataset.from_tensor_slices(values),
        fl.Dataset.from_generator(lambda: values, output_signature=fl.TensorSpec((), "float32")),
    ):
        clipped = source.map(lambda x: max(x, 0)).with_options(fl.Options(**options))
        assert stream(clipped) == stream(np.float32([0, 2]))


def test_a_guarded_branch_never_sees_what_it_guards_against():
    numbers = fl.Dataset.range(-50, 50)
    with np.errstate(all="raise"):
        logs = numbers.map(lambda x: np.log(x) if x > 0 else 0.0)
        (block,) = logs._node.analysis.evaluator(
            numbers._node.gatherer(None)(np.arange(100))
        ).columns
    assert block[51:].tolist() == np.log(np.arange(1, 50)).tolist()
