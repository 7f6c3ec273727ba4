"""Refuses dates such as `np.datetime64("now")`, which a trace would turn into constants."""

from typing import Any

import numpy as np

from feedline.tracing.ir.builder import refuse
from feedline.tracing.tracers.base import unsealed

_CLOCK_WORDS = ("now", "today", b"now", b"today")
"""NumPy reads the clock to make a date from one of these words, in upper or lower case."""


def without_clock(result: Any, *sources: Any) -> Any:
    """Return `result`, but refuse the trace if it is a date that NumPy read from the clock."""
    if result.dtype.kind in "MV" and any(map(_names_the_clock, sources)):
        refuse("it reads the clock")
    return result


def _names_the_clock(source: Any) -> bool:
    source = unsealed(source)
    if isinstance(source, np.ndarray) and source.dtype.kind in "OSUT":
        source = source.tolist()
    if isinstance(source, list | tuple):
        return any(map(_names_the_clock, source))
    return isinstance(source, str | bytes) and source.strip().lower() in _CLOCK_WORDS
