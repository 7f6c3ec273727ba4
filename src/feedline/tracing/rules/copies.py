"""What a trace calls in place of `copy.copy` and `copy.deepcopy`."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tracing.inspection.attributes import is_constant
from feedline.tracing.ir.builder import emit, refuse
from feedline.tracing.primitives.elementwise import DEEP_COPY
from feedline.tracing.tracers.arrays import made
from feedline.tracing.tracers.base import Sealed, Traced, resolved, wrap
from feedline.tracing.tracers.lists import List


def _copied(value: Any, of_item: Callable[[Any], Any]) -> Any:
    """A new object like `value`, which holds what `of_item` gives for each of its items."""
    value = resolved(value)
    if isinstance(value, Sealed) and isinstance(value, dict | list | tuple):
        value = value._original
    if isinstance(value, Traced):
        return wrap(value._value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return made(np.array(value))
    if type(value) is dict and is_constant(tuple(value)):
        return {key: of_item(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(of_item, value))
    return value if is_constant(value) else refuse("it copies something other than plain data")


def _deep_copy(x: Any) -> Any:
    # An object that is reached twice has one copy. Holding the original keeps its `id` in use.
    copies: dict[int, tuple[Any, Any]] = {}

    def of_item(item: Any) -> Any:
        if id(item := resolved(item)) not in copies:
            copies[id(item)] = item, (new := deeply(item))
            if isinstance(item, Traced):  # A frozen tracer may alias another item, as may its copy.
                new._frozen = item._root._frozen
        return copies[id(item)][1]

    def deeply(value: Any) -> Any:
        is_list = isinstance(value, List)
        return List(emit(DEEP_COPY, value._value)) if is_list else _copied(value, of_item)

    return deeply(resolved(x))


RULES: dict[Any, Callable[..., Any]] = {
    copy.copy: lambda x: _copied(x, lambda item: item),
    copy.deepcopy: _deep_copy,
}
