"""Runs a program on whole blocks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.data import column, nest
from feedline.data.block import Block, Columns, repeated, zeros
from feedline.data.column import Column, borrowed
from feedline.data.elements import Array, to_arrays
from feedline.data.list_column import ListColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import ListSpec, TensorSpec
from feedline.data.text import Text
from feedline.engine.draws import DrawPositions
from feedline.tracing.ir import uneven
from feedline.tracing.ir.deferred_images import deferring
from feedline.tracing.ir.operations import operation_of
from feedline.tracing.ir.program import (
    PLACE,
    TYPICAL_PIXELS,
    Kernel,
    Program,
    Region,
    Type,
    Value,
    spec_of_type,
    values_among,
)
from feedline.tracing.primitives.branches import BLANK, BRANCH, EACH, PICK
from feedline.tracing.primitives.characters import Characters
from feedline.tracing.primitives.elementwise import can_write_into
from feedline.tracing.primitives.reductions import SUM

_FIRST_GUESS = 1 << 14
"""The bytes that a value of unknown size is taken to have, until a block has shown its size."""
_LEAST_SHARE = 1 / 128
"""It bounds a block in which large photos follow small ones."""


@dataclass
class LatestSizes:
    """What the latest block showed. A program and its fused form share one of these."""

    grown_bytes: int
    """The size, for one element, of the largest value whose type leaves that open."""
    photo_share: float = 1
    """How much of the typical size its photos had, if they were smaller."""


@dataclass(frozen=True)
class RowSizes:
    """What a program's values take for one element, in bytes. Blocks are cut to suit."""

    largest: tuple[int, int]
    """Of the values that are no photos, and of those that are, at their typical size."""
    largest_scratch: tuple[int, int]
    latest: LatestSizes

    def of(self, largest: tuple[int, int]) -> int:
        return max(largest[0], int(largest[1] * self.latest.photo_share), self.latest.grown_bytes)


def _largest(values: Iterable[Value]) -> tuple[int, int]:
    types = [value.type for value in values]
    others, photos = ([x.nbytes for x in types if x.is_photo == wanted] for wanted in (False, True))
    return max(others, default=0), max(photos, default=0)


class Evaluator:
    """A program as a function from block to block."""

    fusing: "Evaluator | None" = None
    """The `FusingEvaluator` of this program, kept for the next pass."""

    def __init__(self, program: Program, latest: LatestSizes | None = None):
        self.program = program
        values = [value for value in (*program.inputs, *program.walk()) if value is not None]
        self._needs_places = PLACE in program.captured
        self._machine = Machine((*program.inputs, PLACE), program)
        scratch = set(values) - self._machine.written_once()
        latest = latest or LatestSizes(_FIRST_GUESS if any(map(_may_grow, program.walk())) else 0)
        self.sizes = RowSizes(_largest(values), _largest(scratch), latest)
        types = [x.type if isinstance(x, Value) else None for x in program.outputs]
        self._marked = [not x or x.ragged_rank is not None or None not in x.shape for x in types]
        specs = enumerate(nest.flatten(program.spec)[0])
        self._lists = [(index, spec) for index, spec in specs if isinstance(spec, ListSpec)]

    @property
    def row_bytes(self) -> int:
        """The size of the largest value that the program holds for one element."""
        return self.sizes.of(self.sizes.largest)

    @property
    def scratch_bytes(self) -> int:
        """As `row_bytes`, but without the outputs that gain nothing from the CPU's cache."""
        return self.sizes.of(self.sizes.largest_scratch)

    def __call__(
        self, block: Columns, places: DrawPositions | None = None, *, in_place: bool = False
    ) -> Block:
        """The results for a block, which is left alone unless `in_place`."""
        where = None
        if self._needs_places:
            where = np.zeros((len(block), 3), np.uint64) if places is None else places.column()
        inputs = [x.arrays if type(x) is ListColumn else x for x in block.columns]
        columns = list(map(_packed, self._machine([*inputs, where], len(block), in_place=in_place)))
        latest = self.sizes.latest
        latest.grown_bytes = self._machine.grown_bytes // len(block)
        latest.photo_share = min(max(self._machine.pixels / TYPICAL_PIXELS, _LEAST_SHARE), 1)
        for index, spec in self._lists:
            columns[index] = as_lists(columns[index], spec)
        results = Columns(self.program.structure, columns, len(block), block.origins)
        return results if all(self._marked) else uneven.to_block(results, self._marked)


def _packed(source: Any) -> Any:
    """A column of a class that other stages know, for one that only kernels do."""
    if isinstance(source, RaggedColumn):
        return RaggedColumn(_packed(source.values), source.splits, source.size)
    return Text(source.values, str, source.shape) if type(source) is Characters else source


def as_lists(source: Any, spec: TensorSpec | None) -> Any:
    """A program's result as lists, if its spec says so. Raises if their items can't be restored."""
    if not isinstance(spec, ListSpec):
        return source
    if len(spec.items) > 1 and spec.dtype.kind == "f":
        integers = [i for i, cls in enumerate(spec.items) if issubclass(cls, int | np.integer)]
        if np.abs(np.asarray(source)[:, integers]).max(initial=0) >= 2**53:
            raise OverflowError("An integer among floats may have been rounded.")
    return ListColumn(source, spec.items)


