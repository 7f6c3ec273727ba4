"""Counts the frames of an MP3 file, and parts files that were joined.

libsndfile passes over what is no frame. It stops at the count in the Xing header, a silent first
frame that most encoders write. Without one it guesses the length from the size of the first frame,
and so may drop most of a file whose bit rate varies.
"""

import re
from typing import NamedTuple

from feedline.functions.audio.id3 import after_id3, empty_id3
from feedline.functions.audio.libsndfile import Stream, damaged

_MPEG_1, _MPEG_2, _MPEG_2_5 = 3, 2, 0
_SAMPLE_RATES = {
    _MPEG_1: (44100, 48000, 32000),
    _MPEG_2: (22050, 24000, 16000),
    _MPEG_2_5: (11025, 12000, 8000),
}
_KILOBITS_1 = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_KILOBITS_2 = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_LAYER_3 = 1
_MONO = 3
_OTHER_TAG = re.compile(
    rb"TAG\+.{223}(?=TAG)|TAG.{0,125}|LYRICSBEGIN.*?LYRICS(?:END|200)|APETAGEX.{4}(.{4}).{16}",
    re.DOTALL,
)
"""ID3v1 and its extension, Lyrics3, and the header of an APE tag with the size of the rest."""


class _Frame(NamedTuple):
    size: int
    samples: int
    rate: int


def _frames_by_header() -> dict[bytes, _Frame]:
    """Every valid start of a frame: its first three bytes."""
    frames = {}
    for version, rates in _SAMPLE_RATES.items():
        samples, bit_rates = (1152, _KILOBITS_1) if version == _MPEG_1 else (576, _KILOBITS_2)
        for rate_code, rate in enumerate(rates):
            for bit_rate_code, kilobits in enumerate(bit_rates, 1):
                for padding in (0, 1):
                    frame = _Frame(samples * kilobits * 125 // rate + padding, samples, rate)
                    code = 0xFFE000 | version << 11 | _LAYER_3 << 9
                    code |= bit_rate_code << 4 | rate_code << 2 | padding << 1
                    for flags in (0, 1, 0x100, 0x101):  # A private bit, and whether it has a CRC.
                        frames[(code | flags).to_bytes(3)] = frame
    return frames


_FRAMES = _frames_by_header()


def starts_with_frame(contents: bytes) -> bool:
    return contents[:3] in _FRAMES


def streams(contents: bytes) -> list[Stream]:
    found: list[Stream] = []
    at = 0
    while at < len(contents):
        if contents[at : at + 3] not in _FRAMES:
            # Zeros may stand for frames that were never written, unless all have been counted.
            if found and found[-1].length is None and not contents[at:].strip(b"\0"):
                break
            raise damaged("MP3", f"it has neither a frame nor a tag after {at:,} bytes of sound")
        stream, at = _stream(contents, at)
        found.append(stream)
        at = _after_tags(contents, at)
    return found


def _stream(contents: bytes, at: int) -> tuple[Stream, int]:
    """The run of frames that starts at `at`, and where it ends."""
    first, declared = _FRAMES[contents[at : at + 3]], _xing_count(contents, at)
    header, count = at, 0
    start = at = at if declared is None else at + first.size
    while (frame := _FRAMES.get(contents[at : at + 3])) and frame.rate == first.rate:
        if count >= (declared or 0) and _xing_count(contents, at) is not None:
            break
        at, count = at + frame.size, count + 1
    if at > len(contents):
        raise damaged("MP3", "it ends within a frame")
    if count < (declared or 0):
        raise damaged("MP3", f"its header counts {declared:,} frames, and {count:,} follow it")
    if not count:
        raise damaged("MP3", "it ends before its samples start")
    if count == declared:  # libsndfile then also trims the silence that the encoder added.
        return Stream(contents[header:at]), at
    # A tag makes the file so large that libsndfile's guess can't fall short.
    guess_needs = (count + 1) * _FRAMES[contents[start : start + 3]].size
    padding = empty_id3(max(0, guess_needs - (at - start)))
    return Stream(contents[start:at] + padding, count * first.samples), at


def _xing_count(contents: bytes, at: int) -> int | None:
    """The frames that a Xing header at `at` counts, 0 if it does not, or `None` if it is none."""
    header = int.from_bytes(contents[at : at + 4])
    is_mono = header >> 6 & 3 == _MONO
    side_information = (17 if is_mono else 32) if header >> 19 & 3 == _MPEG_1 else 17 - 8 * is_mono
    after_crc, at = at + 6, at + 4 + side_information
    if contents[at : at + 4] not in (b"Xing", b"Info") or any(contents[after_crc:at]):
        return None
    has_count = int.from_bytes(contents[at + 4 : at + 8]) & 1
    return int.from_bytes(contents[at + 8 : at + 12]) if has_count else 0


def _after_tags(contents: bytes, at: int) -> int:
    while tag := _OTHER_TAG.match(contents, at := after_id3(contents, at)):
        at = tag.end() + int.from_bytes(tag[1] or b"", "little")
    return at
