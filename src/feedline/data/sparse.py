"""`Sparse`: a sparse array in coordinate (COO) format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from feedline.data.ragged import blank_for


class Sparse:
    """`values[i]` is at `indices[i]` in an array of `dense_shape`. They are in row-major order.

    `from_tensor_slices` and `unbatch` slice it along its first axis. `batch` and `sliding_window`
    stack it.

    >>> Sparse(indices=[[0, 1]], values=[7], dense_shape=[2, 2]).to_dense()
    array([[0, 7],
           [0, 0]])
    """

    __slots__ = ("dense_shape", "indices", "values")

    def __init__(self, indices: Any, values: Any, dense_shape: Any):
        self.values: NDArray[Any] = np.asarray(values)
        self.dense_shape: NDArray[np.int64] = np.asarray(dense_shape, np.int64)
        shape = len(self.values), len(self.dense_shape)
        self.indices: NDArray[np.int64] = np.asarray(indices, np.int64).reshape(shape)

    @property
    def shape(self) -> tuple[int, ...]:
        """`dense_shape` as a tuple."""
        return tuple(self.dense_shape.tolist())

    @property
    def dtype(self) -> np.dtype[Any]:
        """The dtype of its values."""
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """The bytes that its indices and values take."""
        return self.indices.nbytes + self.values.nbytes

    def to_dense(self, default_value: Any = None) -> NDArray[Any]:
        """The dense array. Missing entries are `default_value`, or else 0 or empty text."""
        dense = blank_for(self.values, self.shape, default_value)
        dense[tuple(self.indices.T)] = self.values
        return dense

    def __repr__(self) -> str:
        return f"Sparse({self.indices!r}, {self.values!r}, dense_shape={self.dense_shape!r})"
