"""Clips and files for the tests of sound."""

import io

import numpy as np
import soundfile

CODINGS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", "PCM_16"),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "mp3": ("MP3", "MPEG_LAYER_III"),
}


def clip(samples, channels=None, seed=0):
    """A tone over noise that fades to silence, so that an encoder's bit rate falls."""
    shape = (samples, channels or 1)
    noise = np.random.default_rng(seed).normal(0, 0.1, shape)
    time = np.arange(samples)[:, None]
    audio = (0.3 * np.sin(time / 7) + noise) * np.maximum(0, 1 - 1.5 * time / max(samples, 1))
    return audio.astype(np.float32).reshape(shape if channels else samples)


def encoded(audio, coding, rate=16000, **options):
    form, subtype = CODINGS[coding]
    soundfile.write(
        file := io.BytesIO(), audio, rate, **{"subtype": subtype, **options}, format=form
    )
    return file.getvalue()


def by_soundfile(data):
    return soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)[0]


def without_xing(mp3):
    """Without its first frame, which libsndfile writes at 64 kbit/s for a rate of 16 kHz."""
    assert mp3[:3] == b"\xff\xf3\x88"
    return mp3[288:]
