"""Decodes the usual PNG, of 8 bits and not interlaced, about twice as fast as libpng or Pillow.

ISA-L inflates the rows, and a kernel undoes their filters. Any other file goes to Pillow, as does
one in which anything is amiss, so that pixels and errors never depend on the way taken.
"""

import itertools
import struct
from collections.abc import Sequence
from typing import Self

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.functions.image.decoding.damage_checks import (
    PNG_PALETTE,
    PNG_SAMPLES,
    PNG_START,
    png_chunks,
)
from feedline.functions.image.decoding.encoded import (
    DecodeSettings,
    EncodedImage,
    as_dtype,
    imported,
    with_channels,
)
from feedline.functions.image.decoding.pillow_formats import Png
from feedline.kernels.png import unfilter

_START = PNG_START + b"\0\0\0\rIHDR"
_HEADER = struct.Struct(f">{len(_START)}sII5s")
_COLOURS = 256
_GROUP_BYTES = 1 << 17
"""Small images share the calls of the kernel and of NumPy, in groups that fit the CPU's cache."""
_SAMPLES = {bytes([8, kind, 0, 0, 0]): count for kind, count in PNG_SAMPLES.items()}
"""By the header's depth, colour type, compression, filter and interlacing: a pixel's bytes."""
_STEPS_PER_FILE, _STEPS_PER_BYTE = 1 << 19, 16
"""The saving over Pillow, in `warmup`'s units."""


class PlainPng(EncodedImage):
    def __init__(
        self,
        contents: memoryview,
        settings: DecodeSettings,
        stored_shape: tuple[int, int, int],
        rows: list[memoryview],
        palette: Array | None,
    ):
        super().__init__(contents, settings)
        height, width, self._samples = stored_shape
        self._require_small(height, width)
        self._compressed, self._palette = rows, palette
        self.shape = height, width, settings.channels or (self._samples if palette is None else 3)

    @classmethod
    def of(cls, contents: memoryview, settings: DecodeSettings) -> Self | None:
        """The image, or `None` if it is left to Pillow."""
        if len(contents) < _HEADER.size:
            return None
        start, width, height, kind = _HEADER.unpack_from(contents)
        samples = _SAMPLES.get(kind, 0) if start == _START else 0
        steps = _STEPS_PER_FILE + _STEPS_PER_BYTE * (size := height * width * samples)
        if not (size and count_and_check(cls, steps) and unfilter.is_ready()):
            return None
        try:
            chunks = png_chunks(contents)
        except ValueError:
            return None
        rows, colours, palette = [], [], None
        for name, chunk in chunks[1:]:
            if name == b"IDAT":
                rows.append(chunk[8:-4])
            elif name == b"PLTE":
                colours.append(chunk[8:-4])
            elif name in (b"tRNS", b"IHDR"):
                return None
        if kind[1] == PNG_PALETTE:
            if len(colours) != 1 or len(colours[0]) not in range(3, 3 * _COLOURS + 1, 3):
                return None
            palette = np.frombuffer(colours[0], np.uint8).reshape(-1, 3)
        return cls(contents, settings, (height, width, samples), rows, palette)

    def decode(self, out: Array) -> None:
        if not _decode_group([self], out[None]):
            Png(self._contents, self._settings).decode(out)

    @classmethod
    def decode_all(cls, images: Sequence[Self], out: Array) -> None:
        most, start = max(1, _GROUP_BYTES // out[0].nbytes), 0
        for _, run in itertools.groupby(images, lambda x: (x._samples, x._palette is None)):
            while group := list(itertools.islice(run, most)):
                pixels = out[start : (start := start + len(group))]
                if not _decode_group(group, pixels):
                    super().decode_all(group, pixels)


def _decode_group(images: Sequence[PlainPng], out: Array) -> bool:
    """Decode images whose pixels are stored alike. False if anything is amiss in any of them."""
    first, (*_, channels) = images[0], out.shape
    is_direct = first._palette is None and channels == first._samples and out.itemsize == 1
    samples = out if is_direct else np.empty((*out.shape[:3], first._samples), np.uint8)
    if not _read_samples(images, samples):
        return False
    if first._palette is None:
        if not is_direct:
            out[...] = as_dtype(with_channels(samples, channels), out.dtype, Png.widening)
        return True
    for image, indices, pixels in zip(images, samples[..., 0], out, strict=True):
        if image._palette is None or indices.max() >= len(image._palette):
            return False
        colours = as_dtype(with_channels(image._palette, channels), out.dtype, Png.widening)
        colours.take(indices, 0, pixels, "clip")  # Unless told to clip, it copies `pixels`.
    return True


def _read_samples(images: Sequence[PlainPng], samples: Array) -> bool:
    """Whether each image's data had just these rows, with known filters."""
    isal, (count, height, width, depth) = imported("isal.igzip_lib"), samples.shape
    size, parts = height * (1 + width * depth), []
    for image in images:
        inflater = isal.IgzipDecompressor(isal.DECOMP_ZLIB)
        try:
            parts.append(inflater.decompress(b"".join(image._compressed), size + 1))
        except isal.IsalError:
            return False
        if len(parts[-1]) != size or not inflater.eof:
            return False
    rows = np.frombuffer(b"".join(parts), np.uint8).reshape(count, height, -1)
    return unfilter(rows, depth, samples.reshape(count, height, -1))
