"""The functions of `fl.audio` in a `map`."""

import threading
import tracemalloc

import numpy as np
import pytest
import soxr

import feedline as fl
from feedline.data.block import Columns
from feedline.data.nest import structure_of
from feedline.data.ragged_column import RaggedColumn
from tests.functions.audio.sounds import CODINGS, clip, encoded
from tests.helpers import assert_resumes

FILES = [
    encoded(clip(rate // 4 + 777 * i, 1 + i % 2, seed=i), coding, rate)
    for i, coding in enumerate(CODINGS)
    for rate in (8000, 16000, 48000)
]


def bits(elements):
    leaves = (x if isinstance(x, tuple) else (x,) for x in elements)
    return [[(x.dtype, x.shape, x.tobytes()) for x in map(np.asarray, each)] for each in leaves]


def features(contents):
    return fl.audio.log_mel(*fl.audio.decode(contents, 16000, mono=True))


def step_by_step(contents):
    audio, rate = fl.audio.decode(contents)
    audio = fl.audio.resample(audio, rate, 16000).mean(axis=1)
    return fl.audio.log_mel(audio, 16000, 128, desired_samples=6400).T, len(audio) / rate


def magnitudes(contents):
    return np.abs(fl.audio.stft(fl.audio.decode(contents)[0][:, 0], 256, 64))


def augmented(contents):
    audio, rate = fl.audio.decode(contents, mono=True)
    audio = fl.audio.resample(audio, rate * fl.random.uniform([], 0.9, 1.1), 16000)
    mel = fl.audio.log_mel(audio, 16000)
    bands, frames = fl.random.integers([], 1, 28), fl.random.integers([], 1, len(mel) // 5)
    low, start = fl.random.integers([], 80 - bands), fl.random.integers([], len(mel) - frames)
    mel[:, low : low + bands] = 0
    mel[start : start + frames] = 0
    return mel


def mapped(function, files=FILES, **options):
    clips = fl.Dataset.from_tensor_slices(files).map(function, vectorize=True, seed=0)
    return clips.with_options(fl.Options(**options))


@pytest.mark.parametrize("block_bytes", [1, None, 1 << 26])
@pytest.mark.parametrize("function", [features, step_by_step, magnitudes, fl.audio.decode])
def test_a_traced_map_gives_the_bits_of_plain_calls(function, block_bytes):
    assert bits(mapped(function, block_bytes=block_bytes)) == bits(map(function, FILES))


@pytest.mark.parametrize("block_bytes", [1, 1 << 26])
def test_speed_changes_and_masks_trace(block_bytes):
    expected = list(fl.Dataset.from_tensor_slices(FILES).map(augmented, vectorize=False, seed=0))
    assert bits(mapped(augmented, block_bytes=block_bytes)) == bits(expected)
    assert all((mel == 0).all(axis).any() for mel in expected for axis in (0, 1))


def test_clips_from_dense_and_ragged_columns_give_the_same_bits():
    dense = clip(3 * 800).reshape(3, 800)
    ragged = fl.Dataset.range(1, 4).map(lambda i: dense.reshape(-1)[: 500 * i])

    def steps(audio):
        return fl.audio.log_mel(fl.audio.resample(audio, 8000, 16000), 16000), fl.audio.stft(audio)

    for clips in (fl.Dataset.from_tensor_slices(dense), ragged):
        assert bits(clips.map(steps, vectorize=True)) == bits(map(steps, clips))


def test_specs_have_every_size_that_is_known():
    assert mapped(features).element_spec == fl.TensorSpec([None, 80], np.float32)
    assert mapped(step_by_step).element_spec[0] == fl.TensorSpec([128, 40], np.float32)
    spectra = fl.Dataset.from_tensors(clip(800)).map(fl.audio.stft)
    assert spectra.element_spec == fl.TensorSpec([6, 201], np.complex64)


def test_bucketed_batches_resume_at_every_step():
    def build():
        clips = fl.Dataset.from_tensor_slices(FILES[:7]).shuffle(seed=0).map(augmented, seed=0)
        return clips.map(lambda x: x[:, ::20]).bucket_by_sequence_length(len, [32], [2, 2])

    assert_resumes(build)


def test_a_plain_map_works_on_other_threads(monkeypatch):
    threads, resample = set(), soxr.resample

    def noting(*arguments):
        threads.add(threading.current_thread())
        return resample(*arguments)

    monkeypatch.setattr(soxr, "resample", noting)
    assert bits(mapped(features, FILES * 3, max_threads=4)) == bits(map(features, FILES)) * 3
    assert threads - {threading.current_thread()}


@pytest.mark.parametrize("mono", [False, True])
def test_blocks_shrink_to_suit_long_clips(mono):
    silence = encoded(np.zeros((500_000, 2)), "flac")
    clip_bytes = 500_000 * 4 * (1 if mono else 2)
    starts = mapped(lambda x: len(fl.audio.decode(x, mono=mono)[0]), [silence] * 16, max_threads=1)
    iterator = iter(starts)
    assert [next(iterator) for _ in range(8)] == [500_000] * 8
    tracemalloc.start()
    try:
        assert list(iterator) == [500_000] * 8
        assert tracemalloc.get_traced_memory()[1] < 4_000_000 + 2.5 * clip_bytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: fl.audio.stft(x),
        lambda x: fl.audio.log_mel(x[50:], 16000),
        lambda x: fl.audio.resample(np.pad(x, (0, 9)), 16000, 8000),
    ],
)
def test_ragged_samples_run_as_a_block(function):
    clips = fl.Ragged(clip(2400).ravel(), [0, 700, 1500, 2400])
    source = fl.Dataset.from_tensor_slices(clips)
    evaluator = source.map(function, vectorize=True)._node.analysis.evaluator
    block = Columns(structure_of(0), [RaggedColumn(clips.values, clips.row_splits)], 3)
    assert bits(evaluator(block).elements()) == bits(map(function, source))


def test_a_channel_axis_is_squeezed_if_the_file_has_one_channel():
    def samples(contents):
        return np.squeeze(fl.audio.decode(contents)[0], axis=-1)

    found = iter(fl.Dataset.from_tensor_slices(FILES[:4]).map(samples, vectorize=True))
    assert bits(next(found) for _ in range(3)) == bits(map(samples, FILES[:3]))
    with pytest.raises(ValueError, match="squeeze"):
        next(found)
