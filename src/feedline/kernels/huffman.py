"""Finds where the blocks of a baseline JPEG's scan end, without decoding them (ITU-T T.81, F.2).

Each code's position depends on the code before, so a single walk mostly waits for its last table
lookup. Three walkers are therefore interleaved, each in a third of the scan. Two start from a
guess, and soon synchronise with the real codes. The leader then walks into each other part until it
agrees with that part's walker on a block's end, and takes over the walker's results.

A walker is a tuple of bit position, state and number of ends found. A state packs the next table,
the block's index in its unit, the coefficients passed, and in bit 0 whether a block just ended. A
leap skips several codes with one lookup.
"""

from typing import Any, NamedTuple

import numpy as np

from feedline.kernels.compiler import inlined, kernel, subroutine
from feedline.kernels.memory import big_word_at

CODE_BITS, LEAP_BITS = 16, 12
_LONGEST_LEAP = 31
_ENDED = 256
"""The number of coefficients that an end-of-block code counts as."""
_PLACES = 2 * _ENDED
_TABLE_SHIFT = 16
WALKERS = 3
_FEWEST_BITS = 1 << 15
"""A shorter scan gets one walker, since three would spend most of their steps synchronising."""


class Tables(NamedTuple):
    codes: Any
    """By table and next 16 bits: the code's length << 8 | its symbol, or 0 for no valid code."""
    leaps: Any
    """By table and next 12 bits: the sum of `_leap_of` for the whole codes in those bits."""
    states: Any
    """The next state, by block and coefficients passed. -1 where a leap may overshoot the block."""


@inlined
def word_at(data: Any, at: int) -> Any:
    """At least 57 bits from bit `at` on, the first of them highest."""
    return big_word_at(data, at >> 3) << np.uint64(at & 7)


@inlined
def first_bits(word: Any, count: int) -> Any:
    return np.int64(word >> np.uint64(64 - count))


@inlined
def _leap_of(code: Any, is_dc: bool) -> Any:
    """What a code skips: bits in the low 6 bits of the result, and coefficients above them."""
    length, zeros, size = code >> 8, code >> 4 & 15, code & 15
    return length + size | (zeros + 1 if size or zeros == 15 or is_dc else _ENDED) << 6


@kernel("const uint8[1d], bool, uint16[1d], uint16[1d]")
def fill_table(definition: Any, is_dc: bool, codes: Any, leaps: Any) -> bool:
    """Build lookup tables from 16 code counts and the symbols. False if those are invalid."""
    at, symbol = 0, 16
    for length in range(1, CODE_BITS + 1):
        for _ in range(definition[length - 1]):
            stop = at + (len(codes) >> length)
            if stop >= len(codes) or symbol >= len(definition):
                return False
            codes[at:stop] = length << 8 | definition[symbol]
            at, symbol = stop, symbol + 1
    codes[at:] = 0
    for bits in range(len(leaps)):
        leap = 0
        while leap < (1 if is_dc else 48) << 6 and leap & 63 < LEAP_BITS:
            used = leap & 63
            code = np.int64(codes[bits << CODE_BITS - LEAP_BITS + used & len(codes) - 1])
            if not 0 < code >> 8 <= LEAP_BITS - used:
                break
            leap += _leap_of(code, is_dc)
        leaps[bits] = leap or 64 << 6
    return True


def states_for(blocks: Any) -> Any:
    """Build `Tables.states`, given the component, DC table and AC table of a unit's blocks."""
    _, dc, ac = blocks.T << _TABLE_SHIFT + LEAP_BITS
    firsts = np.arange(len(blocks)) * _PLACES << 1
    states = np.full((len(blocks), _PLACES), -1, np.int32)
    states[:, :64] = (ac | firsts)[:, None] | np.arange(64) << 1
    states[:, _ENDED : _ENDED + 64] = np.roll(dc | firsts | 1, -1)[:, None]
    return states.reshape(-1)


@inlined
def _step(scan: Any, tables: Any, ends: Any, walker: Any) -> Any:
    """Advance a walker by one leap. Block ends are unpredictable, so nothing branches on them."""
    at, state, found = walker
    word, place = word_at(scan, at), state >> 1 & (1 << _TABLE_SHIFT - 1) - 1
    index = (state >> _TABLE_SHIFT) + first_bits(word, LEAP_BITS)
    leap: Any = np.int64(tables.leaps[np.uint64(index)])
    reached = np.int64(tables.states[np.uint64(place + (leap >> 6))])
    if reached < 0:
        table = state >> _TABLE_SHIFT + LEAP_BITS
        code = np.int64(tables.codes[table, np.uint64(first_bits(word, CODE_BITS))])
        leap, passed = _leap_of(code, state & 1), place % _PLACES
        count = passed + (leap >> 6)
        if not code or 64 < count < _ENDED:
            leap, count, ends[-1] = 1, _ENDED, found
        reached = np.int64(tables.states[place - passed + (count if count < 64 else _ENDED)])
    ends[np.uint64(found)] = at = at + (leap & 63)
    return at, reached, found + (reached & 1)


@subroutine
def find_ends(scan: Any, start: int, stop: int, count: int, tables: Any, ends: Any) -> bool:
    """Put the end bits of `count` blocks in `ends[0]`. False unless they fill the byte range.

    `ends` has a row per walker, longer than `count`. A row's last item records its last bad block.
    """
    first, state, ends[:, -1] = 8 * start, np.int64(tables.states[-_ENDED]), -1
    part = (8 * (stop - start) - 8) // WALKERS  # The last byte may be padding, which is no damage.
    leader = first, state, 0
    second, third = (first + part, state, 0), (first + 2 * part, state, 0)
    while part >= _FEWEST_BITS // WALKERS:
        furthest = max(leader[0], second[0] - part, third[0] - 2 * part) - first
        steps = min((part - furthest) // _LONGEST_LEAP, count - max(leader[2], second[2], third[2]))
        if steps <= 0:
            break
        for _ in range(steps):
            leader = _step(scan, tables, ends[0], leader)
            second = _step(scan, tables, ends[1], second)
            third = _step(scan, tables, ends[2], third)

    leader = _meet(scan, 8 * stop, count, tables, ends[0], leader, ends[1], second)
    leader = _meet(scan, 8 * stop, count, tables, ends[0], leader, ends[2], third)
    while leader[2] < count and leader[0] < 8 * stop:
        leader = _step(scan, tables, ends[0], leader)
    at, state, found = leader
    return bool(found == count and state & 1 and at + 7 >> 3 == stop and ends[0, -1] < 0)


@subroutine
def _meet(
    scan: Any, stop: int, count: int, tables: Any, ours: Any, leader: Any, theirs: Any, other: Any
) -> Any:
    """Advance the leader until it takes over from the `other` walker or passes all its ends."""
    seen, per_unit = 0, len(tables.states) // _PLACES
    while seen < other[2] and leader[2] < count and leader[0] < stop:
        at, state, found = leader = _step(scan, tables, ours, leader)
        while seen < other[2] and theirs[seen] < at:
            seen += 1
        agree = seen < other[2] and theirs[seen] == at and (seen + 1 - found) % per_unit == 0
        if agree and state & 1:
            more = other[2] - seen - 1
            if theirs[-1] > seen or found + more > count:
                ours[-1] = found
                return at, state, count
            for index in range(more):
                ours[found + index] = theirs[seen + 1 + index]
            return other[0], other[1], found + more
    return leader