class _Instruction(NamedTuple):
    kernel: Kernel
    operands: list[int]
    result: int
    reuses: int | None
    """An operand whose array may take the result, since nothing reads it afterwards."""
    frees: list[int]
    may_grow: bool


class Machine:
    """A region as a list of kernels over numbered registers."""

    def __init__(self, inputs: Sequence[Value | None], region: Region, types: Sequence[Type] = ()):
        self._region = region
        self._types = types
        self._registers: list[Any] = [None] * (len(inputs) + len(region.steps))
        self._numbers = {value: n for n, value in enumerate((*inputs, *region.steps))}
        self._readers: dict[Value, list[Value]] = {}
        for step in region.steps:
            for operand in values_among(step.operands):
                self._readers.setdefault(operand, []).append(step)
        self._outputs = set(values_among(region.outputs))
        images = (x for x in region.steps if _may_be_encoded(x) and x not in self._outputs)
        self._images = [self._numbers[step] for step in images]
        self._instructions = list(map(self._compile, region.steps))
        self.grown_bytes = 0
        """The size of the largest column of unknown size in the latest run."""
        self.pixels = TYPICAL_PIXELS
        """How many the largest of that run's decoded or resized images had."""

    def values(self, inputs: Sequence[Any]) -> list[Any]:
        """The raw outputs of a region whose outputs are all `Value`s."""
        registers = self._run(inputs, in_place=False)
        return [registers[self._numbers[output]] for output in self._region.outputs]

    def _run(self, inputs: Sequence[Any], *, in_place: bool) -> list[Any]:
        registers = self._registers.copy()
        first_spare = 0 if in_place else len(inputs)
        registers[: len(inputs)] = inputs
        grown_bytes = 0
        for kernel, operands, result, reuses, frees, may_grow in self._instructions:
            arguments = [registers[number] for number in operands]
            if reuses is None or reuses < first_spare or not registers[reuses].flags.writeable:
                registers[result] = kernel(*arguments)
            else:
                registers[result] = kernel(*arguments, out=registers[reuses])
            if may_grow:
                grown_bytes = max(grown_bytes, registers[result].nbytes)
            for number in frees:
                registers[number] = None
        self.grown_bytes = grown_bytes
        return registers

    def __call__(self, inputs: Sequence[Any], rows: int, *, in_place: bool = False) -> list[Any]:
        """The outputs as columns, constants too. With `in_place` it may write to the inputs."""
        registers = self._run(inputs, in_place=in_place)
        for number in self._images:
            if isinstance(registers[number], uneven.Uneven):
                registers[number].check()
        if self._images:
            self.pixels = max(_most_pixels(registers[number]) for number in self._images)

        columns: list[Column | None] = []
        memories: list[int | None] = []
        seen: set[int] = set()
        shared: set[int] = set()
        for index, output in enumerate(self._region.outputs):
            if not isinstance(output, Value):
                blank = output is BLANK and spec_of_type(self._types[index])
                columns.append(zeros(blank, rows) if blank else repeated(to_arrays(output), rows))
                memories.append(None)
                continue
            columns.append(array := registers[self._numbers[output]])
            while isinstance(array, RaggedColumn | Text):
                array = array.values
            base = getattr(array, "base", None)
            memories.append(memory := id(array if base is None else base))
            may_view = output.primitive is not None and not output.primitive.owns_result
            if (may_view and base is not None) or id(array) in seen:
                shared.add(memory)
            seen.add(id(array))
        # The caller may write to any writable column, so those that share memory are read-only.
        pairs = zip(columns, memories, strict=True)
        return [borrowed(x) if x is not None and memory in shared else x for x, memory in pairs]

    def written_once(self) -> set[Value]:
        """The values that are not temporaries: outputs of known size, files, undecoded images."""
        steps = self._region.steps
        found = {x for x in self._outputs if None not in x.type.shape}
        for step, instruction in zip(steps[::-1], self._instructions[::-1], strict=True):
            if step in found and step.primitive and step.primitive.takes_out and instruction.reuses:
                found.add(step.operands[0])
        for step in steps:
            readers = self._readers.get(step, ())
            stays_encoded = _may_be_encoded(step) and all(map(self._takes_uneven, readers))
            if (stays_encoded and step not in self._outputs) or self._is_deferred(step):
                found.add(step)
            if step.primitive is PICK and step.type.dtype is bytes:
                found.add(step.operands[0])
        return found

    def _compile(self, step: Value) -> _Instruction:
        assert step.primitive is not None
        lower = _REGIONS.get(step.primitive, step.primitive.lower)
        plain = lower(step.type, *step.operands, **dict(step.parameters))
        kernel = uneven.over_groups(plain, step)
        if self._is_deferred(step):
            kernel = deferring(plain, kernel, step)
        last_read = (x for x in values_among(step.operands) if self._readers[x][-1] is step)
        dying = [x for x in last_read if x not in self._outputs]
        spare = [x for x in dying if can_write_into(step) and self._is_scratch(x, step)]
        return _Instruction(
            kernel,
            list(map(self._register_of, step.operands)),
            self._numbers[step],
            self._numbers[spare[0]] if spare else None,
            [self._numbers[value] for value in dying if not _may_be_encoded(value)],
            _may_grow(step),
        )

    def _takes_uneven(self, step: Value) -> bool:
        return bool(step.primitive and step.primitive.takes_uneven) or self._is_deferred(step)

    def _is_deferred(self, step: Value) -> bool:
        """Whether this is arithmetic on a photo, on its way to one of feedline's own functions."""
        sources, readers = list(values_among(step.operands)), self._readers.get(step, [])
        if not (step.primitive and step.primitive.per_value and len(sources) == 1):
            return False
        (source,) = sources
        if not (step.type.is_photo and step.type.shape == source.type.shape):
            return False
        if any(np.shape(x)[:-1] for x in step.operands if x is not source):
            return False
        if step in self._outputs or len(readers) != 1:
            return False
        operation = operation_of(readers[0])
        return operation.reads_each_once if operation else self._is_deferred(readers[0])

    def _is_scratch(self, value: Value, result: Value) -> bool:
        """Whether `value` is an array of the result's type, of which no view was made."""
        return (
            (value.primitive in (None, PICK) or can_write_into(value))
            and value.type == result.type
            and all(can_write_into(s) or s.primitive is SUM for s in self._readers[value])
        )

    def _register_of(self, operand: Any) -> int:
        if isinstance(operand, Value):
            return self._numbers[operand]
        self._registers.append(operand)
        return len(self._registers) - 1


