"""`decode`: tells a file's format, and makes a clip of it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.audio import flac, libsndfile, mp3, ogg, wav
from feedline.functions.audio.clips import CLIP_BYTES, FLOAT32
from feedline.functions.audio.id3 import after_id3
from feedline.functions.audio.resampling import resampled
from feedline.functions.operation import ColumnOperation, require_file, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven

MAX_SAMPLES = 500_000_000
_SHORTEST_HEADER = 12


@traceable
def decode(
    contents: Any,
    sample_rate: int | None = None,
    *,
    mono: bool = False,
    max_samples: int = MAX_SAMPLES,
) -> tuple[Any, Any]:
    """The bytes of a WAV, FLAC, Ogg Vorbis, Ogg Opus or MP3 file as `(audio, sample_rate)`.

    The audio is float32 with a full scale of -1 to 1. It is samples by channels, or with `mono` a
    vector of the channels' means. With a `sample_rate`, it is brought to that as by `resample`.

    A cut or damaged file is a `DataLossError`. A file of more than `max_samples` in all its
    channels together is refused unread.

    - WAV is refused if sizes or rates in its header contradict each other or the data. Other
      chunks, a wrong size for the whole file, and sizes left open by a pipe or a stopped recorder
      are accepted.
    - FLAC is refused for a missing frame, a wrong checksum, a wrong length in its header, or joined
      files. Tags and a length left open by a pipe are accepted.
    - Ogg is refused for a missing page, a wrong checksum, or a last page that is not marked as
      such. A chain of streams is decoded whole.
    - MP3 is refused if it is cut within a frame, has fewer frames than its Xing header counts, or
      has bytes that are neither frames nor ID3, APE or Lyrics3 tags. Joined files, further frames
      and a varying bit rate with no Xing header are decoded whole.

    A cut between two frames of a file that records no length can't be noticed. Other formats are an
    error, among them AAC, AIFF, SPHERE, Ogg with video, and MP3 with a free bit rate.

    Little-endian WAV files of PCM or floats need no extra, unless they are resampled.
    """
    rate = None if sample_rate is None else integer("sample_rate", sample_rate, 1)
    audio, rate = _Decode(rate, bool(mono), integer("max_samples", max_samples, 1))(contents)
    return audio, rate


@dataclass(frozen=True)
class _Decode(ColumnOperation):
    row_bytes = CLIP_BYTES

    rate: int | None
    mono: bool
    max_samples: int

    def types(self, *specs: TensorSpec) -> Any:
        require_file(specs[0])
        shape = (None,) if self.mono else (None, None)
        return Type.of(shape, FLOAT32), Type.of((), np.dtype(np.int32))

    def columns(self, *leaves: Any) -> Any:
        require_file(column.spec(leaves[0]))
        clips, rates = zip(*map(self._clip, leaves[0].objects()), strict=True)
        return Uneven.column_of(clips), np.array(rates, np.int32)

    def _clip(self, contents: bytes) -> tuple[Array, int]:
        audio, rate = _samples(contents, self.max_samples)
        if self.mono:
            audio = _mean_of_channels(audio)
        if self.rate in (None, rate):
            return audio, rate
        libsndfile.require_room(audio.size * self.rate // rate, self.max_samples)
        return resampled(audio, rate, self.rate), self.rate


def _samples(contents: bytes, max_samples: int) -> tuple[Array, int]:
    """Samples by channels, and the sample rate."""
    contents = contents[after_id3(contents) :]
    if len(contents) < _SHORTEST_HEADER:
        raise DataLossError("The sound file is damaged: it ends before its samples start.")
    if wav.is_wav(contents):
        return wav.read(contents, max_samples)
    if contents.startswith(flac.SIGNATURE):
        return libsndfile.read("FLAC", flac.streams(contents), max_samples)
    if contents.startswith(ogg.SIGNATURE):
        return libsndfile.read("Ogg", ogg.streams(contents), max_samples)
    if mp3.starts_with_frame(contents):
        return libsndfile.read("MP3", mp3.streams(contents), max_samples)
    raise InvalidArgumentError(
        f"Expected a WAV, FLAC, Ogg or MP3 file, but it starts with {contents[:12]!r}. Convert it, "
        "or decode it with another library, in a map with num_parallel_calls."
    )


def _mean_of_channels(audio: Array) -> Array:
    """Adds whole channels, since `mean` along so short an axis is 30 times slower."""
    first, *others = audio.T
    if not others:
        return first  # type: ignore[no-any-return]
    with np.errstate(over="ignore", invalid="ignore"):
        total: Array = sum(others, first)
    total /= audio.shape[1]
    return total
