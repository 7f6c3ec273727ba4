"""Indexes of text, JSON Lines, CSV and tar give what streaming gives."""

import gzip
import io
import itertools
import os
import pickle
import tarfile
import threading

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.files import offsets
from feedline.formats.indexing import catalogue, scanning
from tests.helpers import exact, outcomes, plain, saved
from tests.searches import scaled
from tests.wire import frames

pytestmark = pytest.mark.filterwarnings("ignore:.*of delimiters alone")

BOM = b"\xef\xbb\xbf"


def tar_of(numbers, padding=0, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=form) as archive:
        folder = tarfile.TarInfo("folder")
        folder.type = tarfile.DIRTYPE
        archive.addfile(folder)
        for number, extension in itertools.product(numbers, ["txt", "cls"]):
            member = tarfile.TarInfo(f"folder/{'é' * padding}{number}.{extension}")
            member.size = len(content := b"%d" % number)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def lines_of(template, top=b""):
    return lambda numbers: top + b"".join(template % number for number in numbers)


FORMATS = {
    "text": (fl.TextLineDataset, lines_of(b"%09d\n"), int),
    "jsonl": (fl.JsonLinesDataset, lines_of(b'{"n": %6d}\n\n'), lambda x: int(x["n"])),
    "csv": (fl.CsvDataset, lines_of(b'%d,"a\nb"\n', b"n,text\n"), lambda x: int(x["n"])),
    "tar": (fl.WebDataset, tar_of, lambda x: int(x["cls"])),
    "tfrecord": (fl.TFRecordDataset, lambda numbers: frames([b"%d" % x for x in numbers]), int),
}
UNTIDY = {
    "text": (fl.TextLineDataset, {}, BOM + b"a\r\n\n\xff\nb\rc\n" + BOM + b"d\n \nlast"),
    "bytes": (fl.TextLineDataset, {"encoding": None}, BOM + b"a\r\n\n\xff\nb\r\r\nlast\r"),
    "text with CRs": (fl.TextLineDataset, {}, b"a\r\rb\rlast"),
    "jsonl": (
        fl.JsonLinesDataset,
        {},
        BOM + b'\n{"a": 1}\r\n \t\n{"a": \n\n\n[1]\n{"a":\r2}\n\xff\n{"a": 3}',
    ),
    "csv": (
        fl.CsvDataset,
        {"column_types": {"n": int}},
        BOM + b'Report\n\nn;s;t\n1;"a\n\nb";c\n\n;;\n2;5" disk;d\r\nx;y;z\n3;e\n4;f\rg;h\n5;"";i',
    ),
    "csv with CRs": (fl.CsvDataset, {}, b'n,s\r1,"a\nb"\r\r2,"c\rd"\r3,e'),
    "csv with a stray header": (
        fl.CsvDataset,
        {"record_defaults": [0, 0]},
        b"\na,b\n1,2\n,\nc,d\n",
    ),
    "csv after skip": (fl.CsvDataset, {"skip": 2}, b"x,y\n1,2\na,b\n3,4\n5,6\n\n\n"),
    "csv without quotes": (fl.CsvDataset, {"use_quote_delim": False}, b'a,b\n"x,1\ny",2\n'),
    "tar": (fl.WebDataset, {}, tar_of([1, 2, 2, 3])),
    "csv with bad quotes": (fl.CsvDataset, {}, b'a,b\nx,"y"\n"a 12" pipe,z\nv,"w"'),
    "tars joined": (fl.WebDataset, {}, tar_of([1, 2]) + tar_of([]) + tar_of([2, 3])),
    "tar with long names": (fl.WebDataset, {}, tar_of(range(3), 80, tarfile.GNU_FORMAT)),
}


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


