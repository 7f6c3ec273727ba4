"""Decoding images and sound."""

from __future__ import annotations

import io
import itertools
import wave
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.core import column
from feedline.core.arguments import integer, one_of
from feedline.core.elements import Array
from feedline.core.errors import DataLossError, InvalidArgumentError, InvalidTypeError
from feedline.core.spec import TensorSpec, dtype_name
from feedline.core.text import Text, to_buffers
from feedline.functions.operation import Operation, traceable
from feedline.functions.pictures import Pictures, Settings, picture_of
from feedline.tracing.ir import Type
from feedline.tracing.uneven import Uneven

MAX_PIXELS = 100_000_000
_TYPICAL_CLIP_BYTES = 1 << 16


@traceable
def decode_jpeg(
    contents: Any,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1,
    dct_method: str = "",
    name: str | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
) -> Any:
    """The bytes of a JPEG as a uint8 image of height by width by channels. Other formats work too.

    `channels` is 1 for grey, 3 for colour, or 0 for what the file has. `ratio` shrinks a JPEG by 2,
    4 or 8 as it is decoded. `dct_method="INTEGER_ACCURATE"` is more exact than the default, and
    `fancy_upscaling=False` is coarser in its colours.

    A file that is cut short is a `DataLossError`. With `try_recover_truncated` it gives what there
    is, whatever `acceptable_fraction` says. An image of more than `max_pixels` is refused unread.
    """
    methods = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
    settings = Settings(
        *_basics(channels, np.uint8, max_pixels),
        ratio=one_of("ratio", ratio, (1, 2, 4, 8)),
        fast_transform=one_of("dct_method", dct_method, methods) != methods[-1],
        smooth_colours=bool(fancy_upscaling),
        recovers=bool(try_recover_truncated),
    )
    return _DecodeImage(settings)(contents)


@traceable
def decode_png(
    contents: Any,
    channels: int = 0,
    dtype: Any = np.uint8,
    name: str | None = None,
    *,
    max_pixels: int = MAX_PIXELS,
) -> Any:
    """The bytes of a PNG as an image of height by width by channels. Other formats work too.

    `channels` is 1 for grey, 3 for colour, one more for either with alpha, or 0 for what the file
    has. `dtype` is uint8 or uint16. An image of more than `max_pixels` is refused unread.
    """
    return _DecodeImage(Settings(*_basics(channels, dtype, max_pixels)))(contents)


@traceable
def decode_image(
    contents: Any,
    channels: int | None = None,
    dtype: Any = np.uint8,
    name: str | None = None,
    expand_animations: bool = True,
    *,
    max_pixels: int = MAX_PIXELS,
) -> Any:
    """The bytes of a JPEG, PNG, GIF, BMP or WebP file as an image of height by width by channels.

    `dtype` is uint8, uint16, or float32 from 0 to 1. A GIF has a first axis for its frames, unless
    `expand_animations` is false: then it gives its first. `channels` and `max_pixels` are as for
    `decode_png`.
    """
    settings = Settings(*_basics(channels, dtype, max_pixels), animated=bool(expand_animations))
    return _DecodeImage(settings)(contents)


class Wav(NamedTuple):
    """What `decode_wav` gives."""

    audio: Array
    sample_rate: np.int32


@traceable
def decode_wav(
    contents: Any, desired_channels: int = -1, desired_samples: int = -1, name: str | None = None
) -> Wav:
    """The bytes of a PCM file as a named tuple of `audio` and `sample_rate`.

    The audio is samples by channels, as float32 from -1 to 1. To reach the sizes desired, it is
    cut, padded with silence, or has its last channel repeated. A size of -1 is the file's own.
    """
    channels = integer("desired_channels", desired_channels, -1)
    samples = integer("desired_samples", desired_samples, -1)
    sizes = (None if size < 0 else size for size in (samples, channels))
    return Wav(*_DecodeWav(*sizes)(contents))


def _basics(channels: int | None, dtype: Any, max_pixels: int) -> tuple[int, np.dtype[Any], int]:
    return (
        one_of("channels", channels or 0, (0, 1, 2, 3, 4)),
        np.dtype(one_of("dtype", np.dtype(dtype).name, ("uint8", "uint16", "float32"))),
        integer("max_pixels", max_pixels, 1),
    )


def _views(files: Text) -> Iterable[memoryview]:
    """Each file's contents. Copying them to `bytes` would hold the GIL."""
    if not files.is_arrow:
        return map(memoryview, files.values)
    data, splits = to_buffers(files.values)
    return (data.data[start:stop] for start, stop in itertools.pairwise(splits.tolist()))


def _require_file(spec: TensorSpec) -> None:
    if spec.dtype is not bytes or spec.shape:
        hint = " To decode the file at a path, pass it through fl.io.read_file first."
        raise InvalidTypeError(
            f"Expected the bytes of one file, but got {dtype_name(spec.dtype)} of shape "
            f"{spec.shape}.{hint * (spec.dtype is str)}"
        )


@dataclass(frozen=True)
class _DecodeImage(Operation):
    settings: Settings

    def types(self, *specs: TensorSpec) -> Any:
        _require_file(specs[0])
        return Type.of((None, None, self.settings.channels or None), self.settings.dtype)

    def columns(self, *leaves: Any) -> Any:
        _require_file(column.spec(leaves[0]))
        return Pictures([picture_of(contents, self.settings) for contents in _views(leaves[0])])


@dataclass(frozen=True)
class _DecodeWav(Operation):
    row_bytes = _TYPICAL_CLIP_BYTES

    samples: int | None
    channels: int | None

    def types(self, *specs: TensorSpec) -> Any:
        _require_file(specs[0])
        audio = Type.of((self.samples, self.channels), np.dtype(np.float32))
        return audio, Type.of((), np.dtype(np.int32))

    def columns(self, *leaves: Any) -> Any:
        _require_file(column.spec(leaves[0]))
        clips, rates = zip(*map(self._clip, leaves[0].objects()), strict=True)
        return Uneven.column_of(clips), np.array(rates, np.int32)

    def _clip(self, contents: bytes) -> tuple[Array, int]:
        try:
            with wave.open(io.BytesIO(contents)) as file:
                channels, width, rate, frames = file.getparams()[:4]
                frames = frames if self.samples is None else min(frames, self.samples)
                data = np.frombuffer(file.readframes(frames), np.uint8)
        except (wave.Error, EOFError, RuntimeError) as error:
            raise InvalidArgumentError(f"Expected a WAV file of PCM samples: {error!r}.") from None
        if len(data) < frames * channels * width:
            raise DataLossError(f"The WAV file ends before its {frames} samples do.")
        # Of any width, a sample becomes the high bytes of an int32. Only single bytes are unsigned.
        words = np.zeros((frames, channels, 4), np.uint8)
        signed = (data ^ 128 if width == 1 else data).reshape(frames, channels, width)
        words[..., -min(width, 4) :] = signed[..., -4:]
        audio = words.view("<i4")[..., 0].astype(np.float32) * np.float32(2.0**-31)
        if self.channels is not None:
            audio = audio[:, np.minimum(np.arange(self.channels), channels - 1)]
        return np.pad(audio, [(0, (self.samples or frames) - frames), (0, 0)]), rate
