import csv
import io

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import records
from tests.helpers import outcomes, plain

reusing_fixtures = settings(suppress_health_check=list(HealthCheck), max_examples=150)


@reusing_fixtures
@given(text=st.text("aé\r\n \ufeff", max_size=20), size=st.integers(1, 9))
def test_lines_are_those_that_python_reads(write, text, size):
    path = write(text)
    with open(path, encoding="utf-8-sig") as file:
        expected = [line.removesuffix("\n") for line in file]
    assert plain(fl.TextLineDataset(path, buffer_size=size)) == expected


cells = st.one_of(
    st.text('a,"\r\né\ufeff', max_size=4).map(lambda text: '"' + text.replace('"', '""') + '"'),
    st.text('a"', max_size=3).map("5{}".format),
    st.sampled_from(["", "\ufeffa"]),
)


@reusing_fixtures
@given(
    rows=st.lists(st.tuples(cells, cells), max_size=6),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    size=st.integers(1, 30),
)
def test_rows_are_those_that_pythons_csv_module_reads_at_any_buffer_size(write, rows, ending, size):
    text = ending.join(["x,y", *map(",".join, rows)])
    expected = list(map(tuple, csv.reader(io.StringIO(text, newline=""))))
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
