"""Decodes a JPEG, or the part of it that is needed."""

import struct

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.functions.image.decoding import jpeg, jpeg_repair
from feedline.functions.image.decoding.encoded import (
    DecodeSettings,
    EncodedImage,
    as_data_loss,
    as_dtype,
    imported,
    with_channels,
)
from feedline.tracing.ir.program import Window

_GREY = 128
_COLOUR_SPACES = {1: "GRAY", 3: "RGB", 4: "CMYK"}


class Jpeg(EncodedImage):
    def __init__(self, contents: memoryview, settings: DecodeSettings):
        super().__init__(contents, settings)
        # Parsed by segment, since a search for the frame marker could find a thumbnail's.
        self._segments = jpeg.segments(contents)
        frame = next((x for x in self._segments if x[1] in jpeg.FRAME_MARKERS), b"")
        if len(frame) < 10:
            raise DataLossError("The JPEG is damaged: its header gives no size.")
        height, width, components = struct.unpack_from(">HHB", frame, 5)
        self._require_small(height, width)
        if settings.channels not in (0, 1, 3):
            raise InvalidArgumentError(
                f"A JPEG decodes to 1 or 3 channels, not {settings.channels}."
            )
        if settings.ratio > 1 and frame[1] in jpeg.LOSSLESS_MARKERS:
            # libjpeg would ignore the ratio, and write the whole image past the end of the array.
            raise InvalidArgumentError(
                "A lossless JPEG can't be shrunk as it is decoded. Pass ratio=1."
            )
        channels = settings.channels or (1 if components == 1 else 3)
        self.shape = (-(-height // settings.ratio), -(-width // settings.ratio), channels)
        self._is_cmyk = components == 4
        is_progressive = frame[1] in jpeg.PROGRESSIVE_MARKERS
        self._has_several_scans = is_progressive or self._segments[-1][4] < components

    def decode(self, out: Array) -> None:
        self._fill(self._contents, out)

    def plan_crop(self, window: Window) -> jpeg.JpegCrop | None:
        if not (window and self._settings.ratio == 1 and count_and_check(Jpeg, self.nbytes)):
            return None
        rows, columns = range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]
        return jpeg.plan_crop(self._segments, rows, columns) if rows and columns else None

    def part(self, window: Window, crop: jpeg.JpegCrop | None, cropped: bytes | None) -> Array:
        if crop is None or cropped is None:
            return super().part(window, None, None)
        pixels = np.empty((len(crop.rows), len(crop.columns), self.shape[2]), self.dtype)
        self._fill(memoryview(cropped), pixels)
        rows, columns = range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]
        top, left = rows.start - crop.rows.start, columns.start - crop.columns.start
        return pixels[top : top + len(rows), left : left + len(columns), *window[2:]]

    def _fill(self, contents: memoryview, out: Array) -> None:
        if self.dtype == np.uint8 and not self._is_cmyk:
            self._decode(contents, out)
            return
        pixels = np.empty((*out.shape[:2], 4 if self._is_cmyk else out.shape[2]), np.uint8)
        self._decode(contents, pixels)
        if self._is_cmyk:
            adobe = (x for x in self._segments if x[1] == jpeg.ADOBE and bytes(x[4:9]) == b"Adobe")
            pixels = _from_cmyk(pixels, inverted=any(adobe), channels=out.shape[2])
        out[...] = as_dtype(pixels, self.dtype)

    def _decode(self, contents: memoryview, out: Array) -> None:
        try:
            try:
                self._decode_with_simplejpeg(contents, out)
            except ValueError:
                self._decode_rewritten(jpeg_repair.repaired(contents), out)
            if self._has_several_scans:
                jpeg_repair.require_all_scans(contents)
        except ValueError as error:
            if not self._settings.recovers:
                raise DataLossError(
                    f"The JPEG is damaged: {error}. To take what is left of it, use "
                    "decode_jpeg(try_recover_truncated=True)."
                ) from None
            out[...] = _GREY  # After a warning, libjpeg may give up and report no error.
            with as_data_loss("JPEG"):
                self._decode_rewritten(jpeg_repair.salvaged(contents), out, strict=False)

    def _decode_rewritten(self, contents: bytes, out: Array, *, strict: bool = True) -> None:
        try:
            self._decode_with_simplejpeg(memoryview(contents), out, strict=strict)
        except ValueError as error:
            if "subsampling" not in str(error):
                raise
            # simplejpeg supports only the usual chroma subsampling. Pillow reports no warnings,
            # so it gets only files whose scans have been checked.
            mode, size = {1: "L", 3: "RGB", 4: "CMYK"}[out.shape[2]], out.shape[1::-1]
            options = mode, "", self._settings.ratio, 0
            image = imported("PIL.Image").frombytes(mode, size, contents, "jpeg", options)
            out[...] = np.atleast_3d(image)

    def _decode_with_simplejpeg(
        self, contents: memoryview, out: Array, *, strict: bool = True
    ) -> None:
        """Decode into `out`. With `strict`, any warning from libjpeg raises `ValueError`."""
        settings, scaled = self._settings, self._settings.ratio > 1
        height, width, channels = out.shape
        pixels = imported("simplejpeg").decode_jpeg(
            contents,
            _COLOUR_SPACES[channels],
            fastdct=settings.fast_transform,
            fastupsample=not settings.smooth_colours,
            min_height=height * scaled,
            min_width=width * scaled,
            min_factor=settings.ratio,
            buffer=out,
            strict=strict,
        )
        if pixels.shape != out.shape:
            raise ValueError("its header gives two sizes")


def _from_cmyk(inks: Array, inverted: bool, channels: int) -> Array:
    light = (inks if inverted else 255 - inks).astype(np.uint16)
    return with_channels((light[..., :3] * light[..., 3:] // 255).astype(np.uint8), channels)
