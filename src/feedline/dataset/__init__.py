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

    An element is a nest of tuples, dicts, named tuples and dataclasses. Among its leaves:

    - `bool`, `int` and `float` become `np.bool_`, `np.int64` and `np.float64`.
    - Strings, `None` and other objects stay as they are, and batch as an object array.
    - Arrays of PyTorch, JAX and TensorFlow stay as they are, and batch as a NumPy array.
    - A list stays a list, through `shuffle`, `cache` and `save` too. When it is batched or
      delivered, it becomes an array if it holds numbers, strings or arrays of one shape.
      `from_tensor_slices`, `output_signature`, `fl.strings` and readers' columns of plain numbers
      or text give arrays from the start.
    - An array that you are handed is yours alone, writable and C-contiguous.

    A pipeline may be 1,000 stages long. Past 50, feedline raises Python's recursion limit by ten
    frames a stage. On Python 3.11 and past 200 stages, runaway recursion in your own code may then
    overflow the C stack before it reaches that limit.
    """

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, for chaining."""
        if not isinstance(result := transformation_func(self), Dataset):
            node_of("apply", result)  # It raises, and words the error.
        return result


Handle._dataset_class = Dataset
