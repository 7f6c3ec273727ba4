"""`from_sequence`."""

from collections.abc import Generator
from typing import Any

from feedline.base.errors import Cancelled, Failure
from feedline.data.block import Block, Item, Rows
from feedline.data.elements import Array, Element, to_element
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import UNKNOWN_SPEC
from feedline.data.unconverted import Unconverted
from feedline.engine.capabilities import ExternalState, Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import Node
from feedline.engine.traits import SOURCE
from feedline.ops.calling.user_function import external_state_of


class FromSequence(Node):
    """Indexing may run any code, so an item is fetched only when it is needed."""

    kind = "from_sequence"
    traits = SOURCE
    spec = UNKNOWN_SPEC
    pure = False
    random_access = True

    sequence: Any
    length: int

    @property
    def cardinality(self) -> int:
        return self.length

    def arguments(self) -> dict[str, Any]:
        return {"length": self.length}

    def external_state(self) -> ExternalState | None:
        state = external_state_of(self.sequence.__getitem__, None)
        return state if state is not None and state.draws else None

    @property
    def inert(self) -> bool:
        return type(self.sequence) in (list, tuple, range)

    def fetch(self, index: int) -> Element:
        try:
            return to_element(self.sequence[index])
        except Exception as error:
            return self._failure(error, index)

    def at(self, indices: range | Array) -> Block:
        """The elements at some indices. Those of a plain list are converted only when read."""
        numbers = indices if isinstance(indices, range) else indices.tolist()
        if self.inert and len(self.sequence) >= self.length:
            values = list(map(self.sequence.__getitem__, numbers))
            return Unconverted(values, indices, self._converted)
        return Rows(list(map(self.fetch, numbers)))

    def gatherer(self, context: Context) -> Gatherer:
        return self.at

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _SequenceCursor(self, position)

    def _converted(self, value: Any, index: int) -> Element:
        try:
            return to_element(value)
        except Exception as error:
            return self._failure(error, index)

    def _failure(self, error: Exception, index: int) -> Failure:
        return Failure(error, f"In {self}, on element {index}.")


class _SequenceCursor(ElementCursor):
    def __init__(self, node: FromSequence, position: int):
        super().__init__(position=position)
        self._node = node

    def _generate(self) -> Generator[Item]:
        fetch = self._node.fetch
        for index in range(self.position, self._node.length):
            if self._cancelled:
                raise Cancelled
            yield fetch(index), NO_ORIGIN

    def _produce(self, wanted: int) -> Block | None:
        if not self._node.inert:
            return super()._produce(wanted)
        indices = range(self.position, min(self.position + wanted, self._node.length))
        return self._node.at(indices) if indices else None

    def _skip(self, count: int) -> int:
        self._stream = None  # `_generate` starts again from the new position.
        return min(count, self._node.length - self.position)
