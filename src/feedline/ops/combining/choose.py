"""`choose_from_datasets`, and `sample_from_datasets`, which draws the choices."""

import functools
import itertools
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data import nest
from feedline.data.block import Block, Item, Rows
from feedline.data.elements import Array, Element, preview
from feedline.data.joining import concatenate
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Spec, common_spec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State, fields_of
from feedline.engine.node import Node, VariadicNode
from feedline.engine.replay import Replaying
from feedline.engine.traits import Traits

_CHOICES_AT_ONCE = 8192
_DRAWS_ON_DEMAND = 256
_MIN_SHARE = 1e-7
_INTEGERS = {np.dtype(code).type for code in np.typecodes["AllInteger"]}


def weighted_index(weights: Any, number: Any) -> Any:
    """Turn a random integer below 2**32 into an index, with probabilities in ratio to `weights`."""
    totals = np.cumsum(weights * np.float64(1))
    return (totals[:-1] / totals[-1] <= number / 2**32).sum()


class Choose(VariadicNode):
    """Its first input says which of the others gives each element."""

    kind = "choose_from_datasets"
    traits = Traits(
        reads="values",
        order="by_value",
        count="by_value",
        rows="same",
        copies=False,
        whole_stream=False,
    )

    stop_on_empty: bool
    weights: tuple[float, ...] | None = None
    """The weights by which the choices are drawn, if they are fixed. No weight is 0."""

    @property
    def read_inputs(self) -> tuple[Node, ...]:
        return self.parts[:1]

    @cached_property
    def spec(self) -> Spec:
        return functools.reduce(common_spec, (part.spec for part in self.parts[1:]))

    @property
    def cardinality(self) -> int:
        is_endless = self.is_endless_if(x.cardinality == INFINITE_CARDINALITY for x in self.parts)
        return INFINITE_CARDINALITY if is_endless else UNKNOWN_CARDINALITY

    def is_endless_if(self, inputs_are_endless: Iterable[bool]) -> bool:
        """Whether the stream never ends, given which of the inputs never do."""
        choices, *datasets = inputs_are_endless
        outlasts = self.weights is not None and not self.stop_on_empty and any(datasets)
        return choices and (all(datasets) or outlasts)

    def arguments(self) -> dict[str, Any]:
        own = {"stop_on_empty_dataset": self.stop_on_empty, "weights": self.weights}
        return super().arguments() | own

    def title(self) -> str:
        method = self.kind if self.weights is None else "sample_from_datasets"
        return f"{method}(choices, {len(self.parts) - 1} datasets)"

    def remark(self) -> str:
        return "its first input picks each element's dataset"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        state = fields_of(state) or {"start": 0, "inputs": [[0, None]] * len(self.parts)}
        cursors = self.open_parts(context, state["inputs"])
        if not self.pure:
            return _ElementChooseCursor(self, cursors, state["start"]).advance_to(position)
        at_once = min(_CHOICES_AT_ONCE, context.block_rows(8))
        return _BlockChooseCursor(self, cursors, state["start"], at_once).advance_to(position)


class _ChooseCursor(Replaying[list[int]], Cursor):
    """A landmark is the position of each input."""

    def _start(self, node: Choose, cursors: Sequence[Cursor]) -> None:
        self._node = node
        self._choices, *self._datasets = cursors
        self._start_marking(self.position, [cursor.position for cursor in cursors])

    def _state_from(self, start: int, positions: list[int], position: int) -> State:
        cursors = zip([self._choices, *self._datasets], positions, strict=True)
        return {"start": start, "inputs": [[at, cursor.state(at)] for cursor, at in cursors]}

    def _left(self) -> list[int]:
        """The indices of the datasets that have not been seen to end."""
        return [index for index, dataset in enumerate(self._datasets) if not dataset.closed]

    def _sole_dataset(self) -> int | None:
        """The one dataset that is left, if it is sure to be drawn. Draws then decide nothing."""
        may_stop = self._node.weights is None or self._node.stop_on_empty
        return None if may_stop or len(left := self._left()) != 1 else left[0]

    def _require_likely_draws(self) -> None:
        """Called after many draws have all hit datasets that have ended."""
        if (weights := self._node.weights) is None or len(left := self._left()) < 2:
            return
        if (share := sum(weights[index] for index in left) / sum(weights)) < _MIN_SHARE:
            raise InvalidArgumentError(
                f"The datasets that are left in {self._node} have {share:.0e} of the weight, and "
                f"below {_MIN_SHARE:.0e} each element takes too many draws. Pass "
                "stop_on_empty_dataset=True, or mix those datasets with each other first."
            )

    def _refusal(self, choice: Element) -> Failure:
        if type(choice) is Failure:
            return choice
        problem = f"Expected an index below {len(self._datasets)}, but got {preview(choice)}."
        return Failure(InvalidArgumentError(problem), f"In {self._node}.")


