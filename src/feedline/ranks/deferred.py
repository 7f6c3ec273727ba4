"""Postpones maps and batching, so that they run only for the elements that turn out to be needed.

In place of each result, a stage hands on a `Postponed`: the call that would make that result. A
`Postponed` is an ordinary nest, so stages that never look at elements carry it in columns,
unchanged. The argument of a postponed call may be postponed too. `resolved` makes the calls.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import CheckpointError, first_failure, is_loss
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Packed
from feedline.data.elements import Array, Element, object_array
from feedline.data.joining import concatenate
from feedline.data.spec import Spec, TensorSpec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import WORKERS, Requirement
from feedline.engine.traits import MAP, Traits
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.collate import ListBatch
from feedline.ops.calling.parallel_map import UNORDERED, Runner
from feedline.ops.combining.zip import zipped
from feedline.ops.elementwise.map import Map
from feedline.runtime.lookahead import RequestedLookahead


class Postponed(NamedTuple):
    """A call not yet made: `run` on `element`, which has `position` in its stage's input."""

    run: Runner
    position: int
    element: Element


_POSTPONED = nest.structure_of(Postponed(len, 0, 0))  # type: ignore[arg-type]

RunCalls = Callable[[Iterable[Callable[[], Block]]], list[Block]]
"""Makes some calls, perhaps on several threads, and lists their results."""


def _run_serially(calls: Iterable[Callable[[], Block]]) -> list[Block]:
    return [call() for call in calls]


def _postponed(run: Runner, first: int, block: Block) -> Block:
    runs = np.broadcast_to(object_array([run]), len(block))
    positions = np.arange(first, first + len(block))
    tags = (Columns(nest.LEAF, [tag], len(block)) for tag in (runs, positions))
    return zipped(_POSTPONED, [*tags, block])


class Deferred(UnaryNode):
    """Replaces a map, or another one-for-one stage, and hands on a `Postponed` for each element."""

    kind = "deferred"
    traits = MAP

    stage: Node
    """The stage that was replaced."""
    runner: Callable[[Context], Runner]

    @property
    def spec(self) -> Spec:
        return self.stage.spec

    def title(self) -> str:
        return self.stage.title()

    def remark(self) -> str:
        return ", ".join(filter(None, [self.stage.remark(), "only for the rows that are needed"]))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if isinstance(state, dict) and UNORDERED in state:
            raise CheckpointError(
                "The state was saved with deterministic=False, and has no one order for ranks to "
                "share. Finish that pass without for_rank or distribute."
            )
        run = self.runner(context)
        run_calls: RunCalls = _run_serially
        if self.parallel is not None:
            run_calls = RequestedLookahead(context, self.parallel).each
        source = self.input.open(context, position, state)
        return _DeferringCursor(source, lambda block, at: run(resolved(block, run_calls), at))


def unchanged(context: Context) -> Runner:
    """The identity runner. A parallel interleave's threads only resolve its datasets' calls."""
    return lambda block, positions: block


class _DeferringCursor(RelayCursor):
    def __init__(self, source: Cursor, run: Runner):
        super().__init__(source)
        self._run: Runner | None = run

    def _produce(self, wanted: int) -> Block | None:
        run, block = self._run, self._input.read_ready(wanted)
        return run and block and _postponed(run, self.position, block)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)

    def _release(self) -> None:
        self._run = None


class Resolved(UnaryNode):
    """Makes the postponed calls of the elements that are read, and not of those skipped."""

    kind = "resolved"
    traits = Traits(
        reads="values", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    in_checkpoint = False
    forwards_leaves = True
    pure = False

    is_shared: bool = field(default=False, compare=False)
    """Whether other workers make the elements that this worker skips."""

    @property
    def requirement(self) -> Requirement | None:
        return WORKERS if self.is_shared else None

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ResolvingCursor(self.input.open(context, position, state))


class _ResolvingCursor(RelayCursor):
    def __init__(self, source: Cursor):
        super().__init__(source)
        self.pure = False

    def _produce(self, wanted: int) -> Block | None:
        return (block := self._input.read_exactly(wanted)) and resolved(block)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)


class Unstacked(Packed):
    """A column of batches that are still rows, `size` to a batch. Its leaves are of length 1."""

    def __init__(self, rows: Block, size: int):
        self.rows, self.size = rows, size

    @classmethod
    def concatenate(cls, parts: Sequence[Unstacked]) -> Unstacked:
        return cls(concatenate([part.rows for part in parts]), parts[0].size)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec((), object)

    @property
    def layout(self) -> Hashable:
        return Unstacked, self.size

    @property
    def nbytes(self) -> int:
        return self.rows.nbytes

    def __len__(self) -> int:
        return len(self.rows) // self.size

    def __getitem__(self, batches: slice) -> Unstacked:
        start, stop, step = batches.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        return Unstacked(self.rows[start * self.size : stop * self.size], self.size)

    def take(self, indices: Array, rows: Sequence[int] | None = None) -> Unstacked:
        """Some of the batches, with only these `rows` of each if they are given."""
        offsets = np.arange(self.size) if rows is None else np.array(rows)
        taken = self.rows.take((indices[:, None] * self.size + offsets).reshape(-1))
        return Unstacked(taken, len(offsets))

    def filled(self, size: int) -> Unstacked:
        """The batches with their calls made, and with copies of their first rows up to `size`."""
        made = Unstacked(resolved(self.rows), self.size)
        rows = [*range(self.size), *[0] * (size - self.size)]
        return made.take(np.arange(len(self)), rows).borrowed() if size > self.size else made

    def borrowed(self) -> Unstacked:
        return Unstacked(self.rows.borrowed(), self.size)

    def stacked(self) -> list[Unstacked]:
        return [self[index : index + 1] for index in range(len(self))]


