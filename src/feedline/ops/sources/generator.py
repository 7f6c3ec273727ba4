"""`from_generator`."""

import contextlib
import functools
import inspect
import itertools
import queue
import types
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any

from feedline.base.errors import (
    Cancelled,
    CheckpointError,
    DataWarning,
    FailedPreconditionError,
    Failure,
    warn,
)
from feedline.data.block import Item
from feedline.data.components import name_of
from feedline.data.digests import digest
from feedline.data.elements import Element, to_arrays, to_element
from feedline.data.origins import NO_ORIGIN
from feedline.data.signature import Signature
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec
from feedline.engine.capabilities import ExternalState
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State, fields_of
from feedline.engine.node import Node
from feedline.engine.spot_checks import is_checked
from feedline.engine.traits import STREAMED_SOURCE
from feedline.ops.calling.user_function import external_state_of
from feedline.tracing.inspection.findings import Effect

_CHECKED_ELEMENTS = 4


class FromGenerator(Node):
    kind = "from_generator"
    traits = STREAMED_SOURCE
    cardinality = UNKNOWN_CARDINALITY
    pure = False

    factory: Callable[..., Iterable[Any]]
    factory_arguments: tuple[Any, ...]
    declared: Signature | None

    @property
    def spec(self) -> Spec:
        return UNKNOWN_SPEC if self.declared is None else self.declared.spec

    def title(self) -> str:
        return f"from_generator({name_of(self.factory)})"

    def external_state(self) -> ExternalState | None:
        return external_state_of(self.factory, Effect.DRAWS)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _GeneratorCursor(self, context, state).advance_to(position)

    def start(self, *, is_sample: bool) -> Iterator[Any]:
        """Call the factory for a new pass, and return an iterator over its values.

        A sample must not use up an iterator that can be read only once. So it leaves such an
        iterator in `history`, with the values that it took, and the next pass goes on from there.
        """
        if (suspended := self.history.pop("suspended", None)) is None:
            values = iter(self.factory(*map(to_arrays, self.factory_arguments)))
            if inspect.isgenerator(values) and inspect.getgeneratorstate(values) == "GEN_CLOSED":
                raise FailedPreconditionError(_SPENT.format(self))
            if not (is_sample and _reads_an_iterator(self.factory, self.factory_arguments)):
                return values
            suspended = values
        if is_sample:
            suspended, self.history["suspended"] = itertools.tee(suspended)
        return suspended  # type: ignore[no-any-return]


_SPENT = (
    "{} gave no elements, since it reads a generator or an iterator that is already spent. Pass a "
    "function that makes a new one each time it is called."
)


def _reads_an_iterator(factory: Any, arguments: Iterable[Any]) -> bool:
    """Whether a function's arguments, captures or their attributes hold an iterator or a queue."""
    held = list(arguments)
    while isinstance(factory, functools.partial):
        held += [*factory.args, *factory.keywords.values()]
        factory = factory.func
    held.append(getattr(factory, "__self__", factory))
    if inspect.isfunction(function := getattr(factory, "__func__", factory)):
        with contextlib.suppress(ValueError):  # A variable that it captures is not yet assigned.
            captured = inspect.getclosurevars(function)
            held += [*captured.nonlocals.values(), *captured.globals.values()]
        held += function.__defaults__ or ()
    objects = (x for x in held if not isinstance(x, types.ModuleType))
    attributes = [value for x in objects for value in getattr(x, "__dict__", {}).values()]
    return any(isinstance(x, Iterator | queue.Queue) for x in [*held, *attributes])


class _GeneratorCursor(ElementCursor):
    """Restores by replaying. The state holds digests of the first elements, to check the replay."""

    def __init__(self, node: FromGenerator, context: Context, state: State):
        super().__init__(position=0)
        self._node = node
        self._is_sample = context.is_sample
        checks_state = context.options.external_state in (None, "fail")
        self._checked = _CHECKED_ELEMENTS if checks_state and is_checked(context.path) else 0
        self._digests: list[int] = list(fields_of(state).get("first", ())) if checks_state else []

    def state(self, position: int) -> State:
        return {"first": list(self._digests)} if self._digests else None

    def _generate(self) -> Generator[Item]:
        node, values, position, checked = self._node, None, -1, self._checked
        convert = to_element if node.declared is None else node.declared.conform_generated
        try:
            values = node.start(is_sample=self._is_sample)
            for position, value in enumerate(values):
                try:
                    element = convert(value)
                except Exception as error:
                    element = Failure(error, f"In {node}, on element {position}.")
                if position < checked and not self._is_as_saved(position, element):
                    break
                yield element, NO_ORIGIN
                if self._cancelled:
                    raise Cancelled
            else:
                if position < 0 and node.history.get("gave_elements"):
                    self._report_no_elements()
                return
        except Exception as error:
            note = f"In {node}, which ended with this error at element {position + 1}."
            yield Failure(error, note, truncates=True), NO_ORIGIN
            return
        finally:
            # Dropping the reference closes the generator, unless the user holds it too.
            del values
            node.history["gave_elements"] = position >= 0 or node.history.get("gave_elements")
        raise CheckpointError(
            f"The iterator can't be resumed exactly: {node} now starts with other elements than "
            "when the state was taken. Take its shuffling and draws out into the pipeline or, to "
            "go on anyway, set Options(external_state='warn')."
        )

    def _is_as_saved(self, position: int, element: Element) -> bool:
        found = digest(element)
        if position == len(self._digests):
            self._digests.append(found)
        return self._digests[position] == found

    def _report_no_elements(self) -> None:
        node = self._node
        if _reads_an_iterator(node.factory, node.factory_arguments):
            raise FailedPreconditionError(_SPENT.format(node))
        warn(f"{node} gave no elements, though it did in an earlier pass.", DataWarning)
