"""`Ragged`: rows of differing lengths, in one array."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import NDArray

from feedline.base.errors import InvalidArgumentError


class Ragged(NDArrayOperatorsMixin):
    """Row i is `values[row_splits[i] : row_splits[i + 1]]`. `values` may itself be `Ragged`.

    - `rows[2]`, `rows[[2, 0]]` and `rows[mask]` select rows.
    - `rows[:, :128]` slices any axis. Across rows, a ragged axis takes no single index.
    - `rows * 2`, `rows == 0` and `np.log(rows)` are elementwise. The other operand may be a number,
      an array that broadcasts, or a `Ragged` of the same lengths.

    >>> rows = Ragged([1, 2, 3], row_splits=[0, 1, 1, 3])
    >>> rows.to_list()
    [[1], [], [2, 3]]
    >>> rows.to_dense()
    array([[1, 0],
           [0, 0],
           [2, 3]])

    It takes slices on any axis. Operators and NumPy's ufuncs broadcast it with numbers, arrays,
    and another `Ragged` of the same lengths.

    >>> (rows[:, :1] * 10).to_list()
    [[10], [], [20]]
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

    def to_dense(self, default_value: Any = None, shape: Any = None) -> NDArray[Any]:
        """An array with each row padded to the longest: by 0 or empty text, unless given.

        With a `shape`, each axis is cut or padded to its size there, unless that is `None`.
        """
        if shape is not None:
            return self._to_shape(default_value, tuple(shape))
        values = self.values
        if isinstance(values, Ragged):
            values = values.to_dense(default_value)
        lengths = self.row_lengths()
        shape = (len(self), lengths.max(initial=0), *values.shape[1:])
        dense = blank_for(values, shape, default_value)
        dense[np.arange(dense.shape[1]) < lengths[:, None]] = values
        return dense

    def astype(self, dtype: Any) -> Ragged:
        """A copy whose values have another dtype."""
        return _with_values(self.values.astype(dtype), self.row_splits.copy())

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    def __bool__(self) -> bool:
        if self.dtype == bool:  # Or `if a == b` would hold for any rows at all.
            raise InvalidArgumentError(
                "A Ragged of booleans has no one truth value. Use flat_values.all() or .any()."
            )
        return bool(len(self))

    __hash__ = object.__hash__

    def __getitem__(self, key: Any) -> Any:
        """Index as in NumPy. A row, or a run of whole rows, shares its values with this.

        The first axis also takes a vector of indices or booleans. Across several rows, a ragged
        axis takes only a slice, since some rows may lack any one index.
        """
        if type(key) is not tuple:
            return self[key,] if key is None or key is ... else self._rows(key)
        if len(ellipses := [i for i, part in enumerate(key) if part is ...]) == 1:
            at, left = ellipses[0], len(self.shape) + 1 - sum(part is not None for part in key)
            key = (*key[:at], *[slice(None)] * left, *key[at + 1 :])
        if sum(part is not None for part in key) > len(self.shape) or len(ellipses) > 1:
            raise IndexError(f"Too many indices for a Ragged of shape {self.shape}.")
        if not key:
            return self
        if key[0] is None:
            inner = self[key[1:]]
            return (
                _with_values(inner, splits_of([len(inner)])) if _is_ragged(inner) else inner[None]
            )
        rows = self._rows(key[0])
        if isinstance(key[0], slice) or np.ndim(key[0]):
            return rows._within_rows(key[1:])
        return rows[key[1:]]

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        """Apply one of NumPy's elementwise functions to the values. Operators come here too."""
        if method != "__call__" or ufunc.signature or "where" in options:
            return NotImplemented
        if targets := options.pop("out", ()):
            options["out"] = tuple(map(self._aligned, targets))
        widest = max(filter(_is_ragged, (*operands, *targets)), key=lambda x: len(x.shape))
        results = ufunc(*map(widest._aligned, operands), **options)
        each = results if ufunc.nout > 1 else (results,)
        each = targets or tuple(_with_values(x, widest.row_splits.copy()) for x in each)
        return each if ufunc.nout > 1 else each[0]

    def __iter__(self) -> Iterator[Any]:
        splits = self.row_splits.tolist()
        return map(self.values.__getitem__, map(slice, splits, splits[1:]))

    def __repr__(self) -> str:
        return f"Ragged({self.values!r}, row_splits={self.row_splits!r})"

    def _rows(self, key: Any) -> Any:
        if isinstance(key, slice):
            start, stop, step = key.indices(len(self))
            if step == 1:
                splits = self.row_splits[start : max(start, stop) + 1]
                return Ragged.unchecked(self.values[splits[0] : splits[-1]], splits - splits[0])
        elif type(key) is int or not np.ndim(key):
            row = range(len(self))[operator.index(key)]
            return self.values[self.row_splits[row] : self.row_splits[row + 1]]
        elif np.ndim(key) > 1:
            raise IndexError(f"Expected a vector of indices, but got the shape {np.shape(key)}.")
        lengths = self.row_lengths()[key]
        return self._with_lengths(self.values[ranges(self.row_splits[:-1][key], lengths)], lengths)

    def _within_rows(self, key: tuple[Any, ...]) -> Ragged:
        """Index each row by `key`."""
        if not key:
            return self
        if key[0] is None:
            return self._with_lengths(self._within_rows(key[1:]), np.ones(len(self), np.int64))
        if not isinstance(key[0], slice):
            raise InvalidArgumentError(
                f"Expected a slice on a ragged axis, but got {key[0]!r:.80}, which some rows may "
                "lack. Use a slice such as [:, :1], or to_dense()."
            )
        firsts, lengths, step = _sliced(key[0], self.row_lengths().astype(np.int64))
        kept = np.repeat(self.row_splits[:-1] + firsts, lengths) + ranges(0, lengths) * step
        return self._with_lengths(self.values[kept][:, *key[1:]], lengths)

    def _with_lengths(self, values: Any, lengths: NDArray[Any]) -> Ragged:
        return Ragged.unchecked(values, splits_of(lengths).astype(self.row_splits.dtype))

    def _aligned(self, operand: Any) -> Any:
        """What stands in for an operand when this is replaced by its `values`."""
        rank = len(self.shape)
        if isinstance(operand, Ragged):
            if len(operand.shape) == rank and np.array_equal(operand.row_splits, self.row_splits):
                return operand.values
        elif np.ndim(operand) <= rank - 2:
            return operand
        elif (array := np.asarray(operand)).ndim <= rank:
            array, lengths = array[(None,) * (rank - array.ndim)], self.row_lengths()
            rows, size = array.shape[:2]
            if rows in (1, len(self)) and (size == 1 or (lengths == size).all()):
                owners = np.repeat(np.arange(len(self)), lengths)
                return array[owners % max(rows, 1), ranges(0, lengths) % max(size, 1)]
        found = f"shape {np.shape(operand)}"
        found += f" and lengths {operand.row_lengths()}" if _is_ragged(operand) else ""
        raise InvalidArgumentError(
            f"Expected an operand that broadcasts with a Ragged of shape {self.shape} and lengths "
            f"{self.row_lengths()}, but got one of {found}. One value for each row has the shape "
            f"{(len(self), *[1] * (rank - 1))}."
        )

    def _to_shape(self, default: Any, shape: tuple[int | None, ...]) -> NDArray[Any]:
        if len(shape) != len(self.shape) or any(size is not None and size < 0 for size in shape):
            raise InvalidArgumentError(
                f"Expected a size or None for each of {len(self.shape)} axes, but got {shape}."
            )
        # Open sizes are those of the whole, so they are found before anything is cut.
        sizes = (
            own if size is None else size for size, own in zip(shape, self._bounds(), strict=True)
        )
        dense = blank_for(self.flat_values, tuple(sizes), default)
        padding = dense.flat[0] if dense.size else default
        kept = self[tuple(map(slice, shape))].to_dense(padding)
        dense[tuple(map(slice, kept.shape))] = kept
        return dense

    def _bounds(self) -> tuple[int, ...]:
        """The shape of `to_dense()`."""
        inner = self.values._bounds() if _is_ragged(self.values) else self.values.shape
        return len(self), int(self.row_lengths().max(initial=0)), *inner[1:]


def _is_ragged(value: Any) -> bool:
    return isinstance(value, Ragged)


def _with_values(values: Any, row_splits: NDArray[Any]) -> Ragged:
    """As `Ragged.unchecked`, with objects in the place of NumPy's own text."""
    return Ragged.unchecked(
        values.astype(object) if values.dtype.kind in "SU" else values, row_splits
    )


def _sliced(key: slice, lengths: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], int]:
    """As `slice.indices` for rows of these lengths: each first index and count, and the step."""
    step = key.indices(0)[2]
    low, high = (0 * lengths, lengths) if step > 0 else (0 * lengths - 1, lengths - 1)

    def clipped(bound: Any, default: NDArray[Any]) -> NDArray[Any]:
        if bound is None:
            return default
        index = operator.index(bound)
        return np.asarray(np.clip(lengths + index if index < 0 else index, low, high))

    first, last = (low, high) if step > 0 else (high, low)
    start, stop = clipped(key.start, first), clipped(key.stop, last)
    return start, np.maximum(0, -((start - stop) // step)), step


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
