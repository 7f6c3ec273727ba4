"""The base of every file reader: interleaving files, seeking in them, and resuming."""

import contextlib
import dataclasses
import errno
import functools
import itertools
from abc import abstractmethod
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.base.cancellation import cancelled_when
from feedline.base.errors import Error, Failure, NotFoundError
from feedline.data.block import Block, Rows
from feedline.data.elements import Element
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import Node
from feedline.engine.opened_files import changed_since_saved
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.engine.replay import Replaying
from feedline.files.file_list import FileList
from feedline.files.folders import is_marker
from feedline.files.locations import File
from feedline.files.parts import FilePart
from feedline.files.remote import RefusedError, UnavailableError
from feedline.formats.catalogue import Catalogue, for_files
from feedline.formats.no_records import NoRecords
from feedline.formats.parser import Index, Parser, RawRecords, RecordStart
from feedline.formats.parsing_ahead import Parsed, ParsingAhead
from feedline.formats.part_records import records_of_part
from feedline.ops.combining.interleave import CycleSlot, InterleaveCursor, Interleaving
from feedline.ops.combining.parallel_interleave import open_interleaving
from feedline.ops.ordering.shuffle import Shuffle
from feedline.ops.sources.indexed import Slices
from feedline.runtime.lookahead import Task

_MIN_SEEK = 256


class Reader(Interleaving):
    """Reads the files whose names its input gives."""

    blocks_per_read: ClassVar[int] = 1
    cuts_finely: ClassVar[bool] = True
    """Whether a lane can read some records of an uncompressed file, and next to no others."""
    buffer_size: int | None = field(compare=False)
    seeks: bool = field(default=False, kw_only=True, compare=False)
    """Whether to skip by an index, even if that has to be built first."""
    looks_ahead: bool = field(default=False, kw_only=True, compare=False)
    """Whether several chunks are parsed at once. The files are then read one at a time."""
    catalogue: Catalogue | None = field(default=None, kw_only=True, compare=False)
    """The files' indexes, once random access has been asked for."""

    @abstractmethod
    def parser(self, file: File) -> Parser[Any]: ...

    def parser_of(self, file: File) -> Parser[Any]:
        """The format's parser, or one without records for a marker or a folder of `list_files`."""
        if is_marker(file.base_name):
            return NoRecords(file)
        if file.version is None and file.is_local_folder and file.name in self._listed_folders:
            return NoRecords(file)
        return self.parser(file)

    @cached_property
    def _listed_folders(self) -> set[str]:
        """Empty if only folders are listed: passing over them all would hide that mistake."""
        listed = {x for node in self.input.walk() if isinstance(node, FileList) for x in node.files}
        folders = {file.name for file in listed if file.is_local_folder}
        return folders if len(folders) < len(listed) else set()

    @property
    def reads_files(self) -> bool:
        return self.catalogue is None

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY if self.catalogue is None else self.catalogue.count

    @property
    def random_access(self) -> bool:
        return self.catalogue is not None

    @property
    def row_bytes(self) -> int:
        return super().row_bytes if self.catalogue is None else self.catalogue.row_bytes

    def with_index(self) -> Node:
        names = self.input.input if isinstance(self.input, Shuffle) else self.input
        if self.catalogue is None and isinstance(names, Slices):
            node = self.refreshed()
            try:
                files = list(map(File.of, names.between(0, names.cardinality).elements()))
                # The first goes alone: it infers the schema, and shows if files are compressed.
                groups = files[:1], files[1:]
                if all(all(for_files(node._has_index, group, group)) for group in groups):
                    catalogue = Catalogue(files, node.parser_of, self.buffer_size)
                    return dataclasses.replace(node, catalogue=catalogue)
            except (RefusedError, UnavailableError):
                raise
            except (Error, OSError):
                pass  # Reading will report the error.
        return self

    def _has_index(self, file: File) -> bool:
        return self.parser_of(file).has_index

    @property
    def is_projected(self) -> bool:
        """Whether the parsers leave out columns that nothing reads."""
        return False

    def refreshed(self) -> Self:
        """This node, with its indexes and schema updated for any files that have changed."""
        if self.catalogue is not None:
            self.catalogue.refresh()
        return self

    def with_seeking(self) -> Node:
        return dataclasses.replace(self, seeks=True, parallel=None)

    def gatherer(self, context: Context) -> Gatherer:
        assert self.catalogue is not None
        files = self.catalogue.files
        if not isinstance(self.input, Slices):
            with contextlib.closing(self.input.open(context)) as names:
                files = [File.of(name) for name, _ in names.items()]
        parser_of = self.parser_of if self.is_projected else None
        return self.catalogue.gatherer(files, self.cycle_length, context, f"In {self}.", parser_of)

    def prepared(self, options: Options) -> Node:
        node = self.refreshed()
        if self.cycle_length == 1:
            return node
        threads = min(self.cycle_length, options.max_threads or self.cycle_length)
        return dataclasses.replace(node, parallel=Parallel(threads) if threads > 1 else None)

    def title(self) -> str:
        return f"{self.kind}({'' if self.cycle_length == 1 else f'{self.cycle_length} at a time'})"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if self.looks_ahead and context.max_threads > 1:
            return _LookaheadCursor(self, context, state).advance_to(position)
        return open_interleaving(self, context, position, state)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        return _FileCursor(self, context, element, state).advance_to(position)


class _LookaheadCursor(InterleaveCursor):
    """Opens files ahead of their turn, so that no core is idle where one ends."""

    def __init__(self, node: Reader, context: Context, state: State):
        self._reader = node
        self._upcoming: deque[CycleSlot] = deque()
        self._ahead = ParsingAhead(context, self._open_following)
        super().__init__(node, context, state)
        self._own(self._ahead.lookahead)

    @property
    def _consumed(self) -> int:
        return self._upcoming[0].source if self._upcoming else self._input.position

    def _produce(self, wanted: int) -> Block | None:
        """Marks the landmarks within a joined block too, so that threads change no saved state."""
        block, slot = super()._produce(wanted), self._slots[0]
        if block is not None and slot is not None and isinstance(slot.cursor, _FileCursor):
            start = slot.cursor.position - len(block)
            for at in slot.cursor.marked:
                if start < at < slot.cursor.position:
                    self.mark(
                        self.position + at - start, self._snapshot()._replace(slots=[(slot, at)])
                    )
        return block

    def _open_next(self, position: int = 0, state: State = None) -> CycleSlot | None:
        return self._upcoming.popleft() if self._upcoming else super()._open_next(position, state)

    def _inner(self, source: int, element: Element, position: int, state: State) -> Cursor:
        context, is_early = self._context.within(source), self._slots[0] is not None
        cursor = _FileCursor(self._reader, context, element, state, self._ahead, is_early=is_early)
        return cursor.advance_to(position)

    def _open_following(self) -> "_FileCursor | None":
        # A run of empty files gives no tasks, so the lookahead's depth would not end it.
        if len(self._upcoming) > self._context.max_threads or (slot := self._open()) is None:
            return None
        self._upcoming.append(slot)
        return slot.cursor if isinstance(slot.cursor, _FileCursor) else None


class _FileCursor(Replaying[RecordStart | None], Cursor):
    """Reads one file. Each chunk's start is a landmark, and skipped records are not parsed."""

    def __init__(
        self,
        node: Reader,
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
        """The version of the file that all of this cursor's reads have to be from."""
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
