"""Decides what a function may touch, and copies it so that it can touch nothing else.

One walk over everything that the function refers to does both. The copy sees stand-ins: read-only
views for arrays, copies for containers, and for modules and objects just the attributes that it
names. So a write that the bytecode does not show, say through an alias, can't escape a trace.
"""

from __future__ import annotations

import dataclasses
import functools
import re
import types
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import is_own_file
from feedline.data.column import borrow
from feedline.data.components import Wrapper
from feedline.data.spec import text_type
from feedline.engine.mode import recorder
from feedline.engine.seeds import Randomness
from feedline.tracing.captured_values import CapturedValues, copy_of, have_same_items, items_of
from feedline.tracing.inspection.attributes import (
    CONSTANTS,
    MISSING,
    Address,
    address_of,
    attribute,
    inherited,
    is_constant,
    is_plain_record,
    members_of,
    memory_of,
    value_in,
    variables_of,
)
from feedline.tracing.inspection.bytecode import Reference, is_installed, scan
from feedline.tracing.inspection.findings import Effect, Finding, most_severe
from feedline.tracing.inspection.hidden_state import is_written
from feedline.tracing.ir.program import UntraceableError
from feedline.tracing.rules import library
from feedline.tracing.rules.hooks import HOOKS
from feedline.tracing.rules.rewriting import HOOKS_NAME, rewritten
from feedline.tracing.tracers.arrays import CapturedArray
from feedline.tracing.tracers.heap import CONSTANT_CLASSES, CapturedObject
from feedline.tracing.tracers.lookups import SEALED, sealed

_MAX_CONTAINER = 10_000
"""A larger container is accepted only if it holds nothing but constants."""
_MAX_DEPTH = 40
_NAMED = (types.FunctionType, types.MethodType, types.BuiltinFunctionType, type, np.ufunc)
_GLOBALS = {HOOKS_NAME: HOOKS, "__builtins__": {"__import__": __import__}}
"""NumPy's methods import what they need through their caller's globals."""
_NO_STATE = (recorder, vars(Randomness)["create"].__func__)
"""These are never copied. They refer to graph mode and to the system's random numbers, which would
make a function look stateful, though within a pass they reach neither."""


