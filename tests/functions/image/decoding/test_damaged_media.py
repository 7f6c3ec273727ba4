"""A damaged image or sound is a `DataLossError`, and one with a harmless fault decodes."""

import io
import re
import struct
import tarfile
import zlib

import numpy as np
import pytest
from PIL import Image, ImageFile

import feedline as fl
from tests.functions.media import animation, encoded, photo, png, png_chunk, wav
from tests.helpers import stream

SCAN, TABLES, END = b"\xff\xda", b"\xff\xc4", b"\xff\xd9"
REFUSED = [("error", "DataLossError")]


@pytest.fixture(autouse=True)
def _lenient_pillow(monkeypatch):
    """Many training scripts set this, and Pillow then passes over most damage."""
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)


def spliced(data, at, new, replaced=0):
    return data[:at] + new + data[at + replaced :]


def scan_start(data):
    at = data.index(SCAN)
    return at + 2 + int.from_bytes(data[at + 2 : at + 4])


def inside_scan(data):
    """A place in the last scan's coded data, some way from its end."""
    return (data.rindex(SCAN) + len(data)) // 2


JPEGS = {
    name: encoded(photo(64, 80), "JPEG", **options)
    for name, options in {
        "baseline": {},
        "grey": {"mode": "L", "optimize": True},
        "restarts": {"restart_marker_blocks": 3},
        "progressive": {"progressive": True},
        "progressive with restarts": {"progressive": True, "restart_marker_rows": 1},
        "inks": {"mode": "CMYK"},
        "rare sampling": {"mode": "CMYK", "subsampling": 2},
        "progressive with rare sampling": {"mode": "CMYK", "subsampling": 2, "progressive": True},
    }.items()
}
HARMLESS = {
    "nothing": lambda x: x,
    "stray header bytes": lambda x: spliced(x, x.index(b"\xff\xdb"), b"\1\2\3"),
    "a stray restart marker": lambda x: spliced(x, x.index(b"\xff\xdb"), b"\1\xff\xd3"),
    "a version": lambda x: x.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "a colour profile": lambda x: spliced(x, 2, b"\xff\xe2\0\x11ICC_PROFILE\0\7\1x"),
    "the scan's band": lambda x: x if b"\xff\xc2" in x else spliced(x, scan_start(x) - 2, b"\0", 1),
    "zeros after the scan": lambda x: x[:-2] + bytes(50) + END,
    "junk after the scan": lambda x: x[:-2] + b"some bytes that a camera left" + END,
    "fill after the scan": lambda x: x[:-2] + b"\xff" * 9 + END,
    "bytes before restarts": lambda x: re.sub(rb"(?=\xff[\xd0-\xd7])", bytes(11), x),
    "bytes after the end": lambda x: x + SCAN + b"a video",
}
DAMAGE = {
    "a bad Huffman table": lambda x: spliced(x, x.index(TABLES) + 5, b"\3\0\0", 3),
    "an overfull Huffman table": lambda x: spliced(
        x, x.index(SCAN), TABLES + b"\0\x16\0\3" + bytes(15) + b"\0\1\2"
    ),
    "half the scan gone": lambda x: x[: inside_scan(x)] + END,
    "the file cut": lambda x: x[: inside_scan(x)],
    "a hole": lambda x: spliced(
        x, (x.rindex(SCAN) + inside_scan(x)) // 2, b"", len(x) - inside_scan(x)
    ),
    "a marker in the scan": lambda x: spliced(x, inside_scan(x), b"\xff\x55", 2),
    "no quantisation table": lambda x: x.replace(b"\xff\xdb", b"\xff\xfe"),
    "a height that grew": lambda x: x.replace(b"\x08\0\x40\0\x50", b"\x08\0\x60\0\x50"),
    "a height that shrank": lambda x: x.replace(b"\x08\0\x40\0\x50", b"\x08\0\x20\0\x50"),
}
WAYS = [
    fl.io.decode_image,
    lambda x: fl.io.decode_jpeg(x, 1, ratio=2),
    lambda x: fl.io.decode_png(x, dtype=np.uint16),
    lambda x: fl.io.decode_jpeg(x)[:9, :12],
    lambda x: fl.io.decode_jpeg(x).shape[0],
]


def decoded(files, way):
    return stream(fl.Dataset.from_tensor_slices(files).map(way, vectorize=True))


