"""Random numbers keyed by seed, epoch and the position of the current element."""

import functools
import math
from typing import Any

import numpy as np

from feedline.base.arguments import seed_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import to_arrays
from feedline.data.hashing import mixed, mixed_int
from feedline.engine.draws import bits_at, next_draw
from feedline.functions.operation import as_array, require, traceable
from feedline.tracing.ir.builder import emit, tracing
from feedline.tracing.ir.program import PLACE, Kernel, Primitive, Type, Value
from feedline.tracing.tracers.base import is_traced, operand_of, wrap

_PLAIN_INTEGERS = (int, np.int64, np.int32)


@traceable
def uniform(
    shape: Any,
    minval: Any = 0,
    maxval: Any = None,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """An array of `shape`, with numbers from `minval` up to but not including `maxval`.

    For floats `maxval` is 1 unless given, and for integers it has to be given.

    In a pipeline the numbers follow from the stage's seed, the epoch and the element's position.
    A `seed` given here replaces the stage's seed, and calls that have the same `seed` draw the
    same numbers for an element.

    >>> import feedline as fl
    >>> dice = fl.Dataset.range(8).map(lambda _: fl.random.uniform([], 1, 7, np.int64), seed=0)
    >>> [int(throw) for throw in dice]
    [3, 4, 6, 1, 3, 1, 6, 4]
    """
    dtype = np.dtype(dtype)
    if dtype.kind not in "iuf":
        raise InvalidTypeError(f"uniform draws integers or floats, not {dtype}.")
    if dtype.kind == "f":
        low, high = (as_array(x, dtype) for x in (minval, 1 if maxval is None else maxval))
        values = fractions(random_bits(shape, seed), dtype) * (high - low) + low
        return np.where(values == high, low, values)[()]  # Rounding may reach `high`.
    if maxval is None:
        raise InvalidArgumentError(f"To draw {dtype}, give a maxval.")
    if (number := _one_integer(shape, minval, maxval, dtype, seed)) is not None:
        return number
    low, high = _bound(minval), _bound(maxval)
    limits = np.iinfo(dtype)
    problem = f"Expected minval to be below maxval, and the numbers between to fit in {dtype}."
    require((limits.min <= low) & (low < high) & (high - 1 <= limits.max), problem)
    return (below(random_bits(shape, seed), high - low) + low).astype(dtype)


@traceable
def normal(
    shape: Any,
    mean: Any = 0.0,
    stddev: Any = 1.0,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """An array of `shape` from a normal distribution, keyed to the element as for `uniform`."""
    if (dtype := np.dtype(dtype)).kind != "f":
        raise InvalidTypeError(f"normal draws floats, not {dtype}.")
    values = standard_normal(random_bits(shape, seed), dtype)
    return values * as_array(stddev, dtype) + as_array(mean, dtype)


@traceable
def integers(
    shape: Any,
    minval: Any,
    maxval: Any = None,
    dtype: Any = np.int64,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """An array of `shape`, with integers from `minval` up to but not including `maxval`.

    With one bound, they are from 0 up to that. They are the numbers that `uniform` would draw.
    """
    sizes = sizes_of(shape)
    if (dtype := np.dtype(dtype)).kind not in "iu":
        raise InvalidTypeError(f"integers draws integers, not {dtype}. Use uniform.")
    low, high = (0, minval) if maxval is None else (minval, maxval)
    if (number := _one_integer(sizes, low, high, dtype, seed)) is not None:
        return number
    if (rank := max(_bound(low).ndim, _bound(high).ndim)) > len(sizes):
        raise InvalidArgumentError(
            f"The bounds have {rank} axes and the shape has {len(sizes)}, so several numbers would "
            "come from one draw. Pass the shape of the result."
        )
    return uniform(sizes, low, high, dtype, seed)


@traceable
def shuffle(value: Any, seed: int | None = None, name: str | None = None) -> Any:
    """A copy of an array or a `Ragged`, with its first axis in a random order.

    Two calls with one `seed` put arrays of one length in the same order.
    """
    value = as_array(value) if is_traced(value) else to_arrays(value)
    if not getattr(value, "shape", ()):
        raise InvalidTypeError("shuffle expected an array with at least one axis.")
    # A stable sort leaves no tie for NumPy's algorithms to break differently.
    return value[np.argsort(random_bits([value.shape[0]], seed), kind="stable")]


def _one_integer(shape: Any, low: Any, high: Any, dtype: Any, seed: int | None) -> Any:
    """One untraced draw, with no arrays, as a rejection loop needs. `None` for any other call."""
    are_plain = type(low) in _PLAIN_INTEGERS and type(high) in _PLAIN_INTEGERS
    if not are_plain or tracing() is not None or sizes_of(shape):
        return None
    low, high, (least, most) = int(low), int(high), _allowed_bounds(dtype)
    if not least <= low < high <= most:
        return None
    bits = mixed_int(next_draw(None if seed is None else seed_of(seed)), 0)
    return dtype.type(bits % (high - low) + low)


@functools.cache
def _allowed_bounds(dtype: Any) -> tuple[int, int]:
    return np.iinfo(dtype).min, min(np.iinfo(dtype).max + 1, 2**63 - 1)


def _bound(value: Any) -> Any:
    try:
        return as_array(value, np.int64)
    except OverflowError:
        raise InvalidArgumentError(
            f"Expected bounds from -2**63 to 2**63 - 1, but got {value}."
        ) from None


def sizes_of(shape: Any) -> tuple[Any, ...]:
    if isinstance(shape, (int, float, np.number)):
        raise InvalidTypeError(
            f"Expected a shape as the first argument, but got {shape}. For one number, pass []."
        )
    return tuple(shape)


def random_bits(shape: Any, seed: int | None) -> Any:
    """One draw: 64 random bits for each item of a shape."""
    sizes = sizes_of(shape)
    count, seed = math.prod(sizes), None if seed is None else seed_of(seed)
    for size in sizes:
        require(size >= 0, "Expected a shape without negative sizes.")
    if (builder := tracing()) is None:
        key = next_draw(seed)
        if not sizes:
            return np.uint64(mixed_int(key, 0))
        return mixed(np.array([key], np.uint64), np.arange(count, dtype=np.uint64)).reshape(sizes)
    draw = builder.path.draws if seed is None else 0
    builder.path.draws += seed is None
    builder.draws.add(seed)
    operand = operand_of(count) if is_traced(count) else int(count)
    bits = wrap(emit(_DRAW, PLACE, operand, draw=draw, seed=seed))
    return bits.reshape(sizes) if sizes else bits[0]


def fractions(bits: Any, dtype: Any = np.float64) -> Any:
    """Turn random bits into floats in [0, 1)."""
    digits = min(np.finfo(dtype).nmant + 1, 53)
    return (bits >> 64 - digits).astype(np.int64).astype(dtype) * 2.0**-digits


def standard_normal(bits: Any, dtype: Any) -> Any:
    """Turn random bits into normal floats, by Box and Muller's method."""
    work = np.result_type(dtype, np.float32).type
    # The radius gets 40 of the bits, so tails reach 7.4 deviations.
    radius = np.sqrt(-2 * np.log(((bits >> 24).astype(np.int64) + 1).astype(work) * 2.0**-40))
    angle = (bits & 0xFFFFFF).astype(np.int32).astype(work) * (2 * math.pi * 2.0**-24)
    return (radius * np.cos(angle)).astype(dtype)


def below(bits: Any, limit: Any) -> Any:
    """Turn random bits into integers in [0, `limit`)."""
    return (bits % limit.astype(np.uint64)).astype(np.int64)


def _infer(place: Value, count: Any, **_: Any) -> Type:
    return Type.of([None if isinstance(count, Value) else count], np.dtype(np.uint64))


def _lower(*_: Any, draw: int, seed: int | None) -> Kernel:
    return lambda places, count: bits_at(places, draw, seed, count)


_DRAW = Primitive("draw", _infer, _lower, first_size=1)
