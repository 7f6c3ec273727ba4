"""Variables: values that a session keeps from run to run."""

import operator
from collections.abc import Callable
from typing import Any

from feedline.base.errors import FailedPreconditionError
from feedline.data.signature import Signature
from feedline.data.spec import TensorSpec
from feedline.engine.mode import MODE
from feedline.graph.arguments import Template
from feedline.graph.building import LATE, Operation, graph_for
from feedline.graph.inference import TensorType
from feedline.graph.steps import Step, running
from feedline.graph.tensor import Tensor, constant, deferred, frozen


class Variable(Tensor):
    """A tensor whose value a session keeps from run to run.

    Each use reads the variable at that point of the run, and fetching it reads it at the end.
    Its dtype and shape are those of its first value, which its `initializer` sets. In a function
    that a session calls, reads and assignments take effect at once.

    `trainable` has no effect, since there are no gradients. Nor has `use_locking`: an update is
    always atomic.

    >>> from feedline.graph import Session
    >>> with Session() as session:
    ...     step = Variable(0)
    ...     session.run(step.initializer)
    ...     session.run(step.assign_add(2))
    np.int64(2)
    """

    _is_variable = True

    def __init__(
        self,
        initial_value: Any,
        trainable: bool | None = None,
        *,
        name: str | None = None,
        dtype: Any = None,
    ):
        graph = graph_for([initial_value] if isinstance(initial_value, Tensor) else ())
        with graph._at_top():
            initial = initial_value
            if not isinstance(initial, Tensor):
                initial = constant(initial, dtype)
            last = graph._add(name or "Variable", self._value, order=LATE)
            spec = initial._type.spec if dtype is None else TensorSpec(initial.shape, dtype)
            super().__init__(graph, f"{last.name}:0", last._step(), TensorType(spec))
            self.initializer = graph._add(f"{last.name}/Assign", self._store, [initial._step()])
        graph._register(self)
        graph._variables.append(self)

    def assign(self, value: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """A tensor that sets the variable when it is run, and holds the new value."""
        return self._changed(name or "Assign", self._store, value)

    def assign_add(self, delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """As `assign`, of its value plus `delta`."""
        return self._changed(name or "AssignAdd", self._updater(operator.add), delta)

    def assign_sub(self, delta: Any, use_locking: bool = False, name: str | None = None) -> Any:
        """As `assign`, of its value minus `delta`."""
        return self._changed(name or "AssignSub", self._updater(operator.sub), delta)

    def eval(self, session: Any = None) -> Any:  # type: ignore[override]
        """Its value in `session`, or else in the one that is open."""
        return super().eval(session=session)

    def _conformed(self, value: Any) -> Any:
        try:
            spec = self._type.spec
            return frozen(value if spec is None else Signature(spec).conform(value))
        except ValueError as error:
            error.add_note(f"In a value for {self!r}.")
            raise

    def _step(self) -> Step:
        return self.graph._add(f"{self.name[:-2]}/Read", self._value)._step()

    def _live_value(self) -> Any:
        return self._value() if MODE.graph is None and running.get() else None

    def _value(self) -> Any:
        if self not in (values := running.get()._values):
            raise FailedPreconditionError(
                f"{self!r} has no value in this session. Run global_variables_initializer() "
                "first, or restore it with a Saver."
            )
        return values[self]

    def _store(self, value: Any) -> Any:
        running.get()._values[self] = value = self._conformed(value)
        return value

    def _updater(self, combine: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
        def update(delta: Any) -> Any:
            with running.get()._lock:
                return self._store(combine(self._value(), delta))

        return update

    def _changed(self, name: str, change: Callable[[Any], Any], value: Any) -> Any:
        if MODE.graph is None and running.get():
            return change(value)
        if not (arguments := Template((value,))).holes:
            arguments = Template((frozen(value),))
        graph_for([self])._require_own(self, self.graph)
        with self.graph.as_default():
            return deferred(name, change, arguments, self._type)


def global_variables_initializer() -> Operation:
    """An operation that gives each variable built so far its first value."""
    graph = graph_for(())
    steps = [variable.initializer._step() for variable in graph._variables]
    return graph._add("init", lambda *_: None, steps)
