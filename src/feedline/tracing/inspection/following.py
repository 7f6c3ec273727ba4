"""An abstract interpreter, which follows a call through its code without running it.

Each expression gets a list of candidates: the existing objects that it may evaluate to. That finds
what a function reaches through aliases, arguments, containers, properties and methods. This module
has Python's semantics, and `effects` decides what counts as an effect.
"""

import collections
import contextlib
import functools
import importlib
import inspect
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.tracing.inspection.attributes import (
    MISSING,
    Address,
    address_of,
    attribute,
    inherited,
    locate,
    value_in,
    variables_of,
)
from feedline.tracing.inspection.call_frames import (
    UNKNOWN,
    Arguments,
    Candidates,
    Closure,
    Frame,
    Instance,
    NewObject,
    Option,
    derived,
    distinct,
)
from feedline.tracing.inspection.expressions import ADDING, Expression
from feedline.tracing.inspection.hidden_state import contents_of

_MAX_CALLS_OF_CODE = 64
_LIGHT_MODULES = {"datetime", "numpy", "os", "random", "secrets", "time", "uuid"}
"""These are imported for the analysis. Any other module is inspected only if already loaded."""
_YIELDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_SYMBOLS = "+ - * / // % ** @ & | ^ << >>".split()
_METHOD_NAMES = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
_OPERATORS = dict(zip(_SYMBOLS, _METHOD_NAMES, strict=True))
_SPECIAL_METHODS = {
    **dict.fromkeys(("BEFORE_WITH", "LOAD_SPECIAL"), ("__enter__", "__exit__")),
    "COMPARE_OP": ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"),
    "CONTAINS_OP": ("__contains__",),
}
_ITERATING = ("GET_ITER", "GET_YIELD_FROM_ITER", "UNPACK_SEQUENCE", "UNPACK_EX")


