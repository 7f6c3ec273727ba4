"""Collects keyed elements into windows, for `group_by_window` and `bucket_by_sequence_length`.

A window comes out as soon as it is full. At the end of the input, the partial windows come out in
key order. A saved state has the position of the first element of each open window, and a restore
replays the input from the oldest of those positions.
"""

import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import Failure
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Item, Rows, normalize_dtypes
from feedline.data.elements import Array, to_element
from feedline.data.joining import concatenate
from feedline.data.origins import NO_ORIGIN
from feedline.data.ragged import ranges, splits_of
from feedline.data.spec import (
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    DatasetSpec,
    Spec,
    TensorSpec,
    component,
)
from feedline.engine.capabilities import ExternalState
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State, ended_early, fields_of
from feedline.engine.handle import as_dataset
from feedline.engine.node import UnaryNode
from feedline.engine.replay import Replaying
from feedline.engine.traits import Traits
from feedline.ops.calling.user_function import external_state_of
from feedline.ops.elementwise import keyed
from feedline.ops.elementwise.keyed import KeyedRun
from feedline.ops.sources.window_source import Windows, WindowSource
from feedline.tracing.analysis import Analysis
from feedline.tracing.inspection.findings import Effect

_PAIR = nest.structure_of((0, 0))


class Groups(UnaryNode):
    """Gives `(key, window)`."""

    kind = "groups"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="grouped",
        copies=False,
        whole_stream=False,
    )
    cardinality = UNKNOWN_CARDINALITY

    sizes: int | tuple[int, ...] | Callable[[Any], Any]
    """The window size: one for all keys, a tuple indexed by key, or a function of the key."""
    drop_remainder: bool = False

    @cached_property
    def key_spec(self) -> TensorSpec | None:
        key = component(self.input.spec, 0)
        if not isinstance(key, TensorSpec) or key.is_object:
            return None
        return TensorSpec((), key.dtype if key.is_text else np.int64)

    @cached_property
    def spec(self) -> Spec:
        if self.key_spec is None:
            return UNKNOWN_SPEC
        return self.key_spec, DatasetSpec(keyed.element_spec(self.input))

    @cached_property
    def pure(self) -> bool:
        if not self.input.pure or not callable(self.sizes):
            return self.input.pure
        return Analysis(self.sizes, self.key_spec or UNKNOWN_SPEC).evaluator is not None

    def arguments(self) -> dict[str, Any]:
        sizes = "by key" if callable(self.sizes) else self.sizes
        return {"window_size": sizes, "drop_remainder": self.drop_remainder}

    def title(self) -> str:
        if isinstance(self.sizes, tuple):
            return f"fill_buckets(bucket_batch_sizes={list(self.sizes)})"
        return f"group_by_window(window_size={self.arguments()['window_size']})"

    def external_state(self) -> ExternalState | None:
        return external_state_of(self.sizes, Effect.WRITES) if callable(self.sizes) else None

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        progress = _GroupsProgress(self, context, state)
        cursor = _BlockGroupsCursor if self.pure else _ElementGroupsCursor
        return cursor(self, progress).advance_to(position)


class _GroupsProgress(Replaying[tuple[int, list[int]]]):
    """What both cursors share: the input, each key's window size, and the landmarks."""

    def __init__(self, node: Groups, context: Context, state: State):
        state = fields_of(state) or {"start": 0, "consumed": 0, "open": [], "input": None}
        self._node = node
        self._type: type | None = None
        self.sizes: dict[Any, int] = {}
        self.start: int = state["start"]
        self.consumed: int = state["consumed"]
        self.firsts: list[int] = state["open"]
        """The position of the first element of each window that was open in the restored state."""
        oldest = min(self.firsts, default=self.consumed)
        self.input = node.input.open(context, oldest, state["input"])
        self._start_marking(self.start, (self.consumed, self.firsts))

    def size_of(self, key: Any) -> int:
        if (size := self.sizes.get(key)) is None:
            self._type = keyed.one_type(self._type, key)
            sizes = self._node.sizes
            if callable(sizes):
                size = integer("A window's size", sizes(to_element(key)), 1)
            else:
                size = sizes if isinstance(sizes, int) else sizes[key]
            self.sizes[key] = size
        return size

    def _state_from(self, start: int, landmark: tuple[int, list[int]], position: int) -> State:
        consumed, firsts = landmark
        input_state = self.input.state(min(firsts, default=consumed))
        return {"start": start, "consumed": consumed, "open": sorted(firsts), "input": input_state}


