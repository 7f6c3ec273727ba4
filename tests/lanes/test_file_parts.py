"""Every record of a file is in one lane, however the file is written and wherever it is cut."""

import csv
import gzip
import io
import itertools
import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.files import local
from feedline.files.parts import part_of, whole_files
from tests.formats.samples import COUNT, FORMATS, OLD
from tests.helpers import full_message, outcomes, plain, saved
from tests.lanes.test_cutting import lanes_of
from tests.pipelines import new_folder
from tests.searches import scaled

SEEKABLE = ["text", "csv", "json", "fixed", "tfrecord", "parquet"]


@pytest.fixture
def bytes_read(monkeypatch):
    """By name, how much has been read of each local file."""
    counts, read = {}, local._CheckedFile.readinto

    def counting(file, target):
        counts[file.name] = counts.get(file.name, 0) + (count := read(file, target))
        return count

    monkeypatch.setattr(local._CheckedFile, "readinto", counting)
    return counts


@pytest.mark.parametrize("count", [1, 2, 7, pytest.param(64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FORMATS)
def test_lanes_have_every_record_once_and_about_as_many(write, name, count):
    form = FORMATS[name]
    paths = [write(form.encode(OLD[a:b]), f"{a}.data") for a, b in [(0, 90), (90, 91), (91, 600)]]
    lanes = [[*map(form.number, lane)] for lane in lanes_of(form.read(paths), count)]
    assert sorted(itertools.chain(*lanes)) == list(OLD)
    assert max(map(len, lanes)) <= 1.15 * COUNT / count + 3
    if name in SEEKABLE:
        assert [*itertools.chain(*lanes)] == list(OLD)


@pytest.mark.parametrize("name", FORMATS)
def test_a_lane_resumes_within_its_part(write, name):
    form = FORMATS[name]
    dataset = form.read(write(form.encode(OLD))).lanes(3).map(form.number).batch(70)
    batches, iterator = plain(dataset.iterator(epoch=0)), dataset.iterator(epoch=0)
    for step in range(len(batches) + 1):
        (restored := iter(dataset)).load_state_dict(saved(iterator))
        assert plain(restored) == batches[step:]
        next(iterator, None)


@pytest.mark.parametrize("name", ["text", "csv", "json", "fixed", "tfrecord"])
def test_a_rank_reads_little_beyond_its_part(write, bytes_read, name):
    form, rows = FORMATS[name], range(1000, 9000)
    paths = [write(form.encode(rows), f"{n}.data") for n in range(3)]
    dataset = form.read(paths).lanes(8).for_rank(4, 8, "uneven")
    next(iter(dataset))  # Types are inferred once, from the first files.
    bytes_read.clear()
    assert len(list(dataset)) == pytest.approx(3000, abs=2)
    assert list(bytes_read) == [str(paths[1])]
    assert sum(bytes_read.values()) < 1.25 * paths[0].stat().st_size * 3 / 8


def test_declared_columns_spare_reading_other_lanes_for_their_types(write, bytes_read):
    paths = [write(FORMATS["json"].encode(OLD), f"{n}.jsonl") for n in range(4)]
    rows = fl.JsonLinesDataset(paths, columns=["text"], column_types={"text": str})
    assert len(list(rows.lanes(4).for_rank(2, 4, "uneven"))) == COUNT
    assert list(bytes_read) == [str(paths[0]), str(paths[2])]
    assert bytes_read[str(paths[0])] <= 1 << 16


def test_compressed_files_of_nearly_one_size_stay_whole(write, bytes_read):
    texts = (random.Random(n).randbytes(1000 + 20 * n).hex("\n", 8) for n in range(4))
    paths = [write(gzip.compress(text.encode()), f"{n}.gz") for n, text in enumerate(texts)]
    list(fl.TextLineDataset(paths).lanes(4).for_rank(1, 4, "uneven"))
    assert list(bytes_read) == [str(paths[1])]


@settings(max_examples=scaled(60))
@given(
    st.lists(st.text("ab é\r", max_size=9), max_size=20),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.integers(2, 12),
)
def test_lines_are_the_same_in_lanes(lines, ending, encoding, is_ended, count):
    (path := new_folder()).write_bytes((ending.join(lines) + ending * is_ended).encode(encoding))
    dataset = fl.TextLineDataset(path, encoding=encoding.removesuffix("-sig"))
    assert sorted(dataset.lanes(count)) == sorted(dataset)


cells = st.lists(st.sampled_from(["a", ",", '"', "\n", "\r\n", "1,b\n", " "]), max_size=6).map(
    "".join
)


@settings(max_examples=scaled(100))
@given(
    st.lists(cells, min_size=1, max_size=25),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "Report\n\n"]),
    st.integers(2, 12),
)
def test_a_csv_file_is_never_cut_within_a_cell(texts, quoting, ending, title, count):
    file = io.StringIO()
    rows = [("n", "text"), *((n, f"x{text}") for n, text in enumerate(texts))]
    csv.writer(file, quoting=quoting, lineterminator=ending).writerows(rows)
    (path := new_folder()).write_bytes((title + file.getvalue()).encode())
    dataset = fl.CsvDataset(path, field_delim=",", header=True, skip=title.count("\n"))
    assert [*itertools.chain(*lanes_of(dataset, count))] == plain(dataset)


def test_stray_quotes_in_every_row_are_no_obstacle(write):
    dataset = fl.CsvDataset(write("n,size\n" + "".join(f'{n},5" disk\n' for n in range(300))))
    assert sorted(int(row["n"]) for row in dataset.lanes(4)) == list(range(300))


def test_a_bad_record_is_found_from_where_its_lane_starts(write):
    lines = [json.dumps({"n": n}) + "\n" for n in range(10, 50)]
    lines[25] = "{not json\n"
    dataset = fl.JsonLinesDataset(write("".join(lines), "rows.jsonl")).lanes(2)
    (error,) = (x for x in outcomes(dataset) if isinstance(x, Exception))
    assert "rows.jsonl from byte 200, line 6" in full_message(error)


@pytest.mark.parametrize("name", ["fixed", "tfrecord", "gzip", "tar"])
def test_a_file_that_is_cut_short_is_an_error(write, name):
    data = FORMATS[name].encode(OLD)
    dataset = FORMATS[name].read(write(data[: len(data) * 2 // 3 + 1])).lanes(4)
    assert fl.DataLossError in set(map(type, outcomes(dataset)))


@given(st.lists(st.integers(1, 10**13), min_size=1, max_size=30), st.integers(1, 40))
def test_parts_cover_the_files_once(sizes, count):
    names, sizes = [str(n) for n in range(len(sizes))], np.array(sizes)
    covered = dict.fromkeys(names, 0)
    for part in itertools.chain(*(part_of(names, sizes, n, count, 0.1) for n in range(count))):
        name = getattr(part, "name", part)
        assert covered[name] == getattr(part, "start", 0)
        covered[name] = getattr(part, "stop", sizes[int(name)])
    assert list(covered.values()) == sizes.tolist()
    if count <= len(sizes):
        bounds = whole_files(sizes, count)
        assert (bounds[0], bounds[-1], np.diff(bounds).min() > 0) == (0, len(sizes), True)
