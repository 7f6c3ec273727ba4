import itertools
import os
import re
import sys

import numpy as np
import psutil
import pytest

import feedline as fl
from tests.functions.audio.sounds import CODINGS, by_soundfile, clip, encoded, without_xing
from tests.helpers import stream

FILES = {coding: encoded(clip(40000, 2), coding) for coding in CODINGS}
FLAC, VORBIS, MP3 = FILES["flac"], FILES["vorbis"], FILES["mp3"]
ID3 = b"ID3\4\0\0\0\0\1\2" + b"\xff\xf3\x88\xc4" + bytes(126)
ID3_V1 = b"TAG" + b"x" * 125
APE = b"APETAGEX\xd0\7\0\0\x28\0\0\0" + bytes(16) + b"\xff" * 8 + b"APETAGEX" + bytes(24)
LYRICS = b"LYRICSBEGININD0000210000021LYRICS200"


def audio_of(data, **options):
    return fl.audio.decode(data, **options)[0]


def assert_refused(*files):
    for data in files:
        with pytest.raises(fl.DataLossError):
            fl.audio.decode(data)


def starts(marker, data):
    return [found.start() for found in re.finditer(re.escape(marker), data)]


def with_length(flac, length):
    return flac[:21] + (flac[21] >> 4 << 36 | length).to_bytes(5) + flac[26:]


def with_checksum(page):
    checksum = 0
    for byte in page[:22] + bytes(4) + page[26:]:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = checksum << 1 ^ (0x104C11DB7 if checksum >> 31 else 0)
    return page[:22] + checksum.to_bytes(4, "little") + page[26:]


@pytest.mark.parametrize("coding", CODINGS)
@pytest.mark.parametrize(("samples", "channels", "rate"), [(1, 1, 8000), (9001, 2, 48000)])
def test_samples_and_rate_are_those_of_soundfile(coding, samples, channels, rate):
    data = encoded(clip(samples, channels), coding, rate)
    audio, found = fl.audio.decode(data)
    assert (audio.dtype, audio.shape, found) == (np.float32, (samples, channels), rate)
    np.testing.assert_allclose(audio, by_soundfile(data), atol=1e-6)


@pytest.mark.parametrize("rate", [8000, 11025, 12000, 22050, 24000, 32000, 44100])
@pytest.mark.parametrize("coding", ["flac", "mp3"])
def test_each_rate_of_mp3_and_each_way_that_flac_writes_one(coding, rate):
    assert audio_of(encoded(clip(4200), coding, rate)).shape == (4200, 1)


@pytest.mark.parametrize("samples", [192, 256, 576, 4096, 4096 + 2304, 130 * 4096 + 7])
def test_each_way_that_flac_writes_a_frames_size_and_number(samples):
    assert len(audio_of(encoded(np.zeros(samples), "flac"))) == samples


@pytest.mark.parametrize("channels", [1, 2, 5])
def test_mono_is_the_mean_and_a_sample_rate_resamples(channels):
    data = encoded(clip(4410, channels), "flac", 44100, subtype="PCM_24")
    mean = audio_of(data, mono=True)
    np.testing.assert_allclose(mean, audio_of(data).mean(axis=1), atol=1e-7)
    audio, rate = fl.audio.decode(data, 16000, mono=True)
    assert (audio.tolist(), rate) == (fl.audio.resample(mean, 44100, 16000).tolist(), 16000)
    assert audio_of(data, sample_rate=8000).shape == (800, channels)


def test_a_file_of_no_samples_is_an_empty_clip():
    no_frames = with_length(FLAC[: FLAC.index(b"\xff\xf8", 42)], 0)
    for data in (encoded(clip(0, 2), "wav"), encoded(clip(0, 2), "vorbis"), no_frames):
        assert audio_of(data).shape == (0, 2)
        assert audio_of(data, sample_rate=8000, mono=True).shape == (0,)


@pytest.mark.parametrize("coding", CODINGS)
def test_a_file_that_is_cut_anywhere_is_refused(coding):
    data = FILES[coding]
    boundaries = [at for x in (b"OggS", b"\xff\xf8", b"\xff\xf3") for at in starts(x, data)]
    stops = {*range(100), *range(0, len(data), 997), *range(len(data) - 20, len(data)), *boundaries}
    assert_refused(*(data[:stop] for stop in stops))


