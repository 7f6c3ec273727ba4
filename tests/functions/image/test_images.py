"""`fl.image`, and the decoders of images and sound."""

import colorsys
import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import feedline as fl
from feedline.functions.image.decoding import jpeg_decoding
from tests.functions.media import animation, deep_png, encoded, photo, png, wav
from tests.helpers import outcomes, stream
from tests.tracing.oracle import define, expressions

CALLS = expressions("""
    resize(x, (9, 31)); resize(x, (9, 9), "nearest"); resize(x, (12, 12), "area", True)
    central_crop(x, 0.5); random_crop(x, (8, 9, 3)); flip_left_right(x); random_flip_left_right(x)
    random_flip_left_right(np.stack([x, x])); resize(np.stack([x, x]), (4, 4))
    random_resized_crop(x, 10); random_brightness(x, 0.3); random_contrast(x, 0.5, 2)
    convert_image_dtype(x, np.float32); normalize(x / 255, [0.5, 0.4, 0.3], [0.2, 0.3, 0.4])
    random_flip_left_right(fl.image.random_crop(x, (8, 8, 3))); flip_left_right(x[2:7, 1:])
    convert_image_dtype(x[x.shape[0] // 2], np.uint16); random_crop(x, (30, 8, 3))
    center_crop(x, 21); center_crop(np.stack([x, x]), (5, 30)); resize_shorter_side(x, 11)
    resize(x, (5, 6), fl.image.ResizeMethod.BICUBIC); resize_shorter_side(x / 2, 30, max_size=40)
    random_hue(x, 0.5); random_saturation(x / 255, 0, 3); adjust_hue(x, x[0, 0, 0] / 150)
    adjust_saturation(np.stack([x, x]), 2); resize_with_pad(x, 9, 12, "nearest")
    resize(x, (x.shape[0] // 2, 7)); resize(x, x[0, 0, :2] // 40, "area", True)
    resize(x, (fl.random.uniform([], 0, 5, np.int32), 7)); resize(x[:4, :4], x.shape[:2])
    random_crop(x, (min(x.shape[:2]), min(x.shape[:2]), 3)); random_crop(x, (x[0, 0, 0] // 6, 4, 3))
    central_crop(x, fl.random.uniform([], 0.3, 1.2)); random_brightness(x, x[0, 0, 0] / 255 - 0.3)
""")
SIZES = [(20, 24), (20, 24), (33, 17), (48, 40)] * 3


def jpegs(sizes=SIZES, **options):
    return [encoded(photo(*size, seed=n), "JPEG", **options) for n, size in enumerate(sizes)]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("sizes", [SIZES, [(32, 24)] * 9])
def test_a_block_gives_what_its_elements_give(call, sizes):
    function = define("x", f"fl.image.{call}")
    files = fl.Dataset.from_tensor_slices(jpegs(sizes))
    decoded = files.map(lambda data: fl.io.decode_jpeg(data, 3), vectorize=True)
    expected = stream(decoded.map(function, seed=0, vectorize=False))
    assert stream(decoded.map(function, seed=0, vectorize=True)) == expected
    if len(set(sizes)) == 1:
        arrays = fl.Dataset.from_tensor_slices(np.stack(list(decoded)))
        assert stream(arrays.map(function, seed=0, vectorize=True)) == expected


@pytest.mark.parametrize(
    "options",
    [{"subsampling": n} for n in range(3)] + [{"progressive": True}, {"restart_marker_rows": 1}],
)
def test_a_crop_has_the_pixels_of_the_whole_image_wherever_it_ends(options):
    (data,) = jpegs([(50, 30)], **options)
    heights = fl.Dataset.from_tensor_slices(([data] * 50, np.arange(1, 51)))
    tops = heights.map(lambda data, n: fl.io.decode_jpeg(data)[:n], vectorize=True)
    assert stream(tops) == stream(fl.io.decode_jpeg(data)[:n] for n in range(1, 51))


