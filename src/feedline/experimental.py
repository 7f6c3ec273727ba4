"""The names of `tf.data.experimental`. Each transformation returns a function for `apply`.

>>> list(Dataset.range(5).apply(take_while(lambda x: x < 2)))
[np.int64(0), np.int64(1)]
"""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.base.arguments import AUTOTUNE
from feedline.base.porting import no_attribute
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Spec
from feedline.dataset import Dataset
from feedline.engine.mode import eagerly
from feedline.iteration.iterator import Iterator
from feedline.iteration.optional import Optional
from feedline.ops.batching.group_by_reducer import Reducer

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Counter",
    "CsvDataset",
    "Optional",
    "RandomDataset",
    "Reducer",
    "SqlDataset",
    "TFRecordWriter",
    "assert_cardinality",
    "at",
    "bucket_by_sequence_length",
    "cardinality",
    "choose_from_datasets",
    "dense_to_ragged_batch",
    "dense_to_sparse_batch",
    "enumerate_dataset",
    "from_list",
    "get_next_as_optional",
    "get_single_element",
    "get_structure",
    "group_by_reducer",
    "group_by_window",
    "ignore_errors",
    "load",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_and_batch",
    "parse_example_dataset",
    "rejection_resample",
    "sample_from_datasets",
    "save",
    "scan",
    "shuffle_and_repeat",
    "snapshot",
    "take_while",
    "unbatch",
    "unique",
]

Transformation = Callable[[Dataset], Dataset]


def Counter(start: int = 0, step: int = 1, dtype: Any = np.int64) -> Dataset:
    """The same as `Dataset.counter`."""
    return Dataset.counter(start, step, dtype)


def RandomDataset(
    seed: int | None = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
) -> Dataset:
    """The same as `Dataset.random`."""
    return Dataset.random(seed, rerandomize_each_iteration, name)


def from_list(elements: Any, name: str | None = None) -> Dataset:
    """The same as `Dataset.from_sequence`."""
    return Dataset.from_sequence(elements, name)


def load(
    path: Any,
    element_spec: Spec = None,
    compression: str | None = None,
    reader_func: Callable[[Dataset], Dataset] | None = None,
) -> Dataset:
    """The same as `Dataset.load`."""
    return Dataset.load(path, element_spec, compression, reader_func)


def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    """As `Dataset.choose_from_datasets`, but by default it goes on past a dataset that ran out."""
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def sample_from_datasets(
    datasets: Sequence[Dataset],
    weights: Sequence[float] | Dataset | None = None,
    seed: int | None = None,
    stop_on_empty_dataset: bool = False,
) -> Dataset:
    """The same as `Dataset.sample_from_datasets`."""
    return Dataset.sample_from_datasets(datasets, weights, seed, stop_on_empty_dataset)


def at(dataset: Dataset, index: int) -> Any:
    """The same as `dataset[index]`."""
    return dataset[index]


def cardinality(dataset: Dataset) -> int:
    """The same as `Dataset.cardinality`."""
    return dataset.cardinality()


def get_next_as_optional(iterator: Iterator) -> Optional:
    """The same as `Iterator.get_next_as_optional`."""
    return iterator.get_next_as_optional()


def get_single_element(dataset: Dataset) -> Any:
    """The same as `Dataset.get_single_element`."""
    return dataset.get_single_element()


def get_structure(dataset: Dataset, /) -> Any:
    """The same as `Dataset.element_spec`."""
    return dataset.element_spec


def save(
    dataset: Dataset,
    path: Any,
    compression: str | None = None,
    shard_func: Callable[..., Any] | None = None,
    checkpoint_args: None = None,
) -> None:
    """The same as `Dataset.save`."""
    dataset.save(path, compression, shard_func, checkpoint_args)


def assert_cardinality(expected_cardinality: int) -> Transformation:
    """`Dataset.assert_cardinality`, as a function for `apply`."""
    return lambda data: data.assert_cardinality(expected_cardinality)


def bucket_by_sequence_length(
    element_length_func: Callable[..., Any],
    bucket_boundaries: Sequence[int],
    bucket_batch_sizes: Sequence[int],
    padded_shapes: Any = None,
    padding_values: Any = None,
    pad_to_bucket_boundary: bool = False,
    no_padding: bool = False,
    drop_remainder: bool = False,
    *,
    padding_side: str = "right",
) -> Transformation:
    """`Dataset.bucket_by_sequence_length`, as a function for `apply`."""
    return lambda data: data.bucket_by_sequence_length(
        element_length_func,
        bucket_boundaries,
        bucket_batch_sizes,
        padded_shapes,
        padding_values,
        pad_to_bucket_boundary,
        no_padding,
        drop_remainder,
        padding_side=padding_side,
    )


