"""Indexes that `feedline index` writes beside the data."""

import gzip
import os
import shutil

import fsspec
import pytest

import feedline as fl
from feedline.files import offsets
from feedline.files.locations import File
from feedline.formats.indexing import scanning, sidecars
from tests.cli.test_commands import fails, succeeds
from tests.files.test_file_systems import server, url  # noqa: F401 (fixtures)
from tests.formats.indexing.test_scanning import FORMATS, assert_as_streamed, scans  # noqa: F401
from tests.helpers import GOLDEN, plain

EXTENSIONS = {"text": "txt", "jsonl": "jsonl", "csv": "csv", "tar": "tar", "tfrecord": "tfrecord"}
LINES = b"".join(b"%09d\n" % number for number in range(120_000))
UNSAMPLED = 3000
"""A line that lies between the samples of a file of `LINES`."""


@pytest.fixture
def scanned(scans):  # noqa: F811
    return scans


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "data").mkdir()
    return path


@pytest.fixture
def lines(folder, scanned):
    (path := folder / "a.txt").write_bytes(LINES)
    succeeds("index", path)
    scanned.clear()
    return path


@pytest.fixture
def memory():
    yield (files := fsspec.filesystem("memory"))
    files.store.clear()


def split_a_line(path):
    with path.open("r+b") as file:
        file.seek(10 * UNSAMPLED + 4)
        file.write(b"\n")


@pytest.mark.parametrize("name", FORMATS)
def test_readers_use_it_in_place_in_a_copy_and_by_url(name, folder, scanned, memory):
    reader, encode, number = FORMATS[name]
    for start in 0, 600:
        (folder / f"{start}.{EXTENSIONS[name]}").write_bytes(encode(range(start, start + 600)))
    assert succeeds("index", folder) == "Indexed 1,200 records in 2 file(s).\n"
    assert sum(x.name.startswith(".") for x in folder.iterdir()) == 2
    copy = shutil.copytree(folder, folder.with_name("copy"), copy_function=shutil.copyfile)
    memory.pipe({f"/d/{x.name}": x.read_bytes() for x in folder.iterdir()})
    scanned.clear()
    for files in folder, folder / "*", copy / "**", "memory://d/*", "memory://d":
        dataset = reader(files)
        assert (dataset.count(), number(dataset[777])) == (1200, 777)
        assert list(map(number, dataset.skip(1198))) == [1198, 1199]
    assert not scanned


def test_a_large_upload_is_not_downloaded(lines, server, url, scanned):  # noqa: F811
    server.socket.listen(128)
    server.files |= {x.name: x.read_bytes() for x in lines.parent.iterdir()}
    sent = []
    server.fault = lambda x: (
        sent.append("a.txt?" in x.path + "?" and x.headers.get("Range")) and None
    )
    dataset = fl.TextLineDataset(url("a.txt"))
    assert (dataset[-20_000], scanned) == ("000100000", [])
    spans = [[*map(int, x.removeprefix("bytes=").split("-"))] for x in sent if x]
    assert 0 < sum(stop - start for start, stop in spans) < len(LINES) * 0.6


def test_it_is_written_by_url_too(memory, scanned):
    memory.pipe("/d/a.txt", LINES[:10_000])
    succeeds("index", "memory://d/a.txt")
    assert (fl.TextLineDataset("memory://d/*")[999], len(scanned)) == ("000000999", 1)


@pytest.mark.parametrize("where", ["in place", "backdated", "in a copy", "before a copy"])
def test_a_local_edit_that_keeps_the_size_is_noticed(lines, where):
    def copied():
        shutil.copytree(lines.parent, copy := lines.parent.with_name("copy"))
        return copy / lines.name

    status, path = lines.stat(), copied() if where == "in a copy" else lines
    File(str(path)).identified()  # It waits for the clock's next tick.
    split_a_line(path)
    if where == "backdated":
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert fl.TextLineDataset(copied() if where == "before a copy" else path).count() == 120_001


