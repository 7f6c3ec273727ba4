"""`to_keras`.

Keras's public `PyDataset` can't end unless it knows its length, and a generator gives one epoch
only. So this is a data adapter, which Keras takes as it is. An adapter is not told who uses it, so
two methods look at their caller's frame.
"""

import inspect
import itertools
import sys
from collections.abc import Iterator
from typing import Any

from feedline.adapters.feed import Feed
from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra, require_internal
from feedline.data.elements import Element
from feedline.engine.node import Node

with from_extra("keras", "feed Keras (whose backend KERAS_BACKEND names)"):
    import keras
    from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter
    from keras.src.trainers.epoch_iterator import EpochIterator

_REMEDIES = {
    "y": "Make each element (inputs, targets).",
    "sample_weight": "Make each element (inputs, targets, weights).",
    "class_weight": "With an array of the classes' weights, use "
    "map(lambda x, y: (x, y, weights[y])).",
}
_PARAMETERS = inspect.signature(EpochIterator).parameters
require_internal(_REMEDIES.keys() <= _PARAMETERS.keys(), keras, "the arguments of EpochIterator")


class KerasInput(GeneratorDataAdapter):  # type: ignore[misc]
    """Batches for `fit`, `evaluate` and `predict`, with any backend."""

    def __init__(self, node: Node):
        self._node, self._feed = node, Feed(node)

    def __len__(self) -> int:
        return len(self._feed)

    def __bool__(self) -> bool:
        return True

    def generator(self) -> Iterator[Element]:
        # `chain` starts no epoch until it is read: Keras makes iterators that it never reads. And
        # unlike `yield from` it does not forward `close`, which would end a map's worker processes.
        return itertools.chain(self._feed)

    def get_tf_dataset(self) -> Any:
        from feedline.adapters.tensorflow import to_tf  # For that backend alone.

        return to_tf(self._node).prefetch(1)

    def on_epoch_begin(self) -> None:
        # Keras reuses the first epoch's length, and would cut a longer epoch short.
        if self._node.cardinality < 0:
            caller: Any = sys._getframe(1).f_locals.get("self")
            is_known = isinstance(caller, EpochIterator) and hasattr(caller, "_num_batches")
            require_internal(is_known, keras, "the length that EpochIterator remembers")
            caller._num_batches = None

    @property
    def num_batches(self) -> int | None:
        # Keras passes no `y` or weights to an adapter, and would silently train without them. They
        # are locals of the frame that asks for this property.
        given = sys._getframe(1).f_locals
        for name, remedy in _REMEDIES.items():
            if given.get(name) is not None:
                raise InvalidArgumentError(f"Keras would ignore {name} beside a dataset. {remedy}")
        return self._node.cardinality if self._node.cardinality >= 0 else None
