"""Finds the pass, and the position in it, at which an epoch of Keras's `fit` starts."""

import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from feedline.adapters.feed import Feed
from feedline.data.elements import Element
from feedline.engine.node import Node
from feedline.engine.seeds import EpochCounter
from feedline.iteration.epochs import Epochs
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.run import Run


class Fit(NamedTuple):
    """A call of `fit`, as one of its epochs begins."""

    identity: weakref.ref[Any]
    initial_epoch: int
    epoch: int


class _Strided(NamedTuple):
    """The pass that a fit with `steps_per_epoch` is reading, perhaps over several epochs."""

    number: int
    run: Run
    iterator: weakref.ref[DatasetIterator]
    """A weak reference, so that the iterator's threads end with the fit."""


class _Origin(NamedTuple):
    fit: weakref.ref[Any]
    epoch: int


_origins: weakref.WeakKeyDictionary[EpochCounter, _Origin] = weakref.WeakKeyDictionary()
"""The latest fit to use each counter, and the counter's epoch at that fit's epoch 0.

It is kept by counter, since a program may call `to_keras` anew for each fit.
"""


class KerasPasses:
    """The iterable behind Keras's iterators. Each loop gets the pass that was last begun.

    Keras also reads a batch outside any epoch, if the model has yet to be built. That read counts
    as no pass. Otherwise the orders of a fit would depend on whether its model came from a
    checkpoint.
    """

    def __init__(self, node: Node):
        self._node, self._feed = node, Feed(node)
        self._begun: Iterator[Element] | None = None
        self._strided: _Strided | None = None

    def __iter__(self) -> Iterator[Element]:
        begun, self._begun = self._begun, None
        return DatasetIterator(self._node).start(self._node, 0) if begun is None else begun

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._node,)

    def begin_next(self) -> None:
        """Begin the dataset's next epoch, as any loop would."""
        self._begun = iter(self._feed)

    def begin_epoch(self, fit: Fit) -> None:
        self._begun = self._open(fit, fit.epoch)

    def begin_strides(self, fit: Fit, stride: int) -> int:
        """Begin the pass that the epoch falls in, if each epoch takes up to `stride` batches.

        Returns how many of the pass's batches belong to earlier epochs.
        """
        number, epochs = 0, fit.epoch
        if fit.epoch > fit.initial_epoch and self._strided is not None:
            number, epochs = self._strided.number + 1, 0
        elif (length := self._node.cardinality) > 0:
            number, epochs = divmod(epochs, math.ceil(length / stride))
        iterator = self._open(fit, number)
        while epochs:
            iterator.run.skip(epochs * stride)
            if iterator.has_next():
                break
            # The end of a pass of unknown length can only be found by going there again.
            epochs -= max(1, math.ceil(iterator.run.position / stride))
            iterator = self._open(fit, number := number + 1)
        self._begun, self._strided = iterator, _Strided(number, iterator.run, weakref.ref(iterator))
        return epochs * stride

    def ends_after(self, count: int) -> bool:
        """Whether the pass that is read in strides has no more batches than this."""
        assert self._strided is not None
        iterator = self._strided.iterator()
        # Keras may have read ahead, so an iterator at its end is not enough.
        return not (iterator and iterator.has_next()) and self._strided.run.position <= count

    def _open(self, fit: Fit, number: int) -> Any:
        """Start a fit's pass of this number, and leave the dataset's next epoch beyond it."""
        following = {}
        for counter in set(Epochs(self._node).counters.values()):
            epoch = _first_epoch(counter, fit) + number
            following[counter] = max(counter.next_epoch, epoch + 1)
            counter.next_epoch = epoch
        try:
            return iter(self._feed)
        finally:
            for counter, epoch in following.items():
                counter.next_epoch = epoch


def _first_epoch(counter: EpochCounter, fit: Fit) -> int:
    """The counter's epoch at the fit's epoch 0.

    A new fit that starts at epoch 0 gets new orders. One that starts later resumes the last fit.
    """
    origin = _origins.get(counter)
    if origin is None or (fit.initial_epoch == 0 and origin.fit is not fit.identity):
        origin = _origins[counter] = _Origin(fit.identity, counter.next_epoch)
    return origin.epoch
