"""Lazy decoding: an image is decoded when its pixels are needed, and only in the part needed."""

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
"""The weights 0.299, 0.587 and 0.114 times 32,768, rounded as libpng rounds them."""


@dataclass(frozen=True)
class DecodeSettings:
    channels: int
    """0 means as many channels as the file has."""
    dtype: np.dtype[Any]
    max_pixels: int
    ratio: int = 1
    fast_transform: bool = True
    smooth_colours: bool = True
    recovers: bool = False
    """Whether a damaged JPEG is decoded anyway, with grey for the missing pixels."""
    animated: bool = False
    """Whether a GIF or an animated WebP has an axis for its frames."""


class EncodedImage(ABC):
    """An image file whose header has been parsed, and whose pixels are decoded on demand."""

    shape: tuple[int, ...]

    def __init__(self, contents: memoryview, settings: DecodeSettings):
        self._contents, self._settings, self.dtype = contents, settings, settings.dtype
        self.pixels: Array | None = None
        """The whole image, once `EncodedImages.dense` has decoded it."""
        self.is_read = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @abstractmethod
    def decode(self, out: Array) -> None:
        """Decode the whole image into `out`, which has the image's shape and dtype."""

    def plan_crop(self, window: Window) -> jpeg.JpegCrop | None:
        """A plan to crop the file to `window` before decoding, or `None` if that won't pay."""
        return None

    def part(self, window: Window, crop: jpeg.JpegCrop | None, cropped: bytes | None) -> Array:
        """The pixels in `window`, decoded from `crop`'s file, `cropped`, if there is one."""
        self.decode(pixels := np.empty(self.shape, self.dtype))
        return pixels[window]

    def _require_small(self, *sizes: int) -> None:
        if math.prod(sizes) > self._settings.max_pixels:
            raise InvalidArgumentError(
                f"The image has {' x '.join(map(str, sizes))} pixels, and the limit is "
                f"{self._settings.max_pixels:,}. If that is meant, pass a larger max_pixels."
            )


def open_image(contents: memoryview, settings: DecodeSettings) -> EncodedImage:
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


class _Jpeg(EncodedImage):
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
        if not (window and self._settings.ratio == 1 and count_and_check(_Jpeg, self.nbytes)):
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
            with _as_data_loss("JPEG"):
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
            image = _import("PIL.Image").frombytes(mode, size, contents, "jpeg", options)
            out[...] = np.atleast_3d(image)

    def _decode_with_simplejpeg(
        self, contents: memoryview, out: Array, *, strict: bool = True
    ) -> None:
        """Decode into `out`. With `strict`, any warning from libjpeg raises `ValueError`."""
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


