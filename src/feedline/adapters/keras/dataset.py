"""`to_keras`.

Keras's public `PyDataset` can't end unless it knows its length, and a generator gives one epoch
only. So this is a data adapter, which Keras takes as it is. An adapter is not told who uses it,
nor in which epoch, so three methods look at their callers' frames.
"""

import inspect
import itertools
import sys
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType
from typing import Any

from feedline.adapters.keras.epochs import Fit, KerasPasses
from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra, require_internal
from feedline.data.elements import Element
from feedline.engine.handle import as_dataset
from feedline.engine.node import Node

with from_extra("keras", "feed Keras (whose backend KERAS_BACKEND names)"):
    import keras
    from keras.src.trainers.data_adapters.generator_data_adapter import GeneratorDataAdapter
    from keras.src.trainers.epoch_iterator import EpochIterator

    from feedline.adapters.keras.processes import for_strategy, require_own_rows

_REMEDIES = {
    "y": "Make each element (inputs, targets).",
    "sample_weight": "Make each element (inputs, targets, weights).",
    "class_weight": "With an array of the classes' weights, use "
    "map(lambda x, y: (x, y, weights[y])).",
}
_PARAMETERS = inspect.signature(EpochIterator).parameters
require_internal(_REMEDIES.keys() <= _PARAMETERS.keys(), keras, "the arguments of EpochIterator")
_READER = "the state of EpochIterator"
_READER_STATE = {"_num_batches", "_current_iterator", "_steps_seen"}


class KerasInput(GeneratorDataAdapter):  # type: ignore[misc]
    """Batches for `fit`, `evaluate` and `predict`, with any backend."""

    def __init__(self, node: Node):
        self._node, self._passes = node, KerasPasses(node)

    def __len__(self) -> int:
        return len(as_dataset(self._node))

    def __bool__(self) -> bool:
        return True

    def generator(self) -> Iterator[Element]:
        # `chain` starts no epoch until it is read: Keras makes iterators that it never reads. And
        # unlike `yield from` it does not forward `close`, which would end a map's worker processes.
        return itertools.chain(self._passes)

    def get_tf_dataset(self) -> Any:
        from feedline.adapters.tensorflow import conversion, from_passes  # For that backend alone.

        convert, signature = conversion(self._node)
        dataset = from_passes(self._passes, signature, convert).prefetch(1)
        if not isinstance(reader := sys._getframe(1).f_locals.get("self"), EpochIterator):
            return dataset
        require_internal(hasattr(reader, "_distribute_strategy"), keras, _READER)
        return for_strategy(self._node, dataset, reader._distribute_strategy)

    def on_epoch_begin(self) -> None:
        reader: Any = sys._getframe(1).f_locals.get("self")
        is_known = isinstance(reader, EpochIterator) and vars(reader).keys() >= _READER_STATE
        require_internal(is_known, keras, _READER)
        # Keras reuses the first epoch's length, and would cut a longer epoch short.
        if self._node.cardinality < 0:
            reader._num_batches = None
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        caller = next(frame for frame in frames if frame.f_locals.get("self") is not reader)
        if (name := caller.f_code.co_name).endswith("symbolic_build"):
            return
        require_own_rows(self._node, is_predicting=name == "predict")
        if name == "fit":
            self._begin_training(reader, _fit_in(caller))
        elif caller.f_locals.get("use_cached_eval_dataset"):  # The validation within a fit.
            self._passes.begin_epoch(_fit_in(next(filter(_is_fit, frames))))
        else:
            self._passes.begin_next()

    def _begin_training(self, reader: Any, fit: Fit) -> None:
        if not reader.steps_per_epoch:
            self._passes.begin_epoch(fit)
            return
        # Start the next pass here. Left alone, Keras would run an empty epoch to find that a pass
        # of unknown length has ended.
        seen = 0 if reader._current_iterator is None else reader._steps_seen
        if not seen or self._passes.ends_after(seen):
            # Keras rounds the steps up to whole executions.
            stride = reader.steps_per_epoch + -reader.steps_per_epoch % reader.steps_per_execution
            reader._current_iterator = None
            reader._steps_seen = self._passes.begin_strides(fit, stride)
            reader._current_iterator = iter(reader._get_iterator())

    @property
    def num_batches(self) -> int | None:
        # Keras passes no `y` or weights to an adapter, and would silently train without them. They
        # are locals of the frame that asks for this property.
        given = sys._getframe(1).f_locals
        for name, remedy in _REMEDIES.items():
            if given.get(name) is not None:
                raise InvalidArgumentError(f"Keras would ignore {name} beside a dataset. {remedy}")
        return self._node.cardinality if self._node.cardinality >= 0 else None


def _is_fit(frame: FrameType) -> bool:
    return frame.f_code.co_name == "fit"


def _fit_in(frame: FrameType) -> Fit:
    """`initial_epoch` is by now the one that `BackupAndRestore` has found, if there is one."""
    found = frame.f_locals
    is_known = found.keys() >= {"epoch_iterator", "initial_epoch", "epoch"}
    require_internal(is_known, keras, "the variables of fit")
    return Fit(weakref.ref(found["epoch_iterator"]), found["initial_epoch"], found["epoch"])
