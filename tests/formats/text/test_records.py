import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.text import records
from tests.helpers import assert_resumes, outcomes, plain
from tests.searches import scaled

reusing_fixtures = settings(suppress_health_check=list(HealthCheck), max_examples=scaled(150))


@reusing_fixtures
@given(text=st.text("aé\r\n \ufeff", max_size=20), size=st.integers(1, 9))
def test_lines_are_those_that_python_reads(write, text, size):
    path = write(text)
    with open(path, encoding="utf-8-sig", newline="\n" if "\n" in text else "\r") as file:
        expected = [line.removesuffix("\n").removesuffix("\r") for line in file]
    assert plain(fl.TextLineDataset(path, buffer_size=size)) == expected


cells = st.one_of(
    st.text('a,"\r\né\ufeff', max_size=4).map(lambda text: '"' + text.replace('"', '""') + '"'),
    st.text('a"', max_size=3).map("5{}".format),
    st.sampled_from(["", "\ufeffa"]),
)


@reusing_fixtures
@given(
    rows=st.lists(st.tuples(cells, cells), max_size=6),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\r\r\n", "\n\r"]),
    size=st.integers(1, 30),
)
def test_rows_are_those_that_pythons_csv_module_reads_at_any_buffer_size(write, rows, ending, size):
    text = ending.join(["x,y", *map(",".join, rows)])
    expected = [tuple(row) for row in csv.reader(io.StringIO(text, newline="")) if row]
    dataset = fl.CsvDataset(write(text), ["", ""], buffer_size=size, header=True, field_delim=",")
    assert plain(dataset) == expected[1:]


def test_a_quote_that_is_never_closed_is_an_error_after_the_rows_before_it(write):
    first, error = outcomes(fl.CsvDataset(write('a,b\n1,x\n2,"y\n3,z\n')))
    assert first == {"a": 1, "b": "x"}
    assert "line 3: a quoted cell starts here and is never closed" in str(error)


def test_a_record_past_the_limit_is_refused_unless_the_limit_is_raised(write, monkeypatch):
    monkeypatch.setattr(records, "MAX_ROW_BYTES", 100)
    path = write("short\n" + "x" * 500 + "\n")
    first, error = outcomes(fl.TextLineDataset(path, buffer_size=8))
    assert first == "short"
    assert "line 2: the record is longer than the limit of 100 bytes" in str(error)
    assert len(plain(fl.TextLineDataset(path, buffer_size=600))) == 2


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_lone_cr_ends_no_line_in_a_file_that_has_lf(compress, write):
    path = write(compress(b"un\ndeux\r et demi\ntrois\rquatre"))
    assert plain(fl.TextLineDataset(path)) == ["un", "deux\r et demi", "trois\rquatre"]
    assert_resumes(lambda: fl.TextLineDataset(path, buffer_size=1))


@pytest.mark.parametrize(("length", "count"), [(2**16 - 3, 2), (2**16 - 2, 4)])
def test_the_first_64_kb_decide_whether_a_lone_cr_ends_a_line(length, count, write):
    path = write("a\r" + "b" * length + "\nc\rd")
    assert len(plain(fl.TextLineDataset(path))) == count
    assert_resumes(lambda: fl.TextLineDataset(path, buffer_size=1))


@pytest.mark.parametrize("size", [1, None])
def test_a_lone_cr_stays_in_its_cell(size, write, compiling):
    path = write('a,b\n1,x\ry\n2,x\r"y\n3,"\r"\n4,\ufdd0\ufdd2\r!\n5,z\r\r\n')
    cells = [row["b"] for row in fl.CsvDataset(path, buffer_size=size)]
    assert cells == ["x\ry", 'x\r"y', "\r", "\ufdd0\ufdd2\r!", "z"]


def test_a_lone_cr_is_white_space_in_json(write):
    path = write('{"a":\r1}\r\r\n\r\r\n\r{"a": 2}\n')
    assert plain(fl.JsonLinesDataset(path)) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(("text", "line"), [("a,b\r1,2\r3,4\n", 1), ("a,b\n1,2\r3,4\n", 2)])
def test_rows_that_a_lone_cr_parts_among_lfs_are_an_error(text, line, write):
    with pytest.raises(fl.InvalidArgumentError, match=f"line {line}: the row has a CR within it"):
        list(fl.CsvDataset(write(text)))
