"""`flat_map` and `interleave`: a function makes a dataset of each element."""

from __future__ import annotations

from dataclasses import dataclass

from feedline.core.components import call
from feedline.core.context import Context
from feedline.core.cursor import Cursor, State
from feedline.core.elements import Element, preview
from feedline.core.errors import Failure
from feedline.core.handle import node_of
from feedline.core.node import ExternalState, Node
from feedline.core.seeds import building_within_a_pass
from feedline.ops.interleave import FailedCursor, Interleaving
from feedline.ops.user_function import UntracedNode, state_of
from feedline.tracing.sandbox import Effect


@dataclass(frozen=True, eq=False, repr=False)
class Interleave(UntracedNode, Interleaving):
    kind = "interleave"

    def external_state(self) -> ExternalState | None:
        return state_of(self.function, Effect.WRITES)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        try:
            with building_within_a_pass():
                inner = node_of(f"The function of {self.kind}", call(self.function, element))
            plan: Node = context.plan_inner(inner, context.options)
        except Exception as error:
            note = f"In {self}, on element {context.path[-1]}: {preview(element)}"
            return FailedCursor(Failure(error, note), position)
        return plan.open(context.nested(self.randomness, inner.random_sources()), position, state)


@dataclass(frozen=True, eq=False, repr=False)
class FlatMap(Interleave):
    kind = "flat_map"
