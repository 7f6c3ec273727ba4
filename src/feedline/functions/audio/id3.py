"""The ID3v2 tags that come before or between the frames of MP3 files, and before some FLAC."""

import re

_ZEROS = re.compile(rb"\0+")
_HEADER = 10
_HAS_FOOTER = 0x10
_SHIFTS = (21, 14, 7, 0)
"""A tag's size takes four bytes, with seven bits in each."""


def after_id3(contents: bytes, at: int = 0) -> int:
    """Where the tags that start at `at` end, with any zeros that pad them."""
    while contents.startswith(b"ID3", at) and at + _HEADER <= len(contents):
        flags, *digits = contents[at + 5 : at + _HEADER]
        size = sum(digit << shift for digit, shift in zip(digits, _SHIFTS, strict=True))
        at += _HEADER + size + (_HEADER if flags & _HAS_FOOTER else 0)
        if padding := _ZEROS.match(contents, at):
            at = padding.end()
    return at


def empty_id3(size: int) -> bytes:
    """A tag that holds nothing but `size` bytes of padding."""
    return b"ID3\3\0\0" + bytes(size >> shift & 0x7F for shift in _SHIFTS) + bytes(size)
