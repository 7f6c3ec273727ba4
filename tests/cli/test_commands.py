import itertools
import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.commands import main
from tests.helpers import plain
from tests.wire import example, frames, integers

TABLE = 'id,name,score\n1,"a, ""b""\nc",2.0\n2,007é,\n3,c,-0.25\n'
FORMS = ["csv", "tsv.gz", "jsonl", "parquet", "tfrecord", "tfrecord.gz"]


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def succeeds(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stderr) == (0, "")
    return result.stdout


def fails(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr.splitlines()


def test_peek_shows_the_schema_and_first_rows(write):
    assert succeeds("peek", write("n;x\n1;2,5\n2;3\n"), "-n", 1).splitlines() == [
        "csv, 1 file(s)",
        "  n  int64",
        "  x  float64",
        "{'n': 1, 'x': 2.5}",
    ]
    records = write(frames([example(ids=integers(*range(9)))]), "part-0")
    assert succeeds("peek", records).splitlines()[1:] == [
        "  ids  int64[9]",
        "{'ids': [0, 1, 2, 3, 4, 5, ...]}",
    ]


def test_peek_shows_records_that_are_no_examples_as_bytes(write):
    result = run("peek", write(frames([b"text"]), "a.tfrecord"))
    assert (result.stdout.splitlines()[-1], result.stderr[:8]) == ("b'text'", "Warning:")


@pytest.mark.parametrize("second", FORMS)
@pytest.mark.parametrize("first", FORMS)
def test_a_table_survives_any_two_conversions(first, second, write, tmp_path):
    paths = [write(TABLE), *(tmp_path / name for name in (f"a.{first}", f"b.{second}", "c.csv"))]
    for source, target in itertools.pairwise(paths):
        assert succeeds("convert", source, target) == f"Wrote 3 records to {target}.\n"
    assert paths[-1].read_text(encoding="utf-8") == TABLE
    nameless = paths[1].rename(tmp_path / "nameless")
    assert succeeds("count", nameless) == "3\n"
    assert succeeds("verify", nameless, nameless) == "OK: 6 records in 2 file(s).\n"


def test_lists_structs_and_integers_with_gaps_stay_what_they_are(write, tmp_path):
    rows = [{"n": 2**62 + 1, "at": {"x": 1}, "ids": [1, 2]}, {"n": None, "at": None, "ids": []}]
    source = write("\n".join(map(json.dumps, rows)), "a.jsonl")
    succeeds("convert", source, tmp_path / "b.parquet")
    succeeds("convert", tmp_path / "b.parquet", tmp_path / "c.jsonl")
    assert list(map(json.loads, (tmp_path / "c.jsonl").read_text().splitlines())) == rows
    succeeds("convert", source, tmp_path / "d.tfrecord")
    succeeds("convert", tmp_path / "d.tfrecord", tmp_path / "e.parquet")
    assert pq.read_table(tmp_path / "e.parquet").to_pydict() == {
        "at.x": [1, None],
        "ids": [[1, 2], []],
        "n": [2**62 + 1, None],
    }
    assert "lists of 'ids'" in fails("convert", source, tmp_path / "f.csv")[0]
    succeeds("convert", source, tmp_path / "f.csv", "--columns", "at,n")
    assert (tmp_path / "f.csv").read_text() == f'at.x,n\n1,{2**62 + 1}\n"",\n'


def test_rounding_is_a_warning_and_bytes_that_are_no_text_an_error(write, tmp_path):
    result = run("convert", write("a,b\n5.1,0.123456789012\n"), tmp_path / "a.tfrecord")
    assert result.stderr == "Warning: tf.Example has 32-bit floats, so ['b'] lost digits.\n"
    pq.write_table(pa.table({"raw": [b"\xff"]}), tmp_path / "a.parquet")
    assert "no form as text" in fails("convert", tmp_path / "a.parquet", tmp_path / "a.jsonl")[0]


def test_a_conversion_that_fails_leaves_the_old_output(write, tmp_path):
    source, target = write('{"a": 1}\n' * 5 + "oops\n", "a.jsonl"), write("old", "b.csv")
    (line,) = fails("convert", source, target)
    assert line.startswith(f"Error: {source}, line 6")
    assert (target.read_text(), sorted(tmp_path.iterdir())) == ("old", [source, target])


def test_verify_lists_each_problem_and_count_stops_at_the_first(write):
    data = bytearray(frames([b"a", b"b", b"c"])[:-1])
    data[12] ^= 1
    path = write(bytes(data), "a.tfrecord")
    flipped, cut, total = fails("verify", path)
    assert "record 0 at offset 0" in flipped
    assert "record 2 at offset 34" in cut
    assert total == "Error: 2 problem(s), and 1 good records."
    assert fails("count", path) == [f"Error: {flipped}"]


def test_options_mend_a_file(write, tmp_path):
    path = write("junk\n01/02/2024|é\n".encode("cp1252"))
    options = ["--encoding=cp1252", "--skip=1", "--field-delim=|", "--column-names=day,word"]
    succeeds("convert", path, tmp_path / "a.jsonl", *options, "--column-types=day=%d/%m/%Y")
    assert plain(fl.JsonLinesDataset(tmp_path / "a.jsonl")) == [{"day": "2024-02-01", "word": "é"}]


def test_a_saved_dataset_is_read_too(tmp_path):
    fl.Dataset.range(4).save(tmp_path)
    assert succeeds("verify", tmp_path).startswith("OK: 4 ")
    assert succeeds("count", tmp_path) == "4\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("peek missing.csv", "No file is named"),
        ("count data.csv --format parquet", "can't be read as Parquet"),
        ("count data.csv --format jsonl --skip 1", "--skip is not for jsonl"),
        ("convert data.csv out.xyz", "Pass --to"),
        ("convert data.csv nowhere/out.csv", "a folder that exists"),
        ("peek data.csv --columns b", "no column 'b'"),
    ],
)
def test_an_error_is_one_line(arguments, message, write, tmp_path, monkeypatch):
    monkeypatch.chdir(write("a\n1\n").parent)
    (line,) = fails(*arguments.split())
    assert message in line


