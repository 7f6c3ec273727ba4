"""Functions of sound, whose first axis is time. Inside `map` they run on all cores.

A clip gets the same bits in any block, on any number of threads, and outside a pipeline.
"""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.functions.audio.decoding import decode
from feedline.functions.audio.resampling import resample
from feedline.functions.audio.spectrograms import log_mel, stft

__all__ = ["decode", "log_mel", "resample", "stft"]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
