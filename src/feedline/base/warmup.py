"""Decides when a kind of work has run for long enough to be worth compiling.

Compiled code gives bit-identical results, so the moment of switching affects only speed.
"""

from collections import Counter
from collections.abc import Hashable

LONG = 1 << 28
"""The threshold in steps. A step is the time that NumPy takes per addition in an array."""

_steps: Counter[Hashable] = Counter()


def count_and_check(work: Hashable, steps: int) -> bool:
    """Add `steps` to this process's total for `work`, and return whether it has reached `LONG`."""
    _steps[work] += steps
    return _steps[work] >= LONG
