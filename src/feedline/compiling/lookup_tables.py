"""Fuses what follows a crop of bytes (flip, conversion, normalising, layout) into one pass.

A byte has 256 values, so any arithmetic with a constant for each channel is a small table. NumPy
fills that table by running the program's own steps, and the results therefore have its very bits.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from feedline.base import buffers
from feedline.data.elements import Array
from feedline.tracing.composition import replaced
from feedline.tracing.ir.operations import Patch, Streamable, operation_of
from feedline.tracing.ir.program import (
    Kernel,
    Primitive,
    Program,
    Region,
    Type,
    Value,
    values_among,
)
from feedline.tracing.primitives.arranging import REARRANGE, order_of
from feedline.tracing.primitives.branches import PICK
from feedline.tracing.primitives.elementwise import CAST, ELEMENTWISE, RETYPE
from feedline.tracing.primitives.evaluator import Machine
from feedline.tracing.rounding import may_round_differently

_BYTES = 256
_MAX_CHANNELS = 4
_MIN_STREAMED_BYTES = 1 << 14
"""A call of the kernel for each image would cost smaller ones more than it saves."""
_TRANSPOSES = (np.transpose, np.moveaxis, np.swapaxes)


class RowStream:
    """A column whose rows are made as they are read, once."""

    def __init__(self, count: int, rows: Iterator[Array]):
        self.count, self.rows = count, rows


@dataclass
class _Chain:
    """Steps from an image of bytes, each of which is the only reader of the one before."""

    source: Value
    steps: list[Value] = field(default_factory=list)
    axes: tuple[int, ...] = (0, 1, 2)
    """For each axis of the last step's result, that of the source."""
    flip: Value | None = None
    patch: Value | None = None
    """A step such as erasing, which can overwrite parts of the result once that is looked up."""
    patch_axes: tuple[int, ...] = ()
    """`axes`, as they were at the patch."""

    @property
    def last(self) -> Value:
        return self.steps[-1] if self.steps else self.source

    def extend(self, step: Value) -> bool:
        """Add a step that reads the last one, if it can be fused."""
        if self.patch is not None and step.primitive not in (PICK, REARRANGE):
            return False
        if step.name == "flip" and self.flip is None and self.axes == (0, 1, 2):
            self.flip = step
        elif isinstance(operation_of(step), Patch):
            self.patch, self.patch_axes = step, self.axes
        elif list(values_among(step.operands)) != [self.last]:
            return False
        elif step.primitive is REARRANGE:
            if (given := dict(step.parameters))["function"] not in _TRANSPOSES:
                return False
            sizes = order_of(given["function"], (2, 3, 4), given["settings"]).shape
            self.axes = tuple(self.axes[size - 2] for size in sizes)
        elif self.last is not self.patch and not self._is_per_channel(step):
            return False
        self.steps.append(step)
        return True

    def _is_per_channel(self, step: Value) -> bool:
        if step.primitive not in (CAST, ELEMENTWISE, RETYPE) or step.type.kind not in "biuf":
            return False
        shapes = (np.shape(x) for x in step.operands if not isinstance(x, Value))
        sizes = (
            pair for shape in shapes for pair in zip(self.axes[::-1], shape[::-1], strict=False)
        )
        is_alike = step.type.shape == self.last.type.shape and step.type.dtype.itemsize <= 8
        return is_alike and all(axis == 2 or size == 1 for axis, size in sizes)

    def table(self) -> Array | None:
        """Each byte's result in each channel. `None` if NumPy would raise or warn for any."""
        shape: Any = self.source.type.shape
        region = Region(tuple(self.steps), (self.last,))
        skipped = (x for x in self.steps if x in (self.flip, self.patch) or x.primitive is PICK)
        swaps = {x: Value(x.type, RETYPE, x.operands[:1], (("kind", x.type),)) for x in skipped}
        region = _with_swaps(region, swaps)
        ramp = np.resize(np.arange(_BYTES, dtype=np.uint8).repeat(shape[2]), (1, *shape))
        try:
            with np.errstate(all="raise"):
                (result,) = Machine([self.source], region).values([ramp])
        except (ArithmeticError, ValueError):
            return None
        pixels = result[0].transpose(np.argsort(self.axes)).reshape(-1, shape[2])
        return np.array(pixels[:_BYTES].T, order="C")


def with_lookup_tables(program: Program) -> Program | None:
    """The program with each such chain as one step, or `None` if it has none that gains."""
    if may_round_differently(program):
        return None
    fused = None
    for _ in program.steps:
        if (better := _with_one_more(fused or program)) is None:
            break
        fused = better
    return fused


