"""Input functions: a table's batches as `(features, response)`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.dataframes import arrays_of
from feedline.data.elements import Array
from feedline.data.spec import INFINITE_CARDINALITY, Spec, TensorSpec
from feedline.dataset import Dataset
from feedline.engine.handle import node_of
from feedline.engine.mode import eagerly

_Selector = Callable[[Any], Any]
_RESPONSE = "(response)"
"""The column name for a response that was given separately from the features."""


@dataclass(frozen=True)
class Excluded:
    names: tuple[str, ...]


def exclude(*names: str) -> Excluded:
    """For `input_fn`'s `features`: every column but these and the response."""
    return Excluded(names)


@dataclass(frozen=True)
class InputFunction:
    """What `input_fn` and `numpy_input_fn` return. Call it for the dataset."""

    dataset: Dataset
    features: list[Any]
    """The names of the features, in the order that they are stacked."""
    classes: list[Any] | None
    """What each class id stands for, if the response was made into ids."""

    def __call__(self) -> Dataset:
        return self.dataset


def input_fn(
    dataset: Dataset,
    features: Sequence[str] | Excluded | None = None,
    response: str | None = None,
    stack: bool = False,
    dtype: Any = np.float32,
    classes: Iterable[Any] | None = None,
    batch_size: int | None = None,
) -> InputFunction:
    """A function that returns a dataset of `(features, response)`, or of features alone.

    Args:
        dataset: Batches of dicts, or of `(dict, response)`. Single rows, if `batch_size` is given.
        features: Names, `exclude(*names)`, or `None` for all but the response.
        response: The name of the column to predict.
        stack: Whether features are one `(batch, n)` array. Otherwise they are a dict.
        dtype: The dtype of numeric features, and of a float response.
        classes: The response's values, in the order of their ids. For text they are otherwise
            found by a pass, and sorted. Give a test set the training function's `classes`.
        batch_size: The size of the batches to make, if the dataset has single rows.

    >>> rows = Dataset.from_tensor_slices({"a": [1, 2], "b": [3, 4], "kind": ["dog", "cat"]})
    >>> function = input_fn(rows, response="kind", stack=True, batch_size=2)
    >>> function.classes, *function().get_single_element()
    (['cat', 'dog'], array([[1., 3.],
           [2., 4.]], dtype=float32), array([1, 0]))
    """
    node_of("input_fn", dataset)
    dataset = dataset if batch_size is None else dataset.batch(batch_size)
    dtype, columns = np.dtype(dtype), dataset.element_spec
    if type(columns) is tuple and len(columns) == 2 and isinstance(columns[0], Mapping):
        dataset = dataset.map(_with_response)
        columns, response = _with_response(*columns), response or _RESPONSE
    _require_table(columns)

    names = _feature_names(columns, features, response)
    select, spec = (_stacker if stack else _picker)({n: columns[n] for n in names}, dtype)
    if response is None:
        return InputFunction(dataset.map(select, output_signature=spec), names, None)

    found = columns[_checked_name(columns, response)]
    if classes is None and not found.is_text:
        kinds = {"f": dtype if dtype.kind == "f" else found.dtype, "i": np.int64, "u": np.int64}
        target = TensorSpec(found.shape, kinds.get(found.dtype.kind, found.dtype))
        pairs = dataset.map(_pairing(select, response), output_signature=(spec, target))
        return InputFunction(pairs, names, None)

    ids = _ClassIds(_found_classes(dataset, response) if classes is None else classes)
    pairs = dataset.map(_pairing(select, response), output_signature=(spec, found))
    pairs = pairs.map(ids.encode, output_signature=(spec, TensorSpec(found.shape, np.int64)))
    return InputFunction(pairs, names, ids.classes)


def numpy_input_fn(
    x: Any,
    y: Any = None,
    batch_size: int = 128,
    num_epochs: int | None = 1,
    shuffle: bool = False,
    stack: bool = False,
    dtype: Any = np.float32,
    classes: Iterable[Any] | None = None,
) -> InputFunction:
    """As `input_fn`, from a DataFrame, a dict of arrays, or one array, which is named "x".

    `y` is an array, or the name of one of the columns. `num_epochs=None` repeats for ever.
    """
    table: Any = arrays_of(x) if hasattr(x, "iloc") else x
    table = dict(table) if isinstance(table, Mapping) else {"x": table}
    response = y if y is None or isinstance(y, str) else _RESPONSE
    if response == _RESPONSE:
        table[response] = arrays_of(y) if hasattr(y, "iloc") else y
    rows = Dataset.from_tensor_slices(table)
    if classes is None and response and rows.element_spec[_checked_name(table, response)].is_text:
        classes = _found_classes(rows.batch(4096), response)
    batches = (rows.shuffle() if shuffle else rows).batch(batch_size).repeat(num_epochs)
    return input_fn(batches, None, response, stack, dtype, classes)


