"""Reads the rows of a SQL query, through any DB-API connection."""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedline.base.errors import CheckpointError, Failure, InvalidArgumentError
from feedline.base.halving import halving
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.digests import digest
from feedline.data.elements import object_array
from feedline.data.signature import declared_cast
from feedline.data.spec import UNKNOWN_CARDINALITY, Spec, TensorSpec, dtype_name
from feedline.data.text import Text
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, ended_early, fields_of
from feedline.engine.node import Node
from feedline.engine.traits import STREAMED_SOURCE
from feedline.files.file_list import describe_files
from feedline.files.locations import File
from feedline.files.versions import changed

_FIRST_ROWS = 16
_DIGESTED = 4
_STRINGS = (str, bytes, bytearray, memoryview)


@dataclass(frozen=True)
class SqliteFile:
    file: File

    def __call__(self) -> sqlite3.Connection:
        """Connect read-only, so that a wrong name makes no database and a query changes none."""
        self.file.note()
        File(f"{self.file.name}-wal").note()
        uri = f"{Path(self.file.name).as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)

    def check(self, before: os.stat_result) -> None:
        """Raise if the file has been overwritten since a transaction that is still open began.

        SQLite's own writers wait for that transaction, unless they have a write-ahead log. The
        file is not opened here, since closing it would drop the process's locks on it.
        """
        with contextlib.suppress(FileNotFoundError):
            now, log = os.stat(self.file.name), Path(f"{os.path.realpath(self.file.name)}-wal")
            differs = (now.st_size, now.st_mtime_ns) != (before.st_size, before.st_mtime_ns)
            has_log = log.exists() and log.stat().st_size
            if differs and os.path.samestat(now, before) and not has_log:
                raise changed(self.file.name)


class Sql(Node):
    """The rows of a query. A restore runs the query again, and skips the rows already read.

    A server may then return the rows in another order, so the state has digests of the first few.
    """

    kind = "sql"
    traits = STREAMED_SOURCE

    connect: Callable[[], Any]
    query: str
    types: Spec

    @property
    def spec(self) -> Spec:
        return self.types

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    @property
    def has_hidden_input(self) -> bool:
        return not isinstance(self.connect, SqliteFile)

    def arguments(self) -> dict[str, Any]:
        files = describe_files([self.connect.file]) if isinstance(self.connect, SqliteFile) else {}
        return {"query": f"{zlib.crc32(self.query.encode()):08x}", **files}

    def title(self) -> str:
        return f"sql({' '.join(self.query.split())!r:.60})"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _SqlCursor(self, context, position, state)


