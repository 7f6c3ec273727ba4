"""Encoded images, which are decoded when their pixels are needed, and only as far as that."""

from __future__ import annotations

import functools
import importlib
import io
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.core.elements import Array
from feedline.core.errors import DataLossError, InvalidArgumentError
from feedline.tracing.uneven import Uneven

_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_BASELINE_MARKERS = (0xC0, 0xC1)
_SCAN_MARKER = 0xDA
_END_MARKER = b"\xff\xd9"
_DAMAGE = ("premature end", "bad huffman", "bad arithmetic", "instead of rst")
"""Among libjpeg's warnings, those that mean pixels were lost."""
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
    """Whether a GIF has an axis for its frames."""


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
    def decode(self, rows: int, out: Array) -> None:
        """Fill at least the first `rows` of an array of this shape."""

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
    formats = {b"\x89PNG": "Png", b"GIF8": "Gif", b"BM": "Bmp", b"RIFF": "WebP"}
    for start, name in formats.items():
        if head.startswith(start) and (name != "WebP" or head[8:12] == b"WEBP"):
            return _Other(contents, settings, name)
    raise InvalidArgumentError(
        f"Expected a JPEG, PNG, GIF, BMP or WebP file, but got {head!r}. "
        "To decode the file at a path, pass it through fl.io.read_file first."
    )


