"""The objects that a piece of a traced function can change, so that it can be run again."""

import dataclasses
import functools
import operator
import re
import types
from typing import Any

import numpy as np

from feedline.core.errors import is_own_file
from feedline.tracing.traced import Mixed, Sealed, Traced, View

CONSTANT_CLASSES: set[type] = {operator.itemgetter, re.RegexFlag}
"""Their instances never change, and pure functions may use them."""

# What the sandbox made of captured objects is here too: changing those ends the trace anyway.
_UNCHANGING = (
    *(int, float, complex, str, bytes, range, frozenset, type, types.NoneType, types.EllipsisType),
    *(np.generic, np.dtype, np.ufunc, type(np.sum), re.Pattern, types.ModuleType),
    *(types.SimpleNamespace, Sealed, Mixed),
)


class Heap:
    """The variables, containers and tracers that can be reached from some objects."""

    def __init__(self, *roots: Any):
        self.objects: list[Any] = []
        self.complete = True
        """False if it reaches something whose state can't be put back, such as an iterator."""
        seen, waiting = set(), list(roots)
        while waiting:
            found = waiting.pop()
            if isinstance(found, (*_UNCHANGING, *CONSTANT_CLASSES)) or id(found) in seen:
                continue
            seen.add(id(found))
            if isinstance(found, types.CellType | list | dict | Traced):
                self.objects.append(found)
            parts = _parts(found)
            self.complete &= parts is not None
            waiting.extend(parts or ())

    def read(self) -> list[Any]:
        """Each object's contents, as a tuple or a dict. An unbound variable has none."""
        return list(map(_contents, self.objects))

    def write(self, contents: list[Any]) -> None:
        for target, new in zip(self.objects, contents, strict=True):
            if isinstance(target, Traced):
                (target._held,) = new
            elif isinstance(target, list):
                target[:] = new
            elif isinstance(target, dict):
                target.clear()
                target.update(new)
            elif new:
                (target.cell_contents,) = new
            else:
                del target.cell_contents

    def holds(self, contents: list[Any]) -> bool:
        """Whether nothing has changed since `read` gave these."""
        return list(map(_identities, self.read())) == list(map(_identities, contents))


def _contents(holder: Any) -> Any:
    if isinstance(holder, Traced):
        return (holder._held,)
    if isinstance(holder, list | dict):
        return dict(holder) if isinstance(holder, dict) else tuple(holder)
    try:
        return (holder.cell_contents,)
    except ValueError:
        return ()


def _identities(contents: Any) -> list[int]:
    held = [*contents, *contents.values()] if isinstance(contents, dict) else contents
    return list(map(id, held))


def _parts(found: Any) -> Any:
    """The objects that one refers to, or `None` if it has state that can't be put back."""
    match found:
        case Traced():
            return [found._held.parent] if isinstance(found._held, View) else []
        case dict():
            return list(found.values())
        case list() | tuple():
            return found
        case types.CellType():
            return _contents(found)
        case types.FunctionType():
            if is_own_file(found.__code__.co_filename):
                return [cell.cell_contents for cell in found.__closure__ or ()]
            defaults = [*(found.__defaults__ or ()), *(found.__kwdefaults__ or {}).values()]
            return [*(found.__closure__ or ()), *defaults]
        case functools.partial():
            return [found.func, *found.args, *found.keywords.values()]
        case types.MethodType():
            return [found.__func__, found.__self__]
        case types.BuiltinMethodType():
            return [found.__self__]
        case np.ndarray():
            return None if found.flags.writeable else []
    if dataclasses.is_dataclass(found):
        return [getattr(found, field.name) for field in dataclasses.fields(found)]
    return None
