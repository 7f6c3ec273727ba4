"""`pack`."""

import contextlib
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows
from feedline.data.column import Column
from feedline.data.elements import Array, Element, preview
from feedline.data.joining import concatenate
from feedline.data.ragged import ranges, splits_of
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec, TensorSpec, map_specs
from feedline.data.text import Text
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits
from feedline.ops.batching.padding import PaddingValue, values_per_leaf
from feedline.ops.batching.sequences import Flattener, Sliceable, joined

STRATEGIES = ("first_fit", "concat")
_MAX_TOKENS = 1 << 18


class Pack(UnaryNode):
    kind = "pack"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="grouped",
        copies=False,
        whole_stream=False,
    )
    cardinality = UNKNOWN_CARDINALITY

    strategy: str
    length: int
    open_rows: int
    values: Any = None

    @cached_property
    def spec(self) -> Spec:
        def packed(leaf: TensorSpec) -> TensorSpec:
            return TensorSpec(leaf.shape and (self.length, *leaf.shape[1:]), leaf.dtype)

        if self.input.spec is UNKNOWN_SPEC:
            return UNKNOWN_SPEC
        numbers = TensorSpec([self.length], np.int32)
        return _row(map_specs(packed, self.input.spec), numbers, numbers)

    def arguments(self) -> dict[str, Any]:
        own = {"open_rows": self.open_rows} if self.strategy == "first_fit" else {}
        return {"length": self.length, "strategy": self.strategy} | own

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _PackCursor(self, ReplayedInput(self.input, context, state)).advance_to(position)


def _row(tokens: Any, segment_ids: Any, positions: Any) -> dict[Any, Any]:
    features = dict(tokens) if isinstance(tokens, Mapping) else {"tokens": tokens}
    if taken := features.keys() & {"segment_ids", "positions"}:
        raise InvalidArgumentError(f"pack adds {taken.pop()!r}, which the element already has.")
    return features | {"segment_ids": segment_ids, "positions": positions}


def _padding_for(tokens: Columns, given: Any) -> list[PaddingValue]:
    """The padding of each leaf, checked against its dtype. Keys are those of a packed row."""
    is_named = isinstance(given, Mapping) and list(given) == ["tokens"]
    if is_named and tokens.structure.kind not in (dict, OrderedDict):
        given = given["tokens"]
    padding = values_per_leaf(tokens.structure, given)
    for value, source in zip(padding, tokens.columns, strict=True):
        if source is not None:
            value.of(column.spec(source).dtype)
    return padding


class _Sequences(NamedTuple):
    """Non-empty input elements: their positions, their lengths and all their tokens."""

    positions: Array
    lengths: Array
    tokens: Columns


