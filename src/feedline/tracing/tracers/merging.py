"""Merges the paths through a piece of a function, so that what follows is traced once.

Without merging, thirteen columns with an `if` each would make 8,192 paths.
"""

import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import current, identity
from feedline.tracing.ir.program import Type, Value, type_of
from feedline.tracing.primitives.arranging import common_shape
from feedline.tracing.primitives.branches import BLANK, CodePaths
from feedline.tracing.primitives.elementwise import as_value
from feedline.tracing.tracers.base import (
    Mixed,
    Traced,
    operand_of,
    options_of,
    resolved_as,
    resolving,
    wrap,
)
from feedline.tracing.tracers.heap import Heap

_CONSTANTS = (bool, int, float, str, bytes, np.number, np.bool_)


class _CannotMerge(Exception):
    """The paths end with objects that no single tracer or container can stand for."""


def merged(run: Callable[[], Any], heap: Heap | None = None) -> Any:
    """Trace every path through `run` and merge the results. `run` may change only `heap`."""
    heap = heap or Heap()
    if not heap.complete:
        return run()
    before = heap.read()

    def from_the_start() -> tuple[Any, list[Any]]:
        heap.write(before)
        return run(), heap.read()

    paths = CodePaths(from_the_start)
    try:
        result, after = _PathMerger(paths, heap).outcome()
    except _CannotMerge:
        return from_the_start()[0]
    heap.write(after)
    return result