class _Jpeg(Picture):
    def __init__(self, contents: memoryview, settings: Settings):
        super().__init__(contents, settings)
        # Segment by segment, since an earlier one may hold a thumbnail with a size of its own.
        frames = (x.start for x in _segments(contents) if contents[x.start + 1] in _FRAME_MARKERS)
        if not (at := next(frames, 0)):
            raise DataLossError("The JPEG is damaged: its header gives no size.")
        self._frame = at
        height, width, components = struct.unpack_from(">HHB", contents, self._frame + 5)
        self._require_small(height, width)
        if settings.channels not in (0, 1, 3):
            raise InvalidArgumentError(
                f"A JPEG decodes to 1 or 3 channels, not {settings.channels}."
            )
        channels = settings.channels or (1 if components == 1 else 3)
        self.shape = (-(-height // settings.ratio), -(-width // settings.ratio), channels)
        self._has_inks = components == 4

    def decode(self, rows: int, out: Array) -> None:
        direct = self.dtype == np.uint8 and not self._has_inks
        pixels = (
            out
            if direct
            else np.empty((*out.shape[:2], 4 if self._has_inks else out.shape[2]), np.uint8)
        )
        contents, at = self._contents, self._frame
        rows += 2  # Colour is smoothed between neighbouring rows.
        can_stop = contents[at + 1] in _BASELINE_MARKERS and contents[-2:] == _END_MARKER
        if rows < len(out) and can_stop and self._settings.ratio == 1:
            # Told that the image is this short, the decoder stops there.
            parts = contents[: at + 5], rows.to_bytes(2), contents[at + 7 :]
            contents = memoryview(b"".join(parts))
        self._decode(contents, pixels)
        if self._has_inks:
            pixels = _from_inks(pixels, b"Adobe" in bytes(contents[:at]), out.shape[2])
        if not direct:
            out[...] = _as_dtype(pixels, self.dtype)

    def _decode(self, contents: memoryview, out: Array, *, strict: bool = True) -> None:
        settings, scaled = self._settings, self._settings.ratio > 1
        try:
            _import("simplejpeg").decode_jpeg(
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
        except ValueError as error:
            if contents is not self._contents and _stopped_short(str(error)):
                return
            ends = (data := bytes(contents)).rfind(_END_MARKER) > data.rfind(b"\xff\xda")
            damaged = not ends or any(words in str(error).lower() for words in _DAMAGE)
            if not strict or (damaged and not settings.recovers):
                raise DataLossError(f"The JPEG is damaged: {error}.") from None
            self._decode(memoryview(_tidied(data)), out, strict=False)


def _stopped_short(warning: str) -> bool:
    """Whether libjpeg's first warning came after the last row, about the data that was left."""
    return warning.endswith("extraneous bytes before marker 0xd9")


def _segments(contents: bytes | memoryview) -> Iterator[slice]:
    """Where the parts of the header are. The last has all the rest of the file."""
    at = 2
    while at < len(contents) - 10:
        if (marker := contents[at + 1] if contents[at] == 0xFF else 0) == _SCAN_MARKER:
            yield slice(at, None)
            return
        if marker in (0, 0xFF):
            at += 1
        else:
            yield slice(at, at := at + 2 + int.from_bytes(contents[at + 2 : at + 4]))
    raise DataLossError("The JPEG is damaged: it ends within its header.")


def _tidied(contents: bytes) -> bytes:
    """Without the harmless faults that simplejpeg refuses in a header: stray bytes, a version."""
    parts = (contents[segment] for segment in _segments(contents))
    fixed = (x[:9] + b"\1" + x[10:] if x[4:9] == b"JFIF\0" else x for x in parts)
    return b"".join([contents[:2], *fixed])


def _from_inks(inks: Array, inverted: bool, channels: int) -> Array:
    light = (inks if inverted else 255 - inks).astype(np.uint16)
    return _with_channels((light[..., :3] * light[..., 3:] // 255).astype(np.uint8), channels)


class _Other(Picture):
    def __init__(self, contents: memoryview, settings: Settings, name: str):
        super().__init__(contents, settings)
        # Not by `Image.open`, which has a pixel limit of its own and would try other formats.
        self._class = getattr(_import(f"PIL.{name}ImagePlugin"), f"{name}ImageFile")
        self._name = name.upper()
        try:
            image = self._open()
            frames = [image.n_frames] if settings.animated and name == "Gif" else []
        except _PILLOW_ERRORS as error:
            raise DataLossError(f"The {self._name} is damaged: {error}.") from None
        self._require_small(*frames, image.height, image.width)
        self._is_deep = name == "Png" and contents[24] == 16
        is_grey = name == "Png" and contents[25] in (0, 4)
        has_alpha = name != "Gif" and image.has_transparency_data
        self._mode = ("L" if is_grey else "RGB") + "A" * has_alpha
        self.shape = (*frames, image.height, image.width, settings.channels or len(self._mode))

    def decode(self, rows: int, out: Array) -> None:
        try:
            image = self._open()
            for index, frame in enumerate(out if out.ndim == 4 else [out]):
                image.seek(index)
                pixels = (
                    self._deep(image) if self._is_deep else np.asarray(image.convert(self._mode))
                )
                pixels = _with_channels(np.atleast_3d(pixels), out.shape[-1])
                # As in TensorFlow, only a PNG's white is the largest uint16.
                frame[...] = _as_dtype(pixels, self.dtype, 256 + (self._name == "PNG"))
        except _PILLOW_ERRORS as error:
            raise DataLossError(f"The {self._name} is damaged: {error}.") from None

    def _open(self) -> Any:
        return self._class(io.BytesIO(self._contents))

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


_PILLOW_ERRORS = (OSError, SyntaxError, EOFError, ValueError, IndexError, struct.error)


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
    try:
        return importlib.import_module(module)
    except ImportError as error:
        error.add_note('To decode images, run: pip install "feedline[image]"')
        raise


class Pictures(Uneven):
    def array(self, index: int, reach: int | None = None) -> Array:
        picture: Picture = self._arrays[index]
        if picture.pixels is not None:
            return picture.pixels
        return _decoded(picture, reach, np.empty(picture.shape, picture.dtype))

    def check(self) -> None:
        for index, picture in enumerate(self._arrays):
            if not picture.is_read:
                self.array(index)

    def dense(self, reach: int | None = None) -> Array:
        first = self._arrays[0]
        batch = np.empty((len(self), *first.shape), first.dtype)
        for picture, pixels in zip(self._arrays, batch, strict=True):
            if picture.pixels is not None:
                pixels[...] = picture.pixels
            else:
                _decoded(picture, reach, pixels)
                picture.pixels = pixels if reach is None else None
        return batch


def _decoded(picture: Picture, reach: int | None, out: Array) -> Array:
    picture.decode(len(out) if reach is None else reach, out)
    picture.is_read = True
    return out
