"""Code with an opcode that feedline does not know, or on a later Python, runs as written."""

import argparse
import asyncio.tasks
import dataclasses
import dis
import inspect
import sys

import pytest

import feedline as fl
from feedline.tracing.inspection import instructions
from feedline.tracing.inspection.bytecode import scan
from feedline.tracing.inspection.expressions import expressions
from tests.helpers import plain

VERSION = sys.version_info[:2]
# These belong to a module's top level or to the prompt, or the compiler never emits them.
OF_NO_FUNCTION = {"CACHE", "IMPORT_STAR", "PRINT_EXPR", "RESERVED", "INTERPRETER_EXIT"}
OF_NO_FUNCTION |= {"ENTER_EXECUTOR", "EXIT_INIT_CHECK"}


def clip(x, limit=50):
    return x if limit is None else min(x, limit)


def test_every_opcode_of_this_python_is_known():
    real = {name for name, code in dis.opmap.items() if code < 256 and "INSTRUMENTED" not in name}
    assert real - instructions.KNOWN[VERSION] - OF_NO_FUNCTION == set()


def test_a_function_with_an_unknown_opcode_runs_as_written(monkeypatch):
    monkeypatch.setitem(instructions.KNOWN, VERSION, instructions.KNOWN[VERSION] - {"LOAD_GLOBAL"})
    clipped = fl.Dataset.range(100).map(lambda x, clip=clip: clip(x))
    assert "the opcode LOAD_GLOBAL, which feedline does not know" in clipped.explain()
    assert plain(clipped) == list(map(clip, range(100)))


def test_on_a_later_python_every_function_runs_as_written(monkeypatch):
    monkeypatch.delitem(instructions.KNOWN, VERSION)

    @fl.function
    def total(numbers):
        result = 0
        for x in numbers:
            result += x
        return result

    clipped = fl.Dataset.range(100).map(clip).filter(lambda x: x % 2 == 0)
    assert clipped.explain().count("does not know the bytecode of Python") == 2
    expected = [x for x in map(clip, range(100)) if x % 2 == 0]
    assert plain(clipped) == expected
    assert total(clipped) == clipped.reduce(0, lambda a, b: a + b) == sum(expected)


@pytest.mark.parametrize("module", [argparse, asyncio.tasks, dataclasses, inspect])
def test_every_variable_that_real_code_reads_is_found(module):
    for code in instructions.nested(compile(inspect.getsource(module), "module", "exec")):
        if code.co_flags & inspect.CO_OPTIMIZED:
            steps = list(dis.get_instructions(code))
            found = {(x.scope, x.name) for x in scan(code).references}
            assert {("global", x.argval) for x in steps if x.opname == "LOAD_GLOBAL"} <= found
            calls = sum(x.opname in ("CALL", "CALL_KW") for x in steps)
            assert sum(x.name == "CALL" for x in expressions(code)) == calls
