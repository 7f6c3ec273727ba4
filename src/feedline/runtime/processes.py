"""Worker processes. Each is a new interpreter, which imports no script and inherits no thread."""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
from typing import IO, Any

import numpy as np

from feedline.base import buffers
from feedline.base.errors import WorkerDiedError
from feedline.runtime.serving import Reply, Server, WorkerRequest, error_reply
from feedline.runtime.shipping import dumps

SHARED_FOLDER = "/dev/shm"
_MIN_SHARED_BYTES = 1 << 14
_ALIGNMENT = 64
# A worker's stdin and stdout are the channel, so they are moved before anything can print.
_START = """
import os, sys
channel = os.dup(0), os.dup(1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
from feedline.runtime.processes import serve
serve(*channel, *map(int, sys.argv[1:]))
"""
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
_KEEPING_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
"""Without these, glibc would give each block's memory back, and fetch it again a page at a time."""


class Channel:
    """Two pipes, and for large arrays a file in shared memory, which the two sides use in turn.

    The file has no name, so it vanishes however the processes end. It is written and not mapped, so
    that a lack of room raises an error instead of SIGBUS. The arrays then go through the pipe.
    """

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes], shared: IO[bytes] | None):
        self._incoming, self._outgoing, self._shared = incoming, outgoing, shared

    def send(self, message: Any) -> None:
        views: list[memoryview] = []

        def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
            if (view := buffer.raw()).nbytes >= _MIN_SHARED_BYTES:
                views.append(view)
            return view.nbytes < _MIN_SHARED_BYTES

        data = dumps(message, keep_in_band)
        sizes = [view.nbytes for view in views]
        is_shared = bool(views) and self._share(views)
        pickle.dump((data, sizes, is_shared), self._outgoing)
        self._outgoing.writelines(() if is_shared else views)
        self._outgoing.flush()

    def receive(self) -> tuple[bytes, list[Any]]:
        """The next message's pickle and its buffers. Raises `EOFError` if the other side ended."""
        data, sizes, is_shared = pickle.load(self._incoming)
        starts = np.cumsum([0, *(-(-size // _ALIGNMENT) * _ALIGNMENT for size in sizes)]).tolist()
        memory = buffers.empty((starts[-1],), np.dtype(np.uint8))
        parts = [memory[start : start + size] for start, size in zip(starts, sizes, strict=False)]
        source: Any = self._shared if is_shared else self._incoming
        if is_shared:
            source.seek(0)
        for part in parts:
            while len(part):
                if not (count := source.readinto(part)):
                    raise EOFError
                part = part[count:]
        return data, parts

    def close(self) -> None:
        for file in filter(None, (self._outgoing, self._incoming, self._shared)):
            with contextlib.suppress(OSError):
                file.close()

    def _share(self, views: list[memoryview]) -> bool:
        if self._shared is None:
            return False
        self._shared.seek(0)
        with contextlib.suppress(OSError):
            if all(self._shared.write(view) == view.nbytes for view in views):
                return True
        self._shared.truncate(0)
        return False


class Process:
    """A `Worker` that runs as a child process."""

    def __init__(self) -> None:
        shared = None
        with contextlib.suppress(OSError):
            shared = tempfile.TemporaryFile(buffering=0, dir=SHARED_FOLDER)  # noqa: SIM115
        inherited = [] if shared is None else [shared.fileno()]
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", _START, *map(str, inherited)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=inherited,
            env=_ONE_THREAD
            | _KEEPING_MEMORY
            | os.environ
            | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent alone.
        )
        assert self._process.stdout is not None
        assert self._process.stdin is not None
        self._channel = Channel(self._process.stdout, self._process.stdin, shared)

    def exchange(self, request: WorkerRequest) -> Reply:
        try:
            self._channel.send(request)
            data, parts = self._channel.receive()
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            code = self._process.returncode or 0
            cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
            raise WorkerDiedError(f"A worker process died ({cause}).") from None
        return pickle.loads(data, buffers=parts)  # type: ignore[no-any-return]

    def kill(self) -> None:
        with contextlib.suppress(AttributeError, OSError):  # Kills the worker's children too.
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._channel.close()


def serve(incoming: int, outgoing: int, shared: int | None = None) -> None:
    memory = None if shared is None else os.fdopen(shared, "r+b", buffering=0)
    channel = Channel(os.fdopen(incoming, "rb"), os.fdopen(outgoing, "wb"), memory)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        """Runs on a thread, so that the worker exits with its parent even during a call."""
        try:
            while True:
                inbox.put(channel.receive())
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    server = Server()
    try:
        while True:
            data, parts = inbox.get()
            try:
                channel.send(server.answer(pickle.loads(data, buffers=parts)))
            except Exception as error:
                channel.send(error_reply(error))
    except SystemExit as request:
        os._exit(request.code if isinstance(request.code, int) else 1)
    finally:
        os._exit(1)  # Python's own exit would wait for the listener's hold on the pipe.
