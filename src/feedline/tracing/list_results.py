"""Works out the classes of the items of a list that a traced function returns.

The program computes such a list as an array. The classes restore it for the next function.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import current
from feedline.tracing.ir.program import Form, Type, UntraceableError
from feedline.tracing.tracers.base import Traced, kind_of, options_of, unsealed

Classes = list[set[type]]
"""The classes that each position of a list may have. One set stands for every position."""


def classes_in(leaf: Any) -> list[Classes | None]:
    """The `Classes` of each option of a result's leaf, with `None` for one that is no list."""
    return list(map(_classes_in, map(unsealed, options_of(leaf))))


def item_classes(versions: Sequence[Classes | None], dtype: Any) -> tuple[type, ...] | None:
    """The `items` of a leaf's `ListSpec`, given its versions on all paths. `None` for no list.

    Where a number's class depends on the path, it gets the list's common dtype.
    """
    lists = [version for version in versions if version is not None]
    if not lists:
        return None
    if len(lists) < len(versions) and not any(lists):
        current().retypes = True  # An empty list is converted to the other branches' array type.
        return None
    if len(lists) < len(versions):
        raise UntraceableError("only some of its branches return a list")
    filled = [version for version in lists if version] or [[{float}]]
    if len(set(map(len, filled))) > 1 or len(filled) < len(lists):
        filled = [[set().union(*version)] for version in filled]
    positions = [set().union(*options) for options in zip(*filled, strict=True)]
    everywhere = set().union(*positions)
    if len(everywhere) == 1:
        return tuple(everywhere)
    if everywhere & {list, np.ndarray} or np.dtype(dtype).kind not in "biuf":
        raise UntraceableError("it returns a list of several types")
    current().retypes |= any(len(options) > 1 for options in positions)
    classes = [options.pop() if len(options) == 1 else dtype.type for options in positions]
    return tuple(classes) if len(set(classes)) > 1 else (classes[0],)


def _classes_in(leaf: Any) -> Classes | None:
    if isinstance(leaf, Traced):
        return [{_class_of(kind_of(leaf).item)}] if kind_of(leaf).is_list else None
    if type(leaf) is not list:
        return None
    options = [list(map(unsealed, options_of(item))) for item in leaf]
    kinds = {repr(_innermost(x)) for each in options for x in each}
    classes = [set(map(_class_of_item, each)) for each in options]
    if len(kinds) > 1 and any(each & {list, np.ndarray} for each in classes):
        raise UntraceableError("it returns a list of several types")
    return classes


def _class_of_item(item: Any) -> type:
    if (nested := _classes_in(item)) is None:
        return _class_of(kind_of(item))
    classes = set().union(*nested)
    if len(classes) != 1 or classes.pop().__module__ != "builtins":
        raise UntraceableError("it returns nested lists of several types")
    return list


def _innermost(item: Any) -> Any:
    """The dtype of the first number or string in an item."""
    while type(item) is list and item:
        item = unsealed(options_of(item[0])[0])
    return None if type(item) is list else kind_of(item).dtype


def _class_of(kind: Type) -> type:
    if kind.rank:
        return list if kind.form is Form.LIST else np.ndarray
    return type(kind.example())