@pytest.mark.parametrize("command", ["peek", "count", "verify", "convert"])
def test_each_command_has_help(command):
    assert command in succeeds("--help")
    assert "--format" in succeeds(command, "--help")


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(write):
    import termios

    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [sys.executable, "-m", "feedline", "count", write(TABLE)]
    assert subprocess.check_output(command, stderr=theirs) == b"3\n"
    assert b"Counting" in os.read(ours, 1000)
    for descriptor in (ours, theirs):
        os.close(descriptor)


@pytest.mark.parametrize(("name", "text"), [("a.tsv", "a\tb\n1\t2\n"), ("a.tsv.csv", "a,b\n1,2\n")])
def test_the_last_extension_decides_the_delimiter(write, tmp_path, name, text):
    succeeds("convert", write("a;b\n1;2\n"), tmp_path / name)
    assert (tmp_path / name).read_text() == text


def test_an_object_without_keys_is_refused_for_parquet(write, tmp_path):
    (line,) = fails("convert", write('{"a": 1, "b": {}}', "a.jsonl"), tmp_path / "a.parquet")
    assert "Parquet can't hold" in line
    assert not (tmp_path / "a.parquet").exists()


FORMULAS = [
    *("=1+1", "=A1", " =1", "\t=1", "@SUM(A1)", "+SUM(A1)", "-1+sum(A1)", "+A1 + SUM(B1)"),
    *("-2+3+cmd|' /C calc'!A0", "@ SUM(A1)", '+"a b"&T(A1)', "+1+1", "-A1*2", "+A1"),
]
NO_FORMULAS = [
    *("@name", "- item", "-5", "+1.5e-3", "+47 22 33 44 55", "+1 (555) 010-2000", "+1-555-0100"),
    *(
        "=",
        "====",
        "-",
        "--flag",
        "a=1",
        "- see f(x)",
        "@name thanks (again)!",
        "-_-",
        "-5%",
        "@name | wow!",
        "",
    ),
]


def table_of(cells, write):
    return write("\n".join(json.dumps({"n": -1, "text": cell}) for cell in cells), "a.jsonl")


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_formula_stops_a_conversion_to_csv_and_is_named(formula, write, tmp_path):
    (message,) = fails("convert", table_of([None, formula], write), tmp_path / "b.csv")
    assert f"Row 2, column 'text': a spreadsheet would run {formula!r}" in message
    assert not (tmp_path / "b.csv").exists()


@pytest.mark.parametrize(("policy", "prefix"), [("keep", ""), ("escape", "'")])
def test_formulas_are_kept_or_escaped_on_request(policy, prefix, write, tmp_path):
    source = table_of(FORMULAS + NO_FORMULAS, write)
    succeeds("convert", source, tmp_path / "b.tsv", "--formulas", policy)
    cells = [row["text"] for row in fl.CsvDataset(tmp_path / "b.tsv", field_delim="\t")]
    assert cells == [prefix + formula for formula in FORMULAS] + NO_FORMULAS


def test_a_formula_counts_in_the_header_too_but_in_no_other_format(write, tmp_path):
    source = write('{"=1+1": "=2+2"}', "a.jsonl")
    assert "The header: a spreadsheet" in fails("convert", source, tmp_path / "b.csv")[0]
    succeeds("convert", source, tmp_path / "b.parquet")


CHAT = """{"id": 1, "turns": [{"role": "user", "n": 1}, {"role": null, "n": 2}]}
{"id": 2, "turns": []}
"""
UNLIKE = '{"id": 1, "turns": [{"b": "é"}, {"b": [1], "a": 1}, {"a": 0.5}]}\n'


def test_lists_of_objects_are_shown_and_survive_parquet(write, tmp_path):
    path = write(CHAT, "a.jsonl")
    assert succeeds("peek", path).splitlines()[2:] == [
        "  turns  object",
        "{'id': 1, 'turns': [{'role': 'user', 'n': 1}, {'role': None, 'n': 2}]}",
        "{'id': 2, 'turns': []}",
    ]
    succeeds("convert", path, tmp_path / "b.parquet")
    succeeds("convert", tmp_path / "b.parquet", tmp_path / "c.jsonl")
    assert (tmp_path / "c.jsonl").read_text() == CHAT
    for name in ("d.csv", "d.tfrecord"):
        assert "'turns'. Name the others" in fails("convert", path, tmp_path / name)[0]


def test_only_json_holds_objects_that_differ_in_type(write, tmp_path):
    succeeds("convert", path := write(UNLIKE, "a.jsonl"), tmp_path / "b.jsonl")
    assert (tmp_path / "b.jsonl").read_text() == UNLIKE
    assert "'turns' differ" in fails("convert", path, tmp_path / "c.parquet")[0]
    assert "Wrote 1" in succeeds("convert", path, tmp_path / "c.parquet", "--columns", "id")


def test_convert_clears_up_after_a_killed_run_and_its_rows_of_gaps_read_back(write, tmp_path):
    source = write('{"a": 1, "b": "x"}\n{"a": null, "b": null}\n', "a.jsonl")
    left = write("a,b\n", ".out.csv.7.8.tmp")
    succeeds("convert", source, tmp_path / "out.csv")
    assert not left.exists()
    assert [row["b"] for row in fl.CsvDataset(tmp_path / "out.csv")] == ["x", ""]