class Sandbox:
    """Makes `function`, an isolated copy of the user's. Call it only if there is no `finding`.

    With `rewrite`, the function and its callees are recompiled by `rules.rewriting`.
    """

    def __init__(self, function: Callable[..., Any], *, rewrite: bool = False):
        self._rewrite = rewrite
        self.lacks_source = False
        self.reached: set[Address] = set()
        """The addresses of the variables, attributes, containers and arrays that were read."""
        self.snapshot = CapturedValues()
        """The values at those addresses when the copy was made."""
        self.arrays: list[Any] = []
        """The captured arrays, which the copy sees through read-only views."""
        self.watched_settings: list[Callable[[], bool]] = []
        """The `is_current` of each stand-in for a library's object."""
        self.finding: Finding | None = None
        """The first of the most severe reasons why the function is not pure."""
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._watched: list[tuple[Any, Reference]] = []
        self._depth = 0
        name = function.__name__ if type(function) in _NAMED else type(function).__name__
        self.function = self._freeze(function, [Reference("global", name, (), "")], 0)

    def written(self) -> Finding | None:
        """The captured container that a call of the copy has tried to change, if any."""
        for copy, reference in self._watched:
            # `list.append(captured, x)` passes by the stand-in's own methods.
            if copy.is_written or not have_same_items(copy, copy._original):
                return Finding.at(reference.place, Effect.WRITES, f"it changes {reference}")
        return None

    def _find(self, effect: Effect, reason: str, place: str) -> None:
        self.finding = most_severe(self.finding, Finding.at(place, effect, reason))

    def _freeze(self, value: Any, uses: Sequence[Reference], depth: int) -> Any:
        """The stand-in for `value`, which each of `uses` reaches after `depth` attributes."""
        for use in uses:
            if is_written(value, use):
                self._find(Effect.WRITES, f"it changes {use.name}", use.place)

        if type(value) not in SEALED and is_constant(value):
            return value
        # An object has one stand-in, since `==` and `in` may go by identity.
        if id(value) in self._copies:
            copy = self._copies[id(value)][1]
        elif (copy := library.stand_in(value)) is not None:
            self._copies[id(value)] = value, copy
            if hasattr(type(copy), "is_current"):  # It has copied settings of a library's object.
                self._read(copy.is_current)
                self.watched_settings.append(copy.is_current)
        else:
            self._depth += 1
            copy = self._copy(value, uses, depth) if self._depth < _MAX_DEPTH else MISSING
            self._depth -= 1
        if copy is MISSING:
            use = min(uses, key=lambda use: len(use.attributes))
            reason = f"it uses {use}"
            if type(value) in SEALED and len(value) > _MAX_CONTAINER:
                reason += f", which has over {_MAX_CONTAINER:,} items, not all numbers or text"
            self._find(Effect.UNKNOWN, reason, use.place)
        return copy

    def _copy(self, value: Any, uses: Sequence[Reference], depth: int) -> Any:
        """A new stand-in. `MISSING` if the value is not allowed, or `None` if a part is not."""
        kind = type(value)
        # A container's items have no names, so a finding about one names the container.
        whole = [Reference("global", str(uses[0]), (), uses[0].place)]
        inner = functools.partial(self._freeze, uses=whole, depth=0)

        if kind is types.FunctionType:
            return self._copy_function(value)
        if kind is types.MethodType and type(value.__func__) is types.FunctionType:
            is_ours = type(value.__self__) in CONSTANT_CLASSES
            return value if is_ours else self._copy_function(value.__func__, value)
        is_builtin_method = kind in (types.BuiltinMethodType, types.MethodWrapperType)
        if is_builtin_method and type(value.__self__) in (*SEALED, re.Pattern):
            return getattr(inner(value.__self__), value.__name__, MISSING)
        if issubclass(kind, Wrapper):
            return dataclasses.replace(value, func=inner(value.func))
        if kind in (np.ndarray, np.memmap):
            return self._remember(value, self._copy_array(value))
        if kind is functools.partial:
            return self._remember(value, self._copy_partial(value, inner))
        if kind in SEALED or (issubclass(kind, tuple) and self._admits_record(kind)):
            self._remember(value, MISSING)  # For a container that holds itself.
            return self._remember(value, self._copy_container(value, inner, uses[0]))

        named = [use for use in uses if len(use.attributes) > depth]
        if len(named) < len(uses) and self._admits_record(value):
            return value
        attributes = self._copy_attributes(value, named, depth)
        if len(named) == len(uses):
            return types.SimpleNamespace(**attributes)
        return self._copy_callable(value, attributes, inner)

    def _remember(self, value: Any, copy: Any) -> Any:
        self._copies[id(value)] = value, copy
        return copy

    def _read(self, read: Callable[..., Any], *arguments: Any) -> Any:
        self.snapshot.note_value(value := read(*arguments), read, *arguments)
        return value

    def _admits_record(self, cls: Any) -> bool:
        """Whether a class is a plain record. The copy gets the real class, so watch its members."""
        if not is_plain_record(cls):
            return False
        self.reached.update((id(base), ...) for base in cls.__mro__)
        for name, _ in members_of(cls):
            self._read(inherited, cls, name)
        return True

    def _copy_array(self, array: Any) -> Any:
        self.arrays.append(np.asarray(array))
        self.reached.add(memory_of(array))
        self.snapshot.note_array(array)
        has_objects = array.dtype.hasobject and text_type(array) is None
        return MISSING if has_objects else borrow(array).view(CapturedArray)

    def _copy_partial(self, partial: Any, freeze: Callable[[Any], Any]) -> Any:
        self.reached.add((id(partial.keywords), ...))
        self.snapshot.note_container(partial.keywords)
        function, arguments = freeze(partial.func), list(map(freeze, partial.args))
        keywords = {name: freeze(argument) for name, argument in partial.keywords.items()}
        return functools.partial(function, *arguments, **keywords) if callable(function) else None

    def _copy_callable(
        self, value: Any, attributes: dict[str, Any], freeze: Callable[[Any], Any]
    ) -> Any:
        """The stand-in for a whole object, which can only be called or tested for truth."""
        kind = type(value)
        call = self._read(inherited, kind, "__call__")
        if type(call) is not types.FunctionType or issubclass(kind, type):
            return MISSING
        if not callable(call := freeze(types.MethodType(call, value))):
            return None
        tests = [self._read(inherited, kind, name) for name in ("__bool__", "__len__")]
        return CapturedObject(kind, attributes, call, is_true=all(x is MISSING for x in tests))

    def _copy_container(self, value: Any, freeze: Callable[[Any], Any], use: Reference) -> Any:
        kind = type(value)
        self.reached.add((id(value), ...))
        self.snapshot.note_container(value)
        if variables_of(value):
            return MISSING
        if set(map(type, items_of(value))) <= CONSTANTS:
            copy = copy_of(value)
        elif len(value) > _MAX_CONTAINER:
            return MISSING
        elif issubclass(kind, tuple):
            copy = tuple.__new__(kind, map(freeze, value))
        else:
            try:
                copy = copy_of(value, freeze)
            except UntraceableError:  # A key is an object whose stand-in has no hash.
                return MISSING
        if kind in SEALED:
            stand_in = sealed(kind(copy) if kind is not type(copy) else copy)
            stand_in._original = copy
            self._watched.append((copy := stand_in, use))
        return copy

    def _copy_attributes(self, value: Any, uses: Sequence[Reference], depth: int) -> dict[str, Any]:
        groups = defaultdict(list)
        for use in uses:
            groups[use.attributes[depth]].append(use)
        owners = (value, *(value if issubclass(type(value), type) else type(value)).__mro__)
        self.reached.update(address_of(owner, name) for owner in owners for name in groups)
        return {
            name: self._freeze(self._read(attribute, value, name), group, depth + 1)
            for name, group in groups.items()
        }

    def _copy_function(self, function: Any, method: types.MethodType | None = None) -> Any:
        code = function.__code__
        if function in _NO_STATE or (is_installed(code) and not is_own_file(code.co_filename)):
            return MISSING
        key = function if method is None else method
        for original, known in self._copies.values():
            if type(original) is type(key) and original == key:
                return known

        # Made first and filled afterwards, since a function may refer to itself.
        names: dict[str, Any] = dict(_GLOBALS)
        cells = {name: types.CellType() for name in code.co_freevars}
        new_code = self._code_of(function)
        copy = types.FunctionType(new_code, names, function.__name__, None, tuple(cells.values()))
        owner = CapturedObject(type(method and method.__self__), {})
        result = copy if method is None else types.MethodType(copy, owner)
        self._copies[id(key)] = (key, result)

        references, obstacles = scan(code)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):
            self._read(getattr, function, name)
        self.snapshot.note_container(function.__kwdefaults__ or ())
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
                names[name] = self._freeze(self._read(captured_value, function, used[0]), used, 0)
            elif scope == "free":
                cell = function.__closure__[code.co_freevars.index(name)]
                self.reached.add(address_of(cell, "cell_contents"))
                cells[name].cell_contents = self._freeze(self._read(value_in, cell), used, 0)
        positional, defaults = code.co_varnames[: code.co_argcount], function.__defaults__ or ()
        with_defaults = positional[len(positional) - len(defaults) :]
        copy.__defaults__ = tuple(map(freeze_parameter, with_defaults, defaults))
        keywords = function.__kwdefaults__ or {}
        copy.__kwdefaults__ = {name: freeze_parameter(name, v) for name, v in keywords.items()}
        if method is not None:
            if not positional:
                return MISSING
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
        return self._copy_attributes(method.__self__, named, 0)


def captured_value(function: Any, reference: Reference) -> Any:
    """What a global or free name of `function` is bound to now."""
    if reference.scope == "global":
        builtin = function.__builtins__.get(reference.name, MISSING)
        return function.__globals__.get(reference.name, builtin)
    return value_in(function.__closure__[function.__code__.co_freevars.index(reference.name)])


def _with_sealed_sets(code: types.CodeType) -> types.CodeType:
    """The code, with a stand-in for each set among its constants, as in `x in {1, 2}`."""
    changes = {types.CodeType: _with_sealed_sets, frozenset: sealed}
    constants = (changes[type(x)](x) if type(x) in changes else x for x in code.co_consts)
    return code.replace(co_consts=tuple(constants))
