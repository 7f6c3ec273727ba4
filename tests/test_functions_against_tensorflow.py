"""The functions for `map` give TensorFlow's values and dtypes."""

import itertools

import numpy as np
import pytest

import feedline as fl
from feedline.functions.image.resampling import METHODS
from tests.functions.media import animation, deep_png, encoded, photo, wav
from tests.helpers import plain

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]

PIECES = ["a", "Bc", " ", "  ", ",", "é", "Σ", "ß", "\t", "\x1c", "12", "\n"]
RNG = np.random.default_rng(0)
TEXTS = ["".join(RNG.choice(PIECES, n % 9)).encode() for n in range(300)]


@pytest.fixture(scope="module")
def tf():
    import tensorflow

    return tensorflow


def assert_equal(ours, theirs, tolerance=0):
    if isinstance(ours, fl.Ragged):
        assert ours.to_list() == theirs.to_list()
        return
    ours, theirs = np.asarray(ours), theirs.numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if tolerance:
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=0, atol=tolerance)
    else:
        assert repr(plain(ours)) == repr(plain(theirs))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *(("split", (sep, most)) for sep in (None, ",", "  ") for most in (-1, 0, 1, 2)),
        *((name, (encoding,)) for name in ("lower", "upper") for encoding in ("", "utf-8")),
        *(("length", (unit,)) for unit in ("BYTE", "UTF8_CHAR")),
        *(("substr", (0, n, unit)) for n in (0, 3) for unit in ("BYTE", "UTF8_CHAR")),
        ("substr", (0, -1)),
        *(
            ("regex_replace", (pattern, rewrite, everywhere))
            for pattern, rewrite in [(r"(\w)(\w)", r"\2\\\1\0"), (r"\b.|c$", "-"), ("a*", "_")]
            for everywhere in (True, False)
        ),
        *(("regex_full_match", (pattern,)) for pattern in (".*", "a|.", r"(?i)b.*")),
        ("strip", ()),
    ],
)
def test_strings(tf, name, arguments):
    assert_equal(*(getattr(module.strings, name)(TEXTS, *arguments) for module in (fl, tf)))


def test_substr_and_join_broadcast(tf):
    words, places = [[b"abc", "éaé".encode()], [b"wxyz", b"pqr"]], [[-2, 1], [3, -1]]
    assert_equal(
        *(
            module.strings.substr(words, places, np.abs(places, dtype=np.int32), "UTF8_CHAR")
            for module in (fl, tf)
        )
    )
    assert_equal(*(module.strings.join([words, "x", words], ", ") for module in (fl, tf)))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64"])
def test_to_number(tf, dtype):
    texts = [" 1 ", "+1", "-0", "007", "\t2\n", "-2147483648"]
    texts += ["1e3", "1.", ".5", "inf", "-Infinity", "NaN", "1e50", "0.1"] * (dtype[0] == "f")
    assert_equal(*(module.strings.to_number(texts, np.dtype(dtype)) for module in (fl, tf)))


def test_hash_buckets_for_every_length(tf):
    texts, count = [RNG.bytes(n) for n in range(400)], 2**63 - 1
    assert_equal(*(module.strings.to_hash_bucket_fast(texts, count) for module in (fl, tf)))


@pytest.mark.parametrize("known", [["a", "Bc"], [3, 1]])
def test_a_vocabularys_buckets(tf, known):
    keys = np.arange(-5, 50) if known[0] == 3 else PIECES
    pairs = tf.lookup.KeyValueTensorInitializer(np.array(known), np.arange(2))
    theirs = tf.lookup.StaticVocabularyTable(pairs, 7).lookup(tf.constant(keys))
    assert_equal(fl.Vocabulary(known, 7)(keys), theirs)


@pytest.mark.parametrize(
    "options",
    [{}, {"axis": 0}, {"on_value": 3}, {"on_value": 0.9, "off_value": 0.1}, {"dtype": np.int64}],
)
def test_one_hot(tf, options):
    assert_equal(*(module.one_hot([[0, -1], [2, 5]], 3, **options) for module in (fl, tf)))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("antialias", [False, True])
def test_resize(tf, method, antialias):
    images = [photo(23, 31), photo(8, 5, 1) / 7, np.stack([photo(1, 64, 4)] * 2)]
    for image, size, keep in itertools.product(images, [(7, 40), (46, 9), (23, 31)], (False, True)):
        if not (keep and image.ndim == 4):
            pair = (
                module.image.resize(image, size, method, keep, antialias) for module in (fl, tf)
            )
            assert_equal(*pair, tolerance=0.02)


