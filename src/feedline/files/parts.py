"""Cuts a list of files into parts of about equal size, from the files' sizes alone.

The parts decide the order of a pipeline with lanes, so these rules must never change.
"""

from dataclasses import dataclass

import numpy as np

from feedline.data.elements import Array
from feedline.data.ragged import splits_of

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
"""Its multiples, as fractions of 2**64, spread more evenly than those of any other number."""


@dataclass(frozen=True)
class FilePart:
    """The share of a file from `start / size` to `stop / size`. Its format says what that holds."""

    name: str
    start: int
    stop: int
    size: int

    @property
    def is_last(self) -> bool:
        return self.stop == self.size

    def of(self, total: int) -> tuple[int, int]:
        """The same share of `total` bytes or records."""
        return total * self.start // self.size, total * self.stop // self.size

    def members(self, numbers: Array) -> Array:
        """The indices of the part's records among `numbers`, in a file that can't be read by range.

        They are spread over the whole file, as every kth record would be, for a share of any size.
        """
        places = (numbers.astype(np.uint64) * _GOLDEN_RATIO) >> np.uint64(32)
        low, high = self.of(1 << 32)
        return np.flatnonzero((low <= places) & (places < high))


def whole_files(sizes: Array, count: int) -> Array:
    """The boundaries of `count` runs of files, none empty. There must be that many files."""
    splits, parts = splits_of(sizes), np.arange(count + 1)
    nearest = np.searchsorted(splits[:-1] + sizes // 2, _even_splits(int(splits[-1]), count))
    by_size = parts + np.minimum(np.maximum.accumulate(nearest - parts), len(sizes) - count)
    by_number = _even_splits(len(sizes), count)
    return min(by_number, by_size, key=lambda bounds: _unevenness(splits[bounds]))


def part_of(
    names: list[str], sizes: Array, number: int, count: int, slack: float
) -> list[str | FilePart]:
    """One of `count` parts. Files stay whole if no part's size is then off by more than `slack`."""
    splits = splits_of(sizes)
    if len(names) >= count and _unevenness(splits[bounds := whole_files(sizes, count)]) <= slack:
        return list(names[bounds[number] : bounds[number + 1]])
    low, high = _even_splits(int(splits[-1]), count)[number : number + 2].tolist()
    parts: list[str | FilePart] = []
    for index in np.flatnonzero(np.maximum(splits[:-1], low) < np.minimum(splits[1:], high)):
        name, offset, size = names[index], int(splits[index]), int(sizes[index])
        start, stop = max(low - offset, 0), min(high - offset, size)
        parts.append(name if stop - start == size else FilePart(name, start, stop, size))
    return parts


def _even_splits(total: int, count: int) -> Array:
    return np.array([total * part // count for part in range(count + 1)])


def _unevenness(splits: Array) -> float:
    """How far the size of a part is from the mean at most, as a share of the mean."""
    sizes = np.diff(splits)
    return float(np.abs(sizes / sizes.mean() - 1).max())
