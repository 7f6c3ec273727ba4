"""`log_mel` against the extractor of `transformers`, and `stft` against PyTorch's."""

import numpy as np
import pytest

import feedline as fl
from tests.functions.audio.sounds import clip

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


@pytest.mark.parametrize("bands", [80, 128])
@pytest.mark.parametrize("is_padded", [True, False])
@pytest.mark.parametrize(
    ("samples", "level"), [(201, 1), (16000, 1e-4), (16000, 0), (77777, 1), (490_000, 1)]
)
def test_features_are_whispers(bands, is_padded, samples, level):
    audio = clip(samples)[::-1] * np.float32(level)
    options = {} if is_padded else {"padding": False, "truncation": False}
    extractor = transformers.WhisperFeatureExtractor(bands)
    (expected,) = extractor(audio, sampling_rate=16000, **options)["input_features"]
    found = fl.audio.log_mel(audio, 16000, bands, desired_samples=480_000 if is_padded else None)
    np.testing.assert_allclose(found.T, expected, rtol=0, atol=1e-4, strict=True)
    assert np.abs(found.T - expected).mean() < 1e-6


def test_other_settings_give_the_bands_of_transformers():
    utils, audio = transformers.audio_utils, clip(9000)
    filters = utils.mel_filter_bank(513, 64, 55, 7600, 22050, "slaney", "slaney")
    window = utils.window_function(800, "hann", frame_length=1024)
    expected = utils.spectrogram(
        audio, window, 1024, 256, power=2, mel_filters=filters, log_mel="log"
    )
    options = {"n_fft": 1024, "hop_length": 256, "win_length": 800, "f_min": 55, "f_max": 7600}
    found = fl.audio.log_mel(audio, 22050, 64, scale="log", **options)
    np.testing.assert_allclose(found.T, expected[:, :-1], rtol=0, atol=1e-3, strict=True)


@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize(("n_fft", "length"), [(512, 400), (255, 100), (64, 64)])
@pytest.mark.parametrize(
    ("name", "window"),
    [("hann", torch.hann_window), ("hamming", torch.hamming_window), ("rectangular", torch.ones)],
)
def test_stft_is_pytorchs_transposed(name, window, n_fft, length, center):
    audio = clip(3000)
    arguments = n_fft, 100, length
    expected = torch.stft(
        torch.from_numpy(audio), *arguments, window(length), center, return_complex=True
    )
    found = fl.audio.stft(audio, *arguments, window=name, center=center)
    np.testing.assert_allclose(found.T, expected.numpy(), atol=2e-5, strict=True)
