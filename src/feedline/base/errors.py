"""Errors and warnings, and the value that stands in for an element that failed."""

import contextlib
import copy
import os
import sys
import warnings
from collections.abc import Iterable
from typing import TypeGuard

from feedline.base.reports import record

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_INTERNAL = ("feedline", "functools", "contextlib")  # The last two wrap our functions.


class Error(Exception):
    """The base of every error that feedline raises itself."""


class InvalidArgumentError(Error, ValueError):
    """An argument or an element is not what was declared or required."""


class InvalidTypeError(InvalidArgumentError, TypeError):
    """An `InvalidArgumentError` where Python or tf.data would raise a `TypeError`."""


class LeakError(InvalidArgumentError):
    """Parts, shards or ranks would share rows, or a loop would get one order in every epoch."""


class DataLossError(Error):
    """Stored data is damaged."""


class NotFoundError(Error, FileNotFoundError):
    """A file does not exist, or a pattern matches none."""


class OutOfRangeError(Error):
    """`get_next` was called at the end."""


class FailedPreconditionError(Error):
    """An iterator has not been started, or a dataset's length is not what was asserted."""


class CheckpointError(Error):
    """An iterator's state can't be taken, or does not belong to this pipeline."""


class WorkerDiedError(Error):
    """A worker process ended in the middle of its work."""


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted."""


class CheckpointWarning(UserWarning):
    """A saved state leaves out something that the stream depends on."""


class DataWarning(UserWarning):
    """Data was dropped, or may not have been read as it was meant."""


class LeakWarning(UserWarning):
    """Datasets that look disjoint may share rows."""


class Failure:
    """Holds a failed element's place in the stream. The error is raised when it is delivered.

    `truncates` marks a data loss: a failure that cost more than one element, such as the rest of a
    file or generator, an inner dataset, or the rows of a batch. A loss concerns every reader of the
    stream, so even a stage that would skip its position, as `shard` may, delivers it.
    """

    __slots__ = ("error", "truncates")

    def __init__(self, error: Exception, note: str | None = None, *, truncates: bool = False):
        if isinstance(error, StopIteration):
            # Raised from `__next__`, StopIteration would silently end the user's loop.
            cause, error = error, RuntimeError("A pipeline's function raised StopIteration.")
            error.__cause__ = cause
        if note is not None:
            error.add_note(note)
        self.error = error
        self.truncates = truncates

    def deliver(self) -> Exception:
        """Return the error and forget it, as its traceback is about to hold the user's frames."""
        error = self.error
        del self.error
        return error

    def again(self) -> "Failure":
        """The same failure with a copy of the error, or the same error if it can't be copied.

        Once raised, an error refers to the user's iterator through its traceback. A thread that
        held the error would keep the iterator alive, and so would never be stopped.
        """
        error = self.error
        with contextlib.suppress(Exception):
            if str(twin := copy.copy(error)) == str(error):
                twin.__cause__, twin.__notes__ = error.__cause__, [*getattr(error, "__notes__", ())]
                error = twin.with_traceback(error.__traceback__)
        return Failure(error, truncates=self.truncates)

    def as_loss(self) -> "Failure":
        """The same error as a data loss, for an element that would have expanded into several."""
        return Failure(self.again().error, truncates=True)  # A cursor may still hold this one.

    def describe(self) -> str:
        notes = getattr(self.error, "__notes__", ())
        return " ".join([f"{type(self.error).__name__}: {self.error}", *notes])


def first_failure(elements: Iterable[object]) -> Failure | None:
    """The failure that stands for a group of elements, if any failed. A later loss carries over."""
    failures = [element for element in elements if type(element) is Failure]
    if not failures:
        return None
    first = failures[0]
    if not first.truncates and (loss := next(filter(is_loss, failures), None)) is not None:
        first.truncates = True
        first.error.add_note(f"Data was lost after it, too: {loss.describe()}")
    return first


def is_loss(element: object) -> TypeGuard[Failure]:
    """Whether an element is a `Failure` that truncates the data."""
    return type(element) is Failure and element.truncates


def is_own_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def user_frame() -> tuple[str, int, int]:
    """The file, line and stack depth of the nearest caller outside feedline."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _INTERNAL:
        frame, depth = frame.f_back, depth + 1
    return frame.f_code.co_filename, frame.f_lineno, depth


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Issue a warning that points at the user's line."""
    if category is DataWarning:
        record(message)
    warnings.warn(message, category, stacklevel=user_frame()[2])
