import atexit
import bisect
import functools
import io
import math
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import FEEDLINE, Workload

RATE, BANDS, N_FFT, HOP = 16_000, 80, 400, 160
SOURCE_RATES = (22_050, 44_100, 48_000)
BATCH, BOUNDARIES = 16, [400, 700, 1000, 1250]
DISTINCT = 48
LOADER, LOADER_SOXR = "DataLoader with SciPy", "DataLoader with soxr"
WINDOW = np.hanning(N_FFT + 1)[:-1].astype(np.float32)


def utterance(generator, rate, frames):
    """A voice of wandering pitch in syllables, over a room's noise. FLAC about halves it."""
    time = np.arange(rate * frames * HOP // RATE) / rate
    pitch = generator.uniform(90, 240) * (1 + 0.1 * np.sin(time * generator.uniform(2, 5)))
    harmonics = np.arange(1, 25)
    one_period = np.sin(np.outer(np.arange(4096), harmonics) * 2 * np.pi / 4096) @ (1 / harmonics)
    voice = one_period[(np.cumsum(pitch) * 4096 / rate).astype(np.int64) % 4096]
    syllables = np.sin(time * generator.uniform(10, 16)) ** 2
    return 0.2 * voice * syllables + generator.normal(0, 0.002, len(time))


def load(rows):
    """The files' paths, and a manifest of their lengths in frames of 10 ms."""
    import soundfile

    generator, files = np.random.default_rng(0), []
    lengths = (2 * np.linspace(100, 750, DISTINCT).astype(int)).tolist()
    for index, frames in enumerate(lengths):
        rate = SOURCE_RATES[index % len(SOURCE_RATES)]
        clip = utterance(generator, rate, frames)
        soundfile.write(file := io.BytesIO(), clip, rate, "PCM_16", format="FLAC")
        files.append(file.getvalue())
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
    paths = [str(folder / f"{row}.flac") for row in range(rows)]
    for row, path in enumerate(paths):
        Path(path).write_bytes(files[row % DISTINCT])
    return paths, [lengths[row % DISTINCT] for row in range(rows)]


def check(batches, paths, lengths):
    """Each clip comes once, with others of its bucket, and has the features that Whisper gives it.

    Resamplers differ as they near 8 kHz, so the highest bands are left out.
    """
    import soundfile
    from scipy.signal import resample_poly
    from transformers.audio_utils import spectrogram

    @functools.cache
    def expected(row):
        audio, rate = soundfile.read(paths[row])
        audio = resample_poly(audio, RATE, rate)
        options = {"power": 2, "mel_filters": mel_matrix(), "log_mel": "log10"}
        logs = spectrogram(audio, WINDOW, N_FFT, HOP, **options)[:, :-1].T
        return (np.maximum(logs, logs.max() - 8) + 4) / 4

    seen = []
    for features, rows in batches:
        features, rows = np.asarray(features), rows.tolist()
        counts = [lengths[row] for row in rows]
        assert (features.dtype, features.shape) == (np.float32, (len(rows), max(counts), BANDS))
        assert len({bisect.bisect(BOUNDARIES, count) for count in counts}) == 1
        for padded, count in zip(features, counts, strict=True):
            assert padded[count - 1].any()
            assert not padded[count:].any()
        errors = np.abs(features[0, : counts[0]] - expected(rows[0] % DISTINCT))[:, :-6]
        assert errors.mean() < 0.001
        assert errors.max() < 0.05
        seen += rows
    assert seen != sorted(seen) == list(range(len(paths)))


WORKLOAD = Workload(
    "FLAC clips of 2 to 15 s at 22 to 48 kHz, shuffled: decode, resample to 16 kHz, Whisper's 80 "
    "log-mel bands, in padded batches of 16 from five buckets.",
    480,
    load,
    check,
    {LOADER: 1.2},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(paths, lengths):
    import feedline as fl

    def features(path, row):
        audio, rate = fl.audio.decode(fl.io.read_file(path), RATE, mono=True)
        return fl.audio.log_mel(audio, rate), row

    files = fl.Dataset.from_tensor_slices((paths, np.arange(len(paths))))
    clips = files.shuffle().map(features)
    sizes = [BATCH] * (len(BOUNDARIES) + 1)
    return clips.bucket_by_sequence_length(lambda x, row: len(x), BOUNDARIES, sizes).__iter__


@functools.cache
def mel_matrix():
    from transformers.audio_utils import mel_filter_bank

    bank = mel_filter_bank(N_FFT // 2 + 1, BANDS, 0, RATE / 2, RATE, "slaney", "slaney")
    return bank.astype(np.float32)


@functools.cache
def low_pass(rate):
    """The filter that `resample_poly` would design anew for each clip."""
    from scipy.signal import firwin

    factor = max(rate, RATE) // math.gcd(rate, RATE)
    return firwin(20 * factor + 1, 1 / factor, window=("kaiser", 5.0)).astype(np.float32)


class Clips:
    """Works in float32 throughout."""

    def __init__(self, paths, resample):
        self.paths, self.resample, self.matrix = paths, resample, mel_matrix()

    def __getitem__(self, row):
        import scipy.fft
        import soundfile

        audio = self.resample(*soundfile.read(self.paths[row], dtype="float32"))
        padded = np.pad(audio, N_FFT // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, N_FFT)[:-1:HOP]
        power = np.abs(scipy.fft.rfft(frames * WINDOW)) ** 2
        logs = np.log(np.maximum(power @ self.matrix, 1e-10)) / math.log(10)
        return (np.maximum(logs, logs.max() - 8) + 4) / 4, row


class Buckets:
    """Knows the lengths from the manifest, so that a worker makes and pads a whole batch."""

    def __init__(self, lengths):
        self.buckets = [bisect.bisect(BOUNDARIES, length) for length in lengths]

    def __iter__(self):
        waiting = {}
        for row in random.sample(range(len(self.buckets)), len(self.buckets)):
            waiting.setdefault(bucket := self.buckets[row], []).append(row)
            if len(waiting[bucket]) == BATCH:
                yield waiting.pop(bucket)
        yield from waiting.values()


def collate(pairs):
    import torch

    features, rows = zip(*pairs, strict=True)
    tensors = list(map(torch.from_numpy, features))
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True), torch.tensor(rows)


def loader(paths, lengths, resample):
    """Each worker's BLAS has one thread, since the workers fill the cores."""
    from threadpoolctl import threadpool_limits
    from torch.utils.data import DataLoader

    threadpool_limits(1)
    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    clips = Clips(paths, resample)
    return DataLoader(clips, batch_sampler=Buckets(lengths), collate_fn=collate, **workers).__iter__


@WORKLOAD.contender(LOADER)
def torch_scipy(paths, lengths):
    from scipy.signal import resample_poly

    return loader(paths, lengths, lambda x, rate: resample_poly(x, RATE, rate, 0, low_pass(rate)))


@WORKLOAD.contender(LOADER_SOXR)
def torch_soxr(paths, lengths):
    """With feedline's own resampler, which leaves only the loaders to compare."""
    import soxr

    return loader(paths, lengths, lambda x, rate: soxr.resample(x, rate, RATE))
