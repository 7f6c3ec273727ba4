"""Decides what a function may touch, and copies it so that it can touch nothing else.

One walk over everything that the function refers to does both. The copy sees stand-ins: read-only
views for arrays, copies for containers, and for modules and objects just the attributes that it
names. So a write that the bytecode does not show, say through an alias, can't escape a trace.
"""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
import inspect
import operator
import re
import types
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.core.column import borrow
from feedline.core.components import Wrapper
from feedline.core.errors import is_own_file
from feedline.core.mode import recorder
from feedline.core.seeds import Randomness
from feedline.core.spec import text_type
from feedline.tracing import library
from feedline.tracing.bytecode import Reference, is_installed, scan
from feedline.tracing.heap import CONSTANT_CLASSES
from feedline.tracing.hidden_state import is_hidden_source, is_written, module_with_sources
from feedline.tracing.lookups import SEALED, sealed
from feedline.tracing.rewriting import HOOKS, HOOKS_NAME, rewritten
from feedline.tracing.tracer import CapturedArray

_CONSTANTS = {
    *(bool, int, float, complex, str, bytes, range, slice, type(None), type(...)),
    *(set(np.sctypeDict.values()) - {np.void, np.object_}),
}
_FIXED = _CONSTANTS - {slice} | {types.CodeType, types.FunctionType, types.ModuleType}
"""What matters of a function or a module is reached too, and so is compared on its own."""
_MAX_CONTAINER = 10_000
"""A larger container is looked into only as far as to see whether it holds just constants."""
_MAX_DEPTH = 40
_MISSING = object()
_GLOBALS = {HOOKS_NAME: HOOKS, "__builtins__": {"__import__": __import__}}
"""NumPy's methods import what they need by way of their caller's globals."""
_NO_STATE = (recorder, vars(Randomness)["create"].__func__)
"""Within a pass, these reach neither graph mode nor the system's random numbers."""

Address = tuple[int, Any]


class Effect(enum.IntEnum):
    """What a function does beyond computing its result, from mild to grave."""

    UNKNOWN = 0
    WRITES = 1
    DRAWS = 2


class Finding(NamedTuple):
    """Why a function is not pure."""

    effect: Effect
    reason: str
    is_copied: bool = False
    """Whether what it draws from is an object, of which each worker would get a copy."""


