import gzip
import json

import numpy as np
import pytest

import feedline as fl
from feedline.formats.csv import schema as csv_schema
from tests.helpers import assert_resumes, exact, outcomes, plain, stream

CLEAN = "name,day,price,count\nAda,2024-01-15,1234.5,3\nBo,2024-02-03,-0.25,1500\n"
ROWS = [
    {"name": n, "day": np.datetime64(d), "price": np.float64(p), "count": np.int64(c)}
    for n, d, p, c in [("Ada", "2024-01-15", 1234.5, 3), ("Bo", "2024-02-03", -0.25, 1500)]
]


def with_dates(first, second):
    return CLEAN.replace("2024-01-15", first).replace("2024-02-03", second)


SPELLINGS = {
    "clean": CLEAN,
    "gzipped": gzip.compress(CLEAN.encode()),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("1500", "1 500"),
    "signs": CLEAN.replace("-0.25", "\u22120.25").replace(",3", ",+3"),
    "padded": CLEAN.replace(",", ", "),
    "all quoted": "".join(f'"{line}"\n' for line in CLEAN.replace(",", '","').splitlines()),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n \n"),
    "title": "Sales, 2024\n\n" + CLEAN,
    "title from a spreadsheet": "Sales;;;\n;;;\n" + CLEAN.replace(",", ";"),
    "day first": with_dates("15/01/2024", "03/02/2024"),
    "month first": with_dates("1/15/2024", "2/3/2024"),
    "dotted dates": with_dates("15.01.2024", "03.02.2024"),
    "month names": with_dates("15 Jan 2024", "3 Feb 2024"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_file_as_people_save_it_reads_as_a_clean_one(spelling, write):
    assert stream(fl.CsvDataset(write(SPELLINGS[spelling]))) == list(map(exact, ROWS))


def test_a_title_that_might_name_the_only_column_is_reported(write):
    path = write("tags\na|b\nc|d\n")
    with pytest.raises(fl.InvalidArgumentError, match=r"'tags' may be a title.*field_delim=','"):
        list(fl.CsvDataset(path))
    assert list(fl.CsvDataset(path, field_delim="|")) == [{"a": "c", "b": "d"}]
    assert list(fl.CsvDataset(path, field_delim=",")) == [{"tags": "a|b"}, {"tags": "c|d"}]
    assert list(fl.CsvDataset(write("Sales\na|b\nc|1\n"))) == [{"a": "c", "b": 1}]


def column(write, *cells, delimiter=",", **options):
    text = "\n".join(f'0{delimiter}"{cell}"' for cell in cells)
    rows = fl.CsvDataset(write(f"zero{delimiter}x\n{text}"), **options)
    return next(iter(rows.batch(len(cells))))["x"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", "NA", " 2 "], np.array([1, np.nan, np.nan, 2])),
        (["1", "1e3", "-inf"], np.array([1, 1000, -np.inf])),
        (["", ""], np.array([np.nan, np.nan])),
        (["TRUE", "false"], np.array([True, False])),
        (["NA", "", "DE"], None),
        (["007", "12"], None),
        (["0x1F", "12"], None),
        ([str(2**63), "1"], None),
        ([str(2**53 + 1), ""], None),
        (["2023-02-30", "2023-02-01"], None),
        (["2024-01-01", ""], np.array(["2024-01-01", "NaT"], "M8[D]")),
        (["2024-01-01T12:00:00+02:00"], np.array(["2024-01-01T10:00"], "M8[s]")),
        (["2024-01-01 12:00:00.5"], np.array(["2024-01-01T12:00:00.5"], "M8[us]")),
    ],
    ids=repr,
)
def test_a_column_gets_the_first_type_that_changes_none_of_its_cells(cells, expected, write):
    expected = np.array(cells, object) if expected is None else expected
    assert exact(column(write, *cells)) == exact(expected)


@pytest.mark.parametrize(
    ("cells", "delimiter", "doubt", "remedy", "meant"),
    [
        (["15,887"], ",", "decimals or thousands", {"decimal": "."}, [15887]),
        (["15,887"], "\t", "decimals or thousands", {"decimal": ","}, [15.887]),
        (["1.500", "3"], ";", "decimals or thousands", {"decimal": ","}, [1500, 3]),
        (["1", "2", "-"], ",", "has '-' among its numbers", {"na_value": "-"}, [1, 2, np.nan]),
        (
            ["01/02/2024"],
            ",",
            "'%d/%m/%Y' or '%m/%d/%Y'",
            {"column_types": {"x": "%d/%m/%Y"}},
            np.array(["2024-02-01"], "M8[D]"),
        ),
    ],
)
def test_what_is_ambiguous_stays_text_with_a_warning(cells, delimiter, doubt, remedy, meant, write):
    with pytest.warns(fl.DataWarning, match=doubt):
        assert column(write, *cells, delimiter=delimiter).tolist() == cells
    assert exact(column(write, *cells, delimiter=delimiter, **remedy)) == exact(np.array(meant))


def test_repeated_cells_convert_as_distinct_ones_do(write):
    cells = ["1.5", "NA", "2"] * 1_000
    assert exact(column(write, *cells)) == exact(np.array([1.5, np.nan, 2] * 1_000))
    assert column(write, *cells, column_types={"x": str}).tolist() == cells


def test_a_bad_cell_names_file_line_and_column_and_fails_its_row_alone(write):
    path = write('a,b\n1,"two\nlines"\n\n2.5,y\n3,z\n')
    first, error, last = outcomes(fl.CsvDataset(path, column_types={"a": int}))
    assert (first["a"], last["a"]) == (1, 3)
    assert str(error) == (
        f"{path}, line 5, column \"a\": expected an int64, but got '2.5'.\n"
        "To read it, pass column_types={'a': float}."
    )


def test_a_value_beyond_the_sample_never_changes_a_dtype(write, monkeypatch):
    monkeypatch.setattr(csv_schema, "INFERENCE_BYTES", 1)
    *rows, error = outcomes(fl.CsvDataset([write("a\n1\n", "1.csv"), write("a\n2\nNA\n", "2.csv")]))
    assert list(map(exact, rows)) == [exact({"a": np.int64(n)}) for n in (1, 2)]
    assert '2.csv, line 3, column "a": expected an int64, but it is missing' in str(error)


@pytest.mark.parametrize(
    ("sampled", "cell"),
    [
        *(("1", cell) for cell in ("007", "-007", "+007", " 007", "00", "0x1F")),
        *((sampled, "007") for sampled in ("1.5", "NA")),
        ("1\nNA", str(2**53 + 1)),
        ("true", "1"),
    ],
)
def test_a_cell_beyond_the_sample_is_never_changed(write, monkeypatch, sampled, cell):
    monkeypatch.setattr(csv_schema, "INFERENCE_BYTES", 1)
    files = [write(f"a\n{sampled}\n", "1.csv"), write(f"a\n{cell}\n", "2.csv")]
    *_, error = outcomes(fl.CsvDataset(files))
    assert "2.csv, line 2" in str(error)
    assert "column_types={'a': str}" in str(error)
    assert list(fl.CsvDataset(files, column_types={"a": str}))[-1] == {"a": cell}


def test_zeros_that_mark_no_id_are_read_beyond_the_sample(write, monkeypatch):
    monkeypatch.setattr(csv_schema, "INFERENCE_BYTES", 1)
    files = [write("a,b\n1,1.5\n", "1.csv"), write("a,b\n0,0.5\n-10,-0.25\n0,0e0\n", "2.csv")]
    rows = [(row["a"], row["b"]) for row in fl.CsvDataset(files)]
    assert rows == [(1, 1.5), (0, 0.5), (-10, -0.25), (0, 0)]
    assert list(fl.CsvDataset(write("a\n007\n"), column_types={"a": int})) == [{"a": 7}]


def test_a_row_of_another_width_fails_alone(write):
    first, error, last = outcomes(fl.CsvDataset(write("a,b\n1,2\n3\n4,5\n")))
    assert (first["a"], last["a"]) == (1, 4)
    assert "line 3: expected 2 cells separated by ',', but got 1" in str(error)


def test_record_defaults_give_tuples_of_32_bits_with_gaps_filled(write):
    path = write("\ufeff1,,x,\n,NA,,7\n")
    rows = fl.CsvDataset(path, [0, [-1.5], "none", np.int64(9)])
    expected = [(1, -1.5, "x", 9), (0, -1.5, "none", 7)]
    assert plain(rows) == expected
    assert [spec.dtype for spec in rows.element_spec] == [np.int32, np.float32, str, np.int64]


@pytest.mark.parametrize("required", [np.float32, []])
@pytest.mark.parametrize("gap", ["", "NA"])
def test_a_gap_in_a_required_column_is_an_error(required, gap, write):
    _, error = outcomes(fl.CsvDataset(write(f"a,b\n1,2\n3,{gap}\n"), [0, required], header=True))
    assert 'data.csv, line 3, column "b": expected a float32, but it is missing' in str(error)


@pytest.mark.parametrize(
    "options",
    [
        {"record_defaults": ["", 0.0]},
        {"column_names": ["p", "q"]},
        {"column_names": ["NAME", "SIZE"], "column_types": [str, str]},
        {"header": False},
    ],
)
def test_a_header_where_none_is_expected_is_called_one(options, write):
    error, row = outcomes(fl.CsvDataset(write("name,size\nx,1.5\n"), **options))
    assert "line 1" in str(error)
    assert "looks like a header. Pass header=True, or skip=1." in str(error)
    assert len(row) == 2


@pytest.mark.parametrize("first", ["0,1,2", "land,2023,2024"])
def test_numbers_that_count_columns_or_years_are_a_header(first, write):
    assert [list(row) for row in fl.CsvDataset(write(f"{first}\n4,3,9\n"))] == [first.split(",")]


@pytest.mark.parametrize("first", ["5.1,3.5,x", "1,2,3", "0,1,x"])
def test_data_where_a_header_is_assumed_is_not_lost(first, write):
    path = write(f"{first}\n4.9,3.0,y\n")
    with pytest.raises(fl.InvalidArgumentError, match="header=False"):
        list(fl.CsvDataset(path))
    assert [fl.CsvDataset(path, header=header).count() for header in (False, True)] == [2, 1]


def test_a_first_row_counts_towards_the_types(write):
    assert plain(fl.CsvDataset(write("0.5\n1\n"), column_names=["a"])) == [{"a": 0.5}, {"a": 1}]


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"select_cols": ["COUNT", 0]}, {"name": "Ada", "COUNT": 3}),
        ({"exclude_cols": ["day", "price"]}, {"name": "Ada", "count": 3}),
        ({"record_defaults": [0], "select_cols": [3], "header": True}, (3,)),
        ({"record_defaults": ["", 0], "exclude_cols": [1, 2], "skip": 1}, ("Ada", 3)),
        ({"column_names": list("abcd"), "header": True, "select_cols": ["d"]}, {"d": 3}),
    ],
)
def test_columns_are_selected_by_name_or_index(options, row, write):
    assert plain(next(iter(fl.CsvDataset(write(CLEAN), **options)))) == row


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {"select_cols": ["cost"]}, r"no column 'cost'. Its columns are \['name', 'day'"),
        (CLEAN, {"select_cols": "name"}, "must be a list"),
        (CLEAN, {"column_types": [int]}, "each of the 4 columns"),
        (CLEAN, {"column_types": {"day": complex}}, "A column holds"),
        (CLEAN, {"field_delim": "::"}, "one ASCII character"),
        ("a,a\n1,2\n", {}, "2 columns named 'a'"),
        ("", {}, "is empty"),
        (CLEAN.encode("utf-16"), {}, "encoding='utf-16'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(text, options, message, write):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        list(fl.CsvDataset(write(text), **options))


def test_later_files_are_matched_by_name(write):
    first = write("a,b\n1,2\n", "1.csv")
    paths = [write("", "0.csv"), first, write("B;A\n4,5;3\n", "2.csv"), write("a,b", "3.csv")]
    assert plain(fl.CsvDataset(paths)) == [{"a": 1, "b": 2}, {"a": 3, "b": 4.5}]
    _, error = outcomes(fl.CsvDataset([first, write("a,c\n1,2\n", "4.csv")]))
    assert "4.csv to have the first file's columns" in str(error)


def test_rows_resume_at_any_position_across_bad_ones(write):
    lines = [f'{"x" if n % 7 == 3 else n},"a\nb"' for n in range(20)]
    path = write("Title\n\nid,text\n" + "\n\n".join(lines))
    options = {"column_types": {"id": int}, "buffer_size": 40}
    assert_resumes(lambda: fl.CsvDataset(path, **options).shuffle(4).skip(1).repeat(2))


def test_make_csv_dataset_has_tf_datas_types_and_fills(write):
    path = write("i,big,f,text,label\n1,3000000000,0.5,a,1\n,1,,,0\n")
    ((features, label),) = fl.make_csv_dataset(
        path, 2, label_name="label", num_epochs=1, shuffle=False
    )
    expected = {
        "i": np.int32([1, 0]),
        "big": np.int64([3_000_000_000, 1]),
        "f": np.float32([0.5, 0]),
        "text": np.array(["a", ""], object),
    }
    assert exact((features, label)) == exact((expected, np.int32([1, 0])))


def test_make_csv_dataset_shuffles_for_ever_in_full_batches_and_resumes(write, tmp_path):
    for file in range(3):
        write("n\n" + "\n".join(str(file * 5 + n) for n in range(5)), f"{file}.csv")

    def build():
        return fl.make_csv_dataset(tmp_path / "*.csv", 5, shuffle_buffer_size=3).take(6)

    epochs = np.concatenate([batch["n"] for batch in build()]).reshape(2, 15)
    assert np.sort(epochs).tolist() == [list(range(15))] * 2
    assert epochs[0].tolist() != epochs[1].tolist()
    assert build().element_spec == {"n": fl.TensorSpec([5], np.int32)}
    assert_resumes(build)


def test_csv_spectrum(public_data):
    paths = sorted((public_data / "csv" / "csv-spectrum" / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        assert plain(fl.CsvDataset(path, column_types=[str] * len(expected[0]))) == expected


@pytest.mark.parametrize(
    ("name", "options", "rows", "key", "first"),
    [
        ("Sacramentorealestatetransactions.csv", {}, 985, "zip", 95838),
        ("census.txt", {}, 3, "GEOID", "00601"),
        ("comma_decimal.csv", {}, 2, "x", 3.14),
        ("issue_198.csv", {"na_value": "-"}, 6, "EURIBOR à 1 mois", -0.371),
        ("test_utf16.csv", {"encoding": "utf-16-le"}, 3, "col1", 1),
        ("test_basic.csv.gz", {}, 3, "col3", 3),
    ],
)
def test_awkward_public_files(public_data, name, options, rows, key, first):
    found = plain(fl.CsvDataset(public_data / "csv" / "julia-csv" / name, **options))
    assert (len(found), found[0][key]) == (rows, first)


def test_commas_win_where_they_give_the_declared_columns(write):
    path = write("a;b\nc;d\n")
    assert list(fl.CsvDataset(path, [""])) == [("a;b",), ("c;d",)]
    assert list(fl.CsvDataset(path, column_names=["x"])) == [{"x": "a;b"}, {"x": "c;d"}]
    assert list(fl.CsvDataset(path, ["", ""])) == [("a", "b"), ("c", "d")]


def test_apostrophes_do_not_decide_the_delimiter(write):
    rows = fl.CsvDataset(write("id,code\n1,a;'b';c\n2,d\n"))
    assert list(rows) == [{"id": 1, "code": "a;'b';c"}, {"id": 2, "code": "d"}]
