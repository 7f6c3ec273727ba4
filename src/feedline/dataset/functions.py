"""The methods that add a stage which calls a user's function."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.core.arguments import AUTOTUNE, integer, require_callable, tunable
from feedline.core.components import ALL, OnComponents
from feedline.core.elements import to_element
from feedline.core.handle import Handle
from feedline.core.seeds import Randomness
from feedline.core.spec import (
    Signature,
    Spec,
)
from feedline.dataset.base import wrap
from feedline.ops.filter import Filter
from feedline.ops.flat_map import FlatMap, Interleave
from feedline.ops.interleave import AUTOTUNED_CYCLE
from feedline.ops.map import Map
from feedline.ops.random_map import RandomMap
from feedline.ops.scan import Scan
from feedline.ops.take_while import TakeWhile
from feedline.tracing.analysis import Captures

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class FunctionStages(Handle):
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
        return wrap(node)

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """Keep the elements for which `predicate` returns true. It must return one boolean."""
        require_callable("predicate", predicate)
        randomness = Randomness.create("filter", None)
        return wrap(Filter(self._node, predicate, randomness, Captures(predicate), name=name))

    def map_one_component(
        self, index_or_key: Any, map_func: Callable[..., Any], name: str | None = None
    ) -> Dataset:
        """Apply a function to one component of each element, and keep the others.

        >>> pairs = Dataset.from_tensor_slices(([1, 2], ["a", "b"]))
        >>> next(iter(pairs.map_one_component(1, str.upper)))
        (np.int64(1), 'A')
        """
        require_callable("map_func", map_func)
        return self.map(OnComponents(map_func, index_or_key), name=name)

    def map_all_components(self, map_func: Callable[..., Any], name: str | None = None) -> Dataset:
        """Apply a function to each component of each element."""
        return self.map_one_component(ALL, map_func, name)

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Dataset:
        """The elements before the first for which `predicate` returns false."""
        require_callable("predicate", predicate)
        randomness = Randomness.create("take_while", None)
        return wrap(TakeWhile(self._node, predicate, randomness, Captures(predicate), name=name))

    def scan(
        self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Dataset:
        """Map with a state, by `state, result = scan_func(state, element)`. Saving keeps the state.

        >>> totals = Dataset.range(5).scan(0, lambda total, x: (total + x, total + x))
        >>> next(iter(totals.batch(5)))
        array([ 0,  1,  3,  6, 10])
        """
        require_callable("scan_func", scan_func)
        randomness = Randomness.create("scan", None)
        return wrap(Scan(self._node, scan_func, randomness, to_element(initial_state), name=name))

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """The elements of the dataset that a function makes of each element, one after another."""
        require_callable("map_func", map_func)
        randomness = Randomness.create("interleave", None)
        return wrap(FlatMap(self._node, 1, 1, map_func, randomness, name=name))

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """As `flat_map`, with `block_length` elements from each of `cycle_length` datasets in turn.

        They default to 1 and 16.

        >>> turns = Dataset.range(3).interleave(lambda x: Dataset.from_tensors(x).repeat(3), 2, 2)
        >>> next(iter(turns.batch(9)))
        array([0, 0, 1, 1, 0, 1, 2, 2, 2])
        """
        require_callable("map_func", map_func)
        tunable("num_parallel_calls", num_parallel_calls)
        cycle = tunable("cycle_length", cycle_length)
        run = 1 if block_length is None else integer("block_length", block_length, 1)
        cycle, randomness = (
            AUTOTUNED_CYCLE if cycle == AUTOTUNE else cycle,
            Randomness.create("interleave", None),
        )
        return wrap(Interleave(self._node, cycle, run, map_func, randomness, name=name))

    def random_map(
        self,
        map_func: Callable[..., Any],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        output_signature: Spec = None,
    ) -> Dataset:
        """As `map`, with a last argument: a `np.random.Generator` of the element's own."""
        require_callable("map_func", map_func)
        tunable("num_parallel_calls", num_parallel_calls)
        declared = None if output_signature is None else Signature(output_signature)
        randomness, captures = Randomness.create("random_map", seed), Captures(map_func)
        return wrap(RandomMap(self._node, map_func, randomness, captures, declared, name=name))