class _PackCursor(ReplayingCursor):
    """A sequence that fails comes out at once, ahead of the rows that are open."""

    def __init__(self, node: Pack, replayed: ReplayedInput):
        super().__init__(replayed)
        self._node = node
        carried = fields_of(replayed.carried) or {"offset": 0, "form": None}
        self._form: str | None = carried["form"]
        """The `repr` of the first token's spec, which every other token must have too."""
        self._layout: tuple[Any, ...] | None = None
        self._padding: list[PaddingValue] = []
        self._flatten = Flattener(keeps_items=False)
        self._filled = np.zeros(node.open_rows if node.strategy == "first_fit" else 1, np.int64)
        """How many tokens each open row holds."""
        self._wanted = 1
        is_concat = node.strategy == "concat"
        self._blocks = self._concat(carried["offset"]) if is_concat else self._first_fit()

    def _produce(self, wanted: int) -> Block | None:
        self._wanted = min(wanted, 1 + _MAX_TOKENS // self._node.length)
        return next(self._blocks, None)

    def _first_fit(self) -> Iterator[Block]:
        from feedline.kernels.first_fit import first_fit

        filled = self._filled
        held: list[tuple[Columns, Array, Array]] = []
        for run in self._sequences():
            if isinstance(run, Failure):
                yield Rows([run])
                continue
            done, splits = 0, splits_of(run.lengths)
            places = np.empty(len(run.lengths), np.int64)
            while True:
                stop = done + first_fit(
                    run.lengths[done:], filled, self._node.length, places[done:]
                )
                tokens = run.tokens[splits[done] : splits[stop]]
                held.append((tokens, places[done:stop], run.lengths[done:stop]))
                if (done := stop) == len(places):
                    break
                yield self._rows(held)
                held, filled[:] = [], 0
                self._mark_sequence(run.positions[done], 0)
        if held:
            yield self._rows(held)

    def _concat(self, offset: int) -> Iterator[Block]:
        """Fill rows end to end. The first `offset` tokens went out before the restore."""
        length, total = self._node.length, 0
        held: list[tuple[Columns, Array, Array]] = []
        for run in self._sequences():
            if isinstance(run, Failure):
                yield Rows([run])
                continue
            ends = total - offset + np.cumsum(run.lengths)
            starts = np.maximum(ends - run.lengths, total)
            tokens, offset, total = run.tokens[offset:] if offset else run.tokens, 0, int(ends[-1])
            self._filled[0] = total % length
            if total < length:
                held.append((tokens, starts, ends - starts))
                continue
            cut = total - total % length
            before = np.minimum(starts, cut), np.minimum(ends, cut)
            given = len(tokens) - (total - cut)
            yield self._rows([*held, (tokens[:given], before[0], before[1] - before[0])])

            left = ends > cut
            starts, ends, total = np.maximum(starts[left] - cut, 0), ends[left] - cut, total - cut
            held = [(tokens[given:], starts, ends - starts)] if total else []
            if total:
                self._mark_sequence(run.positions[left][0], run.lengths[left][0] - ends[0])
            else:
                self._mark_sequence(run.positions[-1] + 1, 0)
        if held:
            yield self._rows(held)

    def _mark_sequence(self, consumed: Any, offset: Any) -> None:
        self._mark(int(consumed), {"offset": int(offset), "form": self._form})

    def _rows(self, held: list[tuple[Columns, Array, Array]]) -> Block:
        """Build padded rows. `held` has tokens, and each sequence's flat offset and length."""
        parts, places, lengths = zip(*held, strict=True)
        tokens = concatenate(parts)
        assert isinstance(tokens, Columns)
        starts, counts = np.concatenate(places), np.concatenate(lengths)
        targets, length = ranges(starts, counts), self._node.length
        rows = int(targets.max()) // length + 1

        def spread(source: Column | None, padding: PaddingValue) -> Column | None:
            if source is None:
                return None
            assert isinstance(source, Text | np.ndarray)
            grid = values = source.objects() if isinstance(source, Text) else source
            if len(targets) < rows * length or self._node.strategy == "first_fit":
                grid = padding.blank((rows * length, *values.shape[1:]), source.dtype)
                grid[targets] = values
            grid = grid.reshape(rows, length, *values.shape[1:])
            return Text.of(grid, source.dtype) if isinstance(source, Text) else grid

        begins, used = np.zeros((2, rows, length), bool)
        used.reshape(-1)[targets] = begins.reshape(-1)[starts[counts > 0]] = begins[:, 0] = True
        steps = np.arange(length, dtype=np.int32)
        positions = (steps - np.maximum.accumulate(begins * steps, axis=1)) * used
        features = tokens.structure.build(map(spread, tokens.columns, self._padding))
        segment_ids = begins.cumsum(1, np.int32) * used
        columns, structure = nest.flatten(_row(features, segment_ids, positions))
        return Columns(structure, columns, rows)

    def _sequences(self) -> Iterator[_Sequences | Failure]:
        source = self._input
        if not source.pure:
            yield from self._of_elements((x for x, _ in source.items()), source.position)
            return
        while (block := source.read_ready()) is not None:
            start, found = source.position - len(block), None
            if isinstance(block, Columns):
                with contextlib.suppress(InvalidArgumentError):  # Singly, the bad rows are found.
                    found = self._checked(*block.ungrouped(), start)
            yield from self._of_elements(block.elements(), start) if found is None else found

    def _of_elements(
        self, elements: Iterable[Element], start: int
    ) -> Iterator[_Sequences | Failure]:
        """Runs of sequences. A run ends as soon as the next element might not be needed."""
        run: list[Sliceable] = []
        positions: list[int] = []
        form, flatten, fits = None, self._flatten, self._fitting()
        longest = self._node.length if self._node.strategy == "first_fit" else math.inf

        def end_run() -> Iterator[_Sequences]:
            if run:
                lengths, tokens = np.array([x.length for x in run]), joined(run)
                assert isinstance(tokens, Columns)
                sequences = _Sequences(np.array(positions), lengths, tokens)
                run.clear()
                positions.clear()
                yield sequences

        for position, element in enumerate(elements, start):
            found = flatten(element)
            if found is not None and found.form == form and 0 < found.length <= longest:
                fits = fits if run else self._fitting()
                run.append(found)
                positions.append(position)
                if not (self.pure or fits(found.length)):
                    yield from end_run()
            elif found is None or found.length:
                yield from end_run()
                outcome = self._of_element(element, position)
                form = found.form if found and not isinstance(outcome, Failure) else form
                yield from [outcome] if isinstance(outcome, Failure) else outcome
        yield from end_run()

    def _fitting(self) -> Callable[[int], bool]:
        """A function to call with each further length. It tells whether more input is needed."""
        if self._node.strategy == "concat":
            rooms = [self._wanted * self._node.length - 1 - self._filled.item(0)]
        else:
            rooms = (self._node.length - self._filled).tolist()

        def fits(length: int) -> bool:
            for row, room in enumerate(rooms):
                if room >= length:
                    rooms[row] = room - length
                    return True
            return False

        return fits

    def _of_element(self, element: Element, position: int) -> list[_Sequences] | Failure:
        if type(element) is Failure:
            return element
        try:
            tokens = self._flatten.slices(element)
            return self._checked(tokens, np.array([len(tokens)]), position)
        except InvalidArgumentError as error:
            return Failure(error, f"In {self._node}, on element {position}: {preview(element)}")

    def _checked(self, tokens: Block, lengths: Array, start: int) -> list[_Sequences]:
        if not len(tokens):
            return []
        if self._node.strategy == "first_fit" and lengths.max() > self._node.length:
            raise InvalidArgumentError(
                f"Expected at most {self._node.length} tokens, but got {lengths.max()}. "
                "Cut the sequence short, or pass strategy='concat'."
            )
        if not isinstance(tokens, Columns) or tokens.layout != self._layout:
            tokens = self._adopt_form(tokens)
        (kept,) = lengths.nonzero()
        return [_Sequences(kept + start, lengths[kept].astype(np.int64), tokens)]

    def _adopt_form(self, tokens: Block) -> Columns:
        if not isinstance(tokens, Columns) or any(
            c is not None and column.spec(c).ragged_rank is not None for c in tokens.columns
        ):
            raise InvalidArgumentError("Expected arrays of numbers or text.")
        _row(spec := tokens.element_spec, None, None)  # Raises if a key is taken.
        if self._form not in (None, repr(spec)):
            raise InvalidArgumentError(f"Expected tokens like the first, {self._form}, not {spec}.")
        self._padding = _padding_for(tokens, self._node.values)
        self._form, self._layout = repr(spec), tokens.layout
        return tokens

    def _release(self) -> None:
        self._blocks = iter(())
