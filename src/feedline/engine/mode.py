"""How the layers below `graph` hand a call over to it, while their thread is in graph mode."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])


class _Mode(threading.local):
    graph: Any = None
    session: Any = None
    """The innermost one that was entered by `with`."""


MODE = _Mode()

RECORDERS: dict[str, Callable[..., Any]] = {}
"""By role, what graph mode does in the place of a call. It takes the function, then the rest."""


@dataclass
class Replay:
    """What a call that builds a dataset keeps, each time that it is made again."""

    site: str
    seeds: list[Any] = field(default_factory=list)
    used: int = 0


replaying: contextvars.ContextVar[Replay | None] = contextvars.ContextVar("replay", default=None)


def recorder(role: str) -> Callable[..., Any] | None:
    """What graph mode does for a role, if this thread is in it.

    It is no part of `recorded`'s wrapper, which may be pickled by value and so can't name `MODE`.
    """
    return None if MODE.graph is None else RECORDERS[role]


def recorded(role: str) -> Callable[[F], F]:
    """Marks a function whose calls graph mode hands to the recorder of `role`."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def dispatch(*arguments: Any, **options: Any) -> Any:
            if (record := recorder(role)) is None:
                return function(*arguments, **options)
            return record(function, *arguments, **options)

        return cast(F, dispatch)

    return decorate


def builds_datasets(cls: F) -> F:
    """Graph mode records each of the class's public methods, and its own constructor."""
    for name, member in list(vars(cls).items()):
        if isinstance(member, staticmethod):
            setattr(cls, name, staticmethod(recorded("build")(member.__func__)))
        elif inspect.isfunction(member) and (name == "__init__" or name[0] != "_"):
            setattr(cls, name, recorded("build")(member))
    return cls


@contextlib.contextmanager
def in_mode(graph: Any) -> Iterator[None]:
    outer, MODE.graph = MODE.graph, graph
    try:
        yield
    finally:
        MODE.graph = outer


eagerly = in_mode(None)
"""Decorates a function that reads a dataset there and then, even in graph mode."""
