"""Prepares a plan for a pass. No function is traced if another stage changes what it reads.

A program takes captured values as fixed, and runs on many elements at once. Python would run the
two functions in turns, so that each sees what the other has just done.
"""

import dataclasses
from collections.abc import Iterator

from feedline.engine.depth import make_room_for
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.ops.calling.user_function import AnalysedNode
from feedline.tracing.effects import Effects
from feedline.tracing.inspection.attributes import Address, is_constant


def prepare(plan: Node, options: Options) -> Node:
    """The plan as written, with its functions analysed for one pass."""
    make_room_for(plan)  # A worker gets nodes, and no `Dataset` that would have done it.
    prepared = plan.transform(lambda node: node.prepared(options))
    if prepared.pure:
        return prepared
    readers = [x for x in prepared.walk() if isinstance(x, AnalysedNode) and x.analysis.reads]
    reasons = {
        id(reader.function): f"it reads {name}, which {writer} may change"
        for writer in (prepared.walk() if readers else ())
        for effects in _effects_of(writer)
        for address, name in effects.changed.items()
        for reader in readers
        if reader is not writer and _is_among(address, reader.analysis.reads)
    }

    def untrace(node: Node) -> Node:
        node = node.prepared(options)
        if isinstance(node, AnalysedNode) and (reason := reasons.get(id(node.function))):
            return node.per_element(reason)
        return node

    return plan.transform(untrace) if reasons else prepared


def _effects_of(node: Node) -> Iterator[Effects]:
    """The effects of each piece of the user's code that a stage runs untraced."""
    if isinstance(node, AnalysedNode):
        if node.analysis.evaluator is None and node.analysis.conduct is None:
            yield node.analysis.own_effects
    elif not node.inert and (not node.inputs or node.traits.reads == "values"):
        # A generator's function, a sequence that is indexed, a reducer, and the like.
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            if field.compare and not isinstance(value, Node | tuple) and not is_constant(value):
                yield Effects(value, in_libraries=False)


def _is_among(address: Address, read: set[Address]) -> bool:
    holder, key = address
    if key is ...:
        return any(holder == other for other, _ in read)
    return address in read or (holder, ...) in read
