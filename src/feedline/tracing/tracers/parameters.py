"""Checks each call of a NumPy function against the parameters that its rule supports."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from feedline.tracing.ir.builder import refuse
from feedline.tracing.tracers.base import unsealed

_CLOCK_WORDS = ("now", "today", b"now", b"today")
"""NumPy reads the clock to make a date from one of these words, in upper or lower case."""


class Rule:
    """Traces a call of `function`. An argument that the rule does not name ends the trace.

    The names are those of `trace`'s own parameters, or else `names`, as in `"a axis * keepdims"`.
    With `names`, `trace` takes the function, its first argument, and the others by keyword.
    """

    def __init__(self, function: Callable[..., Any], trace: Callable[..., Any], names: str = ""):
        self.__name__ = function.__name__
        self._function, self._trace, self._names = function, trace, names

    @cached_property
    def signature(self) -> inspect.Signature:
        if not self._names:
            return inspect.signature(self._trace)
        positional, _, keywords = (part.split() for part in self._names.partition("*"))
        parameter = inspect.Parameter
        first, *others = (parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in positional)
        others += [parameter(name, parameter.KEYWORD_ONLY) for name in keywords]
        return inspect.Signature([first, *(other.replace(default=None) for other in others)])

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        try:
            given = self.signature.bind(*arguments, **options).arguments
        except TypeError:
            unknown = sorted(options.keys() - self.signature.parameters.keys())
            what = f"{unknown[0]}=" if unknown else "arguments that have no rule"
            refuse(f"it passes {what} to np.{self.__name__}")
        if not self._names:
            return self._trace(*arguments, **options)
        return self._trace(self._function, given.pop(next(iter(given))), **given)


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