class AbstractInterpreter(ABC):
    """Interprets a call, and tells a subclass of each call, access, write and escape."""

    def __init__(self) -> None:
        self.frames: list[Frame] = []
        self.step: Expression | None = None
        """The expression that is being followed, in the last of `frames`."""
        self.is_certain = True
        """Whether that expression is evaluated in every call."""
        self._assigned: dict[Address, Candidates] = {}
        self._results: dict[Any, Candidates] = {}
        self._calls: collections.Counter[types.CodeType] = collections.Counter()
        self._kept: list[Any] = []  # Keeps objects alive, so that no `id` in a key is reused.

    @abstractmethod
    def call_other(self, callee: Option, arguments: Arguments) -> Candidates | None:
        """The results of a call, or `None` to have the callee's own code followed."""

    @abstractmethod
    def escape(self, options: Iterable[Option]) -> None:
        """Called when objects are passed to code that is not followed, which may do anything."""

    @abstractmethod
    def touch(self, owner: Option, method: str) -> Candidates | None:
        """Called when an attribute is read, or the items if `method` is empty. May give results."""

    @abstractmethod
    def change(self, target: Option, key: Any, *, is_assigned: bool = True) -> None:
        """Called when an attribute or variable is written, or any part of an object for `...`."""

    def call(self, callees: Candidates, arguments: Arguments) -> Candidates:
        return distinct(result for callee in callees for result in self._call(callee, arguments))

    def call_special(
        self, owner: Option, *names: str, given: Candidates | None = None
    ) -> Candidates:
        """Call the object's special methods of these names, where they are written in Python."""
        found = (inherited(class_of(owner.value), name) for name in names)
        methods = [Option(x) for x in found if type(x) is types.FunctionType]
        return self.call(methods, Arguments([[owner]], {}, given or [UNKNOWN])) if methods else []

    def attribute(self, owner: Option, name: str) -> Candidates:
        if (known := self.touch(owner, name)) is not None:
            return known
        value, label = owner.value, f"{owner.label}.{name}"
        address = address_of(value, name)
        found = self._assigned.get(address, [UNKNOWN])
        if any(option is UNKNOWN for option in found):
            found = [x for x in found if x is not UNKNOWN] + self._stored_attribute(owner, name)
        origins = owner.origins | {address}
        exact = owner.is_exact
        return [Option(x.value, label, x.origins | origins, x.is_exact & exact) for x in found]

    def items(self, owner: Option, key: Candidates | None = None) -> Candidates:
        """What indexing an object gives, or without a `key` what iterating over it does."""
        value, label, origins, is_exact = owner
        if type(value) is Arguments:
            return derived(value)
        if key is None:
            self.touch(owner, "")
            iterators = self.call_special(owner, "__iter__")
            found = self.call_special(owner, "__next__")
            found += [x for each in iterators for x in self.call_special(each, "__next__")]
            found += iterators or self.call_special(owner, "__getitem__")
        else:
            found = self.call_special(owner, "__getitem__", "__missing__", given=key)
            if issubclass(type(value), collections.defaultdict):
                self.change(owner, ..., is_assigned=False)
                found += self.call([Option(value.default_factory, label)], Arguments())
        if is_exact and type(value) is dict and key and len(key) == 1:
            with contextlib.suppress(KeyError):
                if type(name := key[0].value) in (str, int) and not key[0].origins:
                    return [Option(value[name], label, origins | {(id(value), ...)})]
        held = [Option(item, label, origins | {(id(value), ...)}) for item in contents_of(value)]
        is_whole = not is_exact or issubclass(type(value), np.ndarray)
        return derived([*found, *held, owner if is_whole else owner._replace(value=MISSING)])

    def assign(self, address: Address, options: Candidates) -> None:
        """Record a store. `UNKNOWN` among an address's candidates stands for its earlier value."""
        before = [] if self.is_certain else self._assigned.get(address, [UNKNOWN])
        self._assigned[address] = [*before, *(option._replace() for option in options)]

    def _call(self, callee: Option, arguments: Arguments) -> Candidates:
        value, kind = callee.value, type(callee.value)
        if kind is Closure:
            names = value.code.co_varnames
            frame = Frame(value.code, value.outer.function, value.outer)
            return self._enter(frame, value, arguments, dict.fromkeys(names, value.defaults))
        if issubclass(kind, functools.partial):
            bound = [[Option(x, callee.label)] for x in value.args]
            keywords = {name: [Option(x, name)] for name, x in value.keywords.items()}
            given = Arguments(arguments.positional, keywords | arguments.keywords, arguments.others)
            return self._call(callee._replace(value=value.func), given.after(*bound))
        if (results := self.call_other(callee, arguments)) is not None:
            return results
        if kind is types.MethodType:
            owner = callee._replace(value=value.__self__, label=callee.label.rpartition(".")[0])
            owner = owner._replace(label=owner.label or "self")
            return self._call(callee._replace(value=value.__func__), arguments.after([owner]))
        if kind is types.FunctionType:
            return self._enter(Frame(value.__code__, value), value, arguments, _defaults_of(value))
        if issubclass(kind, type):
            self._kept.append(made := Option(Instance(value), callee.label))
            if type(initializer := inherited(value, "__init__")) is types.FunctionType:
                self._call(Option(initializer), arguments.after([made]))
            return [made, *derived(arguments)[1:]]
        method = inherited(class_of(value), "__call__")
        method = types.MethodType(method, value) if type(method) is types.FunctionType else MISSING
        return self._call(callee._replace(value=method, label=f"{callee.label}."), arguments)

    def _enter(
        self, frame: Frame, function: Any, arguments: Arguments, defaults: dict[str, Candidates]
    ) -> Candidates:
        given = frame.bind(arguments, defaults)
        key = id(function), *(tuple((id(x.value), x.origins) for x in each) for each in given)
        if key in self._results:
            return self._results[key]
        self._results[key] = derived(arguments)
        self._kept.append((function, given))
        self._calls[frame.code] += 1
        is_recursive = sum(outer.code is frame.code for outer in self.frames) > 2
        if is_recursive or self._calls[frame.code] > _MAX_CALLS_OF_CODE:
            self.escape(arguments)
            return self._results[key]

        step, is_certain = self.step, self.is_certain
        self.frames.append(frame)
        for self.step in frame.steps:
            answers = list(map(frame.passes, self.step.guards))
            if False not in answers:
                self.is_certain = is_certain and all(answers)
                frame.values[self.step] = self._evaluate(frame, self.step)
        self.frames.pop()
        self.step, self.is_certain = step, is_certain
        collect = derived if frame.code.co_flags & _YIELDING else distinct
        self._results[key] = collect(frame.results)
        return self._results[key]

    def _evaluate(self, frame: Frame, step: Expression) -> Candidates:
        operands = [frame.values.get(operand, []) for operand in step.operands]
        name, argument = step.name, step.argument
        first, every = operands[0] if operands else [], [x for each in operands for x in each]
        match name:
            case "LOAD_CONST":
                return [Option(argument)]
            case "LOAD_FAST":
                return frame.load(step)
            case "STORE_FAST":
                frame.store(step, first)
            case "LOAD_DEREF" | "STORE_DEREF" | "LOAD_GLOBAL" | "STORE_GLOBAL":
                return self._variable(frame, step, first)
            case "LOAD_ATTR" | "IMPORT_FROM":
                return distinct(x for owner in first for x in self.attribute(owner, argument))
            case "LOAD_SUPER_ATTR":
                return _of_super(operands[1], operands[2], argument)
            case "STORE_ATTR" | "DELETE_ATTR":
                for owner in operands[-1]:
                    self.change(owner, argument)
                    self.assign(address_of(owner.value, argument), first)
            case "STORE_SUBSCR" | "DELETE_SUBSCR":
                for owner in operands[name == "STORE_SUBSCR"]:
                    self.change(owner, ...)
                    self.call_special(owner, "__setitem__", given=first)
                if name == "STORE_SUBSCR":
                    self.escape(first)
            case "BINARY_SUBSCR":
                key = operands[1] if len(operands) == 2 else [UNKNOWN]
                return distinct(x for owner in first for x in self.items(owner, key))
            case "BINARY_OP":
                return self._operate(argument, first, every)
            case "CALL":
                count = len(operands) - len(argument)
                keywords = dict(zip(argument, operands[count:], strict=True))
                return self.call(first or [UNKNOWN], Arguments(operands[1:count], keywords))
            case "CALL_FUNCTION_EX":
                return self.call(first or [UNKNOWN], _spread(*operands[1:]))
            case "MAKE_FUNCTION":
                return [Option(Closure(step.operands[-1].argument, frame, derived(every[:-1])))]
            case "SET_FUNCTION_ATTRIBUTE":
                for closure in operands[1]:
                    closure.value.defaults += derived(first)
                return operands[1]
            case "STORE_NAME":  # A member of a class that the function defines.
                self.escape(first)
            case "IMPORT_NAME":
                level, members = (operand.argument for operand in step.operands)
                return imported(argument, level, members, frame.function)
            case "RETURN_CONST":
                frame.results.append(Option(argument))
            case "RETURN_VALUE" | "YIELD_VALUE":
                frame.results += first
            case "BRANCH":
                is_set = any((step.operands[0], x) in step.guards for x in ("TRUE", "NOT_NONE"))
                return [x for x in first if x.value is not None or not is_set]
            case "IS_OP":
                return [x._replace(value=MISSING) for x in every]
            case "EITHER" | "FOR_ITER":
                return distinct(every)
            case _ if name in _ITERATING:
                return derived(x for owner in first for x in self.items(owner))
            case _ if name in ADDING:
                is_spread = name in ("LIST_EXTEND", "SET_UPDATE")
                added = [x for owner in operands[1] for x in self.items(owner)] if is_spread else []
                frame.values[step.operands[0]] = derived([*every, *added])
            case _:
                for option in every if name in _SPECIAL_METHODS else ():
                    self.call_special(option, *_SPECIAL_METHODS[name])
                return derived(every)
        return [UNKNOWN]

    def _variable(self, frame: Frame, step: Expression, new: Candidates) -> Candidates:
        """Load or store a global or a cell variable."""
        name, function, is_load = step.argument, frame.function, step.name.startswith("LOAD")
        holder: Any
        if step.name.endswith("GLOBAL"):
            holder, key = function.__globals__, name
            value = holder.get(name, function.__builtins__.get(name, MISSING))
        elif (owner := frame.owner_of(name)) is None:
            holder = function.__closure__[function.__code__.co_freevars.index(name)]
            key, value = "cell_contents", value_in(holder)
        elif is_load:
            return owner.load(step)
        else:
            owner.store(step, new)
            return []
        address = id(holder), key
        if not is_load:
            self.change(Option(holder, name), key)
            self.assign(address, new)
        found = self._assigned.get(address, [UNKNOWN])
        return [
            Option(value if x is UNKNOWN else x.value, name, x.origins | {address}, x.is_exact)
            for x in found
        ]

    def _stored_attribute(self, owner: Option, name: str) -> Candidates:
        """An attribute as it is before the call."""
        value = owner.value
        if type(value) is _Super:
            return _of_super([Option(value.cls)], value.owners, name)
        if name in ("__class__", "__dict__"):
            return [Option(class_of(value) if name == "__class__" else variables_of(value))]
        if type(value) is Instance:
            found = inherited(value.cls, name)
            is_descriptor = inherited(type(found), "__get__") is not MISSING
        elif (found := attribute(value, name)) is not MISSING:
            self._kept.append(found)
            return [Option(found)]
        else:
            found, is_descriptor = locate(value, name)
        if found is MISSING:
            return self.call_special(owner, "__getattr__", given=[Option(name)]) or [UNKNOWN]
        if not is_descriptor:
            return [Option(found)]
        if type(found) in (property, functools.cached_property):
            getter = found.fget if type(found) is property else found.func
            return self._call(Option(getter), Arguments([[owner]]))
        if callable(found) or type(found) is classmethod:
            return [Option(_bound(found, value))]
        return self.call_special(Option(found), "__get__", given=[owner]) or [UNKNOWN]

    def _operate(self, symbol: str, left: Candidates, every: Candidates) -> Candidates:
        name = _OPERATORS[symbol.removesuffix("=")]
        for option in left if symbol.endswith("=") else ():
            self.change(option, ..., is_assigned=False)
        methods = f"__{name}__", f"__r{name}__", f"__i{name}__"
        return derived([*every, *(x for one in every for x in self.call_special(one, *methods))])

    def super_of(self, arguments: Arguments) -> Candidates:
        """What `super(...)` gives."""
        if len(arguments.positional) == 2:
            classes, owners = arguments.positional
        else:
            frame = self.frames[-1]
            classes = self._variable(frame, Expression("LOAD_DEREF", "__class__"), [])
            owners = frame.load(Expression("LOAD_FAST", next(iter(frame.code.co_varnames), "")))
        return [Option(_Super(cls.value, owners)) for cls in classes]


