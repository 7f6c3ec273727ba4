"""Encoded images, which are decoded when their pixels are needed, and only as far as that."""

from __future__ import annotations

import contextlib
import functools
import importlib
import itertools
import math
import struct
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.base.warmup import count_and_check
from feedline.data.elements import Array
from feedline.functions.image import damage_checks, jpeg, jpeg_repair
from feedline.tracing.ir.program import Window
from feedline.tracing.ir.uneven import Uneven

_DECODER_ERRORS = (OSError, SyntaxError, EOFError, ValueError, IndexError, struct.error, zlib.error)
_GREY = 128
_LUMA = np.array([9797, 19234, 3737])
"""Out of 32,768, as libpng rounds the weights 0.299, 0.587 and 0.114."""


@dataclass(frozen=True)
class Settings:
    channels: int
    """0 for as many as the file has."""
    dtype: np.dtype[Any]
    max_pixels: int
    ratio: int = 1
    fast_transform: bool = True
    smooth_colours: bool = True
    recovers: bool = False
    """Whether what is missing from a JPEG is left grey."""
    animated: bool = False
    """Whether a GIF or an animated WebP has an axis for its frames."""


class Picture(ABC):
    """A file whose header has been read."""

    shape: tuple[int, ...]

    def __init__(self, contents: memoryview, settings: Settings):
        self._contents, self._settings, self.dtype = contents, settings, settings.dtype
        self.pixels: Array | None = None
        """Kept by whoever has decoded all of them."""
        self.is_read = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def decode(self, out: Array) -> None:
        """Fill an array of this shape."""

    def cut_for(self, window: Window) -> jpeg.JpegCrop | None:
        """The way to a smaller file with the same pixels in a window, where that is quicker."""
        return None

    def part(self, window: Window, cut: jpeg.JpegCrop | None, smaller: bytes | None) -> Array:
        self.decode(pixels := np.empty(self.shape, self.dtype))
        return pixels[window]

    def _require_small(self, *sizes: int) -> None:
        if math.prod(sizes) > self._settings.max_pixels:
            raise InvalidArgumentError(
                f"The image has {' x '.join(map(str, sizes))} pixels, and the limit is "
                f"{self._settings.max_pixels:,}. If that is meant, pass a larger max_pixels."
            )


def picture_of(contents: memoryview, settings: Settings) -> Picture:
    head = bytes(contents[:40])
    if head.startswith(b"\xff\xd8\xff"):
        return _Jpeg(contents, settings)
    for start, kind in {b"\x89PNG": _Png, b"GIF8": _Gif, b"BM": _Bmp}.items():
        if head.startswith(start):
            return kind(contents, settings)
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return _WebP(contents, settings)
    raise InvalidArgumentError(
        f"Expected a JPEG, PNG, GIF, BMP or WebP file, but got {head!r}. "
        "To decode the file at a path, pass it through fl.io.read_file first."
    )


class _Jpeg(Picture):
    def __init__(self, contents: memoryview, settings: Settings):
        super().__init__(contents, settings)
        # Segment by segment, since an earlier one may hold a thumbnail with a size of its own.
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
        self._has_inks = components == 4
        is_progressive = frame[1] in jpeg.PROGRESSIVE_MARKERS
        self._has_several_scans = is_progressive or self._segments[-1][4] < components

    def decode(self, out: Array) -> None:
        self._fill(self._contents, out)

    def cut_for(self, window: Window) -> jpeg.JpegCrop | None:
        if not (window and self._settings.ratio == 1 and count_and_check(jpeg.cut, self.nbytes)):
            return None
        rows, columns = range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]
        return jpeg.cut(self._segments, rows, columns) if rows and columns else None

    def part(self, window: Window, cut: jpeg.JpegCrop | None, smaller: bytes | None) -> Array:
        if cut is None or smaller is None:
            return super().part(window, None, None)
        pixels = np.empty((len(cut.rows), len(cut.columns), self.shape[2]), self.dtype)
        self._fill(memoryview(smaller), pixels)
        rows, columns = range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]
        top, left = rows.start - cut.rows.start, columns.start - cut.columns.start
        return pixels[top : top + len(rows), left : left + len(columns), *window[2:]]

    def _fill(self, contents: memoryview, out: Array) -> None:
        if self.dtype == np.uint8 and not self._has_inks:
            self._decode(contents, out)
            return
        pixels = np.empty((*out.shape[:2], 4 if self._has_inks else out.shape[2]), np.uint8)
        self._decode(contents, pixels)
        if self._has_inks:
            is_inverted = any(
                x[1] == jpeg.ADOBE and bytes(x[4:9]) == b"Adobe" for x in self._segments
            )
            pixels = _from_inks(pixels, is_inverted, out.shape[2])
        out[...] = _as_dtype(pixels, self.dtype)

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
            with _as_damage("JPEG"):
                self._decode_rewritten(jpeg_repair.salvaged(contents), out, strict=False)

    def _decode_rewritten(self, contents: bytes, out: Array, *, strict: bool = True) -> None:
        try:
            self._decode_with_simplejpeg(memoryview(contents), out, strict=strict)
        except ValueError as error:
            if "subsampling" not in str(error):
                raise
            # simplejpeg knows only the usual ways of sampling colour. Pillow reports no warnings,
            # so it gets only files whose scans have been checked.
            mode, size = {1: "L", 3: "RGB", 4: "CMYK"}[out.shape[2]], out.shape[1::-1]
            options = mode, "", self._settings.ratio, 0
            image = _import("PIL.Image").frombytes(mode, size, contents, "jpeg", options)
            out[...] = np.atleast_3d(image)

    def _decode_with_simplejpeg(
        self, contents: memoryview, out: Array, *, strict: bool = True
    ) -> None:
        """If it is `strict`, any warning from libjpeg is a `ValueError`."""
        settings, scaled = self._settings, self._settings.ratio > 1
        pixels = _import("simplejpeg").decode_jpeg(
            contents,
            {1: "GRAY", 3: "RGB", 4: "CMYK"}[out.shape[2]],
            fastdct=settings.fast_transform,
            fastupsample=not settings.smooth_colours,
            min_height=out.shape[0] * scaled,
            min_width=out.shape[1] * scaled,
            min_factor=settings.ratio,
            buffer=out,
            strict=strict,
        )
        if pixels.shape != out.shape:
            raise ValueError("its header gives two sizes")


