"""Resizing images, whose rows hold the channels side by side.

Each row of a result takes two passes, both on vectors. The first adds up some of the image's rows,
many values at a time. The second adds up some of that sum's pixels, all channels at a time.

Bytes are resized in integers. Their weights sum to `ONE`, and the first pass keeps seven binary
places, so that no sum of even the sharpest filter overflows 32 bits.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from feedline.kernels.compiler import inlined, kernel

VECTOR = 4
"""How many channels are added at a time. A line of scratch needs that many spare items."""
_WEIGHT_BITS, _KEPT_BITS = 14, 7
ONE = 1 << _WEIGHT_BITS


@intrinsic  # type: ignore[untyped-decorator]
def _add_pixels(
    typing: Any, line: Any, first: Any, starts: Any, weights: Any, taps: Any, sums: Any, at: Any
) -> Any:
    """Set the vector at `sums[at]` to the weighted sum of those at `line[first + starts]`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line, first, starts, weights, taps, sums, at = (
            context.make_array(kind)(context, builder, x) if kind != numba.int64 else x
            for kind, x in zip(signature.args, arguments, strict=True)
        )
        vector = ir.VectorType(context.get_value_type(signature.args[0].dtype), VECTOR)
        is_float = vector.element == ir.FloatType()
        add, multiply = (builder.fadd, builder.fmul) if is_float else (builder.add, builder.mul)
        zeros = ir.VectorType(ir.IntType(32), VECTOR)(None)

        def vector_at(array: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, taps) as tap:
            start, weight = (
                builder.load(builder.gep(x.data, [tap.index])) for x in (starts, weights)
            )
            pixel = builder.load(vector_at(line, builder.add(first, start)), align=1)
            weight = builder.insert_element(vector(None), weight, ir.IntType(32)(0))
            weighted = multiply(builder.shuffle_vector(weight, weight, zeros), pixel)
            builder.store(add(builder.load(total), weighted), total)
        builder.store(builder.load(total), vector_at(sums, at), align=1)

    return numba.void(line, numba.int64, starts, weights, numba.int64, sums, numba.int64), build


@inlined
def _across(line: Any, starts: Any, weights: Any, channels: int, sums: Any) -> None:
    """A vector may reach into the next pixel's sums, which are then written over."""
    for taps in range(2, 5):  # Unrolled, so each of these usual counts is a constant.
        if starts.shape[1] == taps and channels <= VECTOR:
            for x in range(len(starts)):
                _add_pixels(line, 0, starts[x], weights[x], taps, sums, x * channels)
            return
    for x in range(len(starts)):
        for first in range(0, channels, VECTOR):
            _add_pixels(
                line, first, starts[x], weights[x], starts.shape[1], sums, x * channels + first
            )


def _signature(images: str, weights: str, results: str) -> str:
    taps = f"const int64[2d], const {weights}[2d]"
    return f"const {images}[3d], {taps}, {taps}, {weights}[2d], {results}[3d]"


@kernel(*(_signature(x, "float32", "float32") + ", float32" for x in ("uint8", "float32")))
def resample(
    images: Any,
    rows: Any,
    down: Any,
    starts: Any,
    across: Any,
    scratch: Any,
    results: Any,
    factor: Any,
) -> None:
    """Pixel (y, x) of a result is a sum of the pixels that begin at `starts[x]` in `rows[y]`.

    The weights are `down[y]` and `across[x]`. `scratch` has two lines of the weights' dtype, each
    with room for a row of an image or a result. Each value is first multiplied by `factor`.
    """
    line, sums = scratch[0, : images.shape[2]], scratch[1]
    for index in range(len(images)):
        for y in range(len(rows)):
            line[:] = 0
            for tap in range(rows.shape[1]):
                source, weight = images[index, rows[y, tap]], down[y, tap]
                for at in range(len(line) if weight else 0):
                    line[at] += weight * (np.float32(source[at]) * factor)
            result = results[index, y]
            _across(line, starts, across, len(result) // len(starts), sums)
            for at in range(len(result)):
                result[at] = sums[at]


@kernel(_signature("uint8", "int32", "uint8"))
def resample_bytes(
    images: Any, rows: Any, down: Any, starts: Any, across: Any, scratch: Any, results: Any
) -> None:
    """As `resample`, from uint8 to uint8, with weights of int32."""
    line, sums = scratch[0, : images.shape[2]], scratch[1]
    early, late = _WEIGHT_BITS - _KEPT_BITS, _WEIGHT_BITS + _KEPT_BITS
    for index in range(len(images)):
        for y in range(len(rows)):
            line[:] = 1 << early - 1
            for tap in range(rows.shape[1]):
                source, weight = images[index, rows[y, tap]], np.int16(down[y, tap])
                for at in range(len(line) if weight else 0):
                    line[at] += weight * np.int16(source[at])
            for at in range(len(line)):
                line[at] >>= early
            result = results[index, y]
            _across(line, starts, across, len(result) // len(starts), sums)
            for at in range(len(result)):
                rounded = np.int32(sums[at] + (1 << late - 1)) >> late
                result[at] = min(max(rounded, 0), 255)