class _Super(NewObject):
    def __init__(self, cls: Any, owners: Candidates):
        self.cls, self.owners = cls, owners


def class_of(value: Any) -> type:
    return value.cls if type(value) is Instance else type(value)


def _of_super(classes: Candidates, owners: Candidates, name: str) -> Candidates:
    found = []
    for owner in owners:
        order = class_of(owner.value).__mro__
        for cls in (x.value for x in classes if any(x.value is base for base in order)):
            later = (vars(base) for base in order[order.index(cls) + 1 :])
            member = next((members[name] for members in later if name in members), MISSING)
            found.append(owner._replace(value=_bound(member, owner.value), label=f"self.{name}"))
    return found or [UNKNOWN]


def _bound(member: Any, owner: Any) -> Any:
    if type(member) is staticmethod:
        return member.__func__
    if type(member) is classmethod:
        return types.MethodType(member.__func__, class_of(owner))
    return types.MethodType(member, owner) if callable(member) else member


def _defaults_of(function: Any) -> dict[str, Candidates]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(names), reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    return {name: [Option(value, name)] for name, value in defaults.items()}


def _spread(positional: Candidates, keywords: Candidates | None = None) -> Arguments:
    """The arguments of a call with `*` or `**`. A wrapper's own are forwarded exactly."""
    given = [*positional, *(keywords or ())]
    own = [x.value for x in given if type(x.value) is Arguments]
    rest = [x for x in given if type(x.value) is not Arguments]
    if len(positional) == 1 and own and all(x.value is MISSING for x in rest):
        named = {name: options for each in own for name, options in each.keywords.items()}
        return Arguments(own[0].positional, named, own[0].others)
    held = [x._replace(value=item) for x in rest for item in contents_of(x.value)]
    return Arguments(others=derived([*rest, *held, *(x for each in own for x in each)]))


def imported(name: str, level: int = 0, members: Any = None, function: Any = None) -> Candidates:
    """What `__import__` gives for an import statement in `function`."""
    if level:
        package = (function.__globals__.get("__package__") or "").rsplit(".", level - 1)[0]
        name = f"{package}.{name}".rstrip(".")
    if name.partition(".")[0] in _LIGHT_MODULES:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    name = name if members else name.partition(".")[0]
    return [Option(sys.modules.get(name, MISSING), name)]
