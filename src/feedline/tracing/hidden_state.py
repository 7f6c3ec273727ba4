"""Recognises the objects through which a function keeps state or gets it from elsewhere."""

import collections
import datetime
import importlib
import io
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.tracing.bytecode import MUTATORS, Reference

_ROUTINES = (types.FunctionType, types.BuiltinFunctionType, types.MethodType)
_CONTAINERS = (list, dict, set, bytearray, collections.deque, np.ndarray)

# By the first part of the module's name, so that none of them has to be imported.
_GENERATORS = {"random.Random", "numpy.Generator", "numpy.RandomState", "torch.Generator"}
_SEEDED_BY_THE_SYSTEM = {*_GENERATORS, "numpy.default_rng"}
_QUEUES = {"queue.Queue", "_queue.SimpleQueue", "multiprocessing.Queue"}
_CLOCKS = ("time", "monotonic", "perf_counter", "process_time")
_SOURCES = {
    *(f"time.{clock}{unit}" for clock in _CLOCKS for unit in ("", "_ns")),
    *("posix.urandom", "nt.urandom", "uuid.uuid1", "uuid.uuid4", "numpy.seed"),
    *(f"secrets.{name}" for name in ("randbelow", "token_bytes", "token_hex", "token_urlsafe")),
    *(f"torch.{name}" for name in ("rand", "randn", "randint", "randperm", "normal", "bernoulli")),
    *(f"torch.{name}" for name in ("rand_like", "randn_like", "multinomial")),
}


def module_with_sources(name: str) -> types.ModuleType | None:
    """The module that a function imports within itself, if it is one to draw from."""
    if name in ("datetime", "numpy", "os", "random", "secrets", "time", "uuid"):
        return importlib.import_module(name)
    return sys.modules.get(name) if name == "torch" else None


def is_hidden_source(value: Any, reference: Reference, attributes: tuple[str, ...]) -> bool:
    """Whether using `value`, by way of `attributes`, gives something else each time."""
    if isinstance(value, type) or (callable(value) and _is_routine(value)):
        name = _short_name(value)
        if name in _SOURCES or (name in _SEEDED_BY_THE_SYSTEM and reference.called_bare):
            return True
        owner = getattr(value, "__self__", None)
        if isinstance(owner, type) and issubclass(owner, datetime.date):
            return value.__name__ in ("now", "today", "utcnow")
        if owner is None or isinstance(owner, type | types.ModuleType):
            return False
        value, attributes = owner, (value.__name__,)

    names = set(map(_short_name, type(value).__mro__))
    method = attributes[0] if attributes else ""
    if isinstance(value, io.IOBase):  # Writing a log is no more state than `print` is.
        return method.startswith("read") or (
            not method and not value.closed and not value.writable()
        )
    if names & _QUEUES:
        return method.startswith("get")
    return bool(names & _GENERATORS) or isinstance(value, Iterator)


def is_written(value: Any, reference: Reference) -> bool:
    """Whether the reference changes `value`, which it names or passes through."""
    if isinstance(value, types.BuiltinMethodType) and value.__name__ in MUTATORS:
        return isinstance(value.__self__, _CONTAINERS)
    is_queue = not _QUEUES.isdisjoint(map(_short_name, type(value).__mro__))
    is_container = isinstance(value, _CONTAINERS) or is_queue
    return reference.assigned_into or (reference.mutated and is_container)


def _is_routine(value: Any) -> bool:
    return isinstance(value, _ROUTINES) or type(value).__name__ == "cython_function_or_method"


def _short_name(value: Any) -> str:
    module = getattr(value, "__module__", None) or ""
    return f"{module.partition('.')[0]}.{getattr(value, '__name__', '')}"
