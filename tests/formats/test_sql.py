import contextlib
import functools
import sqlite3

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, exact, full_message, outcomes, plain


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
