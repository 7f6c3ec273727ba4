"""Importing optional dependencies, and checking what feedline assumes about their internals."""

import contextlib
from collections.abc import Iterator
from types import ModuleType


@contextlib.contextmanager
def from_extra(extra: str, purpose: str) -> Iterator[None]:
    """If an import in the block fails, add to the error how to install the extra."""
    try:
        yield
    except ImportError as error:
        message = f'{error}. To {purpose}, run: pip install "feedline[{extra}]"'
        raise type(error)(message, name=error.name) from error


def require_internal(holds: bool, package: ModuleType, what: str) -> None:
    """Fail loudly if a library has changed an internal that has no public counterpart."""
    if not holds:
        name = package.__name__
        raise RuntimeError(
            f"feedline relies on {what}, which {name} {package.__version__} has changed. "
            f"Upgrade feedline, or install an earlier {name}."
        )