def _from_cmyk(inks: Array, inverted: bool, channels: int) -> Array:
    light = (inks if inverted else 255 - inks).astype(np.uint16)
    return _with_channels((light[..., :3] * light[..., 3:] // 255).astype(np.uint8), channels)


class _PillowImage(EncodedImage):
    plugin: str
    """Pillow's name for the format."""

    def __init__(self, contents: memoryview, settings: DecodeSettings):
        super().__init__(contents, settings)
        # `Image.open` would apply a pixel limit of its own, and would try other formats.
        self._class = getattr(_import(f"PIL.{self.plugin}ImagePlugin"), f"{self.plugin}ImageFile")
        self._file: Any = contents
        with _as_data_loss(self.plugin.upper()):
            self._check()
            image = self._open()
        frames = self._frame_axis(image) if settings.animated else []
        self._require_small(*frames, image.height, image.width)
        self._mode = self._mode_of(image)
        self.shape = (*frames, image.height, image.width, settings.channels or self._channels())

    def decode(self, out: Array) -> None:
        with _as_data_loss(self.plugin.upper()):
            image = self._open()
            for index, frame in enumerate(out if out.ndim == 4 else [out]):
                pixels = _with_channels(np.atleast_3d(self._frame(image, index)), out.shape[-1])
                # As in TensorFlow, only a PNG's white is the largest uint16.
                frame[...] = _as_dtype(pixels, self.dtype, 256 + (self.plugin == "Png"))

    def _check(self) -> None:
        """Raise `ValueError` for damage that shows before Pillow opens the file."""

    def _channels(self) -> int:
        return len(self._mode)

    def _frame_axis(self, image: Any) -> list[int]:
        return []

    def _open(self) -> Any:
        return self._class(damage_checks.WholeFile(self._file))

    def _mode_of(self, image: Any) -> str:
        return "RGBA" if image.has_transparency_data else "RGB"

    def _frame(self, image: Any, index: int) -> Array:
        image.seek(index)
        return np.asarray(image.convert(self._mode))


class _Bmp(_PillowImage):
    plugin = "Bmp"


class _WebP(_PillowImage):
    plugin = "WebP"

    def _frame_axis(self, image: Any) -> list[int]:
        return [image.n_frames] if image.is_animated else []


class _Gif(_PillowImage):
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
        # Decoded alone, a frame with too few codes fails. In the file, Pillow would read past it.
        *_, size, code_bits, data = self._frames[index]
        _import("PIL.Image").frombytes("P", size, data, "gif", code_bits, False, -1)
        return super()._frame(image, index)


class _Png(_PillowImage):
    plugin = "Png"
    _DEPTH, _COLOUR_TYPE, _INTERLACING = 24, 25, 28
    """The offsets of these header fields in the file."""

    def _check(self) -> None:
        self._file = damage_checks.png_for_pixels(self._contents)

    def _channels(self) -> int:
        """As in TensorFlow, a transparent colour adds a channel only to a file with a palette."""
        return {0: 1, 2: 3}.get(self._file[self._COLOUR_TYPE], len(self._mode))

    def _mode_of(self, image: Any) -> str:
        is_grey = self._file[self._COLOUR_TYPE] in (0, 4)
        return ("L" if is_grey else "RGB") + "A" * bool(image.has_transparency_data)

    def _frame(self, image: Any, index: int) -> Array:
        # Pillow fills missing rows with zeros, so a non-zero last row proves that none is missing.
        last_row = image.crop((0, image.height - 1, image.width, image.height))
        if self._file[self._INTERLACING] or not np.asarray(last_row).any():
            damage_checks.require_png_rows(self._file)
        depth = self._file[self._DEPTH]
        pixels = self._read_16_bit(image) if depth == 16 else super()._frame(image, index)
        if depth in (2, 4, 16) and image.mode != "P" and "transparency" in image.info:
            # The file names one colour as transparent, which Pillow finds only at 1 or 8 bits.
            colour = np.atleast_3d(pixels)[..., : len(self._mode) - 1]
            white = np.iinfo(colour.dtype).max
            key = np.multiply(image.info["transparency"], white // ((1 << depth) - 1))
            return np.dstack([colour, (colour != key).any(axis=-1) * colour.dtype.type(white)])
        return pixels

    def _read_16_bit(self, image: Any) -> Any:
        """The 16-bit samples. With several channels, Pillow would keep only the high bytes."""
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
def _as_data_loss(name: str) -> Iterator[None]:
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
    """Convert pixels to 1 (grey), 2 (grey and alpha), 3 (RGB) or 4 (RGBA) channels."""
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


class EncodedImages(Uneven):
    """A column of images that are decoded only when, and where, a later step reads them."""

    def array(self, index: int, window: Window = ()) -> Array:
        return next(EncodedImages([self._arrays[index]]).parts([window]))

    def parts(self, windows: Sequence[Window]) -> Iterator[Array]:
        # Each phase runs for all images before the next starts. Cropping and decoding then hold
        # the GIL only briefly, so other threads seldom have to wait for it.
        pairs: list[tuple[EncodedImage, Window]] = list(zip(self._arrays, windows, strict=True))
        crops = [x.plan_crop(window) if x.pixels is None else None for x, window in pairs]
        files = [crop and crop.contents() for crop in crops]
        for (image, window), crop, cropped in zip(pairs, crops, files, strict=True):
            whole = image.pixels
            pixels = image.part(window, crop, cropped) if whole is None else whole[window]
            image.is_read = True
            yield pixels

    def check(self) -> None:
        for index, image in enumerate(self._arrays):
            if not image.is_read:
                self.array(index)

    def dense(self, window: Window = ()) -> Array:
        first = self._arrays[0]
        batch = np.empty((len(self), *first.shape), first.dtype)
        for index, (image, pixels) in enumerate(zip(self._arrays, batch, strict=True)):
            if window or image.pixels is not None:
                pixels[window] = self.array(index, window)
            else:
                image.decode(pixels)
                image.pixels, image.is_read = pixels, True
        return batch
