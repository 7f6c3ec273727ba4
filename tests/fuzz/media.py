"""Targets for images and sound."""

import functools
import io
import warnings
import wave

import numpy as np
from PIL import Image, ImageFile

import feedline as fl
from feedline.functions.image.decoding.decoders import open_image
from feedline.functions.image.decoding.encoded import DecodeSettings
from tests.functions.audio import sounds
from tests.functions.media import animation, deep_png, encoded, photo, png_chunk, wav
from tests.fuzz.damage import damaged

MAX_PIXELS = 1 << 20
MARKERS = [b"\xff" + bytes([x]) for x in b"\x00\xff\xc0\xc2\xc4\xd0\xd1\xd8\xd9\xda\xdd"]


@functools.cache
def sound_jpeg(mode, size, is_noise, **options):
    """Noise is long enough for several walkers."""
    pixels = photo(*size) * (77 if is_noise else 1)
    return encoded(pixels, "JPEG", mode, quality=90 if is_noise else 60, **options)


def damaged_jpeg(draw, **options):
    data = sound_jpeg(
        draw.choice(["L", "RGB", "RGB", "CMYK"]),
        draw.choice([(41, 70), (72, 96)]),
        draw.random() < 0.3,
        subsampling=draw.randrange(3),
        optimize=draw.random() < 0.3,
        restart_marker_blocks=draw.choice([0, 0, 1, 5]),
        **options,
    )
    scan = data.index(b"\xff\xda") + 14
    if draw.random() < 0.4:
        return damaged(draw, data[:scan], MARKERS, 3) + data[scan:]
    return damaged(draw, data[:-2], MARKERS, scan) + data[-2:]


def decoded(decode, data, **options):
    """`None` if it is refused."""
    try:
        return decode(data, max_pixels=MAX_PIXELS, **options)
    except fl.Error:
        return None


