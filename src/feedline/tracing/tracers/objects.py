"""Traces a function whose element holds arbitrary objects, if it only passes on or drops them."""

import itertools
from collections.abc import Iterator
from typing import Any, NoReturn

from feedline.data import nest
from feedline.data.spec import Spec, TensorSpec, nested
from feedline.tracing.ir.builder import identity, refuse
from feedline.tracing.ir.program import Program, Region, Type, UntraceableError, Value
from feedline.tracing.tracers.base import Traced

USES_OBJECTS = "it uses an object that its element holds"
_MAX_OBJECTS = 3


class Untouched(Traced):
    """Stands for an object, such as a list of dicts. No rule gets its value."""

    __slots__ = ()

    @classmethod
    def _stands_for(cls, kind: Type) -> bool:
        return False

    def _refuse(self, *_: Any) -> NoReturn:
        refuse(USES_OBJECTS)

    _value = property(_refuse)
    __eq__ = __ne__ = __getitem__ = __hash__ = _refuse


def is_object(leaf: TensorSpec | None) -> bool:
    return type(leaf) is TensorSpec and leaf.is_object and leaf.shape is not None


def with_objects_missing(spec: Spec) -> Iterator[tuple[Spec, tuple[int, ...]]]:
    """For each subset of a spec's objects, the spec with `None` in their place, and their indices.

    No tracer can see an `is None`, so the function has to give the same program for each of them.
    """
    leaves, structure = nest.flatten(spec)
    objects = [index for index, leaf in enumerate(leaves) if is_object(leaf)]
    if len(objects) > _MAX_OBJECTS or (objects and structure.kind is None):
        raise UntraceableError("its element holds objects")
    for count in range(1, len(objects) + 1):
        for missing in itertools.combinations(objects, count):
            yield (
                nested(structure, (None if i in missing else x for i, x in enumerate(leaves))),
                missing,
            )


def outline(program: Program, missing: tuple[int, ...]) -> Any:
    """A key that is equal for two programs that do the same if these inputs are `None`."""
    names = {x: None if i in missing else ("input", i) for i, x in enumerate(program.inputs) if x}

    def of(part: Any) -> Any:
        if isinstance(part, Region):
            return tuple(map(of, part.steps)), tuple(map(of, part.outputs))
        if not isinstance(part, Value):
            return None if part is None else identity(part)
        if part in names:
            return names[part]
        names[part] = "step", len(names) - len(inputs)
        parameters = tuple((name, of(value)) for name, value in part.parameters)
        return part.type, part.primitive, tuple(map(of, part.operands)), parameters

    inputs = names.copy()
    steps, outputs = of(program)
    specs = [
        x for x, y in zip(nest.flatten(program.spec)[0], outputs, strict=True) if y is not None
    ]
    return steps, outputs, specs, program.structure, program.changes_input, program.retypes