def merging(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adapt a function without side effects so that any argument may be a `Mixed`."""
    call = resolving(function)

    def merge(*arguments: Any, **options: Any) -> Any:
        if any(isinstance(x, Mixed) for x in (*arguments, *options.values())):
            return merged(lambda: call(*arguments, **options))
        return function(*arguments, **options)

    return merge


class _MergedLeaf:
    """A number, string or array that differs between the paths. It has a slot for each type."""

    def __init__(self, objects: Sequence[Any]):
        self.objects = objects
        self.slots: dict[Any, dict[int, tuple[Any, Any]]] = {}
        """By type and path index: a flag for whether the leaf has that type, and its operand."""
        self.result: Any = None

    def read(self, path: int) -> None:
        given = self.objects[path]
        flags = given._flags if isinstance(given, Mixed) else [True]
        for flag, option in zip(flags, options_of(given), strict=True):
            operand = option._value if isinstance(option, Traced) else operand_of(option)
            operand = as_value(operand) if isinstance(operand, np.ndarray) else operand
            kind = type_of(operand)
            key = repr(kind._replace(shape=(None,) * kind.rank))
            self.slots.setdefault(key, {})[path] = flag, operand

    def types(self) -> list[Type]:
        kinds = [[type_of(x) for _, x in slot.values()] for slot in self.slots.values()]
        joined = [same[0]._replace(shape=common_shape([x.shape for x in same])) for same in kinds]
        return joined + [Type.python(bool)] * len(joined)

    def operands(self, path: int) -> list[Any]:
        pairs = [slot.get(path, (False, BLANK)) for slot in self.slots.values()]
        return [operand for _, operand in pairs] + [flag for flag, _ in pairs]

    def finish(self, joined: Sequence[Any]) -> None:
        builder, count = current(), len(self.slots)
        for operand, slot in zip(joined, self.slots.values(), strict=False):
            builder.note_choice(operand, [x for _, x in slot.values()])
        options = list(map(wrap, joined[:count]))
        self.result = options[0] if count == 1 else Mixed(joined[count:], options)
        if isinstance(self.objects[0], Value):
            self.result = joined[0]
            return
        # On some rows only, the result aliases an original, so neither may change in place.
        for option in (*options, *(x for given in self.objects for x in options_of(given))):
            if isinstance(option, Traced) and option._can_change:
                option._root._frozen = True


class _PathMerger:
    """Merges the results and the heap contents with which the paths end."""

    def __init__(self, paths: CodePaths[tuple[Any, list[Any]]], heap: Heap):
        self._paths = paths
        self._heap = heap
        self._leaves: list[_MergedLeaf] = []
        self._claimed = set(map(id, heap.objects))
        """The ids of the lists and dicts met so far. Merging one twice would break an alias."""

    def outcome(self) -> tuple[Any, list[Any]]:
        """The result, and the heap's contents."""
        paths, builder = self._paths, current()
        if len({end.path.draws for end in paths.ends}) > 1:
            raise _CannotMerge
        results, contents = zip(*paths.results, strict=True)
        factories = [self._factory(results)]
        for holder, versions in zip(self._heap.objects, zip(*contents, strict=True), strict=True):
            # A variable that some paths leave unbound is most often one that nothing reads.
            unbound = isinstance(holder, types.CellType) and not all(versions)
            factories.append(tuple if unbound else self._factory(versions, claims=False))

        for index, end in enumerate(paths.ends):
            self._heap.write(contents[index])
            with builder.following(end.path):
                for leaf in self._leaves:
                    leaf.read(index)
        kinds = [kind for leaf in self._leaves for kind in leaf.types()]
        joined = iter(paths.join(kinds, self._operands))
        for leaf in self._leaves:
            leaf.finish([next(joined) for _ in range(2 * len(leaf.slots))])
        result, *after = (build() for build in factories)
        return result, after

    def _operands(self, path: int) -> list[Any]:
        return [operand for leaf in self._leaves for operand in leaf.operands(path)]

    def _factory(self, objects: Sequence[Any], *, claims: bool = True) -> Callable[[], Any]:
        """A function that builds the merged version of `objects`, once the leaves are joined."""
        first, kind = objects[0], type(objects[0])
        if all(x is first for x in objects) or (
            isinstance(first, _CONSTANTS) and len({(type(x), identity(x)) for x in objects}) == 1
        ):
            return lambda: first
        leaf_classes = (Traced, Mixed, Value, *_CONSTANTS)
        if all(isinstance(x, leaf_classes) or _is_numeric_array(x) for x in objects):
            self._leaves.append(leaf := _MergedLeaf(objects))
            return lambda: leaf.result

        if kind not in (tuple, list, dict) or any(type(x) is not kind for x in objects):
            raise _CannotMerge
        if len({identity(tuple(x)) if kind is dict else len(x) for x in objects}) > 1:
            raise _CannotMerge
        if claims and kind is not tuple:
            if not self._claimed.isdisjoint(map(id, objects)):
                raise _CannotMerge
            self._claimed.update(map(id, objects))
        items = (x.values() if kind is dict else x for x in objects)
        parts = [self._factory(versions) for versions in zip(*items, strict=True)]
        if kind is dict:
            return lambda: {key: build() for key, build in zip(first, parts, strict=True)}
        return lambda: kind(build() for build in parts)


def _is_numeric_array(candidate: Any) -> bool:
    return isinstance(candidate, np.ndarray) and candidate.dtype.kind in "biufc"


def _array_function(_: Mixed, function: Any, __: Any, arguments: Any, options: Any) -> Any:
    if function in (np.stack, np.concatenate, np.hstack):
        arguments = (list(map(resolved_as, arguments[0])), *arguments[1:])
    return merging(function)(*arguments, **options)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, other: function(other, self)


def _define_methods() -> None:
    methods: dict[str, Any] = {
        "array_function": _array_function,
        "array_ufunc": lambda _, f, method, *x, **given: merging(getattr(f, method))(*x, **given),
        "bool": lambda self: bool(merging(bool)(self)),
        "divmod": merging(divmod),
        **{function.__name__: resolving(function) for function in (len, iter)},
        **{n: resolving(getattr(operator, n)) for n in ("index", "setitem", "contains")},
    }
    for name in "eq ne lt le gt ge neg pos abs invert getitem".split():
        methods[name] = merging(getattr(operator, name))
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split():
        methods[name] = merging(getattr(operator, f"__{name}__"))
        methods[f"r{name}"] = _reflected(methods[name])
        methods[f"i{name}"] = merging(getattr(operator, f"i{name}"))
    for name, method in methods.items():
        setattr(Mixed, f"__{name}__", method)


_define_methods()
