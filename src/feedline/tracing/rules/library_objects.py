"""The base of the stand-ins for a library's objects, such as tokenizers."""

import copy
import functools
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from feedline.tracing.inspection.attributes import MISSING, inherited, variables_of
from feedline.tracing.ir.builder import refuse
from feedline.tracing.ir.program import Type, Value
from feedline.tracing.primitives.elementwise import as_value
from feedline.tracing.tracers.base import Sealed, is_traced
from feedline.tracing.tracers.opaque import Arguments, as_text
from feedline.tracing.tracers.strings import text_type

IDS = Type.python(int).listed()


class Watched(Sealed):
    """A stand-in that can tell whether what a trace has read through it has changed."""

    def __init__(self, original: Any):
        self._original = original
        self._seen: list[tuple[Callable[[], Any], Any]] = []

    def is_current(self) -> bool:
        """Whether all that the trace has read of the original is still the same."""
        try:
            return all(read() == value for read, value in self._seen)
        except Exception:  # What could be read then may raise now.
            return False

    def _read(self, read: Callable[[], Any]) -> Any:
        """Read something that the trace then takes as a constant."""
        self._seen.append((read, value := read()))
        return copy.copy(value)


class LibraryObject(Watched):
    """Has the listed attributes of the original. A subclass adds the methods with a batch form."""

    _settings: ClassVar[frozenset[str]] = frozenset()
    """The attributes that are read when the function is traced."""
    _queries: ClassVar[frozenset[str]] = frozenset()
    """The methods that are called when the function is traced, if their arguments are constants."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in self._settings:
            return self._read(functools.partial(getattr, self._original, name))
        if name not in self._queries:
            refuse(f"it uses {type(self._original).__name__}.{name}")
        return lambda *given, **options: self._query(name, given, options)

    def __bool__(self) -> bool:
        return bool(self._read(functools.partial(bool, self._original)))

    def __len__(self) -> int:
        return int(self._read(functools.partial(len, self._original)))

    def _query(self, name: str, given: Iterable[Any], options: dict[str, Any]) -> Any:
        arguments = self._constants(*given, **options)
        return self._read(functools.partial(arguments.call_plainly, getattr(self._original, name)))

    def _constants(self, *given: Any, **options: Any) -> Arguments:
        arguments, tracers = Arguments.of(given, options)
        if tracers:
            refuse(f"it passes {type(self._original).__name__} a setting from the element")
        return arguments

    def _options(self, options: dict[str, Any], known: Iterable[str]) -> dict[str, Any]:
        """Keyword arguments as plain values. Refuses any that is not `known`, or not a constant."""
        if unknown := options.keys() - known:
            refuse(f"it passes {min(unknown)} to {type(self._original).__name__}")
        return self._constants(**options).call_plainly(dict)  # type: ignore[no-any-return]

    def _texts(self, *arguments: Any) -> list[Value]:
        """The values of arguments that must each be one `str`, and may be constants."""
        texts = list(map(as_text, arguments))
        if any(text_type(text) is not str for text in texts):
            refuse(f"it passes {type(self._original).__name__} something other than one string")
        return [text._value if is_traced(text) else as_value(text) for text in texts]


class _Method(Sealed):
    """Stands for a captured bound method, and forwards to the stand-in of its object."""

    def __init__(self, original: Any, owner: LibraryObject):
        self._original, self._owner = original, owner

    def is_current(self) -> bool:
        return self._owner.is_current()

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return getattr(self._owner, self._original.__name__)(*arguments, **options)


def object_or_method(value: Any, recognise: Callable[[Any], LibraryObject | None]) -> Any | None:
    """The stand-in for an object that `recognise` knows, or for one of its bound methods."""
    if type(value) not in (types.MethodType, types.BuiltinMethodType):
        return recognise(value)
    if (owner := recognise(value.__self__)) is None:
        return None
    name = value.__name__
    is_listed = name in owner._queries or name in vars(type(owner))
    return _Method(value, owner) if is_listed and getattr(value.__self__, name) == value else None


def has_own_methods(value: Any, names: Iterable[str], modules: Iterable[str]) -> bool:
    """Whether each named method that an object has is as one of these modules defines it."""
    files = {getattr(sys.modules.get(module), "__file__", None) for module in modules}
    for name in names:
        method = inherited(type(value), name)
        method = method.fget if type(method) is property else method
        is_own = type(method) is types.FunctionType and method.__code__.co_filename in files
        if name in (variables_of(value) or ()) or not (is_own or method is MISSING):
            return False
    return True
