"""The quick way of decoding a PNG gives what Pillow's gives, errors included."""

import io
import itertools
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.base import warmup
from feedline.functions.image.decoding.pillow_formats import Png
from feedline.kernels.png import unfilter

SAMPLES = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


def file_of(colour, rows, *chunks, data=None):
    width = (rows.shape[1] - 1) // SAMPLES[colour]
    header = b"IHDR" + struct.pack(">IIBBBBB", width, len(rows), 8, colour, 0, 0, 0)
    data = zlib.compress(rows.tobytes()) if data is None else data
    parts = [header, *chunks, b"IDAT" + data[:5], b"IDAT" + data[5:], b"IEND"]
    framed = ((len(x) - 4).to_bytes(4) + x + zlib.crc32(x).to_bytes(4) for x in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def random_rows(colour, width=9):
    rows = np.random.default_rng(colour).integers(
        0, 256, (40, 1 + width * SAMPLES[colour]), np.uint8
    )
    rows[:, 0] %= 5
    return rows


def outcome(data, *arguments):
    try:
        image = fl.io.decode_image(data, *arguments)
    except fl.Error as error:
        return type(error), str(error)
    return image.dtype, image.tolist()


def both_ways(monkeypatch, data, *arguments):
    for long in (np.inf, 0):
        monkeypatch.setattr(warmup, "LONG", long)
        yield outcome(data, *arguments)


@pytest.mark.parametrize("colour", SAMPLES)
def test_every_filter_and_conversion_gives_pillows_pixels(compiling, monkeypatch, colour):
    palette = [b"PLTE" + np.random.default_rng(0).bytes(768)] * (colour == 3)
    for first, channels, dtype in itertools.product(range(5), range(5), ["u1", "u2", "f4"]):
        (rows := random_rows(colour))[0, 0] = first
        ways = both_ways(monkeypatch, file_of(colour, rows, *palette), channels, dtype)
        expected = next(ways)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Png, "decode", None)
            assert next(ways) == expected


def test_paeths_predictor_is_right_for_small_numbers_and_ties():
    rows = np.random.default_rng(0).choice(np.uint8([0, 1, 2, 3, 254, 255]), (300, 301))
    rows[:, 0] = 4
    assert unfilter(rows[None], 1, images := np.empty((1, 300, 300), np.uint8))
    assert np.array_equal(images[0], Image.open(io.BytesIO(file_of(0, rows))))


ROWS = random_rows(0)
PACKED = zlib.compress(ROWS.tobytes())
UNUSUAL = {
    "an unknown filter": file_of(0, ROWS | 8),
    "a row too few": file_of(0, ROWS, data=zlib.compress(ROWS[1:].tobytes())),
    "a row too many": file_of(0, ROWS[1:], data=PACKED),
    "a wrong sum": file_of(0, ROWS, data=PACKED[:-1] + b"?"),
    "no sum": file_of(0, ROWS, data=PACKED[:-4]),
    "no deflate": file_of(0, ROWS, data=bytes(50)),
    "no palette": file_of(3, ROWS),
    "a short palette": file_of(3, ROWS, b"PLTE" + bytes(range(30))),
    "transparency": file_of(3, ROWS, b"PLTE" + bytes(range(256)) * 3, b"tRNS\0\7"),
    "no columns": file_of(0, ROWS[:, :1]),
    "cut": file_of(0, ROWS)[:-30],
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_an_unusual_file_fares_the_same_either_way(compiling, monkeypatch, name):
    slow, quick = both_ways(monkeypatch, UNUSUAL[name])
    assert quick == slow


def test_a_block_of_mixed_files_gives_what_each_gives_alone(compiling, monkeypatch):
    palette = b"PLTE" + np.random.default_rng(0).bytes(768)
    kinds = [file_of(x, random_rows(x), *[palette] * (x == 3)) for x in SAMPLES]
    others = [file_of(0, ROWS[::-1]), file_of(3, ROWS, b"PLTE" + bytes(range(256)) * 3)]
    files = [x for file in [*kinds, *others, *UNUSUAL.values()] for x in (file, others[0], file)]
    files += [kinds[1]] * 130  # More than one group.
    monkeypatch.setattr(warmup, "LONG", np.inf)
    alone = {file: outcome(file, 3) for file in set(files)}
    expected = [alone[file][1] for file in files if alone[file][0] == np.uint8]
    monkeypatch.setattr(warmup, "LONG", 0)
    images = fl.Dataset.from_tensor_slices(files).map(
        lambda file: fl.io.decode_png(file, 3), vectorize=True
    )
    with pytest.warns(UserWarning, match="ignore_errors"):
        assert [x.tolist() for x in images.ignore_errors()] == expected
