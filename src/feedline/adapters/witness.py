"""Notices a generator that gives each of a loader's workers something else.

No analysis can see all the ways: a shuffle within a dataset class, a shard for each worker, a
queue. So the workers compare the first elements.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from feedline.adapters.board import Board, SharedCell
from feedline.core import nest
from feedline.core.elements import Element
from feedline.core.errors import InvalidArgumentError
from feedline.core.node import Node
from feedline.ops.convert import Convert
from feedline.ops.generator import FromGenerator

_COMPARED = 16


class Witness:
    """What one worker has seen in one pass."""

    def __init__(self, board: Board, posted: SharedCell):
        self._board, self._posted = board, posted
        self._seen: dict[str, list[int]] = {}
        self._has_news = False

    def watching(self, node: Node) -> Node:
        """A rule for `Node.transform`."""
        if not isinstance(node, FromGenerator):
            return node
        seen = self._seen.setdefault(f"{len(self._seen)} {node}", [])
        return Convert(node, lambda: functools.partial(self._note, seen, itertools.count()))

    def compare(self, name: str) -> None:
        """With what the others have seen in the pass of this name."""
        if not self._has_news:
            return
        self._has_news = False
        with self._board.lock():
            posted = self._posted.value.get(name, {})
            for key, ours in self._seen.items():
                theirs = posted.get(key, [])
                if ours[: len(theirs)] != theirs[: len(ours)]:
                    raise InvalidArgumentError(
                        f"{key.partition(' ')[2]} gives each worker other elements, so some would "
                        "be lost and some repeated. Take its shuffling, random draws and sharding "
                        "out into the pipeline, or use at most one worker."
                    )
                posted[key] = max(ours, theirs, key=len)
            self._posted.value = {name: posted}

    def _note(self, seen: list[int], positions: Iterator[int], element: Element) -> Element:
        if next(positions) == len(seen) < _COMPARED:  # A pass may open it more than once.
            seen.append(sum(zlib.crc32(_contents(x)) for x in nest.flatten(element)[0]))
            self._has_news = True
        return element


def _contents(leaf: Any) -> bytes:
    """Nothing for other objects, whose bytes may hold addresses."""
    if isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind not in "OV":
        return leaf.tobytes()
    return repr(leaf).encode() if isinstance(leaf, str | bytes | torch.Tensor) else b""
