"""`decode_jpeg`, `decode_png` and `decode_image`. They read headers, and defer the pixels."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError
from feedline.data import column
from feedline.data.spec import TensorSpec
from feedline.data.text import Text, to_buffers
from feedline.functions.image.decoding.encoded import DecodeSettings, EncodedImage, EncodedImages
from feedline.functions.image.decoding.jpeg_decoding import Jpeg
from feedline.functions.image.decoding.pillow_formats import Bmp, Gif, Png, WebP
from feedline.functions.image.decoding.plain_png import PlainPng
from feedline.functions.operation import ColumnOperation, require_file, traceable
from feedline.tracing.ir.program import Type

MAX_PIXELS = 100_000_000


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

    A damaged file is a `DataLossError`. With `try_recover_truncated` it decodes what is left,
    whatever `acceptable_fraction` says. An image of more than `max_pixels` is refused unread.

    Damage is a cut file, a bad table or code, a scan with too few or too many blocks, or missing
    scans or restart markers. Recovery fills the rest with grey. Stray bytes between segments,
    padding after a scan, wrong metadata and a wrong band in a baseline scan's header are harmless.
    A change that leaves a valid file can't be noticed, such as cutting the last scan of an
    arithmetic-coded JPEG and ending the file again.

    After some 500 photos, a pipeline decodes only the part of a baseline JPEG that a crop or slice
    takes, even in a later `map`, with the same pixels and errors. A resize needs every row at full
    size, so use `ratio` where near values will do.
    """
    methods = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
    options = {
        "ratio": one_of("ratio", ratio, (1, 2, 4, 8)),
        "fast_transform": one_of("dct_method", dct_method, methods) != methods[-1],
        "smooth_colours": bool(fancy_upscaling),
        "recovers": bool(try_recover_truncated),
    }
    return _decode(contents, channels, np.uint8, max_pixels, **options)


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

    A wrong checksum, missing rows or a missing palette is a `DataLossError`. Anything after the
    last chunk of pixels is ignored.
    """
    return _decode(contents, channels, dtype, max_pixels)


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

    `dtype` is uint8, uint16, or float32 from 0 to 1. A GIF or an animated WebP has a first axis for
    its frames, unless `expand_animations` is false, which gives only the first frame. `channels`
    and `max_pixels` are as for `decode_png`.

    The spec does not show the axis of frames. An animated PNG gives its still image.

    A damaged file is a `DataLossError`, even if the function uses none of the damaged part, and
    whatever Pillow's `LOAD_TRUNCATED_IMAGES` says. For a GIF, BMP or WebP, that is a cut file or a
    frame with missing pixels. A GIF needs its trailer, unless only its first frame is asked for.
    Bytes after the end are ignored.
    """
    return _decode(contents, channels, dtype, max_pixels, animated=bool(expand_animations))


def _decode(contents: Any, channels: Any, dtype: Any, max_pixels: int, **options: Any) -> Any:
    channels = one_of("channels", channels or 0, (0, 1, 2, 3, 4))
    dtype = np.dtype(one_of("dtype", np.dtype(dtype).name, ("uint8", "uint16", "float32")))
    settings = DecodeSettings(channels, dtype, integer("max_pixels", max_pixels, 1), **options)
    return _DecodeImage(settings)(contents)


def open_image(contents: memoryview, settings: DecodeSettings) -> EncodedImage:
    head = contents[:40].tobytes()
    if head.startswith(b"\xff\xd8\xff"):
        return Jpeg(contents, settings)
    if head.startswith(b"\x89PNG"):
        return PlainPng.of(contents, settings) or Png(contents, settings)
    for start, kind in {b"GIF8": Gif, b"BM": Bmp}.items():
        if head.startswith(start):
            return kind(contents, settings)
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return WebP(contents, settings)
    raise InvalidArgumentError(
        f"Expected a JPEG, PNG, GIF, BMP or WebP file, but got {head!r}. "
        "To decode the file at a path, pass it through fl.io.read_file first."
    )


def _views(files: Text) -> Iterable[memoryview]:
    """A view of each file's contents. Copying the contents to `bytes` would hold the GIL."""
    if not files.is_arrow:
        return map(memoryview, files.values)
    data, splits = to_buffers(files.values)
    return (data.data[start:stop] for start, stop in itertools.pairwise(splits.tolist()))


@dataclass(frozen=True)
class _DecodeImage(ColumnOperation):
    settings: DecodeSettings

    def types(self, *specs: TensorSpec) -> Any:
        require_file(specs[0])
        return Type.of((None, None, self.settings.channels or None), self.settings.dtype)

    def columns(self, *leaves: Any) -> Any:
        require_file(column.spec(leaves[0]))
        return EncodedImages([open_image(file, self.settings) for file in _views(leaves[0])])
