"""Reads one file of a reader: parsing its chunks, seeking in it, and resuming."""

import contextlib
import errno
import functools
import itertools
from collections.abc import Generator, Iterator
from functools import cached_property
from typing import Any, ClassVar, Protocol

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import Error, Failure, NotFoundError
from feedline.data.block import Block, Rows
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.opened_files import changed_since_saved
from feedline.engine.replay import Replaying
from feedline.files.locations import File
from feedline.files.parts import FilePart
from feedline.formats.parser import Index, Parser, RawRecords, RecordStart
from feedline.formats.parsing_ahead import Parsed, ParsingAhead
from feedline.formats.part_records import records_of_part
from feedline.runtime.lookahead import Task

_MIN_SEEK = 256


class FileReader(Protocol):
    """What a file's cursor needs of the `Reader` that opens it."""

    blocks_per_read: ClassVar[int]

    @property
    def buffer_size(self) -> int | None: ...

    @property
    def seeks(self) -> bool: ...

    def parser_of(self, file: File) -> Parser[Any]: ...


class FileCursor(Replaying[RecordStart | None], Cursor):
    """Reads one file. Each chunk's start is a landmark, and skipped records are not parsed."""

    def __init__(
        self,
        node: FileReader,
        context: Context,
        name: Element,
        state: State,
        ahead: ParsingAhead | None = None,
        *,
        is_early: bool = False,
    ):
        state = fields_of(state)
        super().__init__(position=state.get("start", 0), pure=True)
        self._node = node
        self._part = name if isinstance(name, FilePart) else None
        self._name = name if self._part is None else self._part.name
        self._context, self._ahead = context, ahead
        self.marked: list[int] = []
        """The positions of the latest chunk's landmarks."""
        self._is_early = is_early
        """Whether the file is read ahead of its turn, and so belongs in no saved state yet."""
        self._file: File | None = None
        self._length: int | None = None
        self._size = node.buffer_size or node.blocks_per_read * context.block_bytes
        place = RecordStart(state["offset"], state["line"]) if state else None
        self._start_marking(self.position, place)
        self._chunks = self._read(place)
        self._pieces: Iterator[Block] = iter(())
        self._parsed_until = self.position
        self._unparsed: RawRecords | Failure | None = None
        if not is_early:
            self._verify(state)

    def _state_from(self, start: int, place: RecordStart | None, position: int) -> State:
        if place is None:
            return None
        size = {} if self._length is None else {"size": self._length}
        return {"start": start, **place._asdict(), **size}

    def known_remaining(self) -> int:
        return 0 if self._index is None else self._index.count - self.position

    def _produce(self, wanted: int) -> Block | None:
        if (block := next(self._pieces, None)) is not None:
            return block
        return next(self._pieces) if self._take_chunk() else None

    def next_task(self) -> Task[Parsed] | None:
        is_whole = self._unparsed is None
        records, self._unparsed = self._next_records(), None
        if records is None:
            return None
        if isinstance(records, Failure):
            return Task(functools.partial(Parsed, {}, 0, iter([Rows([records])])))
        landmarks = self._parser.landmarks(records) if is_whole else {}
        blocks = self._parser.blocks(records, f"In {self._node}.")

        def parse() -> Parsed:
            # Where records fail there are many pieces, which are made lazily.
            return Parsed(landmarks, len(records), itertools.chain([next(blocks)], blocks))

        if self._ahead is None:
            return Task(parse)
        nbytes = self._parser.bytes_without_gil(records)
        return Task(parse, nbytes, scratch=self._parser.scratch_bytes(records))

    def _take_chunk(self, *, reads_on: bool = True) -> bool:
        """Set `_pieces` to the blocks of the next chunk. False at the end."""
        if self._is_early:
            self._is_early = False
            self._verify({})
            if self._file is not None:
                self._file.record(self._context)
        if self._ahead is not None:
            parsed = self._ahead.next_of(self, reads_on=reads_on)
        else:
            parsed = None if (task := self.next_task()) is None else task.run()
        if parsed is not None:
            self._mark_all(parsed.landmarks)
            self._pieces, self._parsed_until = parsed.blocks, self.position + parsed.length
        return parsed is not None

    def _skip(self, count: int) -> int:
        if self.position < self._parsed_until:
            return super()._skip(count)
        if self._is_early or (self._ahead is not None and self._ahead.lookahead.pending):
            return super()._skip(count) if self._take_chunk(reads_on=False) else 0
        if self._unparsed is None and count >= _MIN_SEEK and self.known_remaining() > 0:
            return self._seek(min(count, self.known_remaining()))
        is_whole = self._unparsed is None
        records = self._unparsed = self._next_records()
        if records is None or isinstance(records, Failure):
            return super()._skip(count)
        if is_whole:
            self._mark_all(self._parser.landmarks(records))
        self._unparsed = records[count:] or None
        return min(count, len(records))

    def _mark_all(self, landmarks: dict[int, RecordStart]) -> None:
        for row, place in landmarks.items():
            self.mark(self.position + row, place)
        self.marked = [self.position + row for row in landmarks] or self.marked

    def _seek(self, count: int) -> int:
        assert self._index is not None
        place = self._index.place(self.position + count)
        self.mark(self.position + count, place)
        self._chunks.close()
        self._chunks = self._read(place)
        return count

    def _verify(self, state: dict[str, Any]) -> None:
        """Open the file now if the saved state knows it, so that a restore fails if it changed."""
        if not isinstance(self._name, str | bytes):
            return
        file = File.of(self._name)
        if "size" in state or self._context.files.expects(file.reading(self._context)):
            with contextlib.suppress(NotFoundError), cancelled_when(lambda: self._cancelled):
                self._identified()
                if state.get("size") in (None, self._length):
                    return
            raise changed_since_saved(file.name)

    def _identified(self) -> File:
        """The file, pinned to the version that all of this cursor's reads have to come from."""
        if self._file is None:
            file = File.of(self._name).identified()
            if not self._is_early:
                file.record(self._context)
            self._file, self._length = file, None if file.version is None else file.stamp().size
        return self._file

    def _next_records(self) -> RawRecords | Failure | None:
        with cancelled_when(lambda: self._cancelled):
            return self._unparsed or next(self._chunks, None)

    def _read(self, place: RecordStart | None) -> Generator[RawRecords | Failure]:
        try:
            if self._part is None:
                chunks = self._parser.records(place, self._size)
            else:
                chunks = records_of_part(self._parser, self._part, place, self._size)
            with contextlib.closing(chunks):
                yield from filter(None, chunks)
        except (Error, OSError) as error:
            if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
                # The file is sound, so `ignore_errors` must not get the chance to drop it.
                error.add_note(f"In {self._node}. Raise `ulimit -n`, or read fewer files at once.")
                raise
            yield Failure(error, f"In {self._node}.", truncates=True)

    @cached_property
    def _parser(self) -> Parser[Any]:
        parser = self._node.parser_of(self._identified())
        parser.context = self._context if self._ahead else None
        return parser

    @cached_property
    def _index(self) -> Index | None:
        # Reading will report the error.
        with contextlib.suppress(Error, OSError), cancelled_when(lambda: self._cancelled):
            if self._node.seeks and self._part is None and self._parser.has_index:
                return self._parser.index()
        return None

    def _release(self) -> None:
        # Stages downstream keep closed cursors, to ask them for their state.
        self._pieces, self._unparsed, self._index = iter(()), None, None
        vars(self).pop("_parser", None)
        self._file = self._ahead = None
        self._chunks.close()