@pytest.fixture
def scans(monkeypatch):
    """The name of each file that is read to be indexed."""
    names, scanned = [], scanning.ScanningParser._scanned

    def noting(parser, size):
        names.append(parser.file.base_name)
        return scanned(parser, size)

    monkeypatch.setattr(scanning.ScanningParser, "_scanned", noting)
    return names


def described(outcome):
    return repr((exact(outcome), str(outcome) if isinstance(outcome, Exception) else ""))


def looked_up(dataset, index):
    try:
        return dataset[index]
    except fl.Error as error:
        return error


def assert_as_streamed(dataset):
    expected = list(map(described, outcomes(dataset)))
    assert dataset.count() == len(expected)
    assert [described(looked_up(dataset, i)) for i in range(len(expected))] == expected
    order = plain(fl.Dataset.range(len(expected)).repeat(2).global_shuffle(seed=1))
    shuffled = outcomes(dataset.repeat(2).global_shuffle(seed=1))
    assert list(map(described, shuffled)) == [expected[i] for i in order]


@pytest.mark.parametrize("name", UNTIDY)
def test_random_access_gives_the_elements_and_errors_of_streaming(name, write, monkeypatch):
    monkeypatch.setattr(scanning, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(scanning, "_SCAN_BYTES", 7)
    reader, options, data = UNTIDY[name]
    assert_as_streamed(reader(write(data, "data"), **options))


@settings(max_examples=scaled(40))
@given(st.lists(st.sampled_from(["a", "1", ",", "\n", "\r\n", "\r", " ", '"b\n"', "é"])))
def test_any_lines_and_rows_are_indexed_as_they_are_streamed(tmp_path_factory, pieces):
    (path := tmp_path_factory.mktemp("any") / "a").write_bytes(f"x,y\n{''.join(pieces)}".encode())
    assert_as_streamed(fl.TextLineDataset(path))
    rows = fl.CsvDataset(path, ["", ""], field_delim=",")
    if not any("never closed" in str(outcome) for outcome in outcomes(rows)):
        assert_as_streamed(rows)


def test_an_error_downstream_names_the_line_that_streaming_names(write):
    rows = fl.CsvDataset(write('a,b\n"1\n",x\n\nbad,x\n'), column_types={"a": str})
    with pytest.raises(ValueError, match="bad") as error:
        list(rows.global_shuffle(seed=0).map(lambda row: int(row["a"])))
    assert "data.csv, line 5" in "".join(error.value.__notes__)


def test_interleaved_files_keep_their_order(form, write):
    reader, encode, number = form
    paths = [write(encode(range(10 * n, 11 * n)), f"part{n}") for n in (3, 1, 5, 2)]
    dataset = reader(paths, num_parallel_reads=3)
    assert [number(dataset[i]) for i in range(11)] == list(map(number, dataset))


def test_an_index_is_built_once_and_nothing_is_written_beside_the_file(form, write, scans):
    reader, encode, number = form
    path = write(encode(range(1100)), "data")
    assert list(map(number, reader(path).skip(1098))) == [1098, 1099]
    assert (reader(path).count(), number(reader(path)[-3])) == (1100, 1097)
    assert plain(reader([path, path]).skip(2200)) == []
    assert (scans, os.listdir(path.parent)) == (["data"], ["data"])


def test_a_pass_resumes_after_a_skip_by_index(form, write):
    reader, encode, number = form
    paths = [write(encode(range(start, start + 520)), f"at{start}") for start in (0, 520)]
    iterator, restored = (iter(reader(paths).skip(1037)) for _ in range(2))
    assert number(next(iterator)) == 1037
    restored.load_state_dict(saved(iterator))
    assert list(map(number, restored)) == [1038, 1039]


def test_a_skip_never_reads_all_of_a_large_file_but_uses_its_index(write, scans, monkeypatch):
    monkeypatch.setattr(scanning, "_MAX_SCAN_TO_SKIP", 100)
    lines = fl.TextLineDataset(write(lines_of(b"%d\n")(range(5000))))
    assert (plain(lines.skip(1000).take(1)), scans) == (["1000"], [])
    lines.count()
    sought, place = [], scanning._ScannedIndex.place
    monkeypatch.setattr(
        scanning._ScannedIndex, "place", lambda x, n: sought.append(n) or place(x, n)
    )
    assert (plain(lines.skip(4999)), sought) == (["4999"], [4999])


@pytest.mark.parametrize(
    ("reader", "data"),
    [
        (fl.CsvDataset, lines_of(b'%d,"a\nb"\n', b"n,s\n")(range(1010)) + b'\n\n1,"open'),
        (fl.WebDataset, tar_of(range(1010))[: 1008 * 2048 + 100]),
    ],
    ids=["csv", "tar"],
)
def test_a_damaged_file_has_no_count_and_is_skipped_as_it_is_streamed(reader, data, write):
    dataset = reader(write(data))
    expected = list(outcomes(dataset))
    with pytest.raises(fl.DataLossError) as error:
        dataset.count()
    assert str(error.value) == str(expected[-1])
    for count in 1000, len(expected) - 1:
        assert list(map(described, outcomes(dataset.skip(count)))) == [
            *map(described, expected[count:])
        ]


def test_arguments_that_decide_the_records_have_indexes_of_their_own(write, scans):
    path = write(BOM + b"a,b\n" + b'"x,\n,y",z\n,\n\n' * 500)
    readers = [
        (fl.CsvDataset(path), 500),
        (fl.CsvDataset(path, header=False), 501),
        (fl.CsvDataset(path, ["", ""], header=True), 1000),
        (fl.CsvDataset(path, use_quote_delim=False), 1000),
        (fl.CsvDataset(path, header=False, skip=5), 499),
        (fl.TextLineDataset(path), 2001),
        (fl.TextLineDataset(path, encoding=None), 2001),
    ]
    for dataset, count in readers:
        assert dataset.count() == count
        assert described(looked_up(dataset, 0)) == described(next(outcomes(dataset)))
    assert fl.CsvDataset(path, field_delim=",", select_cols=["b"]).count() == 500
    assert len(scans) == len(readers)


@pytest.mark.parametrize("name", ["tar", "tfrecord"])
def test_an_index_does_not_lift_the_limit_on_a_record(name, write):
    reader, encode, _ = FORMATS[name]
    path = write(encode(range(300)))
    assert reader(path).count() == 300
    with pytest.raises(fl.DataLossError, match="max_record_bytes"):
        reader(path, max_record_bytes=2).count()


def test_an_index_never_outlives_its_file_or_its_own_damage(write, scans, tmp_path, monkeypatch):
    monkeypatch.setattr(offsets, "cache_folder", lambda name: tmp_path / name)
    path = write("abc\n" * 2000)
    assert fl.TextLineDataset(path).count() == 2000
    write("a\n" * 4000)
    assert fl.TextLineDataset(path).count() == 4000
    (index,) = (tmp_path / "offsets").iterdir()
    index.write_bytes(index.read_bytes().replace(b"\x02\0\x04\0\x06\0", b"\x02\0\x03\0\x06\0"))
    assert (fl.TextLineDataset(path)[2], len(scans)) == ("a", 3)


def test_an_index_changes_no_split_order_lane_or_state(form, write):
    reader, encode, number = form
    dataset = reader([write(encode(range(start, start + 500)), f"at{start}") for start in (0, 500)])

    def results():
        parts = dataset.split([0.9, 0.1], seed=3)
        streams = [parts[1], dataset.shuffle(50, seed=3).take(99), dataset.lanes(4).take(99)]
        states = [saved(x.iterator(epoch=0)) for x in streams]
        return [list(map(number, x.iterator(epoch=0))) for x in streams], states

    before = results()
    assert (dataset.count(), number(dataset[7])) == (1000, 7)
    assert dataset.split([0.9, 0.1], seed=3)[1].count() == len(before[0][0])
    assert dataset.cardinality() == fl.UNKNOWN_CARDINALITY
    assert results() == before
    # The parts are those of any stream of unknown length.
    unknown = fl.Dataset.range(1000).filter(lambda x: True)
    assert before[0][0] == plain(unknown.split([0.9, 0.1], seed=3)[1])
    assert before[0][1] == plain(unknown.shuffle(50, seed=3).take(99))


@pytest.mark.parametrize(
    ("data", "options"),
    [(gzip.compress(b"a\nb\n"), {}), ("a\nb\n".encode("utf-16"), {"encoding": "utf-16"})],
    ids=["gzip", "utf-16"],
)
def test_a_file_that_is_decoded_as_it_is_read_has_no_index(data, options, write):
    lines = fl.TextLineDataset(write(data), **options)
    assert lines.count() == 2
    with pytest.raises(TypeError, match=r"text_lines.* prevents"):
        lines[0]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_counting_a_pipe_loses_none_of_it(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    (writer := threading.Thread(target=path.write_text, args=["a\nb\n"], daemon=True)).start()
    assert fl.TextLineDataset(path).count() == 2
    writer.join()


def test_an_indexed_dataset_can_be_pickled(form, write):
    reader, encode, number = form
    shuffled = pickle.loads(pickle.dumps(reader(write(encode(range(9)))).global_shuffle(seed=0)))
    assert sorted(map(number, shuffled)) == list(range(9))


def test_many_files_hold_no_handle_or_map_and_are_checked_when_read(write, monkeypatch):
    monkeypatch.setattr(catalogue, "_CHECKED_AT_ONCE", 2)
    paths = [write(f"{n}\n" * 2100, f"{n:03}") for n in range(100)]
    lines, process = fl.TextLineDataset(paths), psutil.Process()
    assert lines[0] == "0"
    held = [x.path for x in process.open_files() + process.memory_maps()]
    assert not [
        x for x in held if x.startswith((str(paths[0].parent), os.environ["FEEDLINE_CACHE"]))
    ]
    write("new\n" * 2100, "000")
    assert lines[1] == "new"
    write("new\n", "000")
    with pytest.raises(fl.DataLossError, match="had 2100 records"):
        lines[1]


def test_a_bad_cell_that_nothing_reads_is_no_error(write):
    rows = fl.CsvDataset(write("a,b\n1,2\n3,x\n"), column_types={"b": int})

    def first(row):
        return row["a"]

    assert rows.map(first)[1] == 3
    assert sorted(plain(rows.map(first).global_shuffle(seed=0))) == [1, 3]
    assert sorted(plain(rows.global_shuffle(seed=0).map(first))) == [1, 3]


def test_counting_a_short_take_reads_only_the_start(write, scans):
    rows = fl.CsvDataset(write('a,b\n1,2\n3,4\n5,"open'))
    assert (rows.take(1).count(), scans) == (1, [])


def test_a_larger_buffer_size_raises_the_limit_on_an_indexed_line(write, monkeypatch):
    monkeypatch.setattr("feedline.formats.text.records.MAX_ROW_BYTES", 100)
    monkeypatch.setattr(scanning, "_SCAN_BYTES", 100)
    with pytest.raises(fl.DataLossError, match="buffer_size"):
        fl.TextLineDataset(path := write("a" * 500 + "\nb\n")).count()
    assert fl.TextLineDataset(path, buffer_size=1000)[1] == "b"


def test_a_look_up_opens_no_more_among_many_files_than_among_few(write, monkeypatch):
    monkeypatch.setattr(catalogue, "_CHECKED_AT_ONCE", 2)
    lines = fl.TextLineDataset([write(f"{n}\n", f"{n:02}") for n in range(50)])
    assert lines[0] == "0"
    monkeypatch.delattr("feedline.files.locations.File.of")
    assert lines[7] == "7"