def _has_open_height_and_width(kind: Type) -> bool:
    """Whether it is laid out as decoders give images. `Type.is_photo` allows any order of axes."""
    return kind.shape[:2] == (None, None)


def _may_be_encoded(step: Value) -> bool:
    """Whether the step's column may hold images that have not been decoded yet."""
    return step.primitive is PICK and _has_open_height_and_width(step.type)


def _most_pixels(images: Any) -> int:
    shapes = images.shapes if isinstance(images, uneven.Uneven) else [np.shape(images)[1:]]
    return int(np.prod(np.asarray(shapes)[:, :2], axis=1).max())


def _may_grow(step: Value) -> bool:
    """Whether a step gives numbers of a size that only the data decides, and so is measured.

    Photos in a decoder's layout are not, since `photo_share` follows their size.
    """
    kind = step.type
    is_followed = kind.is_photo and _has_open_height_and_width(kind)
    return None in kind.shape and kind.kind != "O" and not is_followed


class _Side:
    """One side of a branch, which runs on a subset of the rows."""

    def __init__(self, region: Region, operands: Sequence[Value], types: Sequence[Type]):
        self._places = list(map(operands.index, region.captured))
        self._machine = Machine(region.captured, region, types)

    def __call__(self, columns: Sequence[Column], rows: Array | None) -> list[Any]:
        given = [columns[place] for place in self._places]
        if rows is None:
            return self._machine(list(map(borrowed, given)), len(columns[0]))
        return self._machine([column.take(source, rows) for source in given], len(rows))


def _lower_branch(
    result: Type, *operands: Value, yes: Region, no: Region, types: Sequence[Type]
) -> Kernel:
    sides = [_Side(region, operands, types) for region in (yes, no)]
    is_dense = all(x.kind != "O" and None not in x.shape for x in types)
    only_selects = is_dense and not (yes.steps or no.steps)

    def kernel(*columns: Any) -> list[Any]:
        condition = columns[0]
        if (count := np.count_nonzero(condition)) in (0, len(condition)):
            return sides[not count](columns, None)
        if only_selects:
            pairs = zip(*(side(columns, None) for side in sides), strict=True)
            return [np.where(condition.reshape(-1, *[1] * (a.ndim - 1)), a, b) for a, b in pairs]
        groups = [np.flatnonzero(condition), np.flatnonzero(~condition)]
        results = [side(columns, rows) for side, rows in zip(sides, groups, strict=True)]
        return [uneven.interleaved(groups, parts) for parts in zip(*results, strict=True)]

    return kernel


def _lower_each(result: Type, *operands: Value, item: Value, body: Region, kind: Type) -> Kernel:
    places = [None if value is item else operands.index(value) for value in body.captured]
    machine = Machine(body.captured, body, [Type.python(bool), kind.item])

    def kernel(*columns: Any) -> Column:
        items, counts = column.ungrouped(columns[0])
        lengths = np.broadcast_to(counts, len(columns[0]))
        if not len(items):
            return RaggedColumn(zeros(spec_of_type(kind.item), 0), splits_of(lengths))
        given = [
            borrowed(items)
            if place is None
            else column.take(columns[place], uneven.row_ids(lengths))
            for place in places
        ]
        kept, values = machine(given, len(items))
        if body.outputs[0] is True:
            return RaggedColumn(values, splits_of(lengths))
        return uneven.kept_items(values, lengths, kept)

    return kernel


_REGIONS: dict[Any, Any] = {BRANCH: _lower_branch, EACH: _lower_each}