@pytest.mark.parametrize("segment", [b"\xff\xe0\x00\x00", b"\xff\xee\x00\x01"])
def test_a_crop_passes_over_a_segment_that_is_shorter_than_its_length_field(compiling, segment):
    (data,) = jpegs([(128, 160)])
    files = fl.Dataset.from_tensor_slices([data[:2] + segment + data[2:]] * 4)
    crops = files.map(lambda data: fl.io.decode_jpeg(data)[40:60, 50:70], vectorize=True)
    assert stream(crops) == stream([fl.io.decode_jpeg(data)[40:60, 50:70]] * 4)


@pytest.mark.parametrize(
    "body",
    [
        "fl.image.central_crop(x, 0.25)",
        "fl.image.random_crop(x, [9, 20, 2])",
        "fl.image.random_resized_crop(x, 8, scale=(0.05, 0.1))",
        "x[70:40:-3, 50, None, 1:]",
    ],
)
def test_a_crop_in_the_next_map_decodes_only_its_part(compiling, monkeypatch, body):
    images = fl.Dataset.from_tensor_slices(jpegs([(128, 160)] * 4)).map(fl.io.decode_jpeg)
    expected = list(images.map(define("x", body), seed=0, vectorize=False))
    sizes, decode = [], jpeg_decoding.Jpeg._decode
    monkeypatch.setattr(
        jpeg_decoding.Jpeg, "_decode", lambda *x: sizes.append(x[2].size) or decode(*x)
    )
    assert np.array_equal(list(images.map(define("x", body), seed=0)), expected)
    assert len(sizes) == 4
    assert max(sizes) < 128 * 160


