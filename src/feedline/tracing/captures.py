"""What a stage remembers of its function from one pass to the next."""

import types
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.tracing.analysis import Analysis
from feedline.tracing.inspection.attributes import MISSING
from feedline.tracing.inspection.bytecode import scan
from feedline.tracing.sandbox import captured_value


class Captures:
    """A function's captured variables at the time its stage was built, and its last analysis."""

    def __init__(self, function: Callable[..., Any] | None = None):
        self._function = function
        self._values = self._read()
        self._last: tuple[Any, Analysis] | None = None

    def analysis(self, form: Any, analyse: Callable[[], Analysis]) -> Analysis:
        """The last analysis if it still holds, or else a new one from `analyse`.

        A failed trace is reused too, since tracing can take longer than a short pass. `form` has
        all else that the analysis depends on, such as the input's spec.
        """
        last = self._last
        known = last[1].for_another_pass() if last is not None and last[0] == form else None
        self._last = form, (analysis := known or analyse())
        return analysis

    def rebound(self) -> list[str]:
        """The names that were rebound since the stage was built. Later calls return none."""
        before, now = self._values, self._read() if self._values else {}
        self._values = {}
        return [name for name, value in before.items() if not _same(value, now.get(name, value))]

    def __reduce__(self) -> tuple[Any, ...]:
        return Captures, ()  # Every value has a new identity after pickling.

    def _read(self) -> dict[str, Any]:
        if not isinstance(self._function, types.FunctionType):
            return {}
        references, obstacles = scan(self._function.__code__)
        own = {obstacle.rebinds for obstacle in obstacles}
        values = {
            reference.name: captured_value(self._function, reference)
            for reference in references
            if reference.scope in ("global", "free") and reference.name not in own
        }
        return {name: value for name, value in values.items() if value is not MISSING}


def _same(old: Any, new: Any) -> bool:
    scalar = type(old) is type(new) and isinstance(old, int | float | str | bytes | np.number)
    return old is new or (scalar and bool(old == new))
