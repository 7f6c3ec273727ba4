"""Changes of tone and colour, made in place on images that lie end to end in `pixels`.

Each row of `frames` has an image's start, height, width and channels, and `amounts` has a number
for each. No image is empty. Pixels are floats from 0 to 1, or bytes, which are rounded down as
in torchvision.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.kernels.compiler import Kernel, inlined, kernel

_ZERO, _ONE = np.float32(0), np.float32(1)
_RED, _GREEN, _BLUE = np.float32(0.2989), np.float32(0.587), np.float32(0.114)
_AMOUNTS = "const float32[1d]"


def _tone_kernel(others: str) -> Callable[[Callable[..., None]], Kernel[..., None]]:
    signatures = (f"{x}[1d], const int64[2d], {others}" for x in ("uint8", "float32"))
    return kernel(*signatures, error_model="numpy")


@inlined
def _clipped(value: Any, pixels: Any) -> Any:
    return min(max(value, _ZERO), np.float32(255 if pixels.itemsize == 1 else 1))


@inlined
def _grey(image: Any, pixel: int) -> Any:
    red, green, blue = image[3 * pixel], image[3 * pixel + 1], image[3 * pixel + 2]
    grey = _RED * np.float32(red) + _GREEN * np.float32(green) + _BLUE * np.float32(blue)
    return np.floor(grey) if image.itemsize == 1 else grey


@_tone_kernel(f"{_AMOUNTS}, bool")
def scale(pixels: Any, frames: Any, factors: Any, about_mean: bool) -> None:
    """Multiply each value's distance from black, or from the image's mean grey."""
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        image, factor = pixels[start : start + height * width * channels], factors[index]
        total = np.float64(0)
        for pixel in range(height * width * about_mean):
            total += _grey(image, pixel) if channels == 3 else np.float32(image[pixel])
        offset = np.float32(total / (height * width)) * (_ONE - factor)
        for at in range(len(image)):
            image[at] = _clipped(np.float32(image[at]) * factor + offset, image)


@_tone_kernel(_AMOUNTS)
def saturate(pixels: Any, frames: Any, factors: Any) -> None:
    """Multiply each value's distance from its own pixel's grey."""
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        image, factor = pixels[start:], factors[index]
        for pixel in range(height * width if channels == 3 else 0):
            offset = _grey(image, pixel) * (_ONE - factor)
            for channel in range(3):
                value = np.float32(image[3 * pixel + channel])
                image[3 * pixel + channel] = _clipped(value * factor + offset, image)


@_tone_kernel(f"{_AMOUNTS}, float32[2d]")
def sharpen(pixels: Any, frames: Any, factors: Any, lines: Any) -> None:
    """Multiply each value's distance from a blurred copy. The image's rim stays as it is.

    `lines` is room for four rows: three as they were before the change, and their sums.
    """
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        length, sums, blur_share = width * channels, lines[3], _ONE - factors[index]
        for y in range(height):
            below, row = lines[y % 3], pixels[start + y * length :]
            above, middle = lines[(y + 1) % 3], lines[(y + 2) % 3]
            for at in range(length):
                below[at] = row[at]
            if y < 2:
                continue
            for at in range(length):
                sums[at] = above[at] + middle[at] + below[at]
            centres, rights, values = sums[channels:], sums[2 * channels :], middle[channels:]
            result = pixels[start + (y - 1) * length + channels :]
            for at in range(length - 2 * channels):
                value = values[at]
                blurred = sums[at] + centres[at] + rights[at] + np.float32(4) * value
                blurred *= np.float32(1 / 13)
                blurred = np.rint(blurred) if pixels.itemsize == 1 else blurred
                result[at] = _clipped(value + (blurred - value) * blur_share, pixels)


@_tone_kernel(f"{_AMOUNTS}, bool")
def remap(pixels: Any, frames: Any, amounts: Any, solarizes: bool) -> None:
    """Posterize to so many levels, or else invert the values from that share of white up."""
    white, span = np.float32(255), np.float32(256)
    if pixels.itemsize > 1:
        white = span = _ONE
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        image, amount = pixels[start : start + height * width * channels], amounts[index]
        threshold, step, per_step = amount * white, span / amount, amount / span
        for at in range(len(image)):
            value = np.float32(image[at])
            if solarizes:
                image[at] = white - value if value >= threshold else value
            else:
                image[at] = min(max(np.floor(value * per_step), _ZERO), amount - _ONE) * step


@_tone_kernel("float32[2d]")
def stretch(pixels: Any, frames: Any, lines: Any) -> None:
    """Stretch each channel from black to white, unless it is flat. `lines` is room for two rows.

    Extremes and scales are kept for each column, so that the loops over a row are vectorised.
    """
    per_white = np.float32(1 / 255 if pixels.itemsize == 1 else 1)
    lows, highs = lines[0], lines[1]
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        length = width * channels
        for at in range(length):
            lows[at] = highs[at] = pixels[start + at]
        for y in range(height):
            row = pixels[start + y * length :]
            for at in range(length):
                value = np.float32(row[at])
                lows[at], highs[at] = min(lows[at], value), max(highs[at], value)
        for channel in range(channels):
            low, high = lows[channel], highs[channel]
            for at in range(channel, length, channels):
                low, high = min(low, lows[at]), max(high, highs[at])
            low, step = (low, (high - low) * per_white) if high > low else (_ZERO, _ONE)
            for at in range(channel, length, channels):
                lows[at], highs[at] = low, step
        for y in range(height):
            row = pixels[start + y * length :]
            for at in range(length):
                row[at] = _clipped((np.float32(row[at]) - lows[at]) / highs[at], row)


@kernel("uint8[1d], const int64[2d], int64[1d]")
def equalize(pixels: Any, frames: Any, table: Any) -> None:
    """Flatten each channel's histogram, as Pillow does. `table` is room for 256 numbers."""
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        image, count = pixels[start:], height * width
        for channel in range(channels):
            for level in range(256):
                table[level] = 0
            for pixel in range(count):
                table[image[np.uint64(pixel * channels + channel)]] += 1
            brightest = 255
            while not table[brightest]:
                brightest -= 1
            step = (count - table[brightest]) // 255
            darker = step // 2
            for level in range(256):
                equalized = min(darker // step, 255) if step else level
                darker += table[level]
                table[level] = equalized
            for pixel in range(count):
                at = np.uint64(pixel * channels + channel)
                image[at] = table[image[at]]
