import contextlib
import functools
import os
import sqlite3

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, exact, full_message, outcomes, plain, saved


@pytest.fixture
def database(tmp_path):
    path = tmp_path / "odd ?#% name.db"
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE t (id, name, score, raw)")
        rows = [(i, f"n{i}", i / 2 if i else None, b"\0") for i in range(40)]
        connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
    return path


def test_rows_have_the_declared_types_and_structure(database):
    types = (np.int32, str, np.float32, bytes)
    rows = list(fl.SqlDataset("sqlite", database, "SELECT * FROM t", types))
    assert exact(rows[0]) == exact((np.int32(0), "n0", np.float32("nan"), b"\0"))
    named = fl.SqlDataset("sqlite", database, "SELECT id, name FROM t", {"id": int, "name": str})
    assert plain(named)[39] == {"id": 39, "name": "n39"}


def test_each_pass_has_a_connection_of_its_own_and_closes_it(database):
    connections = []

    def connect():
        connections.append(sqlite3.connect(database))
        return connections[-1]

    dataset = fl.SqlDataset(connect, None, "SELECT id FROM t", (int,))
    assert plain(dataset.take(1)) == plain(dataset.take(1)) == [(0,)]
    for connection in connections:
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            connection.cursor()
    assert fl.SqlDataset(sqlite3.connect, database, "SELECT 1", [int]).prefetch().count() == 1


def test_a_value_that_does_not_fit_fails_its_row_alone(database):
    build = functools.partial(fl.SqlDataset, "sqlite", database, "SELECT score FROM t", (int,))
    gap, fraction, whole, *_ = outcomes(build())
    assert "COALESCE" in str(gap)
    assert "on row 1" in full_message(fraction)
    assert plain(whole) == (1,)
    assert_resumes(build)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("SELECT * FROM t", "gives"),
        ("SELECT x FROM t", "no such column"),
        ("DROP TABLE t", "readonly"),
    ],
)
def test_a_wrong_query_is_an_error_and_changes_nothing(query, message, database):
    (error,) = outcomes(fl.SqlDataset("sqlite", database, query, (int,)))
    assert message in str(error)
    assert fl.SqlDataset("sqlite", database, "SELECT id FROM t", (int,)).count() == 40


def test_a_missing_database_is_not_made(tmp_path):
    with pytest.raises(fl.NotFoundError):
        fl.SqlDataset("sqlite", tmp_path / "none.db", "SELECT 1", (int,))
    assert not list(tmp_path.iterdir())


def with_rows(make_row):
    def connect():
        connection = sqlite3.connect(":memory:")
        connection.row_factory = lambda cursor, row: make_row(*row)
        return connection

    return connect


@pytest.mark.parametrize(
    "make_row",
    [lambda a, b: {"a": a, "b": b}, lambda a, b: {"b": b, "a": a}, lambda a, b: {"A": a, "t.b": b}],
)
def test_rows_that_are_dicts_give_their_values(make_row):
    rows = fl.SqlDataset(with_rows(make_row), None, "SELECT 'x' AS a, 'y' AS b", (str, str))
    assert plain(rows) == [("x", "y")]


@pytest.mark.parametrize("make_row", [lambda a, b: a, lambda a, b: {"a": b}, lambda a, b: object()])
def test_rows_that_lack_a_cell_for_each_column_are_refused(make_row):
    rows = fl.SqlDataset(with_rows(make_row), None, "SELECT 'xy' AS a, 'z' AS a", (str, str))
    with pytest.raises(fl.InvalidArgumentError, match="Use the driver's default rows"):
        list(rows)


@pytest.mark.parametrize(
    ("cell", "dtype", "expected"),
    [
        (bytearray(b"\0\xff"), bytes, b"\0\xff"),
        (bytearray("é", "utf-8"), str, "é"),
        (memoryview(b"a"), bytes, b"a"),
        ({"a": [True, None]}, str, '{"a": [true, null]}'),
        (bytearray(b"7"), float, None),
        (bytearray(b"7"), "M8[s]", None),
        ([1.5, 2], float, None),
        (object(), str, None),
    ],
)
def test_a_cell_gives_its_value_or_an_error(cell, dtype, expected):
    (row,) = outcomes(fl.SqlDataset(with_rows(lambda _: (cell,)), None, "SELECT 1", (dtype,)))
    assert row == (expected,) if expected else isinstance(row, fl.InvalidArgumentError)


def numbered(path, first, count=2000, journal="DELETE"):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"PRAGMA journal_mode={journal}")
        connection.execute("CREATE TABLE t (n, filler)")
        connection.executemany(
            "INSERT INTO t VALUES (?, zeroblob(99))", zip(range(first, first + count))
        )
    return path


def numbers_in(path):
    return iter(fl.SqlDataset("sqlite", path, "SELECT n FROM t", int))


@pytest.mark.parametrize("journal", ["DELETE", "WAL"])
@pytest.mark.parametrize(
    "change",
    [lambda old, new: old.write_bytes(new.read_bytes()), lambda old, _: os.truncate(old, 0)],
)
def test_a_database_that_is_overwritten_gives_old_rows_and_then_an_error(change, journal, tmp_path):
    rows = numbers_in(old := numbered(tmp_path / "old", 0, journal=journal))
    next(rows)
    change(old, numbered(tmp_path / "new", 5000, journal=journal))
    *rest, error = outcomes(rows)
    assert rest == list(range(1, len(rest) + 1))
    assert isinstance(error, fl.DataLossError)


def test_a_database_that_is_renamed_over_is_read_whole_but_fits_no_state(tmp_path):
    rows = numbers_in(old := numbered(tmp_path / "old", 0))
    next(rows)
    numbered(tmp_path / "new", 5000, 3000).replace(old)
    state = saved(rows)
    assert plain(rows) == list(range(1, 2000))
    with pytest.raises(fl.CheckpointError, match="other files"):
        numbers_in(old).load_state_dict(state)


@pytest.mark.parametrize(("journal", "count"), [("WAL", 2000), ("DELETE", 5)])
def test_a_writer_that_sqlite_lets_in_does_not_end_a_pass(journal, count, tmp_path):
    path = numbered(tmp_path / "a", 0, count, journal)
    with contextlib.closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as writer:
        writer.execute("UPDATE t SET filler = zeroblob(999)")
        next(rows := numbers_in(path))
        writer.execute("UPDATE t SET n = -1")
        writer.execute("PRAGMA wal_checkpoint")
        assert plain(rows) == list(range(1, count))


def test_a_restore_notices_a_server_whose_rows_come_in_another_order(database):
    orders = ["OFF"]

    def connect():
        connection = sqlite3.connect(database)
        connection.execute(f"PRAGMA reverse_unordered_selects = {orders[-1]}")
        return connection

    dataset = fl.SqlDataset(connect, None, "SELECT id FROM t", int)
    assert_resumes(lambda: dataset)
    with iter(dataset) as first, iter(dataset) as second:
        next(first)
        orders.append("ON")
        second.load_state_dict(saved(first))
        with pytest.raises(fl.CheckpointError, match="ORDER BY"):
            next(second)
