"""Finds the symbolic values among a call's arguments, and substitutes real values later."""

import functools
import types
from collections.abc import Callable, Iterable
from typing import Any

from feedline.data import nest
from feedline.engine.handle import Handle
from feedline.graph.building import Symbolic
from feedline.tracing.inspection.bytecode import scan
from feedline.tracing.sandbox import captured_value


def replaced(thing: Any, function: Callable[[Any], Any]) -> Any:
    """As `nest.map_leaves`, but lists and slices are looked into as well."""

    def on_leaf(leaf: Any) -> Any:
        if type(leaf) is list:
            return [replaced(item, function) for item in leaf]
        if type(leaf) is slice:
            return slice(*replaced((leaf.start, leaf.stop, leaf.step), function))
        return function(leaf)

    return nest.map_leaves(on_leaf, thing)


def leaves_of(thing: Any) -> list[Any]:
    leaves: list[Any] = []
    replaced(thing, leaves.append)
    return leaves


def rebuilt(like: Any, leaves: Iterable[Any]) -> Any:
    remaining = iter(leaves)
    return replaced(like, lambda _: next(remaining))


def symbolic_in(leaf: Any) -> Symbolic | None:
    symbolic: Symbolic | None = leaf._recipe if isinstance(leaf, Handle) else leaf
    return symbolic if isinstance(symbolic, Symbolic) else None


class Template:
    """A nest or a closure with holes, which are the symbolic values to substitute at run time.

    `find` returns a leaf's `Symbolic`, or `None` for no hole. A part without holes is not copied.
    """

    def __init__(self, thing: Any, find: Callable[[Any], Symbolic | None] = symbolic_in):
        self.holes: list[Symbolic] = []
        self._find, self._entered = find, set[int]()
        self.filled = self._compiled(thing)
        """A function from a value for each hole to a copy of `thing` with those values."""

    def _compiled(self, thing: Any) -> Callable[[Any], Any]:
        count = len(self.holes)
        filled = self._filler(thing)
        return filled if len(self.holes) > count else lambda _: thing

    def _filler(self, thing: Any) -> Callable[[Any], Any]:
        if (hole := self._find(thing)) is not None:
            self.holes.append(hole)
            index = len(self.holes) - 1
            return lambda values: values[index]
        parts, assemble = self._taken_apart(thing)
        fillers = list(map(self._compiled, parts))
        self._entered.discard(id(thing))
        return lambda values: assemble([fill(values) for fill in fillers])

    def _taken_apart(self, thing: Any) -> tuple[Iterable[Any], Callable[[list[Any]], Any]]:
        if id(thing) in self._entered:
            return (), list
        self._entered.add(id(thing))
        if (kind := type(thing)) in (list, tuple):
            return thing, kind
        if kind is slice:
            return (thing.start, thing.stop, thing.step), lambda parts: slice(*parts)
        if kind is functools.partial:
            parts = thing.func, thing.args, thing.keywords
            return parts, lambda parts: functools.partial(parts[0], *parts[1], **parts[2])
        if kind is types.FunctionType:
            return self._captures_of(thing)
        if nest.container_kind(kind) is None:
            return (), list
        structure = nest.outermost_of(thing)
        return structure.children_of(thing), structure.build

    def _captures_of(self, function: Any) -> tuple[Iterable[Any], Callable[[list[Any]], Any]]:
        references = (x for x in scan(function.__code__)[0] if x.scope in ("global", "free"))
        named = {(x.scope == "global", x.name): captured_value(function, x) for x in references}
        # Only direct references count. Searching the containers and helpers could take any time.
        named = {key: value for key, value in named.items() if self._find(value) is not None}

        def assemble(parts: list[Any]) -> Any:
            defaults, keywords, *values = parts
            new = dict(zip(named, values, strict=True))
            rebound = {name: value for (is_global, name), value in new.items() if is_global}
            code, cells = function.__code__, function.__closure__ or ()
            closure = tuple(
                types.CellType(new[False, name]) if (False, name) in new else cell
                for name, cell in zip(code.co_freevars, cells, strict=True)
            )
            scope = function.__globals__ | rebound if rebound else function.__globals__
            copy = types.FunctionType(code, scope, None, defaults, closure)
            copy.__kwdefaults__ = keywords
            return functools.update_wrapper(copy, function, updated=())

        return (function.__defaults__, function.__kwdefaults__, *named.values()), assemble