class DeferredBatch(Batch):
    """Takes the place of `batch`, and postpones the stacking of its rows."""

    batch: Batch

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    def title(self) -> str:
        return self.batch.title()

    def assemble(self, block: Block, size: int, first: int) -> Block:
        failure = first_failure(block.failures())
        if not is_loss(failure):
            column = Unstacked(block, size)
            return _postponed(self._stack, first, Columns(nest.LEAF, [column], len(column)))
        # A truncating failure is never postponed, since later stages have to deliver it.
        if len(block) == size:
            return Rows([failure])
        parts = enumerate(Unstacked(block, size).stacked(), first)
        return concatenate([self.assemble(part.rows, size, at) for at, part in parts])

    def dropped(self, remainder: Block) -> Block | None:
        return super().dropped(resolved(remainder))

    def _stack(self, batches: Block, positions: range | Array) -> Block:
        parts: Any = batches.columns if isinstance(batches, Columns) else list(batches.elements())
        sizes = [part.size for part in parts for _ in range(len(part))]
        rows = concatenate([resolved(part.rows) for part in parts])
        return self.batch.assemble_at(rows, sizes, positions)


def postponed_collation(node: Node) -> Node | None:
    """The plan with its `collate_fn`, and the maps after it, postponed. `None` if it has none.

    A rank's function has to get that rank's rows alone, so this is no mere optimisation.
    """
    own: dict[str, Any] = {"site": node.site, "name": node.name}
    if isinstance(node, ListBatch):
        return DeferredBatch(node.input, node.size, node.drop_remainder, node, **own)
    if isinstance(node, Map):
        source = postponed_collation(node.stages[0].input)
        return source and Deferred(source, node, node.runner, **own)
    if len(node.inputs) == 1 and not node.read_inputs:
        return (source := postponed_collation(node.inputs[0])) and node.with_inputs(source)
    return None


def resolved(block: Block, run_calls: RunCalls = _run_serially) -> Block:
    """The block with its postponed calls made. `run_calls` gets one task for each runner."""
    if isinstance(block, Columns):
        if Postponed not in block.structure.kinds():
            return block
        return _assembled(block.structure.outermost(), _components(block), run_calls)
    forms = [nest.structure_of(row) for row in block.elements()]
    forms = [form.outermost() if Postponed in form.kinds() else nest.LEAF for form in forms]
    return _in_groups(
        forms, lambda form, rows: _resolved_rows(form, block.take(rows), run_calls), _run_serially
    )


def _resolved_rows(form: nest.Structure, block: Block, run_calls: RunCalls) -> Block:
    if form.kind is None:
        return block
    parts = zip(*map(form.children_of, block.elements()), strict=True)
    return _assembled(form, [Rows(list(part), block.origins) for part in parts], run_calls)


def _assembled(form: nest.Structure, parts: Sequence[Block], run_calls: RunCalls) -> Block:
    if form.kind is not Postponed:
        return zipped(form, [resolved(part, run_calls) for part in parts])
    positions, inputs = np.array(_listed(parts[1])), parts[2]

    def call(run: Runner, group: Array) -> Block:
        return run(inputs if len(group) == len(inputs) else inputs.take(group), positions[group])

    return _in_groups(_listed(parts[0]), call, run_calls)


def _in_groups(
    keys: Sequence[Any], make: Callable[[Any, Array], Block], run_calls: RunCalls
) -> Block:
    """Call `make` on the row numbers of each distinct key, and put the results in row order."""
    if len(set(keys)) == 1:
        return make(keys[0], np.arange(len(keys)))
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    rows = list(map(np.array, groups.values()))
    made = run_calls(functools.partial(make, *group) for group in zip(groups, rows, strict=True))
    return concatenate(made).take(np.argsort(np.concatenate(rows)))


def _components(block: Columns) -> list[Block]:
    columns = iter(block.columns)
    return [
        Columns(child, [next(columns) for _ in child.routes()], len(block), block.origins)
        for child in block.structure.children
    ]


def _listed(block: Block) -> Any:
    return block.columns[0].tolist() if isinstance(block, Columns) else block.elements()  # type: ignore[union-attr]
