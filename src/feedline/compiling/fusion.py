"""Fuses a long-running map's arithmetic into loops that need no intermediate arrays.

It starts once a map has done `2**28` operations on numbers in a process, a fifth of a second or so.
The job goes on in NumPy until the loop is ready, and pauses only to load Numba.

A loop gives NumPy's bits, wrap-around, warnings and errors. What it could not match stays in NumPy:
`exp`, `log` and their like, powers other than 2, and matrix products. Up to 60 MB of its results'
memory is kept for reuse.
"""

import dataclasses
import itertools
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base import buffers
from feedline.base.warmup import count_and_check
from feedline.compiling.lookup_tables import with_lookup_tables
from feedline.compiling.lowering import Lowering
from feedline.compiling.row_loop import RowLoop, unless_flagged
from feedline.compiling.support import can_lower, is_plain
from feedline.data import column
from feedline.data.block import Block, Columns, Selected
from feedline.data.components import name_of
from feedline.data.elements import Array
from feedline.engine.draws import DrawPositions
from feedline.tracing.composition import replaced
from feedline.tracing.ir.program import Primitive, Region, Value, values_among
from feedline.tracing.primitives.arranging import RESHAPE
from feedline.tracing.primitives.branches import BRANCH, PICK, several
from feedline.tracing.primitives.elementwise import CONSTANT, RETYPE
from feedline.tracing.primitives.evaluator import Evaluator, Machine
from feedline.tracing.primitives.indexing import SLICE

_FREE = (SLICE, RESHAPE, RETYPE, CONSTANT, PICK)
"""The primitives that cost NumPy no pass over the data."""
_MAX_STEPS = 300  # The time to compile grows faster than the number of steps.
_MAX_FAILURES = 3

_agrees: dict[str, bool] = {}
"""Whether a loop gave NumPy's bits for its first block. Another NumPy may add in another order."""


class FusingEvaluator(Evaluator):
    """An evaluator that counts its work, and switches to compiled loops once that pays."""

    def __init__(self, plain: Evaluator):
        self._plain, self.program = plain, plain.program
        self.sizes = plain.sizes
        steps = list(self.program.walk())
        self._work = tuple(map(_kind_of, steps))
        self._steps_per_row = sum(_work_of(step) for step in steps if step.primitive not in _FREE)

    @property
    def is_one_loop(self) -> bool:
        """Whether all of the program runs as one compiled loop by now."""
        fused = count_and_check(self._work, 0) and self._fused
        return bool(fused and {x.primitive for x in fused[0].program.steps} == {_FUSED, PICK})

    @property
    def scratch_bytes(self) -> int:
        plain, fused = self._plain.scratch_bytes, count_and_check(self._work, 0) and self._fused
        return min(plain, fused[0].scratch_bytes) if fused else plain

    def __call__(
        self, block: Columns, places: DrawPositions | None = None, *, in_place: bool = False
    ) -> Block:
        if not (count_and_check(self._work, self._steps_per_row * len(block)) and self._fused):
            return self._plain(block, places, in_place=in_place)
        evaluator, gathered = self._fused
        if isinstance(block, Selected):
            rows, pairs = block.indices, zip(block.source.columns, self.program.inputs, strict=True)
            columns: list[Any] = [
                _Gather(x, rows) if value in gathered else x if x is None else _taken(x, rows)
                for x, value in pairs
            ]
            block = Columns(block.structure, columns, len(block), block.origins)
        return evaluator(block, places, in_place=in_place)

    @cached_property
    def _fused(self) -> tuple[Evaluator, set[Value]] | None:
        """The new program's evaluator, and the inputs whose rows its loops gather themselves."""
        program = with_lookup_tables(self.program) or self.program
        groups = [(x, tuple(group)) for x, group in itertools.groupby(program.steps, _can_fuse)]
        runs = [(can_fuse and _is_worthwhile(run), run) for can_fuse, run in groups]
        if program is self.program and not any(fuses for fuses, _ in runs):
            return None
        others = Region(tuple(x for fuses, run in runs if not fuses for x in run), program.outputs)
        gathered = {x for x in program.inputs if x is not None and x not in others.captured}

        steps: tuple[Value, ...] = ()
        new: dict[Value, Value] = {}
        for index, (fuses, run) in enumerate(runs):
            later = Region(tuple(x for _, rest in runs[index + 1 :] for x in rest), program.outputs)
            region = Region(run, tuple(x for x in later.captured if x in run))
            outputs, region = region.outputs, replaced(region, new)
            region = _as_one_step(region, gathered) if fuses else region
            steps += region.steps
            new.update(zip(outputs, region.outputs, strict=True))
        outputs = replaced(Region((), program.outputs), new).outputs
        fused = dataclasses.replace(program, steps=steps, outputs=outputs)
        return Evaluator(fused, self.sizes.latest), gathered