def _with_one_more(program: Program) -> Program | None:
    readers: dict[Value, list[Value | None]] = defaultdict(list)
    for step in program.steps:
        for operand in values_among(step.operands):
            readers[operand].append(step)
    for output in values_among(program.outputs):
        readers[output].append(None)

    for source in (*program.inputs, *program.steps):
        if source is None or not _is_image_of_bytes(source.type):
            continue
        # The source may have other readers, but then it can't be streamed.
        for first in filter(None, readers[source]):
            chain, step = _Chain(source), first
            while chain.extend(step) and len(readers[step]) == 1 and (later := readers[step][0]):
                step = later
            streams = len(readers[source]) == 1 and _can_stream(source)
            transposes = chain.axes != (0, 1, 2)
            # Otherwise a compiled loop of the arithmetic itself is faster, being vectorised.
            gains = transposes or (streams and chain.last.type.dtype != np.uint8)
            # The result is contiguous, which could change the order of a later sum.
            if not gains or (transposes and any(readers[chain.last])):
                continue
            if (table := chain.table()) is not None:
                return _fused(program, chain, table, streams=streams)
    return None


def _is_image_of_bytes(kind: Type) -> bool:
    if kind.dtype != np.uint8 or kind.rank != 3 or not all(kind.shape) or kind.is_list:
        return False
    channels: Any = kind.shape[2]
    return bool(channels <= _MAX_CHANNELS and kind.size >= _BYTES * channels)


def _can_stream(source: Value) -> bool:
    if source.primitive is not PICK or source.type.size < _MIN_STREAMED_BYTES:
        return False
    return isinstance(operation_of(source.operands[0]), Streamable)


def _fused(program: Program, chain: _Chain, table: Array, *, streams: bool) -> Program:
    """The chain's last step becomes the lookup, and the others go."""
    given, gone = chain.source, set(chain.steps)
    swapped: dict[Value, Value] = {}
    if streams:  # Without the pick, since a step with an image's type would limit the blocks.
        given = chain.source.operands[0]
        settings = dict(given.parameters)
        settings["operation"] = settings["operation"].streamed()
        swapped[given] = dataclasses.replace(given, parameters=tuple(settings.items()))
        gone.add(chain.source)
    operands = [given, False if chain.flip is None else chain.flip.operands[1]]
    parameters: dict[str, Any] = {"table": table, "axes": chain.axes, "patch": None}
    if chain.patch is not None:
        operands += chain.patch.operands[1:]
        parameters["patch"] = operation_of(chain.patch), chain.patch_axes
    swapped[chain.last] = Value(chain.last.type, _LOOK_UP, (*operands,), (*parameters.items(),))
    steps = tuple(x for x in program.steps if x in swapped or x not in gone)
    region = _with_swaps(Region(steps, program.outputs), swapped)
    return dataclasses.replace(program, steps=region.steps, outputs=region.outputs)


def _with_swaps(region: Region, swaps: dict[Value, Value]) -> Region:
    """A copy of the region with some steps swapped for others, whose readers follow them."""
    copies: dict[Value, Value] = {}
    for step in region.steps:
        (copies[step],) = replaced(Region((swaps.get(step, step),), ()), copies).steps
    return Region(tuple(copies.values()), replaced(Region((), region.outputs), copies).outputs)


def _lower_look_up(
    result: Type,
    *_: Any,
    table: Array,
    axes: tuple[int, ...],
    patch: tuple[Patch, tuple[int, ...]] | None,
) -> Kernel:
    from feedline.kernels.pixels import look_up  # It loads Numba.

    shape: Any = result.shape
    bits = np.dtype(f"u{table.itemsize}")
    strides = np.empty(shape, np.uint8).transpose(np.argsort(axes)).strides

    def write(images: Array, is_flipped: Array, results: Array) -> None:
        rows = np.ascontiguousarray(images).reshape(*images.shape[:2], -1)
        look_up(
            rows, is_flipped, table.view(bits), strides, results.reshape(len(rows), -1).view(bits)
        )

    def kernel(source: Array | list[RowStream], flips: Array | bool, *others: Array) -> Array:
        count = source[0].count if isinstance(source, list) else len(source)
        results, flips = buffers.empty((count, *shape), table.dtype), np.full(count, flips)
        if isinstance(source, list):
            for at, image in enumerate(source[0].rows):
                write(image[None], flips[at : at + 1], results[at : at + 1])
        else:
            write(source, flips, results)
        if patch is not None:
            operation, layout = patch
            operation.overwrite(results.transpose(0, *(1 + axes.index(x) for x in layout)), *others)
        return results

    return kernel


_LOOK_UP = Primitive(
    "look up", lambda *_, **__: NotImplemented, _lower_look_up, takes_uneven=True, owns_result=True
)
