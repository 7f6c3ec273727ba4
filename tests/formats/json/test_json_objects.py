"""Lists of objects and of structs, from every source that has them."""

import datetime
import json
import pickle

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

import feedline as fl
from feedline import Dataset
from feedline.formats.json import reader as json_lines
from feedline.formats.json import schema as json_schema
from tests.helpers import assert_resumes, outcomes, plain, stream

TURNS = [
    [{"role": "user", "text": "é", "box": [1, 2]}, {"role": "bot", "text": None, "box": None}],
    [],
    None,
    [None, {"role": "", "text": "x", "box": [3, None]}],
]
ROWS = [{"id": n, "turns": TURNS[n % 4]} for n in range(40)]
UNLIKE = [
    {"id": 0, "m": {"n": 1, "turns": [{"b": 1, "a": "x"}, {"a": [{"type": "image"}]}, 2.5]}},
    {"id": 1, "m": {"n": 2, "turns": [[{"a": 2**70, "b": 1.0, "day": "2024-01-31"}]]}},
    {"id": 2, "m": {"n": 3, "turns": "text"}},
]


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture(params=["json", "parquet", "arrow", "slices", "pandas", "saved"])
def dataset(request, write, tmp_path):
    columns = {key: [row[key] for row in ROWS] for key in ROWS[0]}
    pyarrow.parquet.write_table(pa.table(columns), tmp_path / "rows.parquet", row_group_size=7)
    if request.param == "saved":
        Dataset.from_arrow(pa.table(columns)).save(tmp_path / "saved")
    return {
        "json": lambda: fl.JsonLinesDataset(write(as_lines(ROWS))),
        "parquet": lambda: fl.ParquetDataset(tmp_path / "rows.parquet"),
        "arrow": lambda: Dataset.from_arrow(pa.table(columns)),
        "slices": lambda: Dataset.from_tensor_slices(columns),
        "pandas": lambda: Dataset.from_pandas(pytest.importorskip("pandas").DataFrame(columns)),
        "saved": lambda: Dataset.load(tmp_path / "saved"),
    }[request.param]()


def test_they_are_lists_of_dicts_and_batch_as_objects(dataset):
    assert repr([row["turns"] for row in dataset]) == repr(TURNS * 10)
    assert dataset.element_spec["turns"] == fl.TensorSpec((), object)
    for batches in (dataset.batch(4), dataset.padded_batch(4), dataset.ragged_batch(4)):
        for batch in batches:
            assert (batch["turns"].dtype, batch["turns"].tolist()) == (object, TURNS)


@pytest.mark.parametrize(
    "stages",
    [
        lambda ds: ds.shuffle(9, seed=0).batch(4).batch(2).unbatch().unbatch(),
        lambda ds: ds.filter(lambda row: row["id"] % 3 > 0).repeat(2).shard(2, 1).skip(3),
        lambda ds: ds.cache().repeat(2).shuffle(100, seed=1).prefetch(2),
        lambda ds: ds.window(3).flat_map(lambda window: Dataset.zip(window)),
        lambda ds: ds.concatenate(ds).enumerate().map(lambda n, row: row),
        lambda ds: ds.split([0.5, 0.5], seed=0, key=lambda row: row["id"])[0],
        lambda ds: ds.bucket_by_sequence_length(lambda row: row["id"], [9], [2, 3]).unbatch(),
        lambda ds: ds.batch(4).for_rank(1, 2).unbatch(),
        lambda ds: ds.flat_map(
            lambda row: Dataset.from_tensor_slices([row["id"]] * 2).map(lambda n: {**row, "id": n})
        ),
    ],
)
def test_they_stay_with_their_rows_through_any_stage(dataset, stages):
    numbers = stages(Dataset.from_tensor_slices({"id": np.arange(40)}))
    assert plain(stages(dataset)) == [ROWS[row["id"]] for row in numbers]


def test_changing_them_changes_no_later_pass(dataset):
    for each in (dataset, dataset.cache(), dataset.batch(1).cache().unbatch()):
        for row in each.repeat(3):
            assert row == ROWS[row["id"]]
            if row["turns"]:
                row["turns"][-1]["role"] = "changed"


def test_a_function_that_ignores_them_or_passes_them_on_traces(dataset):
    doubled = dataset.map(lambda row: {**row, "id": row["id"] * 2}, vectorize=True)
    assert list(doubled) == [{**row, "id": row["id"] * 2} for row in ROWS]
    batches = dataset.batch(40).map(lambda rows: (rows["id"] + 1, rows["turns"]), vectorize=True)
    assert plain(batches) == [(list(range(1, 41)), TURNS * 10)]


