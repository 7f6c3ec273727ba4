"""The objects that stand for a compiled regular expression and its matches in a trace."""

import re
from collections.abc import Callable
from typing import Any

from feedline.tracing.ir.builder import refuse
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import Sealed, call_each, is_traced, resolved, resolving
from feedline.tracing.tracers.strings import String, text_type

_OPTIONAL = re.compile(r"\||\)[?*{]|\(\?(?!:|P<)")
"""Finds an alternative, a group that may be repeated no times, or a special kind of group."""


class Pattern(Sealed):
    """Stands for a compiled regular expression."""

    def __init__(self, pattern: Any, flags: int = 0):
        source = pattern._original if type(pattern) is Pattern else pattern
        self._original = re.compile(source, flags)

    def sub(self, repl: Any, string: Any, count: int = 0) -> Any:
        if callable(repl):
            refuse("it replaces matches through a function")
        return call_each(self._original.sub, repl, string, count, returns=self._type(string))

    def findall(self, string: Any) -> Any:
        return self._listed(self._original.findall, string)

    def split(self, string: Any, maxsplit: int = 0) -> Any:
        varies = _may_skip_groups(self._original) and self._original.groups > 0
        return self._listed(self._original.split, string, maxsplit, varies=varies)

    def search(self, string: Any) -> Any:
        return _match(self._original.search, string)

    def match(self, string: Any) -> Any:
        return _match(self._original.match, string)

    def fullmatch(self, string: Any) -> Any:
        return _match(self._original.fullmatch, string)

    def _listed(self, method: Any, string: Any, *others: Any, varies: bool = False) -> Any:
        if self._original.groups > 1 and is_traced(string):
            refuse("it lists the matches of several groups")
        kind = Type.python(self._type(string)).listed()
        return call_each(method, string, *others, returns=kind, varies=varies)

    def _type(self, string: Any) -> Any:
        return text_type(resolved(string)) or str


class _Match(Sealed):
    def __init__(self, find: Any, string: String):
        self._find, self._string = find, string

    def group(self, name: Any = 0) -> Any:
        kind, varies = text_type(self._string), _may_skip_groups(self._find.__self__)
        return call_each(_group, self._find, self._string, name, returns=kind, varies=varies)

    __getitem__ = group

    def __getattr__(self, name: str) -> Any:
        refuse("it uses a match for more than its groups")

    def groups(self) -> tuple[Any, ...]:
        return tuple(self.group(n + 1) for n in range(self._find.__self__.groups))


@resolving
def _match(find: Callable[..., Any], string: Any) -> Any:
    if not is_traced(string):
        return find(string)
    return _Match(find, string) if call_each(_matches, find, string, returns=bool) else None


def _may_skip_groups(pattern: re.Pattern[Any]) -> bool:
    """Whether a match may have a group that is `None`. True when in doubt."""
    return bool(pattern.flags & re.VERBOSE or _OPTIONAL.search(repr(pattern.pattern)))


def _matches(find: Callable[..., Any], string: Any) -> bool:
    return find(string) is not None


def _group(find: Callable[..., Any], string: Any, name: Any) -> Any:
    return find(string).group(name)
