"""Decoding with libsndfile, through soundfile.

libsndfile trusts a file's header, and gives what it can of a damaged file without an error. So each
format's module checks a file first, and hands over streams whose length it can vouch for.
"""

import os
import tempfile
from typing import IO, Any, NamedTuple

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.data.elements import Array
from feedline.kernels.forks import fork_safe_lock

_OPENING = fork_safe_lock()
"""soundfile holds a lock of its own while it opens a file, which a fork must not inherit."""


class Stream(NamedTuple):
    """Bytes that libsndfile decodes in one go. A file has several if it was joined from parts."""

    contents: bytes
    length: int | None = None
    """The samples in each channel, where libsndfile would only guess them."""


def damaged(form: str, reason: str) -> DataLossError:
    return DataLossError(f"The {form} file is damaged: {reason}.")


def require_room(samples: int, max_samples: int) -> None:
    if samples > max_samples:
        raise InvalidArgumentError(
            "The sound has more samples than max_samples allows. If it is meant to be that long, "
            "pass a larger max_samples."
        )


def read(form: str, streams: list[Stream], max_samples: int) -> tuple[Array, int]:
    """A file's streams in turn, as float32 samples by channels, and their sample rate."""
    parts, kinds = [], set()
    for stream in streams:
        audio, rate = _read_one(form, stream, max_samples)
        max_samples -= audio.size
        parts.append(audio)
        kinds.add((rate, audio.shape[1]))
    if len(kinds) > 1:
        raise InvalidArgumentError(
            f"The {form} file is joined from parts that differ in sample rate or channels: "
            f"{sorted(kinds)}. Convert it, or keep the parts as files of their own."
        )
    return np.concatenate(parts) if parts[1:] else audio, rate


def _read_one(form: str, stream: Stream, max_samples: int) -> tuple[Array, int]:
    with from_extra("audio", f"decode this {form} file"):
        import soundfile

    try:
        with _open(soundfile, stream.contents) as file:
            length = file.frames if stream.length is None else stream.length
            require_room(length * file.channels, max_samples)
            audio = np.empty((length, file.channels), np.float32)
            if length:  # Reading ends with a seek, which fails in a FLAC that has no frames.
                audio = file.read(out=audio)
    except soundfile.LibsndfileError as error:
        raise damaged(form, error.error_string.removeprefix("Error : ").rstrip(".")) from None
    if len(audio) < length:
        raise damaged(form, f"only {len(audio):,} of its {length:,} samples can be decoded")
    return audio, file.samplerate


def _open(soundfile: Any, contents: bytes) -> Any:
    """Open through a descriptor. A `BytesIO` would take the GIL hundreds of times for a clip."""
    with _nameless_file() as file:
        file.write(contents)
        file.seek(0)
        with _OPENING:  # libsndfile closes the duplicate, even if opening fails.
            return soundfile.SoundFile(os.dup(file.fileno()))


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("feedline"), "wb")
    return tempfile.TemporaryFile()
