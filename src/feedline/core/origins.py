"""Origins: the file and line of an element, packed in one integer that travels with it."""

import threading

NO_ORIGIN = -1
_LINE_BITS = 40


class Origins:
    """Numbers the files of one pass."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._paths: list[str] = []
        self._lock = threading.Lock()

    def of_file(self, path: str) -> int:
        """The number to add to a line of `path` to get its origin."""
        with self._lock:
            if path not in self._numbers:
                self._numbers[path] = len(self._paths)
                self._paths.append(path)
            return self._numbers[path] << _LINE_BITS

    def describe(self, origin: int) -> str:
        number, line = divmod(origin, 1 << _LINE_BITS)
        return f"{self._paths[number]}, line {line}"
