"""A replica's evaluation batches, in which every example comes exactly once."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.adapters.torch.dataset import TorchDataset
from feedline.adapters.torch.tensors import tensors_of
from feedline.adapters.trainers.replicas import (
    Replica,
    from_all_processes,
    numbers_of_all_processes,
    ranks_in,
    require_one_pipeline,
    share_of,
    with_each_rank,
)
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.elements import Element
from feedline.engine.handle import as_dataset
from feedline.engine.node import Node
from feedline.ranks.slicing import batch_length, rows_at
from feedline.tracing.purity import pure

_USE_PADDING = 'add for_rank(remainder="pad") and apply its mask'


class EvaluationBatches:
    """Each loop gives the first epoch, so that one evaluation can be compared with the next.

    Batches are shared out unevenly, and a share with no rows is left out. A user's own
    `remainder="pad"` stays.
    """

    def __init__(self, data: TorchDataset, replica: Replica):
        self.is_padded = any(rank.remainder == "pad" for rank in ranks_in(data._source))
        self.node = share_of(data._source, replica, "pad" if self.is_padded else "uneven")
        self.is_uneven = replica.world_size > 1 and not self.is_padded
        self._replica, self._length = replica, self.node.cardinality

    def __len__(self) -> int:
        if self._length < 0:
            raise InvalidTypeError("The number of batches is not known.")
        return self._length

    def __bool__(self) -> bool:
        return True

    def agree(self) -> None:
        """Check that the processes have one dataset, and settle on the most steps that any has."""
        require_one_pipeline(self.node, self._replica)
        lengths = from_all_processes(self.node.cardinality)
        self._length = max(lengths) if min(lengths) >= 0 else min(lengths)

    def shares(self) -> contextlib.closing[Any]:
        """An iterator over this replica's shares, as NumPy's arrays."""
        node = with_each_rank(self.node, _without_empty_shares) if self.is_uneven else self.node
        return contextlib.closing(as_dataset(node).iterator(epoch=0))


class EvenSteps(EvaluationBatches):
    """Evaluation batches for a loop that can't ignore a batch, such as Lightning's.

    A replica that runs short splits its last batch, so that all replicas take equally many steps. A
    sharded model needs that, and so does a metric that is synchronised at each step.
    """

    def __init__(self, data: TorchDataset, replica: Replica, device: Any, *, is_sharded: bool):
        super().__init__(data, replica)
        self._device, self._is_sharded = device, is_sharded

    def __iter__(self) -> Iterator[Element]:
        with self.shares() as shares:
            yield from map(tensors_of, self._evened(shares) if self.is_uneven else shares)

    def _evened(self, shares: Iterator[Element]) -> Iterator[Element]:
        batch, is_first = next(shares, None), True
        while True:
            following = next(shares, None)
            rows = 0 if batch is None else batch_length(batch)
            reports = numbers_of_all_processes([rows, following is not None], self._device)
            if not all(rows for rows, _ in reports):
                break
            if following is None and rows > 1 and any(has_more for _, has_more in reports):
                batch, following = _rows_of(batch, 0, 1), _rows_of(batch, 1, rows)
            yield batch
            batch, is_first = following, False
        if not any(rows for rows, _ in reports):
            return
        if is_first or self._is_sharded:
            raise InvalidArgumentError(
                "A process has run out of examples to evaluate, and the others would wait for it "
                f"for ever. Use larger batches or fewer processes, or {_USE_PADDING}."
            )
        # Whole copies of a model need not keep in step, so each finishes alone.
        yield from (x for x in (batch, following) if x is not None)
        yield from shares


def _without_empty_shares(rank: Node) -> Node:
    """Drop empty shares right after `for_rank`, since a later map may fail on no rows."""
    return as_dataset(rank).filter(_has_rows)._node  # type: ignore[no-any-return]


@pure
def _has_rows(*parts: Element) -> bool:
    return batch_length(parts) > 0


def _rows_of(batch: Element, start: int, stop: int) -> Element:
    return nest.map_leaves(lambda leaf: rows_at(np.arange(start, stop), leaf), batch)
