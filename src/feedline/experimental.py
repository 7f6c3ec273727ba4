"""`tf.data.experimental`'s spellings. Those that transform return a function for `apply`."""

import functools
import importlib
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec

from feedline.core.arguments import AUTOTUNE
from feedline.core.mode import eagerly
from feedline.core.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Spec
from feedline.dataset import Dataset
from feedline.iteration.iterator import Iterator
from feedline.iteration.optional import Optional
from feedline.ops.group_by_reducer import Reducer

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
P = ParamSpec("P")

Counter = Dataset.counter
RandomDataset = Dataset.random
at = Dataset.__getitem__
cardinality = Dataset.cardinality
from_list = Dataset.from_sequence
get_next_as_optional = Iterator.get_next_as_optional
get_single_element = Dataset.get_single_element
load = Dataset.load
save = Dataset.save
sample_from_datasets = Dataset.sample_from_datasets


def _for_apply(method: Callable[Concatenate[Any, P], Dataset]) -> Callable[P, Transformation]:
    def transformation(*arguments: P.args, **keywords: P.kwargs) -> Transformation:
        return methodcaller(method.__name__, *arguments, **keywords)

    transformation.__doc__ = f"`Dataset.{method.__name__}`, as a function for `apply`."
    return transformation


assert_cardinality = _for_apply(Dataset.assert_cardinality)
bucket_by_sequence_length = _for_apply(Dataset.bucket_by_sequence_length)
dense_to_ragged_batch = _for_apply(Dataset.ragged_batch)
dense_to_sparse_batch = _for_apply(Dataset.sparse_batch)
enumerate_dataset = _for_apply(Dataset.enumerate)
group_by_reducer = _for_apply(Dataset.group_by_reducer)
group_by_window = _for_apply(Dataset.group_by_window)
ignore_errors = _for_apply(Dataset.ignore_errors)
rejection_resample = _for_apply(Dataset.rejection_resample)
scan = _for_apply(Dataset.scan)
snapshot = _for_apply(Dataset.snapshot)
take_while = _for_apply(Dataset.take_while)
unbatch = _for_apply(Dataset.unbatch)
unique = _for_apply(Dataset.unique)


def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def get_structure(dataset: Dataset) -> Spec:
    return dataset.element_spec


def map_and_batch(
    map_func: Callable[..., Any],
    batch_size: int,
    num_parallel_batches: int | None = None,
    drop_remainder: bool = False,
    num_parallel_calls: int | None = None,
) -> Transformation:
    calls = num_parallel_calls or (num_parallel_batches and num_parallel_batches * batch_size)
    return lambda data: data.map(map_func, calls).batch(batch_size, drop_remainder)


def shuffle_and_repeat(
    buffer_size: int, count: int | None = None, seed: int | None = None
) -> Transformation:
    return lambda data: data.shuffle(buffer_size, seed).repeat(count)


def parse_example_dataset(
    features: Any, num_parallel_calls: int | None = 1, deterministic: bool | None = None
) -> Transformation:
    from feedline.io import parse_example

    return lambda data: data.map(functools.partial(parse_example, features=features))


class TFRecordWriter:
    """Writes a dataset of `bytes` to a TFRecord file."""

    def __init__(self, filename: Any, compression_type: str | None = None):
        self._arguments = filename, compression_type

    @eagerly
    def write(self, dataset: Dataset) -> None:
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
            raise AttributeError(f"module 'feedline.experimental' has no attribute {name!r}")
        return getattr(importlib.import_module("feedline"), name)  # A reader, loaded on demand.
