"""The object that stands for a list whose length may differ between elements, as `split` gives."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.tracing.inspection.bytecode import is_assigning_in_place
from feedline.tracing.ir.builder import CodePath, current, emit, refuse
from feedline.tracing.ir.program import Form, Region, Type, Value, shape_of
from feedline.tracing.primitives import indexing
from feedline.tracing.primitives.arranging import CONCATENATE, STACK
from feedline.tracing.primitives.branches import BLANK, EACH, ITEM, CodePaths
from feedline.tracing.primitives.elementwise import as_value, retyped
from feedline.tracing.tracers.base import (
    MAX_UNROLLED,
    Lazy,
    Traced,
    call_each,
    is_traced,
    kind_of,
    operand_of,
    resolved,
    unsealed,
    wrap,
)
from feedline.tracing.tracers.heap import Heap
from feedline.tracing.tracers.mistakes import (
    require_comparable,
    require_no_list_mistake,
    require_same_text,
)
from feedline.tracing.tracers.strings import String


class List(Traced):
    __slots__ = ()

    @classmethod
    def _stands_for(cls, kind: Type) -> bool:
        return kind.is_list

    def copy(self) -> List:
        return List(self._value)

    def append(self, item: Any) -> None:
        self.extend([item])

    def extend(self, items: Any) -> None:
        self._change((self + listed(items))._value)

    def insert(self, index: Any, item: Any) -> None:
        self._change((self[:index] + [item] + self[index:])._value)  # noqa: RUF005

    def index(self, item: Any) -> Any:
        require_same_text(item, self)
        return call_each(list.index, self, item, returns=int)

    def count(self, item: Any) -> Any:
        require_same_text(item, self)
        return call_each(list.count, self, item, returns=int)

    def __contains__(self, item: Any) -> bool:
        return bool(self._has(item))

    def _has(self, item: Any) -> Any:
        require_same_text(item, self)
        return call_each(operator.contains, self, item, returns=bool)

    def __getitem__(self, key: Any) -> Any:
        item, key = kind_of(self).item, operand_of(key)
        if key is None or key is Ellipsis or (type(key) is not slice and shape_of(key)):
            refuse("it indexes a list as if it were an array")
        value = indexing.index(_as_array(self), (key,))
        kind = item.listed(value.type.shape[0]) if type(key) is slice else item
        return _frozen(retyped(value, kind))

    def __add__(self, other: Any) -> Any:
        require_no_list_mistake(operator.add, self, resolved(other))
        return concatenated(self, other)

    def __radd__(self, other: Any) -> Any:
        if is_assigning_in_place():
            refuse("it extends a list in place by one whose length may differ between elements")
        return concatenated(other, self)

    def __iadd__(self, other: Any) -> Any:
        self.extend(other)
        return self


def listed(items: Any) -> Any:
    """`list(items)`."""
    items = resolved(items)
    if isinstance(items, Lazy):
        return items.taken()
    if not is_dynamic(items):
        return list(items)
    if isinstance(items, String):
        item = str if kind_of(items).dtype is str else int
        return call_each(list, items, returns=Type.python(item).listed())
    if kind_of(items).rank > 1:
        items._root._frozen = True  # The rows are views.
    return List(retyped(items._value, kind_of(items).item.listed(kind_of(items).shape[0])))


def is_dynamic(items: Any) -> bool:
    """Whether a loop over `items` can't be unrolled, since their number is unknown or large."""
    if not isinstance(items, Traced):
        return isinstance(items, Lazy)
    sizes = kind_of(items).shape[:1]
    return isinstance(items, String) or any(n is None or n > MAX_UNROLLED for n in sizes)


def each(items: Any, comprehension: Callable[[list[Any]], Iterable[Any]]) -> List:
    """Trace a comprehension once, on a symbolic item, and return the list that it gives."""
    builder, sequence = current(), listed(items)._value
    item = builder.value(ITEM, sequence, depth=builder.path.depth)
    heap, draws = Heap(comprehension), builder.path.draws
    before = heap.read()

    def for_one_item() -> Any:
        results = list(map(resolved, comprehension([_frozen(item)])))
        if not heap.complete:
            refuse("its comprehension uses an object that may change, such as an iterator")
        if not heap.holds(before) or builder.path.draws != draws:
            refuse("its comprehension has effects, and a length that may differ between elements")
        if len(results) > 1 or any(isinstance(x, list | tuple | dict | List) for x in results):
            refuse("its comprehension gives several values for each item")
        for result in results:
            if isinstance(result, Traced):
                result._root._frozen = True
        return operand_of(results[0]) if results else BLANK

    with builder.following(inner := CodePath(builder.path)):
        paths = CodePaths(for_one_item)
        results = paths.results
        kind = _item_type([wrap(x) for x in results if x is not BLANK])
        pairs = [(result is not BLANK, result) for result in results]
        outputs = paths.join([Type.python(bool), kind], pairs.__getitem__)
    body = Region(tuple(inner.segments[0]), tuple(outputs))
    captured = (value for value in body.captured if value is not item)
    return List(emit(EACH, sequence, *captured, item=item, body=body, kind=kind.listed()))


def _item_type(items: list[Any]) -> Type:
    kinds = {repr(kind): kind for kind in map(kind_of, items)}
    if len(kinds) != 1 or None in (kind := kinds.popitem()[1]).shape:
        refuse("it makes a list of several types, whose length may differ between elements")
    return kind


def concatenated(*parts: Any) -> List:
    """The sum of some lists, of which at least one is traced."""
    lists = [unsealed(resolved(part)) for part in parts]
    if not all(isinstance(part, list | List) for part in lists):
        refuse("it adds a list to something else")
    lists = [part if isinstance(part, List) else list(map(resolved, part)) for part in lists]
    plain = [item for part in lists if isinstance(part, list) for item in part]
    traced = [Traced(Value(kind_of(part).item)) for part in lists if isinstance(part, List)]
    if (kind := _item_type(plain + traced)).rank:
        refuse("it adds up lists of arrays")
    arrays = [_as_array(part) for part in lists if isinstance(part, List) or part]
    value = emit(CONCATENATE, *arrays, axis=0)
    return List(retyped(value, kind.listed(value.type.shape[0])))


def _as_array(items: Any) -> Any:
    if isinstance(items, List):
        return retyped(items._value, kind_of(items)._replace(form=Form.ARRAY))
    if not is_traced(items) and (array := operand_of(items)).dtype == kind_of(items[0]).dtype:
        return array
    return emit(STACK, *map(as_value, map(operand_of, items)), axis=0)


def _frozen(value: Value) -> Any:
    """The tracer of a list's item. An array is frozen, since the list still refers to it."""
    tracer = wrap(value)
    tracer._frozen = value.type.form is Form.ARRAY
    return tracer


def _comparison(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: List, other: Any) -> Any:
        require_comparable(self, other := resolved(other))
        require_no_list_mistake(function, self, other)
        is_numpy = isinstance(other, Traced) and kind_of(other).form in (Form.SCALAR, Form.ARRAY)
        if is_numpy or isinstance(other, np.generic | np.ndarray):
            refuse("it leaves it to NumPy to compare a list")
        return call_each(function, self, other, returns=bool)

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(List, f"__{_name}__", _comparison(getattr(operator, _name)))
