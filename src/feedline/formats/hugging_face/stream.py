"""The source for a `datasets.IterableDataset`, and whether its shards can be read apart."""

import copy
import dataclasses
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from feedline.base.errors import Error, Failure, InvalidArgumentError
from feedline.base.extras import require_internal
from feedline.data.block import Block
from feedline.data.elements import Element
from feedline.engine.capabilities import RandomUse
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State, fields_of
from feedline.engine.node import History
from feedline.engine.traits import SOURCE
from feedline.formats.divisible import Divisible, run_of
from feedline.formats.hugging_face.features import caster, decoded, is_encoded
from feedline.formats.hugging_face.table import TABLE_FORMATS, table_format_error
from feedline.ops.combining.interleave import Interleaving
from feedline.ops.combining.parallel_interleave import open_interleaving
from feedline.ops.sources.generator import FromGenerator
from feedline.ops.sources.indexed import Range

_ONLY_READ = {
    "ArrowExamplesIterable",
    "FormattedExamplesIterable",
    "RebatchedArrowExamplesIterable",
    "SelectColumnsIterable",
    "VerticallyConcatenatedMultiSourcesExamplesIterable",
}
"""The library's steps that run none of the user's code, and keep the order of the shards."""
_CALLING = {"ExamplesIterable", "FilteredExamplesIterable", "MappedExamplesIterable"}
_SHUFFLING = {"BufferShuffledExamplesIterable", "InterleavedShardsExamplesIterable"}
_BATCH_ROWS = 256
_MAX_SHARDS = 4096
"""The most shards to read one by one. Opening each takes time in proportion to their number."""


@dataclass(frozen=True)
class _Pass:
    """Starts a pass over some of a dataset's shards, or over the whole of it."""

    dataset: Any = field(compare=False)
    recipe: tuple[Any, ...]
    """What decides the rows, for fingerprints. The dataset also holds caches and a position."""
    epoch: int = field(default=0, compare=False)
    part: tuple[int, int] | None = None
    """Into how many runs the shards are cut, and which of those to read."""

    def __call__(self) -> Iterator[Any]:
        dataset, features = self.dataset, self.dataset.features
        is_typed = bool(features) and _format_of(dataset) is None
        decodes, cast = is_typed and is_encoded(features), caster(features if is_typed else None)
        # Each of these makes a new dataset, so that the user's keeps its epoch and its position.
        dataset = dataset.decode(False) if decodes else dataset.with_format(_format_of(dataset))
        if self.part is not None:
            dataset = dataset.shard(*self.part, contiguous=True)
        dataset._ex_iterable = _unstarted(dataset._ex_iterable)
        dataset.set_epoch(self.epoch)
        size = _BATCH_ROWS if _kinds_of_steps(dataset) <= _ONLY_READ else 1
        # In a DataLoader's worker, a plain loop would give only that worker's shards.
        for batch in dataset.iter(size):
            for values in zip(*batch.values(), strict=True):
                row = dict(zip(batch, values, strict=True))
                try:
                    element = cast(decoded(row, features) if decodes else row)
                except (Error, OSError) as error:  # A file that is gone costs only its own row.
                    element = Failure(error, "In a row of from_huggingface.")
                yield element


