"""Conversions to and from pandas, which is an optional dependency."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.base.extras import from_extra
from feedline.data import nest
from feedline.data.elements import Array, Element, to_element
from feedline.data.framework_arrays import as_numpy, framework_of


def arrays_of(frame: Any) -> dict[Any, Array] | Array:
    """A DataFrame's columns, or a Series' values. Missing values are NaN, NaT, or `""` in text."""
    with from_extra("pandas", "use DataFrames"):
        import pandas

    if isinstance(frame, pandas.Series):
        return _array_of(frame, pandas)
    if not isinstance(frame, pandas.DataFrame):
        found = type(frame).__name__
        raise InvalidTypeError(f"Expected a DataFrame or a Series, but got a {found}.")
    if repeated := list(frame.columns[frame.columns.duplicated()]):
        raise InvalidArgumentError(f"The DataFrame has several columns named {repeated[0]!r}.")
    return {name: _array_of(column, pandas) for name, column in frame.items()}


def frame_of(elements: list[Element]) -> Any:
    """A row for each element, and a column for each leaf, named by the keys that lead to it."""
    with from_extra("pandas", "use DataFrames"):
        import pandas

    if not elements:
        return pandas.DataFrame()
    structure = nest.structure_of(elements[0])
    routes, columns = structure.routes(), map(_cells, structure.columns_of(elements))
    names = [keys[0] if len(keys) == 1 else ".".join(map(str, keys or [0])) for keys in routes]
    return pandas.DataFrame(dict(zip(names, columns, strict=True)))


def _cells(leaves: Sequence[Any]) -> list[Any]:
    if any(map(framework_of, set(map(type, leaves)))):
        return [to_element(as_numpy(leaf)) for leaf in leaves]
    return list(leaves)


def _array_of(column: Any, pandas: Any) -> Array:
    if isinstance(column.dtype, pandas.CategoricalDtype):
        column = pandas.Series(np.asarray(column)).infer_objects()
    if isinstance(column.dtype, pandas.DatetimeTZDtype):
        column = column.dt.tz_convert(None)
    if pandas.api.types.infer_dtype(column, skipna=True) == "string":
        array = column.to_numpy(object, na_value="")
    elif isinstance(column.dtype, np.dtype) or not pandas.api.types.is_numeric_dtype(column):
        array = column.to_numpy()
    elif column.hasnans:
        array = column.to_numpy(np.float64, na_value=np.nan)
    else:
        array = column.to_numpy(column.dtype.numpy_dtype)
    return np.asarray(array)
