import io
import struct
import sys

import numpy as np
import pytest

import feedline as fl
from tests.functions.audio.sounds import clip, encoded, without_xing
from tests.functions.media import wav

SOUND = wav(bytes(range(128, 208)), 2)
KINDS = [
    *(("WAV", x, "FILE") for x in "PCM_U8 PCM_24 PCM_32 FLOAT DOUBLE ULAW ALAW".split()),
    *(("WAV", x, "FILE") for x in "IMA_ADPCM MS_ADPCM GSM610 G721_32 NMS_ADPCM_16".split()),
    *((form, x, "FILE") for form in ("WAVEX", "RF64") for x in ("PCM_24", "FLOAT", "ULAW")),
    *(("WAV", x, "BIG") for x in ("PCM_16", "FLOAT")),
]


@pytest.mark.parametrize(("form", "coding", "order"), KINDS)
def test_each_kind_is_decoded_as_by_soundfile_and_refused_if_cut(form, coding, order):
    soundfile = pytest.importorskip("soundfile")
    tone = np.sin(np.arange(1280) / 9).reshape(-1, 1 if coding[0] in "GN" else 2) / 2
    soundfile.write(file := io.BytesIO(), tone, 8000, coding, order, form)
    data = file.getvalue()
    expected, _ = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    audio, rate = fl.io.decode_wav(data)
    assert (audio.tolist(), rate) == (expected.tolist(), 8000)
    assert fl.io.decode_wav(data, 1, 5).audio.tolist() == expected[:5, :1].tolist()
    with pytest.raises(fl.DataLossError):
        fl.io.decode_wav(data[:-20])


@pytest.mark.parametrize("size", [0, 0x7FFFEFFC, 0x7FFFF000, 0x80000000, 0xFFFFFFFF], ids=hex)
def test_sizes_that_a_pipe_or_a_stopped_recorder_left_open_mean_the_whole_file(size):
    total, size = struct.pack("<I", min(size + 36, 2**32 - 1)), struct.pack("<I", size)
    data = SOUND[:4] + total + SOUND[8:40] + size + SOUND[44:]
    assert fl.io.decode_wav(data).audio.tolist() == fl.io.decode_wav(SOUND).audio.tolist()


def test_only_other_codings_need_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "soundfile", None)
    assert fl.io.decode_wav(SOUND).audio.shape == (20, 2)
    with pytest.raises(ImportError, match=r"feedline\[audio\]"):
        fl.io.decode_wav(SOUND[:20] + b"\7" + SOUND[21:])


def test_an_unknown_coding_is_no_damage():
    with pytest.raises(fl.InvalidArgumentError, match=r"coding 0x161.*Convert it"):
        fl.io.decode_wav(SOUND[:20] + b"\x61\1" + SOUND[22:])


def riff(description, samples):
    chunks = [(b"fmt ", description), (b"data", samples)]
    body = b"WAVE" + b"".join(name + struct.pack("<I", len(x)) + x for name, x in chunks)
    return b"RIFF" + struct.pack("<I", len(body)) + body


def test_mp3_within_a_wav_file_is_read_whole():
    frames = without_xing(encoded(clip(20000), "mp3"))
    data = riff(struct.pack("<HHIIHH", 0x55, 1, 16000, 4000, 1, 0), frames)
    assert np.array_equal(fl.io.decode_wav(data).audio, fl.audio.decode(frames)[0])


def test_adpcm_that_ends_within_a_block_is_refused():
    data = encoded(clip(5000), "wav", subtype="MS_ADPCM")
    description, samples = data[20 : data.index(b"fact")], data[data.index(b"data") + 8 :]
    assert len(fl.io.decode_wav(riff(description, samples)).audio) >= 5000
    with pytest.raises(fl.DataLossError, match="within a block"):
        fl.io.decode_wav(riff(description, samples[:-22]))