@pytest.mark.parametrize("kind", JPEGS)
def test_harmless_faults_change_no_pixel(compiling, kind):
    files = [fault(JPEGS[kind]) for fault in HARMLESS.values()]
    for way in WAYS:
        (expected,) = decoded([JPEGS[kind]], way)
        assert dict(zip(HARMLESS, decoded(files, way), strict=True)) == dict.fromkeys(
            HARMLESS, expected
        )


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("kind", JPEGS)
def test_a_harmless_fault_hides_no_damage(kind, damage):
    for name in ["nothing", "stray header bytes", "a version", "the scan's band"]:
        with pytest.raises(fl.DataLossError, match="JPEG is damaged"):
            fl.io.decode_jpeg(DAMAGE[damage](HARMLESS[name](JPEGS[kind])))


@pytest.mark.parametrize("way", WAYS)
def test_damage_is_found_in_every_way_of_decoding(compiling, way):
    faulty = HARMLESS["the scan's band"](HARMLESS["stray header bytes"](JPEGS["baseline"]))
    assert decoded([damage(faulty) for damage in DAMAGE.values()], way) == REFUSED * len(DAMAGE)


@pytest.mark.parametrize("kind", [x for x in JPEGS if "progressive" in x or "restarts" in x])
def test_a_jpeg_that_ends_at_a_marker_is_refused(kind):
    data = JPEGS[kind]
    for marker in re.finditer(rb"\xff[\xd0-\xd7\xda]", data):
        with pytest.raises(fl.DataLossError):
            fl.io.decode_jpeg(data[: marker.start()] + END)


def test_a_scan_whose_end_was_overwritten_with_zeros_is_refused():
    data = encoded(photo(64, 80) * 77, "JPEG", quality=100)
    for count in range(1000, 1040):
        with pytest.raises(fl.DataLossError):
            fl.io.decode_jpeg(data[:-count] + bytes(count - 2) + END)


def test_a_video_frame_without_tables_may_have_padding():
    data = JPEGS["baseline"]
    bare = data[: data.index(TABLES)] + data[data.index(SCAN) : -2] + bytes(20) + END
    assert np.array_equal(fl.io.decode_jpeg(bare), fl.io.decode_jpeg(data))


