"""Saves and restores the objects that traced code can change, so that the code can run again."""

import dataclasses
import functools
import operator
import re
import types
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from feedline.base.errors import is_own_file
from feedline.tracing.ir.builder import refuse
from feedline.tracing.tracers.base import ArrayView, Mixed, Sealed, Traced

CONSTANT_CLASSES: set[type] = {operator.itemgetter, re.RegexFlag}
"""Classes whose instances never change, and which pure functions may therefore use."""


class CapturedObject:
    """Stands for a user's object. It has the given attributes, and refuses every protocol.

    The exceptions are a call, if it is given the stand-in of `__call__`, and a test for truth, if
    its class leaves that to Python's default.
    """

    def __init__(
        self,
        cls: type,
        attributes: dict[str, Any],
        call: Callable[..., Any] | None = None,
        *,
        is_true: bool = False,
    ):
        vars(self).update(attributes)
        self.__call, self.__is_true, self.__cls = call or self.__refuse, is_true, cls

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self.__call(*arguments, **options)

    def __bool__(self) -> bool:
        return self.__is_true or self.__refuse()

    def is_instance_of(self, classes: Any) -> bool:
        return issubclass(self.__cls, classes)

    def __refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        refuse(f"it does more with a {self.__cls.__name__} than call it")

    # Python has a default for each of these. Any other protocol raises a `TypeError`.
    __eq__ = __ne__ = __hash__ = __str__ = __repr__ = __format__ = __array__ = __refuse


# The sandbox's stand-ins count as unchanging, since changing one ends the trace anyway.
_UNCHANGING = (
    *(int, float, complex, str, bytes, range, frozenset, type, types.NoneType, types.EllipsisType),
    *(np.generic, np.dtype, np.ufunc, type(np.sum), re.Pattern, types.ModuleType),
    *(types.SimpleNamespace, Sealed, Mixed, CapturedObject),
)


class Heap:
    """The variables, containers and tracers that can be reached from some objects."""

    def __init__(self, *roots: Any):
        self.objects: list[Any] = []
        self.complete = True
        """False if the roots reach an object that can't be restored, such as an iterator."""
        seen, waiting = set(), list(roots)
        while waiting:
            found = waiting.pop()
            if isinstance(found, (*_UNCHANGING, *CONSTANT_CLASSES)) or id(found) in seen:
                continue
            seen.add(id(found))
            if isinstance(found, types.CellType | list | dict | set | Traced):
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
            elif isinstance(target, set):
                # Filling a set again could change its order.
                if _identities(tuple(target)) != _identities(new):
                    refuse("it changes a set within a branch")
            elif new:
                (target.cell_contents,) = new
            else:
                del target.cell_contents

    def holds(self, contents: list[Any]) -> bool:
        """Whether nothing has changed since `read` returned `contents`."""
        return list(map(_identities, self.read())) == list(map(_identities, contents))


def _contents(holder: Any) -> Any:
    if isinstance(holder, Traced):
        return (holder._held,)
    if isinstance(holder, list | dict | set):
        return dict(holder) if isinstance(holder, dict) else tuple(holder)
    try:
        return (holder.cell_contents,)
    except ValueError:
        return ()


def _identities(contents: Any) -> list[int]:
    held = [*contents, *contents.values()] if isinstance(contents, dict) else contents
    return list(map(id, held))


def _parts(found: Any) -> Any:
    """The objects that `found` refers to, or `None` if its state can't be restored."""
    match found:
        case Traced():
            return [found._held.parent] if isinstance(found._held, ArrayView) else []
        case dict():
            return list(found.values())
        case list() | tuple() | set():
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
