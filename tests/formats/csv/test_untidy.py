import csv
import gzip
import io
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.csv import inference
from feedline.formats.csv.layout import Dialect
from tests.helpers import outcomes, plain


@pytest.mark.parametrize("cell", ['"a 12" pipe"', '"a"b', '""x', '"a" '])
def test_text_after_a_closing_quote_fails_its_row_alone(cell, write):
    path = write(f'name,n\n"a ""b""",1\n{cell},2\n5" disk,3\n')
    first, error, last = outcomes(fl.CsvDataset(path))
    assert (first["name"], last["name"]) == ('a "b"', '5" disk')
    assert "line 3: a cell goes on after its closing quote" in str(error)
    assert list(fl.CsvDataset(path, use_quote_delim=False))[1]["name"] == cell
    with pytest.raises(ValueError, match="use_quote_delim=False"):
        fl.io.decode_csv(f"{cell},2", ["", 0])
    with pytest.raises(ValueError, match=r"line 1.*use_quote_delim=False"):
        list(fl.CsvDataset(write(f"{cell}x,n\n1,2\n")))


@given(st.text('a ",', max_size=8))
def test_quotes_are_read_as_by_pythons_strict_mode(tmp_path_factory, cells):
    line = f"x,{cells},y\n"
    try:
        expected = [tuple(row) for row in csv.reader(io.StringIO(line), strict=True)]
    except csv.Error:
        expected = []
    (path := tmp_path_factory.getbasetemp() / "quotes").write_text(line)
    rows = fl.CsvDataset(path, [""] * len(expected[0] if expected else "abc"), field_delim=",")
    assert [x for x in outcomes(rows) if not isinstance(x, fl.Error)] == expected


def test_unpaired_quotes_do_not_swallow_the_rows_between_them(write):
    path = write('text\ty\n"One\t1\nplain\t0\n"Two\t1\n', "a.tsv")
    with pytest.raises(ValueError, match=r"line 2.*use_quote_delim"):
        list(fl.CsvDataset(path))


@pytest.mark.parametrize(("name", "pack"), [("a.tsv", bytes), ("a.TSV.gz", gzip.compress)])
def test_the_extension_settles_the_delimiter(name, pack, write):
    rows = fl.CsvDataset(write(pack(b"0.jpg\tcat,dog\n" * 3), name), column_names=["file", "tags"])
    assert plain(rows) == [{"file": "0.jpg", "tags": "cat,dog"}] * 3
    assert plain(fl.CsvDataset(write(pack(b"text\na, b\n"), name))) == [{"text": "a, b"}]
    assert plain(fl.CsvDataset(write(pack(b"a,b\n1,2\n"), name))) == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("delimiter", "\t;|")
@pytest.mark.parametrize("rest", ["4 5\n" * 9, "1 2 3\n" * 4 + "end\n", "1,5 2,5 3\n4,5 6\n"])
def test_the_header_settles_the_delimiter_of_uneven_rows(delimiter, rest, write):
    results = list(outcomes(fl.CsvDataset(write(f"a b c\n1 2 3\n{rest}".replace(" ", delimiter)))))
    assert results[0] == {"a": 1, "b": 2, "c": 3}
    assert "expected 3 cells" in str(results[-1])


def test_decimal_commas_in_one_column_settle_the_points_of_another(write):
    rows = fl.CsvDataset(write("price\tcount\tp\n20,25\t3\t1\n7,75\t1.500\t2\n"))
    assert [row["count"] for row in rows] == [3, 1500]
    rows = fl.CsvDataset(write("tags\tscore\tp\n20,25\t1.500\t0.25\n"))
    assert [row["score"] for row in rows] == [1.5]


def test_make_csv_dataset_takes_only_na_value_for_a_gap(write):
    def prices(**options):
        path = write("id,price\n1,n/a\n2,2.5\n3,1\n")
        return next(iter(fl.make_csv_dataset(path, 3, shuffle=False, **options)))["price"].tolist()

    with pytest.warns(fl.DataWarning, match="na_value='n/a'"):
        assert prices() == ["n/a", "2.5", "1"]
    assert prices(na_value="n/a") == [0, 2.5, 1]


