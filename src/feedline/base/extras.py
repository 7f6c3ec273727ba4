"""Importing the packages that only some users need."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def from_extra(extra: str, purpose: str) -> Iterator[None]:
    """If an import within it fails, the error says how to install the package."""
    try:
        yield
    except ImportError as error:
        message = f'{error}. To {purpose}, run: pip install "feedline[{extra}]"'
        raise type(error)(message, name=error.name) from error