class HuggingFaceStream(FromGenerator, Divisible):
    kind = "from_huggingface_stream"
    traits = SOURCE

    factory: _Pass

    @classmethod
    def of(cls, dataset: Any, name: str | None) -> Self:
        needed = ("_ex_iterable", "_formatting", "_distributed", "_starting_state_dict")
        holds = all(hasattr(dataset, attribute) for attribute in needed)
        require_internal(holds, sys.modules["datasets"], "the steps of an IterableDataset")
        if (kind := _format_of(dataset)) in TABLE_FORMATS:
            raise table_format_error(kind)
        if dataset._starting_state_dict:
            raise InvalidArgumentError(
                "The dataset has a state of its own loaded, so each pass would start midway. Pass "
                "a fresh one, and resume with the state_dict of feedline's iterator."
            )
        recipe = _unstarted(dataset._ex_iterable), dataset.features, kind, dataset._distributed
        return cls(_Pass(dataset, recipe), (), None, name=name)

    def arguments(self) -> dict[str, Any]:
        return {"shards": self.factory.dataset.num_shards}

    def title(self) -> str:
        dataset = self.factory.dataset
        shuffled = ", shuffled" if _kinds_of_steps(dataset) & _SHUFFLING else ""
        return f"from_huggingface({dataset.num_shards} shards{shuffled})"

    def random_use(self) -> RandomUse | None:
        is_unseeded = _lacks_seed(self.factory.dataset)
        return RandomUse(seeded=False, each_epoch=False) if is_unseeded else None

    def check_lanes(self, lanes: int) -> None:
        if self._why_indivisible is not None:
            raise InvalidArgumentError(
                f"{self} can't run in a lane, since {self._why_indivisible}. Do that step after "
                "from_huggingface, or use a datasets.Dataset, which lanes can always cut."
            )
        if (shards := int(self.factory.dataset.num_shards)) < lanes:
            raise InvalidArgumentError(
                f"{self} gives each lane whole shards, and {shards} are too few for {lanes} lanes. "
                "Use fewer lanes, or pass the dataset's files to a reader, which cuts them too."
            )

    def part(self, number: int, count: int) -> Self:
        factory = dataclasses.replace(self.factory, part=(count, number))
        return dataclasses.replace(self, factory=factory, history=History())

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        """A pass keeps to the epoch that the dataset had as it began, also after a restore."""
        state = fields_of(state) or {"epoch": self.factory.dataset.epoch, "rows": None}
        factory = dataclasses.replace(self.factory, epoch=state["epoch"])
        rows = dataclasses.replace(self, factory=factory)._seekable()
        return _EpochCursor(rows(context, position, state["rows"]), state["epoch"])

    def replayed(self, context: Context, position: int, state: State) -> Cursor:
        """A cursor that is restored by reading from the first row again."""
        return super().open(context, position, state)

    def _seekable(self) -> Callable[[Context, int, State], Cursor]:
        """Opens the shards one by one if the stream is those end to end, and else `replayed`."""
        dataset, (count, number) = self.factory.dataset, self.factory.part or (1, 0)
        shards = run_of(total := dataset.num_shards, number, count)
        is_shuffled = self.factory.epoch or _kinds_of_steps(dataset) & _SHUFFLING
        if is_shuffled or self._why_indivisible or not 1 < len(shards) <= total <= _MAX_SHARDS:
            return self.replayed
        numbers = Range(shards, np.dtype(np.int64), site=self.site)
        return _ShardByShard(numbers, 1, 1, self, site=self.site).open

    @cached_property
    def _why_indivisible(self) -> str | None:
        """Why the shards' rows together might not be the stream's rows, or `None`."""
        dataset = self.factory.dataset
        if dataset._distributed is not None:
            return "split_dataset_by_node has shared it out already"
        for step in _steps(dataset._ex_iterable):
            kind = type(step).__name__
            if kind not in _ONLY_READ | _CALLING | _SHUFFLING:
                return f"its {kind} would choose other rows in each shard"
            if getattr(step, "with_indices", False):
                return "a function of it takes indices, which would start anew in each shard"
            if getattr(step, "batched", False) or getattr(step, "drop_last_batch", False):
                return "a function of it takes batches, which would end with each shard"
        if _lacks_seed(dataset):
            return "its shuffle has no seed, and so deals the shards differently in each process"
        return None


class _EpochCursor(RelayCursor):
    def __init__(self, rows: Cursor, epoch: int):
        super().__init__(rows)
        self._epoch = epoch

    def state(self, position: int) -> State:
        return {"epoch": self._epoch, "rows": self._input.state(position)}

    def _produce(self, wanted: int) -> Block | None:
        return self._input.read_ready(wanted)


class _ShardByShard(Interleaving):
    """Reads each shard as a stream of its own, so that a restore replays only one of them."""

    pure = False

    stream: HuggingFaceStream

    def title(self) -> str:
        return self.stream.title()

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return open_interleaving(self, context, position, state)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        shard = self.stream.part(int(element), self.stream.factory.dataset.num_shards)
        return shard.replayed(context, position, state)


def _format_of(dataset: Any) -> Any:
    return getattr(dataset._formatting, "format_type", None)


def _steps(step: Any) -> Iterator[Any]:
    yield step
    for source in [step.ex_iterable] if hasattr(step, "ex_iterable") else ():
        yield from _steps(source)
    for source in getattr(step, "ex_iterables", ()):
        yield from _steps(source)


def _lacks_seed(dataset: Any) -> bool:
    """Whether a step has a generator with 128 bits of entropy, which NumPy draws given no seed."""
    generators = (getattr(step, "generator", None) for step in _steps(dataset._ex_iterable))
    return any(np.max(x.bit_generator.seed_seq.entropy) >> 64 for x in generators if x is not None)


def _unstarted(step: Any) -> Any:
    """A copy of a chain of steps. Each holds its position, which two passes must not share."""
    step = copy.copy(step)
    step._state_dict = None
    if hasattr(step, "ex_iterable"):
        step.ex_iterable = _unstarted(step.ex_iterable)
    if hasattr(step, "ex_iterables"):
        step.ex_iterables = list(map(_unstarted, step.ex_iterables))
    return step


def _kinds_of_steps(dataset: Any) -> set[str]:
    return {type(step).__name__ for step in _steps(dataset._ex_iterable)}
