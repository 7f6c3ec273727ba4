"""Proves, without running it, that a function changes nothing outside its own call.

Such a function is self-contained, whether or not it traces. No other stage can see its calls, and
it can't reuse a result, so it may be called on a whole block before any result is copied. Anything
that this module does not know makes the proof fail.
"""

import functools
import re
import sys
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from feedline.data.components import Wrapper
from feedline.tracing.captured_values import items_of
from feedline.tracing.inspection.attributes import (
    CONSTANTS,
    MISSING,
    attribute,
    inherited,
    is_constant,
    is_plain_record,
)
from feedline.tracing.inspection.bytecode import (
    Reference,
    is_users_file,
    names_in,
    scan,
)
from feedline.tracing.inspection.writes import (
    CHANGING_METHODS,
    MAKERS,
    Writes,
    keys_read,
    writes_of,
)
from feedline.tracing.purity import unmarked
from feedline.tracing.rules import library
from feedline.tracing.sandbox import captured_value

_CONTAINERS = (dict, list, set, frozenset, tuple)
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, np.ufunc, type(np.sum))
_MAX_OBJECTS = 2000
_WHOLE_MODULES = frozenset(
    """base64 binascii cmath copy fractions hashlib html itertools json math re statistics string
    textwrap unicodedata zlib numpy.fft numpy.lib.stride_tricks numpy.linalg _hashlib""".split()
)
_EXCEPT = frozenset({"dump", "load", "NormalDist", "kde_random"})
"""All of `_WHOLE_MODULES` is harmless but for these, which use files or draw random numbers."""
_FUNCTIONS = {
    "ast": "literal_eval",
    "builtins": """abs all any ascii bin bool bytearray bytes callable chr complex dict divmod
        enumerate filter float format frozenset hasattr hash hex int isinstance issubclass iter len
        list map max min next oct ord pow range repr reversed round set slice sorted str sum tuple
        type zip""",
    "collections": "Counter OrderedDict defaultdict deque",
    "datetime": "date datetime time timedelta timezone",
    "posixpath": "basename dirname join normpath split splitext",
    "urllib.parse": "quote unquote urlparse urlsplit",
    "_bisect": "bisect_left bisect_right",
    "_operator": "attrgetter",
    "_struct": "calcsize iter_unpack pack unpack unpack_from",
}
_WITH_EFFECTS = re.compile(
    r"copyto|fill_diagonal|fromfile|fromregex|genfromtxt|info|load.*|memmap|nditer|place|put.*"
    r"|save.*|set(?!diff|xor).*|show.*"
)
"""The functions of NumPy that change their arguments or settings, or use files."""
_CLOCKS = frozenset({"now", "today", "utcnow"})


class Conduct(NamedTuple):
    """What a self-contained function does besides computing its result."""

    changes_argument: bool
    draws: bool = False
    """Whether it draws from the global generator of `random` or of NumPy."""
    is_closed: bool = False
    """Whether its result depends on its argument alone: on no draw, and no variable outside it."""
    keys: tuple[str, ...] | None = None
    """If all that it does with its argument is to look up some keys, those keys."""
    spares_items: bool = False
    """Whether it is sure to change no object within its argument, such as a dict's values."""


def conduct_of(function: Any) -> Conduct | None:
    """The function's conduct, or `None` if it is not sure to be self-contained."""
    proof = _Proof()
    if not proof.admits(function, is_entry=True):
        return None
    if proof.writes is Writes.ANYTHING or (proof.writes is Writes.DATA and proof.has_mutable_data):
        return None
    keys = keys_read(function.__code__) if type(function) is types.FunctionType else None
    is_closed = not (proof.draws or proof.has_mutable_data or proof.reads_variables)
    spares_items = proof.writes <= Writes.ARGUMENTS and not proof.has_unread_writes
    return Conduct(proof.writes is not Writes.OWN, proof.draws, is_closed, keys, spares_items)


