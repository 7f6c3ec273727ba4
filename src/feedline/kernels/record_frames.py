"""TFRecord's framing.

A frame is a length of 8 bytes, that length's checksum, the payload, and the payload's checksum.
Numbers are little-endian, and a checksum is CRC-32C, rotated and offset, in 4 bytes.
"""

from typing import Any

from feedline.kernels.compiler import kernel, subroutine
from feedline.kernels.crc32c import crc32c
from feedline.kernels.memory import copy, number_at

HEADER = 12
OVERHEAD = 16


@subroutine
def _checksum(data: Any, start: int, stop: int) -> int:
    crc = crc32c(data, start, stop)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@subroutine
def _write_number(data: Any, at: int, size: int, number: int) -> int:
    for index in range(size):
        data[at + index] = (number >> 8 * index) & 0xFF
    return at + size


@subroutine
def _has_header(data: Any, at: int) -> bool:
    return at + HEADER <= len(data) and number_at(data, at + 8, 4) == _checksum(data, at, at + 8)


@kernel("const uint8[1d], int64")
def has_header(data: Any, at: int) -> bool:
    """Whether a length and its checksum start here."""
    return _has_header(data, at)


@kernel("const uint8[1d], int64")
def skip_frames(data: Any, stop: int) -> int:
    """Follow the lengths to the first place at or after `stop`, or else without a valid header."""
    at = 0
    while at < stop and _has_header(data, at):
        length = number_at(data, at, 8)
        if not 0 <= length < 1 << 62:
            break
        at += OVERHEAD + length
    return at


@kernel("const uint8[1d], int64, uint8[1d], int64[1d], bool[1d]")
def unframe(data: Any, limit: int, payloads: Any, splits: Any, intact: Any) -> int:
    """Unpack frames until one is incomplete, too long or has a bad header. Return their count.

    `payloads` must be as long as `data`. `splits` and `intact` need room for the most frames.
    """
    count = at = splits[0] = 0
    while _has_header(data, at):
        length = number_at(data, at, 8)
        if not 0 <= length <= min(limit, len(data) - at - OVERHEAD):
            break
        start, stop = at + HEADER, at + HEADER + length
        intact[count] = number_at(data, stop, 4) == _checksum(data, start, stop)
        splits[count + 1] = copy(data, start, stop, payloads, splits[count])
        count, at = count + 1, stop + 4
    return count


@kernel("const uint8[1d], const int64[1d], uint8[1d]")
def frame(payloads: Any, splits: Any, data: Any) -> None:
    """Write a frame for each payload into `data`, which has `OVERHEAD` more bytes per payload."""
    at = 0
    for index in range(len(splits) - 1):
        start, stop = splits[index], splits[index + 1]
        at = _write_number(data, at, 8, stop - start)
        at = _write_number(data, at, 4, _checksum(data, at - 8, at))
        at = copy(payloads, start, stop, data, at)
        at = _write_number(data, at, 4, _checksum(data, at - (stop - start), at))
