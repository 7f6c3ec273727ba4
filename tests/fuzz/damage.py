"""Ways to damage bytes."""

EDGES = b"\x00\x01\x02\x07\x08\x0a\x10\x3f\x7f\x80\x81\xfe\xff"


def damaged(draw, data, words=(), start=0):
    """With up to four changes from `start` on. `words` are the format's own markers."""
    data = bytearray(data)
    for _ in range(draw.choice([0, 1, 1, 1, 1, 2, 2, 4])):
        at, size = draw.randint(min(start, len(data)), len(data)), draw.choice([1, 1, 2, 4, 9, 70])
        elsewhere = draw.randint(0, len(data))
        new = draw.choice(
            [
                b"",
                draw.randbytes(size),
                bytes([draw.choice(EDGES)]) * size,
                bytes(byte ^ 1 << draw.randrange(8) for byte in data[at : at + 1]),
                bytes(byte + draw.choice([1, 255]) & 255 for byte in data[at : at + 1]),
                data[elsewhere : elsewhere + size],
                draw.choice(words or [b""]),
            ]
        )
        data[at : at + draw.choice([len(new)] * 6 + [0, 0, size, len(data)])] = new
    return bytes(data)
