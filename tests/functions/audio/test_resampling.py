import numpy as np
import pytest

import feedline as fl
from tests.functions.audio.sounds import clip


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 2) / rate)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 44100, 48000])
def test_a_tone_keeps_its_pitch_phase_and_level(rate):
    audio = fl.audio.resample(tone(3000, rate), rate, 16000)
    assert (audio.dtype, audio.shape) == (np.float32, (8000,))
    np.testing.assert_allclose(audio[500:-500], tone(3000, 16000)[500:-500], atol=1e-4)


def test_a_tone_above_half_the_new_rate_leaves_no_alias():
    assert np.abs(fl.audio.resample(tone(8200, 44100), 44100, 16000)[500:-500]).max() < 1e-4


def test_each_channel_is_resampled_alone_whatever_the_layout():
    stereo = clip(900, 2)
    expected = np.stack([fl.audio.resample(x, 3, 2) for x in stereo.T], axis=1)
    for audio in (stereo, np.asfortranarray(stereo), stereo.astype(float)):
        assert np.array_equal(fl.audio.resample(audio, 3, 2), expected)


def test_equal_rates_give_a_copy():
    audio = clip(50)
    same = fl.audio.resample(audio, 8000, 8000.0)
    assert np.array_equal(same, audio)
    assert not np.shares_memory(same, audio)


def test_the_length_is_rounded_even_for_the_shortest_clips():
    assert [len(fl.audio.resample(clip(n), 48000, 16000)) for n in range(6)] == [0, 0, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("audio", "rate", "message"),
    [
        (np.zeros(9, np.int16), 8000, "Divide int16 samples by 32768"),
        (b"fLaC", 8000, "Decode the file first"),
        (np.zeros((4, 9, 2)), 8000, "before batching"),
        (np.zeros((2, 16000)), 8000, "pass audio.T"),
        (np.zeros(9), [8000], "sample_rate must be one number"),
        (np.zeros(9), 0, "sample_rate must be a positive number"),
        (np.zeros(9), np.nan, "sample_rate must be a positive number"),
        (np.zeros(9), 8, "Both are in hertz"),
    ],
)
def test_bad_arguments_get_a_cure(audio, rate, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        fl.audio.resample(audio, rate, 16000)
