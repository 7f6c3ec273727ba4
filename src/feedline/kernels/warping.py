"""Affine warps of images that lie end to end.

Each row of `frames` has an image's start, height, width and channels, and each row of `targets`
has its result's. A row of `maps` is a 2x3 matrix. It takes a point (x, y) of the result to the
point of the image that it shows, both in pixels from the top left corner.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel

_WARP = "const {0}[1d], const int64[2d], const float64[2d], const {0}[1d], {0}[1d], const int64[2d]"


@inlined
def _copy_pixel(source: Any, start: int, size: int, target: Any, at: int) -> None:
    for byte in range(size):
        target[np.uint64(at + byte)] = source[np.uint64(start + byte)]


@kernel(_WARP.format("uint8"))
def warp_nearest(
    pixels: Any, frames: Any, maps: Any, fill: Any, results: Any, targets: Any
) -> None:
    """It only moves pixels, so it takes any dtype, with each byte of a pixel as a channel."""
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        at, new_height, new_width, _ = targets[index]
        u_by_x, u_by_y, u_shift, v_by_x, v_by_y, v_shift = maps[index]
        for y in range(new_height):
            u = u_by_x / 2 + u_by_y * (y + 0.5) + u_shift
            v = v_by_x / 2 + v_by_y * (y + 0.5) + v_shift
            for _ in range(new_width):
                if 0 <= u < width and 0 <= v < height:
                    source, place = pixels, start + (int(v) * width + int(u)) * channels
                else:
                    source, place = fill, 0
                if channels == 3:  # As a constant, it unrolls the loop.
                    _copy_pixel(source, place, 3, results, at)
                else:
                    _copy_pixel(source, place, channels, results, at)
                u, v, at = u + u_by_x, v + v_by_x, at + channels


@inlined
def _interpolated(a: Any, b: Any, c: Any, d: Any, across: Any, down: Any) -> Any:
    """A value among four, of which `a` and `b` are the upper two."""
    upper = np.float32(a) + (np.float32(b) - np.float32(a)) * across
    lower = np.float32(c) + (np.float32(d) - np.float32(c)) * across
    return upper + (lower - upper) * down


@kernel(_WARP.format("uint8"), _WARP.format("float32"))
def warp_bilinear(
    pixels: Any, frames: Any, maps: Any, fill: Any, results: Any, targets: Any
) -> None:
    """Pixels beyond the image's edge count as `fill`."""
    rounding = np.float32(0.5 if pixels.itemsize == 1 else 0)
    for index in range(len(frames)):
        start, height, width, channels = frames[index]
        at, new_height, new_width, _ = targets[index]
        u_by_x, u_by_y, u_shift, v_by_x, v_by_y, v_shift = maps[index]
        line = width * channels
        for y in range(new_height):
            # Half a pixel further on, the whole parts are those of the lower right neighbour.
            u = u_by_x / 2 + u_by_y * (y + 0.5) + u_shift + 0.5
            v = v_by_x / 2 + v_by_y * (y + 0.5) + v_shift + 0.5
            for _ in range(new_width):
                if not (0 < u < width + 1 and 0 < v < height + 1):
                    _copy_pixel(fill, 0, channels, results, at)
                    u, v, at = u + u_by_x, v + v_by_x, at + channels
                    continue
                column, row = int(u), int(v)
                across, down = np.float32(u - column), np.float32(v - row)
                first = start + row * line + column * channels
                if channels == 3 and 0 < column < width and 0 < row < height:  # Most pixels.
                    for channel in range(3):
                        place = first + channel
                        a, b = pixels[np.uint64(place - line - 3)], pixels[np.uint64(place - line)]
                        c, d = pixels[np.uint64(place - 3)], pixels[np.uint64(place)]
                        value = _interpolated(a, b, c, d, across, down)
                        results[np.uint64(at + channel)] = value + rounding
                else:
                    left, right, upper, lower = column > 0, column < width, row > 0, row < height
                    for channel in range(channels):
                        place, outside = first + channel, fill[channel]
                        a = pixels[place - line - channels] if upper & left else outside
                        b = pixels[place - line] if upper & right else outside
                        c = pixels[place - channels] if lower & left else outside
                        d = pixels[place] if lower & right else outside
                        results[at + channel] = _interpolated(a, b, c, d, across, down) + rounding
                u, v, at = u + u_by_x, v + v_by_x, at + channels
