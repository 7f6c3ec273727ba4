"""Between Arrow's arrays of strings and the two NumPy arrays that kernels work on."""

from typing import Any

import numpy as np
import pyarrow

from feedline.data.elements import Array
from feedline.data.text import Text


def arrow_type(dtype: type) -> Any:
    return pyarrow.large_string() if dtype is str else pyarrow.large_binary()


def from_buffers(data: Any, splits: Array, dtype: type, present: Array | None = None) -> Any:
    """The strings between `splits`, without a copy. `str` that is not UTF-8 is a `ValueError`."""
    nulls = None
    if present is not None and not present.all():
        nulls = pyarrow.py_buffer(np.packbits(present, bitorder="little"))
    buffers = [nulls, pyarrow.py_buffer(splits), pyarrow.py_buffer(data)]
    strings = pyarrow.Array.from_buffers(arrow_type(dtype), len(splits) - 1, buffers)
    if dtype is str and not (type(data) is bytes and data.isascii()):
        strings.validate(full=True)
    return strings


def is_utf8(strings: Any) -> bool:
    try:
        strings.cast(arrow_type(str))
    except ValueError:
        return False
    return True


def to_arrow(column: Text) -> Any:
    """All of a column's strings, in a row."""
    if column.is_arrow:
        return column.values
    return pyarrow.array(column.values, arrow_type(column.dtype))


def owned_by_arrow(text: bytes) -> Any:
    """Text for one of Arrow's readers, after an empty line.

    Arrow lets go of its input on a thread of its own, which must not need Python as that exits.
    The empty line keeps it from taking the first character for a byte-order mark.
    """
    buffer = pyarrow.allocate_buffer(len(text) + 1)
    view = memoryview(buffer).cast("B")
    view[0], view[1:] = ord("\n"), text
    return pyarrow.BufferReader(buffer)