class _SqlCursor(Cursor):
    """Connects when it is first read, since a connection may belong to the thread that made it."""

    def __init__(self, node: Sql, context: Context, position: int, state: State):
        super().__init__(position=position, pure=True)
        self._node = node
        self._context = context
        self._leaves, self._structure = nest.flatten(node.types)
        self._first: list[int] = fields_of(state).get("first", []) if position else []
        self._opened = contextlib.ExitStack()
        self._blocks = self._read(position)
        self._database = node.connect if isinstance(node.connect, SqliteFile) else None
        if self._database is not None:
            file = self._database.file
            with contextlib.suppress(OSError):  # Reading will report the error.
                context.files.add(file.reading(context), file.stamp().size, 0)

    def state(self, position: int) -> State:
        return {"first": self._first} if self._first else None

    def _produce(self, wanted: int) -> Block | None:
        return next(self._blocks, None)

    def _read(self, start: int) -> Iterator[Block]:
        done, count = 0, _FIRST_ROWS
        try:
            connection = self._opened.enter_context(contextlib.closing(self._node.connect()))
            cursor = self._opened.enter_context(contextlib.closing(connection.cursor()))
            fetch = self._execute(cursor)
            names = [column[0] for column in cursor.description or ()]
            if len(names) != len(self._leaves):
                raise InvalidArgumentError(
                    f"Expected a column for each of the {len(self._leaves)} output_types, "
                    f"but the query gives {names}."
                )
            while rows := _as_sequences(fetch(count), names):
                if not done and self._database is None:
                    self._compare_first(rows[:_DIGESTED], names)
                if wanted := rows[max(0, start - done) :]:
                    yield from self._converted(wanted, names, max(start, done))
                done += len(rows)
                size = max(sum(map(_size, row)) for row in (rows[0], rows[-1]))
                count = min(4 * count, self._context.block_rows(size))
        except CheckpointError:
            raise
        except Exception as error:
            if start != done + 1:  # Otherwise the saved pass has delivered this failure.
                yield Rows([Failure(error, f"In {self._node}.", truncates=True)])
        else:
            if done < start:
                raise ended_early(start, done)

    def _compare_first(self, rows: Sequence[Any], names: list[str]) -> None:
        found = [digest(row) for x in self._converted(rows, names, 0) for row in x.elements()]
        is_checked = self._context.options.external_state in (None, "fail")
        if is_checked and found[: len(self._first)] != self._first:
            raise CheckpointError(
                f"The iterator can't be resumed exactly: {self._node} now starts with other rows "
                "than when the state was taken. Give the query an ORDER BY or, to go on anyway, "
                "set Options(external_state='warn')."
            )
        self._first = found

    def _execute(self, cursor: Any) -> Callable[[int], Sequence[Any]]:
        """Runs the query, and returns a function like `fetchmany`."""
        if (database := self._database) is None:
            cursor.execute(self._node.query)
            return cursor.fetchmany  # type: ignore[no-any-return]
        cursor.execute("BEGIN")
        cursor.execute(self._node.query)
        before = os.stat(database.file.name)

        def fetch(count: int) -> Sequence[Any]:
            if not cursor.connection.in_transaction:
                return []
            try:
                rows: Sequence[Any] = cursor.fetchmany(count)
            finally:
                database.check(before)  # An overwritten file explains any error of SQLite's.
            if len(rows) < count:
                cursor.connection.rollback()  # Writers need not wait for the last rows to be used.
            return rows

        return fetch

    def _converted(self, rows: Sequence[Any], names: list[str], first: int) -> Iterator[Block]:
        def convert(some: slice) -> Block:
            columns = list(map(_column, zip(*rows[some], strict=True), self._leaves, names))
            return Columns(self._structure, columns, some.stop - some.start)

        def failed(row: int, error: Exception) -> Block:
            return Rows([Failure(error, f"In {self._node}, on row {first + row}.")])

        return halving(len(rows), convert, InvalidArgumentError, failed)

    def _release(self) -> None:
        self._blocks = iter(())
        self._opened.close()


def _as_sequences(rows: Sequence[Any], names: list[str]) -> Sequence[Any]:
    """Rows with their cells in the query's order. A cursor may have been set up to give dicts."""
    if not rows:
        return rows
    first = rows[0]
    if isinstance(first, _STRINGS) or not isinstance(first, Sized) or len(first) != len(names):
        raise InvalidArgumentError(
            f"Expected each row as a sequence or a dict with a cell for each of {names}, but got "
            f"{first!r:.80}. Use the driver's default rows."
        )
    if not isinstance(first, Mapping):
        return rows
    keys = names if first.keys() == set(names) else list(first)  # A driver may rename columns.
    return [[row[key] for key in keys] for row in rows]


def _size(value: Any) -> int:
    return 64 + (len(value) if isinstance(value, _STRINGS) else 0)


def _column(values: Sequence[Any], spec: TensorSpec, name: str) -> Column:
    dtype, kinds = spec.dtype, set(map(type, values))
    are_scalars = not any(issubclass(kind, Sized) for kind in kinds)  # NumPy would unpack these.
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if spec.is_text:
            texts = values if kinds == {dtype} else [_as_text(value, dtype) for value in values]
            return Text(object_array(texts), dtype)
        if dtype.kind in "mM" and not any(issubclass(x, Sized) for x in kinds - {str, bytes}):
            return np.array(values, dtype)
        if dtype.kind == "f" and are_scalars:
            return declared_cast(np.array(values, np.float64), dtype)
        if kinds <= {int, bool}:
            return declared_cast(np.array(values, dtype if dtype.kind in "iu" else None), dtype)
        if are_scalars and all(int(value) == value for value in values):
            return _column(list(map(int, values)), spec, name)
    gap = " Declare a float, or fill it with COALESCE." if values[0] is None else ""
    raise InvalidArgumentError(
        f"Expected {dtype_name(dtype)} in the column {name!r}, but got {values[0]!r:.80}.{gap}"
    )


def _as_text(value: Any, dtype: type) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value) if dtype is bytes else str(value, "utf-8")
    if isinstance(value, dict | list):  # As drivers give the values of JSON and array columns.
        value = json.dumps(value, ensure_ascii=False, default=str)
    elif not isinstance(value, str) and str(value) == object.__repr__(value):
        raise TypeError  # Its text would be an address in memory.
    text = "" if value is None else str(value)
    return text if dtype is str else text.encode()
