import gzip
import json

import pytest

import feedline as fl
from feedline.formats.json import arrays as json_arrays
from tests.helpers import assert_resumes, outcomes, plain

ROWS = [{"n": n, "t": ['],{"', "\\", '\\"', "é\n"][n % 4], "v": [{"a": [n]}]} for n in range(12)]
FILES = {
    "one_line": json.dumps(ROWS).encode(),
    "indented": json.dumps(ROWS, indent=2, ensure_ascii=False).encode() + b"\n\n",
    "windows": (" " + json.dumps(ROWS, indent=1)).replace("\n", "\r\n").encode("utf-8-sig"),
    "gzip": gzip.compress(json.dumps(ROWS).encode(), mtime=0),
    "jq": "\n".join(json.dumps(row, indent=2) for row in ROWS).encode(),
}


@pytest.mark.parametrize("size", [1, 100, None])
@pytest.mark.parametrize("kind", FILES)
def test_an_array_or_indented_objects_read_as_lines_do(kind, size, write):
    assert plain(fl.JsonLinesDataset(write(FILES[kind], "a.jsonl"), buffer_size=size)) == ROWS


@pytest.mark.parametrize("kind", ["one_line", "jq"])
def test_they_resume_and_have_lanes(kind, write):
    path = write(FILES[kind])
    assert_resumes(lambda: fl.JsonLinesDataset(path, buffer_size=100))
    for rank in range(3):
        own = fl.JsonLinesDataset(path).lanes(3).batch(3).for_rank(rank, 3, remainder="uneven")
        assert 3 <= sum(len(batch["n"]) for batch in own) <= 5
    assert sorted(row["n"] for row in fl.JsonLinesDataset(path).lanes(3)) == list(range(12))


@pytest.mark.parametrize("kind", ["one_line", "windows", "indented", "jq"])
def test_they_have_random_access(kind, write):
    dataset, order = fl.JsonLinesDataset(write(FILES[kind])), fl.Dataset.range(12).global_shuffle(0)
    assert plain(dataset.global_shuffle(0)) == [ROWS[n] for n in order]


def test_arrays_mix_with_lines_and_may_be_empty(write):
    paths = write("[ ]", "a"), write('[{"n": 1}]', "b"), write('{"n": 2}', "c")
    assert list(fl.JsonLinesDataset(paths)) == [{"n": 1}, {"n": 2}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"n": 1}, {"n": 2', "record 1 at offset 10: the file ends before"),
        ('[{"n": 1},', "the file ends before"),
        ('[{"n": 1}, 2]', "record 1 at offset 10: expected a JSON object, but got 2"),
        ('[{"n": 1}, {"n" 2}]', "record 1 at offset 10: expected a JSON object"),
        ('[{"n": 1}] [{"n": 2}]', "expected nothing more"),
        ('[{"n": 1}, {"n": "' + "x" * 999, "longer than the limit"),
    ],
    ids=range(6),
)
def test_damage_comes_after_the_whole_records(text, message, write, monkeypatch):
    monkeypatch.setattr(json_arrays, "MAX_ROW_BYTES", 100)
    first, error = outcomes(fl.JsonLinesDataset(write(text), buffer_size=50))
    assert first == {"n": 1}
    assert message in str(error)
