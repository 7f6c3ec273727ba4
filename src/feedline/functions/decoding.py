"""`read_file` and `decode_raw`: reading a file's bytes, and reinterpreting bytes as numbers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.arrow_strings import to_arrow
from feedline.data.elements import object_array, standard_dtype
from feedline.data.ragged import ranges
from feedline.data.spec import TensorSpec
from feedline.data.text import Text, to_buffers
from feedline.files.locations import File
from feedline.files.whole_files import read_whole
from feedline.functions.operation import ColumnOperation, require_text, traceable
from feedline.tracing.ir.builder import refuse, tracing
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import is_traced


@traceable
def decode_raw(
    input_bytes: Any,
    out_type: Any,
    little_endian: bool = True,
    fixed_length: int | None = None,
    name: str | None = None,
) -> Any:
    r"""The numbers of the dtype `out_type` that some bytes hold, on a new last axis.

    `fixed_length` first cuts the bytes to that many, or pads them with zeros. Without it, the
    strings of an array have to be of one length.

    >>> import feedline as fl
    >>> fl.io.decode_raw(b"\x01\x00\x02\x00", np.uint16)
    array([1, 2], dtype=uint16)
    """
    dtype = np.dtype(out_type)
    if dtype.kind not in "biufc":
        raise InvalidTypeError(f"out_type must be a type of numbers, not {dtype}.")
    length = None if fixed_length is None else integer("fixed_length", fixed_length, 1)
    return _DecodeRaw(dtype.newbyteorder("<" if little_endian else ">"), length)(input_bytes)


@traceable
def read_file(filename: Any, name: str | None = None) -> bytes:
    """All the bytes at a path or URL. In a pipeline, files may be read ahead of their turn."""
    if tracing() and not is_traced(filename):
        refuse("it reads the same file for every element")
    contents: bytes = _ReadFile()(filename) if is_traced(filename) else File.of(filename).read()
    return contents


@dataclass(frozen=True)
class _ReadFile(ColumnOperation):
    row_bytes = 1 << 17  # A typical file.

    def types(self, *specs: TensorSpec) -> Any:
        return Type.of(require_text("read_file", specs[0], 0), bytes)

    def columns(self, *leaves: Any) -> Any:
        return Text(object_array(read_whole(leaves[0].objects().tolist())), bytes)


@dataclass(frozen=True, eq=False)
class _DecodeRaw(ColumnOperation):
    dtype: np.dtype[Any]
    length: int | None

    def types(self, *specs: TensorSpec) -> Any:
        size = None if self.length is None else self._count(self.length)
        return Type.of((*require_text("decode_raw", specs[0]), size), standard_dtype(self.dtype))

    def columns(self, *leaves: Any) -> Any:
        require_text("decode_raw", column.spec(leaves[0]))
        data, splits = to_buffers(to_arrow(leaves[0]))
        lengths = np.diff(splits)
        length = self.length or int(lengths.max(initial=0))
        if (lengths == length).all():
            raw = data[splits[0] : splits[-1]]
        elif self.length is None:
            raise InvalidArgumentError(
                f"Expected strings of one length, but got {lengths.min()} and {length} bytes. "
                "Pass fixed_length."
            )
        else:
            kept, raw = np.minimum(lengths, length), np.zeros(len(lengths) * length, np.uint8)
            raw[ranges(np.arange(len(kept)) * length, kept)] = data[ranges(splits[:-1], kept)]
        shape = (*leaves[0].shape, self._count(length))
        numbers = raw != 0 if self.dtype.kind == "b" else raw.view(self.dtype)
        return numbers.astype(standard_dtype(self.dtype)).reshape(shape)

    def _count(self, length: int) -> int:
        if length % self.dtype.itemsize:
            raise InvalidArgumentError(
                f"{length} bytes are no whole number of {standard_dtype(self.dtype)} values."
            )
        return length // self.dtype.itemsize
