"""The rows of a query."""

from __future__ import annotations

import contextlib
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.block import Block, Columns, Rows
from feedline.core.column import Column
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State, ended_early
from feedline.core.elements import object_array
from feedline.core.errors import Failure, InvalidArgumentError
from feedline.core.node import Node
from feedline.core.signature import declared_cast
from feedline.core.spec import UNKNOWN_CARDINALITY, Spec, TensorSpec, dtype_name
from feedline.core.text import Text
from feedline.core.traits import STREAMED_SOURCE
from feedline.formats.files import describe_files
from feedline.formats.locations import File

_FIRST_ROWS = 16


@dataclass(frozen=True)
class SqliteFile:
    file: File

    def __call__(self) -> sqlite3.Connection:
        """Read-only, so that a wrong name makes no database and a query changes none."""
        self.file.note()
        File(f"{self.file.name}-wal").note()
        uri = f"{Path(self.file.name).as_uri()}?mode=ro"
        return sqlite3.connect(uri, uri=True, check_same_thread=False)


@dataclass(frozen=True, eq=False, repr=False)
class Sql(Node):
    """It has no state: a restore runs the query again, and passes over the rows so far."""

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
        return _SqlCursor(self, context, position)


class _SqlCursor(Cursor):
    """Connects when it is first read, since a connection may belong to the thread that made it."""

    def __init__(self, node: Sql, context: Context, position: int):
        super().__init__(position=position, pure=True)
        self._node = node
        self._context = context
        self._leaves, self._structure = nest.flatten(node.types)
        self._opened = contextlib.ExitStack()
        self._blocks = self._read(position)

    def _produce(self, wanted: int) -> Block | None:
        return next(self._blocks, None)

    def _read(self, start: int) -> Iterator[Block]:
        done, count = 0, _FIRST_ROWS
        try:
            connection = self._opened.enter_context(contextlib.closing(self._node.connect()))
            cursor = self._opened.enter_context(contextlib.closing(connection.cursor()))
            cursor.execute(self._node.query)
            names = [column[0] for column in cursor.description or ()]
            if len(names) != len(self._leaves):
                raise InvalidArgumentError(
                    f"Expected a column for each of the {len(self._leaves)} output_types, "
                    f"but the query gives {names}."
                )
            while rows := cursor.fetchmany(count):
                if wanted := rows[max(0, start - done) :]:
                    yield from self._converted(wanted, names, max(start, done))
                done += len(rows)
                size = max(sum(map(_size, row)) for row in (rows[0], rows[-1]))
                count = min(4 * count, self._context.block_rows(size))
        except Exception as error:
            if start != done + 1:  # Otherwise this very failure came before the restore.
                yield Rows([Failure(error, f"In {self._node}.", truncates=True)])
        else:
            if done < start:
                raise ended_early(start, done)

    def _converted(self, rows: Sequence[Any], names: list[str], first: int) -> Iterator[Block]:
        block: Block | None
        try:
            columns = list(map(_column, zip(*rows, strict=True), self._leaves, names))
            block = Columns(self._structure, columns, len(rows))
        except InvalidArgumentError as error:
            note = f"In {self._node}, on row {first}."
            block = Rows([Failure(error, note)]) if len(rows) == 1 else None
        if block is not None:
            yield block
        else:
            half = len(rows) // 2
            yield from self._converted(rows[:half], names, first)
            yield from self._converted(rows[half:], names, first + half)

    def _release(self) -> None:
        self._blocks = iter(())
        self._opened.close()


def _size(value: Any) -> int:
    return 64 + (len(value) if isinstance(value, str | bytes) else 0)


def _column(values: Sequence[Any], spec: TensorSpec, name: str) -> Column:
    dtype, kinds = spec.dtype, set(map(type, values))
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        if spec.is_text:
            texts = values if kinds == {dtype} else [_as_text(value, dtype) for value in values]
            return Text(object_array(texts), dtype)
        if dtype.kind in "mM":
            return np.array(values, dtype)
        if dtype.kind == "f" and not kinds & {str, bytes}:
            return declared_cast(np.array(values, np.float64), dtype)
        if kinds <= {int, bool}:
            return declared_cast(np.array(values, dtype if dtype.kind in "iu" else None), dtype)
        if not kinds & {str, bytes} and all(int(value) == value for value in values):
            return _column(list(map(int, values)), spec, name)
    gap = " Declare a float, or fill it with COALESCE." if values[0] is None else ""
    raise InvalidArgumentError(
        f"Expected {dtype_name(dtype)} in the column {name!r}, but got {values[0]!r:.80}.{gap}"
    )


def _as_text(value: Any, dtype: type) -> Any:
    if isinstance(value, bytes | memoryview):
        return bytes(value) if dtype is bytes else str(value, "utf-8")
    text = "" if value is None else str(value)
    return text if dtype is str else text.encode()