class _ElementChooseCursor(_ChooseCursor, ElementCursor):
    def __init__(self, node: Choose, cursors: Sequence[Cursor], position: int):
        super().__init__(*cursors, position=position)
        self._start(node, cursors)

    def _generate(self) -> Generator[Item]:
        datasets, position = self._datasets, self.position
        positions = [cursor.position for cursor in (self._choices, *datasets)]
        streams = [dataset.items() for dataset in datasets]
        for positions[0], choice in self._numbered_choices():
            self._check_cancelled()
            if not (type(choice) in _INTEGERS and 0 <= (index := int(choice)) < len(streams)):
                item: Item | None = self._refusal(choice), NO_ORIGIN
            elif (item := next(streams[index], None)) is not None:
                positions[1 + index] += 1
            else:
                datasets[index].close()
                if self._node.stop_on_empty or all(dataset.closed for dataset in datasets):
                    return
            if item is not None:
                position += 1
                self.mark(position, positions.copy())
                yield item

    def _numbered_choices(self) -> Iterator[tuple[int, Element]]:
        """Pairs of a count of the choices read so far, and a choice that may give an element."""
        choices = self._choices
        if self._node.weights is None:
            yield from enumerate((choice for choice, _ in choices.items()), choices.position + 1)
            return
        followed, misses = choices.position, 0
        while (sole := self._sole_dataset()) is None:
            start, block = choices.position, choices.read_ready(_DRAWS_ON_DEMAND)
            columns: Any = block and block.as_columns()
            indices = columns.columns[0]
            places = np.flatnonzero(np.isin(indices, self._left()))
            for place in places.tolist():
                yield (followed := start + place + 1), indices[place]
            misses = 0 if len(places) else misses + len(indices)
            if misses >= _CHOICES_AT_ONCE:
                self._require_likely_draws()
        yield from itertools.repeat((followed, np.int64(sole)))


class _BlockChooseCursor(_ChooseCursor):
    def __init__(self, node: Choose, cursors: Sequence[Cursor], position: int, at_once: int):
        super().__init__(*cursors, position=position, pure=True)
        self._start(node, cursors)
        self._at_once = at_once
        self._unused: Block | None = None
        """Choices that have been read and not yet followed."""

    def _produce(self, wanted: int) -> Block | None:
        self.mark(self.position, self._positions())
        misses = 0
        while self._left():
            if (sole := self._sole_dataset()) is not None:
                return self._datasets[sole].read_ready(wanted)
            if misses >= _CHOICES_AT_ONCE:
                self._require_likely_draws()
            if not self._unused:
                self._unused = self._choices.read_at_most(self._at_once)
            if self._unused is None:
                return None
            indices = self._valid_start(self._unused)
            if not len(indices):
                return self._bad_choice(self._unused)
            count, block = self._follow(indices)
            self._unused = self._unused[count:]
            if block is not None or not count:
                return block
            misses += count
        return None

    def _follow(self, indices: Array) -> tuple[int, Block | None]:
        """Follow choices until a dataset has no more elements ready.

        Returns how many choices were followed, which is 0 at the end, and the elements chosen.
        """
        count, turns = len(indices), []
        for number in np.flatnonzero(np.bincount(indices.astype(np.int64, copy=False))).tolist():
            if self._datasets[number].closed and not self._node.stop_on_empty:
                continue
            dataset, places = self._datasets[number], np.flatnonzero(indices == number)
            ready = dataset.peek()
            if ready < len(places) and (ready or self._node.stop_on_empty):
                count = min(count, int(places[ready]))
            if ready:
                turns.append((dataset, places))
        turns = [(dataset, places[places < count]) for dataset, places in turns]
        reads = (dataset.read_at_most(len(places)) for dataset, places in turns if len(places))
        blocks = list(filter(None, reads))
        if len(blocks) < 2:
            return count, blocks[0] if blocks else None
        order = np.argsort(np.concatenate([places for _, places in turns]), kind="stable")
        return count, concatenate(blocks).take(order)

    def _valid_start(self, choices: Block) -> Array:
        """The leading choices, up to the first that is not the index of a dataset."""
        columns = choices.as_columns() or choices[:1].as_columns()
        column = columns.columns[0] if columns and columns.structure == nest.LEAF else None
        if not isinstance(column, np.ndarray) or column.ndim > 1 or column.dtype.kind not in "iu":
            return np.empty(0, np.int64)
        bad = np.flatnonzero((column < 0) | (column >= len(self._datasets)))
        return column[: bad[0]] if len(bad) else column

    def _bad_choice(self, choices: Block) -> Block:
        (choice,), self._unused = choices[:1].elements(), choices[1:]
        return Rows([self._refusal(choice)])

    def _positions(self) -> list[int]:
        followed = self._choices.position - len(self._unused or ())
        return [followed, *(dataset.position for dataset in self._datasets)]

    def _release(self) -> None:
        self._unused = None
