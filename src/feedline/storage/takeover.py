"""Adopts a file cache written by feedline 0.1, which has no record of the code that made it.

Such a cache is adopted if its stages and first 32 elements match, and nothing in it is likely to
have been a list. If the pipeline may give lists, as any untraced function may, that rules out
arrays of `bool`, `int64`, `float64`, `complex128` or text, and any array among elements of several
layouts. A cache that is not adopted is filled again beside the old one.
"""

import contextlib
import os
import shutil
from collections.abc import Container
from pathlib import Path
from typing import Any, Self

from feedline.base.errors import Error
from feedline.data.block import Block
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.fingerprint.identity import digest_of
from feedline.storage.folder import Generation
from feedline.storage.lookup import Draws
from feedline.storage.store import Store

MIN_COMPARED = 32
"""How many elements have to match before the rest is taken on trust."""
_MAX_COMPARED = 1024
_CLAIM = "taken-over"
_DTYPES_OF_LISTS = {"'|b1'", "'<i8'", "'<f8'", "'<c16'", "str", "bytes"}


class UnkeyedCache:
    """An old cache, which the first matching pipeline adopts. It stays in place for `load`."""

    def __init__(self, store: Store):
        self.store = store
        self._data: Path = store.folder / store.manifest["data"]

    @classmethod
    def find(cls, folder: Path, stages: list[str], plan: Node) -> Self | None:
        """The old cache in the folder, if it has these stages and has not been adopted yet."""
        with contextlib.suppress(Error):
            store = Store.open(folder)
            # Nothing records what `ignore_errors` dropped, so such a cache is filled again.
            is_whole = not any(stage.startswith("ignore_errors") for stage in stages)
            if store is not None and store.manifest.get("stages") == stages and is_whole:
                found = cls(store)
                fits = plan.cardinality < 0 or plan.cardinality == len(store)
                fits &= not (plan.gives_lists and found._may_hide_lists())
                return found if fits and not (found._data / _CLAIM).exists() else None
        return None

    def _may_hide_lists(self) -> bool:
        """Whether an array in it may have been a list, even if the first elements have none.

        A list of Python's values gave an array of one of a few dtypes, as in `ids[:n]` beside
        `np.pad(ids, ...)`. With several layouts, the first elements need not show them all.
        """
        parts = self.store.manifest["parts"]
        arrays = [leaf for part in parts for leaf in part["leaves"] if leaf and leaf["shape"]]
        return any(len(parts) > 1 or leaf["dtype"] in _DTYPES_OF_LISTS for leaf in arrays)

    def draws_for(self, draws: Draws, fixed: Container[Randomness]) -> Draws | None:
        """The seeds that made the cache, or `None` if they conflict with a `fixed` seed."""
        if len(seeds := self.store.manifest["seeds"]) != len(draws):
            return None
        own = {source: SeedAndEpoch(seed, 0) for source, seed in zip(draws, seeds, strict=True)}
        return own if all(own[x] == draws[x] for x in draws if x in fixed) else None

    def matches(self, block: Block, start: int) -> bool:
        if start + len(block) > len(self.store):
            return False
        ours = block[:_MAX_COMPARED].borrowed()
        theirs = self.store.between(start, start + len(ours))
        if theirs.failures():
            return False
        return digest_of(list(ours.elements())) == digest_of(list(theirs.elements()))

    def adopt(self, folder: Path, notes: dict[str, Any]) -> bool:
        """Link the files into a pipeline's folder. False if another pipeline has claimed them."""
        try:
            (self._data / _CLAIM).touch(exist_ok=False)
        except OSError as error:  # In a folder that is read-only, each pass compares it anew.
            return not isinstance(error, FileExistsError)
        with contextlib.closing(Generation(folder)) as generation:
            for file in self._data.glob("*.arrow"):
                try:
                    os.link(file, generation.path / file.name)
                except OSError:  # Not every file system has hard links.
                    shutil.copyfile(file, generation.path / file.name)
            layout = {k: self.store.manifest[k] for k in ("spec", "parts", "order", "shards")}
            generation.commit(layout | notes)
        return True
