"""Has workers run a stage's function on blocks, and retries when a worker dies."""

import dataclasses
from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedline.base.errors import FailedPreconditionError, Failure, WorkerDiedError
from feedline.data.block import Block, Columns, Rows, is_plain_data
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.traits import SOURCE
from feedline.ops.calling.callers import Caller
from feedline.ops.calling.plain_calls import note_on
from feedline.ops.calling.rekeying import Rekeyer, fix_keys, rekeyed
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


class _FunctionJob:
    """The worker's end of a `RemoteCaller`."""

    def __init__(self, node: FunctionNode, context: Context):
        self._node, self._context = detached(node, context), context
        self._is_traced = node.analysis.evaluator is not None
        retypes = node.analysis.retypes and node.replaces_elements
        self._retypes_to = node.spec if retypes else UNKNOWN_SPEC

    def __call__(self, block: Block, positions: range | Array) -> Block | None:
        caller = self._caller if self._uses_no_generator(block) else self._keyed_caller
        pieces = list(caller.on_block(block, positions))
        return concatenate(pieces) if pieces else None

    def close(self) -> None:
        pass

    def _uses_no_generator(self, block: Block) -> bool:
        """Whether the function is sure to draw nothing, so that no generator needs seeding."""
        conduct = self._node.analysis.conduct
        is_plain = isinstance(block, Columns) and is_plain_data(block)
        return self._is_traced or (is_plain and conduct is not None and not conduct.draws)

    @cached_property
    def _caller(self) -> Caller:
        return self._caller_of(self._node.function)

    @cached_property
    def _keyed_caller(self) -> Caller:
        function, randomness = self._node.function, self._node.randomness
        return self._caller_of(rekeyed(function, Rekeyer(function, randomness, randomness.share)))

    def _caller_of(self, function: Callable[..., Any]) -> Caller:
        analysis = self._node.analysis
        if self._retypes_to is not UNKNOWN_SPEC:  # Without its input, the trace may fail here.
            analysis.spec, analysis.retypes = self._retypes_to, True
        node = dataclasses.replace(self._node, function=function, pass_analysis=analysis)
        return Caller(node, self._context)


class RemoteCaller:
    """Has a worker run a map's or a filter's function on a block."""

    def __init__(self, node: FunctionNode, context: Context):
        assert node.parallel is not None
        self._node, self._pool = node, worker_pool_of(context, node.parallel)
        self._job = job_of(node, _FunctionJob(node, context))

    def __call__(self, block: Block, positions: range | Array) -> Block:
        """A map's results."""
        return concatenate(self.on_block(block, positions))

    def on_block(self, block: Block, positions: range | Array) -> list[Block]:
        """The outcomes, in pieces."""

        def call(start: int, stop: int) -> Any:
            return self._pool.call(self._job, block[start:stop], positions[start:stop])

        def failed(row: int, cause: Exception) -> Block:
            ((element, origin),) = block[row : row + 1].items()
            note = note_on(self._node, positions[row], origin, element)
            return Rows.of([(repeated_failure(cause, note), origin)])

        return retry_on_worker_death(call, failed, 0, len(block))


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
