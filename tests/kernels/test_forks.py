"""A child that is forked while another thread holds a lock can go on working."""

import contextlib
import importlib
import os
import signal
import sys
import threading
import time

import llvmlite.binding
import numba
import pytest
from numba.core.compiler_lock import global_compiler_lock

from feedline.compiling import fusion
from feedline.kernels import forks
from feedline.tracing.ir.program import Region

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]


def works_in_a_child(check):
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@contextlib.contextmanager
def meanwhile(work, name="other"):
    """Runs `work(pause)` on a thread, and goes on once that thread has called `pause`."""
    has_paused = threading.Event()

    def pause():
        has_paused.set()
        time.sleep(0.2)

    (thread := threading.Thread(target=work, args=[pause], name=name)).start()
    has_paused.wait()
    yield
    thread.join()


def holding(*locks):
    def work(pause):
        with contextlib.ExitStack() as stack:
            for lock in locks:
                stack.enter_context(lock)
                pause()

    return work


def on_a_new_thread(check):
    results = []
    (thread := threading.Thread(target=lambda: results.append(check()))).start()
    thread.join(30)
    return results == [True]


@pytest.mark.parametrize("lock", [global_compiler_lock, llvmlite.binding.ffi.lib._lock])
def test_both_processes_compile_after_a_fork_during_compiling(lock):
    def compiles():
        return numba.njit(lambda x: x + 1)(1) == 2

    assert compiles()
    with meanwhile(holding(lock)):
        assert works_in_a_child(lambda: compiles() and on_a_new_thread(compiles))
    assert on_a_new_thread(compiles)


def test_a_fork_waits_for_our_locks_in_whatever_order_they_are_taken():
    first, second = forks.fork_safe_lock(), forks.fork_safe_lock()
    with meanwhile(holding(second, first)):
        assert works_in_a_child(lambda: first.acquire() and second.acquire())


@pytest.mark.parametrize(("thread", "module"), [("feedline-worker", "slow"), ("other", "numba")])
def test_a_fork_waits_for_an_import_on_demand(tmp_path, monkeypatch, thread, module):
    (tmp_path / "slow.py").write_text("import sys\nsys.pause()\nIS_WHOLE = True")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("numba.__path__", [*sys.modules["numba"].__path__, str(tmp_path)])
    name = "slow" if module == "slow" else "numba.slow"

    def load(pause):
        monkeypatch.setattr(sys, "pause", pause, raising=False)
        importlib.import_module(name)

    with meanwhile(load, thread):
        assert works_in_a_child(lambda: importlib.import_module(name).IS_WHOLE)
    del sys.modules[name]


def test_a_property_that_another_thread_is_computing_blocks_no_child(monkeypatch):
    def compute(pause):
        monkeypatch.setattr(fusion, "Machine", lambda *_: pause() or "machine")
        loop = object.__new__(fusion._FusedLoop)
        loop._region = Region((), ())
        return loop._numpy

    with meanwhile(compute):
        assert works_in_a_child(lambda: compute(lambda: None) == "machine")
