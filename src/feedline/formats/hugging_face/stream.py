"""The source for a `datasets.IterableDataset`, and whether its shards can be read apart."""

import copy
import dataclasses
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import require_internal
from feedline.data.elements import Element
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.traits import SOURCE
from feedline.formats.divisible import Divisible, run_of
from feedline.formats.hugging_face.features import decoded, is_encoded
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
_MAX_SHARDS_TO_SEEK = 4096
"""Opening one shard takes the library time in proportion to the number of them all."""


@dataclass(frozen=True)
class _Pass:
    """Starts a pass over some of a dataset's shards, or over the whole of it."""

    dataset: Any
    part: tuple[int, int] | None = None
    """Into how many runs the shards are cut, and which of those to read."""

    def __call__(self) -> Iterator[Any]:
        dataset, features = self.dataset, self.dataset.features
        decodes = bool(features) and dataset._formatting is None and is_encoded(features)
        dataset = dataset.decode(False) if decodes else copy.copy(dataset)
        if self.part is not None:
            dataset = dataset.shard(*self.part, contiguous=True)
        if dataset.epoch != self.dataset.epoch:
            dataset.set_epoch(self.dataset.epoch)
        size = _BATCH_ROWS if _kinds_of_steps(dataset) <= _ONLY_READ else 1
        # In a DataLoader's worker, a plain loop would give only that worker's shards.
        for batch in dataset.iter(size):
            for values in zip(*batch.values(), strict=True):
                row = dict(zip(batch, values, strict=True))
                yield decoded(row, features) if decodes else row


class HuggingFaceStream(FromGenerator, Divisible):
    kind = "from_huggingface_stream"
    traits = SOURCE

    factory: _Pass

    @classmethod
    def of(cls, dataset: Any, name: str | None) -> Self:
        needed = ("_ex_iterable", "_formatting", "_distributed", "_starting_state_dict")
        holds = all(hasattr(dataset, attribute) for attribute in needed)
        require_internal(holds, sys.modules["datasets"], "the steps of an IterableDataset")
        if (kind := getattr(dataset._formatting, "format_type", None)) in TABLE_FORMATS:
            raise table_format_error(kind)
        if dataset._starting_state_dict:
            raise InvalidArgumentError(
                "The dataset has a state of its own loaded, so each pass would start midway. Pass "
                "a fresh one, and resume with the state_dict of feedline's iterator."
            )
        return cls(_Pass(dataset), (), None, name=name)

    def arguments(self) -> dict[str, Any]:
        return {"shards": self.factory.dataset.num_shards}

    def title(self) -> str:
        return f"from_huggingface({self.factory.dataset.num_shards} shards)"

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
        return dataclasses.replace(self, factory=_Pass(self.factory.dataset, (count, number)))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        dataset = self.factory.dataset
        count, number = self.factory.part or (1, 0)
        shards = run_of(dataset.num_shards, number, count)
        if not 1 < len(shards) <= dataset.num_shards <= _MAX_SHARDS_TO_SEEK or not self._is_in_order:
            return super().open(context, position, state)
        numbers = Range(shards, np.dtype(np.int64), site=self.site)
        return _ShardByShard(numbers, 1, 1, self, site=self.site).open(context, position, state)

    @property
    def _is_in_order(self) -> bool:
        """Whether the stream is its shards end to end. An epoch above 0 shuffles them."""
        dataset = self.factory.dataset
        is_shuffled = dataset.epoch or _kinds_of_steps(dataset) & _SHUFFLING
        return self._why_indivisible is None and not is_shuffled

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
            # NumPy draws 128 bits where it is given no seed.
            if hasattr(step, "generator") and np.max(step.generator.bit_generator.seed_seq.entropy) >> 64:
                return "its shuffle has no seed, and so deals the shards differently in each process"
        return None


class _ShardByShard(Interleaving):
    """Reads each shard as a stream of its own, so that a restore replays only one of them."""

    pure = False

    stream: HuggingFaceStream

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return open_interleaving(self, context, position, state)

    def open_inner(self, context: Context, element: Element, position: int, state: State) -> Cursor:
        shard = self.stream.part(int(element), self.stream.factory.dataset.num_shards)
        return shard.open(context, position, state)


def _steps(step: Any) -> Iterator[Any]:
    yield step
    for source in [step.ex_iterable] if hasattr(step, "ex_iterable") else ():
        yield from _steps(source)
    for source in getattr(step, "ex_iterables", ()):
        yield from _steps(source)


def _kinds_of_steps(dataset: Any) -> set[str]:
    return {type(step).__name__ for step in _steps(dataset._ex_iterable)}
