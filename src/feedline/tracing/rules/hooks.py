"""What a rewritten function calls in place of the constructs that `rewriting.py` has replaced."""

import copy
import functools
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

from feedline.tracing.ir.builder import current
from feedline.tracing.rules import python_rules
from feedline.tracing.tracers import strings
from feedline.tracing.tracers.base import Lazy, is_traced, resolved
from feedline.tracing.tracers.heap import Heap
from feedline.tracing.tracers.lists import concatenated, each, is_dynamic
from feedline.tracing.tracers.lookups import SEALED, sealed
from feedline.tracing.tracers.merging import merged
from feedline.tracing.tracers.opaque import Opaque

_LOOKING_UP = {"get", "index"}
HOOKED_METHODS = {*strings.METHODS, *_LOOKING_UP}
"""The methods of Python's strings and containers that may be called with a tracer."""


class _Key:
    """`_Key()[1:2]` gives the key as an object, since a slice can only be written in brackets."""

    def __getitem__(self, key: Any) -> Any:
        return key


def _merged(run: Callable[[], Any]) -> Any:
    return merged(run, Heap(run)) if current().merges else run()


def _for_lookup(container: Any, *arguments: Any) -> Any:
    """The container, or a stand-in for it if a traced value is to be looked up."""
    if type(container) not in SEALED or not is_traced(*arguments):
        return container
    return sealed(copy.copy(container))  # The function may go on to change its own.


def _subscript(container: Any, key: Any) -> Any:
    if type(container) in (str, bytes) and is_traced(key):
        return strings.subscript(container, key)
    return _for_lookup(container, key)[key]


def _contains(item: Any, container: Any) -> Any:
    container = _for_lookup(resolved(container), item)
    if strings.text_type(container):
        return strings.contains(container, item)
    return container._has(item) if hasattr(type(container), "_has") else item in container


def _method(owner: Any, name: str) -> Any:
    if type(owner) in (str, bytes) and hasattr(owner, name):
        return functools.partial(strings.call_method, name, owner)
    if type(owner) in SEALED and name in _LOOKING_UP:
        return lambda *arguments: getattr(_for_lookup(owner, *arguments[:1]), name)(*arguments)
    return getattr(owner, name)


def _modulo(left: Any, right: Any) -> Any:
    formats = strings.text_type(left) and is_traced(left, right) and not isinstance(right, dict)
    return strings.interpolated(left, right) if formats else left % right


def _listed(items: Any, comprehension: Callable[[Any], Iterable[Any]]) -> Any:
    items = resolved(items)
    return each(items, comprehension) if is_dynamic(items) else comprehension(items)


def _chained(*parts: Any) -> Any:
    """`[a, *b]`, given as `[a]` and `list(b)`."""
    if all(type(part) is list for part in parts):
        return [item for part in parts for item in part]
    return concatenated(*parts)


def _formatted(value: Any, spec: Any) -> Any:
    is_as_it_is = type(spec) is str and not spec and not isinstance(value, Opaque)
    is_as_it_is = is_as_it_is and strings.text_type(value) is str
    return value if is_as_it_is else python_rules.RULES[format](value, spec)


def _generated(items: Any, generator: Callable[[Any], Iterable[Any]]) -> Any:
    items = resolved(items)
    return Lazy(each, items, generator) if is_dynamic(items) else generator(items)


HOOKS = SimpleNamespace(
    merged=_merged,
    key=_Key,
    subscript=_subscript,
    contains=_contains,
    method=_method,
    modulo=_modulo,
    listed=_listed,
    chained=_chained,
    format=_formatted,
    generated=_generated,
    joined=lambda *parts: strings.call_method("join", "", parts),
    **{function.__name__: python_rules.RULES[function] for function in (list, str, repr, ascii)},
)