def test_rows_of_delimiters_alone_are_counted_or_kept(write):
    path = write(",\na,b\n,\n1,x\n\n , \n")
    with pytest.warns(fl.DataWarning, match=r"passed over 2 rows.*keep_empty_rows=True"):
        assert fl.CsvDataset(path).count() == 1
    assert fl.CsvDataset(path, keep_empty_rows=False).count() == 1
    assert [row["b"] for row in fl.CsvDataset(path, keep_empty_rows=True)] == ["", "x", " "]
    (batch,) = fl.make_csv_dataset(path, 9, num_epochs=1, shuffle=False)
    assert batch["a"].tolist() == [0, 1, 0]
    with pytest.warns(fl.DataWarning, match="passed over 1 row "):
        assert fl.CsvDataset(write(",\n1,2\n"), header=False).count() == 1


@pytest.mark.parametrize("top", ["", "a,b\n1,2\n"], ids=["header", "row"])
def test_a_line_of_commas_is_refused_in_memory_near_its_size(top, write):
    path = write(top + "x" + "," * 16_000_000 + "\n")
    tracemalloc.start()
    try:
        with pytest.raises(fl.DataLossError, match="limit of 1,000,000"):
            list(fl.CsvDataset(path))
        assert tracemalloc.get_traced_memory()[1] < 160e6
    finally:
        tracemalloc.stop()


def test_tiny_files_are_judged_together(write, tmp_path, monkeypatch):
    for n in range(50):
        write(f"a\n{n if n < 49 else 0.5}\n", f"{n:02}.csv")
    calls, update = [], inference.TypeGuess.update
    monkeypatch.setattr(inference.TypeGuess, "update", lambda *x: calls.append(update(*x)))
    assert [row["a"] for row in fl.CsvDataset(tmp_path)] == [*range(49), 0.5]
    assert len(calls) == 1


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_text_after_a_closing_quote_is_an_error_at_the_start_of_a_row_too(write, ending):
    path = write(ending.join(["name,n", "a,1", '"a 12" pipe,2', "b,3"]).encode())
    with pytest.raises(fl.InvalidArgumentError, match="line 3: a cell goes on after"):
        list(fl.CsvDataset(path))


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("top", ["a,b\n", "Title\n\na,b\r\n", ""])
@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ("3,4", "int64"),
        ("3,4\n,\n \n", "int64"),
        ("3,4\n5,\n", "float64"),
        ("3,4.5\n", "float64"),
        ('3,4\n"5\n6",007\n', str),
        ('3,4\n"never closed,x\n', "int64"),
    ],
)
def test_one_of_many_small_files_counts_for_the_types(top, rows, dtype, write):
    bodies = ["1,2\n1,2\n"] * 3 + [rows] + ["1,2.0\n" if dtype == "float64" else "1,2\n"] * 2
    paths = [write(top + body, f"{i}.csv") for i, body in enumerate(bodies)]
    dataset = fl.CsvDataset(paths, column_names=None if top else ["a", "b"])
    assert dataset.element_spec["b"].dtype == dtype


def test_small_files_are_inspected_only_where_their_header_changes(write, monkeypatch):
    inspected, inspect = set(), Dialect.inspect
    monkeypatch.setattr(Dialect, "inspect", lambda *x: inspected.add(x[1]) or inspect(*x))
    texts = ["a,b\n1,2\n"] * 5 + ["b;a\n1;2\n"] * 4 + ["b;a\n1;x\n"]
    paths = [write(text, f"{i}.csv") for i, text in enumerate(texts)]
    with pytest.warns(fl.DataWarning, match="'x' among its numbers"):
        spec = fl.CsvDataset(paths).element_spec
    assert (spec["a"].dtype, spec["b"].dtype, len(inspected)) == (str, "int64", 2)
