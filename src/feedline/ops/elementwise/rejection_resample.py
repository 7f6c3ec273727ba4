"""`rejection_resample`. Saved states depend on every detail of which elements it keeps.

An element of class c is kept with a probability proportional to target[c] / initial[c], scaled so
that the largest is 1. Without an initial distribution, the class counts so far are used. That
estimate is updated at the end of each stretch of the input.
"""

from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.elements import Array
from feedline.data.hashing import random_below
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec, TensorSpec
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits
from feedline.ops.elementwise import keyed

_PRIOR = 10
"""The count with which each class starts, before any element has been seen."""
_DRAW_RANGE = 1 << 32


def stretch_end(position: int) -> int:
    """Where the stretch that holds `position` ends. Stretches grow from 32 elements to 4,096."""
    length = min(4096, 1 << max(5, position.bit_length() - 3))
    return position - position % length + length


class RejectionResample(UnaryNode):
    """Its input gives `(class, element)`."""

    kind = "rejection_resample"
    traits = Traits(
        reads="values",
        order="kept",
        count="by_value",
        rows="mapped",
        copies=False,
        whole_stream=True,
    )
    cardinality = UNKNOWN_CARDINALITY

    target: tuple[float, ...]
    initial: tuple[float, ...] | None
    randomness: Randomness

    @cached_property
    def spec(self) -> Spec:
        element = keyed.element_spec(self.input)
        return element if element is UNKNOWN_SPEC else (TensorSpec((), np.int64), element)

    def arguments(self) -> dict[str, Any]:
        return {"target_dist": self.target, "initial_dist": self.initial}

    def random_source(self) -> Randomness:
        return self.randomness

    def random_use(self) -> RandomUse:
        return RandomUse(self.randomness.chosen, each_epoch=True)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        replayed = ReplayedInput(self.input, context, state)
        return _ResampleCursor(self, replayed, context.key(self.randomness)).advance_to(position)

    def check(self, label: Any) -> None:
        if type(label) is not int or not 0 <= label < len(self.target):
            raise InvalidArgumentError(
                f"Expected a class below {len(self.target)}, but got {label!r}."
            )


class _ResampleCursor(ReplayingCursor):
    def __init__(self, node: RejectionResample, replayed: ReplayedInput, key: int):
        super().__init__(replayed)
        self._node = node
        self._key = key
        self._counts = np.array(replayed.carried or [_PRIOR] * len(node.target))
        self._stop = replayed.input.position
        self._thresholds = np.empty(0)
        """For each class, the random draw below which an element is kept."""

    def _produce(self, wanted: int) -> Block | None:
        node, source = self._node, self._input
        while True:
            if (start := source.position) == self._stop:
                self._start_stretch()
            if (block := source.read_at_most(min(self._stop - start, source.peek(wanted)))) is None:
                return None
            runs = keyed.runs(block, start, node.check, node)
            pieces = [Rows([run]) if isinstance(run, Failure) else self._kept(run) for run in runs]
            if pieces := [piece for piece in pieces if len(piece)]:
                return concatenate(pieces)

    def _start_stretch(self) -> None:
        initial, start = self._node.initial, self._input.position
        self._mark(start, None if initial else self._counts.tolist())
        found = np.array(initial) if initial else self._counts
        ratios = np.divide(self._node.target, found, out=np.zeros(len(found)), where=found > 0)
        self._thresholds = ratios / ratios.max() * _DRAW_RANGE
        self._stop = stretch_end(start)

    def _kept(self, run: keyed.KeyedRun) -> Block:
        self._counts += np.bincount(run.keys, minlength=len(self._counts))
        draws = random_below(_DRAW_RANGE, self._key, run.start, run.start + len(run.keys))
        kept = np.flatnonzero(draws < self._thresholds[run.keys])
        return _paired(run.keys[kept], run.elements.take(kept))


def _paired(labels: Array, elements: Block) -> Block:
    if not isinstance(elements, Columns):
        return Rows(list(zip(labels, elements.elements(), strict=True)), elements.origins)
    structure = nest.Structure(tuple, (0, 1), (nest.LEAF, elements.structure))
    return Columns(structure, [labels, *elements.columns], len(labels), elements.origins)
