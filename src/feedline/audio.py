"""Functions of sound, whose first axis is time. Inside `map` they run on all cores."""

from feedline.functions.audio.decoding import decode
from feedline.functions.audio.resampling import resample
from feedline.functions.audio.spectrograms import log_mel, stft

__all__ = ["decode", "log_mel", "resample", "stft"]
