"""Estimates whether a program or the function itself is faster on a block.

The figures are nanoseconds on a typical core, and only their ratios matter. No clock is read, so
the same plan and data always run the same way.

The function wins for string methods on a few rows, for steps that run once for each shape, and for
light work on long rows, which a loop keeps in the processor's cache. A stage also stops using a
program that refuses many rows. `vectorize=True` insists on the program.

A program that may round differently from its function (see `rounding.py`) is chosen by its steps
alone, so that no result depends on a block's size. If its input comes on demand, such a program
never runs, even with `vectorize=True`.
"""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import partial
from types import FunctionType
from typing import NamedTuple

from feedline.data import nest
from feedline.data.block import Columns, Selected
from feedline.data.list_column import ListColumn
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import ListSpec
from feedline.data.text import Text
from feedline.tracing.ir.program import Form, Program, Region, Type, Value, values_among
from feedline.tracing.ir.uneven import runs_by_groups
from feedline.tracing.primitives.arrow_shortcuts import join_parts
from feedline.tracing.primitives.byte_tables import character_edit
from feedline.tracing.primitives.evaluator import Evaluator
from feedline.tracing.primitives.opaque_calls import OPAQUE_CALL
from feedline.tracing.rounding import may_round_differently

_TYPICAL_LENGTH = 32
"""The length of a ragged row, where no input shows it."""
_NARROW = 8
_BIAS, _BIAS_FROM_ROWS = 1.1, 1.0
"""A tie goes to the program, which may yet be compiled or run on threads, unless its input comes
as Python's objects."""

_FREE = frozenset({"constant", "in stream", "item", "length", "pick", "report", "retype"})
_VIEWS = frozenset({"slice", "window", "reshape", "take"})
_REDUCTIONS = frozenset({"reduce", "sum", "along", "pad"})
_ON_COLUMNS_ANYWAY = frozenset({"apply", "draw", "flip", "batched call"})
"""Steps that only gain from blocks: feedline's own functions, and calls that have a batch form."""


class Shape(NamedTuple):
    """What the estimates need to know of a block."""

    rows: int
    length: float = _TYPICAL_LENGTH
    """The mean length of its ragged rows."""
    groups: int = _TYPICAL_LENGTH
    """About how many distinct lengths those rows have."""
    is_arrow: bool = False


WHOLE_BLOCK = Shape(rows=4096)


@dataclass
class _Cost:
    """A time, as the sum of parts that grow with the sizes in a `Shape`."""

    per_block: float = 0
    per_group: float = 0
    per_row: float = 0
    per_item: float = 0
    per_object: float = 0
    """Per row, for moving Python's objects to and from columns. Arrow's kernels spare that."""

    def add(self, nanoseconds: float, *types: Type) -> None:
        """Count work on each item of the largest of these types."""
        kind = max(types, key=lambda kind: (None in kind.shape, kind.size))
        if None in kind.shape:
            self.per_item += nanoseconds * kind.size
        else:
            self.per_row += nanoseconds * kind.size

    def include(self, inner: _Cost, share: float, *, for_each_item: bool = False) -> None:
        """Count a region that runs for a share of the rows, or for each item of a list."""
        self.per_block += inner.per_block
        self.per_group += inner.per_group
        if for_each_item:
            # Words and characters repeat, and a program works on each distinct one once.
            self.per_item += inner.per_row + inner.per_object / 4 + inner.per_item * _TYPICAL_LENGTH
        else:
            self.per_row += share * inner.per_row
            self.per_item += share * inner.per_item
            self.per_object += share * inner.per_object

    def of(self, shape: Shape) -> float:
        per_row = (
            self.per_row + self.per_item * shape.length + self.per_object * (not shape.is_arrow)
        )
        return (
            self.per_block + self.per_group * min(shape.groups, shape.rows) + per_row * shape.rows
        )


class Costs:
    """The estimated times of a program, and of calling the function that it was traced from."""

    def __init__(self, program: Program):
        steps = list(program.walk())
        self.is_exact = not may_round_differently(program)
        """Whether the program is sure to give the function's very bits."""
        self.has_batch_form = any(step.name == "batched call" for step in steps)
        self._has_objects = any(_is_on_objects(step) for step in steps)
        self._always_pays = any(step.name in _ON_COLUMNS_ANYWAY for step in steps)
        forms = {value.type.form for value in program.inputs if value is not None}
        self._program, self._calls = _costs_of(
            program, Form.LIST in forms and Form.ARRAY not in forms
        )
        self._program.per_block += 30_000
        self._calls.per_block += 15_000
        self._calls.per_row += 100
        self._packing = _Cost()
        """The extra cost of packing rows into columns, where a call could use them as they are."""
        for value in filter(None, program.inputs):
            self._calls.per_row += 50 if value.type.is_text else 100
            self._calls.per_row += 150 * program.changes_input  # Each call needs a copy.
            if value.type.is_list:
                self._calls.add(12, value.type)
                self._packing.add(12 + 25, value.type)  # Rows have their lists already.
            elif value.type.rank:
                self._packing.per_row += 200
                self._packing.add(0.5, value.type)
        for output, spec in zip(program.outputs, nest.flatten(program.spec)[0], strict=True):
            if isinstance(output, Value):
                self._calls.per_row += 250 if output.type.rank else 50
                self._calls.add(22 if isinstance(spec, ListSpec) else 0.1, output.type)

    def why_calling_is_faster(
        self, shape: Shape, *, from_rows: bool = False, checks: int = 0
    ) -> str | None:
        """The reason, or `None` if the program is faster.

        `from_rows` counts making the columns, and `checks` the captured items to compare first.
        """
        if self._always_pays:
            return None
        program, calls = self._program.of(shape), self._calls.of(shape)
        program += 25 * checks + (self._packing.of(shape) if from_rows else 0)
        if program < (_BIAS_FROM_ROWS if from_rows else _BIAS) * calls:
            return None
        fixed = self._program.per_block + 25 * checks
        grouped = self._program.per_group * min(shape.groups, shape.rows)
        if grouped > program / 3:
            return "its rows differ too much in length"
        if fixed > program / 2:
            return "its blocks are too small for its steps"
        if self._has_objects and shape.length <= 1000:
            return "it works on Python's objects"
        if from_rows and self._packing.of(shape) > program / 3:
            return "its elements would have to be copied into columns"
        return "its rows are long"


