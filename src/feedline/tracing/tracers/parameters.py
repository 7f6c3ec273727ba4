"""Checks each call of a NumPy function against the parameters that its rule supports."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedline.tracing.ir.builder import refuse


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
