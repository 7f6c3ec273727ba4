"""Recognises the objects through which a function keeps state or gets it from elsewhere.

Libraries are known by name, so that none of them has to be imported. The tables here have the
top-level package and the name of a class or function, as `short_name` gives them.
"""

import collections
import datetime
import functools
import io
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from feedline.base.errors import is_own_file
from feedline.engine.draws import next_draw
from feedline.tracing.inspection.attributes import (
    CONSTANTS,
    CYTHON_FUNCTION,
    MISSING,
    attribute,
    inherited,
    locate,
    value_in,
)
from feedline.tracing.inspection.bytecode import MUTATORS, Reference, names_in

CONTAINERS = (list, dict, set, bytearray, collections.deque, np.ndarray)
SEED_KEYWORDS = frozenset({"generator", "key", "random_state", "rng", "seed"})

_ROUTINES = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_BOUND = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_GENERATORS = {
    *("random.Random", "_random.Random", "torch.Generator", "tensorflow.Generator"),
    *("numpy.Generator", "numpy.RandomState", "numpy.BitGenerator"),
}
_QUEUES = {"queue.Queue", "_queue.SimpleQueue", "multiprocessing.Queue"}
_CLOCKS = "time monotonic perf_counter process_time thread_time clock_gettime".split()
_SYSTEM = {
    *(f"time.{clock}{unit}" for clock in _CLOCKS for unit in ("", "_ns")),
    *(f"{system}.{name}" for system in ("posix", "nt") for name in ("urandom", "getrandom")),
    *(f"uuid.uuid{version}" for version in "14678"),
    *(f"secrets.{name}" for name in ("randbelow", "token_bytes", "token_hex", "token_urlsafe")),
    *("random.SystemRandom", "builtins.input"),
}
_CLOCKS_UNLESS_GIVEN_A_TIME = {"time.localtime", "time.gmtime", "time.ctime", "time.asctime"}
_OF_GLOBAL_GENERATORS = {
    *("numpy.seed", "numpy.ranf", "numpy.sample", "numpy.get_bit_generator"),
    *(f"torch.{name}" for name in "rand randn randint randperm normal bernoulli".split()),
    *(f"torch.{name}" for name in "rand_like randn_like randint_like multinomial poisson".split()),
    *("torch.random_split", "torch.gumbel_softmax"),
}
_MAX_ITEMS = 256


def short_name(value: Any) -> str:
    """A class's or function's package and name, as in `numpy.default_rng`. Otherwise empty."""
    if not (issubclass(type(value), type) or _is_routine(value)):
        return ""
    module = getattr(value, "__module__", None) or ""
    if getattr(value, "__qualname__", "").startswith("_VariableFunctionsClass."):
        module = "torch"
    return f"{str(module).partition('.')[0]}.{getattr(value, '__name__', '')}"


def ancestors(cls: Any) -> frozenset[str]:
    """The short names of a class and its bases."""
    return _short_names(cls.__mro__) if type(cls).__hash__ is not None else frozenset()


@functools.lru_cache(maxsize=1024)
def _short_names(classes: tuple[type, ...]) -> frozenset[str]:
    return frozenset(map(short_name, classes))


def is_generator(value: Any) -> bool:
    """Whether a value is a random number generator, or a module that stands for a global one."""
    if type(value) is types.ModuleType:
        return value.__name__ in ("random", "numpy.random")
    return not _GENERATORS.isdisjoint(ancestors(type(value)))


def is_private_generator(value: Any) -> bool:
    """Whether a value is a generator other than the global one of a library."""
    if type(value) is types.ModuleType or not is_generator(value):
        return False
    if value is getattr(sys.modules.get("torch"), "default_generator", None):
        return False
    modules = (sys.modules.get(name) for name in ("random", "numpy.random"))
    return not any(module and value is module.shuffle.__self__ for module in modules)


def makes_generator(value: Any) -> bool:
    """Whether calling a value gives a generator, which the system seeds unless the caller does."""
    if short_name(value) in ("numpy.default_rng", "numpy.SeedSequence"):
        return True
    return issubclass(type(value), type) and not _GENERATORS.isdisjoint(ancestors(value))


def uses_generator(routine: Any) -> bool:
    """Whether a routine draws from a generator that outlives the call."""
    if short_name(routine) in _OF_GLOBAL_GENERATORS:
        return True
    owner = getattr(routine, "__self__", None) if _is_routine(routine) else None
    return type(owner) is not types.ModuleType and is_generator(owner)


def asks_the_system(routine: Any, *, has_arguments: bool = False) -> bool:
    """Whether a routine reads a clock, the system's entropy, or a stream that it is bound to."""
    name = short_name(routine)
    if name in _SYSTEM or (name in _CLOCKS_UNLESS_GIVEN_A_TIME and not has_arguments):
        return True
    if not (_is_routine(routine) or type(routine) is types.MethodWrapperType):
        return False
    owner: Any = getattr(routine, "__self__", None)
    method = getattr(routine, "__name__", "")
    if issubclass(type(owner), type):
        return issubclass(owner, datetime.date) and method in ("now", "today", "utcnow")
    return is_stream(owner, method)


