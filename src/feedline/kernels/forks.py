"""Keeps a forked child, such as a DataLoader's worker, from inheriting a lock that is held.

Only the forking thread lives on in the child, so a lock that another thread held would never be
released there. A fork therefore waits until no other thread compiles, holds one of feedline's
process-wide locks, or is halfway through importing a module that feedline loads on demand.

The locks of Numba, LLVM and the import system are private. A lock that is not found is skipped,
so the tests fork while each is held.
"""

import functools
import operator
import os
import sys
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

_COMPILER_LOCKS = {
    "numba.core.compiler_lock": "global_compiler_lock._lock",
    "llvmlite.binding.ffi": "lib._lock._lock",
}
_LOADED_ON_DEMAND = """feedline fsspec llvmlite numba PIL platformdirs pyarrow simplejpeg
    soundfile soxr""".split()
_MAX_WAIT = 60.0
"""The most seconds that a fork waits, since a lock's holder may be waiting for the forker."""
_POLL_INTERVAL = 0.005

_own_locks: set[weakref.ref[Any]] = set()
_held: dict[int, list[Any]] = {}
"""The locks that each forking thread has taken."""


def fork_safe_lock() -> Any:
    """A reentrant lock that every fork waits for. Use it for state that outlives a pass."""
    lock = threading.RLock()
    _own_locks.add(weakref.ref(lock, _own_locks.discard))
    return lock


def _locks() -> Iterator[Any]:
    for module, attribute in _COMPILER_LOCKS.items():
        with suppress(KeyError, AttributeError):
            yield operator.attrgetter(attribute)(sys.modules[module])
    yield from filter(None, (reference() for reference in _own_locks.copy()))


def _is_import_under_way() -> bool:
    """Whether another thread is importing a module that the child's pipelines may need.

    Any other import may last for as long as the program does, and is not waited for.
    """
    ours = {thread.ident for thread in threading.enumerate() if thread.name.startswith("feedline")}
    module_locks = getattr(sys.modules.get("_frozen_importlib"), "_module_locks", {})
    for name, reference in module_locks.copy().items():
        owner = getattr(reference(), "owner", None)
        is_needed = owner in ours or name.partition(".")[0] in _LOADED_ON_DEMAND
        if is_needed and owner not in (None, threading.get_ident()):
            return True
    return False


def _acquire_all() -> None:
    """Take every lock or none, so that the order in which other threads take them can't matter."""
    held = _held[threading.get_ident()] = []
    deadline = time.monotonic() + _MAX_WAIT
    while time.monotonic() < deadline:
        for lock in _locks():
            if not lock.acquire(timeout=_POLL_INTERVAL):
                break
            held.append(lock)
        else:
            # An import that has ended meanwhile may have brought another lock.
            if not _is_import_under_way() and all(lock in held for lock in _locks()):
                return
        while held:
            held.pop().release()
        time.sleep(_POLL_INTERVAL)


def _release_all() -> None:
    for lock in _held.pop(threading.get_ident(), ()):
        lock.release()


def _renew_property_locks() -> None:
    """In Python 3.11, all instances share a lock while one computes a `cached_property`."""
    for name, module in sys.modules.copy().items():
        if name.startswith("feedline."):
            for owner in [x for x in vars(module).values() if issubclass(type(x), type)]:
                for member in vars(owner).values():
                    if type(member) is functools.cached_property:
                        vars(member)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all
    )
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_renew_property_locks)
