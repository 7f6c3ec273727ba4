"""`scan`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from feedline.core.block import Item
from feedline.core.components import name_of
from feedline.core.context import Context
from feedline.core.cursor import Cursor, ElementCursor, State
from feedline.core.draws import Drawing, calls_user_code
from feedline.core.elements import Element, preview, to_element
from feedline.core.errors import Failure, InvalidTypeError
from feedline.core.landmarks import Landmarks
from feedline.core.node import ExternalState, UnaryNode
from feedline.core.seeds import Randomness
from feedline.core.spec import UNKNOWN_SPEC, Spec
from feedline.core.stored import from_json, to_json
from feedline.ops.user_function import state_of


@dataclass(frozen=True, eq=False, repr=False)
class Scan(UnaryNode):
    kind = "scan"

    function: Callable[[Any, Any], Any]
    randomness: Randomness
    initial: Element

    @property
    def spec(self) -> Spec:
        return UNKNOWN_SPEC

    @property
    def pure(self) -> bool:
        return False

    def title(self) -> str:
        return f"scan({name_of(self.function)})"

    def random_source(self) -> Randomness:
        return self.randomness

    def external_state(self) -> ExternalState | None:
        return state_of(self.function, None)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        state = state or {"start": 0, "input": None}
        carried = from_json(state["carried"], self.initial) if state["start"] else self.initial
        source = self.input.open(context, state["start"], state["input"])
        return _ScanCursor(self, context, source, carried).advance_to(position)


_LANDMARK_EVERY = 16


class _ScanCursor(ElementCursor):
    """An element that fails leaves the state as the function left it."""

    def __init__(self, node: Scan, context: Context, source: Cursor, carried: Element):
        super().__init__(source, position=source.position)
        self._node = node
        self._input = source
        self._keys = context.stream(node.randomness)
        self._landmarks = Landmarks(source.position, carried)

    def state(self, position: int) -> State:
        start, carried = self._landmarks.before(position)
        stored = (
            to_json(carried, self._node.initial, f"the state of {self._node}") if start else None
        )
        return {"start": start, "carried": stored, "input": self._input.state(start)}

    @calls_user_code
    def _generate(self) -> Generator[Item]:
        function, drawing = self._node.function, Drawing(self._keys)  # noqa: F841
        start, carried = self._landmarks.before(self.position)
        carried = to_element(carried)  # A copy, since the function may change it in place.
        for position, (element, origin) in zip(itertools.count(start), self._input.items()):
            self._check_cancelled()
            outcome = element
            if type(element) is not Failure:
                try:
                    carried, outcome = to_element(_pair(function(carried, element)))
                except Exception as error:
                    note = f"In {self._node}, on element {position}: {preview(element)}"
                    outcome = Failure(error, note)
            if (position + 1) % _LANDMARK_EVERY == 0:
                self._landmarks.add(position + 1, to_element(carried))
            yield outcome, origin


def _pair(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InvalidTypeError(
            f"Expected the function to return (state, element), but got {preview(result)}."
        )
    return tuple(result)