@pytest.mark.parametrize("kind", JPEGS)
def test_recovering_gives_what_is_left_and_never_old_memory(kind):
    def recovered(data):
        return fl.io.decode_jpeg(data, try_recover_truncated=True).astype(int)

    data = HARMLESS["the scan's band"](JPEGS[kind])
    for stop in (len(data) * 2 // 3, data.rindex(SCAN) + 5 if "progressive" in kind else -2):
        assert np.abs(recovered(data[:stop]) - recovered(data))[:8].mean() < 8
    with pytest.raises(fl.DataLossError):
        recovered(DAMAGE["an overfull Huffman table"](data))


def test_a_lossless_jpeg_is_not_shrunk():
    with pytest.raises(fl.InvalidArgumentError, match="ratio=1"):
        fl.io.decode_jpeg(JPEGS["grey"].replace(b"\xff\xc0", b"\xff\xc3"), ratio=2)


OTHERS = {
    "PNG": encoded(photo(6, 8), "PNG"),
    "PNG with a palette": encoded(photo(6, 8) // 128, "PNG", "P", transparency=0, bits=2),
    "GIF": animation(3),
    "BMP": encoded(photo(6, 8), "BMP"),
    "WebP": encoded(photo(6, 8), "WEBP"),
    "lossless WebP": encoded(photo(6, 8), "WEBP", lossless=True),
}


@pytest.mark.parametrize("is_lenient", [False, True])
@pytest.mark.parametrize("kind", OTHERS)
def test_an_image_that_is_cut_anywhere_is_refused(monkeypatch, kind, is_lenient):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", is_lenient)
    data = OTHERS[kind]
    stops = range(12, len(data) - 12 * ("PNG" in kind))  # A PNG's last chunk is empty.
    assert decoded([data[:stop] for stop in stops], fl.io.decode_image) == REFUSED * len(stops)


@pytest.mark.parametrize("kind", ["PNG", "PNG with a palette"])
def test_a_png_with_any_byte_changed_is_refused(kind):
    data = OTHERS[kind]
    files = [spliced(data, at, bytes([data[at] ^ 1]), 1) for at in range(4, len(data) - 12)]
    assert decoded(files, fl.io.decode_png) == REFUSED * len(files)


@pytest.mark.parametrize("depth", [1, 8, 16])
@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
def test_a_png_with_sound_checksums_needs_all_its_rows(depth, fill):
    header, row = (8, 4, depth, 0, 0, 0, 0), b"\0" + fill * depth
    assert (fl.io.decode_png(png(header, zlib.compress(row * 4))) == fill[0]).all()
    short, bad_filter = row * 3, row * 3 + b"\7" + row[1:]
    for data in (zlib.compress(short), zlib.compress(bad_filter), zlib.compress(row * 4, 0)[:-6]):
        with pytest.raises(fl.DataLossError, match="PNG is damaged"):
            fl.io.decode_png(png(header, data))


def test_an_interlaced_png_needs_all_its_passes():
    rows = [b"\0" + b"\7" * width for width in (1, 1, 2, 1, 1, 3)]
    header = (3, 3, 8, 0, 0, 0, 1)
    assert (fl.io.decode_png(png(header, zlib.compress(b"".join(rows)))) == 7).all()
    with pytest.raises(fl.DataLossError, match="rows are missing"):
        fl.io.decode_png(png(header, zlib.compress(b"".join(rows[:-1]))))


def test_a_png_needs_its_palette():
    with pytest.raises(fl.DataLossError, match="palette"):
        fl.io.decode_png(png((1, 1, 8, 3, 0, 0, 0), zlib.compress(b"\0\0")))


def test_a_pngs_metadata_and_ending_change_nothing():
    data = OTHERS["PNG"]
    long_text = png_chunk(b"zTXtnote\0\0" + zlib.compress(bytes(1 << 21)))
    files = [spliced(data, 33, long_text), data[:-12], data[:-12] + long_text[:50], data + b"more"]
    assert decoded(files, fl.io.decode_png) == stream([photo(6, 8)]) * len(files)


def test_a_webp_that_claims_a_huge_size_is_refused_unread():
    data = spliced(OTHERS["lossless WebP"], 21, b"\xff\xff\xff\x0f", 4)
    with pytest.raises(fl.InvalidArgumentError, match="max_pixels"):
        fl.io.decode_image(data)


def test_a_gif_without_its_trailer_gives_only_its_first_frame():
    data = animation(3)
    with pytest.raises(fl.DataLossError, match="expand_animations=False"):
        fl.io.decode_image(data[:-1])
    first = fl.io.decode_image(data[:-1], expand_animations=False)
    assert np.array_equal(first, fl.io.decode_image(data)[0])


def test_a_gif_frame_with_too_few_codes_is_refused():
    data = animation(3)
    first = data.index(b",\0\0\0\0\x08\0\x06\0")
    taller = spliced(spliced(data, first + 7, b"\7", 1), 8, b"\7", 1)
    with pytest.raises(fl.DataLossError, match="GIF is damaged"):
        fl.io.decode_image(taller, expand_animations=False)


def test_public_images_decode_as_in_pillow_and_are_refused_when_cut(public_data):
    with tarfile.open(public_data / "webdataset/webdataset/sample.tgz") as archive:
        files = [archive.extractfile(x).read() for x in archive if x.name.endswith(".png")]
    expected = [np.asarray(Image.open(io.BytesIO(x)).convert("RGB")) for x in files]
    assert decoded(files, lambda x: fl.io.decode_png(x, 3)) == stream(expected)
    assert decoded([x[:-20] for x in files], fl.io.decode_png) == REFUSED * 90


SOUND = wav(bytes(range(128, 208)), 2)


@pytest.mark.parametrize("samples", [-1, 2])
def test_a_sound_that_is_cut_anywhere_is_refused(samples):
    files = [SOUND[:stop] for stop in range(12, len(SOUND))]
    assert decoded(files, lambda x: fl.io.decode_wav(x, -1, samples)) == REFUSED * len(files)


@pytest.mark.parametrize(
    ("at", "field"),
    [(22, b"\1"), (22, b"\0"), (25, b"\7"), (32, b"\2"), (34, b"\x08"), (40, b"\0"), (40, b"\x10")],
)
def test_a_sound_whose_header_contradicts_itself_is_refused(at, field):
    with pytest.raises(fl.DataLossError, match="WAV file is damaged"):
        fl.io.decode_wav(spliced(SOUND, at, field, 1))


def test_harmless_faults_change_no_sample():
    def sized(data):
        return spliced(data, 4, struct.pack("<I", len(data) - 8), 4)

    description = b"\x28\0\0\0\xfe\xff" + SOUND[22:36] + b"\x16\0\x10\0\3\0\0\0\1" + bytes(15)
    files = [
        sized(spliced(SOUND, 36, b"LIST\3\0\0\0abc\0")),
        sized(SOUND + b"id3 \2\0\0\0ab"),
        sized(SOUND + bytes(99)),
        SOUND + b"\x80 a tag after the end",
        spliced(SOUND, 4, b"\x30", 1),
        sized(spliced(SOUND, 16, description, 20)),
    ]
    assert decoded(files, fl.io.decode_wav) == stream([fl.io.decode_wav(SOUND)]) * len(files)
