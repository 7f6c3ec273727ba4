"""`Graph`, `Operation`, and the thread's current graph, scope and control dependencies."""

from __future__ import annotations

import contextlib
import itertools
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

from feedline.base.errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from feedline.engine.mode import MODE, in_mode
from feedline.engine.node import call_site
from feedline.graph.steps import Step, StepFunction, running

EARLY, LATE = -(1 << 62), 1 << 62
"""Offsets to a step's serial number, which make it run before or after all ordinary steps."""


class Symbolic:
    """Stands for something that exists only while a session runs."""

    graph: Graph
    _own: Step
    _is_variable = False

    def _step(self) -> Step:
        """The step that computes the value. Variables and iterators add a step for each use."""
        return self._own

    def _live_value(self) -> Any:
        """A variable's value inside a function that a session calls. `None` in any other case."""
        return None


class Operation(Symbolic):
    """Something for `Session.run` to do. Calling it runs it in the session that is open."""

    def __init__(self, graph: Graph, name: str, step: Step):
        self.graph, self.name, self._own = graph, name, step

    def run(self, feed_dict: Any = None, session: Any = None) -> Any:
        """Run it in `session`, or else in the one that is open."""
        return (session or open_session(self.graph)).run(self, feed_dict)

    __call__ = run

    def __repr__(self) -> str:
        return f"<Operation {self.name!r}>"


class _Placement(threading.local):
    """Where a thread adds steps: the enclosing branches and loops, and control dependencies."""

    scopes: tuple[object, ...] = (None,)
    after: tuple[Step, ...] = ()


class Graph:
    """A set of operations. Values and iterator positions belong to a `Session`."""

    def __init__(self) -> None:
        self._variables: list[Any] = []
        self._iterators: dict[Any, Any] = {}
        """Graph iterators, keyed by the eager iterator that each adopts, or else by itself."""
        self._unclaimed: dict[Any, Any] = {}
        """By dataset, iterators that `get_input_nodes` made, for the user's next call to reuse."""
        self._consumed: list[Any] = []
        """The datasets that steps such as `reduce` read without an explicit iterator."""
        self._where = _Placement()
        self._named: dict[str, Operation] = {}
        self._uses: Counter[str] = Counter()
        self._serials = itertools.count()

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        """Within it, this thread is in graph mode and builds this graph."""
        with in_mode(self):
            yield self

    def get_tensor_by_name(self, name: str) -> Any:
        """The tensor with a name such as `'IteratorGetNext:0'`. An unknown one is a `KeyError`."""
        if ":" not in name:
            raise InvalidArgumentError(f"A tensor's name has a number, as in '{name}:0'.")
        return self._find(name)

    def _find(self, name: str) -> Operation:
        if name not in self._named:
            some = [known for known in self._named if ":" in known][:8]
            raise _UnknownNameError(f"The graph has no {name!r}. Its tensors start with {some}.")
        return self._named[name]

    def _register(self, named: Any) -> None:
        self._named[named.name] = named

    def _add(
        self, name: str, function: StepFunction, operands: Sequence[Step] = (), order: int = 0
    ) -> Operation:
        """Add a step that calls `function` on the operands' values, under a unique name."""
        unique = name
        while unique in self._named:
            self._uses[name] += 1
            unique = f"{name}_{self._uses[name]}"
        where, label = self._where, f"{unique}, made at {call_site()}"
        serial = next(self._serials) + order
        step = Step.of(function, operands, where.after, label, serial, where.scopes[-1])
        self._register(operation := Operation(self, unique, step))
        return operation

    def _step_of(self, symbolic: Symbolic) -> Step:
        """The step of an operand. Raises if it belongs to another graph, branch or loop."""
        self._require_own(symbolic, symbolic.graph)
        if (step := symbolic._step()).scope not in self._where.scopes:
            raise InvalidArgumentError(
                f"{symbolic!r} belongs to a branch or a loop. Return it from there to use it."
            )
        return step

    def _require_own(self, thing: Any, graph: Graph | None) -> None:
        if graph not in (self, None):
            raise InvalidArgumentError(
                f"{thing!r} is from another graph, {graph!r}, than this one, {self!r}. "
                "Build it within this graph, or a dataset outside any."
            )

    @contextlib.contextmanager
    def _placed(self, scopes: tuple[object, ...], after: tuple[Step, ...] = ()) -> Iterator[None]:
        where = self._where
        outer, where.scopes, where.after = (where.scopes, where.after), scopes, after
        try:
            with in_mode(self):
                yield
        finally:
            where.scopes, where.after = outer

    def _at_top(self) -> contextlib.AbstractContextManager[None]:
        """A context that adds steps outside every branch, loop and control dependency."""
        return self._placed((None,))

    def __repr__(self) -> str:
        return f"<Graph at {id(self):#x}>"


