"""`Dataset`: the fluent API. Each method checks its arguments and builds a node."""

from __future__ import annotations

from collections.abc import Callable

from feedline.dataset.batching import BatchingStages
from feedline.dataset.consumers import Consumers
from feedline.dataset.frameworks import Frameworks
from feedline.dataset.functions import FunctionStages
from feedline.dataset.scaling import Scaling
from feedline.dataset.sources import Sources
from feedline.dataset.storing import Storing
from feedline.dataset.transformations import Transformations
from feedline.engine.handle import Handle, node_of


class Dataset(
    Sources,
    FunctionStages,
    BatchingStages,
    Transformations,
    Storing,
    Scaling,
    Frameworks,
    Consumers,
):
    """A recipe for a stream of elements. It never changes, and each loop over it is a new pass.

    >>> squares = Dataset.range(6).map(lambda x: x * x).filter(lambda x: x > 0).batch(3)
    >>> list(squares)
    [array([1, 4, 9]), array([16, 25])]

    Every stage takes a `name`, which plans and errors show.
    """

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, for chaining."""
        if not isinstance(result := transformation_func(self), Dataset):
            node_of("apply", result)
        return result


Handle._dataset_class = Dataset
