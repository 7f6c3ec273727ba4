"""Lets the layers below `graph` hand a call over to graph mode, if their thread is in it."""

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
    """The innermost session that was entered by `with`."""


MODE = _Mode()

RECORDERS: dict[str, Callable[..., Any]] = {}
"""Graph mode's handler for each role. A handler takes the function, then the call's arguments."""


@dataclass
class RecordedBuild:
    """The call site and seeds that stay fixed each time graph mode repeats a dataset's building."""

    site: str
    seeds: list[Any] = field(default_factory=list)
    used: int = 0


replaying: contextvars.ContextVar[RecordedBuild | None] = contextvars.ContextVar(
    "replay", default=None
)


def recorder(role: str) -> Callable[..., Any] | None:
    """Graph mode's handler for a role, or `None` if this thread is in eager mode.

    Separate from `recorded`'s wrapper, which may be pickled by value and so can't refer to `MODE`.
    """
    return None if MODE.graph is None else RECORDERS[role]


def recorded(role: str) -> Callable[[F], F]:
    """Decorates a function whose calls go to `RECORDERS[role]` in graph mode."""

    def decorate(function: F) -> F:
        @functools.wraps(function)
        def dispatch(*arguments: Any, **options: Any) -> Any:
            if (record := recorder(role)) is None:
                return function(*arguments, **options)
            return record(function, *arguments, **options)

        return cast(F, dispatch)

    return decorate


def builds_datasets(cls: F) -> F:
    """Applies `recorded("build")` to a class's constructor, static methods and public methods."""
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
"""Decorates a function that reads a dataset immediately, even in graph mode."""
