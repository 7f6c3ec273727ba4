"""No state of the kernel cache fails a job or changes a result."""

import errno
import importlib
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import platformdirs
import pytest

import feedline as fl
from feedline.formats.tf_record import reader as tf_record
from feedline.kernels import cache, cache_file, record_frames
from feedline.kernels.compiler import Kernel, kernel
from feedline.kernels.generated import GeneratedKernel
from tests import wire

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def double(x):
    return 2 * x


def triple(x):
    return 3 * x


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache_file, "unsaved", {})
    return tmp_path / "cache" / "kernels"


def call(fresh, argument=21):
    """The result of a kernel that this process has not called, and where its code came from."""
    return fresh(argument), "cache" if fresh._compiler.stats.cache_hits else "compiler"


def own(function=double, signature="int64"):
    return kernel(signature)(function)


def generated(source="def run(x):\n    return select(x > 0, 2 * x, 0)"):
    return GeneratedKernel(source, (numba.int64,))


DAMAGE = {
    "empty": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: bytes(len(data)),
    "partly zeroed": lambda data: data[:500] + bytes(512) + data[1012:],
    "one bit flipped": lambda data: data[:700] + bytes([data[700] ^ 4]) + data[701:],
}


@pytest.mark.parametrize("make", [own, generated])
def test_a_damaged_file_is_compiled_again_and_replaced(folder, make):
    assert call(make()) == (42, "compiler")
    (file,) = folder.iterdir()
    for damage in DAMAGE.values():
        file.write_bytes(damage(file.read_bytes()))
        assert [call(make()), call(make())] == [(42, "compiler"), (42, "cache")]


def test_a_kernel_never_takes_the_file_of_another(folder):
    call(own()), call(own(triple))
    doubling, tripling = sorted(folder.iterdir())
    doubling.write_bytes(tripling.read_bytes())
    assert call(own()) == (42, "compiler")
    assert call(own(double, "float64"), 0.25) == (0.5, "compiler")
    assert [call(generated(f"def run(x): return x + {n}"))[0] for n in (1, 2)] == [22, 23]


def test_a_full_disk_costs_only_time_and_leaves_no_file(folder, monkeypatch):
    def write_some(path, data):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_some)
    assert call(own()) == call(generated()) == (42, "compiler")
    assert call(own()) == (42, "cache")
    assert not list(folder.iterdir())


def test_a_folder_that_cannot_be_written_or_locked_is_still_read(folder, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    call(own())
    for name in ("os.mkdir", "os.replace", "fcntl.flock", "pathlib.Path.write_bytes"):
        monkeypatch.setattr(name, refuse)
    assert [call(own()), call(own(triple))] == [(42, "cache"), (63, "compiler")]


def test_a_file_in_the_place_of_the_folder_costs_only_time(folder):
    folder.parent.touch()
    assert call(own()) == (42, "compiler")


def test_a_user_with_no_home_has_kernels_and_indexes(monkeypatch, write):
    def no_home(*_):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.delenv("FEEDLINE_CACHE")
    monkeypatch.setattr(platformdirs, "user_cache_dir", no_home)
    assert call(own()) == (42, "compiler")
    records = fl.TFRecordDataset(write(wire.frames([b"a", b"b"])))
    assert sorted(records.global_shuffle(seed=0)) == [b"a", b"b"]


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (numba, "__version__", "0.0"),
        (np, "__version__", "0.0"),
        (sys, "version", sys.version + "+"),
        (numba.config, "LOOP_VECTORIZE", not numba.config.LOOP_VECTORIZE),
        (numba.core.codegen.JITCPUCodegen, "magic_tuple", lambda _: ("another processor",)),
    ],
)
def test_code_is_never_shared_between_environments(folder, monkeypatch, owner, name, value):
    call(own())
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, value)
        assert call(own()) == (42, "compiler")
    assert call(own()) == (42, "cache")
    assert len(list(folder.iterdir())) == 2


def test_code_with_bounds_checks_is_kept_apart(folder, monkeypatch):
    def in_a_new_process(is_checked):
        monkeypatch.setattr(cache, "_checks_seen", set())
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", is_checked)
        return call(own())[1]

    assert list(map(in_a_new_process, [1, 0, 1, 0])) == ["compiler"] * 2 + ["cache"] * 2
    files = sorted(folder.rglob("*.nbc"))
    assert [file.parent.name for file in files] == ["bounds-checked", "kernels"]

    # Once it has changed the setting, a process may link helpers of both kinds into one kernel.
    for is_checked in (1, 0):
        monkeypatch.setattr(numba.config, "BOUNDSCHECK", is_checked)
        assert [call(own())[1], call(own(triple))[1]] == ["compiler"] * 2
    assert sorted(folder.rglob("*.nbc")) == files


def test_a_change_in_another_modules_helper_or_constant_is_noticed(folder, tmp_path, monkeypatch):
    def installed(constant, body):
        header = "from feedline.kernels.compiler import *\n"
        (tmp_path / "helping.py").write_text(
            f"{header}STEP = {constant}\n@inlined\ndef helper(x): return {body}"
        )
        (tmp_path / "calling.py").write_text(
            f"{header}from helping import *\n@kernel('int64')\ndef run(x): return helper(x) + STEP"
        )
        importlib.invalidate_caches()
        cache._digest_of_sources.cache_clear()
        for name in ("helping", "calling"):
            monkeypatch.delitem(sys.modules, name, raising=False)
        return call(importlib.import_module("calling").run)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    assert [installed(1, "x"), installed(1, "x")] == [(22, "compiler"), (22, "cache")]
    assert [installed(2, "x"), installed(2, "-x")] == [(23, "compiler"), (-19, "compiler")]


def test_processes_that_need_one_kernel_at_once_compile_it_once(folder):
    program = """if True:
        from feedline.kernels.generated import kernel_for
        run = kernel_for("def run(x): return x + x", [3])
        print(flush=True), input()
        print(run(3), len(run._compiler.stats.cache_misses))
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    children = [subprocess.Popen([sys.executable, "-c", program], **pipes) for _ in range(2)]
    assert [child.stdout.readline() for child in children] == [b"\n"] * 2
    for child in children:
        child.stdin.write(b"\n")
    assert sorted(child.communicate()[0].strip() for child in children) == [b"6 0", b"6 1"]
    assert len(os.listdir(folder)) == 1


def test_an_unknown_numba_compiles_each_time_and_says_so(folder, monkeypatch):
    monkeypatch.delattr(numba.core.compiler.CompileResult, "_reduce")
    with pytest.warns(RuntimeWarning, match="can't cache its kernels"):
        assert call(own()) == (42, "compiler")


@pytest.mark.parametrize("error", [OSError("too many open files"), ValueError("bad bitcode")])
def test_a_failure_to_compile_is_not_blamed_on_the_file(folder, monkeypatch, write, error):
    def fail(*_, **__):
        raise error

    unframe = record_frames.unframe
    monkeypatch.setattr(tf_record, "unframe", Kernel(unframe.function, unframe.signatures))
    monkeypatch.setattr(numba.core.compiler, "compile_extra", fail)
    with pytest.raises(RuntimeError, match="could not compile feedline's kernel"):
        list(fl.TFRecordDataset(write(wire.frames([b"a"]))).ignore_errors())
