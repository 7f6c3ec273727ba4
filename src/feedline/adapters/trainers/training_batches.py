"""A replica's training batches, epoch after epoch, with a state that follows the optimiser.

Trainers read ahead of the optimiser: by a batch to find an epoch's end, or by all the batches of an
accumulated step. So the adapter says how many batches have been trained on, and a state is asked
for that earlier position.
"""

import copy
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from feedline.adapters.torch.dataset import TorchDataset
from feedline.adapters.trainers.replicas import (
    Replica,
    from_all_processes,
    numbers_of_all_processes,
    ranks_in,
    require_one_pipeline,
    share_of,
)
from feedline.base.errors import FailedPreconditionError, InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import Element
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.iteration.iterator import DatasetIterator
from feedline.ops.passthrough.convert import Convert
from feedline.ranks.slicing import batch_length, rows_at


class TrainingBatches:
    """A loop over it starts after the last batch that was trained on.

    Where batches may not divide among replicas, the shares are padded and the padding is removed
    again. So every example is seen once, and an epoch has as many steps on any number of processes.
    """

    def __init__(self, data: TorchDataset, replica: Replica, *, hands_on_masks: bool):
        """With `hands_on_masks`, a user's own `remainder="pad"` still gives `(batch, mask)`."""
        ranks, self._replica = ranks_in(data._source), replica
        adds_padding = not ranks and replica.world_size > 1
        self.node = share_of(data._source, replica, "pad" if adds_padding else None)
        remainders = {rank.remainder for rank in ranks}
        self._is_padded = adds_padding or ("pad" in remainders and not hands_on_masks)
        unpadded = Convert(self.node, lambda: without_padding, name="to_torch")
        self._feed = TorchDataset(unpadded if self._is_padded else self.node, data._device)
        self.is_endless = self.node.cardinality == INFINITE_CARDINALITY
        if "uneven" in remainders and replica.world_size > 1 and not self.is_endless:
            raise InvalidArgumentError(
                'With for_rank(remainder="uneven"), a process may be left with no rows while the '
                "others wait for its gradients. Leave out for_rank: the trainer loses no row."
            )
        self.epoch = 0
        self.trained = 0
        """How many batches of this epoch the model's weights account for."""
        self._taken = 0
        """How many batches of this epoch `take` has been called for."""
        self._loop: DatasetIterator | None = None
        """The latest iterator. Lightning would reset an attribute named `_iterator`."""
        self._has_ended = False
        self._rows: deque[int] = deque()
        """For each batch that was read and not yet taken, how many of its rows are real."""

    def __len__(self) -> int:
        return len(self._feed)

    def __bool__(self) -> bool:
        return True

    def __iter__(self) -> Iterator[Element]:
        # A generator, so that no pass starts until it is read: Lightning makes iterators that it
        # never reads.
        iterator = self._opened()
        for batch in iterator:
            batch, rows = batch if self._is_padded else (batch, 1)
            self._rows.append(rows)
            yield batch
            if self._loop is not iterator:
                raise FailedPreconditionError(
                    "Another loop over the trainer's batches has taken over from this one. To "
                    "look at the data while training, loop over the dataset itself."
                )
        self._has_ended = True

    def agree(self) -> None:
        """Check that the processes have one dataset. All call this together."""
        require_one_pipeline(self.node, self._replica)

    def take(self, device: Any) -> float:
        """Count the oldest batch that was read as being trained on. All processes call this.

        Returns the factor for its mean loss that gives all rows of the global batch equal weight.
        It is 0 for a batch that only stands in, because this replica got no row.
        """
        if not self._rows:
            raise FailedPreconditionError(
                "The trainer has begun a step that read no batch of the dataset. Give it the "
                "adapter's loader as it is, and have each training step take one batch."
            )
        self._taken += 1
        rows = self._rows.popleft()
        if not self._is_padded:
            return 1.0
        counts = [count for (count,) in numbers_of_all_processes([rows], device)]
        return rows * len(counts) / sum(counts)

    def mark_trained(self) -> None:
        """The optimiser has stepped on all the batches that were taken."""
        self.trained = self._taken

    @property
    def is_used_up(self) -> bool:
        """Whether the epoch is known to have no batch that has not been taken."""
        return self._taken == self.node.cardinality or (self._has_ended and not self._rows)

    def end_epoch(self) -> None:
        """Go on to the next epoch. Endless data has only one, which goes on where it is."""
        if not self.is_endless:
            self._drop_loop()
            self.epoch, self.trained, self._taken = self.epoch + 1, 0, 0

    def close(self) -> None:
        """Stop the threads. The state can still be saved, and a later loop goes on from it."""
        if self._loop is not None:
            self._loop.leave()

    def save(self, *, at_next_epoch: bool = False) -> dict[str, Any]:
        """The position and every process's state, as JSON. All processes call this together."""
        is_next = at_next_epoch and not self.is_endless
        epoch, trained = (self.epoch + 1, 0) if is_next else (self.epoch, self.trained)
        own = self._state_before_a_loop(epoch) if is_next else self._state()
        by_rank = dict(from_all_processes((self._replica.rank, own)))
        return {"epoch": epoch, "batches": trained, "states": [*map(by_rank.get, sorted(by_rank))]}

    def restore(self, saved: Mapping[str, Any]) -> None:
        """Go on from what `save` gave, on any number of processes."""
        self._feed.load_state_dict(saved["states"])
        self._drop_loop()
        self.epoch, self.trained, self._taken = saved["epoch"], saved["batches"], saved["batches"]

    def _opened(self) -> DatasetIterator:
        if self._has_ended and self._taken == self.trained == 0 and len(self._rows) > 1:
            self.end_epoch()  # No trainer reads so far ahead, so this is a loop of the user's own.
        if (current := self._loop) is not None:
            if current.run.position == self.trained and not current.run.cursor.closed:
                return current
            self._feed.load_state_dict(self._state())
        self._drop_loop()
        self._feed.set_epoch(self.epoch)
        iterator: DatasetIterator = iter(self._feed)
        self._loop, self._taken = iterator, self.trained
        return iterator

    def _drop_loop(self) -> None:
        self.close()
        self._loop, self._has_ended = None, False
        self._rows.clear()

    def _state(self) -> dict[str, Any]:
        if self._loop is None:
            return self._state_before_a_loop(self.epoch)
        # The cursors can give their state at any earlier position, since `for_rank` allows only
        # stages with a deterministic order.
        earlier = copy.copy(self._loop.run)
        earlier.position = self.trained
        return earlier.save()

    def _state_before_a_loop(self, epoch: int) -> dict[str, Any]:
        """The state that was loaded, or else the epoch's start, with the seeds drawn by chance."""
        self._feed.set_epoch(epoch)
        return self._feed.state_dict()


def without_padding(padded: Element) -> tuple[Element, int]:
    """A padded share's real rows, and their number. A share that has none stays as it is."""
    if not (type(padded) is tuple and len(padded) == 2 and _is_mask(padded[1])):
        raise InvalidArgumentError(
            'After for_rank(remainder="pad"), the trainer needs each (batch, mask) pair, so that '
            "it can leave out the padding. Have the later maps return both."
        )
    batch, mask = padded
    real = np.flatnonzero(mask)
    if 0 < len(real) < len(mask):
        if batch_length(batch) != len(mask):
            raise InvalidArgumentError(
                "A batch doesn't divide among the processes, and its rows can't be told apart, as "
                f"{len(mask)} examples became {batch_length(batch)}. Pass drop_remainder=True to "
                "batch, with a size that divides."
            )
        batch = nest.map_leaves(lambda leaf: rows_at(real, leaf), batch)
    return batch, len(real)


def _is_mask(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype == bool and leaf.ndim == 1
