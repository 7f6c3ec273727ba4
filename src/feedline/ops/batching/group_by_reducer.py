"""`group_by_reducer`."""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from feedline.base.arguments import require_callable
from feedline.base.errors import Failure
from feedline.data.block import Item
from feedline.data.components import call, name_of
from feedline.data.elements import preview, to_element
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC
from feedline.engine.capabilities import ExternalState
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import UnaryNode
from feedline.engine.traits import Traits
from feedline.ops.calling.user_function import external_state_of
from feedline.ops.elementwise import keyed


@dataclass(frozen=True)
class Reducer:
    """How `Dataset.group_by_reducer` is to fold the elements that share a key.

    A state starts as `init_func(key)`, becomes `reduce_func(state, element)` for each element, and
    ends as `finalize_func(state)`. That last call spreads a tuple, as `map` does.
    """

    init_func: Callable[[Any], Any]
    reduce_func: Callable[[Any, Any], Any]
    finalize_func: Callable[..., Any]

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            require_callable(name, function)


class GroupByReducer(UnaryNode):
    """Saves no state: a restore folds the whole input again."""

    kind = "group_by_reducer"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="grouped",
        copies=False,
        whole_stream=True,
    )
    spec = UNKNOWN_SPEC
    cardinality = UNKNOWN_CARDINALITY
    pure = False

    reducer: Reducer

    def title(self) -> str:
        return f"{self.kind}({name_of(self.reducer.reduce_func)})"

    def external_state(self) -> ExternalState | None:
        states = (external_state_of(function, None) for function in vars(self.reducer).values())
        return next(filter(None, states), None)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ReducingCursor(self, self.input.open(context)).advance_to(position)


class _ReducingCursor(ElementCursor):
    """An element that fails is given at once, and leaves its key's state as it was."""

    def __init__(self, node: GroupByReducer, source: Cursor):
        super().__init__(source, position=0)
        self._node = node
        self._input = source

    def _generate(self) -> Generator[Item]:
        node, reducer, kind = self._node, self._node.reducer, None
        states: dict[Any, Any] = {}
        for position, (pair, origin) in enumerate(self._input.items()):
            self._check_cancelled()
            if type(pair) is Failure:
                yield pair, origin
                continue
            try:
                if (key := keyed.key_of(pair[0])) not in states:
                    kind = keyed.one_type(kind, key)
                    states[key] = to_element(reducer.init_func(to_element(key)))
                states[key] = reducer.reduce_func(states[key], pair[1])
            except Exception as error:
                note = f"In {node}, on element {position}: {preview(pair[1])}"
                yield Failure(error, note), origin

        for key in sorted(states):
            try:
                result = to_element(call(reducer.finalize_func, states.pop(key)))
            except Exception as error:
                result = Failure(error, f"In {node}, on the key {key!r}.")
            yield result, NO_ORIGIN
