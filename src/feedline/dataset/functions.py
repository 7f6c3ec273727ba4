"""The methods that add a stage which calls a user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from feedline.base.arguments import AUTOTUNE, integer, require_callable, tunable, weights_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.components import ALL, OnComponents
from feedline.data.elements import to_element
from feedline.data.signature import Signature
from feedline.data.spec import Spec
from feedline.dataset.base import wrap
from feedline.engine.handle import Handle
from feedline.engine.mode import builds_datasets
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import Randomness
from feedline.ops.batching.group_by_reducer import GroupByReducer, Reducer
from feedline.ops.batching.groups import Groups
from feedline.ops.calling.rekeying import share_of
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.flat_map import FlatMap, Interleave
from feedline.ops.combining.interleave import AUTOTUNED_CYCLE
from feedline.ops.elementwise.filter import Filter
from feedline.ops.elementwise.keyed import Keyed
from feedline.ops.elementwise.map import Map
from feedline.ops.elementwise.random_map import RandomMap
from feedline.ops.elementwise.rejection_resample import RejectionResample
from feedline.ops.elementwise.scan import Scan
from feedline.ops.elementwise.take_while import TakeWhile
from feedline.tracing.captures import Captures

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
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
        executor: str = "thread",
        seed: int | None = None,
    ) -> Dataset:
        """Apply a function to each element. A plain tuple is spread over its parameters.

        A function that can be traced runs on whole blocks, and `explain` says which do.

        >>> pairs = Dataset.from_tensor_slices(([1, 2], [10, 20]))
        >>> next(iter(pairs.map(lambda x, y: x + y).batch(2)))
        array([11, 22])

        A function that can't be traced is called on as many elements as are sure to be needed:
        `batch(256)` needs 256. Two functions that could see each other's effects take turns,
        element by element. With `num_parallel_calls` the stage runs further ahead. It hands out one
        element at first, and then blocks that take about 2 ms on a thread or 30 ms in a process.

        `deterministic=False` holds only without ranks, and if every later stage is a batching one,
        `prefetch`, `progress`, `take` of an endless dataset, or a traced map that draws nothing.
        Other stages replay, select or draw by position, so before them the order is kept.

        With `executor="process"`:

        - The function is sent by cloudpickle once a pass. Each worker reads its own copy of a
          captured iterator.
        - A worker's `print` goes to standard error, and its BLAS has one thread unless
          `OMP_NUM_THREADS` says otherwise. An exception has the worker's traceback as its cause.
        - Arrays and tensors of 16 kB and more travel through `/dev/shm`, or through a pipe where
          that is full or absent.
        - Global generators (PyTorch's on the CPU) and those that the function holds are seeded
          before each call, as in Ray's and a `DataLoader`'s workers. Your own never advance.
          Generators in equal states stay equal, so twins for an image and its mask still agree.
        - If the stage has no seed, seeding `random`, `np.random` or `torch` before the first pass
          makes the draws from that one repeat in the next run.

        Args:
            map_func: Any callable.
            num_parallel_calls: How many threads or workers make the calls, or `AUTOTUNE`.
            deterministic: `False` lets a parallel map hand on whatever is ready.
            synchronous: Accepted for tf.data's sake. It has no effect.
            use_unbounded_threadpool: Accepted for tf.data's sake. It has no effect.
            name: What plans, profiles and errors call the stage.
            output_signature: The result's spec, to which each result is then checked and cast.
            vectorize: `False` never traces, and `True` raises with the reason where it can't.
            executor: `"thread"`, `"process"` or `"ray"`.
            seed: For what the function draws through `fl.random` and `fl.image` and, in worker
                processes, from the generators of `random`, NumPy and PyTorch.
        """
        require_callable("map_func", map_func)
        parallel = Parallel.of(num_parallel_calls, deterministic, executor)
        declared = None if output_signature is None else Signature(output_signature)
        randomness, captures = Randomness.create("map", seed), Captures(map_func)
        own = map_func, randomness, captures, declared, vectorize
        node = Map(self._node, *own, name=name, parallel=parallel)
        if vectorize:
            node.analyse()
        return wrap(_with_share(node))

    def filter(
        self,
        predicate: Callable[..., Any],
        name: str | None = None,
        *,
        num_parallel_calls: int | None = None,
        executor: str = "thread",
    ) -> Dataset:
        """Keep the elements for which `predicate` returns true. It must return one boolean.

        `num_parallel_calls` and `executor` are as in `map`. The order is always kept.

        >>> list(Dataset.from_tensor_slices(["a", "bc"]).filter(lambda word: len(word) > 1))
        ['bc']
        """
        require_callable("predicate", predicate)
        parallel = Parallel.of(num_parallel_calls, True, executor)
        own = predicate, Randomness.create("filter", None), Captures(predicate)
        return wrap(_with_share(Filter(self._node, *own, name=name, parallel=parallel)))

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

        A long scan is compiled, by the rules of `fl.function`. If `scan_func` traces, the stage may
        run ahead as a `map` does, and the stages after it work on blocks.

        >>> totals = Dataset.range(5).scan(0, lambda total, x: (total + x, total + x))
        >>> next(iter(totals.batch(5)))
        array([ 0,  1,  3,  6, 10])
        """
        require_callable("scan_func", scan_func)
        randomness = Randomness.create("scan", None)
        own = scan_func, randomness, Captures(scan_func), to_element(initial_state)
        return wrap(Scan(self._node, *own, name=name))

    def flat_map(self, map_func: Callable[..., Dataset], name: str | None = None) -> Dataset:
        """The elements of the dataset that a function makes of each element, one after another.

        >>> next(iter(Dataset.range(1, 4).flat_map(Dataset.range).batch(6)))
        array([0, 0, 1, 0, 1, 2])
        """
        require_callable("map_func", map_func)
        return wrap(FlatMap.of(self._node, map_func, name=name))

    def interleave(
        self,
        map_func: Callable[..., Dataset],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        executor: str = "thread",
    ) -> Dataset:
        """As `flat_map`, with `block_length` elements from each of `cycle_length` datasets in turn.

        `cycle_length` defaults to 16, under `AUTOTUNE` too, and `block_length` to 1. Up to
        `num_parallel_calls` datasets are read at once. That argument and `executor` are as in
        `map`.

        A parallel one makes its next few datasets ahead of their turn. In worker processes, seeding
        covers those datasets too, so they use no threads of their own. An element that keeps
        killing its worker ends its dataset.

        >>> turns = Dataset.range(3).interleave(lambda x: Dataset.from_tensors(x).repeat(3), 2, 2)
        >>> next(iter(turns.batch(9)))
        array([0, 0, 1, 1, 0, 1, 2, 2, 2])
        """
        require_callable("map_func", map_func)
        parallel = Parallel.of(num_parallel_calls, deterministic, executor)
        cycle = tunable("cycle_length", cycle_length)
        run = 1 if block_length is None else integer("block_length", block_length, 1)
        cycle = AUTOTUNED_CYCLE if cycle == AUTOTUNE else cycle
        return wrap(_with_share(Interleave.of(self._node, map_func, cycle, run, name, parallel)))

    def random_map(
        self,
        map_func: Callable[..., Any],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        output_signature: Spec = None,
        executor: str = "thread",
    ) -> Dataset:
        """As `map`, with a last argument for the function: a `np.random.Generator`.

        The generator's draws depend only on the seed, the epoch and the element's position, so they
        are the same on any number of threads or workers, and after a restore.

        >>> noisy = Dataset.range(3).random_map(lambda x, rng: x + rng.normal(), seed=0)
        >>> list(noisy.iterator(epoch=1)) == list(noisy.iterator(epoch=1))
        True
        """
        require_callable("map_func", map_func)
        parallel = Parallel.of(num_parallel_calls, deterministic, executor)
        declared = None if output_signature is None else Signature(output_signature)
        randomness, captures = Randomness.create("random_map", seed), Captures(map_func)
        own = map_func, randomness, captures, declared
        return wrap(_with_share(RandomMap(self._node, *own, name=name, parallel=parallel)))

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Dataset], Dataset],
        window_size: int | None = None,
        window_size_func: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> Dataset:
        """The elements of `reduce_func(key, window)`, for windows of elements that share a key.

        Keys are integers or strings. Windows that are not full come last, in their keys' order.

        >>> list(Dataset.range(5).group_by_window(lambda x: x % 2, lambda _, w: w.batch(2), 2))
        [array([0, 2]), array([1, 3]), array([4])]
        """
        require_callable("key_func", key_func)
        require_callable("reduce_func", reduce_func)
        if (window_size is None) == (window_size_func is None):
            raise InvalidArgumentError("Pass either window_size or window_size_func.")
        if window_size_func is not None:
            require_callable("window_size_func", window_size_func)
        sizes = window_size_func or integer("window_size", window_size, 1)
        groups = Groups(Keyed.of(self._node, key_func, "key_func"), sizes, name=name)
        return wrap(FlatMap.of(groups, reduce_func, name=name))

    def group_by_reducer(
        self, key_func: Callable[..., Any], reducer: Reducer, name: str | None = None
    ) -> Dataset:
        """One element for each key, in the keys' order, once the whole input has been folded.

        Keys are integers or strings.

        >>> from feedline.experimental import Reducer
        >>> total = Reducer(lambda key: 0, lambda state, x: state + x, lambda state: state)
        >>> next(iter(Dataset.range(5).group_by_reducer(lambda x: x % 2, total).batch(2)))
        array([6, 4])
        """
        require_callable("key_func", key_func)
        if not isinstance(reducer, Reducer):
            raise InvalidTypeError(f"Expected an fl.experimental.Reducer, but got {reducer!r}.")
        return wrap(GroupByReducer(Keyed.of(self._node, key_func, "key_func"), reducer, name=name))

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Pairs `(class, element)`, with elements dropped at random to give the target's shares.

        Without `initial_dist`, the input's shares are estimated as it goes. No element comes twice.

        It only drops elements, whereas tf.data's also mixes the original stream back in.
        """
        require_callable("class_func", class_func)
        target = weights_of("target_dist", target_dist, len(target_dist))
        initial = None
        if initial_dist is not None:
            initial = weights_of("initial_dist", initial_dist, len(target))
            if any(wanted and not found for wanted, found in zip(target, initial, strict=True)):
                raise InvalidArgumentError("target_dist asks for a class that initial_dist lacks.")
        keyed = Keyed.of(self._node, class_func, "class_func")
        randomness = Randomness.create("resample", seed)
        return wrap(RejectionResample(keyed, target, initial, randomness, name=name))


def _with_share(node: AnalysedNode) -> AnalysedNode:
    """Note the shards and ranks before a stage with workers, since rewriting may hide some."""
    if node.is_remote:
        node.randomness.share = share_of(node)
    return node