def _from_inks(inks: Array, inverted: bool, channels: int) -> Array:
    light = (inks if inverted else 255 - inks).astype(np.uint16)
    return _with_channels((light[..., :3] * light[..., 3:] // 255).astype(np.uint8), channels)


class _PillowPicture(Picture):
    plugin: str
    """Pillow's name for the format."""

    def __init__(self, contents: memoryview, settings: Settings):
        super().__init__(contents, settings)
        # Not by `Image.open`, which has a pixel limit of its own and would try other formats.
        self._class = getattr(_import(f"PIL.{self.plugin}ImagePlugin"), f"{self.plugin}ImageFile")
        with _as_damage(self.plugin.upper()):
            self._check()
            image = self._open()
        frames = self._frame_axis(image) if settings.animated else []
        self._require_small(*frames, image.height, image.width)
        self._mode = self._mode_of(image)
        self.shape = (*frames, image.height, image.width, settings.channels or len(self._mode))

    def decode(self, out: Array) -> None:
        with _as_damage(self.plugin.upper()):
            image = self._open()
            for index, frame in enumerate(out if out.ndim == 4 else [out]):
                pixels = _with_channels(np.atleast_3d(self._frame(image, index)), out.shape[-1])
                # As in TensorFlow, only a PNG's white is the largest uint16.
                frame[...] = _as_dtype(pixels, self.dtype, 256 + (self.plugin == "Png"))

    def _check(self) -> None:
        """Raise `ValueError` for damage that shows before Pillow opens the file."""

    def _frame_axis(self, image: Any) -> list[int]:
        return []

    def _open(self) -> Any:
        return self._class(damage_checks.WholeFile(self._contents))

    def _mode_of(self, image: Any) -> str:
        return "RGBA" if image.has_transparency_data else "RGB"

    def _frame(self, image: Any, index: int) -> Array:
        image.seek(index)
        return np.asarray(image.convert(self._mode))


class _Bmp(_PillowPicture):
    plugin = "Bmp"


class _WebP(_PillowPicture):
    plugin = "WebP"

    def _frame_axis(self, image: Any) -> list[int]:
        return [image.n_frames] if image.is_animated else []


class _Gif(_PillowPicture):
    plugin = "Gif"

    def _check(self) -> None:
        frames = damage_checks.gif_frames(self._contents)
        self._frames = list(itertools.islice(frames, None if self._settings.animated else 1))
        for frame in self._frames:
            self._require_small(frame.bottom, frame.right)

    def _frame_axis(self, image: Any) -> list[int]:
        return [len(self._frames)]

    def _mode_of(self, image: Any) -> str:
        return "RGB"

    def _frame(self, image: Any, index: int) -> Array:
        # Alone, this fails if it has too few codes. In the file, Pillow would read on past them.
        *_, size, code_bits, data = self._frames[index]
        _import("PIL.Image").frombytes("P", size, data, "gif", code_bits, False, -1)
        return super()._frame(image, index)


class _Png(_PillowPicture):
    plugin = "Png"
    _DEPTH, _COLOUR_TYPE, _INTERLACING = 24, 25, 28
    """Places in the file."""

    def _check(self) -> None:
        self._file = damage_checks.png_for_pixels(self._contents)

    def _open(self) -> Any:
        return self._class(damage_checks.WholeFile(self._file))

    def _mode_of(self, image: Any) -> str:
        is_grey = self._file[self._COLOUR_TYPE] in (0, 4)
        return ("L" if is_grey else "RGB") + "A" * bool(image.has_transparency_data)

    def _frame(self, image: Any, index: int) -> Array:
        # Pillow starts from zeros, so anything else in the last row shows that it got that far.
        last_row = image.crop((0, image.height - 1, image.width, image.height))
        if self._file[self._INTERLACING] or not np.asarray(last_row).any():
            damage_checks.require_png_rows(self._file)
        depth = self._file[self._DEPTH]
        pixels = self._deep(image) if depth == 16 else super()._frame(image, index)
        if depth in (2, 4, 16) and image.mode != "P" and "transparency" in image.info:
            # The file names one colour as transparent, which Pillow finds only at 1 or 8 bits.
            colour = np.atleast_3d(pixels)[..., : len(self._mode) - 1]
            white = np.iinfo(colour.dtype).max
            key = np.multiply(image.info["transparency"], white // ((1 << depth) - 1))
            return np.dstack([colour, (colour != key).any(axis=-1) * colour.dtype.type(white)])
        return pixels

    def _deep(self, image: Any) -> Any:
        """16-bit samples. Of several channels, Pillow would keep the high bytes alone."""
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)
        if self._mode == "LA":
            return self._unpacked("RGBA").view(">u2").astype(np.uint16)
        return np.asarray(image).astype(np.uint16) << 8 | self._unpacked(f"{image.mode};16L")

    def _unpacked(self, layout: str) -> Array:
        image = self._open()
        image.tile = [tile._replace(args=layout) for tile in image.tile]
        return np.asarray(image)


@contextlib.contextmanager
def _as_damage(name: str) -> Iterator[None]:
    """Turn what a decoder or a check raises for a bad file into a `DataLossError`."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except _import("PIL.Image").DecompressionBombError as error:
        raise InvalidArgumentError(
            f"{error} If that size is meant, raise PIL.Image.MAX_IMAGE_PIXELS and max_pixels."
        ) from None
    except _DECODER_ERRORS as error:
        raise DataLossError(f"The {name} is damaged: {error}.") from None


def _with_channels(pixels: Array, channels: int) -> Array:
    """1 is grey and 3 is colour. One more adds opacity."""
    if (given := pixels.shape[-1]) == channels:
        return pixels
    colour = pixels[..., : 1 if given < 3 else 3]
    if given >= 3 > channels:
        colour = (colour @ _LUMA >> 15).astype(pixels.dtype)[..., None]
    result = np.full((*pixels.shape[:-1], channels), np.iinfo(pixels.dtype).max, pixels.dtype)
    result[..., : 1 if channels < 3 else 3] = colour
    if given % 2 == channels % 2 == 0:
        result[..., -1] = pixels[..., -1]
    return result


def _as_dtype(pixels: Array, dtype: np.dtype[Any], widening: int = 256) -> Array:
    if dtype.kind == "f":
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    if pixels.dtype == dtype:
        return pixels
    return pixels >> 8 if dtype == np.uint8 else pixels * np.uint16(widening)


@functools.cache
def _import(module: str) -> Any:
    with from_extra("image", "decode images"):
        return importlib.import_module(module)


class Pictures(Uneven):
    def array(self, index: int, window: Window = ()) -> Array:
        return next(Pictures([self._arrays[index]]).parts([window]))

    def parts(self, windows: Sequence[Window]) -> Iterator[Array]:
        # Each step for all of them in turn. The two long ones then hold the GIL only for moments,
        # so other threads seldom have to sleep for it.
        pairs: list[tuple[Picture, Window]] = list(zip(self._arrays, windows, strict=True))
        cuts = [x.cut_for(window) if x.pixels is None else None for x, window in pairs]
        files = [cut and cut.contents() for cut in cuts]
        for (picture, window), cut, smaller in zip(pairs, cuts, files, strict=True):
            whole = picture.pixels
            pixels = picture.part(window, cut, smaller) if whole is None else whole[window]
            picture.is_read = True
            yield pixels

    def check(self) -> None:
        for index, picture in enumerate(self._arrays):
            if not picture.is_read:
                self.array(index)

    def dense(self, window: Window = ()) -> Array:
        first = self._arrays[0]
        batch = np.empty((len(self), *first.shape), first.dtype)
        for index, (picture, pixels) in enumerate(zip(self._arrays, batch, strict=True)):
            if window or picture.pixels is not None:
                pixels[window] = self.array(index, window)
            else:
                picture.decode(pixels)
                picture.pixels, picture.is_read = pixels, True
        return batch
