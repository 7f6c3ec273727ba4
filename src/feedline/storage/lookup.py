"""Finds one pipeline's data in a cache folder that several pipelines may share.

Each pipeline has a subfolder that is named by its key. The `origin` in the manifest there describes
the files that the pass read, and the cache is filled again once one of those has changed.
"""

import contextlib
import copy
import itertools
import logging
import re
from collections.abc import Hashable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from feedline.base.errors import DataWarning, Error, FailedPreconditionError, warn
from feedline.base.reports import unrecorded
from feedline.engine.context import Lane
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.fingerprint.identity import Identity
from feedline.storage.folder import (
    MANIFEST,
    VERSION,
    keyed_folders,
    read_manifest,
    remove_leftovers,
)
from feedline.storage.inputs import InputWatcher, changed_input, unwatched
from feedline.storage.masking import SecretMasks
from feedline.storage.store import Store

ORIGIN_VERSION = 1
_MAX_NEIGHBOURS = 64
_PART_ARGUMENTS = re.compile(r"\b(rank|index|lots)=(\d+|\([\d, ]+\))")
"""The arguments in which the ranks, the shards or the parts of one pipeline differ."""

Draws = Mapping[Randomness, SeedAndEpoch]


class CacheMemo:
    """What one dataset knows from its earlier passes. Pickles omit it."""

    def __init__(self) -> None:
        self.store: Store | None = None
        """The store that was read last, whose batches need no verifying again."""
        self.filled: Identity | None = None
        self.changed: dict[Hashable, bytes] = {}
        """The earlier digests of the objects that the filling pass itself changed."""

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheMemo, ()


class CacheLookup:
    """Finds a pipeline's store by its fingerprint when a pass starts. `stage` is for messages."""

    def __init__(self, stage: str, plan: Node, path: Path, key: str | None, memo: CacheMemo):
        self._stage, self._path, self._key, self._memo = stage, path, key, memo
        self.plan = plan
        """The input as the user wrote it, before any rewrite."""
        with unwatched():
            self.identity = Identity.of(plan)

    @cached_property
    def stages(self) -> list[str]:
        return [x.signature() for x in self.plan.walk() if x.in_fingerprint]

    def in_lanes(self, lanes: tuple[Lane, ...]) -> Self:
        """The lookup for a cursor in a lane, which has a store of its own."""
        if not lanes:
            return self
        own, names = copy.copy(self), [f"lane(index={x.number}, of={x.total})" for x in lanes]
        own._key, own.stages = ascii([self._key, *names]), [*self.stages, *names]
        return own

    def folder(self, draws: Draws, identity: Identity | None = None) -> Path:
        return self._path / (identity or self.identity).key(draws, self._key).hex()[:32]

    def find(self, draws: Draws) -> Store | None:
        """The store that an earlier pass wrote, or `None` if there is none or it is outdated."""
        identity = self._identity_for_reading()
        with unwatched():
            store = Store.open(self.folder(draws, identity), self._memo.store)
        if store is None or store.manifest["version"] < VERSION:  # Its arrays may have been lists.
            return None
        if (origin := store.manifest.get("origin", {})).get("version") != ORIGIN_VERSION:
            raise FailedPreconditionError(
                f"{self._stage} can't read {store.folder}, which this version of feedline did not "
                "write. Upgrade feedline, or remove that folder."
            )
        if (changed := changed_input(origin["inputs"], identity.dependencies)) is None:
            self._memo.store = store
            return store
        message = f"{self._stage} is filled again, since {changed} has changed."
        if origin["report"]:
            _notify(f"{message} The pass that filled it before warned: {origin['report']}")
        else:
            logging.getLogger("feedline").info(message)
        return None

    def origin(self, watcher: InputWatcher, report: str) -> dict[str, Any]:
        """For the manifest: what the data was made from, and what is missing from it."""
        return {
            "version": ORIGIN_VERSION,
            "stages": self.stages,
            "inputs": watcher.description(),
            "report": SecretMasks(self.identity.dependencies).redact(report),
        }

    def may_commit(self, draws: Draws) -> bool:
        """Whether to commit: not if the pipeline has changed, or another writer finished first."""
        if not self._is_unchanged():
            return False
        with contextlib.suppress(Error):  # Others may be reading what the first writer stored.
            manifest = read_manifest(self.folder(draws))
            if manifest is None or manifest["version"] < VERSION:
                return True
            inputs = manifest.get("origin", {}).get("inputs")
            return inputs is None or bool(changed_input(inputs, self.identity.dependencies))
        return True

    def inspect_folder(self, draws: Draws, *, warns: bool) -> None:
        """Before a first fill, remove killed writers' leftovers and warn of other pipelines."""
        if (self.folder(draws) / MANIFEST).exists():
            return
        has_other_pipelines = False
        for folder in [self._path, *itertools.islice(keyed_folders(self._path), _MAX_NEIGHBOURS)]:
            remove_leftovers(folder)
            with contextlib.suppress(Error, OSError):
                if folder != self.folder(draws) and (manifest := read_manifest(folder)):
                    theirs = manifest.get("origin", manifest).get("stages", [])
                    has_other_pipelines |= not _are_parts_of_one_pipeline(self.stages, theirs)
        if has_other_pipelines and warns:
            _notify(
                f"{self._stage} found the data of another pipeline in {self._path}, or of this one "
                "before its code, values or seeds changed. It stores its own beside that. Remove "
                "the folder to free the space of both."
            )

    def _is_unchanged(self) -> bool:
        """Whether the pipeline still matches the key under which it began to fill the cache."""
        later = Identity.of(self.plan)
        name = self.identity.changed_setting(later)
        if name is None and self.plan.pure and later.unseeded != self.identity.unseeded:
            name = "a value that it captures"
        if name is not None:
            _notify(f"{self._stage} keeps nothing of this pass, since {name} changed during it.")
            return False
        self._memo.changed = self.identity.changed_by_pass(later)
        self._memo.filled = self.identity if self._memo.changed else None
        return True

    def _identity_for_reading(self) -> Identity:
        """The identity to look up, ignoring changes that the pipeline's own functions made."""
        filled = self._memo.filled
        if filled is None or filled.unseeded == self.identity.unseeded:
            return self.identity
        with unwatched():
            is_same = Identity.of(self.plan, self._memo.changed).unseeded == filled.unseeded
        return filled if is_same else self.identity

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))  # `__reduce__` would hash the pipeline again.
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheLookup, (self._stage, self.plan, self._path, self._key, self._memo)


def _are_parts_of_one_pipeline(ours: list[str], theirs: list[str]) -> bool:
    without_parts = {_PART_ARGUMENTS.sub("", str(stages)) for stages in (ours, theirs)}
    return ours != theirs and len(without_parts) == 1


def _notify(message: str) -> None:
    with unrecorded():
        warn(message, DataWarning)
