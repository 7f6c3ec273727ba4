"""The stages that keep a pass on disk for later ones: `cache` with a filename, and `snapshot`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from feedline.core.block import Block
from feedline.core.context import Context
from feedline.core.cursor import Cursor, RelayCursor, State
from feedline.core.errors import DataWarning, FailedPreconditionError, InvalidArgumentError, warn
from feedline.core.node import Node, UnaryNode
from feedline.core.options import Options
from feedline.core.seeds import Draw
from feedline.core.spec import UNKNOWN_SPEC, are_compatible
from feedline.core.traits import STORE
from feedline.formats.locations import File, version_of
from feedline.formats.watching import Watcher
from feedline.rewrite.identity import Identity
from feedline.storage.saved import Loaded
from feedline.storage.store import Store
from feedline.storage.writer import Writer


class _Latest:
    """The store that was read last, whose batches need no verifying again. Pickles omit it."""

    store: Store | None = None

    def open(self, folder: Path) -> Store | None:
        self.store = Store.open(folder, self.store)
        return self.store

    def __reduce__(self) -> tuple[Any, ...]:
        return _Latest, ()


@dataclass(frozen=True, eq=False, repr=False)
class Kept(UnaryNode):
    """Reads what an earlier pass has left on disk, or else writes what passes through.

    Its state is the seeds that made the elements, which may be those of an earlier run.
    """

    traits = STORE
    fixes_epoch = True

    path: Path = field(compare=False)
    codec: str | None = field(default=None, compare=False)
    latest: _Latest = field(default_factory=_Latest, kw_only=True, compare=False)
    stages: list[str] | None = field(default=None, kw_only=True, compare=False)
    """Those upstream, once a pass is prepared. Until then, as for a spec, nothing is written."""

    @abstractmethod
    def usable(self) -> Store | None:
        """What an earlier pass has left, if this one is to read it."""

    @abstractmethod
    def fill(self, open_input: Callable[[], Cursor], seeds: list[int]) -> Cursor:
        """A cursor that hands on the input's elements, and stores them."""

    def prepared(self, options: Options) -> Node:
        stages = [x.signature() for x in self.input.walk() if x.shapes_stream or x.cuts_elements]
        return dataclasses.replace(self, stages=stages)

    def title(self) -> str:
        return f"{self.kind}({self.path.name})"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        store, sources = self.usable(), self.input.random_sources()
        if store is not None and state in (None, store.manifest.get("seeds")):
            return _Seeded(Loaded.of(store).open(context, position), store.manifest.get("seeds"))
        fits = state is not None and len(state) == len(sources)
        seeds = state if fits else [context.draws[source].seed for source in sources]
        draws = {source: Draw(seed, 0) for source, seed in zip(sources, seeds, strict=True)}
        opener = functools.partial(
            self.input.open, dataclasses.replace(context, draws=draws, path=())
        )
        return (opener() if self.stages is None else self.fill(opener, seeds)).advance_to(position)


@dataclass(frozen=True, eq=False, repr=False)
class FileCache(Kept):
    kind = "file_cache"

    @cached_property
    def cardinality(self) -> int:
        """What is unknown stays so, or the run that fills the cache would `split` differently."""
        store = self.latest.open(self.path) if self.input.cardinality >= 0 else None
        return self.input.cardinality if store is None else len(store)

    def prepared(self, options: Options) -> Node:
        node, store = super().prepared(options), self.usable()
        assert isinstance(node, FileCache)
        if store is not None and store.manifest.get("stages", node.stages) != node.stages:
            warn(
                f"{self} reads what another pipeline, or other files, left in {self.path}. "
                "Remove that folder, or use snapshot, which notices changes.",
                DataWarning,
            )
        return node

    def usable(self) -> Store | None:
        store = self.latest.open(self.path)
        specs = self.spec, UNKNOWN_SPEC if store is None else store.spec
        if all(spec is not UNKNOWN_SPEC for spec in specs) and not are_compatible(*specs):
            raise FailedPreconditionError(
                f"{self} expected {specs[0]}, but {self.path} holds {specs[1]}. Remove that folder."
            )
        return store

    def fill(self, open_input: Callable[[], Cursor], seeds: list[int]) -> Cursor:
        writer = Writer(self.path, self.spec, self.codec)
        return _FillCursor(open_input(), writer, seeds, lambda: {"stages": self.stages})


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Kept):
    """Each pipeline has a subfolder, whose manifest has the versions of the files that it read."""

    kind = "snapshot"

    identity: Identity | None = field(default=None, kw_only=True, compare=False)

    def identify(self) -> Identity:
        for node in self.input.walk():
            if node.has_hidden_input:
                raise InvalidArgumentError(
                    f"{self} could not tell when {node} changes. Use save, or a file cache."
                )
        return Identity.of(self.input)

    def prepared(self, options: Options) -> Node:
        return dataclasses.replace(super().prepared(options), identity=self.identify())  # type: ignore[call-arg]

    def usable(self) -> Store | None:
        store = None if self.identity is None else self.latest.open(self._folder)
        inputs = {} if store is None else store.manifest["inputs"]
        fresh = all(version_of(File(name)) == version for name, version in inputs.items())
        return store if fresh else None

    def fill(self, open_input: Callable[[], Cursor], seeds: list[int]) -> Cursor:
        assert self.identity is not None
        watcher = Watcher(self.identity.strings)
        with watcher.watching():
            source = open_input()
        writer = Writer(self._folder, self.spec, self.codec)
        return _FillCursor(
            source, writer, seeds, lambda: {"inputs": watcher.inputs()}, watcher.watching
        )

    @property
    def _folder(self) -> Path:
        assert self.identity is not None
        return self.path / self.identity.digest.hex()[:32]


class _Seeded(RelayCursor):
    def __init__(self, source: Cursor, seeds: list[int] | None):
        super().__init__(source)
        self._seeds = seeds

    def state(self, position: int) -> State:
        return self._seeds

    def _produce(self, wanted: int) -> Block | None:
        return self._input.read(wanted)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)


class _FillCursor(RelayCursor):
    """Commits at the end, unless an element has failed: then the next pass should try again."""

    def __init__(
        self,
        source: Cursor,
        writer: Writer,
        seeds: list[int],
        notes: Callable[[], dict[str, Any]],
        around_reads: Callable[[], Any] = contextlib.nullcontext,
    ):
        super().__init__(source)
        self._writer: Writer | None = writer
        self._seeds, self._notes, self._around_reads = seeds, notes, around_reads

    def state(self, position: int) -> State:
        return self._seeds

    def _produce(self, wanted: int) -> Block | None:
        with self._around_reads():
            block = self._input.read(wanted)
        if self._writer is None or (block is not None and block.failures()):
            self._release()
            return block
        if block is None:
            self._writer.commit({"seeds": self._seeds, **self._notes()})
            return None
        self._writer.add(block)
        return block.lent()

    def _release(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.close()
