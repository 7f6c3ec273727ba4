"""Records that are not objects, and values that no array holds."""

import json

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain


def lines(values):
    return "".join(json.dumps(value) + "\n" for value in values)


def called(function):
    calls = []
    return lambda row: calls.append(1) or function(row)


@pytest.mark.parametrize("spell", [lines, json.dumps])
@pytest.mark.parametrize(
    "values", [[1, 2], ["a,]", "b"], [[1, 2], [3]], [1, "a", None], [[{"a": 1}], [{"b": 2}, 3]]]
)
def test_plain_values_are_the_elements(values, spell, write):
    path = write(spell(values))
    assert [plain(x) for x in fl.JsonLinesDataset(path)] == values
    assert plain(fl.JsonLinesDataset(path)[1]) == values[1]
    assert_resumes(lambda: fl.JsonLinesDataset(path, buffer_size=1))


def test_a_shard_of_one_list_is_one_element(write):
    paths = [write("[1, 2]\n", "a.jsonl"), write("[3]\n[4]\n", "b.jsonl")]
    assert [x.tolist() for x in fl.JsonLinesDataset(paths)] == [[1, 2], [3], [4]]


def test_plain_values_are_declared_as_the_error_advises(write, monkeypatch):
    monkeypatch.setattr("feedline.formats.json.schema.INFERENCE_BYTES", 1)
    paths = [write("1\n", "a"), write("2.5\n", "b")]
    with pytest.raises(ValueError, match=r"column_types={'value': float}"):
        list(fl.JsonLinesDataset(paths))
    assert list(fl.JsonLinesDataset(paths, column_types={"value": float})) == [1, 2.5]


def test_text_with_a_line_of_json_by_chance_is_refused(write):
    with pytest.raises(ValueError, match="line 1: expected one JSON"):
        list(fl.JsonLinesDataset(write("Chapter\n1\nIt was dark.\n")))


@pytest.mark.parametrize("method", ["batch", "padded_batch", "ragged_batch"])
@pytest.mark.parametrize(
    "values",
    [[{"a": 1}, "x"], ["x", {"a": 1}], [{"a": 1}, {"b": 2}, 3], [2**70, 1], [[1], "x"], [1, "x"]],
)
def test_objects_are_batched_after_a_called_map(values, method, write):
    rows = fl.JsonLinesDataset(write(lines({"v": value, "n": 1} for value in values)))
    pairs = rows.map(called(lambda row: row)).map(called(lambda row: (row, 2)))
    (row, label), *_ = getattr(pairs, method)(2)
    assert (row["v"].dtype, row["v"].tolist()) == (object, values[:2])
    assert (row["n"].dtype, label.tolist()) == (np.int64, [2, 2])


def test_arrays_that_take_the_place_of_objects_are_batched_as_arrays(write):
    rows = fl.JsonLinesDataset(write(lines([{"v": [{"a": 1}]}, {"v": [{"a": 2}, {"a": 3}]}])))
    lists = rows.map(called(lambda row: {"v": [x["a"] for x in row["v"]]}))
    assert next(iter(lists.padded_batch(2)))["v"].tolist() == [[1, 0], [2, 3]]
    with pytest.raises(ValueError, match="Use padded_batch"):
        list(lists.map(called(lambda row: {"v": np.array(row["v"])})).batch(2))


def test_a_batch_of_objects_has_that_dtype_whatever_they_are(write):
    rows = fl.JsonLinesDataset(write(lines([{"v": 1}, {"v": "x"}])))
    assert [x["v"].dtype for x in rows.filter(called(bool)).batch(1)] == [object, object]


@pytest.mark.parametrize(
    "stage", [lambda x: x, lambda x: x.batch(2), lambda x: x.map(called(dict))]
)
def test_half_of_a_surrogate_pair_is_saved(stage, write, tmp_path):
    rows = stage(fl.JsonLinesDataset(write(lines([{"t": "cut \ud83d"}, {"t": "whole"}]))))
    rows.save(tmp_path / "saved")
    assert list(map(plain, fl.Dataset.load(tmp_path / "saved"))) == list(map(plain, rows))


@pytest.mark.parametrize("declared", [False, True])
def test_objects_pass_through_the_stages_that_copy(declared, write):
    values = [{"a": 1}, 2**70, {"a": 2}, "x"]
    rows = fl.JsonLinesDataset(write(lines({"v": value} for value in values)))
    rows = rows.map(called(dict), output_signature=rows.element_spec if declared else None)
    batches = rows.cache().shuffle(1).prefetch(1).batch(2)
    for _ in range(2):
        assert [x["v"].tolist() for x in batches] == [values[:2], values[2:]]
