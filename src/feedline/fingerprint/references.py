"""Reads from bytecode how a function uses the variables outside it.

An instruction that is not recognised cuts a chain of attributes short, so the whole variable
counts. That keeps a key sound on a Python whose bytecode is not known.
"""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Literal, NamedTuple

from feedline.tracing.inspection.bytecode import MUTATORS

_FILLERS = ("EXTENDED_ARG", "NOP", "NOT_TAKEN", "PRECALL", "PUSH_NULL")
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_TARGETS = ("STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR")
_REBINDINGS = ("STORE_GLOBAL", "STORE_DEREF")
_NO_READS = ("MAKE_CELL", "LOAD_CLOSURE", "STORE_FAST", "STORE_FAST_STORE_FAST", "STORE_DEREF")

Point = tuple[int, int]
"""A line and a column."""


class Import(NamedTuple):
    """An import statement inside a function, for one of the names that it binds."""

    module: str
    level: int
    names: tuple[str, ...] | None
    path: tuple[str, ...] = ()
    """The attributes that lead from what `__import__` returns to the value of the name."""


Scope = Literal["global", "free", "self"] | Import


class Use(NamedTuple):
    """A variable, and the attributes that are looked up on it at once, as in `args.model.size`."""

    scope: Scope
    name: str
    attributes: tuple[str, ...] = ()
    action: Literal["read", "index", "enter", "assign", "rebind", "set_attribute"] = "read"
    """In order: any read, `x[i]`, `with x`, `x[i] += 1`, `x += 1` and `x.n += 1`."""
    argument: str | Use | None = None
    """The literal or variable that is its index or first argument, or is looked for in it."""

    def __str__(self) -> str:
        return ".".join((self.name, *self.attributes))


class References(NamedTuple):
    uses: tuple[Use, ...]
    written: frozenset[str]
    """The names of the variables and attributes that the code assigns to or changes in place."""


@functools.lru_cache(maxsize=1024)
def references_of(code: CodeType, is_method: bool) -> References:
    """What `code` and the code nested in it use. A method's first parameter is included."""
    scopes: dict[str, list[Scope]] = {name: ["free"] for name in code.co_freevars}
    uses, written = [], set[str]()
    if is_method and code.co_argcount:
        scopes[code.co_varnames[0]] = ["self"]
    if is_method and (not code.co_argcount or "__class__" in code.co_freevars):
        uses.append(Use("self", "self"))  # It is in `*args`, or `super()` takes it from the frame.
    uses += _BytecodeReader(code, scopes).uses(written)
    return References(tuple(dict.fromkeys(uses)), frozenset(written))


