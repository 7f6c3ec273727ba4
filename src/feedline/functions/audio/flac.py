"""Checks that a FLAC file's frames follow one another to its end. libFLAC checks their contents.

libsndfile gives silence for a missing frame, and stops at the length in the header even if more
follows. It can't read a file whose length was left open, by an encoder that wrote to a pipe.
"""

import functools
from collections.abc import Iterator

import numpy as np

from feedline.functions.audio.libsndfile import Stream, damaged

SIGNATURE = b"fLaC"
_STREAM_INFO = b"\0\0\x22"
"""The size of the first block of metadata, which every file has."""
_FORMAT = slice(18, 26)
"""Sample rate in 20 bits, channels less one in 3, bits a sample less one in 5, and length in 36."""
_LENGTH_MASK = (1 << 36) - 1
_FIXED, _VARIABLE = b"\xff\xf8", b"\xff\xf9"
"""The sync codes of frames that all have one size, but for the last, and of frames that differ."""
_CONSTANT_BITS = ((1, 0xFF), (2, 0x0F), (3, 0x0F))
"""Bytes of a frame's header, and their bits that all frames share: sync, rate and sample size."""
_MIN_HEADER, _MAX_HEADER = 6, 17
_RATE_BYTES = {12: 1, 13: 2, 14: 2}
"""The codes of sample rates that are written out at the end of the header."""
_CRC8 = [
    functools.reduce(lambda crc, _: crc << 1 ^ (0x107 if crc & 0x80 else 0), range(8), byte)
    for byte in range(256)
]


def streams(contents: bytes) -> list[Stream]:
    """The file as one stream, with its true length in its header."""
    start, fields = _first_frame(contents), int.from_bytes(contents[_FORMAT])
    declared = fields & _LENGTH_MASK
    length = _length(contents, start, is_open=not declared) if start < len(contents) else 0
    if not declared:
        patched = (fields | length & _LENGTH_MASK).to_bytes(8)
        contents = contents[: _FORMAT.start] + patched + contents[_FORMAT.stop :]
    elif declared != length:
        raise damaged("FLAC", f"its header counts {declared:,} samples, and its frames {length:,}")
    return [Stream(contents, length)]


def _first_frame(contents: bytes) -> int:
    """Where the blocks of metadata end."""
    if contents[5:8] != _STREAM_INFO:
        raise damaged("FLAC", "its header does not describe its samples")
    at, is_last = len(SIGNATURE), False
    while not is_last and at < len(contents):
        is_last = contents[at] >= 0x80
        at += 4 + int.from_bytes(contents[at + 1 : at + 4])
    if at > len(contents) or not is_last:
        raise damaged("FLAC", "it ends before its samples start")
    return at


def _length(contents: bytes, start: int, *, is_open: bool) -> int:
    """The samples in the frames that follow one another from the first.

    Coded samples may look like a header by chance. So one that is out of turn only counts as damage
    if no later one is in turn, and if nothing else would show that damage.
    """
    first = contents.startswith((_FIXED, _VARIABLE), start) and _header(contents, start)
    if not first or first[0]:
        raise damaged("FLAC", "its first frame is missing")
    is_fixed = contents.startswith(_FIXED, start)
    expected, length, is_broken = 0, 0, False
    for number, size in _headers(contents, start):
        if number == expected:
            length = number * (first[1] if is_fixed else 1) + size
            expected, is_broken = number + (1 if is_fixed else size), False
        elif number == 0 or (is_open and number > expected):
            is_broken = True
    if is_broken:
        raise damaged("FLAC", "a frame is missing, or another file is appended to it")
    return length


def _headers(contents: bytes, start: int) -> Iterator[tuple[int, int]]:
    """All that look like headers of the kind at `start`. NumPy searches without the GIL."""
    data = np.frombuffer(contents, np.uint8, offset=start)
    places = np.flatnonzero(data[:-_MIN_HEADER] == 0xFF)
    for index, bits in _CONSTANT_BITS:
        places = places[(data[places + index] ^ data[index]) & bits == 0]
    return filter(None, (_header(contents, start + at) for at in places.tolist()))


def _header(contents: bytes, at: int) -> tuple[int, int] | None:
    """The number and the size of the frame whose sync code is at `at`, if its header is valid.

    Where frames differ in size, the number is that of the first sample.
    """
    header = contents[at : at + _MAX_HEADER]
    if len(header) <= _MIN_HEADER or not (size_code := header[2] >> 4):
        return None
    number, end = header[4], 5
    if number >= 0x80:  # It is coded as a character is in UTF-8.
        leading_ones = 8 - (number ^ 0xFF).bit_length()
        number, end = number & 0x7F >> leading_ones, 4 + leading_ones
        for byte in header[5:end]:
            number = number << 6 | byte & 0x3F
    if size_code in (6, 7):  # The size follows, in one byte or two.
        size = int.from_bytes(header[end : (end := end + size_code - 5)]) + 1
    else:
        size = 192 if size_code == 1 else (144 if size_code < 6 else 1) << size_code
    checksum = 0
    for byte in header[: end + _RATE_BYTES.get(header[2] & 0x0F, 0) + 1]:
        checksum = _CRC8[checksum ^ byte]
    return None if checksum else (number, size)
