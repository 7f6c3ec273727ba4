"""`feedline compile` leaves no kernel for a job to compile."""

import ast
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli import compiling
from feedline.cli.commands import main
from feedline.kernels.compiler import kernel

PACKAGE = Path(fl.__file__).parent


def fresh():
    @kernel("const uint8[1d]", "const strided float32[1d]")
    def first(numbers):
        return numbers[0]

    return first


def test_it_finds_every_kernel_in_the_source():
    declared, compilers, users = set(), set(), set()
    for file in PACKAGE.rglob("*.py"):
        text = file.read_text("utf-8")
        if "njit" in text or "numba.jit" in text:
            compilers.add(file.name)
        if "kernels.compiler" in text:
            users.add(file.parent.name)
        for node in ast.walk(ast.parse(text)) if "@kernel" in text else ():
            if any(
                ast.unparse(x).startswith("kernel") for x in getattr(node, "decorator_list", ())
            ):
                declared.add((str(file), node.name))
    codes = [each.function.__code__ for each in compiling.all_kernels()]
    assert {(code.co_filename, code.co_name) for code in codes} >= declared > set()
    assert users == {"kernels", "cli"}
    assert compilers == {"compiler.py"}


def test_a_kernel_compiles_for_its_declared_signatures_alone(tmp_path, monkeypatch):
    """So the other tests, which use every kernel, show that those are the ones that jobs need."""
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))
    monkeypatch.setattr(compiling, "all_kernels", lambda: [fresh()])
    assert str(tmp_path) in CliRunner().invoke(main, ["compile"]).output
    first, floats = fresh(), np.ones(4, np.float32)
    for numbers in (np.ones(4, np.uint8), np.frombuffer(b"\1", np.uint8), floats, floats[::2]):
        assert first(numbers) == 1
    for numbers in (np.ones(4), np.ones(4, np.uint8)[::2], np.ones((2, 2), np.uint8)):
        with pytest.raises(TypeError, match="first has no signature"):
            first(numbers)
    assert not first._compiler.stats.cache_misses


def test_one_signature_can_be_called_while_another_compiles(tmp_path, monkeypatch):
    def compile_and_call(*arguments, **options):
        results.append(first(np.ones(4, np.uint8)))
        return compile_extra(*arguments, **options)

    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path))
    first, results, compile_extra = fresh(), [], numba.core.compiler.compile_extra
    first(np.ones(4, np.uint8))
    monkeypatch.setattr(numba.core.compiler, "compile_extra", compile_and_call)
    first(np.ones(4, np.float32))
    assert results == [1]


def test_it_fails_if_the_cache_cannot_be_written(write, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(write("")))
    monkeypatch.setattr(compiling, "all_kernels", lambda: [fresh()])
    result = CliRunner().invoke(main, ["compile"])
    assert result.exit_code == 1
    assert "Set FEEDLINE_CACHE" in result.output


@pytest.mark.heavy
def test_an_image_built_on_one_processor_loads_every_kernel_on_another(tmp_path):
    portable = {"NUMBA_CPU_NAME": "generic", "FEEDLINE_CACHE": str(tmp_path)}
    subprocess.run(
        [sys.executable, "-m", "feedline", "compile"], env=os.environ | portable, check=True
    )
    program = """if True:
        import llvmlite.binding, numba
        llvmlite.binding.get_host_cpu_name = lambda: "another"
        numba.core.compiler.compile_extra = None
        from feedline.cli.compiling import all_kernels
        assert all(kernel.is_ready() for kernel in all_kernels())
    """
    subprocess.run([sys.executable, "-c", program], env=os.environ | portable, check=True)
