"""The stages that keep a pass on disk for later ones: `cache` with a filename, and `snapshot`.

Each pipeline has a subfolder that is named by its key. The manifest there describes the files that
the pass read, and the data is made anew once one of those has changed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from feedline.core.block import Block
from feedline.core.context import Context
from feedline.core.cursor import Cursor, RelayCursor, State
from feedline.core.errors import (
    DataWarning,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    InvalidTypeError,
    warn,
)
from feedline.core.node import Node, UnaryNode
from feedline.core.options import Options
from feedline.core.reports import Reports, unrecorded
from feedline.core.seeds import Draw, Randomness
from feedline.core.traits import STORE
from feedline.formats.files import FileList
from feedline.formats.reader import Reader
from feedline.ops.cache import Cache, repeat_report
from feedline.rewrite.identity import Identity
from feedline.storage.folder import keyed_folders, read_manifest, remove_leftovers
from feedline.storage.inputs import Watcher, changed_input, unwatched, with_elements_watched
from feedline.storage.masking import Masks
from feedline.storage.saved import Loaded
from feedline.storage.store import Store
from feedline.storage.takeover import MIN_COMPARED, UnkeyedCache
from feedline.storage.writer import Writer

ORIGIN_VERSION = 1
"""That of a manifest's `origin`, which says what its data was made from."""
_MAX_NEIGHBOURS = 64
_SHARE = re.compile(r"\b(rank|index|lots)=(\d+|\([\d, ]+\))")
"""The arguments in which the ranks, the shards or the parts of one pipeline differ."""
_CURE = ' Pass key="v1" to stand for that, and another key whenever it has changed.'

Draws = dict[Randomness, Draw]


class _Memory:
    """What one dataset knows from its earlier passes. Pickles omit it."""

    def __init__(self) -> None:
        self.store: Store | None = None
        """The one that was read last, whose batches need no verifying again."""
        self.filled: Identity | None = None
        self.changed: dict[Hashable, bytes] = {}
        """The objects that the filling pass itself changed, with the digests that they had."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _Memory, ()


@dataclass(frozen=True, eq=False, repr=False)
class Kept(UnaryNode):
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
    """The user's name for whatever can't be keyed."""
    memory: _Memory = field(default_factory=_Memory, kw_only=True, compare=False)
    keying: _Keying | None = field(default=None, kw_only=True, compare=False)
    """Set once a pass is prepared. Until then, as for a spec, nothing is read or written."""

    def checked(self) -> Self:
        """Raises where the pipeline can't be keyed, on the line that builds it."""
        if not isinstance(self.key, str | None):
            raise InvalidTypeError(f"key must be a string, but is a {type(self.key).__name__}.")
        if self.key is None:
            Identity.of(self.input).require_complete(f"The input of {self}", _CURE)
        return self

    def prepared(self, options: Options) -> Node:
        return dataclasses.replace(self, keying=_Keying(self))

    def title(self) -> str:
        return f"{self.kind}({self.path.name})"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        sources = self.input.random_sources()
        is_restored = state is not None and len(state) == len(sources)
        seeds = state if is_restored else [context.draws[source].seed for source in sources]
        draws = {source: Draw(seed, 0) for source, seed in zip(sources, seeds, strict=True)}
        context = dataclasses.replace(context, draws=draws, path=())
        store = None if self.keying is None else self.keying.find(draws)
        if self.keying is not None and store is None:
            return _FillCursor.start(self, self.keying, context, is_restored).advance_to(position)
        if store is None or (is_restored and store.manifest["seeds"] != seeds):
            # The order that the state was reading is gone, and others may be reading the new one.
            return _Seeded(self.input.open(context), seeds).advance_to(position)
        if report := store.manifest["origin"]["report"]:
            repeat_report(self, report, f"remove {store.folder}")
        return _Seeded(Loaded.of(store).open(context, position), store.manifest["seeds"])


@dataclass(frozen=True, eq=False, repr=False)
class FileCache(Kept):
    kind = "file_cache"
    expects_one_pipeline = True