class _Gather(NamedTuple):
    """Some rows of a column, not yet gathered."""

    source: Any
    indices: Array


def _taken(source: Any, rows: Array) -> Any:
    if type(source) is not np.ndarray or source.dtype.hasobject or not source.flags.c_contiguous:
        return column.take(source, rows)
    result = buffers.empty((len(rows), *source.shape[1:]), source.dtype)
    return source.take(rows, 0, result, "clip")  # Unless told to clip, it makes a copy first.


def _kind_of(step: Value) -> Hashable:
    """A key for a step that is the same in every pass, whatever the step's constants are."""
    return step.primitive, name_of(dict(step.parameters).get("function")), str(step.type)


def _work_of(step: Value) -> int:
    return max(x.type.size for x in (step, *values_among(step.operands)))


def _can_fuse(step: Value) -> bool:
    if step.primitive is PICK:
        return step.operands[0].primitive is BRANCH and _can_fuse(step.operands[0])
    values = values_among(step.operands if step.primitive is BRANCH else ())
    return all(is_plain(x.type) for x in values) and all(map(can_lower, Region((step,), ()).walk()))


def _is_worthwhile(steps: tuple[Value, ...]) -> bool:
    return 2 <= sum(x.primitive not in _FREE for x in Region(steps, ()).walk()) <= _MAX_STEPS


def _are_same(ours: Array, theirs: Array) -> bool:
    alike = (ours == theirs) & (np.signbit(ours) == np.signbit(theirs))
    return bool(np.all(alike | (np.isnan(ours) & np.isnan(theirs))))


def _as_one_step(region: Region, gathered: set[Value]) -> Region:
    step = Value(several(), _FUSED, region.captured, (("loop", _FusedLoop(region, gathered)),))
    picks = [
        Value(x.type, PICK, (step,), (("index", n), ("kind", x.type)))
        for n, x in enumerate(region.outputs)
    ]
    return Region((step, *picks), tuple(picks))


class _FusedLoop:
    """Runs a region as a compiled loop. NumPy is the fallback, also for a block that would warn."""

    def __init__(self, region: Region, gathered: set[Value]):
        self._region = region
        self._loop = RowLoop(Lowering(region, region.captured, gathered=gathered))
        self._failures = 0

    def __call__(self, *columns: Any) -> list[Any]:
        rows = next((x.indices for x in columns if isinstance(x, _Gather)), None)
        count, source = len(columns[0] if rows is None else rows), self._loop.source
        may_run = self._failures < _MAX_FAILURES and _agrees.get(source, True)
        results = None
        if may_run and not self._loop.is_compiling:
            results = self._compiled(columns, rows, count)
            self._failures = 0 if results else self._failures + (not self._loop.is_compiling)
        if results is not None and source in _agrees:
            return results
        given = [column.take(*x) if isinstance(x, _Gather) else column.borrowed(x) for x in columns]
        expected = self._numpy(given, count)
        if results is not None:
            pairs = zip(results, expected, strict=True)
            _agrees[source] = all(_are_same(*pair) for pair in pairs)
        return expected

    @cached_property
    def _numpy(self) -> Machine:
        return Machine(self._region.captured, self._region)

    def _compiled(self, columns: Sequence[Any], rows: Array | None, count: int) -> list[Any] | None:
        sources = [x.source if isinstance(x, _Gather) else x for x in columns]
        results = self._loop.allocate_results(count)
        reached = unless_flagged(lambda: self._loop(sources, (), results, range(count), rows))
        return results if reached == count else None


_FUSED = Primitive("fused", lambda *_, loop: several(), lambda *_, loop: loop, takes_uneven=True)
