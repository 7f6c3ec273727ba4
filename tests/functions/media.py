"""Images and sounds for the tests of their decoders."""

import io
import struct
import wave
import zlib

import numpy as np
from PIL import Image


def photo(height, width, channels=3, seed=0):
    """Smooth, with some noise, as photos are."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, :width, :1][:2]
    waves = np.sin(y * rng.random(channels) / 3) * np.cos(x * rng.random(channels) / 3)
    return (128 + 100 * waves + rng.integers(-20, 20, waves.shape)).astype(np.uint8)


def encoded(pixels, format, mode=None, **options):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    (image.convert(mode) if mode else image).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def png_chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def png(header, data, *others):
    """From the fields of its header, its compressed rows, and any chunks between them."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", *header), *others, b"IDAT" + data, b"IEND"]
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(png_chunk, chunks))


def deep_png(pixels):
    """Of 16 bits a sample, which Pillow can't write in colour."""
    height, width, channels = pixels.shape
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels))
    return png((width, height, 16, [0, 4, 2, 6][channels - 1], 0, 0, 0), data)


def animation(count):
    first, *rest = (Image.fromarray(photo(6, 8, seed=n)).quantize(16) for n in range(count))
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=rest)
    return file.getvalue()


def wav(frames, channels, width=2):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, width, 8000, 0, "NONE", ""))
        writer.writeframes(frames)
    return file.getvalue()
