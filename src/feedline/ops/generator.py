"""`from_generator`."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, field
from typing import Any

from feedline.core.block import Item
from feedline.core.components import name_of
from feedline.core.context import Context
from feedline.core.cursor import Cursor, ElementCursor, State
from feedline.core.elements import to_element
from feedline.core.errors import DataWarning, Failure, warn
from feedline.core.node import ExternalState, Node
from feedline.core.origins import NO_ORIGIN
from feedline.core.signature import Signature
from feedline.core.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec
from feedline.core.traits import STREAMED_SOURCE
from feedline.ops.user_function import state_of
from feedline.tracing.sandbox import Effect


@dataclass
class _History:
    """What the passes so far have shown. Rewritten copies of the node share it."""

    gave_elements: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class FromGenerator(Node):
    kind = "from_generator"
    traits = STREAMED_SOURCE

    factory: Callable[..., Iterable[Any]]
    factory_arguments: tuple[Any, ...]
    declared: Signature | None
    history: _History = field(default_factory=_History, compare=False)

    @property
    def spec(self) -> Spec:
        return UNKNOWN_SPEC if self.declared is None else self.declared.spec

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    @property
    def pure(self) -> bool:
        return False

    def title(self) -> str:
        return f"from_generator({name_of(self.factory)})"

    def external_state(self) -> ExternalState | None:
        return state_of(self.factory, Effect.DRAWS)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _GeneratorCursor(self).advance_to(position)


class _GeneratorCursor(ElementCursor):
    def __init__(self, node: FromGenerator):
        super().__init__(position=0)
        self._node = node

    def _generate(self) -> Generator[Item]:
        node, values, position = self._node, None, -1
        convert = to_element if node.declared is None else node.declared.conform
        try:
            values = iter(node.factory(*map(to_element, node.factory_arguments)))
            spent = getattr(values, "gi_frame", True) is None or node.history.gave_elements
            for position, value in zip(itertools.count(), values):
                node.history.gave_elements = True
                try:
                    element = convert(value)
                except Exception as error:
                    element = Failure(error, f"In {node}, on element {position}.")
                yield element, NO_ORIGIN
                self._check_cancelled()
        except Exception as error:
            note = f"In {node}, which ended with this error at element {position + 1}."
            yield Failure(error, note, truncates=True), NO_ORIGIN
            return
        finally:
            # This closes a generator that is ours alone, and spares one that the user holds on to.
            del values
        if spent and position < 0:
            warn(
                f"{node} gave no elements. It seems to return a generator or iterator that is "
                "already spent. Pass a function that makes a new one each time it is called.",
                DataWarning,
            )
