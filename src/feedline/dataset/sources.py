"""The static methods that start a pipeline."""

from __future__ import annotations

import builtins
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.base.arguments import integer, weights_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.dataframes import arrays_of
from feedline.data.signature import Signature
from feedline.data.spec import Spec, TensorSpec
from feedline.dataset.base import wrap
from feedline.engine.handle import Handle, node_of
from feedline.engine.mode import builds_datasets
from feedline.engine.node import Node
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import Randomness
from feedline.files.file_list import FileList
from feedline.files.locations import find_files
from feedline.ops.combining.choose import Choose, weighted_index
from feedline.ops.combining.zip import Zip
from feedline.ops.sources.endless import Counter, Random
from feedline.ops.sources.generator import FromGenerator
from feedline.ops.sources.indexed import Range, Slices, Tensors
from feedline.ops.sources.sequence import FromSequence
from feedline.tracing.rules import library
from feedline.tracing.tracers import inner_datasets

if TYPE_CHECKING:
    from feedline.dataset import Dataset


@builds_datasets
class Sources(Handle):
    @staticmethod
    def range(*args: int, output_type: Any = np.int64, name: str | None = None) -> Dataset:
        """The numbers of Python's `range`, given `stop`, or `start, stop` and perhaps `step`.

        >>> next(iter(Dataset.range(1, 10, 3).batch(3)))
        array([1, 4, 7])
        """
        bounds = [integer("A bound of range", bound) for bound in args]
        if not 1 <= len(bounds) <= 3 or bounds[2:] == [0]:
            raise InvalidArgumentError(
                f"Expected a stop, or a start, a stop and a step other than 0, but got {args}."
            )
        return wrap(Range.checked(builtins.range(*bounds), output_type, name))

    @staticmethod
    def from_tensors(tensors: Any, name: str | None = None) -> Dataset:
        """A dataset whose only element is `tensors`.

        >>> list(Dataset.from_tensors([1, 2]))
        [array([1, 2])]
        """
        return wrap(Tensors.of(tensors, name))

    @staticmethod
    def from_tensor_slices(tensors: Any, name: str | None = None) -> Dataset:
        """The slices of an array, or of a nest of arrays, along the first axis. Nothing is copied.

        >>> list(Dataset.from_tensor_slices({"x": [[1, 2], [3, 4]], "y": ["a", "b"]}))
        [{'x': array([1, 2]), 'y': 'a'}, {'x': array([3, 4]), 'y': 'b'}]

        Strings may have `None` among them. One list of dicts with the same keys is sliced as a dict
        of lists. Where each element has a list of dicts, here or in `from_pandas`, it gets its own
        copy.
        """
        return wrap(Slices.of(tensors, name))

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

        >>> list(Dataset.from_generator(lambda: (word.upper() for word in ["a", "b"])))
        ['A', 'B']
        """
        if not callable(generator):
            raise InvalidTypeError(
                f"generator must be a function that starts a new pass, but is a "
                f"{type(generator).__name__}. Pass the generator function without calling it."
            )
        if output_types is not None and output_signature is None:
            declared: Signature | None = Signature.of_types(output_types, output_shapes)
        elif output_types is None and output_shapes is None:
            declared = None if output_signature is None else Signature(output_signature)
        else:
            raise InvalidTypeError(
                "Pass output_signature alone, or output_types and output_shapes."
            )
        arguments = () if args is None else tuple(args)
        return wrap(FromGenerator(generator, arguments, declared, name=name))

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
        return wrap(Zip(tuple(node_of("zip", leaf) for leaf in leaves), structure, name=name))

    @staticmethod
    def counter(
        start: int = 0, step: int = 1, dtype: Any = np.int64, name: str | None = None
    ) -> Dataset:
        """The numbers from `start` on, `step` apart, for ever. They wrap at `dtype`'s limits."""
        start, step = integer("start", start), integer("step", step)
        first = Range.checked(builtins.range(start, start + 1), dtype, name)
        return wrap(Counter(first.dtype, start, step, name=name))

    @staticmethod
    def random(
        seed: int | None = None,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Dataset:
        """Random integers from 0 to `2**32 - 1`, for ever.

        Each pass gives the same ones, unless `rerandomize_each_iteration`.
        """
        randomness, each_epoch = Randomness.create("random", seed), bool(rerandomize_each_iteration)
        return wrap(Random(np.dtype(np.int64), randomness, each_epoch, name=name))

    @staticmethod
    def from_sequence(
        sequence: Any,
        name: str | None = None,
        *,
        num_parallel_calls: int | None = None,
        executor: str = "thread",
    ) -> Dataset:
        """The items of anything with `len` and indexing, such as a list or a PyTorch dataset.

        An item is fetched only when it is needed, and the dataset has random access.
        `num_parallel_calls` and `executor` are as in `map`: the workers then fetch ahead, in the
        order that a later `shuffle`, `split` or `shard` chooses.

        >>> list(Dataset.from_sequence([[1], [2, 3]]))
        [array([1]), array([2, 3])]
        """
        indexable = hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")
        if not indexable or isinstance(sequence, Mapping) or hasattr(sequence, "iloc"):
            raise InvalidTypeError(
                f"Expected something that is indexed by position, but got a "
                f"{type(sequence).__name__}. See from_generator and from_pandas."
            )
        parallel = Parallel.of(num_parallel_calls, True, executor)
        node = FromSequence(sequence, len(sequence), name=name, parallel=parallel)
        if not node.is_remote:
            return wrap(node)
        from feedline.ops.sources.keyed_sources import keyed_source  # It is slow to import.

        return wrap(keyed_source(node))

    @staticmethod
    def from_pandas(frame: Any, name: str | None = None) -> Dataset:
        """A DataFrame's rows as dicts, without the index, or a Series' values.

        Missing values are NaN in numbers, NaT in dates and `""` in text. Zoned dates become UTC.
        """
        return wrap(Slices.of(arrays_of(frame), name))

    @staticmethod
    def from_arrow(table: Any, name: str | None = None) -> Dataset:
        """The rows of an Arrow table as dicts, or an array's values. Polars' and DuckDB's work too.

        Lists become arrays and structs become dicts. Missing values are filled as by `from_pandas`.

        `ParquetDataset` lists what each of Arrow's types becomes.
        """
        from feedline.formats.arrow.table import ArrowTable  # Arrow is slow to import.

        return wrap(ArrowTable.of(table, name))

    @staticmethod
    def from_huggingface(dataset: Any, name: str | None = None) -> Dataset:
        """The rows of a `datasets.Dataset` or `IterableDataset`, as dicts.

        A `Dataset` is read from its Arrow data, in the order that `select`, `shuffle` or `filter`
        left, and has random access. Lists stay lists, missing values are `None`, and images and
        audio come as their files' bytes. With a format or a transform, rows are what that gives.

        **Features.**

        - A `Value` or `ClassLabel` is a NumPy scalar of its dtype, a `str` or `bytes`. A
          `Dataset`'s times are in UTC. The names of classes stay in `dataset.features`.
        - A `List` has Python's integers, and becomes an array when it is batched or delivered.
          `Array2D` to `Array5D` are arrays.
        - A dict, a `List` of dicts and `Json` are what the library gives.
        - The bytes of an `Image`, `Audio`, `Video` or other file are read from its path if only
          that is stored. The feature's `mode` and `sampling_rate` are not applied.

        Lists of lists, decimals, `Json` and missing values other than text make the rows plain
        Python objects, which is slower. `remove_columns` or `filter` beforehand avoids that. With
        `with_transform`, or a format such as `"torch"`, each row is fetched from the dataset
        itself, at its speed, and images are decoded as there. The formats `"pandas"`, `"arrow"` and
        `"polars"` are errors, and so is a `DatasetDict`. A saved state is refused by another
        selection of rows.

        **Streams.** An `IterableDataset` gives the rows of its own loop, and follows its
        `set_epoch`. After its own `map` or `filter`, images come as the library decoded them for
        that function. Its unseeded `shuffle` before `shard`, `split` or `for_rank` is a
        `LeakError`. Lanes take runs of its shards, and the stream's own steps decide what else is
        possible:

        - With only `map`, `filter`, column changes and `concatenate_datasets`, a restore reads one
          shard again, if there are at most 4,096.
        - With a seeded `shuffle` too, or in an epoch above 0, a restore reads the pass again, or
          each lane's part of it.
        - With `take`, `skip`, `repeat`, `interleave_datasets`, `split_dataset_by_node`, an unseeded
          `shuffle`, or a function with `batched` or `with_indices`, a restore reads the pass again.
          Lanes are an error, since the shards would give other rows.
        """
        from feedline.formats.hugging_face.source import source_of  # Arrow is slow to import.

        return wrap(source_of(dataset, name))

    @staticmethod
    def list_files(
        file_pattern: Any,
        shuffle: bool | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Dataset:
        """The paths or URLs that match one pattern or several, as `str`.

        Files are listed now, and come in a new order each pass unless `shuffle=False` sorts them.
        """
        names = wrap(FileList.of_files(find_files(file_pattern, folders=True), name))
        return names.shuffle(seed=seed) if shuffle is None or shuffle else names

    @staticmethod
    def choose_from_datasets(
        datasets: Sequence[Dataset],
        choice_dataset: Dataset,
        stop_on_empty_dataset: bool = True,
        *,
        name: str | None = None,
    ) -> Dataset:
        """For each index in `choice_dataset`, the next element of the dataset with that index.

        Choosing a dataset that has run out ends the stream. With `stop_on_empty_dataset=False`,
        such a choice is passed over.

        >>> letters = [Dataset.from_tensors(letter).repeat() for letter in "ab"]
        >>> list(Dataset.choose_from_datasets(letters, Dataset.from_tensor_slices([1, 0, 1])))
        ['b', 'a', 'b']
        """
        parts = node_of("choose_from_datasets", choice_dataset), *_nodes_to_mix(datasets)
        node = Choose(parts, bool(stop_on_empty_dataset), name=name)
        node.spec  # noqa: B018 (raises if they don't fit)
        return wrap(node)

    @staticmethod
    def sample_from_datasets(
        datasets: Sequence[Dataset],
        weights: Sequence[float] | Dataset | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        *,
        name: str | None = None,
    ) -> Dataset:
        """Each element from a dataset drawn by `weights`: a list, or a dataset of lists.

        Without weights, all are equally likely. The stream ends when every dataset has run out or,
        with `stop_on_empty_dataset`, when an exhausted dataset is drawn. With a seed, every pass
        makes the same draws unless `rerandomize_each_iteration`.

        The last dataset left needs no draws. Several that are left with a share s of the weight
        take 1/s draws for each element, and a share below 1e-7 is an error.
        """
        parts, odds = _nodes_to_mix(datasets), None
        if rerandomize_each_iteration is None:
            rerandomize_each_iteration = seed is None
        numbers = Sources.random(seed, rerandomize_each_iteration)
        if isinstance(weights, Handle):
            spec = TensorSpec([len(parts)], np.float64)
            checked = wrap(weights._node).map(np.asarray, output_signature=spec)
            choices = Sources.zip(checked, numbers).map(weighted_index)
        else:
            shares = [1] * len(parts) if weights is None else weights
            given = np.array(weights_of("weights", shares, len(parts)))
            parts, given = list(itertools.compress(parts, given)), given[given > 0]
            choices, odds = (
                numbers.map(functools.partial(weighted_index, given)),
                tuple(given.tolist()),
            )
        node = Choose((choices._node, *parts), bool(stop_on_empty_dataset), odds, name=name)
        node.spec  # noqa: B018 (raises if they don't fit)
        return wrap(node)


def _nodes_to_mix(datasets: Sequence[Dataset]) -> list[Node]:
    if not isinstance(datasets, Sequence) or not datasets:
        raise InvalidArgumentError(f"Expected a list of datasets to mix, but got {datasets!r}.")
    return [node_of("Mixing", dataset) for dataset in datasets]


for _name, _traced in inner_datasets.SOURCES.items():
    library.allow(getattr(Sources, _name), _traced)
