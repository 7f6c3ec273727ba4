"""The base of the readers that infer their elements' types from the files."""

import contextlib
import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from feedline.base.errors import Error, InvalidArgumentError
from feedline.data import nest
from feedline.data.spec import UNKNOWN_SPEC, Spec
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.files.locations import File, observers
from feedline.formats.reader import Reader
from feedline.ops.calling.templates import AnyName

INFERENCE_BYTES = 64 << 20
MIN_FILE_COST = 64 << 10
"""What a file counts as at least, so that inference opens at most 1,024 however small they are."""
_CHECKED_FOR_PIPES = 64
_COLUMNS_IN_A_BLOCK = 500

T = TypeVar("T")


@dataclass
class LazySchema(ABC, Generic[T]):
    """Infers a schema from a dataset's files on first use. Rewritten copies of a node share it."""

    list_files: Callable[[], list[File]] = field(compare=False)
    _stamps: dict[File, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The version of each file that inference has read."""
    _successor: Self | None = field(default=None, init=False, repr=False, compare=False)
    """The copy that has replaced this schema, since one of those files changed."""

    @abstractmethod
    def infer(self, files: list[File]) -> T: ...

    @cached_property
    def inferred(self) -> T:
        files = self.list_files()
        for file in files[:_CHECKED_FOR_PIPES]:
            if not file.is_remote and Path(file.name).is_fifo():
                raise InvalidArgumentError(
                    f"{file} is a pipe, but this reader reads the start of its files twice, first "
                    "for their columns. Write the data to a file, or use TextLineDataset."
                )
        candidates, stamps = set(files), {}

        def observe(file: File, writes: bool) -> None:
            if file in candidates and file not in stamps:
                stamps[file] = _stamp(file)

        token = observers.set((*observers.get(), observe))
        try:
            found = self.infer(files)
        finally:
            observers.reset(token)
        self._stamps = stamps
        return found

    def current(self) -> Self:
        """This schema or, if a file that it was inferred from has changed, a fresh copy."""
        latest = self._successor or self
        if any(_stamp(file) != stamp for file, stamp in latest._stamps.items()):
            latest = self._successor = dataclasses.replace(self)
        return latest


def blocks_for(columns: int) -> int:
    """How many blocks of a table to read at once.

    Each column of a block has a fixed cost. With fewer rows in wider blocks, a table's time would
    grow with the square of its columns.
    """
    return max(1, columns // _COLUMNS_IN_A_BLOCK)


def _stamp(file: File) -> tuple[Any, ...] | None:
    with contextlib.suppress(Error, OSError):  # Reading will report the error.
        return file.stamp() if file.is_remote else (*file.stamp(), os.stat(file.name).st_ctime_ns)
    return None


class InferringReader(Reader):
    schema: LazySchema[Any]
    leaves: frozenset[int] | None = field(default=None, kw_only=True, compare=False)
    """The projection: the leaves that are read downstream. A format may zero the others."""

    @abstractmethod
    def known_spec(self) -> Spec: ...

    @property
    def spec(self) -> Spec:
        has_names = self.input.pure and not isinstance(self.input, AnyName)
        return self.known_spec() if has_names else UNKNOWN_SPEC

    @cached_property
    def blocks_per_read(self) -> int:  # type: ignore[override]
        if self.leaves is not None:
            return blocks_for(len(self.leaves))
        with contextlib.suppress(Error, OSError):  # Reading will report the error.
            return blocks_for(len(nest.flatten(self.spec)[0]))
        return 1

    @property
    def is_projected(self) -> bool:
        return self.leaves is not None

    def prepared(self, options: Options) -> Node:
        node = super().prepared(options)
        node.spec  # noqa: B018 (so that inference raises and warns here, and not as an element)
        return node

    def with_lookahead(self) -> Node:
        # Files that are read side by side have a thread each.
        return dataclasses.replace(self, looks_ahead=self.cycle_length == 1)

    def refreshed(self) -> Self:
        if self.catalogue is not None:  # Indexed files have to keep the schema that they had.
            return super().refreshed()
        schema = self.schema.current()
        return self if schema is self.schema else dataclasses.replace(self, schema=schema)

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        return dataclasses.replace(self, input=self.input.with_projection(None), leaves=leaves)
