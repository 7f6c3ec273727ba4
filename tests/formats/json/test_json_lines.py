import datetime
import gzip
import json
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import inference
from feedline.formats.json import schema as json_schema
from tests.helpers import assert_resumes, exact, outcomes, plain, stream
from tests.searches import scaled

CLEAN = '{"id": 1, "tags": ["é"], "at": {"x": 1}}\n{"id": 2, "tags": [], "at": {"x": 2.5}}\n'


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_lists_become_arrays_and_objects_dicts(write):
    first, _ = dataset = fl.JsonLinesDataset(write(CLEAN))
    expected = {"id": np.int64(1), "tags": np.array(["é"], object), "at": {"x": np.float64(1)}}
    assert exact(first) == exact(expected)
    assert next(iter(dataset.batch(2)))["tags"].to_list() == [["é"], []]


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        f"\n  \n{CLEAN}".replace("}\n{", "} \n\n {").rstrip().encode(),
        gzip.compress(CLEAN.encode(), mtime=0),
    ],
)
def test_a_file_as_people_save_it_reads_as_a_clean_one(data, write):
    assert stream(fl.JsonLinesDataset(write(data, "b"))) == stream(
        fl.JsonLinesDataset(write(CLEAN))
    )


def test_what_python_writes_for_nan_and_infinity_is_read(write):
    rows = [{"x": np.nan, "s": '"NaN', "v": [1.0, -np.inf]}, {"x": 2.0, "s": "", "v": [np.inf]}]
    assert repr(plain(fl.JsonLinesDataset(write("\n".join(map(json.dumps, rows)))))) == repr(rows)


def test_keys_that_a_line_lacks_are_gaps_and_dates_stay_text(write):
    rows = plain(fl.JsonLinesDataset(write('{"n": 1}\n{"day": "2024-01-31", "n": null}')))
    assert repr(rows) == repr([{"n": 1.0, "day": ""}, {"n": np.nan, "day": "2024-01-31"}])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"n": 2', "expected one JSON object"),
        (b'{"n": 2} {"n": 3}', "expected one JSON object"),
        (b"[1]", "expected a JSON object"),
        (b"null", "expected a JSON object"),
        (b'{"n": "\xff"}', "encoding="),
        (b'{"n":' + b"[" * 99_999 + b"]" * 99_999 + b"}", "JSON object"),
    ],
    ids=range(6),
)
def test_a_bad_line_fails_alone_and_says_why(line, message, write):
    path = write(b'{"n": 1}\n' + line + b'\n{"n": 3}\n')
    first, error, last = outcomes(fl.JsonLinesDataset(path))
    assert exact((first, last)) == exact(({"n": np.int64(1)}, {"n": np.int64(3)}))
    assert f"{path}, line 2" in str(error)
    assert message in str(error)
    assert_resumes(lambda: fl.JsonLinesDataset(path, buffer_size=1))


@pytest.mark.parametrize(
    ("line", "mend", "value"),
    [
        ('{"n": 1.5}', {"n": float}, 1.5),
        ('{"n": 2, "m": 1}', {"m": float}, 2),
        ('{"n": 18446744073709551615}', {"n": "uint64"}, 2**64 - 1),
    ],
)
def test_a_line_beyond_the_sample_never_changes_a_type(line, mend, value, write, monkeypatch):
    monkeypatch.setattr(json_schema, "INFERENCE_BYTES", 1)
    paths = write('{"n": 1}', "a"), write(line, "b")
    assert "column_types" in str(list(outcomes(fl.JsonLinesDataset(paths)))[1])
    assert plain(fl.JsonLinesDataset(paths, column_types=mend))[1]["n"] == value


@pytest.mark.parametrize(
    "values",
    [
        ["Oslo", 1984],
        [True, 2],
        [2**53 + 1, 0.5],
        [2**53 + 1, None],
        [2**70, 1],
        [2**63, -1],
        [[0, 1, "PER"], []],
        [[1], 2],
        [{"a": 1}, "text", None, [1]],
        [["cut \ud83d"], []],
        [{"\ud83d": 1}, {}],
    ],
    ids=ascii,
)
@pytest.mark.parametrize("repeats", [1, 100])
def test_a_column_with_no_one_type_holds_python_s_objects(values, repeats, write):
    values = [value for value in values for _ in range(repeats)]
    dataset = fl.JsonLinesDataset(write(as_lines({"n": 1, "a": value} for value in values)))
    assert dataset.element_spec["a"] == fl.TensorSpec((), object)
    assert repr([row["a"] for row in dataset]) == repr(values)
    assert repr(next(iter(dataset.batch(1000)))["a"].tolist()) == repr(values)
    assert repr([row["a"] for row in dataset.shuffle(1).map(lambda row: row)]) == repr(values)


def test_what_only_python_parses_keeps_its_column_s_type(write):
    lines = [
        '{"t": "cut \\ud83d", "x": 1e999}',
        '{"t": "a", "t": "b", "x": -0}',
        '\ufeff{"\\u0074": ""}',
    ]
    dataset = fl.JsonLinesDataset(write("\n".join(lines)))
    assert dataset.element_spec == {"t": fl.TensorSpec((), str), "x": fl.TensorSpec((), float)}
    (batch,) = plain(dataset.batch(3))
    assert repr(batch) == repr({"t": ["cut \ud83d", "b", ""], "x": [np.inf, 0.0, np.nan]})
    deep = json.loads('{"a":' * 300 + "1" + "}" * 300)
    assert list(fl.JsonLinesDataset(write(json.dumps(deep), "deep"))) == [deep]


