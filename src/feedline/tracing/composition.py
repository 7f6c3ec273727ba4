"""Composes the programs of adjacent stages into one program."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.elements import Array
from feedline.engine.draws import DrawKeys
from feedline.tracing.ir.builder import ProgramBuilder, current, refuse
from feedline.tracing.ir.program import (
    PLACE,
    Kernel,
    Primitive,
    Program,
    Region,
    Value,
    spec_of_type,
    type_of,
)
from feedline.tracing.primitives.elementwise import CONSTANT, RETYPE, as_value, retyped
from feedline.tracing.tracers.base import kind_of, wrap


def composed(stages: Sequence[tuple[Program, DrawKeys]]) -> Program:
    """One program that runs the stages in order. Each keeps its own stream of random numbers."""
    first, last = stages[0][0], stages[-1][0]
    steps: list[Value] = []
    results: Sequence[Any] = first.inputs

    def added(step: Value) -> Value:
        steps.append(step)
        return step

    for program, stream in stages:
        new = {}
        if program.draws:
            new[PLACE] = added(Value(PLACE.type, _IN_STREAM, (PLACE,), (("stream", stream),)))
        used = set(program.captured)
        for own, given in zip(program.inputs, results, strict=True):
            if own is not None and own in used:
                if not isinstance(given, Value):
                    given = added(Value(type_of(given), CONSTANT, (PLACE, given)))
                if given.type != own.type:
                    given = added(Value(own.type, RETYPE, (given,), (("kind", own.type),)))
                new[own] = given
        region = replaced(program, new)
        steps += region.steps
        results = region.outputs
    return dataclasses.replace(
        last,
        steps=tuple(steps),
        outputs=tuple(results),
        input_spec=first.input_spec,
        inputs=first.inputs,
    )


def inlined(program: Program, element: Any) -> Any:
    """Add a program's steps to the trace in progress, and return its result for `element`."""
    leaves, structure = nest.flatten(element)
    if structure != nest.structure_of(program.input_spec):
        refuse("its element has another structure than was traced")
    new = {}
    for own, leaf in zip(program.inputs, leaves, strict=True):
        if own is not None:
            kind = kind_of(leaf)
            if kind.dtype != own.type.dtype or not spec_of_type(own.type).admits(kind.shape):
                refuse("its element has other types than were traced")
            new[own] = retyped(leaf._value, own.type)
    region = replaced(program, new, current())
    for step in region.steps:
        current().path.add(step)
    return program.structure.build(x if x is None else wrap(as_value(x)) for x in region.outputs)


def replaced(
    region: Region, new: dict[Value, Value], builder: ProgramBuilder | None = None
) -> Region:
    """A copy of the region in which each captured value that is a key of `new` is replaced."""
    new = new.copy()

    def part(old: Any) -> Any:
        if isinstance(old, Region):
            return replaced(old, new, builder)
        return new.get(old, old) if isinstance(old, Value) else old

    for step in region.steps:
        parameters = tuple((name, part(old)) for name, old in step.parameters)
        new[step] = Value(step.type, step.primitive, tuple(map(part, step.operands)), parameters)
        new[step] = new[step] if builder is None else builder.interned(new[step])
    return Region(tuple(map(part, region.steps)), tuple(map(part, region.outputs)))


def _lower_in_stream(*_: Any, stream: DrawKeys) -> Kernel:
    def kernel(places: Array) -> Array:
        moved = places.copy()
        moved[:, :2] = np.array(stream, np.uint64)
        return moved

    return kernel


_IN_STREAM = Primitive("in stream", lambda place, stream: place.type, _lower_in_stream)
