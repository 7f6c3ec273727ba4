"""`fit`: the training loop, for models that learn a batch at a time."""

import functools
import inspect
import os
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import CheckpointError, InvalidArgumentError, InvalidTypeError
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.engine.mode import eagerly
from feedline.iteration.iterator import one_pass
from feedline.training.input_functions import distinct_values
from feedline.training.model_state import TrainingCheckpoint

Model = TypeVar("Model")

SECONDS_BETWEEN_SAVES = 30.0


@eagerly
def fit(
    model: Model,
    input_fn: Callable[[], Dataset] | Dataset,
    epochs: int = 1,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Model:
    """Train a model on `(features, response)` batches, with a progress bar, and return it.

    A checkpoint holds the model through its `state_dict` and `load_state_dict` if it has them, and
    otherwise as its attributes. A plain function has neither, and is refused.

    Args:
        model: Anything with `partial_fit`, or a function `step(features, response)`.
        input_fn: A function that returns the dataset, or the dataset.
        epochs: How many passes to make over the dataset, counting any before the checkpoint.
        checkpoint: A file in which the model and the position in the data are kept together, after
            each epoch and every half minute. If it exists, training goes on from there.
    """
    epochs = integer("epochs", epochs, 0)
    dataset = input_fn() if callable(input_fn) else input_fn
    node_of("fit", dataset)
    step = _step_of(model, dataset, getattr(input_fn, "classes", None))
    file = None if checkpoint is None else TrainingCheckpoint(checkpoint, model)
    first = 0 if file is None else file.read()
    if first >= max(epochs, 1):
        raise CheckpointError(
            f"The checkpoint is in epoch {first + 1}, beyond the {epochs} asked for."
        )

    for epoch in range(first, epochs):
        with one_pass(dataset.progress(f"epoch {epoch + 1}/{epochs}")) as batches:
            if file is not None and epoch == first:
                file.restore(batches)
            saved_at = time.monotonic()
            for batch in batches:
                _take_step(step, batch)
                if file is not None and time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                    file.save(epoch, batches)
                    saved_at = time.monotonic()
            if file is not None:
                file.save(epoch, batches)
    return model


def _step_of(model: Any, dataset: Dataset, classes: list[Any] | None) -> Callable[..., Any]:
    """The function to call on each batch: the model's `partial_fit`, or the model itself."""
    step: Callable[..., Any] | None = getattr(model, "partial_fit", model)
    if not callable(step):
        raise InvalidTypeError(
            f"Expected a model with partial_fit, or a function, but got a {type(model).__name__}."
        )
    if step is model or "classes" not in inspect.signature(step).parameters:
        return step
    # A classifier has to be told of all the classes at once, since a batch may lack some.
    if classes is not None:
        return functools.partial(step, classes=np.arange(len(classes)))
    if type(dataset.element_spec) is not tuple:
        raise InvalidArgumentError("A classifier needs a response, but the dataset has none.")
    labels = distinct_values(dataset.map(lambda _, response, *rest: response), "the response")
    return functools.partial(step, classes=np.array(labels))


def _take_step(step: Callable[..., Any], batch: Any) -> None:
    arguments = batch if type(batch) is tuple else (batch,)
    try:
        step(*arguments)
    except Exception as error:
        if isinstance(arguments[0], Mapping):
            error.add_note("The features are a dict. For one array, pass input_fn stack=True.")
        raise