@pytest.mark.parametrize(
    ("values", "kind", "right"),
    [
        (["Oslo", 1984, True, [1]], str, ["Oslo", "1984", "true", "[1]"]),
        ([1, 2], str, ["1", "2"]),
        ([1.5, "-0.25", 2], "float32", [1.5, -0.25, 2]),
        ([1.0, "2", 3], int, [1, 2, 3]),
        ([[0, "PER"], []], str, [["0", "PER"], []]),
        ([True, "false", 1], bool, [True, False, True]),
        (["2024-01-31"], "M8[D]", [datetime.date(2024, 1, 31)]),
        ([{"b": 1}, {"c": 2}], object, [{"b": 1}, {"c": 2}]),
    ],
)
def test_a_declared_type_converts_the_values(values, kind, right, write):
    path = write(as_lines({"a": value} for value in values))
    assert [row["a"] for row in plain(fl.JsonLinesDataset(path, column_types={"a": kind}))] == right


@pytest.mark.parametrize("columns", [None, ["a"]])
@pytest.mark.parametrize(
    ("first", "later"),
    [
        (1, "x"),
        (1, 1.5),
        (1, 2**63),
        (1, 2**70),
        (0.5, 2**53 + 1),
        ("x", 1),
        (None, "x"),
        (None, {"b": 1}),
        ([], ["x"]),
        ([1], [1.5]),
        ([1], 1),
        (["x"], ["\ud83d"]),
        ({"b": 1}, 1),
        ({"b": 1}, {"b": 1, "c": "new"}),
        ({"b": 1}, {"b": 1, "c": [1]}),
        ({"b": [{"c": 1}]}, "x"),
    ],
    ids=ascii,
)
def test_the_advice_for_a_line_beyond_the_sample_reads_it(
    first, later, columns, write, monkeypatch
):
    monkeypatch.setattr(json_schema, "INFERENCE_BYTES", 1)
    paths = [write(json.dumps({"a": x, "z": 0}), f"{i}") for i, x in enumerate((first, later))]
    _, error = outcomes(fl.JsonLinesDataset(paths, columns=columns))
    advice = eval(re.search(r"column_types=(\{.*?\})", str(error))[1])
    assert plain(fl.JsonLinesDataset(paths, columns=columns, column_types=advice))[1]["a"] == later


def test_a_nested_key_is_kept_beside_a_mixed_column_that_is_not_read(write):
    rows = [{"m": {"a": 1}, "s": []}] * 100 + [{"m": {"a": 2, "b": "x"}, "s": [0, "X"]}]
    assert plain(fl.JsonLinesDataset(write(as_lines(rows)), columns=["m"]))[-1] == {
        "m": rows[-1]["m"]
    }


def test_thousands_of_rare_keys_are_objects_or_a_refusal(write):
    rows = [{"id": n, f"k{n}": n} for n in range(2500)]
    nested = fl.JsonLinesDataset(write(as_lines({"m": row} for row in rows), "nested"))
    assert [row["m"] for row in nested] == rows
    with pytest.raises(fl.InvalidArgumentError, match=r"more than 2000 different keys.*columns="):
        list(fl.JsonLinesDataset(path := write(as_lines(rows))))
    last = plain(fl.JsonLinesDataset(path, columns=["id", "k2499"]))[-1]
    assert last == rows[-1]
    wide = dict.fromkeys(map(str, range(2100)), 1)
    assert list(fl.JsonLinesDataset(write(json.dumps(wide), "wide"))) == [wide]


def test_the_advice_for_lines_that_are_no_objects_reads_them(write):
    rows = [{"role": "user"}, [{"role": "bot"}]]
    with pytest.raises(ValueError, match=re.escape("TextLineDataset(path).map(json.loads)")):
        list(fl.JsonLinesDataset(path := write(as_lines(rows))))
    assert list(fl.TextLineDataset(path).map(json.loads)) == rows


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def holds(found, value):
    """Whether an element has a value, where `None` may have become any kind of gap."""
    if isinstance(found, dict):
        value = value or {}
        return found.keys() >= value.keys() and all(holds(found[x], value.get(x)) for x in found)
    if value is None:
        return found != found or found in (None, "", [])
    if isinstance(value, list):
        return len(found) == len(value) and all(map(holds, found, value))
    return found == value


@settings(max_examples=scaled(40))
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_any_values_are_read_unchanged(tmp_path_factory, values):
    values = values[:1] * 65 + values  # Arrow checks the lines after the first 64.
    (path := tmp_path_factory.getbasetemp() / "any").write_text(
        as_lines({"v": x, "n": 1} for x in values)
    )
    found = [row["v"] for row in plain(fl.JsonLinesDataset(path))]
    assert holds(found, values)


@given(st.lists(st.sampled_from([*'{}[]":,\n 1.e-\\', '"a"', "null", '{"a":', "}\n"]), max_size=25))
def test_any_text_gives_rows_or_our_errors(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzz").write_text('{"a": 1}\n' + "".join(pieces))
    results = list(outcomes(fl.JsonLinesDataset(path)))
    assert all(isinstance(result, dict | fl.Error) for result in results)
    assert len(results) == sum(bool(line.strip()) for line in path.read_text().splitlines())


def test_a_dataset_of_no_names_is_an_error_that_says_so():
    with pytest.raises(fl.InvalidArgumentError, match="at least one file"):
        list(fl.JsonLinesDataset(fl.Dataset.from_tensor_slices(["a.jsonl"]).take(0)))


def test_no_line_is_missed_where_inference_goes_on_in_larger_chunks(write, monkeypatch):
    monkeypatch.setattr(inference, "_COLUMNS_IN_A_BLOCK", 1)
    monkeypatch.setattr(json_schema, "_CHUNK_BYTES", 16)
    keys = [f"k{n}" for n in range(30)]
    assert list(fl.JsonLinesDataset(write(as_lines({key: 1} for key in keys))).element_spec) == keys
