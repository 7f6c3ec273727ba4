"""The stages that keep a pass on disk for later ones: `cache` with a filename, and `snapshot`."""

import dataclasses
from dataclasses import field
from pathlib import Path
from typing import Any, ClassVar, Self

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.base.reports import WarningCollector
from feedline.data.block import Block
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.options import Options
from feedline.engine.seeds import SeedAndEpoch
from feedline.engine.traits import STORE
from feedline.fingerprint.identity import Identity
from feedline.leaks.cuts import check_stored
from feedline.ops.passthrough.cache import Cache, repeat_report
from feedline.storage.copies import as_stored, without_tensors
from feedline.storage.inputs import InputWatcher, note_urls, unwatched
from feedline.storage.lookup import CacheLookup, CacheMemo
from feedline.storage.saved import Loaded
from feedline.storage.takeover import MIN_COMPARED, UnkeyedCache
from feedline.storage.watched_elements import with_elements_watched
from feedline.storage.writer import StoreWriter


class DiskCache(UnaryNode):
    """Reads what an earlier pass has left on disk, or else writes what passes through.

    Its state is the seeds that made the elements, which may be those of an earlier run.
    """

    traits = STORE
    fixes_epoch = True
    expects_one_pipeline: ClassVar[bool]
    """Whether another pipeline's data in its folder is worth a warning."""

    path: Path = field(compare=False)
    codec: str | None = field(default=None, compare=False)
    key: str | None = field(default=None, kw_only=True)
    """The user's label for whatever can't be fingerprinted."""
    memo: CacheMemo = field(default_factory=CacheMemo, kw_only=True, compare=False)
    lookup: CacheLookup | None = field(default=None, kw_only=True, compare=False)
    """Set once a pass is prepared. Until then, as for a spec, nothing is read or written."""

    def checked(self) -> Self:
        """Validate the stage, so that errors are raised on the line that builds it."""
        if not isinstance(self.key, str | None):
            raise InvalidTypeError(f"key must be a string, but is a {type(self.key).__name__}.")
        check_stored(self.input)
        if self.key is None:
            self.require_key_for(Identity.of(self.input).dependencies.unkeyable)
        return self

    def require_key_for(self, unkeyable: list[str]) -> None:
        if unkeyable and self.key is None:
            raise InvalidArgumentError(
                f"The input of {self} can't be fingerprinted, since it uses {unkeyable[0]}. "
                'Pass key="v1" to stand for that, and another key whenever it has changed.'
            )

    def prepared(self, options: Options) -> Node:
        lookup = CacheLookup(str(self), self.input, self.path, self.key, self.memo)
        return dataclasses.replace(self, lookup=lookup)

    def title(self) -> str:
        return f"{self.kind}({self.path.name})"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        sources = self.input.random_sources()
        is_restored = isinstance(state, list) and len(state) == len(sources)
        seeds: Any = state if is_restored else [context.draws[source].seed for source in sources]
        draws = {source: SeedAndEpoch(seed, 0) for source, seed in zip(sources, seeds, strict=True)}
        context = dataclasses.replace(context, draws=draws, path=())
        lookup = self.lookup and self.lookup.in_lanes(context.lanes)
        store = None if lookup is None else lookup.find(draws)
        if lookup is not None and store is None:
            writing = _WritingCursor.start(self, lookup, context, is_restored)
            return writing.advance_to(position)
        if store is None or (is_restored and store.manifest["seeds"] != seeds):
            # Run the input if the store has other seeds than the state: others may be reading it.
            return _SeededCursor(self.input.open(context), seeds).advance_to(position)
        if report := store.manifest["origin"]["report"]:
            repeat_report(self, report, f"remove {store.folder}")
        return _SeededCursor(Loaded.of(store).open(context, position), store.manifest["seeds"])


class FileCache(DiskCache):
    kind = "file_cache"
    expects_one_pipeline = True


class Snapshot(DiskCache):
    kind = "snapshot"
    expects_one_pipeline = False


class _SeededCursor(RelayCursor):
    """Passes its input on, and gives the seeds that made the elements as its state."""

    def __init__(self, source: Cursor, seeds: list[int]):
        super().__init__(source)
        self._seeds = seeds

    def state(self, position: int) -> State:
        return self._seeds

    def _produce(self, wanted: int) -> Block | None:
        return (block := self._input.read_ready(wanted)) and without_tensors(block)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)


