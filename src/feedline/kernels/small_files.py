"""Reads many small files in one call, through the C library of Linux.

Python gives up the GIL for each system call. A small file takes five, and handing the GIL between
threads then costs more than the calls do. Unlike that of `stat`, the record of `statx` has the same
layout on every processor.
"""

import ctypes
import os
import platform
import stat
import sys
from typing import Any

import numba
import numpy as np
from numba import int32, intp, uintp
from numba.types import ExternalFunction

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.memory import number_at

IS_SUPPORTED = (
    sys.platform == "linux"
    and platform.machine() in ("x86_64", "aarch64")
    and hasattr(ctypes.CDLL(None), "statx")
    and not numba.config.DISABLE_JIT
)
"""These processors are little-endian, and call a variadic function like `open` as any other."""
STATX_BYTES = 256

# From <linux/fcntl.h> and <linux/stat.h>.
_AT_FDCWD, _AT_EMPTY_PATH = -100, 0x1000
_WANTED = 0x1 | 0x40 | 0x100 | 0x200
"""The bits that ask for the file's type, time of modification, inode and size."""
_MASK, _MODE, _INODE, _SIZE, _SECONDS, _NANOSECONDS = 0, 28, 32, 40, 112, 120
"""The offsets of these fields in the record."""
_TYPE_BITS = 0o170000
_READING = os.O_RDONLY | getattr(os, "O_CLOEXEC", 0)

_statx: Any = ExternalFunction("statx", int32(int32, uintp, int32, int32, uintp))
_open: Any = ExternalFunction("open", int32(uintp, int32))
_read: Any = ExternalFunction("read", intp(int32, uintp, uintp))
_close: Any = ExternalFunction("close", int32(int32))


@inlined
def _version(folder: Any, name: Any, flags: int, record: Any) -> tuple[int, int, int, int]:
    """A regular file's size, inode and time of modification. For anything else, the size is 0."""
    is_found = _statx(np.int32(folder), name.ctypes.data, flags, _WANTED, record.ctypes.data) == 0
    is_described = is_found and number_at(record, _MASK, 4) & _WANTED == _WANTED
    is_regular = is_described and number_at(record, _MODE, 2) & _TYPE_BITS == stat.S_IFREG
    size, inode = number_at(record, _SIZE, 8) if is_regular else 0, number_at(record, _INODE, 8)
    return size, inode, number_at(record, _SECONDS, 8), number_at(record, _NANOSECONDS, 4)


@inlined
def _read_file(name: Any, record: Any, out: Any) -> int:
    """The size of the file, which is then in `out`, or 0. A pipe or a device is not even opened."""
    before = _version(_AT_FDCWD, name, 0, record)
    descriptor = _open(name.ctypes.data, _READING) if 0 < before[0] < len(out) else np.int32(-1)
    if descriptor < 0:
        return 0
    # Asking for a byte too many shows whether the size is true.
    size: int = _read(descriptor, out.ctypes.data, np.uintp(before[0] + 1))
    after = _version(descriptor, name[-1:], _AT_EMPTY_PATH, record)
    _close(descriptor)
    return size if size == before[0] and after == before else 0


# With no signature, not even `feedline compile` looks for functions that the system lacks.
@kernel(*["const uint8[1d], int64, uint8[1d], uint8[1d], int64[1d]"] * IS_SUPPORTED)
def read_each(names: Any, limit: int, record: Any, out: Any, splits: Any) -> None:
    """Read the files of fewer than `limit` bytes into `out`, the ith up to `splits[i + 1]`.

    Each of `names` ends with a zero. A file with which anything is amiss gets no bytes.
    """
    start = count = 0
    for at in range(len(names)):
        if names[at] == 0 and count + 1 < len(splits):
            room = out[splits[count] : splits[count] + limit]
            splits[count + 1] = splits[count] + _read_file(names[start : at + 1], record, room)
            start, count = at + 1, count + 1
