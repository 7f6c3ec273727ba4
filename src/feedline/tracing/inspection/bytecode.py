"""Reads a function's bytecode for what it refers to, and for what a trace would not reproduce."""

import dis
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from feedline.base.errors import is_own_file
from feedline.tracing.inspection.expressions import Expression, expressions
from feedline.tracing.inspection.instructions import nested, why_unreadable

MUTATORS = frozenset(
    """append appendleft extend extendleft insert add update setdefault pop popleft popitem remove
    discard clear reverse sort rotate fill put put_nowait""".split()
)
"""The methods by which containers change."""

# These attributes have side effects, or get around the read-only view of a captured array.
ESCAPES = frozenset({"at", "base", "ctypes", "dump", "gi_frame", "setflags", "tofile"})

_OBSTACLES = {
    "IMPORT_NAME": "it imports a module",
    "BUILD_TEMPLATE": "it makes a template string",
    "LOAD_BUILD_CLASS": "it defines a class",
    "PUSH_EXC_INFO": "it uses try or with",
    "STORE_ATTR": "it assigns to an attribute",
    "DELETE_ATTR": "it deletes an attribute",
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "it matches a pattern"),
}
_TARGETS = {"STORE_SUBSCR": 1, "STORE_ATTR": 1, "DELETE_SUBSCR": 0, "DELETE_ATTR": 0}
"""For each opcode, the index of the operand that it changes."""
_ENDS_OF_EXPRESSIONS = ("RAISE_VARARGS", "RETURN", "STORE", "POP_TOP", "YIELD")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

Scope = Literal["global", "free", "parameter"]


class Reference(NamedTuple):
    """A name, and the attributes that are looked up on it straight away, as in `np.random.rand`."""

    scope: Scope
    name: str
    attributes: tuple[str, ...]
    place: str
    assigned_into: bool = False
    """Whether it begins the target of an assignment, as in `counts[key] += 1`."""
    mutated: bool = False
    """Whether it begins a call of one of `MUTATORS`, as in `groups[key].append(x)`."""

    def __str__(self) -> str:
        return ".".join((self.name, *self.attributes))


class UntraceableStep(NamedTuple):
    """Something that the code does and that a trace would not reproduce."""

    reason: str
    place: str
    rebinds: str | None = None
    """The variable outside the function that is assigned to, if that is the obstacle."""


class CodeSummary(NamedTuple):
    references: tuple[Reference, ...]
    obstacles: tuple[UntraceableStep, ...]


def place_in(code: CodeType, line: int | None) -> str:
    file = code.co_filename.replace("\\", "/").rpartition("/")[2]
    return f"{file}:{line or code.co_firstlineno}"


def scan(code: CodeType) -> CodeSummary:
    """Read `code`, and the code of the functions and comprehensions within it.

    If the bytecode is unknown, that is the one obstacle. The references are then a superset of the
    real ones, made from the code's names.
    """
    if reason := why_unreadable(code):
        obstacle = UntraceableStep(reason, place_in(code, None))
        return CodeSummary(tuple(_possible_references(code)), (obstacle,))
    return _cached_scan(code, code.co_filename)  # Code objects compare equal across files.


def names_in(code: CodeType) -> list[str]:
    """The globals, attributes and modules that code names, whatever its bytecode."""
    return list(dict.fromkeys(name for part in nested(code) for name in part.co_names))


def leads_to_raise(frame: FrameType) -> bool:
    """Whether a frame of the user's stopped within a `raise`, or the message of an `assert`."""
    if not is_users_file(frame.f_code.co_filename):
        return False
    ends = (
        step.opname
        for step in _steps_from(frame)
        if step.opname.startswith(_ENDS_OF_EXPRESSIONS) or step.opcode in dis.hasjrel
    )
    return next(ends, None) == "RAISE_VARARGS"


def unpacked_count(frame: FrameType) -> int | None:
    """How many names the frame is unpacking a sequence into, if that is what it is doing."""
    step = next(_steps_from(frame))
    return step.arg if step.opname == "UNPACK_SEQUENCE" else None


def is_assigning_in_place() -> bool:
    """Whether the user's code is at an operator such as `+=`."""
    frame: Any = sys._getframe()
    while is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    step = next(_steps_from(frame))
    return step.opname == "BINARY_OP" and step.argrepr.endswith("=")