class _Proof:
    """Visits every object that a function can reach."""

    def __init__(self) -> None:
        self.writes = Writes.OWN
        self.draws = self.has_mutable_data = self.reads_variables = False
        self.has_unread_writes = False
        """Whether a callee that is marked with `fl.pure` may write to its arguments."""
        self._seen: dict[int, Any] = {}

    def admits(self, value: Any, *, is_entry: bool = False) -> bool:
        """Whether using an object is safe. `is_entry` marks the function that the stage calls."""
        kind = type(value)
        if kind in CONSTANTS or kind is re.Pattern or id(value) in self._seen:
            return True
        self._seen[id(value)] = value
        if value is MISSING or len(self._seen) > _MAX_OBJECTS:
            return False
        if kind in (np.ndarray, np.memmap):
            self.has_mutable_data = True
            return not value.dtype.hasobject or self._admits_all(value.flat)
        if kind in _CONTAINERS:
            self.has_mutable_data |= kind not in (tuple, frozenset)
            return self._admits_all(items_of(value))
        if kind is functools.partial:
            self.writes = max(self.writes, Writes.ARGUMENTS)
            return self._admits_all([value.func, *value.args, *value.keywords.values()])
        if issubclass(kind, Wrapper):
            return self.admits(value.func)
        if _draws(value):
            self.draws = True
            return True
        if (marked := unmarked(value)) is not None and _changes_argument(marked[0]):
            self.writes = max(self.writes, Writes.ARGUMENTS)
            self.has_unread_writes = True
        if is_constant(value) or is_plain_record(value) or _is_harmless(value):
            return True
        if kind is types.FunctionType:
            return self._admits_function(value, MISSING, is_entry)
        if kind is types.MethodType and type(value.__func__) is types.FunctionType:
            return self._admits_function(value.__func__, value.__self__, is_entry)
        if kind is types.BuiltinMethodType and type(value.__self__) in (
            *_CONTAINERS,
            *CONSTANTS,
            re.Pattern,
        ):
            is_method = value.__self__ is not None
            return (
                is_method and value.__name__ not in CHANGING_METHODS and self.admits(value.__self__)
            )
        call = inherited(kind, "__call__")
        # An instance is admitted only as the entry point. Any other use of it, even within its own
        # `__call__`, could run any of its methods, so it must not count as seen.
        del self._seen[id(value)]
        return (
            is_entry
            and type(call) is types.FunctionType
            and self._admits_function(call, value, True)
        )

    def _admits_all(self, values: Iterable[Any]) -> bool:
        values = list(values)
        return CONSTANTS.issuperset(map(type, values)) or all(map(self.admits, values))

    def _admits_function(self, function: Any, owner: Any, is_entry: bool) -> bool:
        code = function.__code__
        if not is_users_file(code.co_filename):
            return False
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        writes = writes_of(code)
        # Only the first function's arguments are sure to be parts of the element.
        if writes is Writes.ARGUMENTS and not (is_entry and is_constant(tuple(defaults))):
            writes = Writes.DATA
        self.writes = max(self.writes, writes)
        if _CLOCKS.intersection(names_in(code)):
            return False
        for use in scan(code).references:
            if use.scope != "parameter":
                root = captured_value(function, use)
            elif owner is not MISSING and use.name == code.co_varnames[0]:
                root = owner
            else:
                continue
            if not self._admits_use(root, use):
                return False
        return self._admits_all(defaults)

    def _admits_use(self, value: Any, use: Reference) -> bool:
        """Follow the attributes of modules, classes and objects. Plain data has only methods."""
        name, is_librarys = use.name, _is_library_module(value)
        if (name in ("np", "numpy")) != (value is np):
            return False
        for attribute_name in use.attributes:
            if type(value) in (*_CONTAINERS, *CONSTANTS, np.ndarray, np.memmap, re.Pattern):
                break
            if issubclass(type(value), type | np.ufunc) and _is_harmless(value):
                break
            value, name = attribute(value, attribute_name), attribute_name
            if value is np:
                return False
        is_code = issubclass(type(value), _CODE)
        self.reads_variables |= not (is_librarys or is_code)
        # `writes_of` goes by names, so each has to mean what it usually does.
        if _draws(value) and (value.__name__ == "shuffle") != (name == "shuffle"):
            return False
        is_numpys = type(value) in (np.ufunc, type(np.sum))
        if is_numpys and name != value.__name__ and vars(np).get(name) is not value:
            return False
        is_users = type(value) in (types.FunctionType, types.MethodType, functools.partial)
        return not (name in MAKERS and is_users and not _is_harmless(value)) and self.admits(value)


def _changes_argument(function: Any) -> bool:
    """Whether a function that is marked with `fl.pure` may break its promise, by its own code."""
    forms = (function, getattr(function, "__func__", None), inherited(type(function), "__call__"))
    codes = (form.__code__ for form in forms if type(form) is types.FunctionType)
    return any(writes_of(code) is not Writes.OWN for code in codes)


def _is_library_module(value: Any) -> bool:
    if type(value) is not types.ModuleType:
        return False
    return value is np or value.__name__.partition(".")[0] in sys.stdlib_module_names


def _draws(value: Any) -> bool:
    """Whether this is a function of `random` or `np.random`, and so a method of their generator."""
    if not (callable(value) and type(value).__name__.endswith("method")):
        return False
    modules = filter(None, map(sys.modules.get, ("random", "numpy.random")))
    name = getattr(value, "__name__", "")
    return hasattr(value, "__self__") and any(getattr(x, name, None) is value for x in modules)


def _is_harmless(value: Any) -> bool:
    """Whether this is a library's function or class that has no effect, or one of its constants."""
    if library.stand_in(value) is not None:
        return True
    if (datetime := sys.modules.get("datetime")) and type(value) in (
        datetime.timezone,
        datetime.timedelta,
        datetime.date,
        datetime.datetime,
    ):
        return True
    if not issubclass(type(value), _CODE):
        return False
    module, name = getattr(value, "__module__", None) or "", value.__name__
    if getattr(sys.modules.get(module), name, None) is not value:
        return False
    if module == "numpy":
        return not _WITH_EFFECTS.fullmatch(name)
    is_whole = module in _WHOLE_MODULES and name not in _EXCEPT
    return is_whole or name in _FUNCTIONS.get(module, "").split()
