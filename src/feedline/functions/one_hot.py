"""`one_hot`: encodes indices as one-hot vectors."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidTypeError
from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array, object_array
from feedline.data.text import Text
from feedline.functions.operation import PerValueOperation, require_integers, traceable
from feedline.tracing.ir.program import Type


@traceable
def one_hot(
    indices: Any,
    depth: int,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Any:
    """A vector of `depth` for each index, with `on_value` at that index and `off_value` elsewhere.

    The two values are numbers, 1 and 0 by default, or strings. `dtype` defaults to their dtype
    (32-bit for Python's numbers), or else to float32. The vectors lie along `axis`, by default the
    last. An index outside the depth gives a vector of `off_value` alone.

    >>> import feedline as fl
    >>> fl.one_hot([0, 2], 3)
    array([[1., 0., 0.],
           [0., 0., 1.]], dtype=float32)
    """
    vectors = _OneHot(integer("depth", depth, 0), *_off_and_on(off_value, on_value, dtype))(indices)
    return vectors if axis in (None, -1) else np.moveaxis(vectors, -1, axis).copy()


def _off_and_on(off: Any, on: Any, dtype: Any) -> tuple[Array, Any]:
    """The two values in an array, and the dtype of the results."""
    if isinstance(off, str | bytes) or isinstance(on, str | bytes):
        for kind in (str, bytes):
            if isinstance(off, kind) and isinstance(on, kind) and dtype in (None, kind):
                return object_array([off, on]), kind
        raise InvalidTypeError(
            "Expected on_value, off_value and any dtype to be all str or all bytes, "
            f"but got {on!r}, {off!r} and {dtype}."
        )
    if dtype is None:
        given = [x for x in (on, off) if x is not None] or [1.0]
        defaults: dict[type, Any] = {float: np.float32, int: np.int32}
        dtypes = [np.dtype(defaults.get(type(x), np.asarray(x).dtype)) for x in given]
        dtype = np.result_type(*[x for x in dtypes if x.kind == "f"] or dtypes)
    values = np.array([0 if off is None else off, 1 if on is None else on], dtype)
    return values, values.dtype


@dataclass(frozen=True)
class _OneHot(PerValueOperation):
    depth: int
    values: Array
    """The off value, then the on value."""
    dtype: Any

    def value_type(self, dtype: Any) -> Type:
        require_integers("one_hot", dtype)
        return Type.of([self.depth], self.dtype)

    def of_values(self, values: Any) -> Column:
        vectors = np.full((len(values), self.depth), self.values[:1])
        if len(values):
            require_integers("one_hot", column.spec(values).dtype)
            rows = np.flatnonzero((values >= 0) & (values < self.depth))
            vectors[rows, values[rows]] = self.values[1]
        return Text.of(vectors, self.dtype) if isinstance(self.dtype, type) else vectors
