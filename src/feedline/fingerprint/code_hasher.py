"""Hashes the user's code with all that it refers to, and a library's by name and release."""

import collections
import dataclasses
import functools
import inspect
import os
import re
import sys
import types
from abc import abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from feedline.fingerprint import libraries
from feedline.fingerprint.provenance import (
    importable_name,
    module_of,
    owner_of,
    owner_of_module,
    package_digest,
    package_of,
)
from feedline.fingerprint.references import Import, Use, references_of
from feedline.fingerprint.value_hasher import ATOMS, ValueHasher, combined
from feedline.tracing.purity import unmarked

_MISSING: Any = type("Missing", (), {})
_FLAGS = 0x3EF
"""The code flags that are hashed: all but `CO_NESTED` and those of `__future__` imports."""
_WRITABLE = (list, dict, np.ndarray, collections.Counter, collections.defaultdict)
_FIELDS = (types.MemberDescriptorType, type(vars(collections.namedtuple("Pair", "x"))["x"]))
_C_METHODS = (
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.MethodDescriptorType),
    *(types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
_MODULE_NOTES = re.compile(
    "__(annotat.*|builtins|cached|conditional_annotations|file|loader|package|path|spec"
    "|warningregistry)__"
)
_CLASS_NOTES = re.compile(
    "__(abstractmethods|annotat.*|classdictcell|dataclass_.*|dict|firstlineno|module|orig_bases"
    "|parameters|pydantic_(?!fields__|decorators__).*|signature|slotnames|static_attributes"
    "|type_params|weakref)__|_abc_impl|_value2member_map_"
)
"""Class attributes that are not hashed, since they follow from the rest or vary between runs."""


class CodeHasher(ValueHasher):
    def __init__(self, adjust: Callable[[Hashable, bytes], bytes]):
        super().__init__(adjust)
        self.may_draw = False
        """Whether some code may draw from its stage's seed."""
        self._written: set[str] = set()
        self._settings: dict[Hashable, tuple[Use, bytes]] = {}

    @abstractmethod
    def _of_feedline(self, value: Any) -> bytes | None:
        """The digest of one of feedline's own functions, classes, modules or records."""

    def settings(self) -> dict[Hashable, tuple[str, bytes]]:
        """The name and digest of each variable that the code reads and never writes."""
        return {
            address: (str(use), digest)
            for address, (use, digest) in self._settings.items()
            if self._written.isdisjoint((use.name, *use.attributes))
        }

    def _of_data(self, value: Any) -> bytes | None:
        return self._refuse("sys.modules") if value is sys.modules else super()._of_data(value)

    def _of_code(self, value: Any) -> bytes | None:
        if isinstance(value, types.CodeType):
            return self._of_bytecode(value)
        if isinstance(value, staticmethod | classmethod):
            return self._of_all(type(value).__name__, [value.__func__])
        if isinstance(value, property | functools.cached_property):
            names = "fget", "fset", "func"
            return self._of_all("property", (getattr(value, name, None) for name in names))
        if isinstance(value, _C_METHODS):
            return combined("descriptor", value.__name__.encode(), self.digest(value.__objclass__))
        if (marked := unmarked(value)) is not None:
            return self._of_pure(*marked)
        owner = owner_of(value)
        if owner == "feedline":
            return self._of_feedline(value)
        if isinstance(value, types.ModuleType):
            return self._of_module(value)
        name = importable_name(value) if callable(value) else None
        if name and owner != "user" and owner_of_module(name[0]) != "user":
            return self._of_name(*name, value)
        if isinstance(value, types.MethodType | types.BuiltinMethodType | types.MethodWrapperType):
            return self._of_method(value)
        if isinstance(value, types.FunctionType):
            return self._of_function(value)
        if isinstance(value, np.ufunc):
            return self._refuse("a ufunc that is not NumPy's own")
        return self._of_class(value) if isinstance(value, type) else None

    def _of_pure(self, function: Any, output_signature: Any) -> bytes:
        """`fl.pure` changes no result but by its signature. The batch form equals the function."""
        digest = self.digest(as_called(function))
        if output_signature is None:
            return digest
        return combined("pure", digest, repr(output_signature).encode())

    def _of_bytecode(self, code: types.CodeType) -> bytes:
        """Hash a code object without its file name and line numbers, which affect no result."""
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        head = f"code {names} {counts} {code.co_flags & _FLAGS}"
        self.dependencies.opens_unseen |= not libraries.UNWATCHED_NAMES.isdisjoint(code.co_names)
        for name in sorted(libraries.INTROSPECTION.intersection(code.co_names)):
            self._refuse(name)
        return combined(head, code.co_code, code.co_exceptiontable, self.digest(code.co_consts))

    def _of_name(self, module: str, name: str = "", value: Any = None) -> bytes:
        """Hash code that is not the user's by its name and the release of its package."""
        package, full = package_of(module), f"{module}.{name}".rstrip(".")
        if full in libraries.UNKEYABLE or not libraries.CLIENTS.isdisjoint((package, module)):
            return self._refuse(full.removeprefix("builtins."))
        is_pythons = owner_of_module(module) == "python"
        if not (is_pythons or package in libraries.TRANSPARENT):
            self.dependencies.opens_unseen = self.may_draw = True
        is_unwatched = package in libraries.UNWATCHED_MODULES or name in libraries.UNWATCHED_NAMES
        is_native = not is_pythons and libraries.NATIVE_READERS.search(name) is not None
        self.dependencies.opens_unseen |= is_unwatched or is_native
        if isinstance(value, type) and issubclass(value, np.generic):
            return combined("scalar type", value.__name__.encode())
        hidden_input = repr(libraries.hidden_input_of(full, value)).encode()
        return combined(full, b"" if is_pythons else package_digest(package), hidden_input)

    def _of_module(self, module: types.ModuleType) -> bytes:
        """A module that is used as a value, so that any of its attributes may be read."""
        file = vars(module).get("__file__") or ".py"
        is_users_source = owner_of(module) == "user" and file.endswith(".py")
        if sys.modules.get(module.__name__) is module and not is_users_source:
            return self._of_name(module.__name__)
        members = {
            # Merely importing `os` is no use of it. The module's functions show real uses.
            name: x.__name__ if isinstance(x, types.ModuleType) and owner_of(x) != "user" else x
            for name, x in vars(module).items()
            if not _MODULE_NOTES.fullmatch(name)
        }
        return combined("module", self._of_attributes(members))

    def _of_class(self, cls: type) -> bytes:
        is_made = "<locals>" in cls.__qualname__ or cls.__module__ in ("types", "abc")
        if owner_of(cls) != "user" and not is_made:
            return self._of_name(cls.__module__, cls.__qualname__)
        members = {k: v for k, v in vars(cls).items() if not _CLASS_NOTES.fullmatch(k)}
        if dataclasses.is_dataclass(cls):  # Its docstring may be generated, and quote addresses.
            members["__doc__"] = [(x.name, x.metadata) for x in dataclasses.fields(cls)]
        if "__attrs_attrs__" in members and "repr_context" in _names_in(members.get("__repr__")):
            del members["__repr__"]  # The `__repr__` from attrs keeps state against recursion.
        bases = self._of_all("bases", [type(cls), *cls.__bases__])
        return combined(f"class {cls.__name__}", bases, self._of_attributes(members))

    def _of_method(self, method: Any) -> bytes:
        function, owner = getattr(method, "__func__", None), method.__self__
        if isinstance(function, types.FunctionType) and owner_of(function) == "user":
            return self._of_function(function, owner)
        if owner is None or isinstance(owner, types.ModuleType):  # A function that is written in C.
            return self._of_name(method.__module__ or module_of(owner), method.__name__, method)
        if isinstance(owner, type) and function is None and owner_of(owner) != "user":
            return self._of_name(owner.__module__, method.__qualname__, method)
        if isinstance(owner, type) and function and owner_of(function) == "python":
            name = self._of_name(module_of(function), function.__qualname__, method)
            return combined("method", name, self.digest(owner))
        return self._of_all(f"method {getattr(method, '__name__', '')}", [function, owner])

    def _of_function(self, function: Any, owner: Any = _MISSING) -> bytes:
        code = function.__code__
        if code.co_qualname.startswith("singledispatch.") and owner_of(function) == "python":
            return self._of_all("dispatcher", [function.registry])  # Without its cache.
        defaults = self._of_all("defaults", [function.__defaults__, function.__kwdefaults__])
        # `explain` is what `@fl.function` adds, and other decorators copy.
        own = {name: value for name, value in vars(function).items() if name != "explain"}
        attributes = self._of_attributes(own)
        if owner_of(function) != "user":
            # A library's decorator holds the user's function, or settings, in its closure.
            cells = self._of_all("cells", map(_contents, function.__closure__ or ()))
            name = self._of_name(module_of(function), code.co_qualname)
            is_made = "<locals>" in code.co_qualname  # Importing PyTorch marks global functions.
            return combined("closure", name, defaults, cells, attributes if is_made else b"")
        if (original := _before_compiling(function)) is not None:
            return self.digest(original if owner is _MISSING else types.MethodType(original, owner))
        uses, written = references_of(code, owner is not _MISSING)
        self._written |= written
        # `DataFrame.query` looks up `@name` in its caller's variables.
        texts = (x for x in code.co_consts if isinstance(x, str) and "query" in code.co_names)
        queried = [Use("global", name) for text in texts for name in re.findall(r"@(\w+)", text)]
        reached = [self._of_use(function, owner, use) for use in (*uses, *queried)]
        head = f"function {function.__name__}"
        return combined(head, self.digest(code), defaults, attributes, *reached)

    def _of_use(self, function: Any, owner: Any, use: Use) -> bytes:
        outer, self._variable = self._variable, str(use)
        try:
            return self._of_variable(function, owner, use)
        finally:
            self._variable = outer

    def _of_variable(self, function: Any, owner: Any, use: Use) -> bytes:
        if isinstance(use.scope, Import) and _is_left_unimported(use.scope):
            return self._of_name(use.scope.module, ".".join((*use.scope.path, *use.attributes)))
        value, rest, is_computed = _follow(function, owner, use)
        if value is _MISSING:
            return combined("missing")
        if _only_writes(use, value, rest):
            return combined("written")
        if value is os.environ or value is os.getenv:
            return self._of_environment(function, owner, use, rest)
        only_locks = use.action == "enter" or rest in (("acquire",), ("release",))
        if libraries.is_lock(value) and not only_locks:
            return self._refuse(f"the state of a {type(value).__name__}")
        digest = self.digest(value)
        is_plain = id(value) in self._plain and use.action == "index"
        if (type(value) in ATOMS or is_plain) and not is_computed:
            self._settings[id(function), id(owner), use] = use, digest
        return digest

    def _of_environment(self, function: Any, owner: Any, use: Use, rest: tuple[str, ...]) -> bytes:
        name: Any = use.argument
        if isinstance(name, Use):
            name, unread, _ = _follow(function, owner, name)
            name = None if unread else name
        if type(name) is not str or rest not in ((), ("get",), ("setdefault",)):
            return self._refuse("environment variables whose names are computed")
        if (value := os.environ.get(name)) is not None:
            self.dependencies.environment[name] = value
        return self._of_all("environment", [name, value])


def as_called(function: Any) -> Any:
    """The `__call__` of a user's object, so that only the attributes which that reads count."""
    call = inspect.getattr_static(type(function), "__call__", None)
    own = call if (marked := unmarked(call)) is None else marked[0]
    is_users = isinstance(own, types.FunctionType) and owner_of(own) == "user"
    return types.MethodType(call, function) if call and is_users else function


def _names_in(member: Any) -> tuple[str, ...]:
    return member.__code__.co_names if isinstance(member, types.FunctionType) else ()


def _before_compiling(function: Any) -> Any:
    """The function from whose source `@fl.function` compiled this one, if it did."""
    original = getattr(function, "__wrapped__", None)
    if not (hasattr(function, "explain") and isinstance(original, types.FunctionType)):
        return None
    codes = function.__code__, original.__code__
    return original if len({(x.co_filename, x.co_firstlineno) for x in codes}) == 1 else None


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return _MISSING


def _is_left_unimported(statement: Import) -> bool:
    """Whether to hash a function's import by name, to spare a cached pass a slow import."""
    is_library = not statement.level and owner_of_module(statement.module) == "library"
    # These two are imported all the same, since a key holds the rank that their functions report.
    return is_library and package_of(statement.module) not in ("jax", "torch")


def _only_writes(use: Use, value: Any, rest: tuple[str, ...]) -> bool:
    """Whether the use only adds to a log or counter, whose contents count only where read."""
    if use.action == "rebind":
        return type(value) in (int, float)
    if use.action == "assign":
        return not rest and (type(value) in _WRITABLE or value is os.environ)
    if use.action == "set_attribute" and not rest:
        setters = type(value).__setattr__, getattr(type(value), str(use.argument), None)
        return not any(isinstance(x, types.FunctionType | property) for x in setters)
    return len(rest) == 1 and libraries.is_log(value, rest[0])


def _follow(function: Any, owner: Any, use: Use) -> tuple[Any, tuple[str, ...], bool]:
    """Resolve a use to its innermost value, and the attributes that could not be followed.

    The third result is whether the path led through an object that a library may change.
    """
    value, attributes, is_computed = owner, use.attributes, False
    if isinstance(use.scope, Import):
        module, level, names, path = use.scope
        try:
            value = __import__(module, function.__globals__, None, names or (), level)
        except ImportError:
            return _MISSING, (), False
        attributes = path + attributes
    elif use.scope == "global":
        value = function.__globals__.get(use.name, function.__builtins__.get(use.name, _MISSING))
    elif use.scope == "free":
        value = _contents(function.__closure__[function.__code__.co_freevars.index(use.name)])
    for index, name in enumerate(attributes):
        found = _MISSING if value is os.environ else _attribute(value, name)
        if found is _MISSING and not isinstance(value, types.ModuleType):
            return value, attributes[index:], is_computed
        is_computed |= owner_of(value) == "library"
        value = found
    return value, (), is_computed


def _attribute(value: Any, name: str) -> Any:
    """An attribute, if it can be had without running any code that might have an effect."""
    is_class = isinstance(value, type)
    is_foreign_class = is_class and owner_of(value) != "user"
    is_module = isinstance(value, types.ModuleType)
    if is_module or is_foreign_class or libraries.has_computed_settings(value):
        try:
            return getattr(value, name)
        except Exception:  # A lazy module may raise anything.
            return _MISSING
    if isinstance(type(value).__getattribute__, types.FunctionType):
        return _MISSING
    found = inspect.getattr_static(value, name, _MISSING)
    is_own = not is_class and getattr(value, "__dict__", {}).get(name, _MISSING) is found
    if is_own or not hasattr(type(found), "__get__"):
        return found
    if isinstance(found, _FIELDS) and not (is_class or callable(value)):
        return getattr(value, name, _MISSING)
    function = found.__func__ if isinstance(found, staticmethod | classmethod) else found
    if isinstance(function, types.FunctionType) and owner_of(function) == "user":
        return found.__get__(None, value) if is_class else found.__get__(value, type(value))
    if isinstance(found, property) and not is_class and owner_of(found.fget) == "user":
        return types.MethodType(found.fget, value)  # type: ignore[arg-type]
    return _MISSING
