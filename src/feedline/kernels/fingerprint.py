"""FarmHash's Fingerprint64 (Geoff Pike, 2014), which TensorFlow hashes strings with.

Users' models depend on these exact values. All arithmetic is unsigned, and wraps around.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel, subroutine
from feedline.kernels.memory import number_at

_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))
_SEED = np.uint64(81)


@inlined
def _word(data: Any, at: int, size: int = 8) -> Any:
    return np.uint64(number_at(data, at, size))


@inlined
def _rotate(word: Any, bits: int) -> Any:
    return word >> np.uint64(bits) | word << np.uint64(64 - bits)


@inlined
def _folded(word: Any) -> Any:
    return word ^ word >> np.uint64(47)


@inlined
def _pair(first: Any, second: Any, factor: Any) -> Any:
    return _folded((second ^ _folded((first ^ second) * factor)) * factor) * factor


@inlined
def _short(data: Any, at: int, size: int) -> Any:
    """The hash of up to 16 bytes."""
    length = np.uint64(size)
    factor = _K2 + length + length
    if size >= 8:
        head, tail = _word(data, at) + _K2, _word(data, at + size - 8)
        return _pair(_rotate(tail, 37) * factor + head, (_rotate(head, 25) + tail) * factor, factor)
    if size >= 4:
        head = _word(data, at, 4) << np.uint64(3)
        return _pair(length + head, _word(data, at + size - 4, 4), factor)
    if size == 0:
        return _K2
    head = _word(data, at, 1) + (_word(data, at + (size >> 1), 1) << np.uint64(8))
    tail = length + (_word(data, at + size - 1, 1) << np.uint64(2))
    return _folded(head * _K2 ^ tail * _K0) * _K2


@subroutine
def _medium(data: Any, at: int, size: int) -> Any:
    """The hash of 17 to 64 bytes."""
    end, factor = at + size, _K2 + np.uint64(2 * size)
    a, b = _word(data, at) * (_K1 if size <= 32 else _K2), _word(data, at + 8)
    c, d = _word(data, end - 8) * factor, _word(data, end - 16) * _K2
    outer = _rotate(a + b, 43) + _rotate(c, 30) + d
    inner = _pair(outer, a + _rotate(b + _K2, 18) + c, factor)
    if size <= 32:
        return inner
    e, f = _word(data, at + 16) * factor, _word(data, at + 24)
    g, h = (outer + _word(data, end - 32)) * factor, (inner + _word(data, end - 24)) * factor
    return _pair(_rotate(e + f, 43) + _rotate(g, 30) + h, e + _rotate(f + a, 18) + g, factor)


@inlined
def _weak_hash(data: Any, at: int, first: Any, second: Any) -> tuple[Any, Any]:
    """Mix 32 bytes into two seeds, as FarmHash's `WeakHashLen32WithSeeds` does."""
    first, last = first + _word(data, at), _word(data, at + 24)
    total = first + _word(data, at + 8) + _word(data, at + 16)
    return total + last, _rotate(second + first + last, 21) + _rotate(total, 44) + first


@subroutine
def _long(data: Any, at: int, size: int) -> Any:
    """The hash of over 64 bytes, in chunks of 64. The last chunk ends where the string ends."""
    y = _SEED * _K1 + np.uint64(113)
    x, z = _SEED * _K2 + _word(data, at), _folded(y * _K2 + np.uint64(113)) * _K2
    v0 = v1 = w0 = w1 = np.uint64(0)
    factor, weight, chunks = _K1, np.uint64(1), (size - 1) // 64
    for index in range(chunks + 1):
        chunk = at + min(64 * index, size - 64)
        if index == chunks:
            factor, weight = _K1 + ((z & np.uint64(255)) << np.uint64(1)), np.uint64(9)
            w0 += np.uint64((size - 1) & 63)
            v0 += w0
            w0 += v0
        x = _rotate(x + y + v0 + _word(data, chunk + 8), 37) * factor ^ w1 * weight
        y = _rotate(y + v1 + _word(data, chunk + 48), 42) * factor
        y += v0 * weight + _word(data, chunk + 40)
        z = _rotate(z + w0, 33) * factor
        v0, v1 = _weak_hash(data, chunk, v1 * factor, x + w0)
        w0, w1 = _weak_hash(data, chunk + 32, z + w1, y + _word(data, chunk + 16))
        x, z = z, x
    return _pair(_pair(v0, w0, factor) + _folded(y) * _K0 + z, _pair(v1, w1, factor) + x, factor)


@kernel("const uint8[1d], const int64[1d], uint64, int64[1d]")
def hash_into_buckets(data: Any, splits: Any, count: int, results: Any) -> None:
    for index in range(len(results)):
        at, size = splits[index], splits[index + 1] - splits[index]
        if size <= 16:
            fingerprint = _short(data, at, size)
        else:
            fingerprint = _medium(data, at, size) if size <= 64 else _long(data, at, size)
        results[index] = fingerprint % count
