"""Puts maps off, so that they run only for the elements that turn out to be needed.

In place of its result, a map hands on a `Postponed`. That is a nest like any other, so stages that
never look at elements carry it, in columns, with no change. `resolved` makes the calls.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import CheckpointError, Failure, first_failure, is_loss
from feedline.data import nest
from feedline.data.block import Block, Columns, Rows, concatenate
from feedline.data.elements import Array, Element, object_array
from feedline.data.spec import Spec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.requirement import WORKERS, Requirement
from feedline.engine.traits import MAP, Traits
from feedline.ops.batching.batch import Batch
from feedline.ops.calling.parallel_map import UNORDERED, Runner
from feedline.ops.combining.zip import zipped
from feedline.runtime.scheduler import width_of
from feedline.runtime.threads import on_threads


class Postponed(NamedTuple):
    run: Runner
    position: int
    element: Element


_POSTPONED = nest.structure_of(Postponed(len, 0, 0))  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, repr=False)
class Deferred(UnaryNode):
    kind = "deferred"
    traits = MAP

    stage: Node
    """What it stands for."""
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
        each: Any = map
        if self.parallel is not None:
            each = on_threads(context, width_of(context, self.parallel, context.max_threads))
        source = self.input.open(context, position, state)
        return _DeferringCursor(source, lambda block, at: run(resolved(block, each), at))


def unchanged(context: Context) -> Runner:
    """For a parallel interleave, whose threads make the calls that its datasets put off."""
    return lambda block, positions: block


class _DeferringCursor(RelayCursor):
    def __init__(self, source: Cursor, run: Runner):
        super().__init__(source)
        self._run: Runner | None = run

    def _produce(self, wanted: int) -> Block | None:
        run, block = self._run, self._input.read(wanted)
        return run and block and self._put_off(run, block)

    def _put_off(self, run: Runner, block: Block) -> Block:
        runs = np.broadcast_to(object_array([run]), len(block))
        positions = np.arange(self.position, self.position + len(block))
        tags = (Columns(nest.LEAF, [tag], len(block)) for tag in (runs, positions))
        return zipped(_POSTPONED, [*tags, block])

    def _skip(self, count: int) -> int:
        return self._input.skip(count)

    def _release(self) -> None:
        self._run = None


@dataclass(frozen=True, eq=False, repr=False)
class Resolved(UnaryNode):
    """Makes the calls for the elements that are asked for, and none for those that are skipped."""

    kind = "resolved"
    traits = Traits(
        reads="values", order="kept", count="same", rows="same", copies=False, whole_stream=True
    )
    shapes_stream = False
    forwards_leaves = True

    is_shared: bool = field(default=False, compare=False)
    """Whether other workers make the elements that this one skips."""

    @property
    def requirement(self) -> Requirement | None:
        return WORKERS if self.is_shared else None

    @property
    def pure(self) -> bool:
        return False

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _ResolvingCursor(self.input.open(context, position, state))


class _ResolvingCursor(RelayCursor):
    def __init__(self, source: Cursor):
        super().__init__(source)
        self.pure = False

    def _produce(self, wanted: int) -> Block | None:
        return (block := self._input.collect(wanted)) and resolved(block)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)


Call = tuple[Runner, int]
"""A map, and an element's position in its input."""


class Bundle:
    """The postponed rows of one batch."""

    def __init__(self, batch: Batch, rows: Block, position: int, maps: Sequence[Call] = ()):
        self.batch, self.rows, self.position = batch, rows, position
        self.maps = maps
        """Those to run on the batch, or on any of its rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Bundled(Batch):
    """Hands on a `Bundle` in the place of each batch."""

    batch: Batch

    @property
    def spec(self) -> Spec:
        return self.batch.spec

    def title(self) -> str:
        return self.batch.title()

    def assemble(self, block: Block, size: int, first: int) -> Block:
        starts = enumerate(range(0, len(block), size), first)
        return Rows([self._bundle(block[x : x + size], index) for index, x in starts])

    def _bundle(self, rows: Block, position: int) -> Bundle | Failure:
        """A loss of data stays in sight, since later stages have to deliver it."""
        failure = first_failure(rows.failures())
        return failure if is_loss(failure) else Bundle(self.batch, rows, position)

    def dropped(self, remainder: Block) -> Block | None:
        return super().dropped(resolved(remainder))


@dataclass(frozen=True, eq=False, repr=False)
class MappedBundles(Deferred):
    """Stands for a map that takes batches row by row, and adds it to their bundles."""

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _BundleCursor(self.input.open(context, position, state), self.runner(context))


class _BundleCursor(_DeferringCursor):
    def _put_off(self, run: Runner, block: Block) -> Block:
        def with_map(position: int, x: Any) -> Element:
            if type(x) is Failure:
                return x
            return Bundle(x.batch, x.rows, x.position, (*x.maps, (run, position)))

        return Rows(list(itertools.starmap(with_map, enumerate(block.elements(), self.position))))


def stacking(context: Context) -> Runner:
    """Makes the batches of bundles."""

    def stacked(bundle: Any) -> Block:
        if type(bundle) is Failure:
            return Rows([bundle])
        return bundle.batch.assemble(resolved(bundle.rows), len(bundle.rows), bundle.position)  # type: ignore[no-any-return]

    return lambda bundles, _: concatenate(list(map(stacked, bundles.elements())))


def resolved(block: Block, each: Any = map) -> Block:
    """`each` is like `map`, and is given a task for each of the stages that put a call off."""
    if isinstance(block, Columns):
        if Postponed not in block.structure.kinds():
            return block
        return _assembled(block.structure.outermost(), _components(block), each)
    forms = [nest.structure_of(row) for row in block.elements()]
    forms = [form.outermost() if Postponed in form.kinds() else nest.LEAF for form in forms]
    return _in_groups(forms, lambda form, rows: _resolved_rows(form, block.take(rows), each), map)


def _resolved_rows(form: nest.Structure, block: Block, each: Any) -> Block:
    if form.kind is None:
        return block
    parts = zip(*map(form.children_of, block.elements()), strict=True)
    return _assembled(form, [Rows(list(part), block.origins) for part in parts], each)


def _assembled(form: nest.Structure, parts: Sequence[Block], each: Any) -> Block:
    if form.kind is not Postponed:
        return zipped(form, [resolved(part, each) for part in parts])
    positions, inputs = np.array(_listed(parts[1])), parts[2]

    def call(run: Runner, group: Array) -> Block:
        return run(inputs if len(group) == len(inputs) else inputs.take(group), positions[group])

    return _in_groups(_listed(parts[0]), call, each)


def _in_groups(keys: Sequence[Any], make: Callable[[Any, Array], Block], each: Any) -> Block:
    """One block, from one for the rows of each distinct key."""
    if len(set(keys)) == 1:
        return make(keys[0], np.arange(len(keys)))
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    rows = list(map(np.array, groups.values()))
    return concatenate(list(each(make, groups, rows))).take(np.argsort(np.concatenate(rows)))


def _components(block: Columns) -> list[Block]:
    columns = iter(block.columns)
    return [
        Columns(child, [next(columns) for _ in child.routes()], len(block), block.origins)
        for child in block.structure.children
    ]


def _listed(block: Block) -> Any:
    return block.columns[0].tolist() if isinstance(block, Columns) else block.elements()  # type: ignore[union-attr]