class _UnknownNameError(InvalidArgumentError, KeyError):
    __str__ = InvalidArgumentError.__str__


def disable_eager_execution() -> None:
    """Put this thread in graph mode, with a new graph, unless it is already."""
    MODE.graph = MODE.graph or Graph()


def enable_eager_execution() -> None:
    """Take this thread out of graph mode."""
    MODE.graph = None


def get_default_graph() -> Graph:
    """The graph that this thread is building."""
    return graph_for(())


def graph_for(operands: Iterable[Any]) -> Graph:
    """The graph being built or, outside graph mode, the first symbolic operand's. Or raises."""
    first = next((x for x in operands if isinstance(x, Symbolic)), None)
    if MODE.graph is None and running.get() is not None and first is not None:
        raise FailedPreconditionError(
            f"A function that a session runs has reached {first!r}, where it needs "
            "a value. Pass tensors as arguments, or name them in the function itself."
        )
    if MODE.graph is None and first is None:
        raise FailedPreconditionError(
            "This needs graph mode. Call fl.graph.disable_eager_execution() first, or put it "
            "within `with fl.graph.Graph().as_default():` or `with fl.graph.Session():`."
        )
    graph: Graph = MODE.graph or first.graph  # type: ignore[union-attr]
    return graph


def session_of(graph: Graph) -> Any:
    """The session of this graph that is running or open, if there is one."""
    return next((x for x in (running.get(), MODE.session) if x and x.graph is graph), None)


def open_session(graph: Graph) -> Any:
    if (session := session_of(graph)) is None:
        raise FailedPreconditionError(
            "This needs a session of its graph. Do it within `with fl.graph.Session():`."
        )
    return session


@contextlib.contextmanager
def control_dependencies(control_inputs: Iterable[Any] | None) -> Iterator[None]:
    """Steps built in this context run after `control_inputs`. `None` clears the outer inputs."""
    given = [] if control_inputs is None else list(control_inputs)
    graph = graph_for(given)
    steps = tuple(graph._step_of(symbolic_of(x, graph)) for x in given)
    outer = () if control_inputs is None else graph._where.after
    with graph._placed(graph._where.scopes, outer + steps):
        yield


ADOPTERS: dict[type, Callable[[Any, Graph], Symbolic]] = {}
"""By type, a function that gives an eager object's symbolic counterpart in a graph."""


def symbolic_of(thing: Any, graph: Graph) -> Symbolic:
    if isinstance(thing, Symbolic):
        return thing
    if type(thing) not in ADOPTERS:
        raise InvalidTypeError(
            f"Expected a tensor, an operation or a name, but got a {type(thing).__name__}, which "
            "is a value already. Was it built outside graph mode, or replaced by what `run` gave?"
        )
    return ADOPTERS[type(thing)](thing, graph)


def refuse_loop(*_: Any) -> NoReturn:
    raise InvalidTypeError(
        "In graph mode, a dataset or an iterator can't be looped over. Build get_next() once and "
        "give it to Session.run until OutOfRangeError, or put the loop in an @fl.function."
    )