class _WritingCursor(RelayCursor):
    """Writes what passes through. If an element fails it commits nothing, so later passes retry."""

    def __init__(
        self, node: DiskCache, lookup: CacheLookup, context: Context, old: UnkeyedCache | None
    ):
        self._node, self._lookup, self._context, self._old = node, lookup, context, old
        self._seeds = [draw.seed for draw in context.draws.values()]
        self._folder = lookup.folder(context.draws)
        self._watcher = InputWatcher(lookup.identity.dependencies)
        self._reports = WarningCollector()
        self._writer: StoreWriter | None = StoreWriter(self._folder, node.spec, node.codec)
        self._unwritten: list[Block] = []
        """Blocks are held back while the `old` cache may still turn out to hold them."""
        plan = node.input.transform(_without_old_elements)
        plan = with_elements_watched(plan) if lookup.identity.dependencies.opens_unseen else plan
        with self._watcher, self._reports:
            note_urls(lookup.plan)
            super().__init__(plan.open(context))

    @classmethod
    def start(
        cls, node: DiskCache, lookup: CacheLookup, context: Context, is_restored: bool
    ) -> Cursor:
        node.require_key_for(lookup.identity.dependencies.unkeyable)
        with unwatched():
            old = UnkeyedCache.find(node.path, lookup.stages, lookup.plan)
            # The old cache's seeds may replace only seeds that were drawn at random.
            fixed = context.draws if is_restored else lookup.identity.seeded
            if old is not None and (draws := old.draws_for(context.draws, fixed)) is not None:
                context = dataclasses.replace(context, draws=draws)
            else:
                old = None
                lookup.inspect_folder(context.draws, warns=node.expects_one_pipeline)
        return cls(node, lookup, context, old)

    def state(self, position: int) -> State:
        return self._seeds

    def _produce(self, wanted: int) -> Block | None:
        try:
            with self._watcher, self._reports:
                block = self._input.read_ready(wanted)
            block = block and without_tensors(block)
            self._node.require_key_for(self._watcher.unkeyable)
            if self._writer is None or (block is not None and block.failures()):
                self._release()
                return block
            with unwatched():
                self._keep(self._writer, block)
        except BaseException:
            self._release()  # The input may seem to have ended when it is asked again.
            raise
        return block and as_stored(block)

    def _keep(self, writer: StoreWriter, block: Block | None) -> None:
        self._unwritten += [] if block is None else [block]
        if self._old is not None and self._matches_old(self._old, block):
            return
        while self._unwritten:
            writer.add(self._unwritten.pop(0))
        # A pass with no elements and a warning has lost them all, as from a spent generator, and is
        # not stored.
        is_whole = block is None and (self.position or not self._reports.summary())
        if is_whole and self._lookup.may_commit(self._context.draws):
            writer.commit(self._notes())

    def _matches_old(self, old: UnkeyedCache, block: Block | None) -> bool:
        """Whether the old cache still matches. After enough matches, reading switches to it."""
        end = self.position + (0 if block is None else len(block))
        matches = end == len(old.store) if block is None else old.matches(block, self.position)
        if matches and block is not None and end < MIN_COMPARED:
            return True
        self._old = None
        may_take = matches and self._lookup.may_commit(self._context.draws)
        if may_take and old.adopt(self._folder, self._notes()):
            self._release()
            self._input.close()
            self._input = self._own(Loaded.of(old.store).open(self._context, end))
            return True
        self._lookup.inspect_folder(self._context.draws, warns=self._node.expects_one_pipeline)
        return False

    def _notes(self) -> dict[str, Any]:
        origin = self._lookup.origin(self._watcher, self._reports.summary())
        return {"seeds": self._seeds, "origin": origin}

    def _release(self) -> None:
        writer, self._writer, self._unwritten = self._writer, None, []
        if writer is not None:
            with unwatched():
                writer.close()


def _without_old_elements(node: Node) -> Node:
    """Empty an in-memory cache, which may hold elements from outdated values or files.

    A cache after a stateful function is kept, since running that again gives other elements.
    """
    if isinstance(node, Cache) and (node.store.contents or node.store.by_lane):
        return node if any(x.external_state() for x in node.walk()) else node.emptied()
    return node
