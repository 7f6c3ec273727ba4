"""Counts the paths in a pass's elements among its input files, for code that opens them unseen."""

import functools
import os
from collections.abc import Callable

import numpy as np

from feedline.data import nest
from feedline.data.block import Block
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node
from feedline.files.locations import File
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.passthrough.annotations import Annotation

_MAX_PATH = 1024


def with_elements_watched(plan: Node) -> Node:
    """Rewrite the plan so that each path handed to an untraced function counts as an input."""

    def rule(node: Node) -> Node:
        if isinstance(node, AnalysedNode) and node.analysis.finding is not None:
            return node.with_inputs(_WatchedElements(node.input, site=node.site))
        return node

    return plan.transform(rule)


class _WatchedElements(Annotation):
    kind = "watched"

    def gatherer(self, context: Context) -> Gatherer:
        gather, note = self.input.gatherer(context), _path_noter()
        return lambda indices: note(gather(indices))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _NotingCursor(self.input.open(context, position, state))


class _NotingCursor(RelayCursor):
    def __init__(self, source: Cursor):
        super().__init__(source)
        self._note = _path_noter()

    def _produce(self, wanted: int) -> Block | None:
        block = self._input.read_ready(wanted)
        return None if block is None else self._note(block)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)


def _path_noter() -> Callable[[Block], Block]:
    is_folder = functools.lru_cache(1024)(os.path.isdir)

    def note(block: Block) -> Block:
        for leaf in nest.flatten(tuple(block.elements()))[0]:
            is_text_array = isinstance(leaf, np.ndarray) and leaf.dtype == object
            for item in leaf.flat if is_text_array else (leaf,):
                if isinstance(item, str | bytes | os.PathLike):
                    name = os.fsdecode(item) if len(os.fspath(item)) < _MAX_PATH else ""
                    parent = os.path.dirname(name).rstrip(os.sep)
                    if "\0" not in name and (is_folder(parent) if parent else os.path.isfile(name)):
                        File(name).note()
        return block

    return note
