"""`from_sequence`."""

from collections.abc import Generator
from typing import Any

from feedline.base.errors import Failure
from feedline.data.block import Item, Rows
from feedline.data.elements import Element, to_element
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import UNKNOWN_SPEC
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

    def fetch(self, index: int) -> Element:
        try:
            return to_element(self.sequence[index])
        except Exception as error:
            return Failure(error, f"In {self}, on element {index}.")

    def gatherer(self, context: Context) -> Gatherer:
        return lambda indices: Rows(list(map(self.fetch, indices.tolist())))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _SequenceCursor(self, position)


class _SequenceCursor(ElementCursor):
    def __init__(self, node: FromSequence, position: int):
        super().__init__(position=position)
        self._node = node

    def _generate(self) -> Generator[Item]:
        for index in range(self.position, self._node.length):
            self._check_cancelled()
            yield self._node.fetch(index), NO_ORIGIN

    def _skip(self, count: int) -> int:
        self._stream = None  # `_generate` starts again from the new position.
        return min(count, self._node.length - self.position)
