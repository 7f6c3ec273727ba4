import numpy as np
import pytest

import feedline as fl
from tests.functions.audio.sounds import clip


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_fft", "hop"), [(400, 160), (51, 7), (64, 100)])
@pytest.mark.parametrize("samples", [1, 63, 64, 400, 54321])
def test_stft_is_the_transform_of_each_windowed_frame(samples, n_fft, hop, center):
    audio, window = clip(samples), np.hanning(n_fft + 1)[:-1]
    padded = np.pad(audio, n_fft // 2 * center, "reflect")
    frames = [padded[at : at + n_fft] for at in range(0, len(padded) - n_fft + 1, hop)]
    expected = np.fft.rfft(np.reshape(frames, (-1, n_fft)) * window).astype(np.complex64)
    found = fl.audio.stft(audio, n_fft, hop, center=center)
    np.testing.assert_allclose(found, expected, atol=2e-5, strict=True)


def test_there_is_a_frame_of_bands_for_each_whole_hop():
    for samples in (0, 1, 159, 160, 199, 320, 479):
        features = fl.audio.log_mel(clip(samples), 16000)
        assert (features.dtype, features.shape) == (np.float32, (samples // 160, 80))
        assert np.isfinite(features).all()
    assert fl.audio.stft(clip(0)).shape == (0, 201)


@pytest.mark.parametrize("samples", [0, 1, 2399, 2400, 2999, 3000, 3199, 3200, 3201, 5000])
def test_desired_samples_is_cutting_or_padding_first(samples):
    audio = np.random.default_rng(0).normal(size=samples)
    fitted = np.pad(audio, (0, 3200))[:3200]
    found = fl.audio.log_mel(audio, 16000, desired_samples=3200)
    np.testing.assert_allclose(found, fl.audio.log_mel(fitted, 16000), atol=1e-6, strict=True)


def test_whispers_scale_follows_from_the_plain_logarithm():
    decades = fl.audio.log_mel(clip(8000), 16000, scale="log") / np.log(10)
    assert decades.min() == pytest.approx(-10)
    expected = (np.maximum(decades, decades.max() - 8) + 4) / 4
    np.testing.assert_allclose(fl.audio.log_mel(clip(8000), 16000), expected, atol=1e-6)


def test_a_tone_is_loudest_in_the_band_of_its_pitch():
    tone = np.sin(2 * np.pi * 500 * np.arange(4000) / 8000)
    features = fl.audio.log_mel(tone, 8000, 9, f_max=1000)  # They peak at 100, 200 ... 900 Hz.
    assert set(features.argmax(axis=1)) == {4}


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (clip(999, 2), {}, "mono=True"),
        (np.zeros(999, np.int16), {}, "floats from -1 to 1"),
        (clip(999), {"sample_rate": 48000}, "Resample to a lower rate, raise n_fft"),
        (clip(999), {"f_max": 8001}, "half the sample rate"),
        (clip(999), {"win_length": 401}, "at most n_fft"),
        (clip(999), {"hop_length": 0}, "hop_length must be at least 1"),
        (clip(999), {"scale": "db"}, "'whisper', 'log'"),
    ],
)
def test_bad_arguments_get_a_cure(audio, options, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        fl.audio.log_mel(audio, **{"sample_rate": 16000, **options})