_known = weakref.WeakKeyDictionary[Program, Costs]()


def costs_of(evaluator: Evaluator) -> Costs:
    if (costs := _known.get(evaluator.program)) is None:
        costs = _known[evaluator.program] = Costs(evaluator.program)
    return costs


def shape_of_block(block: Columns, rows: int | None = None) -> Shape:
    """The shape of a block, or of one that has `rows` rows of the same kind."""
    length, groups, is_arrow = 0.0, 0, False
    for source in (block.source if type(block) is Selected else block).columns:
        source = source.arrays if type(source) is ListColumn else source
        if isinstance(source, RaggedColumn):
            sample = source.lengths[:256].tolist()
            length = max(length, sum(sample) / len(sample))
            groups = max(groups, max(sample) - min(sample) + 1)
        elif isinstance(source, Text):
            is_arrow |= source.is_arrow
    return Shape(rows or len(block), length or _TYPICAL_LENGTH, groups or _TYPICAL_LENGTH, is_arrow)


def _costs_of(region: Region, on_lists: bool) -> tuple[_Cost, _Cost]:
    """The cost of a region's steps on columns, and of the same code on one element at a time.

    With `on_lists`, the steps on arrays are taken to stand for Python's quicker ones on lists.
    """
    program, calls = _Cost(), _Cost()
    for step in region.steps:
        name = step.name
        if name in _FREE:
            continue
        types = [value.type for value in values_among(step.operands)]
        if regions := [x for _, x in step.parameters if isinstance(x, Region)]:
            program.per_block += 40_000
            program.per_row += 15
            for kind in types if name == "branch" else ():  # Its rows are split, and joined again.
                program.add(1, kind)
            calls.add(30 * (name == "each"), types[0])
            for inner in (_costs_of(region, on_lists) for region in regions):
                for cost, part in zip((program, calls), inner, strict=True):
                    cost.include(part, 1 / len(regions), for_each_item=name == "each")
        elif name == "deep copy":
            calls.add(250, step.type)
        elif name == "call":
            _add_call(step, types, program, calls)
        elif not any(kind.rank for kind in (step.type, *types)):
            program.per_block += 3000
            program.per_row += 30 if any(kind.is_text for kind in types) else 2
            calls.per_row += 40 if step.type.form is Form.PYTHON else 150
        else:
            _add_array_step(step, [step.type, *types], program, _Cost() if on_lists else calls)
            calls.per_row += 100 * on_lists
            if name == "cast" and types[0].is_list:  # NumPy reads a list's items one by one.
                calls.add(30, types[0])
    return program, calls


def _add_call(step: Value, types: list[Type], program: _Cost, calls: _Cost) -> None:
    function = dict(step.parameters)["function"]
    program.per_block += 8000
    program.per_object += 40 + 15 * len(types)
    program.add(15 * step.type.is_list, step.type)
    for kind in types:
        program.add(60 * kind.is_list, kind)
    calls.per_row += 45
    if step.primitive is OPAQUE_CALL:  # Its arguments are put together, and its result checked.
        program.per_row += 400
    elif isinstance(function, FunctionType | partial) and function is not join_parts:
        program.per_object += 400  # A wrapper in Python stands between the loop and the call.
    elif function is not str.translate and character_edit(function, *step.operands) is not None:
        calls.per_row += 1500  # The program looks bytes up in a table, and runs no pattern.


def _add_array_step(step: Value, types: list[Type], program: _Cost, calls: _Cost) -> None:
    name = step.name
    is_view = name in _VIEWS
    calls.per_row += 200 if is_view else 4000 if name in _REDUCTIONS else 900
    # NumPy is slow on one row's narrow axes, such as the coordinates of its points.
    is_narrow = any(kind.rank > 1 and (kind.shape[-1] or _NARROW) < _NARROW for kind in types)
    calls.add(0.8 if is_narrow else 0 if is_view else 0.3, *types)
    if runs_by_groups(step):
        program.per_group += 12_000
        program.add(3, *types)
    elif any(None in kind.shape for kind in types) and not (
        step.primitive and step.primitive.per_value
    ):
        program.per_block += 35_000
        program.per_row += 40
        program.add(0.4 if is_view else 0.9, *types)
    else:
        program.per_block += 4000
        is_ragged = any(None in kind.shape for kind in types)  # Its rows may outgrow the cache.
        program.add(0 if is_view else 0.45 if is_ragged else 0.3, *types)


def _is_on_objects(step: Value) -> bool:
    kinds = (value.type for value in (step, *values_among(step.operands)))
    return step.name == "call" or any(x.is_text or x.is_list for x in kinds)
