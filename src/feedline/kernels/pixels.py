"""Mirroring, converting and tinting images, whose rows hold the channels side by side."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel
from feedline.kernels.signatures import UNSIGNED


@inlined
def _mirror_row(row: Any, line: Any, channels: int) -> None:
    """Reverse a row, then restore each pixel's channel order. Both loops are vectorised."""
    for at in range(len(row)):
        line[np.uint64(at)] = row[np.uint64(len(row) - 1 - at)]
    for pixel in range(len(row) // channels):
        for channel in range(channels):
            turned = (pixel + 1) * channels - 1 - channel
            row[np.uint64(pixel * channels + channel)] = line[np.uint64(turned)]


@kernel(*(f"{x}[3d], const bool[1d], int64, {x}[1d]" for x in UNSIGNED))
def mirror(images: Any, chosen: Any, channels: int, line: Any) -> None:
    """Flip the chosen images in place, faster than NumPy does. `line` is scratch for one row."""
    for index in range(len(images)):
        for y in range(images.shape[1] if chosen[index] else 0):
            if channels == 3:  # As a constant, it unrolls the innermost loop.
                _mirror_row(images[index, y], line, 3)
            else:
                _mirror_row(images[index, y], line, channels)


_LOOK_UP = "const uint8[3d], const bool[1d], const {0}[2d], (int64, int64, int64), {0}[2d]"


@kernel(*map(_LOOK_UP.format, UNSIGNED))
def look_up(images: Any, is_flipped: Any, table: Any, steps: Any, results: Any) -> None:
    """Replace each byte of the images by its entry in its channel's row of `table`.

    Each row of `results` gets an image, mirrored if `is_flipped`. `steps` are the distances in it
    between two rows, two columns and two channels, and so give its layout.
    """
    channels, (down, across, between) = len(table), steps
    width = images.shape[2] // channels
    for index in range(len(images)):
        result = results[index]
        first, step = ((width - 1) * across, -across) if is_flipped[index] else (0, across)
        for y in range(images.shape[1]):
            row = images[index, y]
            for channel in range(channels):
                entries, start = table[channel], y * down + channel * between + first
                for x in range(width):
                    value = entries[row[np.uint64(x * channels + channel)]]
                    result[np.uint64(start + x * step)] = value


@kernel("const float32[2d], const float32[1d], float32[2d]")
def turn_hues(images: Any, turns: Any, results: Any) -> None:
    """Rotate the hues of flat RGB images. Each pixel keeps its maximum and its minimum."""
    zero, one, two = np.float32(0), np.float32(1), np.float32(2)
    four, six = np.float32(4), np.float32(6)
    for index in range(len(images)):
        image, result, shift = images[index], results[index], turns[index] * six
        for pixel in range(len(image) // 3):
            red, green, blue = image[3 * pixel], image[3 * pixel + 1], image[3 * pixel + 2]
            most = max(red, green, blue)
            spread = most - min(red, green, blue)
            # In sixths of a turn: red is at 0, green at 2 and blue at 4.
            nearest = zero if most == red else two if most == green else four
            lean = green - blue if most == red else blue - red if most == green else red - green
            hue = nearest + lean / (spread if spread > 0 else one) + shift
            for channel in range(3):
                away = hue - two * np.float32(channel)
                away = abs(away - six * np.floor(away / six + one / two))
                result[3 * pixel + channel] = most - spread * min(max(away - one, zero), one)


@kernel("const float32[2d], const float32[1d], float32[2d]")
def scale_saturations(images: Any, factors: Any, results: Any) -> None:
    """Scale the saturation of flat RGB images, but never take a pixel's minimum below 0."""
    zero, one = np.float32(0), np.float32(1)
    for index in range(len(images)):
        image, result, factor = images[index], results[index], max(factors[index], zero)
        for pixel in range(len(image) // 3):
            red, green, blue = image[3 * pixel], image[3 * pixel + 1], image[3 * pixel + 2]
            most = max(red, green, blue)
            spread = most - min(red, green, blue)
            scale = min(factor, max(most, zero) / (spread if spread > 0 else one))
            for channel in range(3):
                result[3 * pixel + channel] = most - (most - image[3 * pixel + channel]) * scale