@pytest.mark.parametrize("coding", CODINGS)
def test_a_file_that_lacks_a_stretch_is_refused(coding):
    data = FILES[coding]
    assert_refused(data[: len(data) // 2] + data[len(data) // 2 + 700 :])


@pytest.mark.parametrize(
    ("coding", "marker"),
    [("flac", b"\xff\xf8\xc5"), ("vorbis", b"OggS"), ("opus", b"OggS"), ("mp3", b"\xff\xf3")],
)
def test_a_file_that_lacks_a_whole_frame_or_page_is_refused(coding, marker):
    data = FILES[coding]
    places = starts(marker, data)[coding == "mp3" :]  # An MP3 can do without its Xing header.
    pairs = list(itertools.pairwise(places))
    assert len(pairs) > 2
    assert_refused(*(data[:start] + data[stop:] for start, stop in pairs[:9]))


@pytest.mark.parametrize("coding", ["flac", "vorbis", "opus"])
def test_checksums_find_a_changed_bit(coding):
    data = FILES[coding]
    places = [*range(200, len(data), len(data) // 25), len(data) - 1]
    assert_refused(*(data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in places))


def test_a_flac_whose_header_leaves_its_length_open_is_read_whole():
    piped = with_length(FLAC, 0)
    assert np.array_equal(audio_of(piped), audio_of(FLAC))
    frames = starts(b"\xff\xf8\xc5", piped)
    assert_refused(piped[:-5], piped[: frames[-2]] + piped[frames[-1] :], piped + piped)


def test_samples_that_look_like_a_flac_header_are_samples():
    noise = np.random.default_rng(0).integers(-32768, 32768, 3 * 4096, np.int16)
    plain = encoded(noise, "flac")
    for at in starts(b"\xff\xf8\xc5\x08", plain):
        noise[100:103] = np.frombuffer(plain, ">i2", 3, at)
        data = encoded(noise, "flac")
        assert data.count(plain[at : at + 6]) == 2  # Noise is stored as it is.
        assert np.array_equal(audio_of(data, mono=True) * 32768, noise)


def test_a_flac_with_more_samples_than_its_header_counts_is_refused():
    assert_refused(with_length(FLAC, 39999), with_length(FLAC, 8192), FLAC + FLAC)


def test_an_mp3_without_a_xing_header_is_read_whole():
    bare = without_xing(MP3)
    assert len(by_soundfile(bare)) < 40000  # libsndfile's own guess
    delay = 576 + 529  # Of the encoder and the decoder, which only that header has trimmed.
    np.testing.assert_allclose(audio_of(bare)[delay : delay + 40000], audio_of(MP3), atol=1e-6)
    assert_refused(bare[:-5], bare + bytes(999), bare[:3000] + bare[3100:])


def test_an_mp3_with_more_frames_than_its_header_counts_is_read_whole():
    at = MP3.index(b"Xing") + 8
    for count in (0, 9):
        stale = MP3[:at] + count.to_bytes(4) + MP3[at + 4 :]
        assert np.array_equal(audio_of(stale), audio_of(without_xing(MP3)))


@pytest.mark.parametrize("coding", ["vorbis", "opus", "mp3"])
def test_joined_files_are_read_in_turn_if_their_rates_agree(coding):
    first, second = FILES[coding], encoded(clip(3000, 2, seed=1), coding)
    between = ID3_V1 + ID3 if coding == "mp3" else b""
    expected = np.concatenate([audio_of(first), audio_of(second)])
    assert np.array_equal(audio_of(first + between + second), expected)
    assert_refused(first + second[:2], first + second[:-1], first + b"stray" + second)
    with pytest.raises(fl.InvalidArgumentError, match="differ in sample rate or channels"):
        audio_of(first + encoded(clip(3000, 2), coding, 48000))


def test_tags_change_no_sample(capfd):
    for data in (FLAC, VORBIS, MP3, without_xing(MP3)):
        for tagged in (ID3 + bytes(9) + data, data + APE + LYRICS + ID3_V1):
            assert np.array_equal(audio_of(tagged), audio_of(data))
    assert np.array_equal(audio_of(MP3 + bytes(500)), audio_of(MP3))
    assert capfd.readouterr().err == ""


def test_huge_claimed_lengths_are_refused_unread():
    at = MP3.index(b"Xing") + 8
    assert_refused(with_length(FLAC, 2**36 - 1), MP3[:at] + b"\xff" * 4 + MP3[at + 4 :])
    at = VORBIS.rindex(b"OggS")

    def claiming(length):
        page = VORBIS[at : at + 6] + length.to_bytes(8, "little") + VORBIS[at + 14 :]
        return VORBIS[:at] + with_checksum(page)

    assert_refused(claiming(10**8))
    with pytest.raises(fl.InvalidArgumentError, match="max_samples"):
        audio_of(claiming(2**60))


@pytest.mark.parametrize("coding", CODINGS)
def test_max_samples_counts_all_channels_and_what_resampling_makes(coding):
    assert audio_of(FILES[coding], max_samples=80000).size == 80000
    for options in ({"max_samples": 79999}, {"max_samples": 80000, "sample_rate": 16001}):
        with pytest.raises(fl.InvalidArgumentError, match="pass a larger max_samples"):
            audio_of(FILES[coding], **options)


def test_other_formats_and_paths_get_a_cure():
    with pytest.raises(fl.InvalidArgumentError, match=r"WAV, FLAC, Ogg or MP3.*another library"):
        audio_of(b"\0\0\0\x20ftypM4A \0\0\0\0")
    first_page = VORBIS[: VORBIS.index(b"OggS", 1)]
    video = with_checksum(first_page.replace(b"\1vorbis", b"\x80theora"))
    for data in (video + VORBIS, first_page + video + VORBIS[len(first_page) :]):
        with pytest.raises(fl.InvalidArgumentError, match="Extract its sound"):
            audio_of(data)
    with pytest.raises(TypeError, match="read_file"):
        audio_of("speech.flac")


def test_a_damaged_file_fails_alone_and_leaves_no_descriptor_open():
    no_rate = FLAC[:18] + bytes(2) + FLAC[20:]
    files = [FLAC, FLAC[:-1], MP3, no_rate, VORBIS]
    decoded = fl.Dataset.from_tensor_slices(files).map(fl.audio.decode, vectorize=True)
    good, lost = stream(map(fl.audio.decode, files[::2])), ("error", "DataLossError")
    before = psutil.Process().num_fds()
    assert stream(decoded) == [good[0], lost, good[1], lost, good[2]]
    assert psutil.Process().num_fds() <= before


def test_a_system_without_files_in_memory_decodes_alike(monkeypatch):
    expected = audio_of(FLAC)
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert np.array_equal(audio_of(FLAC), expected)


def test_plain_wav_needs_no_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    monkeypatch.setitem(sys.modules, "soxr", None)
    assert fl.audio.log_mel(*fl.audio.decode(FILES["wav"], 16000, mono=True)).shape == (250, 80)
    for data, rate in ((FLAC, None), (FILES["wav"], 8000)):
        with pytest.raises(ImportError, match=r"feedline\[audio\]"):
            fl.audio.decode(data, rate)
