"""What a rewritten `for` calls when it starts and ends: it opens datasets, and closes them."""

from __future__ import annotations

import ast
import contextlib
import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from feedline.engine.handle import Handle
from feedline.iteration.forwarding import FastForward
from feedline.iteration.iterator import DatasetIterator, one_pass
from feedline.iteration.iterator import Iterator as AnyIterator
from feedline.iteration.loop_sources import Counting, IteratorSource, LoopSource, Zipped
from feedline.loops.body import Body
from feedline.loops.places import Scope
from feedline.loops.verifying import Verifier


@dataclass(eq=False)
class Loop:
    """One `for` in a decorated function, and what became of it the last time that it ran."""

    tree: ast.For
    site: str
    live: set[str]
    """The names whose values last beyond a turn."""
    strict: bool
    outcome: str = "not run yet"
    is_judged: bool = False
    others: set[type] = field(default_factory=set)
    """A cache of the classes of iterable seen here that are not feedline's, for a quick test."""

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Stands for a call named `enumerate` or `zip` in the head of the loop."""
        if function in (enumerate, zip) and any(map(_is_ours, arguments)):
            return _DeferredCall(function, arguments, options)
        return function(*map(_made, arguments), **options)

    def over(self, iterable: Any, probe: Callable[[], Any]) -> _LoopRun | None:
        """Start a run, or return `None` for a plain iterable. `probe` is as `Scope` takes it."""
        if _is_ours(iterable):
            return _LoopRun(self, iterable, Scope(probe))
        self.others.add(iterable.__class__)
        if not self.is_judged:
            self.outcome = "plain Python: it is not over a dataset or an iterator"
        return None

    def note(self, outcome: str | None) -> None:
        if outcome is not None:
            self.outcome, self.is_judged = outcome, True
        elif not self.is_judged:
            self.outcome = "plain Python: it ended too soon to be traced"


class _LoopRun:
    """One run of a loop. The `for` takes its `elements`, which skip the compiled turns."""

    def __init__(self, loop: Loop, iterable: Any, scope: Scope):
        self._verifier = Verifier(loop.tree, scope, loop.live, loop.site) if loop.strict else None
        self._outer_error = sys.exception()
        with contextlib.ExitStack() as opened:
            iterable = _started(iterable, opened)
            if (source := _source_of(iterable)) is None:
                loop.note("plain Python: it is over more than datasets and their own iterators")
                elements = _made(iterable)
            else:
                body = functools.partial(Body, loop.tree, scope, strict=loop.strict)
                forwarding = FastForward(source, body, scope.code)
                elements = forwarding.elements(judge=not loop.is_judged)
                opened.callback(lambda: loop.note(forwarding.outcome))
            self._opened = opened.pop_all()
        self.elements = elements if self._verifier is None else self._verifier.watching(elements)

    def close(self) -> None:
        self._opened.close()
        if self._verifier is not None and sys.exception() is self._outer_error:
            self._verifier.check()


@dataclass
class _DeferredCall:
    """A call of `enumerate` or `zip` that is put off, so that its arguments can be seen."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    options: dict[str, Any]


def _made(iterable: Any) -> Any:
    if not isinstance(iterable, _DeferredCall):
        return iterable
    return iterable.function(*map(_made, iterable.arguments), **iterable.options)


def _is_ours(iterable: Any) -> bool:
    return isinstance(iterable, Handle | AnyIterator | _DeferredCall)


def _started(iterable: Any, opened: contextlib.ExitStack) -> Any:
    """Replace each dataset with an iterator that `opened` closes. Other iterators stay open."""
    if isinstance(iterable, _DeferredCall):
        arguments = tuple(_started(argument, opened) for argument in iterable.arguments)
        return _DeferredCall(iterable.function, arguments, iterable.options)
    return opened.enter_context(one_pass(iterable)) if isinstance(iterable, Handle) else iterable


def _source_of(iterable: Any) -> LoopSource | None:
    if not isinstance(iterable, _DeferredCall):
        kinds: dict[type, Any] = {DatasetIterator: IteratorSource, range: Counting}
        return kinds[type(iterable)](iterable) if type(iterable) in kinds else None
    arguments, options = iterable.arguments, iterable.options
    if iterable.function is enumerate:
        start = next(enumerate([None], *arguments[1:], **options))[0]
        arguments, options = (range(start, start + 2**61), arguments[0]), {}
    sources = [source for source in map(_source_of, arguments) if source is not None]
    is_plain = len(sources) == len(arguments) and options.keys() <= {"strict"}
    return Zipped(sources, options.get("strict", False)) if is_plain else None