@pytest.mark.parametrize("saturate", [False, True])
def test_convert_image_dtype(tf, saturate):
    dtypes = ["uint8", "uint16", "int8", "int16", "int32", "float16", "float32", "float64"]
    for old, new in itertools.product(dtypes, dtypes):
        values = np.linspace(0, 0.999, 50) * (1 if old[0] == "f" else np.iinfo(old).max)
        values = np.append(values, [-0.3, 1, 1.7] * (saturate and old[0] == "f")).astype(old)
        if "float16" not in (old, new) or "uint8" in (old, new):
            pair = (m.image.convert_image_dtype(values, np.dtype(new), saturate) for m in (fl, tf))
            assert_equal(*pair)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("flip_up_down", ()),
        *(("rot90", (k,)) for k in (-1, 0, 1, 2, 7)),
        ("crop_to_bounding_box", (1, 2, 9, 4)),
        ("pad_to_bounding_box", (3, 0, 27, 31)),
        *(("resize_with_crop_or_pad", size) for size in [(4, 33), (26, 5), (9, 8), (1, 1)]),
    ],
)
def test_turns_and_boxes(tf, name, arguments):
    for image in (photo(23, 30), np.stack([photo(10, 7, 1) / 7] * 2)):
        assert_equal(*(getattr(module.image, name)(image, *arguments) for module in (fl, tf)))


def test_rgb_to_grayscale(tf):
    image = photo(23, 30)
    for each, tolerance in [(image, 1), (image * np.uint16(257), 1), (image[0] / 255, 1e-6)]:
        assert_equal(*(module.image.rgb_to_grayscale(each) for module in (fl, tf)), tolerance)


def test_crops_and_flips(tf):
    for image in (photo(23, 30), np.stack([photo(10, 7)] * 2)):
        assert_equal(*(module.image.flip_left_right(image) for module in (fl, tf)))
        for fraction in (0.1, 0.5, 0.8, 0.875, 1.0):
            assert_equal(*(module.image.central_crop(image, fraction) for module in (fl, tf)))


@pytest.mark.parametrize(
    ("image", "tolerance"), [(photo(9, 9), 1), (np.float32(photo(9, 9) / 255), 1e-6)]
)
def test_colours_for_the_numbers_drawn(tf, image, tolerance):
    delta, factor = fl.random.uniform([], -0.5, 0.5, seed=1), fl.random.uniform([], 1, 3, seed=1)
    brighter = fl.image.random_brightness(image, 0.5, seed=1)
    assert_equal(brighter, tf.image.adjust_brightness(image, delta), tolerance)
    starker = fl.image.random_contrast(image, 1, 3, seed=1)
    assert_equal(starker, tf.image.adjust_contrast(image, factor), tolerance)
    turned = fl.image.random_hue(image, 0.5, seed=1)
    assert_equal(turned, tf.image.adjust_hue(image, delta), max(tolerance, 1e-5))
    richer = fl.image.random_saturation(image, 1, 3, seed=1)
    assert_equal(richer, tf.image.adjust_saturation(image, factor), max(tolerance, 1e-5))


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_resize_with_pad(tf, method):
    images = [photo(23, 31), photo(49, 11, 1) / 7, np.stack([photo(17, 17, 4)] * 2)]
    for image, size in itertools.product(images, [(7, 40), (46, 9), (23, 31), (13, 13)]):
        pair = (module.image.resize_with_pad(image, *size, method) for module in (fl, tf))
        assert_equal(*pair, tolerance=0.02)


@pytest.mark.parametrize(
    "options",
    [
        *({"channels": channels} for channels in (0, 1, 3)),
        *({"ratio": ratio} for ratio in (2, 4, 8)),
        {"fancy_upscaling": False},
        {"dct_method": "INTEGER_ACCURATE"},
    ],
)
def test_decode_jpeg(tf, options):
    kinds = [{}, {"mode": "L"}, {"subsampling": 0}, {"subsampling": 1}, {"progressive": True}]
    kinds += [{"mode": "CMYK"}] * (options.get("channels") != 1)
    for kind, size in itertools.product(kinds, [(37, 50), (16, 9)]):
        data = encoded(photo(*size), "JPEG", **kind)
        assert_equal(*(module.io.decode_jpeg(data, **options) for module in (fl, tf)))


@pytest.mark.parametrize("channels", [0, 1, 3, 4])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_decode_png(tf, channels, dtype):
    files = [encoded(photo(9, 7, n), "PNG") for n in (1, 2, 3, 4)]
    files += [deep_png(photo(9, 7, n).astype(np.uint16) * 251) for n in (1, 2, 3, 4)]
    files += [encoded(photo(9, 7), "PNG", mode) for mode in ("P", "1")[: 1 + (channels < 4)]]
    files += [encoded(photo(9, 7), "PNG", "P", transparency=3)]
    for data in files:
        pair = (module.io.decode_png(data, channels, dtype) for module in (fl, tf))
        assert_equal(*pair, tolerance=(channels == 1) * (1 if dtype is np.uint8 else 257))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize("expand", [False, True])
def test_decode_image(tf, dtype, expand):
    files = [encoded(photo(9, 7), name) for name in ("JPEG", "PNG", "BMP")]
    for data in (*files, animation(1), animation(3)):
        pair = (m.io.decode_image(data, dtype=dtype, expand_animations=expand) for m in (fl, tf))
        assert_equal(*pair, tolerance=1e-7)


@pytest.mark.parametrize("sizes", [(-1, -1), (1, 3), (3, 20)])
def test_decode_wav(tf, sizes):
    data = wav(RNG.bytes(40), 2)
    ours, theirs = fl.io.decode_wav(data, *sizes), tf.audio.decode_wav(data, *sizes)
    assert_equal(ours.audio, theirs.audio)
    assert ours.sample_rate == theirs.sample_rate
