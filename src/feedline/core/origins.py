"""Origins: the file and line of an element, packed in one integer that travels with it.

Files are numbered once for the whole process, since a cached element outlives its pass.
"""

import threading

NO_ORIGIN = -1
_LINE_BITS = 40

_numbers: dict[str, int] = {}
_paths: list[str] = []
_lock = threading.Lock()


def origin_of_file(path: str) -> int:
    """The number to add to a line of `path` to get its origin."""
    with _lock:
        if path not in _numbers:
            _numbers[path] = len(_paths)
            _paths.append(path)
        return _numbers[path] << _LINE_BITS


def describe_origin(origin: int) -> str:
    number, line = divmod(origin, 1 << _LINE_BITS)
    return f"{_paths[number]}, line {line}"
