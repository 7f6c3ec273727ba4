"""`tf.data.experimental`'s spellings. Those that transform return a function for `apply`."""

from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any

from feedline.core.arguments import AUTOTUNE
from feedline.core.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from feedline.dataset import Dataset

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Counter",
    "assert_cardinality",
    "cardinality",
    "choose_from_datasets",
    "enumerate_dataset",
    "get_single_element",
    "ignore_errors",
    "sample_from_datasets",
    "scan",
    "take_while",
    "unbatch",
    "unique",
]

Transformation = Callable[[Dataset], Dataset]

Counter = Dataset.counter
cardinality = Dataset.cardinality
get_single_element = Dataset.get_single_element
sample_from_datasets = Dataset.sample_from_datasets


def assert_cardinality(expected_cardinality: int) -> Transformation:
    return methodcaller("assert_cardinality", expected_cardinality)


def choose_from_datasets(
    datasets: Sequence[Dataset], choice_dataset: Dataset, stop_on_empty_dataset: bool = False
) -> Dataset:
    return Dataset.choose_from_datasets(datasets, choice_dataset, stop_on_empty_dataset)


def enumerate_dataset(start: int = 0) -> Transformation:
    return methodcaller("enumerate", start)


def ignore_errors(log_warning: bool = False) -> Transformation:
    return methodcaller("ignore_errors", log_warning)


def scan(initial_state: Any, scan_func: Callable[[Any, Any], Any]) -> Transformation:
    return methodcaller("scan", initial_state, scan_func)


def take_while(predicate: Callable[..., Any]) -> Transformation:
    return methodcaller("take_while", predicate)


def unbatch() -> Transformation:
    return methodcaller("unbatch")


def unique() -> Transformation:
    return methodcaller("unique")