def is_installed(source: CodeType | str) -> bool:
    """Whether code, or the file at a path, is of the standard library or an installed package."""
    file = source if isinstance(source, str) else source.co_filename
    return _is_in_packages(file) or is_standard(file)


def is_users_file(file: str) -> bool:
    """Whether a file is neither installed nor one of feedline's, which may run from a checkout."""
    return not (is_installed(file) or is_own_file(file))


def is_standard(file: str) -> bool:
    """Whether a file is of the standard library."""
    return file.startswith((_STANDARD_LIBRARY + os.sep, "<frozen ")) and not _is_in_packages(file)


def _is_in_packages(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file


def _steps_from(frame: FrameType) -> Iterator[dis.Instruction]:
    """The instruction that a frame is at, and those after it."""
    steps = list(dis.get_instructions(frame.f_code))
    return iter(steps[sum(step.offset <= frame.f_lasti for step in steps) - 1 :])


def _own_scopes(code: CodeType) -> dict[str, Scope]:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    scopes: dict[str, Scope] = dict.fromkeys(parameters, "parameter")
    return scopes | dict.fromkeys(code.co_freevars, "free")


def _possible_references(code: CodeType) -> Iterator[Reference]:
    """A reference for each name in the code. Each is to a whole object, attributes included."""
    place = place_in(code, None)
    for name, scope in _own_scopes(code).items():
        yield Reference(scope, name, (), place)
    for name in names_in(code):
        yield Reference("global", name, (), place)


@functools.lru_cache(maxsize=1024)
def _cached_scan(code: CodeType, _: str) -> CodeSummary:
    findings = list(_read(code, _own_scopes(code)))
    return CodeSummary(
        tuple(finding for finding in findings if isinstance(finding, Reference)),
        tuple(finding for finding in findings if isinstance(finding, UntraceableStep)),
    )


def _read(code: CodeType, scopes: dict[str, Scope]) -> Iterator[Reference | UntraceableStep]:
    steps = expressions(code)
    assigned = {x.operands[_TARGETS[x.name]].root for x in steps if x.name in _TARGETS}
    mutated = {x.root for x in steps if x.name == "LOAD_ATTR" and x.argument in MUTATORS}
    users = defaultdict(list)
    for step in steps:
        for operand in step.operands:
            users[operand].append(step)

    for step in steps:
        place = place_in(code, step.line)
        if (scope := _scope_of_load(step, scopes)) is not None:
            link, path = step, []
            while [user.name for user in users[link]] == ["LOAD_ATTR"]:
                (link,) = users[link]
                path.append(link.argument)
            is_assigned, is_mutated = step in assigned, step in mutated
            yield Reference(scope, step.argument, tuple(path), place, is_assigned, is_mutated)

        if step.name in _OBSTACLES:
            yield UntraceableStep(_OBSTACLES[step.name], place)
        elif step.name in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            step.name in ("STORE_DEREF", "DELETE_DEREF") and scopes.get(step.argument) == "free"
        ):
            yield UntraceableStep(f"it assigns to {step.argument}", place, rebinds=step.argument)
        elif step.name == "IS_OP" and not _is_safe_to_identify(step.operands[1]):
            yield UntraceableStep("it compares identities", place)
        elif step.name == "LOAD_ATTR" and (step.argument in ESCAPES or step.argument[:2] == "__"):
            yield UntraceableStep(f"it uses .{step.argument}", place)

    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            free = {name: scopes[name] for name in inner.co_freevars if name in scopes}
            yield from _read(inner, free)


def _scope_of_load(step: Expression, scopes: dict[str, Scope]) -> Scope | None:
    """The scope of the name that a step loads. `None` for a local variable, or another opcode."""
    if step.name == "LOAD_GLOBAL":
        return "global"
    return scopes.get(step.argument) if step.name in ("LOAD_FAST", "LOAD_DEREF") else None


def _is_safe_to_identify(operand: Expression) -> bool:
    """Whether `is` may be traced: against `None`, or in Python 3.14's own check for built-ins."""
    is_none = operand.name == "LOAD_CONST" and operand.argument is None
    return is_none or operand.name == "LOAD_COMMON_CONSTANT"