def dense_to_ragged_batch(
    batch_size: int, drop_remainder: bool = False, row_splits_dtype: Any = np.int64
) -> Transformation:
    """`Dataset.ragged_batch`, as a function for `apply`."""
    return lambda data: data.ragged_batch(batch_size, drop_remainder, row_splits_dtype)


def dense_to_sparse_batch(batch_size: int, row_shape: Any) -> Transformation:
    """`Dataset.sparse_batch`, as a function for `apply`."""
    return lambda data: data.sparse_batch(batch_size, row_shape)


def enumerate_dataset(start: int = 0) -> Transformation:
    """`Dataset.enumerate`, as a function for `apply`."""
    return lambda data: data.enumerate(start)


def group_by_reducer(key_func: Callable[..., Any], reducer: Reducer) -> Transformation:
    """`Dataset.group_by_reducer`, as a function for `apply`."""
    return lambda data: data.group_by_reducer(key_func, reducer)


def group_by_window(
    key_func: Callable[..., Any],
    reduce_func: Callable[[Any, Dataset], Dataset],
    window_size: int | None = None,
    window_size_func: Callable[[Any], Any] | None = None,
) -> Transformation:
    """`Dataset.group_by_window`, as a function for `apply`."""
    return lambda data: data.group_by_window(key_func, reduce_func, window_size, window_size_func)


def ignore_errors(log_warning: bool = False) -> Transformation:
    """`Dataset.ignore_errors`, as a function for `apply`."""
    return lambda data: data.ignore_errors(log_warning)


def rejection_resample(
    class_func: Callable[..., Any],
    target_dist: Sequence[float],
    initial_dist: Sequence[float] | None = None,
    seed: int | None = None,
) -> Transformation:
    """`Dataset.rejection_resample`, as a function for `apply`."""
    return lambda data: data.rejection_resample(class_func, target_dist, initial_dist, seed)


def scan(initial_state: Any, scan_func: Callable[[Any, Any], Any]) -> Transformation:
    """`Dataset.scan`, as a function for `apply`."""
    return lambda data: data.scan(initial_state, scan_func)


def snapshot(
    path: Any,
    compression: str | None = "AUTO",
    reader_func: None = None,
    shard_func: Callable[..., Any] | None = None,
    *,
    key: str | None = None,
) -> Transformation:
    """`Dataset.snapshot`, as a function for `apply`."""
    return lambda data: data.snapshot(path, compression, reader_func, shard_func, key=key)


def take_while(predicate: Callable[..., Any]) -> Transformation:
    """`Dataset.take_while`, as a function for `apply`."""
    return lambda data: data.take_while(predicate)


def unbatch() -> Transformation:
    """`Dataset.unbatch`, as a function for `apply`."""
    return lambda data: data.unbatch()


def unique() -> Transformation:
    """`Dataset.unique`, as a function for `apply`."""
    return lambda data: data.unique()


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: int,
    num_parallel_batches: int | None = None,
    drop_remainder: bool = False,
    num_parallel_calls: int | None = None,
) -> Transformation:
    """`Dataset.map` and then `Dataset.batch`, as a function for `apply`."""
    batches = num_parallel_batches
    calls = num_parallel_calls or (batches * batch_size if batches and batches > 0 else batches)
    return lambda data: data.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(
    buffer_size: int, count: int | None = None, seed: int | None = None
) -> Transformation:
    """`Dataset.shuffle` and then `Dataset.repeat`, as a function for `apply`."""
    return lambda data: data.shuffle(buffer_size, seed).repeat(count)


def parse_example_dataset(
    features: Any, num_parallel_calls: int | None = 1, deterministic: bool | None = None
) -> Transformation:
    """A map of `fl.io.parse_example` over batches of records, as a function for `apply`.

    Parsing takes threads of its own and keeps the order, so the last two arguments have no effect.
    """
    from feedline.io import parse_example

    return lambda data: data.map(functools.partial(parse_example, features=features))


class TFRecordWriter:
    """Writes a dataset of `bytes` to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: str | None = None):
        self._arguments = filename, compression_type

    @eagerly
    def write(self, dataset: Dataset) -> None:
        """Read the dataset now, and write each of its elements as a record."""
        from feedline import io

        with dataset.iterator() as records, io.TFRecordWriter(*self._arguments) as writer:
            for record in records:
                writer.write(record)


if TYPE_CHECKING:
    from feedline.readers.tables import SqlDataset
    from feedline.readers.text import CsvDataset, make_csv_dataset
    from feedline.readers.tf_record import make_batched_features_dataset
else:

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise no_attribute(__name__, name)
        return getattr(importlib.import_module("feedline"), name)  # A reader, loaded on demand.

    def __dir__() -> list[str]:
        return __all__
