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
from typing import Any, Self

import numpy as np

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.data.elements import Array
from feedline.functions.image.decoding import jpeg
from feedline.tracing.ir.program import Window
from feedline.tracing.ir.uneven import Uneven

_DECODER_ERRORS = (OSError, SyntaxError, EOFError, ValueError, IndexError, struct.error, zlib.error)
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

    @classmethod
    def decode_all(cls, images: Sequence[Self], out: Array) -> None:
        """Decode images of one shape into the rows of `out`."""
        for image, pixels in zip(images, out, strict=True):
            image.decode(pixels)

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


@contextlib.contextmanager
def as_data_loss(name: str) -> Iterator[None]:
    """Turn what a decoder or a check raises for a bad file into a `DataLossError`."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except imported("PIL.Image").DecompressionBombError as error:
        raise InvalidArgumentError(
            f"{error} If that size is meant, raise PIL.Image.MAX_IMAGE_PIXELS and max_pixels."
        ) from None
    except _DECODER_ERRORS as error:
        raise DataLossError(f"The {name} is damaged: {error}.") from None


def with_channels(pixels: Array, channels: int) -> Array:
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


def as_dtype(pixels: Array, dtype: np.dtype[Any], widening: int = 256) -> Array:
    if dtype.kind == "f":
        return pixels * np.float32(1 / np.iinfo(pixels.dtype).max)
    if pixels.dtype == dtype:
        return pixels
    return pixels >> 8 if dtype == np.uint8 else pixels * np.uint16(widening)


@functools.cache
def imported(module: str) -> Any:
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
        if window or any(image.pixels is not None for image in self._arrays):
            for index, pixels in enumerate(batch):
                pixels[window] = self.array(index, window)
            return batch
        start = 0
        for _, group in itertools.groupby(self._arrays, type):
            images = list(group)
            images[0].decode_all(images, batch[start : (start := start + len(images))])
        for image, pixels in zip(self._arrays, batch, strict=True):
            image.pixels, image.is_read = pixels, True
        return batch
