import gzip
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import json_schema
from tests.helpers import assert_resumes, exact, outcomes, plain, stream

CLEAN = '{"id": 1, "tags": ["é"], "at": {"x": 1}}\n{"id": 2, "tags": [], "at": {"x": 2.5}}\n'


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
        (b'{"n": "two"}', "column_types"),
        (b'{"n": "\xff"}', "encoding="),
        (b'{"n":' + b"[" * 99_999 + b"]" * 99_999 + b"}", "JSON object"),
    ],
    ids=range(7),
)
def test_a_bad_line_fails_alone_and_says_why(line, message, write):
    path = write(b'{"n": 1}\n' + line + b'\n{"n": 3}\n')
    first, error, last = outcomes(fl.JsonLinesDataset(path))
    assert exact((first, last)) == exact(({"n": np.int64(1)}, {"n": np.int64(3)}))
    assert f"{path}, line 2" in str(error)
    assert message in str(error)
    assert_resumes(lambda: fl.JsonLinesDataset(path, buffer_size=1))


@pytest.mark.parametrize("text", ['[\n  {"a": 1},\n  {"a": 2}\n]', '{\n"a": 1\n}', '[{"a": 1}]'])
def test_plain_json_is_refused(text, write):
    with pytest.raises(ValueError, match=r"line 1: expected .*JSON object"):
        list(fl.JsonLinesDataset(write(text)))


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


def test_a_long_integer_is_never_rounded_in_silence(write):
    with pytest.raises(ValueError, match="would round 9007199254740993"):
        list(fl.JsonLinesDataset(write('{"n": 9007199254740993}\n{"n": 0.5}')))


@given(st.lists(st.sampled_from([*'{}[]":,\n 1.e-\\', '"a"', "null", '{"a":', "}\n"]), max_size=25))
def test_any_text_gives_rows_or_our_errors(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "fuzz").write_text('{"a": 1}\n' + "".join(pieces))
    results = list(outcomes(fl.JsonLinesDataset(path)))
    assert all(isinstance(result, dict | fl.Error) for result in results)
    assert len(results) == sum(bool(line.strip()) for line in path.read_text().splitlines())


def test_a_dataset_of_no_names_is_an_error_that_says_so():
    with pytest.raises(fl.InvalidArgumentError, match="at least one file"):
        list(fl.JsonLinesDataset(fl.Dataset.from_tensor_slices(["a.jsonl"]).take(0)))
