"""Compiles a kernel in a child process, while the job goes on by a slower way.

A thread would hold the GIL for seconds, and could not be ended. There is one child at a time, and
it exits when its kernel is done. A pass that runs to its end leaves it to finish, so a job of short
passes gets its kernels. Any other end of a pass kills it, as does the end of this process.

A lock beside the cache's file lets one process of many start the child. The code also comes back
through a pipe, in case the folder can't be written. The child reads another pipe, and so exits
however its parent ends.
"""

import atexit
import contextlib
import os
import pickle
import sys
import threading
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

from feedline.kernels.cache_file import CacheFile
from feedline.kernels.forks import fork_safe_lock

ATTEMPTS = 3
"""How many children may fail or be killed before the job compiles a kernel itself."""

# The parent keeps the child's stdin open, so a read of it ends when the parent does.
_START = """
import os, pickle, sys, threading
order = pickle.load(sys.stdin.buffer)
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
if hasattr(os, "nice"):
    os.nice(10)
pickle.dump(pickle.loads(order).export(), sys.stdout.buffer)
sys.stdout.flush()
os._exit(0)
"""


class _Child:
    """A compiling process, and a thread that stores its code and then reaps it."""

    def __init__(self, kernel: Any, files: Sequence[CacheFile], claim: IO[bytes] | None):
        import subprocess  # Most jobs never need it.

        self.files, self._claim = files, claim
        self.last_asked = time.monotonic()
        order = pickle.dumps(pickle.dumps(kernel))  # The child imports nothing until it is nice.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # An error shows when the job compiles the kernel itself.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        )
        self.thread = threading.Thread(None, self._watch, "feedline-compiler", [order], daemon=True)
        self.thread.start()

    def kill(self) -> None:
        self._process.kill()
        if self.thread is not threading.current_thread():  # It may be collecting an iterator.
            self.thread.join()

    def leave_to_parent(self) -> None:
        """After a fork, close the copies that would keep the child and its claim alive."""
        self._process.returncode = 0
        self._close()

    def _watch(self, order: bytes) -> None:
        process: Any = self._process
        with contextlib.suppress(Exception):
            while order:
                order = order[process.stdin.write(order) :]
            codes = pickle.loads(process.stdout.read())
            for file in self.files:
                if file.read() is None:
                    file.write(codes[file.path.name])
            self.files[0].path.with_suffix(".claim").unlink()
        process.kill()
        process.wait()
        self._close()

    def _close(self) -> None:
        for file in filter(None, (self._process.stdin, self._process.stdout, self._claim)):
            with contextlib.suppress(OSError):
                file.close()


_lock = fork_safe_lock()
_child: _Child | None = None
_attempts: Counter[Path] = Counter()


def is_enabled() -> bool:
    """False if the user would rather wait, or if there is no interpreter to start.

    In a frozen or embedding application, `sys.executable` is unset or is that application itself.
    """
    name = Path(sys.executable or "").name.lower()
    is_python = name.startswith("python") and not getattr(sys, "frozen", False)
    return is_python and os.environ.get("FEEDLINE_WAIT_FOR_KERNELS", "") in ("", "0")


def is_under_way(kernel: Any, files: Sequence[CacheFile]) -> bool:
    """Whether to wait on for the code in `files`. Starts a child if none is making it.

    False once the code is there, or if no child can make it.
    """
    global _child
    with _lock:
        busy = _child if _child is not None and _child.thread.is_alive() else None
        if all(file.read() for file in files):
            return False
        if busy is not None:
            busy.last_asked = time.monotonic()
            return True
        try:
            claim = files[0].lock(".claim")
        except BlockingIOError:  # Another worker or rank has started a child.
            return True
        if _count_attempt(files[0].path, claim) <= ATTEMPTS:
            with contextlib.suppress(OSError, RuntimeError):  # No process or thread can be had.
                _child = _Child(kernel, files, claim)
                return True
        if claim is not None:
            with claim, contextlib.suppress(OSError):
                os.remove(claim.name)
        return False


def _count_attempt(path: Path, claim: IO[bytes] | None) -> int:
    """The number of this attempt. The claim has a count for a loader's short-lived workers."""
    import multiprocessing

    job = str((multiprocessing.parent_process() or multiprocessing.current_process()).pid).encode()
    _attempts[path] += 1
    if claim is not None:
        with contextlib.suppress(OSError):
            claim.seek(0)
            _attempts[path] = max(_attempts[path], 1 + claim.read().split().count(job))
            claim.truncate(0)
            claim.write((job + b" ") * _attempts[path])
    return _attempts[path]


@atexit.register
def stop(asked_since: float = -1.0) -> None:
    """Kill the child, if a kernel has been waiting for it since that `time.monotonic()`."""
    with _lock:
        child = _child
    if child is not None and child.last_asked >= asked_since:
        child.kill()


def _forget_child() -> None:
    global _child
    if _child is not None:
        _child.leave_to_parent()
    _child = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_child)
