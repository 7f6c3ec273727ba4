"""Pickles blocks and errors for another process, so that they mean the same there."""

from __future__ import annotations

import contextlib
import io
import pickle
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle

from feedline.base.errors import Error, Failure
from feedline.data.block import Block, Columns, Rows
from feedline.data.origins import from_portable, to_portable
from feedline.data.text import Text


class WorkerTraceback(Exception):
    """Stands as the cause of a worker's error, so that Python prints where that was raised."""


class UnpicklableError(Error, TypeError):
    """Something can't go to another process, or come back."""


def dumps(thing: Any, keep_in_band: Callable[[pickle.PickleBuffer], Any] | None = None) -> bytes:
    try:
        _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=keep_in_band).dump(thing)
    except Exception as error:
        raise UnpicklableError(
            f"What goes to or from another process has to be pickled, but: {error}. Make such "
            'things within the function and keep them there, or use executor="thread".'
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Columns):
            fields = thing.structure, thing.columns, len(thing)
            return _block, (Columns, fields, to_portable(thing.origins))
        if isinstance(thing, Rows):
            return _block, (Rows, (thing.rows,), to_portable(thing.origins))
        if isinstance(thing, Text) and thing.is_arrow:
            # A slice would take along all that it was cut from.
            return Text, (Text.concatenate([thing]).values, thing.dtype, thing.shape)
        if isinstance(thing, Failure):
            return _failure, (*portable(thing.error), thing.truncates)
        return super().reducer_override(thing)


def portable(error: BaseException) -> tuple[bytes, str]:
    """An error, whatever its constructor takes and its attributes hold, and its traceback."""
    text, notes = "".join(traceback.format_exception(error)), getattr(error, "__notes__", [])
    versions = (
        error,
        _Rebuilt(type(error), error.args, vars(error)),
        _Rebuilt(type(error), (str(error),), {"__notes__": notes}),
    )
    for version in versions:
        with contextlib.suppress(Exception):
            if str(pickle.loads(data := cloudpickle.dumps(version))) == str(error):
                return data, text
    return pickle.dumps(_Rebuilt(RuntimeError, (repr(error),), {"__notes__": notes})), text


def arrived(data: bytes, text: str) -> Any:
    error = pickle.loads(data)
    error.__cause__ = WorkerTraceback(f"\n{text.rstrip()}")
    return error


class _Rebuilt:
    def __init__(self, *parts: Any):
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _error, self._parts


def _error(kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _failure(data: bytes, text: str, truncates: bool) -> Failure:
    return Failure(arrived(data, text), truncates=truncates)


def _block(kind: Any, fields: tuple[Any, ...], origins: Any) -> Block:
    return kind(*fields, from_portable(origins))  # type: ignore[no-any-return]