def test_a_file_with_a_new_time_is_verified_once_and_not_scanned(lines, scanned, monkeypatch):
    os.utime(lines, (1, 1))
    assert fl.TextLineDataset(lines).count() == 120_000
    monkeypatch.delattr(sidecars, "_checksum_of_next")
    assert (fl.TextLineDataset(lines).count(), scanned) == (120_000, [])


def test_an_upload_that_differs_is_scanned_or_fails_where_it_differs(lines, memory):
    split_a_line(lines)
    memory.pipe({f"/d/{x.name}": x.read_bytes() for x in lines.parent.iterdir()})
    dataset = fl.TextLineDataset("memory://d/a.txt")
    for use in lambda: dataset[UNSAMPLED], lambda: list(dataset.skip(UNSAMPLED)):
        with pytest.raises(fl.DataLossError, match=r"feedline index.*memory://d/\.a\.txt\."):
            use()
    for data in LINES[:-2] + b"\n\n", LINES + b"more\n":
        memory.pipe("/d/a.txt", data)
        assert fl.TextLineDataset("memory://d/a.txt").count() == 120_001


def test_no_damage_to_it_changes_a_result(folder, monkeypatch):
    (path := folder / "a.jsonl").write_bytes(b'{"a": 1}\n\n{"a": 2}\n')
    succeeds("index", path)
    (sidecar,) = folder.glob(".*")
    data, file = sidecar.read_bytes(), File(str(path)).identified()
    expected = plain(sidecars.read(file, "json lines").columns())
    for at in range(len(data)):
        for damaged in data[:at], data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]:
            monkeypatch.setattr(sidecars, "_content", lambda _, damaged=damaged: damaged)
            found = sidecars.read(file, "json lines")
            assert found is None or plain(found.columns()) == expected


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        (["--keep-empty-rows", "--no-header"], {"record_defaults": ["", ""]}),
        (["--keep-empty-rows"], {"record_defaults": ["", ""], "header": True}),
        (
            ["--no-use-quote-delim", "--no-keep-empty-rows", "--skip", 2],
            {"use_quote_delim": False, "keep_empty_rows": False, "skip": 2},
        ),
    ],
)
def test_the_command_takes_the_arguments_that_decide_the_records(flags, options, folder, scanned):
    (path := folder / "a.csv").write_bytes(b"a,b\n" + b"c,d\n,\n" * 1000)
    succeeds("index", path, *flags)
    dataset = fl.CsvDataset(path, **options)
    assert (dataset.count(), len(scanned)) == (len(list(dataset)), 1)
    assert (fl.CsvDataset(path, keep_empty_rows=False).count(), len(scanned)) == (1000, 2)


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.txt.gz", gzip.compress(b"a\n"), "can't have an index"),
        ("a.csv", b'a,b\n1,2\n3,"4\n', "line 3"),
        ("a.parquet", b"PAR1", "needs no index"),
    ],
    ids=["compressed", "damaged", "parquet"],
)
def test_a_file_that_cannot_be_indexed_is_an_error(name, data, message, folder):
    (folder / name).write_bytes(data)
    assert message in fails("index", folder / name)[-1]
    assert os.listdir(folder) == [name]


@pytest.mark.parametrize("name", FORMATS)
def test_those_of_version_2_are_read(name, scanned, monkeypatch):
    monkeypatch.setattr(scanning, "_MIN_CACHED_BYTES", 0)
    reader, _, number = FORMATS[name]
    dataset = reader(GOLDEN / "indexes_v2" / f"data.{EXTENSIONS[name]}")
    assert ([number(dataset[i]) for i in range(3)], scanned) == ([8, 9, 10], [])
    assert_as_streamed(dataset)


def test_a_later_version_is_passed_over(monkeypatch):
    found, facts = offsets.decoded(next((GOLDEN / "indexes_v2").glob(".*")).read_bytes())
    monkeypatch.setattr(offsets, "VERSION", 3)
    assert offsets.decoded(offsets.encoded(found, facts)) is None
