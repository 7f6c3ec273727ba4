"""Conversions between Arrow string arrays and the bytes and offsets that kernels work on."""

from typing import Any

import numpy as np
import pyarrow

from feedline.data.elements import Array
from feedline.data.text import Text


def arrow_type(dtype: type) -> Any:
    return pyarrow.large_string() if dtype is str else pyarrow.large_binary()


def from_buffers(data: Any, splits: Array, dtype: type, present: Array | None = None) -> Any:
    """An Arrow array over `data` and offsets, without a copy. Bad UTF-8 is a `ValueError`."""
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
    """A text column's strings as a flat Arrow array."""
    if column.is_arrow:
        return column.values
    try:
        return pyarrow.array(column.values, arrow_type(column.dtype))
    except UnicodeEncodeError as error:
        error.add_note(
            "The text has half of a surrogate pair. To replace it, use "
            "text.encode(errors='replace').decode() first."
        )
        raise


def owned_by_arrow(text: bytes) -> Any:
    """An Arrow input stream over a copy of `text`, preceded by an empty line.

    Arrow frees its input on its own thread, which must not need the GIL while Python is exiting.
    The empty line keeps Arrow from taking the first character for a byte-order mark.
    """
    buffer = pyarrow.allocate_buffer(len(text) + 1)
    view = memoryview(buffer).cast("B")
    view[0], view[1:] = ord("\n"), text
    return pyarrow.BufferReader(buffer)