def by_pillow(data, mode):
    """`None` if it is refused."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode))
    except (OSError, SyntaxError, ValueError):
        return None


def jpeg_crop(draw):
    data = damaged_jpeg(draw)
    top, left = draw.randrange(32), draw.randrange(60)
    rows, columns = range(top, top + draw.randint(1, 9)), range(left, left + draw.randint(1, 9))
    try:
        image = open_image(memoryview(data), DecodeSettings(3, np.dtype(np.uint8), MAX_PIXELS))
    except fl.Error:
        return "refused"
    window = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
    if not (cut := image.plan_crop(window)) or not (smaller := cut.contents()):
        return "not cut"
    whole = decoded(fl.io.decode_jpeg, data, channels=3)
    try:
        part = image.part(window, cut, smaller)
    except fl.DataLossError:
        assert whole is None
        return "refused"
    assert np.array_equal(part, whole[window])
    return "same as the whole"


def jpeg_whole(draw):
    data = damaged_jpeg(draw, progressive=draw.random() < 0.5)
    if has_stray_bytes := draw.random() < 0.6:  # They send it through the check of its scans.
        data = data[:2] + b"\xff\xfe\0\2stray" + data[2:]
    found = decoded(fl.io.decode_jpeg, data, dct_method="INTEGER_ACCURATE")
    if found is None:
        first, second = (
            decoded(fl.io.decode_jpeg, data, ratio=2, try_recover_truncated=True) for _ in range(2)
        )
        assert np.array_equal(first, second)  # Old memory would differ.
        return "refused"
    if b"\xff\xee\0\x0eAdobe" not in data and b"\4C" in data[:300]:
        return "inks without Adobe's marker"  # Pillow inverts them even so, unlike TensorFlow.
    expected = by_pillow(data, "RGB" if found.shape[2] == 3 else "L")
    if expected is None:
        return "refused by Pillow alone"
    assert np.abs(found.astype(int) - expected).max() <= 1
    return "same as Pillow, rewritten" if has_stray_bytes else "same as Pillow"


@functools.cache
def sound_images():
    pixels = photo(9, 11)
    return [
        *(encoded(pixels, "PNG", mode) for mode in ("RGB", "LA", "P", "1")),
        deep_png(pixels.astype(np.uint16) * 257),
        *(encoded(pixels, "BMP", mode) for mode in ("RGB", "P", "1")),
        *(encoded(pixels, "WEBP", lossless=flag) for flag in (False, True)),
        encoded(photo(20, 9), "GIF"),
        animation(3),
    ]


def with_sound_checksums(png):
    chunks, at = [png[:8]], 8
    while at + 12 <= len(png):
        stop = at + 12 + int.from_bytes(png[at : at + 4])
        chunks.append(png_chunk(png[at + 4 : stop - 4]))
        at = stop
    return b"".join(chunks)


def other_images(draw):
    sound = draw.choice(sound_images())
    data = damaged(draw, sound)
    if sound.startswith(b"\x89PNG") and draw.random() < 0.7:
        data, sound = with_sound_checksums(data), b""
    results = []
    for ImageFile.LOAD_TRUNCATED_IMAGES in (True, False):
        results.append(decoded(fl.io.decode_image, data, channels=3))
    assert np.array_equal(*results)
    if (found := results[0]) is None:
        return "refused"
    if sound.startswith(b"\x89PNG"):
        assert np.array_equal(found, fl.io.decode_image(sound, 3))
    if (expected := by_pillow(data, "RGB")) is None:
        return "refused by Pillow alone"
    assert np.array_equal(found[0] if found.ndim == 4 else found, expected)
    return "same as Pillow"


def image_operations(draw):
    """The sizes come from a file, so they may be anything."""
    height, width, *size = (draw.choice([1, 1, 2, 3, 8, 17, 64]) for _ in range(4))
    image = photo(height, width, draw.choice([1, 3, 4]))
    method = draw.choice(
        "bilinear nearest bicubic area lanczos3 lanczos5 gaussian mitchellcubic".split()
    )
    assert np.array_equal(fl.image.flip_left_right(image), image[:, ::-1])
    flat = fl.image.resize(np.full_like(image, 9), size, method, antialias=draw.random() < 0.5)
    assert np.allclose(flat, np.full((*size, image.shape[2]), 9), atol=1e-3)
    return "same"


def sound(draw):
    channels, width = draw.randint(1, 3), draw.randint(1, 4)
    data = wav(draw.randbytes(channels * width * draw.randint(0, 9)), channels, width)
    data = damaged(draw, data, [b"data", b"fmt ", b"LIST\1\0\0\0a\0"])
    try:
        audio, rate = fl.io.decode_wav(data)
    except fl.Error:
        return "refused"
    try:
        # `wave` goes by the size of the whole file, which writers often get wrong.
        with wave.open(io.BytesIO(data[:4] + b"\xff" * 4 + data[8:])) as file:
            header, frames = file.getparams(), file.readframes(len(audio))
    except (wave.Error, EOFError):
        return "refused by wave alone"
    if header.nframes == 0 < len(audio) or header.nframes > len(data):
        return "of an open size"
    assert (audio.shape, rate) == ((header.nframes, header.nchannels), header.framerate)
    width = header.sampwidth
    samples = (frames[at : at + width] for at in range(0, len(frames), width))
    numbers = [
        int.from_bytes(x, "little", signed=True) if width > 1 else x[0] - 128 for x in samples
    ]
    assert np.allclose(audio.reshape(-1), np.array(numbers) / 2 ** (8 * width - 1), atol=1e-7)
    return "same as wave"


@functools.cache
def _coded_sounds():
    files = {x: sounds.encoded(sounds.clip(9000, 2), x) for x in ("flac", "vorbis", "opus", "mp3")}
    return [(name, data, sounds.by_soundfile(data)) for name, data in files.items()]


def coded_sound(draw):
    """Checksums let no change through. An MP3 has none, and its header says how much to trim."""
    name, data, whole = draw.choice(_coded_sounds())
    try:
        audio, _ = fl.audio.decode(damaged(draw, data, [b"OggS", b"\xff\xf8", b"\xff\xf3", b"ID3"]))
    except fl.Error:
        return "refused"
    if name == "mp3":
        assert len(audio) >= len(whole) - 2 * 4095
        return "an MP3"
    assert np.array_equal(audio, whole)
    return "same"


TARGETS = {
    x.__name__: x
    for x in (coded_sound, jpeg_crop, jpeg_whole, other_images, image_operations, sound)
}
