"""The values and variables of a call under abstract interpretation."""

from __future__ import annotations

import collections
import inspect
import types
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from feedline.tracing.inspection.attributes import CONSTANTS, MISSING, Address
from feedline.tracing.inspection.expressions import Expression, Guard, expressions

_MAX_OPTIONS = 256


class Option(NamedTuple):
    """An object that an expression may evaluate to. `value` is `MISSING` if it can't be known."""

    value: Any
    label: str = ""
    """The expression that names the object in the user's code."""
    origins: frozenset[Address] = frozenset()
    """The addresses outside the call that the object was read or computed from."""
    is_exact: bool = True
    """False if the expression may instead give a copy, a part or a container of the object."""


Candidates = list[Option]
UNKNOWN = Option(MISSING)


class NewObject:
    """Stands for an object that the followed call makes."""


@dataclass(eq=False)
class Instance(NewObject):
    """An instance that the call makes of a class."""

    cls: type


@dataclass(eq=False)
class Closure(NewObject):
    """A function, lambda or comprehension that the call defines."""

    code: types.CodeType
    outer: Frame
    defaults: Candidates


@dataclass(eq=False)
class Arguments(NewObject):
    """A call's arguments. Also stands for the `*args` and `**kwargs` that a function forwards."""

    positional: list[Candidates] = field(default_factory=list)
    keywords: dict[str, Candidates] = field(default_factory=dict)
    others: Candidates = field(default_factory=list)
    """What any further argument may be. It is empty if there can be none."""

    def after(self, *first: Candidates) -> Arguments:
        return Arguments([*first, *self.positional], self.keywords, self.others)

    def __iter__(self) -> Iterator[Option]:
        for options in (*self.positional, *self.keywords.values(), self.others):
            yield from options


def distinct(options: Iterable[Option]) -> Candidates:
    kept = {(id(x.value), x.is_exact, x.origins): x for x in reversed(list(options))}
    return list(reversed(kept.values()))[:_MAX_OPTIONS]


def derived(options: Iterable[Option]) -> Candidates:
    """The result of an unknown computation on some objects, which may contain any of them."""
    options = list(options)
    origins = frozenset[Address]().union(*(option.origins for option in options))
    held = (x for x in options if x.value is not MISSING and type(x.value) not in CONSTANTS)
    return distinct([Option(MISSING, "", origins), *(x._replace(is_exact=False) for x in held)])


class Frame:
    """One call of `code`, which is that of `function` or of a closure that is made within it."""

    def __init__(self, code: types.CodeType, function: Any, outer: Frame | None = None):
        self.code, self.function, self.outer = code, function, outer
        self.steps = expressions(code)
        self.values: dict[Expression, Candidates] = {}
        self.results: Candidates = []
        self._stores: dict[str, list[tuple[set[Guard], Candidates]]] = collections.defaultdict(list)
        stores = [step for step in self.steps if step.name in ("STORE_FAST", "STORE_DEREF")]
        catches = any(step.name == "PUSH_EXC_INFO" for step in self.steps)
        self._unordered = {x.argument for x in stores if x.is_in_loop or catches}
        """The variables whose assignments may run in another order than they are written in."""

    def bind(self, arguments: Arguments, defaults: dict[str, Candidates]) -> list[Candidates]:
        """Bind the parameters to the arguments, and return the candidates of every argument."""
        code, keywords = self.code, dict(arguments.keywords)
        named = code.co_argcount + code.co_kwonlyargcount
        values = arguments.positional[: code.co_argcount]
        for name in code.co_varnames[len(values) : named]:
            absent = [*defaults.get(name, ()), *arguments.others] or [UNKNOWN]
            values.append(keywords.pop(name, absent))
        surplus = arguments.positional[code.co_argcount :]
        if code.co_flags & inspect.CO_VARARGS:
            values.append([Option(Arguments(surplus, {}, arguments.others))])
        if code.co_flags & inspect.CO_VARKEYWORDS:
            values.append([Option(Arguments([], keywords))])
        for name, options in zip(code.co_varnames, values, strict=False):
            self._stores[name].append((set(), options))
        return [*values[:named], *surplus, *keywords.values(), arguments.others]

    def store(self, step: Expression, options: Candidates) -> None:
        self._stores[step.argument].append((self.open_guards(step), options))

    def load(self, step: Expression) -> Candidates:
        """What a variable may hold: its assignments, back to the last one that is sure to run."""
        is_cell = step.name == "LOAD_DEREF"  # A closure may read or assign it at any time.
        found = [UNKNOWN] * (is_cell or step.argument in self._unordered)
        for open_guards, options in reversed(self._stores[step.argument]):
            found += options
            if open_guards.issubset(step.guards):
                break
        return distinct(found)

    def owner_of(self, variable: str) -> Frame | None:
        """The frame that owns a cell variable, or `None` if the cell existed before the call."""
        if variable not in self.code.co_freevars:
            return self
        return self.outer and self.outer.owner_of(variable)

    def open_guards(self, step: Expression) -> set[Guard]:
        """The tests that may keep an expression from being evaluated."""
        return {guard for guard in step.guards if not self.passes(guard)}

    def passes(self, guard: Guard) -> bool | None:
        """Whether a test passes, or `None` if unknown. Only the call's own constants decide one."""
        answers = set()
        for value, _, origins, is_exact in self.values.get(guard.subject, ()):
            is_none = value is None
            if origins or not is_exact or value is MISSING or type(value) is Arguments:
                return None
            if guard.test in ("NONE", "NOT_NONE"):
                answers.add(is_none == (guard.test == "NONE"))
            elif guard.test and type(value) in CONSTANTS:
                answers.add(bool(value) == (guard.test == "TRUE"))
            else:
                return None
        return answers.pop() if len(answers) == 1 else None