class _BytecodeReader:
    def __init__(self, code: CodeType, scopes: Mapping[str, list[Scope]]):
        self._code = code
        self._steps = [x for x in dis.get_instructions(code) if x.opname not in _FILLERS]
        self._scopes = {name: list(found) for name, found in scopes.items()}
        for name, statement in self._imports():
            self._scopes.setdefault(name, []).append(statement)
        # An expression starts where its first name does, which ties `a[i].b = x` to `a`.
        self._assigned = {_start(x) for x in self._steps if x.opname in _TARGETS} - {None}
        self._indexed = {_start(x) for x in self._steps if _is_index(x)} - {None}
        self._mutated = {
            _start(x) for x in self._steps if x.opname in _ATTRIBUTE_LOADS and x.argval in MUTATORS
        } - {None}
        self._rebound = {(x.argval, _start(x)) for x in self._steps if x.opname in _REBINDINGS}

    def uses(self, written: set[str]) -> Iterator[Use]:
        """Yield each use of an outer variable, and add the names that are changed to `written`."""
        for index, step in enumerate(self._steps):
            if step.opname in (*_REBINDINGS, "STORE_ATTR"):
                written.add(step.argval)
            names = self._names_read_by(step)
            if names and (_start(step) in self._assigned or _start(step) in self._mutated):
                written.update(names, self._attributes_after(index))
            for name in names:
                for scope in self._scopes_of(step, name):
                    yield self._use(index, scope, name) if name == names[-1] else Use(scope, name)
        # An import counts even if its name is unused, since it may run the user's code.
        yield from (Use(x, "", ("__name__",)) for _, x in self._imports())
        for inner in self._code.co_consts:
            if isinstance(inner, CodeType):
                scopes = {k: v for k, v in self._scopes.items() if k in inner.co_freevars}
                yield from _BytecodeReader(inner, scopes).uses(written)

    def _names_read_by(self, step: dis.Instruction) -> tuple[str, ...]:
        if _loads_global(step):
            return (step.argval,)
        if step.opcode not in (*dis.haslocal, *dis.hasfree) or step.opname in _NO_READS:
            return ()
        # From Python 3.13, one instruction may move two variables, or the cell for a closure.
        names = step.argval if isinstance(step.argval, tuple) else (step.argval,)
        names = names[step.opname.startswith("STORE") :]
        cells = self._code.co_cellvars + self._code.co_freevars if "FAST" in step.opname else ()
        return tuple(name for name in names if name not in cells)

    def _scopes_of(self, step: dis.Instruction, name: str) -> list[Scope]:
        return ["global"] if _loads_global(step) else self._scopes.get(name, [])

    def _attributes_after(self, index: int) -> tuple[str, ...]:
        following = self._steps[index + 1 :]
        loads = itertools.takewhile(lambda step: step.opname in _ATTRIBUTE_LOADS, following)
        return tuple(step.argval for step in loads)

    def _use(self, index: int, scope: Scope, name: str) -> Use:
        step, attributes = self._steps[index], self._attributes_after(index)
        end = index + 1 + len(attributes)
        use, following = Use(scope, name, attributes), [x.opname for x in self._steps[end:][:2]]
        if following[0] == "BEFORE_WITH" or following == ["COPY", "LOAD_SPECIAL"]:
            return use._replace(action="enter")
        if following[0] == "STORE_ATTR":
            return use._replace(action="set_attribute", argument=self._steps[end].argval)
        if isinstance(step.argval, tuple) or (start := _start(step)) is None:
            return use  # Its place in the source is not known.
        if start in self._assigned and following == ["COPY", "LOAD_ATTR"]:
            return use._replace(action="set_attribute", argument=self._steps[end + 1].argval)
        if start in self._assigned:
            return use._replace(action="assign")
        if (name, start) in self._rebound:
            return use._replace(action="rebind")
        action: Literal["index", "read"] = "index" if start in self._indexed else "read"
        argument = self._operand(index - 1 if following[0] == "CONTAINS_OP" else end, start)
        return use._replace(action=action, argument=argument)

    def _operand(self, index: int, user: Point) -> str | Use | None:
        """The literal or variable at `index`, unless it is only a part of an expression."""
        step, attributes = self._steps[index], self._attributes_after(index)
        own = self._steps[index : index + 1 + len(attributes)]
        start, end = _start(step), _end(own[-1])
        if start is None or end is None or step.is_jump_target:
            return None
        for other in self._steps:
            first, last = _start(other), _end(other)
            is_around = first and last and first <= start and end <= last and other not in own
            if is_around and first and (user < first if user < start else last and last <= user):
                return None
        if step.opname == "LOAD_CONST":
            return step.argval if isinstance(step.argval, str) and not attributes else None
        names = self._names_read_by(step)
        scopes = self._scopes_of(step, names[0]) if len(names) == 1 else []
        return Use(scopes[0], names[0], attributes) if len(scopes) == 1 else None

    def _imports(self) -> Iterator[tuple[str, Import]]:
        statement = bound = None
        for index, step in enumerate(self._steps):
            if step.opname == "IMPORT_NAME":
                level, names = (x.argval for x in self._steps[index - 2 : index])
                statement = bound = Import(step.argval, level, names)
            elif step.opname == "IMPORT_FROM" and statement:
                # `import a.b.c as d` goes down one level at a time.
                above = bound.path if bound and statement.names is None else ()
                bound = statement._replace(path=(*above, step.argval))
            elif step.opname.startswith("STORE") and bound:
                yield step.argval[0] if isinstance(step.argval, tuple) else step.argval, bound
                bound = None


def _loads_global(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_NAME" or (step.opname[:4] == "LOAD" and "GLOBAL" in step.opname)


def _is_index(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _start(step: dis.Instruction) -> Point | None:
    line, _, column, _ = step.positions or dis.Positions()
    return None if line is None or column is None else (line, column)


def _end(step: dis.Instruction) -> Point | None:
    _, line, _, column = step.positions or dis.Positions()
    return None if line is None or column is None else (line, column)
