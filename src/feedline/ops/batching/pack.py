"""`pack`."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import column, nest
from feedline.data.block import Block, Columns, Rows, concatenate, normalize_dtypes, slices
from feedline.data.column import Column
from feedline.data.elements import Array, preview
from feedline.data.ragged import ranges, splits_of
from feedline.data.spec import UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec, TensorSpec, map_specs
from feedline.data.text import Text
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State, fields_of
from feedline.engine.node import UnaryNode
from feedline.engine.replay import ReplayedInput, ReplayingCursor
from feedline.engine.traits import Traits

STRATEGIES = ("first_fit", "concat")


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
        is_concat = node.strategy == "concat"
        self._blocks = self._concat(carried["offset"]) if is_concat else self._first_fit()

    def _produce(self, wanted: int) -> Block | None:
        return next(self._blocks, None)

    def _first_fit(self) -> Iterator[Block]:
        from feedline.kernels.first_fit import first_fit

        filled = np.zeros(self._node.open_rows, np.int64)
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
            tokens, offset, total = run.tokens[offset:], 0, int(ends[-1])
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

        def spread(source: Column) -> Column:
            values = source.objects() if isinstance(source, Text) else np.asarray(source)
            padding = source.dtype() if isinstance(source, Text) else np.zeros((), values.dtype)
            grid = np.full((rows * length, *values.shape[1:]), np.array(padding, values.dtype))
            grid[targets] = values
            grid = grid.reshape(rows, length, *values.shape[1:])
            return Text.of(grid, source.dtype) if isinstance(source, Text) else grid

        begins, used = np.zeros((2, rows, length), bool)
        used.reshape(-1)[targets] = begins.reshape(-1)[starts[counts > 0]] = begins[:, 0] = True
        steps = np.arange(length, dtype=np.int32)
        positions = (steps - np.maximum.accumulate(begins * steps, axis=1)) * used
        features = tokens.structure.build(tokens.map_columns(spread, rows).columns)
        segment_ids = begins.cumsum(1, np.int32) * used
        columns, structure = nest.flatten(_row(features, segment_ids, positions))
        return Columns(structure, columns, rows)

    def _sequences(self) -> Iterator[_Sequences | Failure]:
        source = self._input
        while (block := source.read_ready()) is not None:
            yield from self._of_block(block, source.position - len(block))

    def _of_block(self, block: Block, start: int) -> Iterator[_Sequences | Failure]:
        if isinstance(block, Columns):
            with contextlib.suppress(InvalidArgumentError):  # The loop below finds the bad rows.
                yield from self._checked(*block.ungrouped(), start)
                return
        for position, element in enumerate(block.elements(), start):
            if type(element) is Failure:
                yield element
                continue
            try:
                tokens = normalize_dtypes(slices(*nest.flatten(element)))
                found = self._checked(tokens, np.array([len(tokens)]), position)
            except InvalidArgumentError as error:
                yield Failure(error, f"In {self._node}, on element {position}: {preview(element)}")
            else:
                yield from found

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
        self._form, self._layout = repr(spec), tokens.layout
        return tokens

    def _release(self) -> None:
        self._blocks = iter(())
