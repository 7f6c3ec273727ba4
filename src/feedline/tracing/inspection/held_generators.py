"""Finds the random number generators that a function holds, however deep.

It looks at the objects as they are, and not at their pickle. So it also finds the generators of an
imported module, which are never pickled, and those that a fork copied or unpickling made anew.
"""

import dataclasses
import gc
import sys
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from feedline.engine.handle import Handle
from feedline.tracing.inspection.attributes import CONSTANTS, value_in, variables_of
from feedline.tracing.inspection.bytecode import is_installed, is_users_file, names_in
from feedline.tracing.inspection.hidden_state import ancestors, is_generator, is_private_generator
from feedline.tracing.inspection.libraries import is_opaque, seeds_itself

_MAX_ITEMS = 1024
"""A larger container is taken to be data, and only one item of each type is looked into."""
_MAX_LIBRARY_DEPTH = 2
"""The search follows the globals of installed packages only this many functions deep."""
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_CALLED = {"__call__", "__getitem__", "__iter__", "forward"}
_KNOWN_PACKAGES = sys.stdlib_module_names | {"feedline"}
_DEAD_ENDS = (types.ModuleType, types.CodeType, types.FrameType)

_Parts = Iterable[tuple[Any, Any]]
"""What an object holds, as pairs of a name or an index and the object found there."""


class Held(NamedTuple):
    generator: Any
    family: str = ""
    """The class name of its owner, if that is an albumentations transform.

    Generators with equal states are meant to draw alike, but not across families: a `Compose` gives
    one seed to all of its transforms.
    """


def held_generators(root: Any) -> dict[str, Held]:
    """The private generators that `root` can reach, each by a path that any process agrees on."""
    found: dict[str, Held] = {}
    seen: dict[int, Any] = {}  # Keeps the objects alive, so that no `id` is reused.
    waiting = deque([("", root, 0, "")])
    while waiting:
        path, value, depth, family = waiting.popleft()
        if id(value) in seen or issubclass(type(value), _DEAD_ENDS):
            continue
        seen[id(value)] = value
        if is_private_generator(value):
            found[path] = Held(value, family)
        # A logger leads to all of a process's handlers.
        if is_generator(value) or "logging.Logger" in ancestors(type(value)):
            continue
        if type(value) is types.FunctionType:
            depth += is_installed(value.__code__)
            parts = _parts_of_function(value, with_globals=depth <= _MAX_LIBRARY_DEPTH)
        else:
            parts = _parts_of(value)
        family = type(value).__name__ if seeds_itself(type(value)) else ""
        waiting += ((f"{path}.{k}", x, depth, family) for k, x in parts if type(x) not in CONSTANTS)
    return found


def _parts_of_function(function: Any, *, with_globals: bool) -> _Parts:
    code = function.__code__
    yield from zip(code.co_freevars, map(value_in, function.__closure__ or ()), strict=True)
    yield from enumerate(function.__defaults__ or ())
    yield from _by_name(function.__kwdefaults__ or {})
    yield from _by_name(vars(function))
    if with_globals and not is_opaque(function):
        yield from _variables_named(names_in(code), function.__globals__, [])


def _variables_named(names: list[str], variables: dict[str, Any], entered: list[Any]) -> _Parts:
    """The variables that code names, and those that it may name through the user's modules."""
    for name in filter(variables.__contains__, names):
        if type(value := variables[name]) is not types.ModuleType:
            yield name, value
        elif value not in entered and _is_users(value):
            entered.append(value)
            yield from (
                (f"{name}.{k}", x) for k, x in _variables_named(names, vars(value), entered)
            )


def _parts_of(value: Any) -> _Parts:
    kind = type(value)
    if issubclass(kind, type):
        return _parts_of_class(value)
    if issubclass(kind, np.ndarray):
        return _items(list(np.asarray(value).flat)) if value.dtype.hasobject else ()
    if issubclass(kind, Handle):
        return value.__getstate__().items()  # type: ignore[no-any-return]
    if dataclasses.is_dataclass(kind) and kind.__module__.startswith("feedline."):
        return [(x.name, getattr(value, x.name)) for x in dataclasses.fields(kind) if x.compare]
    variables = variables_of(value) or {}
    own = [*_by_name(variables), ("__class__", kind)]
    if issubclass(kind, dict):
        return [*own, *_items(dict.values(value))]
    if base := next((x for x in _COLLECTIONS if issubclass(kind, x)), None):
        return [*own, *_items(value if kind is base else list(base.__iter__(value)))]
    # Slots, and what objects that are written in C hold, such as a method's owner.
    return [*own, *_items([x for x in gc.get_referents(value) if x is not variables])]


def _parts_of_class(cls: type) -> _Parts:
    name = f"{getattr(cls, '__module__', '')}"
    if name.partition(".")[0] in _KNOWN_PACKAGES:
        return ()
    members = _by_name(vars(cls))
    if is_installed(getattr(sys.modules.get(name), "__file__", None) or "") and name != "__main__":
        # A library's other members, such as schemas and registries, can be vast.
        members = [(k, x) for k, x in members if k in _CALLED or is_private_generator(x)]
    return [*members, *enumerate(cls.__bases__)]


def _by_name(variables: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return sorted(variables.items(), key=lambda pair: str(pair[0]))


def _items(items: Collection[Any]) -> Iterator[tuple[Any, Any]]:
    if len(items) <= _MAX_ITEMS:
        return enumerate(items)
    examples = dict(zip(map(type, items), items, strict=True))
    return enumerate(
        items if any(map(is_private_generator, examples.values())) else examples.values()
    )


def _is_users(module: Any) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and is_users_file(file)