@dataclass(frozen=True, eq=False, repr=False)
class Snapshot(Kept):
    kind = "snapshot"
    expects_one_pipeline = False


class _Keying:
    """Finds the data of a prepared pipeline, by what that was when its pass began."""

    def __init__(self, node: Kept):
        self._node, self._memory = node, node.memory
        self.plan = node.input
        """As it was written. The input of the stage that runs has been rewritten."""
        with unwatched():
            self.identity = Identity.of(self.plan)

    @cached_property
    def stages(self) -> list[str]:
        return [x.signature() for x in self.plan.walk() if x.shapes_stream or x.cuts_elements]

    def folder(self, draws: Draws, identity: Identity | None = None) -> Path:
        return self._node.path / (identity or self.identity).key(draws, self._node.key).hex()[:32]

    def find(self, draws: Draws) -> Store | None:
        """What an earlier pass has left, if its files have not changed since."""
        identity = self._identity_for_reading()
        with unwatched():
            store = Store.open(self.folder(draws, identity), self._memory.store)
        if store is None:
            return None
        if (origin := store.manifest.get("origin", {})).get("version") != ORIGIN_VERSION:
            raise FailedPreconditionError(
                f"{store.folder} was not written by this version's {self._node.kind}. "
                "Upgrade feedline, or remove that folder."
            )
        if (changed := changed_input(origin["inputs"], identity.reach)) is None:
            self._memory.store = store
            return store
        message = f"{self._node} is filled again, since {changed} has changed."
        if origin["report"]:
            _notify(f"{message} The pass that filled it before warned: {origin['report']}")
        else:
            logging.getLogger("feedline").info(message)
        return None

    def is_unchanged(self) -> bool:
        """At the end of a filling pass: whether its elements are all the keyed pipeline's."""
        later = Identity.of(self.plan)
        name = self.identity.changed_setting(later)
        if name is None and self.plan.pure and later.unseeded != self.identity.unseeded:
            name = "a value that it captures"
        if name is not None:
            _notify(f"{self._node} keeps nothing of this pass, since {name} changed during it.")
            return False
        self._memory.changed = self.identity.changed_by_pass(later)
        self._memory.filled = self.identity if self._memory.changed else None
        return True

    def _identity_for_reading(self) -> Identity:
        """A function that keeps a memo or a count is still the one that filled the cache."""
        filled = self._memory.filled
        if filled is None or filled.unseeded == self.identity.unseeded:
            return self.identity
        with unwatched():
            is_same = Identity.of(self.plan, self._memory.changed).unseeded == filled.unseeded
        return filled if is_same else self.identity

    def __reduce__(self) -> tuple[Any, ...]:
        return _Keying, (self._node,)


