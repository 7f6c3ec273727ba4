"""Protocol Buffers' wire format. No function here reads at or past the `stop` that it is given."""

from typing import Any

from feedline.kernels.compiler import inlined, subroutine
from feedline.kernels.memory import byte_at

VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
MALFORMED = -1


def tag_of(number: int, wire_type: int) -> int:
    return number << 3 | wire_type


@inlined
def read_varint(data: Any, at: int, stop: int) -> tuple[int, int]:
    """A number, and where it ends or else `MALFORMED`."""
    value = shift = 0
    while at < stop and shift < 70:
        byte = byte_at(data, at)
        value |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            return value, at
    return 0, MALFORMED


@inlined
def read_field(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    """A field's tag or else `MALFORMED`, and where its value starts and ends."""
    if at + 1 < stop:  # Nearly every field has a tag and a length of one byte each.
        tag, length = byte_at(data, at), byte_at(data, at + 1)
        if tag & 0x87 == DELIMITED and tag >= 8 and length < 0x80 and at + 2 + length <= stop:
            return tag, at + 2, at + 2 + length
    return _read_any_field(data, at, stop)


@subroutine
def _read_any_field(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    tag, start, end = _read_token(data, at, stop)
    depth = int(tag & 7 == GROUP_START) - int(tag & 7 == GROUP_END)
    while depth > 0:
        inner, _, end = _read_token(data, end, stop)
        if inner == MALFORMED:
            break
        depth += int(inner & 7 == GROUP_START) - int(inner & 7 == GROUP_END)
    return (MALFORMED if depth else tag), start, end


@subroutine
def _read_token(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    tag, start = read_varint(data, at, stop)
    wire_type, end = tag & 7, MALFORMED
    if start == MALFORMED or not 8 <= tag < 1 << 32:
        return MALFORMED, stop, stop
    if wire_type == VARINT:
        end = read_varint(data, start, stop)[1]
    elif wire_type == DELIMITED:
        length, start = read_varint(data, start, stop)
        if start != MALFORMED and 0 <= length <= stop - start:
            end = start + length
    elif wire_type == FIXED32:
        end = start + 4
    elif wire_type == FIXED64:
        end = start + 8
    elif wire_type in (GROUP_START, GROUP_END):
        end = start
    return (tag, start, end) if 0 <= end <= stop else (MALFORMED, stop, stop)


@subroutine
def prepend_varint(data: Any, at: int, value: int) -> int:
    """Write a varint that ends at `at`, and return where it starts."""
    size = 10 if value < 0 else 1
    while size < 9 and value >> 7 * size:
        size += 1
    for index in range(size - 1):
        data[at - size + index] = (value >> 7 * index) & 0x7F | 0x80
    data[at - 1] = 1 if value < 0 else value >> 7 * (size - 1)
    return at - size


@subroutine
def prepend_header(data: Any, at: int, end: int, tag: int) -> int:
    """Write a tag and a length before the value `data[at:end]`, and return where they start."""
    return prepend_varint(data, prepend_varint(data, at, end - at), tag)
