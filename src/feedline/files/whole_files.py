"""Reads all the bytes of each of a block's files."""

import itertools
import os
from collections.abc import Sequence

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.files.locations import File, observers

_SMALL_BYTES = 1 << 16
"""For a larger file, the copy from the kernel's buffer would cost what the kernel saves."""
_FILES_PER_CALL = 256
"""It bounds the kernel's buffer, which needs room for each file to be as large as it may be."""
_STEPS_PER_FILE = 1 << 15
"""The kernel's saving, in `warmup`'s units."""


def read_whole(names: Sequence[str | bytes]) -> list[bytes]:
    """Each file's contents. `File.read` gets what the kernel passes over, and raises all errors."""
    # Observers have to hear of each file, which only `File.read` tells them.
    may_use_kernel = count_and_check(read_whole, 0) and not observers.get()
    files: list[bytes] = []
    for start in range(0, len(names), _FILES_PER_CALL):
        part = names[start : start + _FILES_PER_CALL]
        found = itertools.zip_longest(part, _small_files(part) if may_use_kernel else [])
        files += (contents or File.of(name).read() for name, contents in found)
    count_and_check(read_whole, _STEPS_PER_FILE * sum(len(x) < _SMALL_BYTES for x in files))
    return files


def _small_files(names: Sequence[str | bytes]) -> list[bytes]:
    """The contents of the small files, and no bytes for the others. Empty if none can be read."""
    paths = b"\0".join([b"", *map(os.fsencode, names), b""])
    if b"://" in paths or b"\0~" in paths or paths.count(0) != len(names) + 1:
        return []  # A URL, a home folder to expand, or a zero within a name.
    from feedline.kernels.small_files import IS_SUPPORTED, STATX_BYTES, read_each  # It loads Numba.

    if not (IS_SUPPORTED and read_each.is_ready()):
        return []
    out, splits = np.empty(len(names) * _SMALL_BYTES, np.uint8), np.zeros(len(names) + 1, np.int64)
    record = np.zeros(STATX_BYTES, np.uint8)
    read_each(np.frombuffer(paths, np.uint8)[1:], _SMALL_BYTES, record, out, splits)
    data = out[: splits[-1]].tobytes()
    return [data[start:stop] for start, stop in itertools.pairwise(splits.tolist())]