class _BlockGroupsCursor(Cursor):
    def __init__(self, node: Groups, progress: _GroupsProgress):
        super().__init__(progress.input, position=progress.start, pure=True)
        self._node = node
        self._progress = progress
        self._runs: deque[KeyedRun | Failure] = deque()
        self._held: tuple[Array, Array, Block] | None = None
        """The position and key of each element in an open window, and those elements."""
        self._ended = False

    def state(self, position: int) -> State:
        return self._progress.state(position)

    def _produce(self, wanted: int) -> Block | None:
        if self._progress.input.position < self._progress.consumed:
            self._refill()
        while not self._ended:
            if not self._runs:
                self._mark()
                self._read()
            if not self._runs:
                self._ended = True
                return None if self._node.drop_remainder else self._close_windows([], final=True)
            if type(self._runs[0]) is Failure:
                return Rows([self._runs.popleft()])
            runs = list(itertools.takewhile(lambda run: isinstance(run, KeyedRun), self._runs))
            for _ in runs:
                self._runs.popleft()
            if block := self._close_windows(runs, final=False):
                return block
        return None

    def _read(self) -> None:
        """Read more elements than are held, so that sorting the held ones again stays cheap."""
        source = self._progress.input
        enough = source.position + (0 if self._held is None else len(self._held[0]))
        while source.position <= enough and (block := source.read_ready()):
            start = source.position - len(block)
            self._runs.extend(keyed.runs(block, start, self._progress.size_of, self._node))

    def _close_windows(self, runs: Iterable[Any], *, final: bool) -> Block | None:
        parts = [(np.arange(len(run.keys)) + run.start, run.keys, run.elements) for run in runs]
        if not (parts := [self._held, *parts] if self._held else parts):
            return None
        positions, keys, elements = _joined(parts)
        distinct, groups = column.distinct(keys)
        counts = np.bincount(groups)
        order = np.argsort(groups.astype(np.min_scalar_type(len(distinct))), kind="stable")
        size_of = self._progress.sizes.get
        sizes = counts if final else np.array(list(map(size_of, distinct.tolist())))

        # In `order` each key's elements lie together: its full windows, and then the rest.
        firsts, full = splits_of(counts)[:-1], counts // sizes
        left = np.sort(order[ranges(firsts + full * sizes, counts - full * sizes)])
        self._held = None
        if len(left):
            self._held = positions[left], keys[left], _regular(elements.take(left))
        owners = np.repeat(np.arange(len(distinct)), full)
        if not len(owners):
            return None
        lengths = sizes[owners]
        starts = firsts[owners] + ranges(0, full) * lengths
        turns = np.arange(len(owners)) if final else np.argsort(order[starts + lengths - 1])
        lengths = lengths[turns]
        members = elements.take(order[ranges(starts[turns], lengths)])
        spec = keyed.element_spec(self._node.input)
        windows = Windows(members, splits_of(lengths)[:-1], lengths, spec)
        return normalize_dtypes(Columns(_PAIR, [distinct[owners[turns]], windows], len(owners)))

    def _mark(self) -> None:
        firsts = []
        if self._held is not None:
            positions, keys, _ = self._held
            firsts = positions[np.unique(keys, return_index=True)[1]].tolist()
        self._progress.mark(self.position, (self._progress.input.position, firsts))

    def _refill(self) -> None:
        progress, source, parts = self._progress, self._progress.input, []
        opened: dict[Any, int] = {}
        while (start := source.position) < progress.consumed:
            block = source.read_at_most(min(progress.consumed - start, source.peek()))
            if block is None:
                raise ended_early(progress.consumed, start)
            for run in keyed.runs(block, start, progress.size_of, self._node):
                if isinstance(run, KeyedRun):
                    positions = np.arange(len(run.keys)) + run.start
                    is_first = np.isin(positions, progress.firsts)
                    firsts = zip(run.keys[is_first].tolist(), positions[is_first], strict=True)
                    opened.update(firsts)
                    distinct, groups = column.distinct(run.keys)
                    since = [opened.get(key, progress.consumed) for key in distinct.tolist()]
                    kept = np.flatnonzero(positions >= np.array(since)[groups])
                    if len(kept):
                        parts.append((positions[kept], run.keys[kept], run.elements.take(kept)))
        self._held = _joined(parts) if parts else None

    def _release(self) -> None:
        self._held = None
        self._runs.clear()


def _joined(parts: Sequence[tuple[Array, Array, Block]]) -> tuple[Array, Array, Block]:
    positions, keys, blocks = zip(*parts, strict=True)
    return np.concatenate(positions), np.concatenate(keys), concatenate(blocks)


def _regular(block: Block) -> Block:
    """The block as columns if possible. Held as `Rows`, it would turn later blocks into rows."""
    return block.as_columns() or block


class _ElementGroupsCursor(ElementCursor):
    def __init__(self, node: Groups, progress: _GroupsProgress):
        super().__init__(progress.input, position=progress.start)
        self._node = node
        self._progress = progress

    def state(self, position: int) -> State:
        return self._progress.state(position)

    def _generate(self) -> Generator[Item]:
        progress, position = self._progress, self._progress.start
        windows: dict[Any, list[Item]] = {}
        firsts: dict[Any, int] = {}
        saved, marked = set(progress.firsts), progress.consumed
        for at, (pair, origin) in enumerate(progress.input.items(), progress.input.position):
            pair = keyed.checked(pair, progress.size_of, self._node, at)
            replaying = at < progress.consumed
            if type(pair) is Failure:
                if not replaying:
                    position += 1
                    yield pair, origin
                continue
            key, element = pair
            if key not in windows and (not replaying or at in saved):
                windows[key], firsts[key] = [], at
            if key in windows:
                windows[key].append((element, origin))
                if len(windows[key]) == progress.sizes[key]:
                    del firsts[key]
                    position += 1
                    if at - marked >= len(firsts):  # Amortises the copy of `firsts`.
                        progress.mark(position, (marked := at + 1, list(firsts.values())))
                    yield self._window(key, windows.pop(key))
        for key in () if self._node.drop_remainder else sorted(windows):
            yield self._window(key, windows.pop(key))

    def _window(self, key: Any, items: list[Item]) -> Item:
        spec = keyed.element_spec(self._node.input)
        held = WindowSource(Rows.of(items), spec, site=self._node.site)
        return (to_element(key), as_dataset(held)), NO_ORIGIN
