"""Saved states for stages, such as `filter`, whose position does not determine their inputs'.

Such a stage marks landmarks as it runs: points from which it could start again. Its state is the
last landmark before the position, and a restored cursor replays from there with `advance_to`.
"""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.landmarks import Landmarks
from feedline.engine.node import Node

T = TypeVar("T")


class Replaying(ABC, Generic[T]):
    """A mixin that implements `state` for a cursor or its helper. `T` is a landmark's type."""

    def _start_marking(self, position: int, landmark: T) -> None:
        """Called once, by the subclass's constructor."""
        self._landmarks = Landmarks(position, landmark)

    def mark(self, position: int, landmark: T) -> None:
        """Record that a stage restarted from `landmark` would give the element at `position`."""
        self._landmarks.add(position, landmark)

    def state(self, position: int) -> State:
        return self._state_from(*self._landmarks.before(position), position)

    @abstractmethod
    def _state_from(self, start: int, landmark: T, position: int, /) -> State:
        """The state for `position`, given the landmark that was marked at `start`."""


class ReplayedInput(Replaying[tuple[int, State]]):
    """Opens a stage's only input. A landmark is the number of input elements consumed."""

    def __init__(self, node: Node, context: Context, state: State):
        state = fields_of(state) or {"start": 0, "consumed": 0, "input": None}
        self.start: int = state["start"]
        self.carried: State = state.get("carried")
        """Any further state that the stage marked at `start`."""
        self.input = node.open(context, state["consumed"], state["input"])
        self._start_marking(self.start, (state["consumed"], self.carried))

    def _state_from(self, start: int, landmark: tuple[int, State], position: int) -> State:
        consumed, carried = landmark
        state = {"start": start, "consumed": consumed, "input": self.input.state(consumed)}
        return state if carried is None else {**state, "carried": carried}


class ReplayingCursor(Cursor):
    """A base for one-input stages whose number of outputs depends on the input's values."""

    def __init__(self, replayed: ReplayedInput):
        super().__init__(replayed.input, position=replayed.start, pure=replayed.input.pure)
        self._input, self._replayed = replayed.input, replayed

    def state(self, position: int) -> State:
        return self._replayed.state(position)

    def _mark(self, consumed: int, carried: State = None) -> None:
        """Record that the first `consumed` inputs gave exactly the outputs before `position`."""
        self._replayed.mark(self.position, (consumed, carried))
