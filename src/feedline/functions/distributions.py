"""Distributions that take a search or repeated attempts, keyed to the element as `uniform` is.

Each value has 64 random bits of its own, and hashes any further bits from those. So no value
depends on its neighbours in a block, or on NumPy's generators.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.hashing import mixed
from feedline.data.spec import TensorSpec
from feedline.functions.operation import ColumnOperation, as_array, require, traceable
from feedline.functions.random import fractions, random_bits, sizes_of
from feedline.tracing.ir.program import Type


@traceable
def gamma(
    shape: Any,
    alpha: Any,
    beta: Any = None,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Draws from the gamma distribution of concentration `alpha` and rate `beta`, which is 1.

    As in TensorFlow, the result's shape is `shape` followed by that of the parameters, and no draw
    is below the dtype's smallest normal number.
    """
    dtype = _float_dtype("gamma", dtype)
    alpha, rate = _positive("alpha", alpha), _positive("beta", 1 if beta is None else beta)
    bits = random_bits([*sizes_of(shape), *(alpha + rate).shape], seed)
    return _Gamma(dtype)(bits, alpha, rate)


@traceable
def beta(
    shape: Any,
    alpha: Any,
    beta: Any,
    dtype: Any = np.float32,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """Draws from the beta distribution, whose mean is `alpha / (alpha + beta)`.

    The result's shape is `shape` followed by that of the parameters, as for `gamma`.
    """
    dtype = _float_dtype("beta", dtype)
    alpha, beta = _positive("alpha", alpha), _positive("beta", beta)
    return _Beta(dtype)(random_bits([*sizes_of(shape), *(alpha + beta).shape], seed), alpha, beta)


@traceable
def categorical(
    logits: Any,
    num_samples: Any,
    dtype: Any = None,
    seed: int | None = None,
    name: str | None = None,
) -> Any:
    """`num_samples` class indices for each vector of `logits`, as int64 unless `dtype` is given.

    Logits are log-probabilities that need not be normalised, and the classes are their last axis.

    >>> import feedline as fl
    >>> fl.random.categorical([[0.0, -np.inf], [-np.inf, 0.0]], 3)
    array([[0, 0, 0],
           [1, 1, 1]])
    """
    if (dtype := np.dtype(np.int64 if dtype is None else dtype)).kind not in "iu":
        raise InvalidTypeError(f"categorical draws integers, not {dtype}.")
    logits = as_array(logits, np.float64)
    if not logits.ndim:
        raise InvalidArgumentError("Expected logits with an axis of classes, but got one number.")
    return _Categorical(dtype)(random_bits([*logits.shape[:-1], num_samples], seed), logits)


def _float_dtype(name: str, dtype: Any) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(dtype)
    if found.kind != "f":
        raise InvalidTypeError(f"{name} draws floats, not {found}.")
    return found


def _positive(name: str, values: Any) -> Any:
    values = as_array(values, np.float64)
    problem = "Expected {} to be positive and finite, but got {}."
    require((values > 0) & (values < np.inf), problem, name, values)
    return values


@dataclass(frozen=True)
class _Draw(ColumnOperation):
    """Turns each word of its first leaf into one draw. The other leaves are parameters."""

    dtype: np.dtype[Any]

    def types(self, *specs: TensorSpec) -> Any:
        return Type.of(specs[0].shape or (), self.dtype)


class _Gamma(_Draw):
    def columns(self, *leaves: Any) -> Any:
        bits, alpha, rate = _flat(*leaves)
        values = np.maximum(np.exp(_log_gamma(bits, alpha)) / rate, np.finfo(self.dtype).tiny)
        return values.astype(self.dtype).reshape(leaves[0].shape)


class _Beta(_Draw):
    def columns(self, *leaves: Any) -> Any:
        with np.errstate(under="ignore"):
            return beta_of(*_flat(*leaves)).astype(self.dtype).reshape(leaves[0].shape)


class _Categorical(_Draw):
    def columns(self, *leaves: Any) -> Any:
        bits, logits = leaves
        classes, top = logits.shape[-1], logits.max(-1, keepdims=True, initial=-np.inf)
        if not np.isfinite(top).all():
            raise InvalidArgumentError(
                "Expected logits that are finite or -inf, and at least one of them finite, but "
                f"their greatest is {top[~np.isfinite(top)][0]}."
            )
        if classes - 1 > np.iinfo(self.dtype).max:
            raise InvalidArgumentError(f"The indices of {classes} classes don't fit {self.dtype}.")
        totals = np.exp(logits - top).cumsum(-1)
        targets = fractions(bits) * totals[..., -1:]
        # A binary search in all rows at once, for the first total that is above each target.
        low, high = np.zeros(bits.shape, np.int64), np.full(bits.shape, classes - 1)
        for _ in range((classes - 1).bit_length()):
            middle = (low + high) // 2
            is_above = np.take_along_axis(totals, middle, -1) > targets
            low, high = np.where(is_above, low, middle + 1), np.where(is_above, middle, high)
        return high.astype(self.dtype)


def _flat(bits: Array, *parameters: Array) -> list[Array]:
    """The bits and each parameter as vectors of one length. All have an axis of rows first."""
    aligned = (x.reshape(len(x), *[1] * (bits.ndim - x.ndim), *x.shape[1:]) for x in parameters)
    return [np.broadcast_to(x, bits.shape).reshape(-1) for x in (bits, *aligned)]


def beta_of(keys: Array, alpha: Array, beta: Array) -> Array:
    """One beta draw for each key."""
    # x / (x + y) of two gamma draws, by their logarithms, since both may underflow to 0.
    log_ratio = _log_gamma(mixed(keys, 1), beta) - _log_gamma(mixed(keys, 0), alpha)
    with np.errstate(over="ignore", under="ignore"):
        values: Array = 1 / (1 + np.exp(log_ratio))
    return values


def _log_gamma(keys: Array, alpha: Array) -> Array:
    """The logarithm of one gamma draw for each key, by Marsaglia and Tsang's method (2000)."""
    # The method needs alpha >= 1. A draw for alpha + 1, times u ** (1 / alpha), is one for alpha.
    is_small = alpha < 1
    logs = np.where(is_small, np.log(_above_zero(keys, 0)) / alpha, 0.0)
    centres = alpha + is_small - 1 / 3
    pending, word = np.arange(len(keys)), 1
    while len(pending):  # Each round accepts at least 95 in 100.
        own, centre = keys[pending], centres[pending]
        radius = np.sqrt(-2 * np.log(_above_zero(own, word)))
        normal = radius * np.cos(2 * math.pi * _above_zero(own, word + 1))
        root = 1 + normal / np.sqrt(9 * centre)
        cube = root * root * root
        log_cube = np.log(np.where(cube > 0, cube, 1.0))
        bound = normal * normal / 2 + centre * (1 - cube + log_cube)
        accepted = (cube > 0) & (np.log(_above_zero(own, word + 2)) < bound)
        logs[pending[accepted]] += (np.log(centre) + log_cube)[accepted]
        pending, word = pending[~accepted], word + 3
    return logs


def _above_zero(keys: Array, word: int) -> Array:
    """A float in (0, 1] for each key. Each `word` gives an independent one."""
    values: Array = 1 - fractions(mixed(keys, word))
    return values
