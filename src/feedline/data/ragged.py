"""`Ragged`: rows of differing lengths, in one array."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedline.base.errors import InvalidArgumentError


class Ragged:
    """Row i is `values[row_splits[i] : row_splits[i + 1]]`. `values` may itself be `Ragged`.

    >>> rows = Ragged([1, 2, 3], row_splits=[0, 1, 1, 3])
    >>> rows.to_list()
    [[1], [], [2, 3]]
    >>> rows.to_dense()
    array([[1, 0],
           [0, 0],
           [2, 3]])
    """

    __slots__ = ("row_splits", "values")

    def __init__(self, values: Any, row_splits: Any):
        if not isinstance(values, Ragged | np.ndarray):
            values = np.array(values, object if np.array(values).dtype.kind in "SU" else None)
        self.values: Any = values
        self.row_splits: NDArray[Any] = np.asarray(row_splits)
        splits = self.row_splits
        if not (
            splits.dtype.kind == "i"
            and splits.ndim == 1
            and (*splits[:1], *splits[-1:]) == (0, *values.shape[:1])
            and (splits[1:] >= splits[:-1]).all()
        ):
            raise InvalidArgumentError(
                f"Expected row_splits to be integers that rise from 0 to the number of values, "
                f"but got {splits!r} for values of shape {values.shape}."
            )

    @classmethod
    def unchecked(cls, values: Any, row_splits: NDArray[Any]) -> Self:
        """As the constructor, with no check or conversion, for arrays that are known to agree."""
        ragged = cls.__new__(cls)
        ragged.values, ragged.row_splits = values, row_splits
        return ragged

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The sizes of its axes, with `None` for each that is ragged."""
        return (len(self), None, *self.values.shape[1:])

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of its values. Text is `object`."""
        return self.flat_values.dtype

    @property
    def ragged_rank(self) -> int:
        """How many axes are ragged."""
        return 1 + self.values.ragged_rank if isinstance(self.values, Ragged) else 1

    @property
    def flat_values(self) -> NDArray[Any]:
        """The array beneath all the ragged axes."""
        return self.values.flat_values if isinstance(self.values, Ragged) else self.values

    @property
    def nbytes(self) -> int:
        """The bytes that its arrays take."""
        return int(self.values.nbytes + self.row_splits.nbytes)

    def row_lengths(self) -> NDArray[Any]:
        """The length of each row."""
        return np.diff(self.row_splits)

    def to_list(self) -> list[Any]:
        """The rows as nested lists of Python's values."""
        items = self.values.to_list() if isinstance(self.values, Ragged) else self.values.tolist()
        return [items[start:stop] for start, stop in itertools.pairwise(self.row_splits.tolist())]

    def to_dense(self, default_value: Any = None) -> NDArray[Any]:
        """An array with each row padded to the longest: by 0 or empty text, unless given."""
        values = self.values
        if isinstance(values, Ragged):
            values = values.to_dense(default_value)
        lengths = self.row_lengths()
        shape = (len(self), lengths.max(initial=0), *values.shape[1:])
        dense = blank_for(values, shape, default_value)
        dense[np.arange(dense.shape[1]) < lengths[:, None]] = values
        return dense

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __getitem__(self, key: int | slice) -> Any:
        """A row, or a run of rows. Either shares its values with this."""
        if not isinstance(key, slice):
            row = range(len(self))[operator.index(key)]
            return self.values[self.row_splits[row] : self.row_splits[row + 1]]
        start, stop, step = key.indices(len(self))
        if step != 1:
            raise InvalidArgumentError(f"A Ragged is sliced with a step of 1, not {step}.")
        splits = self.row_splits[start : max(start, stop) + 1]
        return Ragged.unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])

    def __iter__(self) -> Iterator[Any]:
        splits = self.row_splits.tolist()
        return map(self.values.__getitem__, map(slice, splits, splits[1:]))

    def __repr__(self) -> str:
        return f"Ragged({self.values!r}, row_splits={self.row_splits!r})"


def blank_for(values: NDArray[Any], shape: tuple[int, ...], default: Any) -> NDArray[Any]:
    """An array to scatter `values` into, filled with `default` or else with 0 or empty text."""
    # NumPy's own text has a fixed width, which would cut a longer default short.
    dtype = np.dtype(object) if values.dtype.kind in "SU" else values.dtype
    if default is None and dtype.kind == "O":
        default = b"" if isinstance(next(values.flat, ""), bytes) else ""
    if default is not None and dtype.kind in "biu" and dtype.type(default) != default:
        raise InvalidArgumentError(f"Expected a default that fits {dtype}, but got {default!r}.")
    blank = np.zeros(shape, dtype)
    if default is not None:
        blank.fill(default)
    return blank


def splits_of(lengths: Any) -> NDArray[Any]:
    """The offsets of consecutive runs of these lengths: each start, then the last end."""
    splits = np.zeros(len(lengths) + 1, np.int64)
    splits[1:] = lengths
    np.add.accumulate(splits, out=splits)
    return splits


def ranges(starts: Any, lengths: NDArray[Any]) -> NDArray[Any]:
    """The concatenation of `range(start, start + length)` for each pair."""
    splits = splits_of(lengths)
    indices: NDArray[Any] = np.repeat(starts - splits[:-1], lengths)
    indices += np.arange(splits[-1])
    return indices
