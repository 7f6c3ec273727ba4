"""The last stage before a framework, which turns elements into that framework's own values."""

from __future__ import annotations

from collections.abc import Callable, Generator

from feedline.base.errors import Failure
from feedline.data.block import Item
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import MAP

Converter = Callable[[], Callable[[Element], Element]]
"""Gives the function for one pass. It is called on the loop's thread, so it sees its settings."""


class Convert(UnaryNode):
    """Unlike a map it is no part of a saved state, and leaves its results as they are."""

    kind = "convert"
    traits = MAP
    in_checkpoint = False

    converter: Converter

    @property
    def pure(self) -> bool:
        return False

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ConvertingCursor(self, self.converter(), self.input.open(context, position, state))


class _ConvertingCursor(ElementCursor):
    def __init__(self, node: Convert, convert: Callable[[Element], Element], source: Cursor):
        super().__init__(source, position=source.position)
        self._node, self._input, self._convert = node, source, convert

    def state(self, position: int) -> State:
        return self._input.state(position)

    def _generate(self) -> Generator[Item]:
        for position, (element, origin) in enumerate(self._input.items(), self.position):
            try:
                element = element if type(element) is Failure else self._convert(element)
            except Exception as error:
                element = Failure(error, f"In {self._node}, on element {position}.")
            yield element, origin
