"""`Dataset`: the fluent API. Each method checks its arguments and builds a node."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.arguments import AUTOTUNE, integer, require_callable, tunable
from feedline.core.elements import preview, to_element
from feedline.core.errors import InvalidArgumentError, InvalidTypeError
from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.seeds import Randomness
from feedline.core.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    UNKNOWN_SPEC,
    Signature,
    Spec,
)
from feedline.iterator import Iterator
from feedline.ops import leaks
from feedline.ops.annotations import WithOptions, options_of
from feedline.ops.batch import Batch, Unbatch
from feedline.ops.chain import Concatenate, Repeat
from feedline.ops.filter import Filter
from feedline.ops.generator import FromGenerator
from feedline.ops.ignore_errors import IgnoreErrors
from feedline.ops.map import Map
from feedline.ops.prefetch import Prefetch
from feedline.ops.progress import Progress
from feedline.ops.selection import Shard, Skip, Take
from feedline.ops.shuffle import Shuffle
from feedline.ops.sources import Range, Slices, Tensors
from feedline.ops.zip import Zip
from feedline.rewrite.explain import explain
from feedline.rewrite.rules import prepare, rewrite
from feedline.rewrite.sampling import sampled_spec
from feedline.tracing.analysis import Captures


class Dataset:
    """A recipe for a stream of elements. It never changes, and each loop over it is a new pass.

    >>> squares = Dataset.range(6).map(lambda x: x * x).filter(lambda x: x > 0).batch(3)
    >>> list(squares)
    [array([1, 4, 9]), array([16, 25])]

    Every stage takes a `name`, which plans and errors show.
    """

    def __init__(self, node: Node):
        self._node = node

    # Sources

    @staticmethod
    def range(*args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range`, given `stop`, or `start, stop` and perhaps `step`."""
        bounds = [integer("A bound of range", bound) for bound in args]
        if not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
            raise InvalidArgumentError(
                f"Expected a stop, or a start, a stop and a step other than 0, but got {args}."
            )
        return Dataset(Range.checked(builtins.range(*bounds), output_type, name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """A dataset whose only element is `tensors`."""
        return Dataset(Tensors.of(tensors, name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The slices of an array, or of a nest of arrays, along the first axis. Nothing is copied.

        >>> list(Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "y": ["a", "b"]}))
        [{'x': array([1, 2]), 'y': 'a'}, {'x': array([3, 4]), 'y': 'b'}]
        """
        return Dataset(Slices.of(tensors, name))

    @staticmethod
    def from_generator(
        generator: Callable[..., Iterable[Any]],
        output_types: Any = None,
        output_shapes: Any = None,
        args: Sequence[Any] | None = None,
        output_signature: Spec = None,
        name: str | None = None,
    ) -> Dataset:
        """What `generator(*args)` yields. It is called once per pass, and never runs ahead.

        With a signature, or types and shapes, each element is checked against it and cast to it.
        """
        if not callable(generator):
            raise InvalidTypeError(
                f"generator must be a function that starts a new pass, but is a "
                f"{type(generator).__name__}. Pass the generator function without calling it."
            )
        declared: Signature | None
        if output_types is not None and output_signature is None:
            declared = Signature.of_types(output_types, output_shapes)
        elif output_types is None and output_shapes is None:
            declared = None if output_signature is None else Signature(output_signature)
        else:
            raise InvalidTypeError(
                "Pass output_signature alone, or output_types and output_shapes."
            )
        return Dataset(
            FromGenerator(generator, tuple(() if args is None else args), declared, name=name)
        )

    @staticmethod
    def zip(*args: Any, datasets: Any = None, name: str | None = None) -> Dataset:
        """Datasets side by side, in the structure given, until one of them ends.

        >>> next(iter(Dataset.zip({"a": Dataset.range(3), "b": Dataset.range(5, 9)})))
        {'a': np.int64(0), 'b': np.int64(5)}
        """
        if bool(args) == (datasets is not None):
            raise InvalidTypeError("Pass the datasets either by position or as datasets=.")
        leaves, structure = nest.flatten(args[0] if len(args) == 1 else args or datasets)
        if not leaves:
            raise InvalidArgumentError("Expected at least one dataset to zip, but got none.")
        return Dataset(Zip(tuple(node_of("zip", leaf) for leaf in leaves), structure, name=name))

    # Transformations

    def map(
        self,
        map_func: Callable[..., Any],
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        output_signature: Spec = None,
        vectorize: bool | None = None,
        seed: int | None = None,
    ) -> Dataset:
        """Apply a function to each element. A plain tuple is spread over its parameters.

        A function that can be traced runs on whole blocks; `explain` says which do.
        `vectorize=False` never traces, and `True` raises with the reason where it can't.
        `output_signature` declares the result, which is then checked and cast.
        The arguments for parallelism are accepted, and calls are made one after another.
        """
        require_callable("map_func", map_func)
        tunable("num_parallel_calls", num_parallel_calls)
        declared = None if output_signature is None else Signature(output_signature)
        randomness, captures = Randomness.create("map", seed), Captures(map_func)
        node = Map(self._node, map_func, randomness, captures, declared, vectorize, name=name)
        if vectorize:
            node.analyse()
        return Dataset(node)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """Keep the elements for which `predicate` returns true. It must return one boolean."""
        require_callable("predicate", predicate)
        randomness = Randomness.create("filter", None)
        return Dataset(Filter(self._node, predicate, randomness, Captures(predicate), name=name))

    def shuffle(
        self,
        buffer_size: int | None = None,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Dataset:
        """Draw each element at random from a buffer of the next `buffer_size`.

        Without a size the buffer takes the whole dataset, whose length must be known;
        `UNKNOWN_CARDINALITY` takes it whatever its length. A seed gives the same orders on every
        machine and in every release.

        >>> next(iter(Dataset.range(8).shuffle(seed=1).batch(8)))
        array([4, 3, 7, 5, 2, 1, 0, 6])
        """
        length = self._node.cardinality
        if buffer_size is not None and integer("buffer_size", buffer_size) != UNKNOWN_CARDINALITY:
            size = integer("buffer_size", buffer_size, minimum=1)
        elif length == INFINITE_CARDINALITY or (buffer_size is None and length < 0):
            raise InvalidArgumentError(
                f"shuffle needs a buffer_size here, since {_why_no_length(self._node)}."
            )
        else:
            size = None
        each_epoch = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        randomness = Randomness.create("shuffle", seed)
        return Dataset(Shuffle(self._node, size, randomness, each_epoch, name=name))

    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Stack consecutive elements, leaf by leaf. The last batch may be short, unless dropped."""
        size = integer("batch_size", batch_size, minimum=1)
        tunable("num_parallel_calls", num_parallel_calls)
        return Dataset(Batch(self._node, size, bool(drop_remainder), name=name))

    def unbatch(self, name: str | None = None) -> Dataset:
        """Split each element along the first axis of its leaves."""
        return Dataset(Unbatch(self._node, name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Dataset:
        """The dataset `count` times over, or for ever. Each time is a new epoch for a shuffle."""
        times = -1 if count is None else max(-1, integer("count", count))
        return Dataset(Repeat(self._node, times, name=name))

    def take(self, count: int, name: str | None = None) -> Dataset:
        """At most the first `count` elements. -1 takes all."""
        node = Take(self._node, max(-1, integer("count", count)), name=name)
        leaks.check_cut(node)
        return Dataset(node)

    def skip(self, count: int, name: str | None = None) -> Dataset:
        """All but the first `count` elements. -1 skips all."""
        node = Skip(self._node, max(-1, integer("count", count)), name=name)
        leaks.check_cut(node)
        return Dataset(node)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Dataset:
        """Every `num_shards`th element, starting with the one at `index`."""
        shards, first = integer("num_shards", num_shards, 1), integer("index", index, 0)
        if first >= shards:
            raise InvalidArgumentError(f"index must be below num_shards, {shards}, but is {first}.")
        node = Shard(self._node, shards, first, name=name)
        leaks.check_shard(node)
        return Dataset(node)

    def concatenate(self, dataset: Dataset, name: str | None = None) -> Dataset:
        """This dataset, then another of the same structure and dtypes."""
        ours = self._node
        parts = ours.parts if isinstance(ours, Concatenate) and ours.name is None else (ours,)
        node = Concatenate((*parts, node_of("concatenate", dataset)), name=name)
        node.spec  # noqa: B018 (raises if the two don't fit)
        return Dataset(node)

    def ignore_errors(
        self, log_warning: bool = False, name: str | None = None, *, max_errors: int | None = None
    ) -> Dataset:
        """Drop the elements that failed, and end with one `DataWarning` that counts them.

        `log_warning` logs each. Those beyond `max_errors` are raised.
        """
        limit = None if max_errors is None else integer("max_errors", max_errors, 0)
        return Dataset(IgnoreErrors(self._node, bool(log_warning), limit, name=name))

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Dataset:
        """Prepare elements on another thread, `buffer_size` ahead or as many as prove useful."""
        return Dataset(Prefetch(self._node, tunable("buffer_size", buffer_size, 0), name=name))

    def progress(self, name: str | None = None) -> Dataset:
        """Show a progress bar for each pass, labelled `name`."""
        return Dataset(Progress(self._node, name=name))

    def with_options(self, options: Options, name: str | None = None) -> Dataset:
        """Set options for the whole pipeline. Of two that set the same thing, the later holds."""
        if not isinstance(options, Options):
            raise InvalidTypeError(f"Expected fl.Options, but got a {type(options).__name__}.")
        return Dataset(WithOptions(self._node, Options().merge(options), name=name))

    def apply(self, transformation_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`transformation_func(self)`, for chaining."""
        result = transformation_func(self)
        node_of("apply", result)
        return result

    # Consumers and facts

    def __iter__(self) -> Iterator:
        return Iterator(self._node)

    def iterator(self, *, epoch: int | None = None) -> Iterator:
        """As `iter`. With an `epoch`, it gives that epoch's order and advances no counter."""
        return Iterator(self._node, None if epoch is None else integer("epoch", epoch, 0))

    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter`: elements are NumPy's already."""
        return iter(self)

    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """Fold the elements into a state, by `state = reduce_func(state, element)`.

        >>> Dataset.range(5).reduce(0, lambda total, x: total + x)
        np.int64(10)
        """
        require_callable("reduce_func", reduce_func)
        # A list stays one, to collect in. Arrays are copied, so that `+=` spares the caller's.
        state = nest.map_leaves(lambda x: x if type(x) is list else to_element(x), initial_state)
        with iter(self) as elements:
            for position, element in enumerate(elements):
                try:
                    state = reduce_func(state, element)
                except Exception as error:
                    label = "" if name is None else f' "{name}"'
                    error.add_note(f"In reduce{label}, on element {position}: {preview(element)}")
                    raise
        return state

    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return self._node.cardinality

    def __len__(self) -> int:
        if (length := self._node.cardinality) < 0:
            raise InvalidTypeError(f"The dataset has no len, since {_why_no_length(self._node)}.")
        return length

    def __bool__(self) -> bool:
        return True

    @cached_property
    def element_spec(self) -> Spec:
        """A `TensorSpec` for each leaf.

        After a generator or a function that can't be traced, and unless they declare a signature,
        this runs them for one element, and leaves all sizes unknown.
        """
        return sampled_spec(self._node)

    def options(self) -> Options:
        """A copy of the options that hold for this pipeline."""
        return options_of(self._node)

    def explain(self) -> str:
        """The plan that will run, and for each function "vectorised" or why not."""
        options = self.options()
        return explain(rewrite(prepare(self._node, options), options))

    def __repr__(self) -> str:
        try:
            spec = self._node.spec
        except Exception:
            spec = UNKNOWN_SPEC  # Iterating will raise it. Printing, as in a debugger, must not.
        return f"<Dataset {self._node.title()}{'' if spec is UNKNOWN_SPEC else f' of {spec}'}>"

    def __getstate__(self) -> dict[str, Any]:
        return {"_node": self._node}


def node_of(method: str, dataset: Any) -> Node:
    if not isinstance(dataset, Dataset):
        hint = " Use a tuple, since a list is one leaf." if isinstance(dataset, list) else ""
        raise InvalidTypeError(
            f"{method} expected a Dataset, but got a {type(dataset).__name__}.{hint}"
        )
    return dataset._node


def _why_no_length(node: Node) -> str:
    """Names the first of the stages up to `node` that all lack a length in the same way."""
    length = node.cardinality
    while source := next((n for n in node.inputs if n.cardinality == length), None):
        node = source
    if length == INFINITE_CARDINALITY:
        return f"{node} makes it infinite"
    return f"its length after {node} is unknown until it has been read"
