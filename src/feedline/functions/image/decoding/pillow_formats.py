"""Decodes BMP, WebP, GIF and PNG with Pillow."""

import itertools
from typing import Any

import numpy as np

from feedline.data.elements import Array
from feedline.functions.image.decoding import damage_checks
from feedline.functions.image.decoding.encoded import (
    DecodeSettings,
    EncodedImage,
    as_data_loss,
    as_dtype,
    imported,
    with_channels,
)


class _PillowImage(EncodedImage):
    plugin: str
    """Pillow's name for the format."""
    widening = 256
    """What makes a uint16 of a byte. As in TensorFlow, only a PNG's white becomes the largest."""

    def __init__(self, contents: memoryview, settings: DecodeSettings):
        super().__init__(contents, settings)
        # `Image.open` would apply a pixel limit of its own, and would try other formats.
        self._class = getattr(imported(f"PIL.{self.plugin}ImagePlugin"), f"{self.plugin}ImageFile")
        self._file: Any = contents
        with as_data_loss(self.plugin.upper()):
            self._check()
            image = self._open()
        frames = self._frame_axis(image) if settings.animated else []
        self._require_small(*frames, image.height, image.width)
        self._mode = self._mode_of(image)
        self.shape = (*frames, image.height, image.width, settings.channels or self._channels())

    def decode(self, out: Array) -> None:
        with as_data_loss(self.plugin.upper()):
            image = self._open()
            for index, frame in enumerate(out if out.ndim == 4 else [out]):
                pixels = with_channels(np.atleast_3d(self._frame(image, index)), out.shape[-1])
                frame[...] = as_dtype(pixels, self.dtype, self.widening)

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


class Bmp(_PillowImage):
    plugin = "Bmp"


class WebP(_PillowImage):
    plugin = "WebP"

    def _frame_axis(self, image: Any) -> list[int]:
        return [image.n_frames] if image.is_animated else []


class Gif(_PillowImage):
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
        imported("PIL.Image").frombytes("P", size, data, "gif", code_bits, False, -1)
        return super()._frame(image, index)


class Png(_PillowImage):
    plugin, widening = "Png", 257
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
