"""A record that looks like several never misleads a lane, and proving a start reads little."""

import csv
import io
import itertools
import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import part_records
from feedline.formats.csv import row_starts
from feedline.formats.text import records
from feedline.formats.tf_record import reader as tf_record
from tests.helpers import outcomes, plain, saved
from tests.lanes.test_file_parts import bytes_read  # noqa: F401
from tests.pipelines import new_folder
from tests.searches import scaled
from tests.wire import frames


def lane_alone(dataset, lane, count):
    """What a new process gets of one lane, errors included."""
    part_records._known_starts.cache_clear()
    return list(outcomes(dataset.lanes(count).for_rank(lane, count, "uneven")))


def assert_same_in_lanes(dataset, count, order=list):
    expected = order(dataset)
    assert order(x for n in range(count) for x in lane_alone(dataset, n, count)) == expected
    ranks = (dataset.lanes(count).for_rank(n, count, "uneven") for n in range(count))
    assert order(itertools.chain(*map(outcomes, ranks))) == expected


def table(texts):
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows([("n", "text"), *enumerate(texts)])
    return file.getvalue()


@pytest.mark.parametrize("line", ["7,inner\n", '7,""\n'])
def test_a_long_cell_that_looks_like_rows_is_one_cell(write, line):
    texts = ["plain"] * 100 + [line * 40_000] + ["plain"] * 100
    dataset = fl.CsvDataset(write(table(texts)))
    assert [row["text"] for row in dataset] == texts
    assert_same_in_lanes(dataset, 5)


def test_cells_whose_quotes_could_each_open_or_close_one_are_read_right(write):
    assert_same_in_lanes(fl.CsvDataset(write(table(["\n7,"] * 3000)), field_delim=","), 7)


def test_a_cell_that_is_never_closed_gives_no_rows(write):
    dataset = fl.CsvDataset(write('0,a\n1,"' + "7,inner\n" * 20_000), [0, ""], field_delim=",")
    for lane in range(1, 4):
        assert [type(x) for x in lane_alone(dataset, lane, 4)] == [fl.DataLossError]


def test_a_larger_buffer_size_extends_the_search_for_a_quote(write, monkeypatch):
    for module in (records, row_starts):
        monkeypatch.setattr(module, "MAX_ROW_BYTES", 1 << 12)
    path = write(table(["plain"] * 100 + ["7,inner\n" * 10_000, "plain"]))
    dataset = fl.CsvDataset(path, [0, ""], header=True, buffer_size=1 << 20)
    assert_same_in_lanes(dataset, 4)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@settings(max_examples=scaled(60))
@given(
    st.lists(st.sampled_from(['"', '""', ",", "\n", "\n", "\r", "a", " ", "a,b\n"]), max_size=40),
    st.integers(2, 6),
)
def test_stray_quotes_and_line_breaks_cut_rows_as_they_do_without_lanes(pieces, count):
    (path := new_folder()).write_bytes(('"title\nx,y\n' + "".join(pieces)).encode())
    dataset = fl.CsvDataset(path, ["", ""], field_delim=",", skip=1, keep_empty_rows=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_starts, "_FIRST_READ", 1)
        # A file whose lines end in CR is sifted, so its parts are no ranges.
        order = sorted if "\r" in pieces else list
        assert_same_in_lanes(dataset.ignore_errors(log_warning=False), count, order)


INNER = frames([b"inner"] * 100)


@pytest.mark.parametrize("limit", [len(INNER), 1 << 30])
@pytest.mark.parametrize(
    "payloads",
    [
        [b"first", INNER, b"last"],
        [b"plain"] * 300 + [INNER] + [b"plain"] * 300 + [INNER],
        # The last inner length leads to the next record, or to the first frame within that.
        [INNER[:-4]] * 6,
        [INNER[:-16]] * 6,
    ],
)
def test_a_record_that_holds_frames_is_one_record(write, payloads, limit):
    dataset = fl.TFRecordDataset(write(frames(payloads)), max_record_bytes=limit)
    assert list(dataset) == payloads
    assert_same_in_lanes(dataset, 7)


def test_a_lane_resumes_among_records_that_hold_frames(write):
    dataset = fl.TFRecordDataset(write(frames([b"a", INNER, b"b", INNER, b"c"]))).lanes(4)
    expected, iterator = plain(dataset.iterator(epoch=0)), dataset.iterator(epoch=0)
    for step in range(5):
        (restored := iter(dataset)).load_state_dict(saved(iterator))
        assert plain(restored) == expected[step:]
        next(iterator)


def test_a_damaged_length_does_not_lay_bare_the_frames_behind_it(write):
    data = bytearray(frames([b"first", INNER]))
    data[len(frames([b"first"]))] ^= 1
    for lane in range(1, 4):
        found = lane_alone(fl.TFRecordDataset(write(bytes(data))), lane, 4)
        assert [type(x) for x in found] == [fl.DataLossError]


def test_lines_that_hold_other_line_breaks_are_whole(write):
    texts = ['{"text": "inner"}\n\r\u2028\x85' * 300] * 3
    path = write("".join(json.dumps({"text": x}, ensure_ascii=False) + "\r\n" for x in texts))
    assert_same_in_lanes(fl.JsonLinesDataset(path), 7)
    assert_same_in_lanes(fl.TextLineDataset(path), 7)
    assert_same_in_lanes(fl.TextLineDataset(write("a" * 70_000 + "\n" + "b\rc\n" * 30_000)), 7)


@pytest.fixture
def shares_read(bytes_read):  # noqa: F811
    def measure(dataset, path):
        next(iter(dataset))  # Types are inferred.
        bytes_read.clear()
        assert lane_alone(dataset, 6, 8)
        return sum(bytes_read.values()) / (path.stat().st_size / 8)

    return measure


@pytest.mark.parametrize("text", ["x" * 999, "x," * 500, "xxxx\n" * 200], ids=range(3))
def test_a_rank_reads_little_of_a_csv_file_beyond_its_part(write, shares_read, monkeypatch, text):
    monkeypatch.setattr(row_starts, "MAX_ROW_BYTES", 1 << 16)
    path = write(table([text] * 16_000))
    assert shares_read(fl.CsvDataset(path, [0, ""], header=True), path) < 1.5


def test_long_payloads_before_a_part_are_not_read(write, shares_read):
    path = write(frames([random.Random(0).randbytes(100_000)]) * 80)
    assert shares_read(fl.TFRecordDataset(path), path) < 1.5


def test_the_limit_or_an_index_shortens_the_search_for_a_record(write, shares_read, monkeypatch):
    monkeypatch.setattr(tf_record, "_MAX_WINDOW", 1 << 16)
    path = write(frames([bytes(1000)]) * 4000)
    assert shares_read(fl.TFRecordDataset(path, max_record_bytes=1 << 14), path) < 1.5
    expected = lane_alone(dataset := fl.TFRecordDataset(path), 6, 8)
    next(iter(dataset.global_shuffle(seed=0)))
    assert shares_read(dataset, path) < 1.5
    assert lane_alone(dataset, 6, 8) == expected


def test_a_later_epoch_searches_from_where_the_last_one_ended(write, bytes_read):  # noqa: F811
    path = write(frames([bytes(1000)]) * 4000)
    rank = fl.TFRecordDataset(path).lanes(8).for_rank(5, 8, "uneven")
    list(rank)
    bytes_read.clear()
    assert len(list(rank)) == 500
    assert sum(bytes_read.values()) < 1.2 * path.stat().st_size / 8
