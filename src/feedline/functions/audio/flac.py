"""Checks a FLAC file's length against its last frame. libFLAC checks the frames' checksums.

libsndfile stops at the length in the header, even if more follows, and can't read a file whose
header leaves the length open, as an encoder does that writes to a pipe.
"""

from feedline.functions.audio.libsndfile import Stream, damaged

SIGNATURE = b"fLaC"
_STREAM_INFO = b"\0\0\x22"
"""The size of the first block of metadata, which every file has."""
_FORMAT = slice(18, 26)
"""Sample rate in 20 bits, channels less one in 3, bits a sample less one in 5, and length in 36."""
_LENGTH_MASK = (1 << 36) - 1
_FIXED, _VARIABLE = b"\xff\xf8", b"\xff\xf9"
"""The sync codes of frames that all have one size, and of frames that may differ."""
_MAX_HEADER = 16
_MAX_FALSE_SYNCS = 1000
"""Chance puts a sync code in every 64 kB, so a real file is far from this in its last frames."""


def streams(contents: bytes) -> list[Stream]:
    """The file as one stream, with its true length in its header."""
    start = _first_frame(contents)
    if contents.find(contents[:8], start) >= 0:
        raise damaged("FLAC", "a second file is appended to it")
    fields = int.from_bytes(contents[_FORMAT])
    declared, length = fields & _LENGTH_MASK, _length(contents, start)
    if declared and declared != length:
        raise damaged("FLAC", f"its header counts {declared:,} samples, and its frames {length:,}")
    if not declared:
        patched = (fields | length & _LENGTH_MASK).to_bytes(8)
        contents = contents[: _FORMAT.start] + patched + contents[_FORMAT.stop :]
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


def _length(contents: bytes, start: int) -> int:
    """The samples up to the end of the last frame.

    Coded samples may look like a header by chance, so a header counts only if the one before it
    ends where it begins.
    """
    if start == len(contents):
        return 0
    if (first := _frame(contents, start, 0)) is None:
        raise damaged("FLAC", "its first frame has a bad header")
    sync, at = contents[start : start + 2], len(contents)
    stops: dict[int, int] = {}
    """For each later header, its last sample by its first."""
    for _ in range(_MAX_FALSE_SYNCS):
        at = contents.rfind(sync, start, at)
        if samples := _frame(contents, at, len(first)):
            if samples.stop in stops:
                return stops[samples.stop]
            stops[samples.start] = samples.stop
        if at == start:
            return len(first)
    raise damaged("FLAC", "its last frames can't be found")


def _frame(contents: bytes, at: int, fixed_size: int) -> range | None:
    """The samples of the frame whose header is at `at`, or `None` if that is no valid header."""
    header = contents[at : at + _MAX_HEADER].ljust(_MAX_HEADER, b"\0")
    size_code, rate_code = divmod(header[2], 16)
    if header[:2] not in (_FIXED, _VARIABLE) or not size_code:
        return None
    # The frame's number, or that of its first sample, is coded as a character is in UTF-8.
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()
    number, end = header[4] & 0x7F >> leading_ones, 4 + max(leading_ones, 1)
    for byte in header[5:end]:
        number = number << 6 | byte & 0x3F
    if size_code in (6, 7):  # The size follows, in one byte or two.
        size = int.from_bytes(header[end : (end := end + size_code - 5)]) + 1
    else:
        size = 192 if size_code == 1 else (144 if size_code < 6 else 1) << size_code
    end += {12: 1, 13: 2, 14: 2}.get(rate_code, 0)
    if end >= _MAX_HEADER or _crc8(header[:end]) != header[end]:
        return None
    first = number * fixed_size if header.startswith(_FIXED) else number
    return range(first, first + size)


def _crc8(data: bytes) -> int:
    checksum = 0
    for byte in data:
        checksum ^= byte
        for _ in range(8):
            checksum = checksum << 1 ^ (0x107 if checksum & 0x80 else 0)
    return checksum
