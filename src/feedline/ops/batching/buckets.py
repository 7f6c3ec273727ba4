"""`bucket_by_sequence_length`: makes a batch of each window of elements of like length."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidArgumentError
from feedline.data.block import Block, Columns, Rows
from feedline.data.components import Wrapper, call
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import Element, preview
from feedline.data.framework_arrays import as_numpy
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.data.spec import Spec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, RelayCursor, State
from feedline.engine.handle import node_of
from feedline.engine.node import UnaryNode
from feedline.engine.traits import MAP
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.groups import Groups
from feedline.ops.batching.padded_batch import PaddedBatch
from feedline.ops.elementwise.keyed import Keyed, element_spec
from feedline.ops.passthrough.annotations import Described
from feedline.ops.sources.window_source import Windows, WindowSource


@dataclass(frozen=True)
class BucketOf(Wrapper):
    """The number of the bucket that an element's length puts it in."""

    boundaries: tuple[int, ...]

    def __call__(self, element: Element) -> Any:
        length = as_numpy(call(self.func, element))
        if type(length) is not int and np.ndim(length):
            raise InvalidArgumentError("Expected the element's length to be one number.")
        bucket: Any = 0
        for boundary in self.boundaries:  # Unlike `bisect`, this traces.
            bucket = bucket + (length >= boundary)
        return bucket


@dataclass(frozen=True)
class Padding:
    shapes: Any
    values: Any
    to_boundary: bool
    pads_left: bool = False


class Buckets(UnaryNode):
    """Batches each window of its input, a `Groups` whose keys are bucket numbers."""

    kind = "bucket_by_sequence_length"
    traits = MAP

    boundaries: tuple[int, ...]
    padding: Padding | None

    @cached_property
    def spec(self) -> Spec:
        return self._batch.spec

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        assert isinstance(self._groups.sizes, tuple)
        return self._groups.sizes

    def arguments(self) -> dict[str, Any]:
        return {"bucket_boundaries": list(self.boundaries)}

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return _BucketCursor(self, self.input.open(context, position, state))

    def batch_all(self, windows: Windows) -> Block | None:
        """Pad every window in one go, or return `None` if that fast path does not apply."""
        if not isinstance(self._batch, _PaddedBucketBatch) or self._pads_to_boundary:
            return None
        return self._batch.pad_each_to_longest(windows.compact(), splits_of(windows.lengths))

    def batch(self, bucket: int, window: Block, position: int) -> Block:
        batch = self._batch
        if self._pads_to_boundary:
            if bucket == len(self.boundaries):
                return Rows([Failure(self._too_long(window), f"In {self}.")])
            batch = self._to_boundaries[bucket]
        return batch.assemble(window, len(window), position)

    def _too_long(self, window: Block) -> InvalidArgumentError:
        (element,) = window[:1].elements()
        found = f"the element {preview(element_with_arrays(element))}"
        keyed: Any = next(x for x in reversed(list(self.walk())) if isinstance(x, Keyed))
        # Only the bucket was kept. The length is found again, if nobody could see that call.
        if keyed.analysis.evaluator is not None or keyed.analysis.conduct is not None:
            found = f"the length {call(keyed.function.func.func, element)}, of {found}"
        last = self.boundaries[-1] if self.boundaries else "and there is none"
        return InvalidArgumentError(
            f"With pad_to_bucket_boundary, lengths must be below the last boundary, {last}, but "
            f"got {found}. Add a boundary, or cut or filter out such sequences."
        )

    @property
    def _pads_to_boundary(self) -> bool:
        return self.padding is not None and self.padding.to_boundary

    @cached_property
    def _groups(self) -> Groups:
        return next(node for node in reversed(list(self.walk())) if isinstance(node, Groups))

    @cached_property
    def _batch(self) -> Batch:
        groups, sizes = self._groups, self.batch_sizes
        fixed = groups.drop_remainder and len(set(sizes)) == 1
        arguments = Described(groups, element_spec(groups.input)), sizes[0], fixed
        if self.padding is None:
            return _BucketBatch(*arguments, name=self.name, site=self.site)
        settings = self.padding.shapes, self.padding.values
        return _PaddedBucketBatch(
            *arguments, *settings, pads_left=self.padding.pads_left, name=self.name, site=self.site
        )

    @cached_property
    def _to_boundaries(self) -> list[Batch]:
        assert isinstance(self._batch, _PaddedBucketBatch)
        return [dataclasses.replace(self._batch, open_size=n - 1) for n in self.boundaries]


class _BucketBatch(Batch):
    """A `Batch` whose errors name `bucket_by_sequence_length`."""

    def title(self) -> str:
        return f"{Buckets.kind}()"

    def describe_batch(self, position: int, size: int) -> str:
        return f"batch {position}"


class _PaddedBucketBatch(_BucketBatch, PaddedBatch):
    pass


class _BucketCursor(RelayCursor):
    def __init__(self, node: Buckets, source: Cursor):
        super().__init__(source)
        self._node = node

    def _produce(self, wanted: int) -> Block | None:
        if (block := self._input.read_ready(wanted)) is None:
            return None
        if isinstance(block, Columns):
            buckets, windows = block.columns
            assert isinstance(windows, Windows)
            if batches := self._node.batch_all(windows):
                return batches
            pairs = zip(np.asarray(buckets).tolist(), windows.blocks(), strict=True)
            parts = [self._node.batch(*pair, i) for i, pair in enumerate(pairs, self.position)]
        else:
            parts = [self._batch(x, i) for i, x in enumerate(block.elements(), self.position)]
        return concatenate(parts)

    def _batch(self, pair: Element, position: int) -> Block:
        if type(pair) is Failure:
            return Rows([pair])
        held = node_of("A bucket", pair[1])
        assert isinstance(held, WindowSource)
        return self._node.batch(int(pair[0]), held.block, position)

    def _skip(self, count: int) -> int:
        return self._input.skip(count)
