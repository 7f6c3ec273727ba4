"""Decides when work has gone on for long enough to be worth compiling.

Compiled code gives the same bits as what it replaces, so the moment changes nothing but speed.
"""

from collections import Counter
from collections.abc import Hashable

LONG = 1 << 28
"""In steps, each as long as NumPy takes for one sum or product of two numbers."""

_steps: Counter[Hashable] = Counter()


def count_and_check(work: Hashable, steps: int) -> bool:
    """Count some steps of a kind of work, and say if this process has done `LONG` of them."""
    _steps[work] += steps
    return _steps[work] >= LONG
