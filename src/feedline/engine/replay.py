"""The saved state of a stage whose position says nothing of its input's."""

from feedline.engine.context import Context
from feedline.engine.cursor import State
from feedline.engine.landmarks import Landmarks
from feedline.engine.node import Node


class Trail:
    """Opens an input, and remembers pairs of positions at which the stage and it were level.

    A restored cursor starts at `start`, and has to `advance_to` its position from there.
    """

    def __init__(self, node: Node, context: Context, state: State):
        state = state or {"start": 0, "consumed": 0, "input": None}
        self.start: int = state["start"]
        self.carried: State = state.get("carried")
        """Whatever else the stage had marked at `start`."""
        self.input = node.open(context, state["consumed"], state["input"])
        self._landmarks = Landmarks(self.start, (state["consumed"], self.carried))

    def mark(self, position: int, consumed: int, carried: State = None) -> None:
        """The first `consumed` elements of the input gave exactly `position` elements."""
        self._landmarks.add(position, (consumed, carried))

    def state(self, position: int) -> State:
        start, (consumed, carried) = self._landmarks.before(position)
        state = {"start": start, "consumed": consumed, "input": self.input.state(consumed)}
        return state if carried is None else {**state, "carried": carried}
