"""A kernel that is only faster compiles in a child process, which never outlives its use."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import Counter

import numba
import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.compiling import fusion
from feedline.kernels import background, cache_file, compiler
from feedline.kernels.generated import GeneratedKernel
from feedline.kernels.words import split_words

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and flock"),
    pytest.mark.filterwarnings("ignore:This process .* is multi-threaded"),
]

IDLE = background._START.partition("pickle.dump")[0] + "threading.Event().wait()"
"""A child that never finishes."""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.delenv("FEEDLINE_WAIT_FOR_KERNELS")
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(compiler, "_POLL_INTERVAL", 0)
    monkeypatch.setattr(cache_file, "unsaved", {})
    monkeypatch.setattr(background, "_attempts", Counter())
    monkeypatch.setattr(background, "_child", None)
    yield tmp_path / "cache" / "kernels"
    background.stop()


@pytest.fixture
def idle(monkeypatch):
    monkeypatch.setattr(background, "_START", IDLE)


def doubling():
    return GeneratedKernel("def run(x): return 2 * x", (numba.int64,))


def is_running():
    return background._child is not None and psutil.pid_exists(background._child._process.pid)


def asking(kernel):
    """Three elements, each of which asks for the kernel."""
    return fl.Dataset.from_generator(lambda: (kernel.is_ready() for _ in range(3)))


def in_a_fork(work):
    if (child := os.fork()) == 0:
        try:
            os._exit(int(work()))
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_job_of_short_passes_gets_its_kernel_from_one_child(folder, is_writable):
    if not is_writable:
        folder.parent.touch()
    kernel = doubling()
    assert not any(asking(kernel))
    child = background._child
    assert not any(asking(kernel))
    child.thread.join()
    assert all(asking(kernel))
    assert (kernel(21), kernel._compiler.stats.cache_misses) == (42, {})
    assert background._child is child
    assert not is_running()
    assert not is_writable or [file.suffix for file in folder.iterdir()] == [".nbc"]


def test_a_child_finds_the_packages_kernels_by_name():
    assert pickle.loads(pickle.dumps(split_words)) is split_words


def test_a_cached_kernel_starts_no_child():
    doubling()(1)
    assert doubling().is_ready()
    assert background._child is None


@pytest.mark.parametrize(
    ("name", "value"), [("executable", None), ("executable", "/opt/app/server"), ("frozen", True)]
)
def test_an_application_that_holds_python_is_not_started_again(monkeypatch, name, value):
    monkeypatch.setattr(sys, name, value, raising=False)
    monkeypatch.setattr(subprocess, "Popen", lambda *_, **__: pytest.fail("started"))
    assert doubling().is_ready()


def by_break(dataset):
    for _ in dataset:
        break


def by_close(dataset):
    with dataset.iterator() as elements:
        list(elements)
        assert is_running()


def by_ctrl_c(dataset):
    def interrupt(_):
        raise KeyboardInterrupt

    elements = iter(dataset.map(interrupt, vectorize=False))
    with pytest.raises(KeyboardInterrupt):
        next(elements)
    assert not is_running()


@pytest.mark.parametrize("end", [by_break, by_close, by_ctrl_c])
def test_the_child_ends_with_the_pass(idle, end):
    end(asking(doubling()))
    assert background._child is not None
    assert not is_running()


def test_a_pass_that_has_not_waited_for_the_child_leaves_it_alone(idle):
    with asking(doubling()).iterator() as elements:
        next(elements)
        by_break(fl.Dataset.range(3))
        assert is_running()


@pytest.mark.parametrize("program", [IDLE, "raise SystemExit(1)", "print('no pickle')"])
def test_a_job_whose_children_never_finish_compiles_the_kernel_itself(folder, monkeypatch, program):
    monkeypatch.setattr(background, "_START", program)
    kernel = doubling()
    for _ in range(background.ATTEMPTS):
        assert not kernel.is_ready()
        background.stop()
    assert kernel.is_ready()
    assert kernel(21) == 42
    assert [file.suffix for file in folder.iterdir()] == [".nbc"]


def test_so_does_one_that_can_start_no_process(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    assert doubling().is_ready()


def test_so_do_workers_that_each_live_for_one_short_epoch(idle, monkeypatch):
    def epoch():
        is_ready = doubling().is_ready()
        background.stop()
        return is_ready

    job = psutil.Process()
    monkeypatch.setattr("multiprocessing.parent_process", lambda: job)
    assert [in_a_fork(epoch) for _ in range(background.ATTEMPTS + 1)] == [0, 0, 0, 1]


def test_a_worker_neither_repeats_nor_ends_the_child_of_another_process(idle):
    def work():
        is_ready = doubling().is_ready()
        background.stop()
        return not is_ready and background._child is None

    assert not doubling().is_ready()
    assert in_a_fork(work) == 1
    assert is_running()


@pytest.mark.parametrize("end", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_child_ends_with_the_program_even_if_a_fork_of_that_lives_on(end):
    program = f"""if True:
        import os, sys
        from feedline.kernels import background
        from feedline.kernels.first_fit import first_fit
        background._START = {IDLE!r}
        first_fit.is_ready()
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        print(background._child._process.pid, flush=True)
        {end}
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as parent:
        pid = int(parent.stdout.readline())
        assert parent.wait() in (0, -signal.SIGKILL)
        with contextlib.suppress(psutil.NoSuchProcess):
            child = psutil.Process(pid)
            for _ in range(3000):
                if child.status() == psutil.STATUS_ZOMBIE:
                    return
                psutil.wait_procs([child], 0.01)
            pytest.fail("the child still runs")


class Delay:
    """Stands in for a child, which takes as long as this many requests."""

    def __init__(self, requests):
        self.left = requests

    def __call__(self, *_):
        self.left -= 1
        return self.left >= 0


def test_a_map_runs_in_numpy_for_as_long_as_its_loop_compiles(compiling, monkeypatch):
    monkeypatch.setattr(background, "is_under_way", Delay(20))
    monkeypatch.setattr(fusion, "_agrees", {})
    numbers = fl.Dataset.range(5000).map(lambda x: x * 31 + 7).batch(5000)
    (found,) = numbers.with_options(fl.Options(block_bytes=256))
    assert np.array_equal(found, np.arange(5000) * 31 + 7)
    assert list(fusion._agrees.values()) == [True]


def test_a_loop_runs_in_python_for_as_long_as_it_compiles(skipped, monkeypatch):
    @fl.function
    def total(numbers):
        result = 0
        for number in numbers:
            result += 37 * number
        return result

    monkeypatch.setattr(background, "is_under_way", Delay(20))
    assert total(fl.Dataset.range(2000)) == 37 * sum(range(2000))
    assert skipped[0] == 0
    assert 1900 < sum(skipped) < 1960


def test_a_scan_runs_in_python_for_as_long_as_it_compiles(compiling, monkeypatch):
    monkeypatch.setattr(background, "is_under_way", delay := Delay(2))
    sums = fl.Dataset.range(20_000).scan(0, lambda total, x: (total + 41 * x, total))
    assert np.array_equal(list(sums)[1:], 41 * np.arange(19_999).cumsum())
    assert delay.left < 0
