"""The functions and types that a pure function may use, and what a trace uses in their place."""

import functools
import importlib
import itertools
import math
import numbers
import operator
import re
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from feedline.tracing.inspection.attributes import MISSING, attribute
from feedline.tracing.ir.builder import refuse
from feedline.tracing.rules import copies, index_tricks, numpy_rules, python_rules
from feedline.tracing.tracers import strings
from feedline.tracing.tracers.base import Sealed, unsealed
from feedline.tracing.tracers.heap import CONSTANT_CLASSES
from feedline.tracing.tracers.merging import merging
from feedline.tracing.tracers.patterns import Pattern


class _Class(Sealed):
    """Stands for a class: as a function, as a dtype, and in `isinstance`."""

    def __init__(self, cls: type, call: Callable[..., Any] | None = None):
        self._original = cls
        self._call = call

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if self._call is None:
            refuse(f"it calls {self._original.__name__}")
        return self._call(*arguments, **options)

    @property
    def dtype(self) -> Any:
        return np.dtype(self._original)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = attribute(self._original, name)
        if (allowed := stand_in(found)) is not None:
            return allowed
        # A user's exception class may hold anything.
        is_users = issubclass(self._original, Exception)
        if found is MISSING or is_users:
            refuse(f"it uses {self._original.__name__}.{name}")
        return found

    def __or__(self, other: Any) -> Any:
        return self._original | unsealed(other)

    __ror__ = __or__

    def __eq__(self, other: object) -> bool:
        return bool(self._original == unsealed(other))

    def __hash__(self) -> int:
        return hash(self._original)


_HARMLESS = (
    *(abs, bytes, complex, dict, divmod, enumerate, frozenset, pow, range, set, slice, tuple, zip),
    *(np.dtype, np.finfo, np.iinfo, np.timedelta64),
    *(functools.partial, functools.reduce, operator.itemgetter, re.escape),
    *(itertools.chain, itertools.combinations, itertools.pairwise, itertools.product),
    *(function for function in vars(math).values() if callable(function)),
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod neg getitem".split()),
    *(getattr(operator, name) for name in "eq ne lt le gt ge and_ or_ not_".split()),
)
"""Safe to call as they are: given a tracer, each uses the tracer's own methods or fails."""
_ABSTRACT = (
    *(np.ndarray, np.generic, np.number, np.integer, np.floating),
    *(numbers.Number, numbers.Real, numbers.Integral),
)


def _raise(*arguments: Any, **options: Any) -> NoReturn:
    """Stands for an exception class, whose constructor must not run in a trace."""
    raise Exception(*arguments, *options.values())


_RULES = {
    **python_rules.RULES,
    **numpy_rules.RULES,
    **copies.RULES,
    **{
        cls: merging(functools.partial(numpy_rules.to_scalar, np.dtype(cls)))
        for cls in np.sctypeDict.values()
        if np.dtype(cls).kind in "biufc"
    },
}
_STAND_INS: dict[int, Any] = {
    **{id(function): function for function in _HARMLESS},
    **index_tricks.STAND_INS,
    **{id(cls): _Class(cls) for cls in _ABSTRACT},
    **{id(f): _Class(f, rule) if isinstance(f, type) else rule for f, rule in _RULES.items()},
}


_PACKAGES = {
    **dict.fromkeys(["datetime", "html", "json"], "standard_library"),
    **dict.fromkeys(["tokenizers", "transformers"], "hugging_face"),
    **dict.fromkeys(["sentencepiece", "tiktoken"], "token_encoders"),
}
"""For each package with calls that are known to be pure, the module here that has their stand-ins.
Objects are recognised by the names of their modules, so that no package has to be imported."""
_RECOGNISERS: list[Callable[[Any], Any | None]] = []


def allow_recognised(recogniser: Callable[[Any], Any | None]) -> None:
    """Let pure functions use any object for which `recogniser` gives a stand-in."""
    _RECOGNISERS.append(recogniser)


def allow(function: Callable[..., Any], traced: Callable[..., Any] | None = None) -> None:
    """Let pure functions call a function of feedline's. A trace calls `traced` in its place."""
    target = traced or function

    def call(*arguments: Any, **options: Any) -> Any:
        return target(*unsealed(arguments), **unsealed(options))

    _STAND_INS[id(function)] = _Class(function, call) if isinstance(function, type) else call


def allow_constants(cls: type) -> None:
    """Let pure functions use instances of one of feedline's immutable classes."""
    CONSTANT_CLASSES.add(cls)


def stand_in(value: Any) -> Any | None:
    """What a traced function uses in place of `value`, or `None` if that is not allowed."""
    if type(value) is np.ufunc:
        calls_python = all("O" in signature for signature in value.types)
        return None if calls_python else value
    if issubclass(type(value), type) and issubclass(value, Exception):
        return _Class(value, _raise)
    if type(value) is re.Pattern:
        return Pattern(value)
    if type(value) is types.MethodDescriptorType and value.__name__ in strings.METHODS:
        is_ours = value.__objclass__ in (str, bytes)
        return functools.partial(_unbound, value) if is_ours else None
    if type(value) in CONSTANT_CLASSES:
        return value
    if id(value) in _STAND_INS:
        return _STAND_INS[id(value)]
    found = (recogniser(value) for recogniser in (*_RECOGNISERS, _of_known_package))
    return next((x for x in found if x is not None), None)


def _of_known_package(value: Any) -> Any | None:
    owner = value.__self__ if type(value) in (types.MethodType, types.BuiltinMethodType) else value
    if type(owner) is types.FunctionType:
        modules = [owner.__module__]
    else:
        classes = (owner if issubclass(type(owner), type) else type(owner)).__mro__
        modules = [getattr(cls, "__module__", "") for cls in classes]
    for module in modules:
        if (rules := _PACKAGES.get(str(module).partition(".")[0])) is not None:
            return importlib.import_module(f"feedline.tracing.rules.{rules}").stand_in(value)
    return None


def _unbound(method: Any, text: Any, *arguments: Any, **options: Any) -> Any:
    if strings.text_type(text) is not method.__objclass__:
        refuse(f"it passes {method.__qualname__} something else")
    return strings.call_method(method.__name__, text, *arguments, **options)
