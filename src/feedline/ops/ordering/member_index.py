"""Finds the kth member of a part of a `split` that is too long for a table of its indices."""

from collections.abc import Callable

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data.elements import Array
from feedline.kernels.forks import fork_safe_lock

MAX_SCAN = 1 << 32
"""The most positions that one look-up may have to test. That many take some minutes."""

_CHUNK = 1 << 16
_SPARSE = 64
_GROUP_WORDS = 4
_GROUP = 64 * _GROUP_WORDS


class MemberIndex:
    """A bit for each position, and a running count for each group: 0.16 bytes a position.

    Positions are tested only as far as look-ups have reached, so the first rows come at once.
    """

    def __init__(self, is_member: Callable[[int, int], Array], length: int, count: int):
        """`is_member(start, stop)` gives a mask. `count` of all `length` positions are members."""
        self._is_member, self._length, self._count = is_member, length, count
        self._lock = fork_safe_lock()
        self._words = np.empty((0, _GROUP_WORDS), "<u8")
        self._before = np.zeros(1, np.int64)
        """How many members lie before each group."""
        self._groups = 0

    def between(self, start: int, stop: int) -> Array:
        """The positions of consecutive members."""
        if self._length > _SPARSE * self._count:
            return self.at(np.arange(start, stop))  # Most bits between them would be unset.
        words, before = self._reaching(stop - 1)
        first, last = np.searchsorted(before, [start, stop - 1], "right") - 1
        bits = np.unpackbits(words[first : last + 1].view(np.uint8), bitorder="little")
        members = np.flatnonzero(bits.view(bool))[start - before[first] :]
        positions: Array = members[: stop - start] + first * _GROUP
        return positions

    def at(self, ranks: Array) -> Array:
        """The positions of any members."""
        words, before = self._reaching(int(ranks.max(initial=0)))
        groups = np.searchsorted(before, ranks, "right") - 1
        left, own = ranks - before[groups], words[groups]
        totals = np.bitwise_count(own).cumsum(1, dtype=np.int64)
        rows, places = np.arange(len(ranks)), (totals <= left[:, None]).sum(1)
        word = own[rows, places]
        left -= totals[rows, places] - np.bitwise_count(word)
        positions: Array = groups * _GROUP + places * 64
        for width in (32, 16, 8, 4, 2, 1):  # A binary search among the word's bits.
            in_low_half = np.bitwise_count(word & np.uint64((1 << width) - 1))
            is_high = left >= in_low_half
            left -= in_low_half * is_high
            word >>= is_high * np.uint64(width)
            positions += is_high * width
        return positions

    def _reaching(self, rank: int) -> tuple[Array, Array]:
        """The words and counts, once they cover the member of this rank."""
        with self._lock:
            if (ahead := rank * self._length // self._count - self._groups * _GROUP) > MAX_SCAN:
                raise InvalidArgumentError(
                    f"To find element {rank:,} of this part, split would have to pass over about "
                    f"{ahead:,} rows, and its limit is {MAX_SCAN:,}. Apply global_shuffle before "
                    "split, or use split(key=)."
                )
            while self._before[self._groups] <= rank:
                self._scan_chunk()
            return self._words[: self._groups], self._before[: self._groups + 1]

    def _scan_chunk(self) -> None:
        done, start = self._groups, self._groups * _GROUP
        mask = self._is_member(start, min(start + _CHUNK, self._length))
        packed = np.packbits(np.pad(mask, (0, -len(mask) % _GROUP)), bitorder="little")
        words = packed.view("<u8").reshape(-1, _GROUP_WORDS)
        if (end := done + len(words)) > len(self._words):
            room = min(2 * end, -(-self._length // _GROUP))
            self._words, self._before = _grown(self._words, room), _grown(self._before, room + 1)
        self._words[done:end] = words
        counts = np.bitwise_count(words).sum(1, dtype=np.int64)
        self._before[done + 1 : end + 1] = self._before[done] + counts.cumsum()
        self._groups = end


def _grown(array: Array, length: int) -> Array:
    grown = np.empty((length, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