def test_a_damaged_file_fails_alone():
    good, *_ = jpegs([(64, 64)])
    files = [good, good[: len(good) // 2], good[:30], b"<html>", good + b"\0\0", good]
    crops = fl.Dataset.from_tensor_slices(files).map(lambda data: fl.io.decode_jpeg(data)[:4])
    kinds = [np.ndarray, fl.DataLossError, fl.DataLossError, fl.InvalidArgumentError]
    assert list(map(type, outcomes(crops))) == [*kinds, np.ndarray, np.ndarray]
    assert fl.io.decode_jpeg(files[1], try_recover_truncated=True).shape == (64, 64, 3)
    with pytest.raises(fl.DataLossError, match="PNG is damaged"):
        fl.io.decode_png(encoded(photo(40, 40), "PNG")[:-900])


@pytest.mark.parametrize(
    "body",
    ["fl.io.decode_image(x).shape", "fl.io.decode_png(x)\nreturn 1", "len(fl.io.decode_jpeg(x))"],
)
def test_damage_is_found_even_if_no_pixel_is_used(body):
    files = [encoded(photo(64, 64), name) for name in ("JPEG", "PNG")]
    source = fl.Dataset.from_tensor_slices(
        [*files, *(data[: len(data) * 3 // 4] for data in files)]
    )
    found = stream(source.map(define("x", body), vectorize=True))
    assert [outcome[0] == "error" for outcome in found] == [False, False, True, True]


def test_stray_bytes_in_a_jpeg_change_nothing():
    (data,) = jpegs([(16, 16)])
    at = data.index(b"\xff\xdb")
    stray = data[:11] + b"\3" + data[12:at] + b"\1\2\3" + data[at:-2] + bytes(50) + data[-2:]
    assert stream([fl.io.decode_jpeg(stray)]) == stream([fl.io.decode_jpeg(data)])


def test_an_image_past_the_limit_is_refused_unread():
    (data,) = jpegs([(16, 16)])
    at = data.index(b"\xff\xc0") + 5
    with pytest.raises(fl.InvalidArgumentError, match=r"60000 x 60000 pixels.*100,000,000"):
        fl.io.decode_image(data[:at] + struct.pack(">HH", 60000, 60000) + data[at + 4 :])
    for small in (encoded(photo(10, 10), "PNG"), animation(3)):
        with pytest.raises(fl.InvalidArgumentError, match="max_pixels"):
            fl.io.decode_image(small, max_pixels=99)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_lossless_formats_give_the_pixels_back(channels):
    pixels = photo(5, 7, channels)
    deep = pixels.astype(np.uint16) * 251
    assert stream([fl.io.decode_png(encoded(pixels, "PNG"))]) == stream([pixels])
    assert stream([fl.io.decode_png(deep_png(deep), dtype=np.uint16)]) == stream([deep])


def test_a_gif_among_other_images_keeps_its_frames():
    files = fl.Dataset.from_tensor_slices([*jpegs([(6, 8)]), animation(3), animation(2)])
    assert [x.shape for x in files.map(fl.io.decode_image)] == [
        (6, 8, 3),
        (3, 6, 8, 3),
        (2, 6, 8, 3),
    ]
    firsts = files.map(lambda data: fl.io.decode_image(data, expand_animations=False))
    assert next(iter(firsts.batch(3))).shape == (3, 6, 8, 3)


def test_an_animated_webp_keeps_its_frames():
    first, second = frames = [photo(6, 8, seed=n) for n in range(2)]
    data = encoded(
        first, "WEBP", lossless=True, save_all=True, append_images=[Image.fromarray(second)]
    )
    assert np.array_equal(fl.io.decode_image(data, 3), frames)
    assert np.array_equal(fl.io.decode_image(data, 3, expand_animations=False), first)
    assert fl.io.decode_image(encoded(first, "WEBP")).shape == first.shape


@pytest.mark.parametrize(
    ("depth", "colour_type", "row", "key"),
    [
        (1, 0, b"\x80", b"\0\1"),
        (2, 0, b"\x60", b"\0\1"),
        (4, 0, b"\x12", b"\0\1"),
        (8, 0, b"\1\2", b"\0\1"),
        (16, 0, b"\1\2\1\3", b"\1\2"),
        (8, 2, b"\1\2\3\1\2\4", b"\0\1\0\2\0\3"),
        (16, 2, b"aabbccaabbcd", b"aabbcc"),
    ],
)
def test_a_pngs_transparent_colour_is_found_at_any_depth(depth, colour_type, row, key):
    data = png((2, 1, depth, colour_type, 0, 0, 0), zlib.compress(b"\0" + row), b"tRNS" + key)
    assert fl.io.decode_png(data, 4)[0, :, 3].tolist() == [0, 255]
    assert fl.io.decode_png(data).shape[-1] == {0: 1, 2: 3, 3: 4}[colour_type]


def test_a_path_in_the_place_of_a_file_gets_a_hint():
    for path in ("cat.jpg", b"cat.jpg"):
        with pytest.raises(fl.InvalidArgumentError, match="read_file"):
            fl.io.decode_jpeg(path)


@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_a_resized_crop_is_pillows_of_a_box_that_the_bounds_allow(method):
    pixels = photo(30, 40) // 2 + 64
    result = fl.image.random_resized_crop(pixels, (9, 14), (0.25, 0.25), (3, 3), method, seed=1)
    assert result.dtype == np.uint8
    crops = (Image.fromarray(pixels[y : y + 10, x : x + 30]) for y in range(21) for x in range(11))
    resized = (crop.resize((14, 9), Image.Resampling[method.upper()]) for crop in crops)
    assert min(np.abs(np.asarray(x, int) - result).max() for x in resized) <= 1


def test_a_resized_crop_that_never_fits_takes_the_middle():
    pixels = photo(10, 40)
    result = fl.image.random_resized_crop(pixels, 10, (1, 1), (1, 1))
    assert stream([result]) == stream([pixels[:, 15:25]])


def test_crops_and_flips_come_evenly():
    grid = np.arange(9).reshape(3, 3, 1)
    crops = fl.Dataset.from_tensors(grid).repeat(4000)
    crops = crops.map(
        lambda x: fl.image.random_flip_left_right(fl.image.random_crop(x, (2, 2, 1))), seed=0
    )
    _, counts = np.unique(next(iter(crops.batch(4000))), axis=0, return_counts=True)
    assert len(counts) == 8
    assert counts.min() > 430


def test_a_flip_in_place_spares_the_source():
    images = photo(4, 6)[None].repeat(9, 0)
    flipped = fl.Dataset.from_tensor_slices(images).filter(lambda x: x[0, 0, 0] >= 0)
    for image, mirrored in flipped.map(lambda x: (x, fl.image.flip_left_right(x))):
        assert stream([image, mirrored]) == stream([photo(4, 6), photo(4, 6)[:, ::-1]])


def test_normalize_keeps_the_dtype_and_refuses_integers():
    pixels = photo(4, 4)
    result = fl.image.normalize(pixels.astype(np.float32), [1, 2, 3], 2)
    assert stream([result]) == stream([((pixels - [1, 2, 3]) / 2).astype(np.float32)])
    with pytest.raises(TypeError, match="convert_image_dtype"):
        fl.image.normalize(pixels, 0, 1)


def test_a_jpeg_is_decoded_as_pillow_does():
    for data in [*jpegs(), encoded(photo(9, 9), "JPEG", "CMYK")]:
        ours = fl.io.decode_jpeg(data, dct_method="INTEGER_ACCURATE").astype(int)
        assert np.abs(ours - Image.open(io.BytesIO(data)).convert("RGB")).max() <= 1


@pytest.mark.parametrize(
    ("frames", "width"), [(b"\0\xc0", 1), (b"\0\x80\0\x40", 2), (b"\0\0\x80\0\0\x40", 3)]
)
def test_sound_of_any_width_runs_from_minus_one_to_one(frames, width):
    audio, rate = fl.io.decode_wav(wav(frames, 1, width), 2, 3)
    assert audio.tolist() == [[-1, -1], [0.5, 0.5], [0, 0]]
    assert stream([rate]) == stream([np.int32(8000)])


def test_clips_of_any_length_are_decoded_in_a_pipeline_and_a_cut_one_fails():
    files = [wav(bytes(range(4 * n)), 2) for n in (3, 0, 5)]
    source = fl.Dataset.from_tensor_slices([*files, files[0][:-2], b"RIFF"])
    traced, called = (source.map(fl.io.decode_wav, vectorize=flag) for flag in (True, False))
    assert stream(traced) == stream(called)
    assert stream(traced)[3:] == [("error", "DataLossError"), ("error", "InvalidArgumentError")]


@pytest.mark.parametrize(("turn", "factor"), [(0.3, 0.4), (-0.9, 2.5), (0, 0), (1, 1)])
def test_hue_and_saturation_are_those_of_the_colour_wheel(turn, factor):
    pixels = np.random.default_rng(0).integers(0, 5, (200, 3)) / 4
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels]
    turned = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in hsv]
    scaled = [colorsys.hsv_to_rgb(h, min(s * factor, 1), v) for h, s, v in hsv]
    np.testing.assert_allclose(fl.image.adjust_hue([pixels], turn)[0], turned, atol=1e-5)
    np.testing.assert_allclose(fl.image.adjust_saturation([pixels], factor)[0], scaled, atol=1e-5)


def test_hue_takes_three_channels_and_one_number():
    with pytest.raises(fl.InvalidArgumentError, match="random_hue expected 3 channels, but got 1"):
        fl.image.random_hue(np.zeros((3, 3, 1)), 0.1)
    with pytest.raises(fl.InvalidArgumentError, match="expected one number"):
        fl.image.adjust_hue(np.zeros((3, 3, 3)), np.zeros(3))
    with pytest.raises(fl.InvalidArgumentError, match=r"from 0 to 0\.5, but is 0\.6"):
        fl.image.random_hue(np.zeros((3, 3, 3)), 0.6)


def test_resize_with_pad_puts_the_image_in_the_middle():
    padded = fl.image.resize_with_pad(np.ones((4, 8, 1)), 5, 4)
    assert padded[..., 0].tolist() == [[n] * 4 for n in (0, 1, 1, 0, 0)]
    assert fl.image.resize_with_pad(np.ones((1, 99, 1)), 3, 3).sum() == pytest.approx(3)


def test_a_size_may_depend_on_the_element():
    def shorter_side_to_ten(data):
        image = fl.io.decode_jpeg(data, 3)
        height, width = image.shape[:2]
        side = min(height, width)
        resized = fl.image.resize(image, [height * 10 // side, width * 10 // side])
        return resized, fl.image.random_crop(image, [side, side, 3])

    pairs = fl.Dataset.from_tensor_slices(jpegs()).map(shorter_side_to_ten, vectorize=True)
    assert [spec.shape for spec in pairs.element_spec] == [(None, None, 3)] * 2
    shapes = [(resized.shape[:2], square.shape[:2]) for resized, square in pairs]
    assert shapes[1:4] == [((10, 12), (20, 20)), ((19, 10), (17, 17)), ((12, 10), (40, 40))]
