"""Reads a function's bytecode for what it refers to, and for what a trace would not reproduce."""

import dis
import functools
import itertools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

from feedline.core.errors import is_own_file

MUTATORS = frozenset(
    {
        *("append", "appendleft", "extend", "extendleft", "insert", "add", "update", "setdefault"),
        *("pop", "popleft", "popitem", "remove", "discard", "clear", "reverse", "sort", "rotate"),
        *("fill", "put", "put_nowait"),
    }
)
"""The methods by which containers change."""

# Ways to an effect, or to a writable array, that pass by the read-only view of a captured one.
_ESCAPES = frozenset({"at", "base", "ctypes", "dump", "setflags", "tofile"})

_OBSTACLES = {
    "IMPORT_NAME": "it imports a module",
    "LOAD_BUILD_CLASS": "it defines a class",
    "PUSH_EXC_INFO": "it uses try or with",
    "STORE_ATTR": "it assigns to an attribute",
    "DELETE_ATTR": "it deletes an attribute",
    **dict.fromkeys(("MATCH_CLASS", "MATCH_MAPPING", "MATCH_SEQUENCE"), "it matches a pattern"),
}
_STORES = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR", "DELETE_ATTR"}
_FILLERS = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP"}
_SYNONYMS = {"LOAD_METHOD": "LOAD_ATTR", "LOAD_FAST_CHECK": "LOAD_FAST"}
_PAIRS = {
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
"""From Python 3.13, one instruction may move two variables."""
_ENDS_OF_EXPRESSIONS = ("RAISE_VARARGS", "RETURN", "STORE", "POP_TOP", "YIELD")
_STANDARD_LIBRARY = os.path.dirname(os.__file__)

Scope = Literal["global", "free", "parameter", "module"]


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
    called_bare: bool = False
    """Whether it is called without arguments."""

    def __str__(self) -> str:
        return ".".join((self.name, *self.attributes))


class Obstacle(NamedTuple):
    """Something that the code does and that a trace would not reproduce."""

    reason: str
    place: str
    rebinds: str | None = None
    """The variable outside the function that is assigned to, if that is the obstacle."""


class Scan(NamedTuple):
    references: tuple[Reference, ...]
    obstacles: tuple[Obstacle, ...]


def place_in(code: CodeType, line: int | None) -> str:
    file = code.co_filename.replace("\\", "/").rpartition("/")[2]
    return f"{file}:{line or code.co_firstlineno}"


def scan(code: CodeType) -> Scan:
    """Read `code`, and the code of the functions and comprehensions within it."""
    return _cached_scan(code, code.co_filename)  # Code objects compare equal across files.


def instructions(code: CodeType) -> list[dis.Instruction]:
    """Those that mean something, spelt alike on each version of Python. Each moves one name."""
    given = list(dis.get_instructions(code))
    claimed = {_start(x) for x in given if "LOAD" in x.opname and not _loads_attribute(x)}
    steps = []
    for index, step in enumerate(given):
        if step.opname in _PAIRS:
            (first, second), (one, other) = _PAIRS[step.opname], step.argval
            # Only the first has a position. The second starts where the step that uses it does,
            # unless that expression begins with another name.
            user = _user_of_top(given[index + 1 :]) if second == "LOAD_FAST" else None
            positions = dis.Positions(step.positions and step.positions.lineno)
            if user is not None and user.positions and _start(user) not in claimed:
                positions = user.positions
                claimed.add(_start(user))
            steps.append(step._replace(opname=first, argval=one))
            steps.append(step._replace(opname=second, argval=other, positions=positions))
        elif step.opname not in _FILLERS:
            steps.append(step._replace(opname=_SYNONYMS.get(step.opname, step.opname)))
    return steps


def leads_to_raise(frame: FrameType) -> bool:
    """Whether a frame of the user's stopped within a `raise`, or the message of an `assert`."""
    if is_own_file(frame.f_code.co_filename) or is_installed(frame.f_code):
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
    in_packages = "site-packages" in file or "dist-packages" in file
    return in_packages or file.startswith((_STANDARD_LIBRARY + os.sep, "<frozen "))


def _user_of_top(steps: list[dis.Instruction]) -> dis.Instruction | None:
    """The first of the steps that uses the value which is on top of the stack before them."""
    above = resume = 0
    for step in steps:
        if step.offset < resume:
            continue
        if not above and _loads_attribute(step):
            return step
        if jumps := step.opcode in dis.hasjrel:
            resume = step.argval  # Either way through an expression leaves the same stack.
        above += dis.stack_effect(step.opcode, step.arg, jump=jumps)
        if above <= 0 and not jumps:
            return step
    return None


def _steps_from(frame: FrameType) -> Iterator[dis.Instruction]:
    """The instruction that a frame is at, and those after it."""
    steps = list(dis.get_instructions(frame.f_code))
    return iter(steps[sum(step.offset <= frame.f_lasti for step in steps) - 1 :])


@functools.lru_cache(maxsize=1024)
def _cached_scan(code: CodeType, _: str) -> Scan:
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    scopes: dict[str, Scope] = dict.fromkeys(parameters, "parameter")
    scopes.update(dict.fromkeys(code.co_freevars, "free"))
    findings = list(_read(code, scopes, {}))
    return Scan(
        tuple(finding for finding in findings if isinstance(finding, Reference)),
        tuple(finding for finding in findings if isinstance(finding, Obstacle)),
    )


def _read(
    code: CodeType, scopes: dict[str, Scope], imports: dict[str, list[str]]
) -> Iterator[Reference | Obstacle]:
    steps = instructions(code)
    imports = imports | (own := dict(_imports(steps)))
    scopes = scopes | dict.fromkeys(own, "module")
    # An expression starts where its first name does, which ties `a[i].b = x` to `a`.
    assigned = {_start(step) for step in steps if step.opname in _STORES} - {None}
    mutated = {_start(s) for s in steps if _loads_attribute(s) and s.argval in MUTATORS} - {None}

    for index, step in enumerate(steps):
        place = place_in(code, step.positions.lineno if step.positions else None)
        if (scope := _scope_of_load(step, code, scopes)) is not None:
            chain = list(itertools.takewhile(_loads_attribute, steps[index + 1 :]))
            after = steps[index + 1 + len(chain)]
            root, *path = imports[step.argval] if scope == "module" else [step.argval]
            yield Reference(
                scope,
                root,
                (*path, *(link.argval for link in chain)),
                place,
                assigned_into=_start(step) in assigned,
                mutated=_start(step) in mutated,
                called_bare=after.opname == "CALL" and after.arg == 0,
            )

        if step.opname in _OBSTACLES:
            yield Obstacle(_OBSTACLES[step.opname], place)
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL") or (
            step.opname in ("STORE_DEREF", "DELETE_DEREF") and scopes.get(step.argval) == "free"
        ):
            yield Obstacle(f"it assigns to {step.argval}", place, rebinds=step.argval)
        elif step.opname == "IS_OP" and (steps[index - 1].argrepr != "None" or step.is_jump_target):
            yield Obstacle("it compares identities", place)
        elif _loads_attribute(step) and (step.argval in _ESCAPES or step.argval[:2] == "__"):
            yield Obstacle(f"it uses .{step.argval}", place)

    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            free = {name: scopes[name] for name in inner.co_freevars if name in scopes}
            yield from _read(inner, free, imports)


def _imports(steps: list[dis.Instruction]) -> Iterator[tuple[str, list[str]]]:
    """Each name that an absolute import binds, with the path of what it stands for."""
    base: list[str] = []
    path: list[str] = []
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, names = (x.argval for x in steps[index - 2 : index])
            base = path = [] if level else step.argval.split(".")[: None if names else 1]
        elif step.opname == "IMPORT_FROM" and base:
            path = [*(base if names else path), step.argval]
        elif step.opname.startswith("STORE") and path and "IMPORT" in steps[index - 1].opname:
            yield step.argval, path


def _scope_of_load(step: dis.Instruction, code: CodeType, scopes: dict[str, Scope]) -> Scope | None:
    """`None` if the step loads no name, or a local variable."""
    if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
        return "global"
    # From Python 3.13, `LOAD_FAST` also loads the cells for a closure, which reads none of them.
    if step.opname == "LOAD_FAST" and step.argval in code.co_cellvars + code.co_freevars:
        return None
    return scopes.get(step.argval) if step.opname in ("LOAD_FAST", "LOAD_DEREF") else None


def _loads_attribute(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_ATTR"


def _start(step: dis.Instruction) -> tuple[int | None, int] | None:
    where = step.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)
