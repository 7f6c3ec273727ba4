"""The methods that put elements together, and take them apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.base.arguments import integer, one_of, require_callable
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.dataset.base import wrap
from feedline.engine.handle import Handle
from feedline.engine.mode import builds_datasets
from feedline.engine.parallel import Parallel
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.buckets import BucketOf, Buckets, Padding
from feedline.ops.batching.collate import Collate, ListBatch
from feedline.ops.batching.groups import Groups
from feedline.ops.batching.pack import STRATEGIES, Pack
from feedline.ops.batching.padded_batch import PaddedBatch
from feedline.ops.batching.padding import as_shape
from feedline.ops.batching.ragged_batch import RaggedBatch
from feedline.ops.batching.rebatch import Rebatch
from feedline.ops.batching.sparse_batch import SparseBatch
from feedline.ops.batching.unbatch import Unbatch
from feedline.ops.batching.window import SlidingWindow, Window
from feedline.ops.elementwise.keyed import Keyed

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
class BatchingStages(Handle):
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> Dataset:
        """Stack consecutive elements, leaf by leaf. The last batch may be short, unless dropped.

        The order is always kept, so `deterministic` has no effect. A `collate_fn` takes the place
        of stacking, as in PyTorch: it gets the list of a batch's elements, and returns the batch.

        >>> list(Dataset.range(5).batch(2))
        [array([0, 1]), array([2, 3]), array([4])]
        >>> list(Dataset.from_sequence(["a", "b", "c"]).batch(2, collate_fn="".join))
        ['ab', 'c']

        Shapes have to agree, unless the leaf's spec has `ragged_rank=0`, which gives a `Ragged`. A
        list with dicts, `None` or uneven lists in it is never padded: its batch is an object array,
        from which `unbatch` gives the lists back. `Sparse` leaves of one rank are stacked in the
        least shape that holds them all.

        A `collate_fn` sees lists as lists, and other numbers as NumPy's scalars. It is treated as a
        `map`'s function is, and `num_parallel_calls` runs it on threads. Under `for_rank` and
        `distribute`, it and the maps after it get this rank's elements alone, filled up first if
        `remainder="pad"`. A stage in between that reads whole batches, such as `filter`, `cache` or
        `ignore_errors`, makes every rank collate the global batch and slice the result.
        """
        size = integer("batch_size", batch_size, minimum=1)
        if collate_fn is not None:
            require_callable("collate_fn", collate_fn)
            lists = ListBatch(self._node, size, bool(drop_remainder), name=name)
            return wrap(Collate.of(lists, collate_fn, Parallel.of(num_parallel_calls, True)))
        parallel = Parallel.of(num_parallel_calls)
        return wrap(Batch(self._node, size, bool(drop_remainder), name=name, parallel=parallel))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        padding_side: str = "right",
    ) -> Dataset:
        """As `batch`, with each axis padded to a given size or the batch's largest.

        Shapes and values are nests like the element, or one for all. A size of `None` or -1 is
        the largest in the batch. Padding is 0 or empty text unless given, and dtypes are kept. A
        dict of values may name only some keys. `padding_side="left"` pads each axis at its start.

        A value that a leaf's dtype can't hold is an error. One value for a whole nest has to fit
        only the leaves that need padding, so -1 works beside uint8 images of one size. `Sparse`
        leaves are refused.

        >>> rows = Dataset.from_sequence([[1], [2, 3]])
        >>> next(iter(rows.padded_batch(2, padding_values=-1)))
        array([[ 1, -1],
               [ 2,  3]])
        """
        size = integer("batch_size", batch_size, minimum=1)
        own = size, bool(drop_remainder), padded_shapes, padding_values
        return wrap(PaddedBatch(self._node, *own, pads_left=_is_left(padding_side), name=name))

    def ragged_batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        row_splits_dtype: Any = np.int64,
        name: str | None = None,
    ) -> Dataset:
        """As `batch`, but a leaf whose spec has an axis of unknown size becomes a `Ragged`.

        >>> rows = Dataset.from_sequence([[1], [2, 3]])
        >>> next(iter(rows.ragged_batch(2))).to_list()
        [[1], [2, 3]]
        """
        size, dtype = integer("batch_size", batch_size, minimum=1), np.dtype(row_splits_dtype)
        if dtype not in (np.int32, np.int64):
            raise InvalidTypeError(f"row_splits_dtype must be int32 or int64, but is {dtype}.")
        return wrap(RaggedBatch(self._node, size, bool(drop_remainder), dtype, name=name))

    def sparse_batch(self, batch_size: int, row_shape: Any, name: str | None = None) -> Dataset:
        """Batch single arrays as a `Sparse`, each in the corner of a row of `row_shape`.

        A size of `None` or -1 is the largest in the batch.
        """
        size = integer("batch_size", batch_size, minimum=1)
        return wrap(SparseBatch(self._node, size, False, as_shape(row_shape), name=name))

    def rebatch(
        self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None
    ) -> Dataset:
        """As `unbatch` and then `batch`. Several sizes are taken in turn.

        The result has no known length.

        >>> list(Dataset.range(6).batch(2).rebatch([1, 2]))
        [array([0]), array([1, 2]), array([3]), array([4, 5])]
        """
        given: Any = batch_size if np.iterable(batch_size) else [batch_size]
        sizes = tuple(integer("batch_size", size, minimum=0) for size in given)
        if not sum(sizes):
            raise InvalidArgumentError(f"Expected a batch_size above 0, but got {batch_size}.")
        rows = Unbatch(self._node)
        return wrap(Rebatch(rows, sum(sizes), bool(drop_remainder), sizes, name=name))

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
        *,
        padding_side: str = "right",
    ) -> Dataset:
        """Padded batches of elements of similar length. Each boundary is a bucket's least length.

        Padding is as for `padded_batch`. `pad_to_bucket_boundary` pads to the longest length that
        the bucket allows.

        >>> rows = Dataset.from_sequence([[1], [2, 3, 4], [5, 6], [7, 8, 9]])
        >>> [batch.tolist() for batch in rows.bucket_by_sequence_length(len, [3], [2, 2])]
        [[[1, 0], [5, 6]], [[2, 3, 4], [7, 8, 9]]]
        """
        require_callable("element_length_func", element_length_func)
        boundaries = tuple(integer("A boundary", boundary) for boundary in bucket_boundaries)
        sizes = tuple(integer("A batch size", size, 1) for size in bucket_batch_sizes)
        if len(sizes) != len(boundaries) + 1:
            raise InvalidArgumentError(
                f"Expected {len(boundaries) + 1} batch sizes, one more than there are boundaries, "
                f"but got {len(sizes)}."
            )
        if any(low > high for low, high in itertools.pairwise(boundaries)):
            raise InvalidArgumentError(f"Expected boundaries that rise, but got {boundaries}.")
        keyed = Keyed.of(
            self._node, BucketOf(element_length_func, boundaries), "element_length_func"
        )
        to_boundary, pads_left = bool(pad_to_bucket_boundary), _is_left(padding_side)
        padding = Padding(padded_shapes, padding_values, to_boundary, pads_left)
        groups = Groups(keyed, sizes, bool(drop_remainder))
        return wrap(Buckets(groups, boundaries, None if no_padding else padding, name=name))

    def pack(
        self,
        length: int,
        strategy: str = "first_fit",
        name: str | None = None,
        *,
        open_rows: int = 128,
        padding_values: Any = None,
    ) -> Dataset:
        """Pack sequences into rows of one length, as dicts with `segment_ids` and `positions`.

        A dict of sequences keeps its keys, and anything else goes under "tokens". Segments count
        from 1, and padding is 0 or the `padding_values`, as for `padded_batch`. "first_fit" puts
        each sequence whole in the first of `open_rows` rows with room, and emits all the rows when
        none has room. "concat" cuts sequences to fill rows.

        With "first_fit", a sequence that is longer than a row is an error. Padding is in segment 0.

        >>> rows = Dataset.from_sequence([[7, 8], [1, 2, 3], [9]]).pack(4)
        >>> next(iter(rows))  # doctest: +NORMALIZE_WHITESPACE
        {'tokens': array([7, 8, 9, 0]), 'segment_ids': array([1, 1, 2, 0], dtype=int32),
         'positions': array([0, 1, 0, 0], dtype=int32)}
        """
        one_of("strategy", strategy, STRATEGIES)
        sizes = integer("length", length, 1), integer("open_rows", open_rows, 1)
        return wrap(Pack(self._node, strategy, *sizes, padding_values, name=name))

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Dataset:
        """Windows as datasets, one for each leaf. They start `shift` apart, or else `size`.

        >>> list(Dataset.range(5).window(3).flat_map(lambda window: window.batch(3)))
        [array([0, 1, 2]), array([3, 4])]
        """
        size = integer("size", size, 1)
        steps = size if shift is None else integer("shift", shift, 1), integer("stride", stride, 1)
        return wrap(Window(self._node, size, *steps, bool(drop_remainder), name=name))

    def sliding_window(
        self, size: int, shift: int = 1, stride: int = 1, name: str | None = None
    ) -> Dataset:
        """Full windows as arrays: `size` elements that are `stride` apart, from every `shift`th.

        >>> list(Dataset.range(6).sliding_window(3, shift=2))
        [array([0, 1, 2]), array([2, 3, 4])]
        """
        steps = integer("shift", shift, 1), integer("stride", stride, 1)
        return wrap(SlidingWindow(self._node, integer("size", size, 1), *steps, True, name=name))

    def unbatch(self, name: str | None = None) -> Dataset:
        """Split each element along the first axis of its leaves."""
        return wrap(Unbatch(self._node, name=name))


def _is_left(padding_side: str) -> bool:
    one_of("padding_side", padding_side, ("right", "left"))
    return padding_side == "left"