class _ClassIds:
    def __init__(self, classes: Iterable[Any]):
        self.classes = [x.item() if isinstance(x, np.generic) else x for x in classes]
        self._ids = {value: index for index, value in enumerate(self.classes)}
        if len(self._ids) < len(self.classes):
            raise InvalidArgumentError(f"Expected each class once, but got {self.classes}.")

    def encode(self, features: Any, response: Array) -> tuple[Any, Array]:
        try:
            ids = np.fromiter(map(self._ids.__getitem__, response.ravel().tolist()), np.int64)
        except KeyError as error:
            raise InvalidArgumentError(
                f"Expected one of the classes {self.classes!r:.200}, but got {error.args[0]!r}."
            ) from None
        return features, ids.reshape(response.shape)


def _with_response(features: Mapping[Any, Any], response: Any) -> dict[Any, Any]:
    return {**features, _RESPONSE: response}


def _pairing(select: _Selector, response: str) -> Callable[[Any], Any]:
    def features_and_response(row: Any) -> Any:
        return select(row), row[response]

    return features_and_response


def _require_table(columns: Any) -> None:
    is_dict = isinstance(columns, Mapping)
    if not (is_dict and all(isinstance(column, TensorSpec) for column in columns.values())):
        raise InvalidTypeError(f"Expected elements that are dicts of columns, but got {columns}.")
    if any(column.shape == () for column in columns.values()):
        raise InvalidArgumentError("Expected batches, but got single rows. Pass batch_size.")


def _checked_name(columns: Mapping[Any, Any], name: Any) -> Any:
    if name not in columns:
        raise InvalidArgumentError(f"There is no column {name!r}. The columns are {list(columns)}.")
    return name


def _feature_names(
    columns: Mapping[Any, Any], features: Sequence[str] | Excluded | None, response: str | None
) -> list[Any]:
    if features is None or isinstance(features, Excluded):
        excluded = [_checked_name(columns, name) for name in (features.names if features else ())]
        names = [name for name in columns if name not in (response, _RESPONSE, *excluded)]
    else:
        wanted = [features] if isinstance(features, str) else features
        names = [_checked_name(columns, name) for name in wanted]
    if response in names:
        raise InvalidArgumentError(f"The response, {response!r}, can't be a feature too.")
    if not names:
        raise InvalidArgumentError("Expected at least one feature, but none is left.")
    return names


def _is_number(column: TensorSpec) -> bool:
    return not column.is_text and column.dtype.kind in "biuf"


def _picker(columns: dict[Any, TensorSpec], dtype: np.dtype[Any]) -> tuple[_Selector, Spec]:
    """A function that selects the columns as a dict, and the spec of its result."""
    names = list(columns)

    def features(row: Any) -> Any:
        return {name: row[name] for name in names}

    # The signature does the casting, and refuses a value that the dtype can't hold.
    spec = {n: TensorSpec(c.shape, dtype) if _is_number(c) else c for n, c in columns.items()}
    return features, spec


def _stacker(columns: dict[Any, TensorSpec], dtype: np.dtype[Any]) -> tuple[_Selector, Spec]:
    """A function that joins the columns into one matrix, and the spec of its result."""
    shapes = {name: column.shape or () for name, column in columns.items()}
    for name, column in columns.items():
        if not _is_number(column) or len(shapes[name]) not in (1, 2):
            raise InvalidTypeError(
                f"Only numbers and vectors of them can be stacked, but {name!r} is {column}. "
                "Exclude it, or map it to numbers first."
            )
    is_vector = {name: len(shape) == 2 for name, shape in shapes.items()}

    def stacked_features(row: Any) -> Any:
        parts = [row[name] if vector else row[name][:, None] for name, vector in is_vector.items()]
        return np.concatenate(parts, axis=1)

    widths = [shape[1] if len(shape) == 2 else 1 for shape in shapes.values()]
    width = None if None in widths else sum(width or 0 for width in widths)
    return stacked_features, TensorSpec((next(iter(shapes.values()))[0], width), dtype)


def _found_classes(batches: Dataset, response: str) -> list[Any]:
    return distinct_values(batches.map(lambda row: row[response]), repr(response))


@eagerly
def distinct_values(batches: Dataset, what: str) -> list[Any]:
    """The sorted distinct values of a finite dataset. The pass does not advance its epoch."""
    if batches.cardinality() == INFINITE_CARDINALITY:
        raise InvalidArgumentError(
            f"The dataset is infinite, so give input_fn the classes of {what}."
        )
    with batches.iterator(epoch=0) as responses:
        return sorted({value for batch in responses for value in np.ravel(batch).tolist()})
