"""TFRecord frames and Protocol Buffers messages, written and read slowly and plainly."""

import struct


def _remainder(byte):
    for _ in range(8):
        byte = (byte >> 1) ^ (byte & 1) * 0x82F63B78
    return byte


_REMAINDERS = list(map(_remainder, range(256)))


def crc32c(data):
    checksum = 0xFFFFFFFF
    for byte in data:
        checksum = (checksum >> 8) ^ _REMAINDERS[(checksum ^ byte) & 255]
    return checksum ^ 0xFFFFFFFF


def checked(data):
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def frames(payloads):
    return b"".join(checked(struct.pack("<Q", len(x))) + checked(x) for x in payloads)


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    payload = b"".join(parts)
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def integers(*values, packed=True):
    if packed:
        return field(3, field(1, *map(varint, values)))
    return field(3, *(b"\x08" + varint(value) for value in values))


def floats(*values, packed=True):
    raw = [struct.pack("<f", value) for value in values]
    return field(2, field(1, *raw)) if packed else field(2, *(b"\x0d" + item for item in raw))


def strings(*values):
    return field(1, *(field(1, value) for value in values))


def entry(key, value):
    return field(1, field(1, key.encode()), field(2, value))


def example(**features):
    return field(1, *map(entry, features, features.values()))


def feature_lists(**lists):
    steps = (b"".join(field(1, step) for step in steps) for steps in lists.values())
    return field(2, *map(entry, lists, steps))
