"""Readers parse only some columns, and no function can tell."""

import json

import pyarrow
import pyarrow.csv
import pyarrow.parquet
import pytest

import feedline as fl
from tests.helpers import exact, outcomes
from tests.tracing.oracle import bodies, define

TABLE = {
    "code": ["a1", "b", "c2", "d"] * 5,
    "price": [n + 0.5 for n in range(20)],
    "id": list(range(100, 120)),
    "n": [n - 3 for n in range(20)],
    "name": [f"item {n}" for n in range(20)],
}
BODIES = bodies(r"""
    m = re.match(r"([a-z])(\d)?", row["code"])
    return (row["price"] if m.group(2) is None else 0.25) > 1

    _, digit = re.match(r"([a-z])(?:(\d)|$)", row["code"]).groups()
    return row["id"] % 3 == 0 if digit is None else True

    if row["n"] == 4:
        raise ValueError(f"{row['id']}")
    return True

    if row["n"] == 4:
        raise ValueError(row["name"])
    return True

    if row["n"] == 4:
        raise KeyError(row)
    return True

    assert row["n"] != 4, "bad " + row["name"]
    return True

    if row["n"] == 4:
        if row["id"] > 0:
            raise ValueError("positive")
        raise ValueError("zero")
    return True

    if row["n"] == 4:
        TABLE[row["id"]]
        raise ValueError("in the table")
    return True

    parts = re.split(r"(\d)|b", row["code"])
    return row["id"] % 4 == 1 if any([part is None for part in parts]) else False

    ones = np.ones((abs(row["n"]), 3))
    return row["id"] > 0 if len(np.diagonal(ones)) < 3 else False

    root = float(row["n"]) ** 0.5
    return row["id"] > 100 if isinstance(root, complex) else True

    return math.isclose(row["n"], 0, abs_tol=row["price"] / 2)

    return row["code"].replace("b", "{0[name]}").format(row) == "item 1"
""")
BETWEEN = {
    "nothing": lambda rows: rows,
    "shuffle": lambda rows: rows.shuffle(7, seed=0, reshuffle_each_iteration=False).prefetch(),
    "batches": lambda rows: rows.batch(3).unbatch().repeat(2).skip(1),
    "functions": lambda rows: rows.filter(lambda row: row["n"] != 9).map(lambda row: {**row}),
}
STAGES = {
    "map": lambda rows, f: rows.map(f),
    "filter": lambda rows, f: rows.filter(f).map(lambda row: row["n"]),
    "take_while": lambda rows, f: rows.take_while(f).map(lambda row: row["n"]),
    "scan": lambda rows, f: rows.scan(0, lambda count, row: (count + 1, f(row))),
    "key": lambda rows, f: rows.group_by_window(f, lambda _, part: part, 2).map(lambda r: r["n"]),
}


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    folder, table = tmp_path_factory.mktemp("tables"), pyarrow.table(TABLE)
    pyarrow.csv.write_csv(table, folder / "rows.csv")
    pyarrow.parquet.write_table(table, folder / "rows.parquet")
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, table.to_pylist())))
    return {
        "csv": fl.CsvDataset(folder / "rows.csv"),
        "parquet": fl.ParquetDataset(folder / "rows.parquet"),
        "json": fl.JsonLinesDataset(folder / "rows.jsonl"),
        "table": fl.Dataset.from_arrow(table),
        "batches": fl.make_csv_dataset(
            folder / "rows.csv", 3, num_epochs=1, shuffle=False
        ).unbatch(),
    }


def assert_as_with_all_columns(dataset):
    def results(source):
        return [repr(x) if isinstance(x, Exception) else exact(x) for x in outcomes(source)]

    assert results(dataset) == results(dataset.with_options(fl.Options(debug=True)))


@pytest.mark.parametrize("body", BODIES)
def test_a_row_that_goes_to_the_function_has_what_that_reads(readers, body):
    function = define("row", body)
    for rows in readers.values():
        assert_as_with_all_columns(rows.map(function))
    for between, stage in zip([*BETWEEN.values()] * 2, [*STAGES.values()][1:] * 2, strict=True):
        assert_as_with_all_columns(stage(between(readers["csv"]), function))
    for between in BETWEEN.values():
        assert_as_with_all_columns(between(readers["parquet"]).map(function))


def test_a_worker_process_gets_what_the_function_reads(readers):
    rows = readers["parquet"].map(define("row", BODIES[0]), 1, executor="process")
    assert list(rows) == [n % 2 == 1 for n in range(20)]


def test_a_missing_group_is_followed_into_the_next_map(readers):
    first = define("row", r"""{**row, "digit": re.match(r"\w(\d)?", row["code"]).group(1)}""")
    rows = readers["csv"].map(first).map(lambda row: row["id"] if row["digit"] is None else 0)
    assert list(rows.take(4)) == [0, 101, 0, 103]


@pytest.mark.parametrize(
    "body",
    bodies(r"""
        if row["n"] == 4:
            raise ValueError("four")
        return row["code"]

        assert row["n"] != 4
        return row["code"]

        return re.match(r"(\w)(\d*)", row["code"]).group(2), row["n"]

        first, second = row["code"].split("1")
        return first, math.floor(row["n"])
    """),
)
def test_an_error_that_reads_nothing_keeps_the_pruning(readers, body):
    rows = readers["csv"].map(define("row", body))
    assert "parses 2 of 5 columns" in rows.explain()
    assert_as_with_all_columns(rows)


@pytest.mark.parametrize(
    "build",
    [
        lambda rows: rows.unbatch().map(lambda row: row["a"]),
        lambda rows: rows.unbatch().map(lambda row: 1),
        lambda rows: rows.batch(2).map(lambda row: row["a"]),
        lambda rows: (
            rows.map(lambda row: {**row, "a": row["a"][::-1]}).unbatch().map(lambda row: row["a"])
        ),
    ],
)
def test_the_lengths_of_lists_that_nothing_reads_still_count(tmp_path, build):
    table = pyarrow.table({"a": [[1, 2], [3], [4, 5, 6]], "b": [[7, 8], [9], [0, 1, 2]]})
    pyarrow.parquet.write_table(table, tmp_path / "lists.parquet")
    assert_as_with_all_columns(build(fl.ParquetDataset(tmp_path / "lists.parquet")))
