"""Parses the next chunks of a reader's files on all cores, from one file into the next."""

import functools
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, Protocol

from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.formats.parser import RecordStart
from feedline.runtime.lookahead import AutomaticLookahead, Task


class Parsed(NamedTuple):
    """The blocks of a chunk of records, or the failure that ends a file."""

    landmarks: dict[int, RecordStart]
    length: int
    blocks: Iterator[Block]


class ChunkedFile(Protocol):
    def next_task(self) -> Task[Parsed] | None:
        """Read the next chunk, and return the work that parses it. `None` at the file's end."""


class ParsingAhead:
    """One lookahead for all the files that a reader reads in turn."""

    def __init__(self, context: Context, open_following: Callable[[], ChunkedFile | None]):
        """`open_following` opens one more file ahead of its turn, if it can."""
        self.lookahead = AutomaticLookahead[Parsed](context, is_heavy=True)
        self._open_following = open_following
        self._files: deque[ChunkedFile] = deque()
        """The file of each chunk that has been read, and not yet handed on."""
        self._head: ChunkedFile | None = None
        """The file to read on from. `None` until all those chunks have been handed on."""

    def next_of(self, file: ChunkedFile, *, reads_on: bool = True) -> Parsed | None:
        """The next chunk of the file whose turn it is, or `None` at its end."""
        if not self._files:
            self._head = file
        elif self._files[0] is not file:
            return None
        result = self.lookahead.next_result(self._next_task if reads_on else lambda _: None)
        if result is None:
            return None
        self._files.popleft()
        return result[1]

    def _next_task(self, wanted: int) -> Task[Parsed] | None:
        task = None
        while (file := self._head) is not None and task is None:
            try:
                if (task := file.next_task()) is None:
                    self._head = self._open_following() if self._files else None
            except Exception as error:  # It belongs after the chunks that were read before it.
                task, self._head = Task[Parsed](functools.partial(_fail, error)), None
            if task is not None:
                self._files.append(file)
        return task


def _fail(error: Exception) -> NoReturn:
    raise error
