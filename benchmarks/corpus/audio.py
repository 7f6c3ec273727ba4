"""Waveforms and spectrograms."""

import random

import numpy as np

from benchmarks.corpus import on

SECOND = 16_000
WINDOW = np.hanning(400).astype(np.float32)


def clips(rng):
    return [rng.normal(0, 0.1, n).astype(np.float32) for n in rng.integers(12_000, 20_000, 256)]


def stereo(rng):
    return list(rng.integers(-9000, 9000, (256, SECOND, 2), np.int16))


def spectrograms(rng):
    return list(rng.random((400, 64, 100), np.float32))


@on(clips)
def one_second(wave):
    if len(wave) < SECOND:
        wave = np.pad(wave, (0, SECOND - len(wave)))
    return wave[:SECOND]


@on(stereo)
def to_mono(samples):
    wave = samples.astype(np.float32).mean(axis=1) / 32768
    return wave / max(np.abs(wave).max(), 1e-8)


@on(clips, pads=True)
def pre_emphasis(wave):
    return np.append(wave[0], wave[1:] - 0.97 * wave[:-1])


@on(clips, pads=True)
def log_spectrogram(wave):
    frames = np.lib.stride_tricks.sliding_window_view(wave, 400)[::160] * WINDOW
    return np.log(np.abs(np.fft.rfft(frames)) + 1e-6).astype(np.float32)


@on(clips, pads=True)
def mu_law(wave):
    companded = np.sign(wave) * np.log1p(255 * np.abs(wave)) / np.log1p(255)
    return ((companded + 1) / 2 * 255 + 0.5).astype(np.uint8)


@on(clips, pads=True)
def trim_silence(wave):
    loud = np.where(np.abs(wave) > 0.25)[0]
    return wave[loud[0] : loud[-1] + 1] if len(loud) else wave


@on(clips, draws=True)
def noisy_crop(wave):
    start = random.randint(0, len(wave) - 8000)
    crop = wave[start : start + 8000]
    level = np.sqrt(np.mean(crop**2)) / 10 ** (random.uniform(5, 20) / 20)
    return crop + level * np.random.randn(len(crop)).astype(np.float32)


@on(spectrograms, draws=True)
def mask_bands(spectrogram):
    masked = (spectrogram - spectrogram.mean()) / spectrogram.std()
    band, moment = np.random.randint(0, 56), np.random.randint(0, 80)
    masked[band : band + 8] = 0
    masked[:, moment : moment + 20] = 0
    return masked
