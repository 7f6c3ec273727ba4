"""Turns the instructions of a stack machine back into expressions, each with its operands."""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from feedline.tracing.inspection.instructions import Instruction, instructions

ADDING = frozenset(
    "DICT_MERGE DICT_UPDATE LIST_APPEND LIST_EXTEND MAP_ADD SET_ADD SET_UPDATE".split()
)
"""These add to a literal or a comprehension. The container is their first operand."""
_ENDING = frozenset("JUMP RAISE_VARARGS RERAISE RETURN_CONST RETURN_VALUE".split())
_WITHOUT_RESULT = ("STORE_", "DELETE_", "POP_", "JUMP", "END_FOR", "KW_NAMES", *_ENDING, *ADDING)
_KEEPING_OPERAND = ("FOR_ITER", "IMPORT_FROM", "GET_LEN")
_WITH_TWO_RESULTS = ("BEFORE_WITH", "BEFORE_ASYNC_WITH", "LOAD_SPECIAL")
_OPPOSITES = {"TRUE": "FALSE", "FALSE": "TRUE", "NONE": "NOT_NONE", "NOT_NONE": "NONE"}


class Guard(NamedTuple):
    """A test that has to pass for an expression to be evaluated."""

    subject: Expression
    test: str
    """`TRUE`, `FALSE`, `NONE` or `NOT_NONE`. It is empty if the test is of another kind."""


@dataclass(frozen=True, eq=False, slots=True)
class Expression:
    """What one instruction computes or does.

    A call is `CALL`: its operands are the callee and the arguments, and its `argument` names the
    last of those that are keywords. Where branches join, `EITHER` has a `BRANCH` for each.
    """

    name: str
    argument: Any = None
    operands: tuple[Expression, ...] = ()
    line: int | None = None
    guards: tuple[Guard, ...] = ()
    is_in_loop: bool = False

    @property
    def root(self) -> Expression:
        """The start of a chain of lookups and calls: `a` for `a.b[c].d()`."""
        is_link = self.name in ("LOAD_ATTR", "BINARY_SUBSCR", "CALL")
        return self.operands[0].root if is_link else self


_NULL = Expression("PUSH_NULL")
_UNKNOWN = Expression("UNKNOWN")
"""What lay on the stack when an exception was raised."""


class _Stack(NamedTuple):
    stack: list[Expression]
    guards: tuple[Guard, ...]

    def pop(self, count: int) -> list[Expression]:
        popped = [self.stack.pop() if self.stack else _UNKNOWN for _ in range(count)]
        return popped[::-1]

    def peek(self, depth: int) -> Expression:
        return self.stack[-depth] if depth <= len(self.stack) else _UNKNOWN


def expressions(code: CodeType) -> tuple[Expression, ...]:
    """The expressions of readable code, in instruction order, so each follows its operands."""
    return _cached_expressions(code, code.co_filename)  # Code objects compare equal across files.


@functools.lru_cache(maxsize=1024)
def _cached_expressions(code: CodeType, _: str) -> tuple[Expression, ...]:
    steps = list(instructions(code))
    jumps = [step for step in steps if step.growth_on_jump is not None]
    loops = [range(x.argument, x.offset + 1) for x in jumps if x.argument <= x.offset]
    found: list[Expression] = []
    arriving: dict[int, list[_Stack]] = {0: [_Stack([], ())]}

    for step in steps:
        targets = [offset for offset in arriving if offset <= step.offset]
        path = _joined([path for offset in targets for path in arriving.pop(offset)], found)
        if step.growth_on_jump is not None and step.argument > step.offset:
            taken = _Stack(path.stack.copy(), path.guards + _guard(step, path, jumps=True))
            taken.pop(-step.growth_on_jump)
            taken.stack.extend([_UNKNOWN] * step.growth_on_jump)
            arriving.setdefault(step.argument, []).append(taken)
        guards = path.guards + _guard(step, path, jumps=False)
        _execute(step, path, found, any(step.offset in loop for loop in loops))
        if step.name not in _ENDING:
            arriving.setdefault(step.offset, []).append(_Stack(path.stack, guards))
    return tuple(found)


def _guard(step: Instruction, path: _Stack, *, jumps: bool) -> tuple[Guard, ...]:
    """The test that a conditional jump adds to one of its two paths."""
    if step.growth_on_jump is None or step.name == "JUMP":
        return ()
    subject, test = path.peek(1), step.name.partition("_IF_")[2].removesuffix("_OR_POP")
    subject = subject.operands[0] if subject.name == "TO_BOOL" else subject
    return (Guard(subject, test if jumps else _OPPOSITES.get(test, "")),)


def _joined(paths: list[_Stack], found: list[Expression]) -> _Stack:
    """Merge the paths that reach an instruction. An exception handler has no such path."""
    if len(paths) < 2:
        return paths[0] if paths else _Stack([], (Guard(_UNKNOWN, ""),))
    levels = zip(*(path.guards for path in paths), strict=False)
    guards = tuple(x[0] for x in itertools.takewhile(lambda x: len(set(x)) == 1, levels))
    stack = []
    for depth in range(max(len(path.stack) for path in paths), 0, -1):
        options = [path.peek(depth) for path in paths]
        if len(known := set(options) - {_UNKNOWN}) < 2:
            stack.append(next(iter(known), _UNKNOWN))
            continue
        pairs = zip(options, paths, strict=True)
        branches = tuple(Expression("BRANCH", None, (x,), guards=path.guards) for x, path in pairs)
        found += (*branches, Expression("EITHER", None, branches, guards=guards))
        stack.append(found[-1])
    return _Stack(stack, guards)


def _execute(step: Instruction, path: _Stack, found: list[Expression], is_in_loop: bool) -> None:
    """Apply an instruction to the symbolic stack, and append its expression to `found`."""
    name, argument, stack = step.name, step.argument, path.stack
    if name == "SWAP":
        top, *between, bottom = path.pop(argument)
        stack += (bottom, *between, top)
        return
    if name in ("COPY", "PUSH_NULL"):
        stack.append(path.peek(argument) if name == "COPY" else _NULL)
        return

    results = _result_count(step)
    operands = [path.peek(1)] if name in _KEEPING_OPERAND else path.pop(results - step.growth)
    if name in ADDING:
        operands.insert(0, path.peek(argument))
    elif name == "CALL_KW":
        name, argument = "CALL", operands.pop().argument
    elif name == "CALL":
        argument = found.pop().argument if found and found[-1].name == "KW_NAMES" else ()
    given = tuple(operand for operand in operands if operand is not _NULL)
    found.append(Expression(name, argument, given, step.line, path.guards, is_in_loop))
    if results == 2 and name.startswith("LOAD"):  # A callee, and the place of its `self`.
        stack += (_NULL, found[-1])
    else:
        stack += [found[-1]] * results


def _result_count(step: Instruction) -> int:
    if step.name.startswith(_WITHOUT_RESULT):
        return 0
    if step.name.startswith(("UNPACK", "LOAD_ATTR", *_WITH_TWO_RESULTS)):
        return step.growth + 1
    if step.name == "LOAD_SUPER_ATTR":
        return step.growth + 3
    return max(1, step.growth)
