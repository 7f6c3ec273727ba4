"""Tables that are parsed on many threads give what one thread gives."""

import itertools
import json
import threading
import warnings

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.formats.csv.reader import Csv
from feedline.formats.parquet import decoding
from feedline.formats.parquet import file as parquet_file
from feedline.formats.parser import Parser
from feedline.iteration.checkpoint import checksum_of
from tests.helpers import exact, full_message, our_threads, outcomes, saved

BLOCK = 4096
ROWS = 1500


def on(threads, dataset, **options):
    return dataset.with_options(fl.Options(max_threads=threads, block_bytes=BLOCK, **options))


def history(dataset, every=97):
    """Each element or error, and the state after some of them."""
    iterator, seen, states = iter(dataset), [], []
    for position, x in enumerate(outcomes(iterator)):
        seen.append(full_message(x) if isinstance(x, Exception) else exact(x))
        if position % every == 0:
            states.append(saved(iterator))
    return seen, states


def assert_same_on_threads(dataset, every=97):
    (expected, serial), (seen, states) = (history(on(n, dataset), every) for n in (1, 5))
    assert seen == expected
    for ours, theirs in zip(states, serial, strict=True):
        # Where a block ends, a reader that works ahead already knows where the next one starts.
        assert ours["hints"] == theirs["hints"] or ours["hints"]["start"] == ours["position"]
    restored = iter(on(5, dataset))
    restored.load_state_dict(states[len(states) // 2])
    assert history(restored)[0] == expected[len(states) // 2 * every + 1 :]
    return seen


def write(folder, kind, files=3, rows=ROWS, bad=()):
    for number in range(files):
        ids = range(number * rows, (number + 1) * rows)
        path = folder / f"{number:02}.{kind}"
        if kind == "parquet":
            pq.write_table(pa.table({f"c{i}": np.array(ids) + i for i in range(20)}), path)
        else:
            line = (lambda i: f"{i},x{i}") if kind == "csv" else lambda i: json.dumps({"c0": i})
            lines = ["{" if i in bad else line(i) for i in ids]
            path.write_text("c0,c1\n" * (kind == "csv") + "\n".join(lines))
    return READERS[kind](folder)


READERS = {"csv": fl.CsvDataset, "jsonl": fl.JsonLinesDataset, "parquet": fl.ParquetDataset}
each_format = pytest.mark.parametrize("kind", READERS)


@each_format
def test_rows_errors_and_states_are_those_of_one_thread(tmp_path, kind):
    rows = 300 if kind == "parquet" else ROWS
    seen = assert_same_on_threads(write(tmp_path, kind, rows=rows, bad={1400, 2000, 2001}))
    assert len(seen) == 3 * rows


@each_format
def test_skipping_after_reading_passes_over_what_was_parsed_ahead(tmp_path, kind):
    ids = write(tmp_path, kind).map(lambda row: (row, row["c0"])).batch(700).shard(3, 0)
    firsts = [int(batch[1][0]) for batch in on(5, ids)]
    assert firsts == [0, 2100, 4200]
    assert on(5, READERS[kind](tmp_path).skip(3333)).count() == 3 * ROWS - 3333


def test_a_lost_file_and_a_warning_come_in_their_turn(tmp_path):
    write(tmp_path, "csv", files=4)
    paths = sorted(tmp_path.iterdir())
    paths[2].write_text(paths[2].read_text() + "\n,\n")
    rows = on(5, fl.CsvDataset(paths))
    rows.element_spec  # noqa: B018
    paths[1].write_text('c0,c1\n1,"a')
    with warnings.catch_warnings(action="error"):
        seen = list(itertools.islice(outcomes(rows), 2 * ROWS + 2))
    errors = {i: type(x) for i, x in enumerate(seen) if isinstance(x, Exception)}
    assert errors == {ROWS: fl.DataLossError, 2 * ROWS + 1: fl.DataWarning}


def test_no_state_passes_over_a_later_file_that_changed_since_the_restored_one(tmp_path):
    write(tmp_path, "csv", files=2, rows=3000)
    paths = sorted(tmp_path.iterdir())
    rows = on(5, fl.CsvDataset(paths, [0, ""], header=True))
    with iter(rows) as iterator:
        state = saved(iterator)
        list(iterator)
        state["files"] = saved(iterator)["files"]  # As when a prefetch has opened both.
        state["checksum"] = checksum_of(state)
    paths[1].write_text(paths[1].read_text().replace("x", "y"))
    with iter(rows) as iterator, iter(rows) as resumed:
        iterator.load_state_dict(state)
        assert len(list(itertools.islice(iterator, 2900))) == 2900
        resumed.load_state_dict(saved(iterator))
        assert len(list(itertools.islice(resumed, 100))) == 100
        with pytest.raises(fl.CheckpointError):
            next(resumed)


def test_a_run_of_empty_files_is_not_opened_all_at_once(tmp_path, monkeypatch):
    (tmp_path / "empty").write_text("c0,c1\n")
    write(tmp_path, "csv", files=1, rows=3000)
    rows = on(5, fl.CsvDataset([tmp_path / "00.csv", *[tmp_path / "empty"] * 50]))
    parser, opened = Csv.parser, []
    monkeypatch.setattr(Csv, "parser", lambda *x: opened.append(x) or parser(*x))
    with iter(rows) as iterator:
        assert len(list(itertools.islice(iterator, 1500))) == 1500
    assert len(opened) < 10
    assert rows.count() == 3000


@pytest.mark.parametrize(("kind", "rows"), [("csv", 250), ("jsonl", 250), ("csv", 5000)])
def test_sixteen_blocks_are_parsed_at_once_even_if_each_is_a_file(
    tmp_path, monkeypatch, kind, rows
):
    dataset, blocks = write(tmp_path, kind, files=1 + 5000 // rows, rows=rows), Parser.blocks
    together, calls = threading.Barrier(16, timeout=10), itertools.count()

    def meet(self, records, note):
        if 2 <= next(calls) < 18:
            together.wait()
        yield from blocks(self, records, note)

    monkeypatch.setattr(Parser, "blocks", meet)
    assert np.array_equal(next(iter(on(16, dataset.batch(5000))))["c0"], np.arange(5000))


@pytest.mark.parametrize(("columns", "group_rows"), [(20, None), (1, 1000)])
def test_sixteen_threads_decode_one_wide_group_or_many_narrow_ones(
    tmp_path, monkeypatch, columns, group_rows
):
    ids = np.arange(40_000 // columns)
    table = pa.table({f"c{i}": ids for i in range(columns)})
    pq.write_table(table, tmp_path / "a.parquet", group_rows)
    together, calls = threading.Barrier(16, timeout=10), itertools.count()
    decode_until = decoding._Stripe.decode_until

    def meet(self, *arguments):
        if threading.current_thread().name == "feedline-worker" and next(calls) < 16:
            together.wait()
        return decode_until(self, *arguments)

    monkeypatch.setattr(decoding._Stripe, "decode_until", meet)
    (batch,) = on(16, fl.ParquetDataset(tmp_path).batch(len(ids)))
    assert np.array_equal(batch["c0"], ids)
    assert next(calls) >= 16


@pytest.mark.parametrize("group_rows", [None, 170])
def test_every_kind_of_column_is_decoded_alike(tmp_path, monkeypatch, group_rows):
    monkeypatch.setattr(parquet_file, "_HARMLESS_BYTES", 0)
    ids = np.arange(600)
    columns = {
        "id": ids,
        "gaps": pa.array(ids, mask=ids % 7 == 0),
        "text": [f"{i}" * (1 + i // 40) for i in ids],
        "repeats": ["ab" * 20, "c"] * 300,
        "category": pa.array(["x", "y", "z"] * 200).dictionary_encode(),
        "list": [list(range(i % 9)) for i in ids],
        "struct": [{"a": i, "b": str(i % 3)} for i in ids.tolist()],
        "time": ids.astype("M8[ns]"),
    }
    path = tmp_path / "a.parquet"
    pq.write_table(pa.table(columns), path, group_rows, use_deprecated_int96_timestamps=True)
    assert_same_on_threads(fl.ParquetDataset(path), every=23)
    rows = fl.ParquetDataset(path)
    rows.element_spec  # noqa: B018 (inference reads batches too)
    monkeypatch.setattr(
        parquet_file.ParquetFile, "batches", lambda *_, **__: pytest.fail("fell back")
    )
    assert len(list(on(5, rows))) == 600


def test_a_damaged_page_costs_the_same_rows(tmp_path):
    table = pa.table({f"c{i}": np.arange(ROWS) for i in range(20)})
    options = {"data_page_size": 64, "write_batch_size": 50, "use_dictionary": False}
    pq.write_table(table, path := tmp_path / "a.parquet", write_page_checksum=True, **options)
    chunk, data = pq.read_metadata(path).row_group(0).column(4), bytearray(path.read_bytes())
    start = chunk.data_page_offset + chunk.total_compressed_size * 2 // 3
    data[start : start + 200] = bytes(200)
    path.write_bytes(data)
    seen = assert_same_on_threads(fl.ParquetDataset(path))
    assert ROWS // 2 < len(seen) < ROWS
    assert "can't be read as Parquet" in seen[-1]


@each_format
@pytest.mark.parametrize(
    ("threads", "rows", "has_workers"), [(5, 1, False), (1, ROWS, False), (5, ROWS, True)]
)
def test_only_a_long_job_has_workers_and_none_outlives_it(
    tmp_path, kind, threads, rows, has_workers
):
    with iter(on(threads, write(tmp_path, kind))) as iterator:
        assert len(list(itertools.islice(iterator, rows))) == rows
        assert any(x.name == "feedline-worker" for x in our_threads()) == has_workers
    assert not our_threads()
    assert not [x for x in psutil.Process().open_files() if str(tmp_path) in x.path]


@each_format
def test_lanes_share_the_threads_that_parse(tmp_path, kind):
    ids, again = (write(tmp_path, kind, files=4).lanes(3).batch(500) for _ in range(2))
    with iter(on(4, ids)) as iterator:
        batches = list(itertools.islice(iterator, 8))
        assert 3 < len(our_threads()) <= 3 + 2 * 4
        assert list(map(exact, [*batches, *iterator])) == list(map(exact, on(1, again)))


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_the_budget_bounds_what_is_parsed_ahead_with_its_temporaries(tmp_path, monkeypatch, kind):
    dataset, blocks, calls = write(tmp_path, kind, rows=9000), Parser.blocks, []
    monkeypatch.setattr(Parser, "blocks", lambda *x: calls.append(len(x[1])) or blocks(*x))
    with iter(on(64, dataset, ram_budget=40 * BLOCK)) as iterator:
        assert len(list(itertools.islice(iterator, 3000))) == 3000
    assert sum(calls) < 3000 + 8 * max(calls)