class _Seeded(RelayCursor):
    def __init__(self, source: Cursor, seeds: list[int]):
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

    def __init__(self, node: Kept, keying: _Keying, context: Context, old: UnkeyedCache | None):
        self._node, self._keying, self._context, self._old = node, keying, context, old
        self._draws = dict(context.draws)
        self._seeds = [draw.seed for draw in self._draws.values()]
        self._folder = keying.folder(self._draws)
        self._watcher, self._reports = Watcher(keying.identity.reach), Reports()
        self._writer: Writer | None = Writer(self._folder, node.spec, node.codec)
        plan = node.input.transform(_without_old_elements)
        plan = with_elements_watched(plan) if keying.identity.reach.opens_unseen else plan
        with self._watcher, self._reports:
            # A pass may end before it has opened every file, and their names may be signed.
            for reader in keying.plan.walk():
                if isinstance(reader, Reader) and isinstance(names := reader.input, FileList):
                    for file in (x for x in names.files if x.is_remote):
                        file.note()
            super().__init__(plan.open(context))

    @classmethod
    def start(cls, node: Kept, keying: _Keying, context: Context, is_restored: bool) -> Cursor:
        if node.key is None:
            keying.identity.require_complete(f"The input of {node}", _CURE)
        with unwatched():
            old = UnkeyedCache.find(node.path, keying.stages, keying.plan.cardinality)
        if old is not None and len(seeds := old.store.manifest["seeds"]) == len(context.draws):
            draws = {
                source: Draw(seed, 0) for source, seed in zip(context.draws, seeds, strict=True)
            }
            fixed = draws.keys() if is_restored else draws.keys() & keying.identity.seeded
            if all(draws[source] == context.draws[source] for source in fixed):
                return cls(node, keying, dataclasses.replace(context, draws=draws), old)
        _look_around(node, keying.folder(dict(context.draws)), keying.stages)
        return cls(node, keying, context, None)

    def state(self, position: int) -> State:
        return self._seeds

    def _produce(self, wanted: int) -> Block | None:
        try:
            with self._watcher, self._reports:
                block = self._input.read(wanted)
            if self._watcher.unkeyable and self._node.key is None:
                raise InvalidArgumentError(
                    f"The input of {self._node} can't be fingerprinted, since it uses "
                    f"{self._watcher.unkeyable}.{_CURE}"
                )
            if self._writer is None or (block is not None and block.failures()):
                self._release()
                return block
            with unwatched():
                self._keep(self._writer, block)
        except BaseException:
            self._release()  # The input may seem to have ended when it is asked again.
            raise
        return None if block is None else block.lent()

    def _keep(self, writer: Writer, block: Block | None) -> None:
        if block is None:
            # With no elements and a warning, everything was lost, as from a spent generator.
            if (self.position or not self._reports.summary()) and self._may_commit():
                writer.commit(self._notes())
            return
        if self._old is not None and not self._old.matches(block, self.position):
            self._old = None
            _look_around(self._node, self._folder, self._keying.stages)
        if self._old is not None and (end := self.position + len(block)) >= MIN_COMPARED:
            old, self._old = self._old, None
            if self._may_commit() and old.move_in(self._folder, self._notes()):
                self._release()
                self._input.close()
                self._input = self._adopt(Loaded.of(old.store).open(self._context, end))
                return
        writer.add(block)

    def _may_commit(self) -> bool:
        """The first of several writers to finish wins, since others may be reading its data."""
        if not self._keying.is_unchanged():
            return False
        with contextlib.suppress(Error):
            inputs = (read_manifest(self._folder) or {}).get("origin", {}).get("inputs")
            return inputs is None or bool(changed_input(inputs, self._keying.identity.reach))
        return True

    def _notes(self) -> dict[str, Any]:
        origin = {
            "version": ORIGIN_VERSION,
            "stages": self._keying.stages,
            "inputs": self._watcher.description(),
            "report": Masks(self._keying.identity.reach).redact(self._reports.summary()),
        }
        return {"seeds": self._seeds, "origin": origin}

    def _release(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with unwatched():
                writer.close()


def _without_old_elements(node: Node) -> Node:
    """A cache in memory may hold what other values or files gave, so its input runs again.

    One that follows a function with state stays, since running that again gives other elements.
    """
    if isinstance(node, Cache) and node.store.contents is not None:
        return node if any(x.external_state() for x in node.walk()) else node.emptied()
    return node


def _look_around(node: Kept, own: Path, stages: list[str]) -> None:
    """Before a pipeline's first fill: clears up after killed writers, and tells of other data."""
    strangers = []
    with unwatched():
        if (own / "feedline.json").exists():
            return
        for folder in itertools.islice([node.path, *keyed_folders(node.path)], _MAX_NEIGHBOURS):
            remove_leftovers(folder)
            with contextlib.suppress(Error, OSError):
                if manifest := read_manifest(folder):
                    theirs = manifest.get("origin", manifest).get("stages", [])
                    strangers += [] if _are_shares_of_one(stages, theirs) else [folder]
    if strangers and node.expects_one_pipeline:
        _notify(
            f"{node} found the data of another pipeline in {node.path}, and stores its own beside "
            "that. Remove the folder to free the space of both."
        )


def _are_shares_of_one(ours: list[str], theirs: list[str]) -> bool:
    return ours != theirs and _SHARE.sub("", str(ours)) == _SHARE.sub("", str(theirs))


def _notify(message: str) -> None:
    with unrecorded():
        warn(message, DataWarning)
