"""Counter-based random numbers: every draw is a hash of a key and a position.

Saved states depend on these exact values, so they may never change. The mixing function is
SplitMix64's (Steele, Lea and Flood, 2014), in 64-bit arithmetic that wraps around.
"""

from collections.abc import Callable

import numpy as np

from feedline.base import buffers
from feedline.base.warmup import count_and_check
from feedline.data.elements import Array

_MASK = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
_LAST_SHIFT = 31
_MAX_TABLE = 1 << 16
_FEISTEL_ROUNDS = 6
_RADIX_SIZES, _STEPS_PER_HASH = range(1 << 17, 1 << 24), 150
_STRIP = 1 << 14  # Hashes worked on at once, so that they stay in the cache.
_STRIDES = np.arange(_STRIP, dtype=np.uint64) * np.uint64(GOLDEN)


def fold(*words: int) -> int:
    """Hash integers to a 64-bit key. Their order and number matter."""
    key = 0
    for word in words:
        key = ((key ^ (word & _MASK)) + GOLDEN) & _MASK
        for shift, factor in _ROUNDS:
            key = (key ^ key >> shift) * factor & _MASK
        key ^= key >> _LAST_SHIFT
    return key


def random_bits(key: int, start: int, stop: int, draw: int = 0) -> Array:
    """64 random bits for each position from `start` to `stop`."""
    bits = np.empty(stop - start, np.uint64)
    for begin in range(0, len(bits), _STRIP):
        strip = bits[begin : begin + _STRIP]
        first = (fold(key, draw) + (start + begin) * GOLDEN) & _MASK
        np.add(_STRIDES[: len(strip)], np.uint64(first), out=strip)
        _mix(strip)
    return bits


def mixed(keys: Array, words: Array | int) -> Array:
    """New keys, each from a key and a word. The two are broadcast together."""
    steps = (np.array(words, np.uint64, ndmin=1) + np.uint64(1)) * np.uint64(GOLDEN)
    _mix(bits := keys + steps)
    return bits


def mixed_int(key: int, word: int) -> int:
    """`mixed` for one key and one word, as Python's integers, which is many times faster."""
    key = (key + (word + 1) * GOLDEN) & _MASK
    for shift, factor in _ROUNDS:
        key = (key ^ key >> shift) * factor & _MASK
    return key ^ key >> _LAST_SHIFT


def _mix(bits: Array) -> None:
    for shift, factor in _ROUNDS:
        bits ^= bits >> np.uint64(shift)
        bits *= np.uint64(factor)
    bits ^= bits >> np.uint64(_LAST_SHIFT)


def random_below(limit: int, key: int, start: int, stop: int, draw: int = 0) -> Array:
    """An integer from 0 to `limit` - 1 for each position from `start` to `stop`."""
    bits = random_bits(key, start, stop, draw)
    # The remainder, by way of the quotient, which NumPy computes several times faster.
    bits -= bits // np.uint64(limit) * np.uint64(limit)
    return bits.view(np.int64)


def permutation(length: int, key: int, draw: int = 0, gap: int | None = None) -> Array:
    """The integers below `length`, ordered by their random bits, with 1 added from `gap` on."""
    # Each index replaces the low bits of its own hash. That leaves no ties for sorting algorithms
    # to break differently, and a plain sort is several times faster than an argsort.
    index_mask = np.uint64((1 << length.bit_length()) - 1)
    packed = np.empty(length, np.uint64)
    for start in range(0, length, _STRIP):
        stop = min(start + _STRIP, length)
        indices = np.arange(start, stop, dtype=np.uint64)
        if gap is not None:
            indices[max(0, gap - start) :] += np.uint64(1)
        bits = random_bits(key, start, stop, draw)
        bits &= ~index_mask
        np.bitwise_or(bits, indices, out=packed[start:stop])
    _sort(packed)
    packed &= index_mask
    return packed.view(np.int64)


def _sort(hashes: Array) -> None:
    """Sort in place. Long jobs use a radix sort, as NumPy's dominates a pass on some CPUs."""
    if len(hashes) in _RADIX_SIZES and count_and_check(_sort, _STEPS_PER_HASH * len(hashes)):
        from feedline.kernels.sorting import DIGITS, sort_hashes  # Numba is slow to import.

        if sort_hashes.is_ready():
            spare = buffers.empty(hashes.shape, hashes.dtype)
            sort_hashes(hashes, spare, np.empty((2, DIGITS), np.int64))
            return
    hashes.sort()


class Bijection:
    """A random permutation of the integers below `length`, evaluated at any indices on demand.

    A long permutation is a Feistel network with cycle walking, which takes no memory. A network on
    few bits is far from uniform, so a short permutation is a table.
    """

    def __init__(self, length: int, key: int):
        self._length = length
        self._table = permutation(length, key) if length <= _MAX_TABLE else None
        self._keys = [np.uint64(fold(key, index)) for index in range(_FEISTEL_ROUNDS)]

    def __call__(self, indices: Array) -> Array:
        if self._table is not None:
            return self._table.take(indices)
        return self._walk(self._encrypt, indices)

    def inverse(self, values: Array) -> Array:
        """The indices that give these values."""
        if self._table is not None:
            return np.argsort(self._table).take(values)
        return self._walk(self._decrypt, values)

    def _walk(self, step: Callable[[Array], Array], indices: Array) -> Array:
        values = step(indices.astype(np.uint64))
        outside = np.flatnonzero(values >= self._length)
        while len(outside):
            values[outside] = step(values[outside])
            outside = outside[values[outside] >= self._length]
        return values.view(np.int64)

    def _encrypt(self, values: Array) -> Array:
        bits = (self._length - 1).bit_length()
        low, high = bits // 2, bits - bits // 2
        for key in self._keys:
            right = values & np.uint64((1 << low) - 1)
            noise = right + key
            _mix(noise)
            left = values >> np.uint64(low) ^ noise >> np.uint64(64 - high)
            values = right << np.uint64(high) | left
            low, high = high, low
        return values

    def _decrypt(self, values: Array) -> Array:
        bits = (self._length - 1).bit_length()
        low, high = bits // 2, bits - bits // 2  # As they are after an even number of rounds.
        for key in reversed(self._keys):
            low, high = high, low
            right = values >> np.uint64(high)
            noise = right + key
            _mix(noise)
            left = values & np.uint64((1 << high) - 1) ^ noise >> np.uint64(64 - high)
            values = left << np.uint64(low) | right
        return values
