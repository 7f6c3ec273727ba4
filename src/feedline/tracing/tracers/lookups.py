"""Stand-ins for dicts, lists, tuples and sets, in which a traced value can be looked up."""

import functools
import operator
from collections import OrderedDict
from collections.abc import KeysView, Sequence
from typing import Any, NoReturn

import numpy as np

from feedline.data.column import borrow
from feedline.data.elements import object_array
from feedline.tracing.inspection.bytecode import MUTATORS
from feedline.tracing.ir.builder import identity, refuse
from feedline.tracing.ir.program import Form, type_of
from feedline.tracing.primitives import indexing
from feedline.tracing.primitives.elementwise import retyped
from feedline.tracing.tracers.base import (
    Sealed,
    Traced,
    call_each,
    is_traced,
    kind_of,
    require,
    resolved,
    wrap,
)
from feedline.tracing.tracers.merging import merged
from feedline.tracing.tracers.mistakes import require_same_text
from feedline.tracing.tracers.strings import text_type

_MAX_COMPARED = 8
_MAX_UNLIKE = 64
_NO_DEFAULT = object()


class _Container(Sealed):
    is_written = False

    def __iter__(self) -> Any:
        return iter(self._original)  # A copy of a set may have another order.

    def __contains__(self, item: Any) -> bool:
        return bool(self._has(item))

    def _has(self, item: Any) -> Any:
        if not is_traced(item := resolved(item)):
            return item in self._original
        require_same_text(item, self._original)
        return call_each(operator.contains, self, item, returns=bool)

    @functools.cached_property
    def _tables(self) -> dict[Any, Any]:
        """Cached lookup tables. The builder identifies a large constant by its address."""
        return {}

    def _picked(self, values: Sequence[Any], position: Any, key: Any = None) -> Any:
        """Trace `values[position]`. `key` identifies `values` in the cache of tables."""
        if key not in self._tables:
            self._tables[key] = _table(values)
        if (table := self._tables[key]) is not None:
            result = wrap(retyped(indexing.index(table, (position._value,)), type_of(values[0])))
            result._frozen = True
            return result
        if len(values) > _MAX_UNLIKE:
            refuse("it looks up values of several types")
        require((-len(values) <= position) & (position < len(values)))
        place = position % len(values)
        found = (x for index, x in enumerate(values[:-1]) if place == index)
        return next(found, values[-1])


class _Mapping(_Container):
    def __getitem__(self, key: Any) -> Any:
        return self._found(key, _NO_DEFAULT) if is_traced(key) else self._original[key]

    def get(self, key: Any, default: Any = None) -> Any:
        return self._found(key, default) if is_traced(key) else self._original.get(key, default)

    def _has(self, item: Any) -> Any:
        if not is_traced(item := resolved(item)):
            return item in self._original
        require_same_text(item, self._original)
        return call_each(self._positions.__contains__, item, returns=bool)

    def keys(self) -> Any:
        return KeysView(self)  # type: ignore[arg-type]

    @functools.cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: position for position, key in enumerate(self._original)}

    def _found(self, key: Any, default: Any) -> Any:
        require_same_text(key := resolved(key), self._original)
        values = list(self._original.values())
        if default is _NO_DEFAULT:
            return self._picked(values, call_each(self._positions.__getitem__, key, returns=int))
        position = call_each(self._positions.get, key, -1, returns=int)
        if _table([*values[:1], default]) is not None:
            return self._picked([*values, default], position, identity(default))
        return merged(lambda: default if position < 0 else self._picked(values, position))


class _Sequence(_Container):
    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key := resolved(key), Traced):
            return self._original[key]
        kind = kind_of(key)
        if kind.rank or (kind.kind not in "iu" and type(kind.example()) is not bool):
            refuse(f"it indexes a list with {kind}")
        return self._picked(self._original, _as_int(key))

    def index(self, item: Any) -> Any:
        require_same_text(item := resolved(item), self._original)
        return call_each(operator.indexOf, self, item, returns=int)

    def _has(self, item: Any) -> Any:
        kinds = set(map(type, self._original))
        if isinstance(item := resolved(item), Traced) and not kind_of(item).rank:
            alike = kinds == {text_type(item)} if text_type(item) else kinds <= {int, float}
            if float in kinds and any(x != x for x in self._original if type(x) is float):
                refuse("it looks for a number among NaN, which only the very same object matches")
            if alike and 0 < len(self._original) <= _MAX_COMPARED:
                matches = functools.reduce(operator.or_, (item == x for x in self._original))
                return matches.item() if type(kind_of(matches).example()) is np.bool_ else matches
        return item in self._original if is_traced(self._original) else super()._has(item)


def _as_int(key: Any) -> Any:
    """Convert a traced NumPy integer or `bool` to a Python `int`."""
    return key + 0 if kind_of(key).form is Form.PYTHON else key.item()


def _table(values: Sequence[Any]) -> Any:
    """The values as one array, if they are constants of one type."""
    if len(kinds := set(map(type, values))) != 1:
        return None
    if (kind := kinds.pop()) in (str, bytes):
        return borrow(object_array(values))
    if issubclass(kind, np.ndarray) and len({(x.shape, x.dtype) for x in values}) > 1:
        return None
    if not (kind in (bool, int, float) or issubclass(kind, np.number | np.bool_ | np.ndarray)):
        return None
    table = np.array(values)
    return borrow(table) if table.dtype == type_of(values[0]).dtype else None


def _note_write(self: _Container, *arguments: Any, **options: Any) -> NoReturn:
    self.is_written = True
    refuse("it changes a container that it has captured")


def _sealed_class(kind: type, base: type) -> type:
    in_place = "setitem delitem iadd imul ior iand isub ixor".split()
    changing = {*MUTATORS, *(f"__{name}__" for name in in_place), "move_to_end"}
    names = (name for name in dir(kind) if name in changing or name.endswith("_update"))
    return type(kind.__name__, (base, kind), dict.fromkeys(names, _note_write))


SEALED: dict[type, type] = {
    **{kind: _sealed_class(kind, _Mapping) for kind in (dict, OrderedDict)},
    **{kind: _sealed_class(kind, _Sequence) for kind in (list, tuple)},
    **{kind: _sealed_class(kind, _Container) for kind in (set, frozenset)},
}


def sealed(container: Any) -> Any:
    """A stand-in that looks values up in one of Python's containers, and refuses changes."""
    kind = type(container)
    if kind is OrderedDict:  # Its constructor would go through the refusal.
        copy = SEALED[kind]()
        for pair in container.items():
            OrderedDict.__setitem__(copy, *pair)
    else:
        copy = SEALED[kind](container)
    copy._original = container
    return copy
