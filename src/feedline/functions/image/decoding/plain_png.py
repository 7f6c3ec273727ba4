"""Decodes the usual PNG, of 8 bits and not interlaced, about twice as fast as libpng or Pillow.

ISA-L inflates the rows, and a kernel undoes their filters. Any other file goes to Pillow, as does
one in which anything is amiss, so that pixels and errors never depend on the way taken.
"""

import struct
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
_COLOURS = 256
_SAMPLES = {bytes([8, kind, 0, 0, 0]): count for kind, count in PNG_SAMPLES.items()}
"""By the header's depth, colour type, compression, filter and interlacing: a pixel's bytes."""
_STEPS_PER_FILE, _STEPS_PER_BYTE = 1 << 19, 16
"""The saving over Pillow, in `warmup`'s units."""


class PlainPng(EncodedImage):
    def __init__(
        self,
        contents: memoryview,
        settings: DecodeSettings,
        rows: list[memoryview],
        palette: Array | None,
    ):
        super().__init__(contents, settings)
        width, height, kind = struct.unpack_from(">II5s", contents, len(_START))
        self._require_small(height, width)
        self._compressed, self._palette, self._samples = rows, palette, _SAMPLES[kind]
        self.shape = height, width, settings.channels or (self._samples if palette is None else 3)

    @classmethod
    def of(cls, contents: memoryview, settings: DecodeSettings) -> Self | None:
        """The image, or `None` if it is left to Pillow."""
        head = bytes(contents[: len(_START) + 13])
        if not head.startswith(_START) or head[-5:] not in _SAMPLES:
            return None
        size = int.from_bytes(head[-13:-9]) * int.from_bytes(head[-9:-5]) * _SAMPLES[head[-5:]]
        steps = _STEPS_PER_FILE + _STEPS_PER_BYTE * size
        if not (size and count_and_check(cls, steps) and unfilter.is_ready()):
            return None
        bodies: dict[bytes, list[memoryview]] = {}
        try:
            for name, chunk in png_chunks(contents):
                bodies.setdefault(name, []).append(chunk[8:-4])
        except ValueError:
            return None
        if b"tRNS" in bodies or len(bodies[b"IHDR"]) > 1:
            return None
        if head[-4] != PNG_PALETTE:
            return cls(contents, settings, bodies[b"IDAT"], None)
        colours = bodies.get(b"PLTE", [])
        if len(colours) != 1 or len(colours[0]) not in range(3, 3 * _COLOURS + 1, 3):
            return None
        palette = np.frombuffer(colours[0], np.uint8).reshape(-1, 3)
        return cls(contents, settings, bodies[b"IDAT"], palette)

    def decode(self, out: Array) -> None:
        is_direct = self._palette is None and out.shape[2] == self._samples and out.itemsize == 1
        samples = out if is_direct else np.empty((*out.shape[:2], self._samples), np.uint8)
        if not self._read_into(samples):
            Png(self._contents, self._settings).decode(out)
        elif self._palette is not None:
            colours = as_dtype(with_channels(self._palette, out.shape[2]), self.dtype, Png.widening)
            colours.take(samples[..., 0], 0, out, "clip")  # Unless told to clip, it copies `out`.
        elif not is_direct:
            out[...] = as_dtype(with_channels(samples, out.shape[2]), self.dtype, Png.widening)

    def _read_into(self, samples: Array) -> bool:
        """Whether the data had just these rows, with known filters and colours."""
        isal = imported("isal.igzip_lib")
        inflater, size = isal.IgzipDecompressor(isal.DECOMP_ZLIB), samples.size + len(samples)
        try:
            data = inflater.decompress(b"".join(self._compressed), size + 1)
        except isal.IsalError:
            return False
        if len(data) != size or not inflater.eof:
            return False
        rows = np.frombuffer(data, np.uint8).reshape(len(samples), -1)
        if not unfilter(rows, self._samples, samples.reshape(len(samples), -1)):
            return False
        return self._palette is None or bool(samples.max() < len(self._palette))
