"""Raw bytes, and patches of small images."""

import struct

import numpy as np

from benchmarks.corpus import on

MEAN, DEVIATION = np.float32([0.49, 0.48, 0.45]), np.float32([0.25, 0.24, 0.26])


def records(rng):
    return [bytes([rng.integers(10)]) + rng.bytes(3072) for _ in range(1500)]


def packets(rng):
    return [struct.pack("<IH6f", n, n % 7, *rng.normal(size=6)) for n in range(4000)]


def images(rng):
    return list(rng.integers(0, 256, (1000, 32, 32, 3), np.uint8))


def pixel_strings(rng):
    return [" ".join(map(str, row)) for row in rng.integers(0, 256, (500, 576)).tolist()]


@on(records)
def labelled_picture(record):
    pixels = np.frombuffer(record, np.uint8, offset=1).reshape(3, 32, 32).transpose(1, 2, 0)
    return (pixels.astype(np.float32) / 255 - MEAN) / DEVIATION, record[0]


@on(packets)
def sensor_packet(packet):
    _, activity, *readings = struct.unpack("<IH6f", packet)
    return np.array(readings, np.float32), activity


@on(images)
def patches(image):
    height, width, channels = image.shape
    grid = image.reshape(height // 4, 4, width // 4, 4, channels).swapaxes(1, 2)
    return grid.reshape(-1, 16 * channels) / np.float32(255)


@on(images, draws=True)
def pad_and_crop(image):
    top, left = np.random.randint(0, 9, 2)
    crop = np.pad(image, ((4, 4), (4, 4), (0, 0)), "reflect")[top : top + 32, left : left + 32]
    return crop[:, ::-1] if np.random.rand() < 0.5 else crop


@on(pixel_strings)
def parse_pixels(text):
    return np.array([int(value) for value in text.split()], np.uint8).reshape(24, 24, 1)