def is_stream(value: Any, method: str = "") -> bool:
    """Whether calling `method` on a value, or iterating if that is empty, consumes its items."""
    kind = type(value)
    if issubclass(kind, io.IOBase):  # Writing to a file, like `print`, does not count.
        is_read = method.startswith("read") or method == "__next__"
        return is_read or (not method and not value.closed and not value.writable())
    if is_queue(value):
        return method.startswith("get")
    if "numpy.SeedSequence" in ancestors(kind):
        return method == "spawn"
    if (step := inherited(kind, "__next__")) is MISSING:
        return False
    return method in ("", "__next__") or type(step) is not types.FunctionType


def is_source(value: Any) -> bool:
    """Whether a value is a generator, a clock or a stream, and so may differ at each use."""
    tests = uses_generator, asks_the_system, makes_generator, is_private_generator, is_stream
    return any(test(value) for test in tests)


def is_queue(value: Any) -> bool:
    return not _QUEUES.isdisjoint(ancestors(type(value)))


def is_written(value: Any, reference: Reference) -> bool:
    """Whether the reference changes `value`, which it names or passes through."""
    if type(value) is types.BuiltinMethodType and value.__name__ in MUTATORS:
        return issubclass(type(value.__self__), CONTAINERS)
    if reference.assigned_into:
        return type(value) not in CONSTANTS
    return reference.mutated and (issubclass(type(value), CONTAINERS) or is_queue(value))


def contents_of(container: Any) -> list[Any]:
    """The first items of one of Python's containers, or a dict's first values. Others have none."""
    kind = type(container)
    base: Any
    for base in (dict, list, tuple, set, frozenset, collections.deque, types.MappingProxyType):
        if issubclass(kind, base):
            items = base.values(container) if hasattr(base, "values") else base.__iter__(container)
            return [item for item, _ in zip(items, range(_MAX_ITEMS), strict=False)]
    return []


@functools.lru_cache(maxsize=1024)
def has_keyed_draws(function: types.FunctionType) -> bool:
    """Whether one of feedline's own functions may draw numbers that are keyed to the element."""
    found: list[Any] = [function]
    for caller in found:  # The list grows during the loop.
        for value in (*_parts_of(caller), *map(caller.__globals__.get, names_in(caller.__code__))):
            is_ours = type(value) is types.FunctionType and is_own_file(value.__code__.co_filename)
            if is_ours and value not in found:
                found.append(value)
    return next_draw in found


def reachable_by_name(root: Any, enters: Callable[[str], bool]) -> Iterator[tuple[str, Any]]:
    """Every object that a callable could reach through the names in its code, with its name.

    This reads no bytecode, and so works on any Python. It enters the functions of the files that
    `enters` accepts, and tries each name that they use as an attribute of each object.
    """
    names = dict.fromkeys(f"__{x}__" for x in ("call", "get", "getitem", "init", "iter", "next"))
    found: dict[int, Any] = {}
    tried: dict[int, int] = {}
    waiting: list[tuple[str, Any]] = [("", root)]
    while waiting:
        for name, value in waiting:  # The list grows during the loop.
            if value is MISSING or type(value) in CONSTANTS or id(value) in found:
                continue
            found[id(value)] = value
            yield name, value
            waiting += [(name, part) for part in _parts_of(value)]
            if type(value) is types.FunctionType and enters(value.__code__.co_filename):
                names |= (own := dict.fromkeys(names_in(value.__code__)))
                waiting += [(x, value.__globals__.get(x, MISSING)) for x in own]
                waiting += [(x, sys.modules.get(x, MISSING)) for x in own]
        waiting = []
        for key, value in found.items():
            # A method is bound anew at each lookup, so its own methods would never end.
            for name in () if type(value) in _BOUND else list(names)[tried.get(key, 0) :]:
                part = attribute(value, name)
                waiting.append((name, locate(value, name)[0] if part is MISSING else part))
            tried[key] = len(names)


def _parts_of(value: Any) -> list[Any]:
    kind = type(value)
    if kind is types.FunctionType:
        cells = (value_in(cell) for cell in value.__closure__ or ())
        return [*cells, value.__defaults__, value.__kwdefaults__]
    if kind is types.MethodType:
        return [value.__func__, value.__self__]
    if kind is functools.partial:
        return [value.func, value.args, value.keywords]
    if kind is property:
        return [value.fget]
    if kind in (staticmethod, classmethod):
        return [value.__func__]
    return [attribute(value, "func"), attribute(value, "__wrapped__"), *contents_of(value)]


def _is_routine(value: Any) -> bool:
    kind = type(value)
    return kind in _ROUTINES or kind.__name__ in (CYTHON_FUNCTION, "builtin_method")
