"""The base of every file reader: which files it opens, in what order, and by what index."""

import contextlib
import dataclasses
from abc import abstractmethod
from collections import deque
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.base.errors import Error
from feedline.data.block import Block
from feedline.data.elements import Element
from feedline.data.spec import UNKNOWN_CARDINALITY
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.files.file_list import FileList
from feedline.files.folders import is_marker
from feedline.files.locations import File, for_files
from feedline.files.remote import RefusedError, UnavailableError
from feedline.formats.file_cursor import FileCursor
from feedline.formats.indexing.catalogue import Catalogue
from feedline.formats.no_records import NoRecords
from feedline.formats.parser import Parser
from feedline.formats.parsing_ahead import ParsingAhead
from feedline.ops.combining.interleave import CycleSlot, InterleaveCursor, Interleaving
from feedline.ops.combining.parallel_interleave import open_interleaving
from feedline.ops.ordering.shuffle import Shuffle
from feedline.ops.sources.indexed import Slices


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
        """The listed folders, to pass over. Empty if all names are folders, so reading fails."""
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
                # Check the first file alone, since it infers the schema and shows whether the files
                # are compressed.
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
        return FileCursor(self, context, element, state).advance_to(position)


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
        """Also mark the landmarks inside a joined block, so that threads change no saved state."""
        block, slot = super()._produce(wanted), self._slots[0]
        if block is not None and slot is not None and isinstance(slot.cursor, FileCursor):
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
        cursor = FileCursor(self._reader, context, element, state, self._ahead, is_early=is_early)
        return cursor.advance_to(position)

    def _open_following(self) -> "FileCursor | None":
        # A run of empty files gives no tasks, so the lookahead's depth would not end it.
        if len(self._upcoming) > self._context.max_threads or (slot := self._open()) is None:
            return None
        self._upcoming.append(slot)
        return slot.cursor if isinstance(slot.cursor, FileCursor) else None
