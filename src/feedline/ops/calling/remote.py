"""Has workers run a stage's function on blocks, and retries when a worker dies."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedline.base.errors import FailedPreconditionError, Failure, WorkerDiedError
from feedline.data import components
from feedline.data.block import Block, Rows, concatenate
from feedline.data.elements import Array, Element
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.traits import SOURCE
from feedline.ops.calling.callers import Caller, note_on
from feedline.ops.calling.rekeying import Rekeyer, fix_keys
from feedline.ops.calling.user_function import AnalysedNode, FunctionNode
from feedline.runtime.shipping import UnpicklableError
from feedline.runtime.worker_pool import ATTEMPTS, Job, worker_pool_of


class _InputPlaceholder(Node):
    """Replaces the input of a stage that is sent to a worker, so that the input is not pickled."""

    kind = "elsewhere"
    traits = SOURCE
    cardinality = UNKNOWN_CARDINALITY

    input_spec: Spec
    is_pure: bool

    @property
    def spec(self) -> Spec:
        return self.input_spec

    @property
    def pure(self) -> bool:
        return self.is_pure

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        raise FailedPreconditionError("It is in another process.")


def detached(node: AnalysedNode, context: Context) -> Any:
    """A copy of a stage to send to workers, without its input, analysis or parallelism."""
    fix_keys(node, context.draws[node.randomness].seed)
    source = _InputPlaceholder(node.input.spec, node.input.pure)
    return dataclasses.replace(node, input=source, pass_analysis=None, parallel=None)


def job_of(node: Node, function: Any) -> Job:
    try:
        return Job(function)
    except UnpicklableError as error:
        error.add_note(f"In {node}.")
        raise


class _MapJob:
    """The worker's end of a `RemoteMap`."""

    def __init__(self, node: FunctionNode, context: Context):
        self._node, self._context = detached(node, context), context
        self._is_traced = node.analysis.evaluator is not None
        self._retypes_to = node.spec if node.analysis.retypes else UNKNOWN_SPEC

    def __call__(self, block: Block, positions: range | Array) -> Block:
        return self._caller(block, positions)

    def close(self) -> None:
        pass

    @cached_property
    def _caller(self) -> Caller:
        if self._retypes_to is not UNKNOWN_SPEC:  # Without its input, the trace may fail here.
            self._node.analysis.spec, self._node.analysis.retypes = self._retypes_to, True
        if not self._is_traced:  # A traced function is sure to use no generator.
            vars(self._node)["by_position"] = _keyed_hook(self._node)
        return Caller(self._node, self._context)


def _keyed_hook(node: FunctionNode) -> Callable[[Context], Callable[..., Any]]:
    """A `by_position` for a worker's copy of a node, whose calls seed the generators first."""
    function, hook = node.function, node.by_position
    rekeyer = Rekeyer(function, node.randomness, node.randomness.share)

    def by_position(context: Context) -> Callable[[Element, int], Any]:
        stream, own = context.draw_keys(node.randomness), hook(context)

        def keyed(element: Element, position: int) -> Any:
            rekeyer(stream, position)
            return components.call(function, element) if own is None else own(element, position)

        return keyed

    return by_position


class RemoteMap:
    """Has a worker run a stage's function on a block."""

    def __init__(self, node: FunctionNode, context: Context):
        assert node.parallel is not None
        self._node, self._pool = node, worker_pool_of(context, node.parallel)
        self._job = job_of(node, _MapJob(node, context))

    def __call__(self, block: Block, positions: range | Array) -> Block:
        def call(start: int, stop: int) -> Any:
            return self._pool.call(self._job, block[start:stop], positions[start:stop])

        def failed(row: int, cause: Exception) -> Block:
            ((element, origin),) = block[row : row + 1].items()
            note = note_on(self._node, positions[row], origin, element)
            return Rows.of([(repeated_failure(cause, note), origin)])

        return concatenate(retry_on_worker_death(call, failed, 0, len(block)))


def retry_on_worker_death(
    call: Callable[[int, int], Block | None],
    failed: Callable[[int, Exception], Block],
    start: int,
    stop: int,
) -> list[Block]:
    """The blocks that `call` gives for a range of elements, with retries if a worker dies.

    After a death the elements are retried one by one, so that which of them fail does not depend on
    the block size. `failed` gives the block for an element that fails every attempt.
    """
    for _ in range(ATTEMPTS if stop - start == 1 else 1):
        try:
            return [] if (block := call(start, stop)) is None else [block]
        except (WorkerDiedError, UnpicklableError) as error:
            cause = error
    if stop - start == 1:
        return [failed(start, cause)]
    return [x for at in range(start, stop) for x in retry_on_worker_death(call, failed, at, at + 1)]


def repeated_failure(error: Exception, note: str, *, truncates: bool = False) -> Failure:
    if isinstance(error, WorkerDiedError):
        error = WorkerDiedError(f"{error} So did each of the {ATTEMPTS} that were given this.")
    return Failure(error, note, truncates=truncates)
