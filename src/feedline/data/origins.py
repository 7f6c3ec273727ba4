"""Origins: the file and line of an element, packed in one integer that travels with it.

Files are numbered once for the whole process, since a cached element outlives its pass.
"""

from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.kernels.forks import fork_safe_lock

NO_ORIGIN = -1
_LINE_BITS = 40

_numbers: dict[tuple[str, str], int] = {}
_files: list[tuple[str, str]] = []
_lock = fork_safe_lock()


def origin_of_file(path: str, unit: str) -> int:
    """The base to which a line or record number (the `unit`) of `path` is added for an origin."""
    with _lock:
        if (path, unit) not in _numbers:
            _numbers[path, unit] = len(_files)
            _files.append((path, unit))
        return _numbers[path, unit] << _LINE_BITS


def describe_origin(origin: int) -> str:
    number, line = divmod(origin, 1 << _LINE_BITS)
    path, unit = _files[number]
    return f"{path}, {unit} {line}"


def to_portable(origins: Array | None) -> Any:
    """Origins with file names in place of file numbers, which differ between processes."""
    if origins is None:
        return None
    numbers, indices = np.unique(origins >> _LINE_BITS, return_inverse=True)
    files = [None if number < 0 else _files[number] for number in numbers.tolist()]
    return files, indices, origins & (1 << _LINE_BITS) - 1


def from_portable(portable: Any) -> Array | None:
    if portable is None:
        return None
    files, indices, lines = portable
    firsts = np.array([NO_ORIGIN if file is None else origin_of_file(*file) for file in files])
    return firsts[indices] | lines  # type: ignore[no-any-return]
