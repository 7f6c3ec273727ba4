"""Looks at a user's objects and classes without running any of their code."""

import collections
import contextlib
import dataclasses
import reprlib
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

MISSING: Any = object()
"""Stands for a name or attribute that has no value, or none that can be read safely."""

CONSTANTS = {
    *(bool, int, float, complex, str, bytes, range, type(None), type(...)),
    *(set(np.sctypeDict.values()) - {np.void, np.object_}),
}
"""The classes whose instances never change and hold no other object."""

Address = tuple[int, Any]
"""Where a value is stored: its holder's `id`, and its key there or `...` for every key."""

CYTHON_FUNCTION = "cython_function_or_method"
"""The class of Cython's functions. Each extension has its own, so it is matched by name."""

_FIELD_OF_TUPLE = type(vars(collections.namedtuple("_", "field"))["field"])
_SLOTS = (types.MemberDescriptorType, _FIELD_OF_TUPLE)
_METHODS = (
    *(types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.ClassMethodDescriptorType, staticmethod),
)
_MAKERS_OF_RECORDS = {
    vars(module).get("__file__") for module in (collections, dataclasses, reprlib)
}


def inherited(cls: type, name: str) -> Any:
    """What a class or one of its bases defines under a name, as it stands in the class's dict."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), MISSING)


def variables_of(owner: Any) -> dict[str, Any] | None:
    """The dict in which an instance or a module keeps its attributes, if it has one."""
    if not issubclass(type(owner), type):
        with contextlib.suppress(AttributeError, TypeError):
            variables = object.__getattribute__(owner, "__dict__")
            return variables if issubclass(type(variables), dict) else None
    return None


def locate(owner: Any, name: str) -> tuple[Any, bool]:
    """What Python finds first for `owner.name`, and whether that is a descriptor still to apply."""
    of_class = inherited(type(owner), name)
    is_descriptor = _defines(of_class, "__get__")
    if not (is_descriptor and (_defines(of_class, "__set__") or _defines(of_class, "__delete__"))):
        if issubclass(type(owner), type):
            if (own := inherited(owner, name)) is not MISSING:
                return own, _defines(own, "__get__")
        elif (own := dict.get(variables_of(owner) or {}, name, MISSING)) is not MISSING:
            return own, False
    return of_class, is_descriptor


def attribute(owner: Any, name: str) -> Any:
    """`owner.name`, or `MISSING` if that takes a property, a `__getattr__` or the like."""
    lookup = inherited(type(owner), "__getattribute__")
    if type(lookup) is not types.WrapperDescriptorType:
        return MISSING
    found, is_descriptor = locate(owner, name)
    if found is MISSING:
        # NumPy and feedline import `random` and other large submodules on first access.
        is_lazy = owner is np or owner is sys.modules["feedline"]
        return getattr(owner, name) if is_lazy and name in dir(owner) else MISSING
    kind = type(found.__func__) if type(found) is classmethod else type(found)
    if is_descriptor and kind not in (*_SLOTS, *_METHODS) and kind.__name__ != CYTHON_FUNCTION:
        return MISSING
    try:
        # Not `found` itself, since a class written in C may keep its attributes elsewhere.
        return lookup(owner, name)
    except AttributeError:
        return MISSING


def value_in(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def address_of(owner: Any, name: Any) -> Address:
    """The address of an attribute. One that lives in a `__dict__` is an item of that dict."""
    variables = variables_of(owner)
    return id(owner if variables is None else variables), name


def memory_of(array: Any) -> Address:
    """An address that an array has in common with its views."""
    while issubclass(type(array.base), np.ndarray):
        array = array.base
    return id(array), ...


def is_constant(value: Any) -> bool:
    """Whether neither a value nor anything that it holds can change."""
    if type(value) in (tuple, frozenset):
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return type(value) in CONSTANTS or issubclass(type(value), np.dtype)


def is_plain_record(cls: Any) -> bool:
    """Whether `cls` is a named tuple or dataclass that holds only constants, and no user's code."""
    if type(cls) is not type:
        return False
    if dataclasses.is_dataclass(cls):
        if any(f.default_factory is not dataclasses.MISSING for f in dataclasses.fields(cls)):
            return False
    elif not (issubclass(cls, tuple) and "_fields" in dir(cls)):
        return False
    return all(_is_plain_member(name, member) for name, member in members_of(cls))


def members_of(record: type) -> Iterator[tuple[str, Any]]:
    """What the class of a record and its bases define."""
    for base in record.__mro__:
        if base not in (object, tuple) and getattr(base, "__module__", "") != "typing":
            yield from vars(base).items()


def _is_plain_member(name: str, member: Any) -> bool:
    member = member.__func__ if type(member) in (classmethod, staticmethod) else member
    if type(member) is types.FunctionType:
        return name.startswith("__annotate") or _is_generated(member)
    if name == "_field_defaults":
        return is_constant(tuple(member.values()))
    # Metadata, such as `__doc__` and `__dataclass_fields__`.
    is_metadata = name.startswith("__") and not (callable(member) or _defines(member, "__get__"))
    is_slot = type(member) in (*_SLOTS, types.GetSetDescriptorType)
    is_alias = name == "__class_getitem__" and member is types.GenericAlias
    return is_metadata or is_slot or is_alias or is_constant(member)


def _is_generated(method: Any) -> bool:
    """Whether the standard library wrote a method, and its defaults are constants."""
    code = method.__code__
    is_factory_made = code.co_qualname.startswith(("__create_fn__", "<lambda>"))
    is_compiled = is_factory_made and code.co_filename == "<string>"
    wrapped = vars(method).get("__wrapped__")
    return (
        (is_compiled or code.co_filename in _MAKERS_OF_RECORDS)
        and is_constant((method.__defaults__, *(method.__kwdefaults__ or {}).values()))
        and (wrapped is None or _is_generated(wrapped))
    )


def _defines(value: Any, name: str) -> bool:
    return value is not MISSING and inherited(type(value), name) is not MISSING