@pytest.mark.parametrize(
    "function",
    [
        lambda row: row["turns"] is None,
        lambda row: row["id"] + (0 if row["turns"] is None else 1),
        lambda row: [1] if row["turns"] is None else np.array([1]),
        lambda row: row["turns"] == [],
        lambda row: row["turns"] in (None, 1),
        lambda row: isinstance(row["turns"], list),
        lambda row: bool(row["turns"]),
        lambda row: f"{row['turns']}",
        lambda row: [row["turns"]],
        lambda row: row["turns"] if row["id"] > 5 else 0,
    ],
)
def test_a_function_that_looks_at_them_is_called(function):
    source = Dataset.from_arrow(pa.Table.from_pylist(ROWS))
    assert stream(source.map(function)) == stream(source.map(function, vectorize=False))
    with pytest.raises(fl.InvalidArgumentError, match="vectorize=True"):
        source.map(function, vectorize=True).element_spec  # noqa: B018


def test_a_test_of_two_objects_at_once_is_seen():
    source = Dataset.from_tensor_slices((["a", None, None], ["b", "b", None]))
    assert plain(source.map(lambda a, b: a is None and b is not None)) == [False, True, False]


def test_json_that_no_function_reads_is_not_parsed(write, monkeypatch):
    monkeypatch.setattr(json_lines, "values_at", None)
    nested = fl.JsonLinesDataset(write(as_lines(UNLIKE)))
    assert plain(nested.map(lambda row: row["m"]["n"])) == [1, 2, 3]


@pytest.mark.parametrize("chunk_bytes", [1, 1 << 20])
@pytest.mark.parametrize("step", [1, -1])
def test_json_objects_need_not_be_alike(step, chunk_bytes, write, monkeypatch):
    monkeypatch.setattr(json_schema, "_CHUNK_BYTES", chunk_bytes)
    path = write(as_lines(UNLIKE[::step]))
    found = [row["m"]["turns"] for row in fl.JsonLinesDataset(path)]
    assert repr(found) == repr([row["m"]["turns"] for row in UNLIKE[::step]])
    assert_resumes(lambda: fl.JsonLinesDataset(path, buffer_size=1))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"turns": [{"a": }]}', "expected one JSON object"),
        ('{"turns": [], "late": 1}', "the key 'late' is not in"),
        ("[{}]", "expected a JSON object"),
        ('{"turns":' + "[" * 99_999 + "]" * 99_999 + "}", "JSON object"),
    ],
    ids=range(4),
)
def test_a_bad_line_fails_alone(line, message, write, monkeypatch):
    monkeypatch.setattr(json_schema, "INFERENCE_BYTES", 1)
    paths = (
        write('{"turns": [{"a": 1}]}', "a"),
        write(f'{{}}\n{line}\n{{"turns": [{{"b": 2}}]}}', "b"),
    )
    _, lacking, error, last = outcomes(fl.JsonLinesDataset(paths))
    assert (lacking, last) == ({"turns": None}, {"turns": [{"b": 2}]})
    assert "line 2" in str(error)
    assert message in str(error)


def test_a_declared_type_holds_within_them(write):
    path = write('{"boxes": [{"area": 1}, {"crowd": true}]}')
    (row,) = fl.JsonLinesDataset(path, column_types={"boxes.area": float})
    assert repr(row["boxes"]) == "[{'area': 1.0, 'crowd': None}, {'area': None, 'crowd': True}]"


def test_structs_hold_python_s_values_at_any_depth():
    rows = [[[{"day": datetime.date(2024, 2, 29), "raw": b"\xff"}], None], None]
    assert list(Dataset.from_arrow(pa.array(rows))) == rows
    views = pa.array([[{"a": "x"}], []], pa.large_list(pa.struct({"a": pa.string_view()})))
    assert sorted(Dataset.from_arrow(views).global_shuffle(0), key=len) == [[], [{"a": "x"}]]
    assert list(pickle.loads(pickle.dumps(Dataset.from_arrow(views)))) == [[{"a": "x"}], []]
    late = pa.array([[{"at": 2**62}]], pa.list_(pa.struct({"at": pa.timestamp("s")})))
    with pytest.raises(fl.InvalidArgumentError, match="Python can't hold"):
        list(Dataset.from_arrow(late))


def test_slices_of_optional_text_and_of_dicts():
    names = Dataset.from_tensor_slices(["a", None, "b"])
    assert (list(names), plain(names.batch(3))) == (["a", None, "b"], [["a", None, "b"]])
    boxes = Dataset.from_tensor_slices([{"n": 1, "box": [1, 2]}, {"n": 2, "box": [3, 4]}])
    assert stream(boxes) == stream(
        Dataset.from_tensor_slices({"n": [1, 2], "box": [[1, 2], [3, 4]]})
    )
    assert list(Dataset.from_tensors({"turns": TURNS[0]})) == [{"turns": TURNS[0]}]


@pytest.mark.parametrize("batching", ["batch", "padded_batch"])
@pytest.mark.parametrize("is_called", [False, True])
def test_dicts_in_a_column_of_no_one_type_are_batched_as_objects(write, batching, is_called):
    values, calls = [{"a": 1}, {"a": 2}, "x", {"b": [1]}], []
    path = write("".join(json.dumps({"m": value, "v": [1]}) + "\n" for value in values))
    rows = fl.JsonLinesDataset(path)
    rows = rows.filter(lambda row: calls.append(row) is None) if is_called else rows
    assert [x["m"].tolist() for x in getattr(rows, batching)(2)] == [values[:2], values[2:]]
