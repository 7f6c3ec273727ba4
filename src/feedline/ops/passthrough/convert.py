"""The last stage before a framework, which turns elements into that framework's own values."""

from collections.abc import Callable, Generator

from feedline.base.errors import Failure
from feedline.data.block import Item
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import MAP

Converter = Callable[[], Callable[[Element], Element]]
"""Returns the conversion for one pass. It runs on the consumer's thread, to see its settings."""


class Convert(UnaryNode):
    """Unlike a map, it is left out of saved states, and its results are not made into arrays."""

    kind = "convert"
    traits = MAP
    in_checkpoint = False
    pure = False
    gives_lists = False

    converter: Converter

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ConvertingCursor(self, self.converter(), self.input.open(context, position, state))


class _ConvertingCursor(ElementCursor):
    def __init__(self, node: Convert, convert: Callable[[Element], Element], source: Cursor):
        super().__init__(source, position=source.position)
        self._node, self._input, self._convert = node, source, convert

    def state(self, position: int) -> State:
        return self._input.state(position)

    def _generate(self) -> Generator[Item]:
        source = self._node.input
        has_lists, spec = source.gives_lists, source.spec
        for position, (element, origin) in enumerate(self._input.items(), self.position):
            element = element_with_arrays(element, spec) if has_lists else element
            try:
                element = element if type(element) is Failure else self._convert(element)
            except Exception as error:
                element = Failure(error, f"In {self._node}, on element {position}.")
            yield element, origin