class Sandbox:
    """`function` is the copy. It may be called only if there is no `finding`.

    With `rewrite`, it and the functions that it calls are compiled anew, as `rewriting` has it.
    """

    def __init__(self, function: Callable[..., Any], *, rewrite: bool = False):
        self._rewrite = rewrite
        self.lacks_source = False
        self.reached: set[Address] = set()
        """The variables and attributes that it read. A whole container has `...` for its key."""
        self.arrays: list[Any] = []
        """The arrays that it reached, which the copy sees through read-only views."""
        self._ingredients: list[Any] = []
        """Every object that it reached, in order."""
        self.finding: Finding | None = None
        """The first of the gravest."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._watched: list[tuple[Any, Reference]] = []
        self._depth = 0
        name = getattr(function, "__name__", type(function).__name__)
        self.function = self._freeze(function, [Reference("global", name, (), "")], 0)

    def written(self) -> Finding | None:
        """The captured container that a call of the copy has tried to change, if any."""
        for copy, reference in self._watched:
            if copy.is_written:
                return Finding(Effect.WRITES, _at(f"it changes {reference}", reference.place))
        return None

    @property
    def is_fixed(self) -> bool:
        """Whether none of the objects that it reached can change."""
        return all(type(x) in _FIXED or _is_library(x) for x in self._ingredients)

    def acts_as(self, other: Sandbox) -> bool:
        """Whether the two reached the very same objects, none of which can have changed."""
        ours, theirs = self._ingredients, other._ingredients
        return len(ours) == len(theirs) and all(map(operator.is_, ours, theirs)) and self.is_fixed

    def _find(self, effect: Effect, reason: str, place: str, is_copied: bool = False) -> None:
        if self.finding is None or effect > self.finding.effect:
            self.finding = Finding(effect, _at(reason, place), is_copied)

    def _freeze(self, value: Any, uses: Sequence[Reference], depth: int) -> Any:
        """The stand-in for `value`, which each of `uses` reaches after `depth` attributes."""
        self._ingredients.append(value)
        if type(value) is types.FunctionType:
            self._ingredients.append(value.__code__)
        for use in uses:
            if is_hidden_source(value, use, use.attributes[depth:]):
                self._find(Effect.DRAWS, f"it draws from {use}", use.place, not callable(value))
                return None
            if is_written(value, use):
                self._find(Effect.WRITES, f"it changes {use.name}", use.place)

        if type(value) in _CONSTANTS or isinstance(value, np.dtype) or is_plain_record(value):
            return value
        if (allowed := library.stand_in(value)) is not None:
            return allowed
        if id(value) in self._copies:
            return self._copies[id(value)][1]

        self._depth += 1
        try:
            copy = self._copy(value, uses, depth) if self._depth < _MAX_DEPTH else _MISSING
        finally:
            self._depth -= 1
        if copy is _MISSING:
            use = min(uses, key=lambda use: len(use.attributes))
            self._find(Effect.UNKNOWN, f"it uses {use}", use.place)
        return copy

    def _copy(self, value: Any, uses: Sequence[Reference], depth: int) -> Any:
        """`_MISSING` if the value is not allowed. `None` if a part of it has a finding already."""
        kind = type(value)
        # What a container holds is reached by no name of its own.
        whole = [Reference("global", str(uses[0]), (), uses[0].place)]
        inner = functools.partial(self._freeze, uses=whole, depth=0)

        if kind in (np.ndarray, np.memmap):
            self.arrays.append(np.asarray(value))
            has_objects = value.dtype.hasobject and text_type(value) is None
            return _MISSING if has_objects else borrow(value).view(CapturedArray)
        if kind in SEALED or (isinstance(value, tuple) and is_plain_record(kind)):
            return self._copy_container(value, inner, uses[0])
        if kind is types.MethodType and library.stand_in(value.__self__) is value.__self__:
            return value
        if kind in (types.BuiltinMethodType, types.MethodWrapperType) and (
            type(value.__self__) in (*SEALED, re.Pattern)
        ):
            return getattr(inner(value.__self__), value.__name__, _MISSING)
        if kind is types.FunctionType:
            return self._copy_function(value)
        if kind is types.MethodType and isinstance(value.__func__, types.FunctionType):
            return self._copy_function(value.__func__, value)
        if isinstance(value, Wrapper):
            return dataclasses.replace(value, func=inner(value.func))
        if kind is functools.partial:
            function, arguments = inner(value.func), list(map(inner, value.args))
            keywords = {name: inner(argument) for name, argument in value.keywords.items()}
            if not callable(function):
                return None
            return functools.partial(function, *arguments, **keywords)
        named = [use for use in uses if len(use.attributes) > depth]
        attributes = self._copy_attributes(value, named, depth)
        if len(named) == len(uses):
            return attributes
        call = _attribute(value, "__call__")
        if not isinstance(call, types.MethodType) or isinstance(value, type):
            return _MISSING
        if not callable(call := inner(call)):
            return None
        copy = functools.partial(call)
        vars(copy).update(vars(attributes))
        return copy

    def _copy_container(self, value: Any, freeze: Callable[[Any], Any], use: Reference) -> Any:
        kind = type(value)
        self.reached.add((id(value), ...))
        if set(map(type, _contents(value))) <= _CONSTANTS:
            copy = value
        elif len(value) > _MAX_CONTAINER:
            return _MISSING
        elif isinstance(value, dict):
            copy = kind((freeze(key), freeze(item)) for key, item in value.items())
        elif isinstance(value, tuple):
            copy = tuple.__new__(kind, map(freeze, value))
        else:
            copy = kind(map(freeze, value))
        if kind in SEALED:
            self._watched.append((copy := sealed(copy), use))
        self._copies[id(value)] = (value, copy)
        return copy

    def _copy_attributes(self, value: Any, uses: Sequence[Reference], depth: int) -> Any:
        groups = defaultdict(list)
        for use in uses:
            groups[use.attributes[depth]].append(use)
        owners = (value, *(value if isinstance(value, type) else type(value)).__mro__)
        self.reached.update(address_of(owner, name) for owner in owners for name in groups)
        found = {n: self._freeze(_attribute(value, n), g, depth + 1) for n, g in groups.items()}
        return types.SimpleNamespace(**found)

    def _copy_function(self, function: Any, method: types.MethodType | None = None) -> Any:
        code = function.__code__
        if function in _NO_STATE or (is_installed(code) and not is_own_file(code.co_filename)):
            return _MISSING
        key = function if method is None else method
        for original, known in self._copies.values():
            if type(original) is type(key) and original == key:
                return known

        # Made first and filled afterwards, since a function may refer to itself.
        names: dict[str, Any] = dict(_GLOBALS)
        cells = {name: types.CellType() for name in code.co_freevars}
        new_code = self._code_of(function)
        copy = types.FunctionType(new_code, names, function.__name__, None, tuple(cells.values()))
        owner = types.SimpleNamespace()
        result = copy if method is None else types.MethodType(copy, owner)
        self._copies[id(key)] = (key, result)

        references, obstacles = scan(code)
        for obstacle in obstacles:
            effect = Effect.WRITES if obstacle.rebinds else Effect.UNKNOWN
            self._find(effect, obstacle.reason, obstacle.place)
        uses = defaultdict(list)
        for reference in references:
            uses[reference.scope, reference.name].append(reference)

        def freeze_parameter(name: str, value: Any) -> Any:
            used = uses.get(("parameter", name))
            return self._freeze(value, used, 0) if used else None

        for (scope, name), used in uses.items():
            if scope == "global":
                self.reached.add((id(function.__globals__), name))
                names[name] = self._freeze(captured_value(function, used[0]), used, 0)
            elif scope == "free":
                cell = function.__closure__[code.co_freevars.index(name)]
                self.reached.add(address_of(cell, "cell_contents"))
                cells[name].cell_contents = self._freeze(captured_value(function, used[0]), used, 0)
            elif scope == "module" and (module := module_with_sources(name)) is not None:
                self._freeze(module, used, 0)  # For its findings. An import is never traced.
        positional, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        with_defaults = positional[len(positional) - len(defaults) :]
        copy.__defaults__ = tuple(map(freeze_parameter, with_defaults, defaults))
        keywords = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: freeze_parameter(name, v) for name, v in keywords.items()}
        if method is not None:
            if not positional:
                return _MISSING
            vars(owner).update(self._copy_self(method, uses["parameter", positional[0]]))
        return result

    def _code_of(self, function: Any) -> types.CodeType:
        code: types.CodeType = function.__code__
        if is_own_file(code.co_filename):
            return code
        new = rewritten(function) if self._rewrite else code
        self.lacks_source |= new is None
        return _with_sealed_sets(new or code)

    def _copy_self(self, method: types.MethodType, uses: Sequence[Reference]) -> dict[str, Any]:
        """The attributes that a method reads of its own object."""
        for use in uses:
            if use.assigned_into:
                self._find(Effect.WRITES, f"it changes {use}", use.place)
            elif not use.attributes:
                self._find(Effect.UNKNOWN, f"it hands {use} on", use.place)
        named = [use for use in uses if use.attributes]
        return dict(vars(self._copy_attributes(method.__self__, named, 0)))


def _is_library(value: Any) -> bool:
    return type(value) not in CONSTANT_CLASSES and library.stand_in(value) is not None


def captured_value(function: Any, reference: Reference) -> Any:
    """What a global or free name of `function` is bound to now."""
    if reference.scope == "global":
        builtin = function.__builtins__.get(reference.name, _MISSING)
        return function.__globals__.get(reference.name, builtin)
    cell = function.__closure__[function.__code__.co_freevars.index(reference.name)]
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def address_of(owner: Any, attribute: str) -> Address:
    """Where an attribute is kept. In a dict, as a module's globals are, it is that dict's item."""
    with contextlib.suppress(AttributeError):
        variables = object.__getattribute__(owner, "__dict__")
        if type(variables) is dict and not isinstance(owner, type):
            return id(variables), attribute
    return id(owner), attribute


def is_bound(value: Any) -> bool:
    """Whether `captured_value` found a value."""
    return value is not _MISSING


def is_plain_record(cls: Any) -> bool:
    """Whether `cls` is a named tuple or dataclass that holds no code of the user's."""
    if not isinstance(cls, type):
        return False
    if dataclasses.is_dataclass(cls):
        if any(f.default_factory is not dataclasses.MISSING for f in dataclasses.fields(cls)):
            return False
    elif not (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        return False
    for base in cls.__mro__[:-1]:
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            if isinstance(member, property | functools.cached_property):
                return False
            if isinstance(member, types.FunctionType) and not name.startswith("__annotate"):
                code = member.__code__
                generated = code.co_qualname.startswith(("__create_fn__", "<lambda>"))
                if not (is_installed(code) or (generated and code.co_filename == "<string>")):
                    return False
    return True


def _attribute(owner: Any, name: str) -> Any:
    """An attribute, if getting it runs none of the user's code."""
    if isinstance(owner, types.ModuleType | type):
        return getattr(owner, name, _MISSING)
    found = inspect.getattr_static(owner, name, _MISSING)
    safe = (types.FunctionType, types.MemberDescriptorType, staticmethod, classmethod)
    if isinstance(type(owner).__getattribute__, types.FunctionType):
        return _MISSING
    return getattr(owner, name, _MISSING) if isinstance(found, safe) else found


def _with_sealed_sets(code: types.CodeType) -> types.CodeType:
    """Python keeps the set of `x in {1, 2}` among the code's constants."""
    changes = {types.CodeType: _with_sealed_sets, frozenset: sealed}
    constants = (changes[type(x)](x) if type(x) in changes else x for x in code.co_consts)
    return code.replace(co_consts=tuple(constants))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _at(reason: str, place: str) -> str:
    return f"{reason} ({place})" if place else reason
