"""Pickles blocks and errors for another process, so that they mean the same there."""

import contextlib
import importlib
import io
import pickle
import sys
import traceback
from collections.abc import Callable
from typing import Any

import cloudpickle
import numpy as np

from feedline.base.errors import Error, Failure
from feedline.data.block import Block, Columns, Rows
from feedline.data.origins import from_portable, to_portable
from feedline.data.text import Text
from feedline.runtime.generators import GLOBAL_MODULES, global_generator

_GENERATOR_CLASSES = {"Random", "RandomState", "Generator"}


class WorkerTraceback(Exception):
    """The `__cause__` of a worker's error, so that Python prints the worker's traceback too."""


class UnpicklableError(Error, TypeError):
    """A value can't be pickled for another process, or for the way back."""


def dumps(thing: Any, keep_in_band: Callable[[pickle.PickleBuffer], Any] | None = None) -> bytes:
    try:
        pickler = _Pickler(file := io.BytesIO(), protocol=5, buffer_callback=keep_in_band)
        pickler.has_buffers = keep_in_band is not None
        pickler.dump(thing)
    except Exception as error:
        raise UnpicklableError(
            f"What goes to or from another process has to be pickled, but: {error}. Make such "
            'things within the function and keep them there, or use executor="thread".'
        ) from error
    return file.getvalue()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    has_buffers = False
    """Whether large arrays travel beside the pickle, as a block's do and a function's don't."""

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, Columns):
            fields = thing.structure, thing.columns, len(thing)
            return _rebuild_block, (Columns, fields, to_portable(thing.origins))
        if isinstance(thing, Rows):
            return _rebuild_block, (Rows, (thing.rows,), to_portable(thing.origins))
        if isinstance(thing, Text) and thing.is_arrow:
            # Pickling an Arrow slice would send the whole buffer that it was cut from.
            return Text, (Text.concatenate([thing]).values, thing.dtype, thing.shape)
        if isinstance(thing, Failure):
            return _rebuild_failure, (*pickle_error(thing.error), thing.truncates)
        if self.has_buffers and (array := _array_of_tensor(thing)) is not None:
            return _rebuild_tensor, (array,)
        # `from random import choice` must go on meaning the global generator, and not a copy.
        for module in GLOBAL_MODULES if type(thing).__name__ in _GENERATOR_CLASSES else ():
            if thing is global_generator(module):
                return _import_generator, (module,)
        return super().reducer_override(thing)


def pickle_error(error: BaseException) -> tuple[bytes, str]:
    """Pickle any error, and format its traceback.

    An error that does not survive a round trip is rebuilt without its constructor, then without its
    attributes, and as a last resort becomes a `RuntimeError`.
    """
    text, notes = "".join(traceback.format_exception(error)), getattr(error, "__notes__", [])
    versions = (
        error,
        _ErrorParts(type(error), error.args, vars(error)),
        _ErrorParts(type(error), (str(error),), {"__notes__": notes}),
    )
    for version in versions:
        with contextlib.suppress(Exception):
            if str(pickle.loads(data := cloudpickle.dumps(version))) == str(error):
                return data, text
    return pickle.dumps(_ErrorParts(RuntimeError, (repr(error),), {"__notes__": notes})), text


def unpickle_error(data: bytes, text: str) -> Any:
    error = pickle.loads(data)
    error.__cause__ = WorkerTraceback(f"\n{text.rstrip()}")
    return error


class _ErrorParts:
    """Unpickles as an error of a type, with `args` and attributes, without calling `__init__`."""

    def __init__(self, *parts: Any):
        self._parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild_error, self._parts


def _rebuild_error(kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    error.args = arguments
    vars(error).update(attributes)
    return error


def _array_of_tensor(thing: Any) -> Any:
    """A view of a plain PyTorch tensor, whose own pickling takes three copies. Otherwise `None`."""
    is_tensor = type(thing) is getattr(sys.modules.get("torch"), "Tensor", None)
    if is_tensor and not vars(thing):
        with contextlib.suppress(RuntimeError, TypeError):  # It is not one that NumPy can hold.
            return np.require(thing.numpy(), requirements="C")
    return None


def _rebuild_tensor(array: Any) -> Any:
    return importlib.import_module("torch").from_numpy(array)


def _import_generator(module: str) -> Any:
    importlib.import_module(module)
    return global_generator(module)


def _rebuild_failure(data: bytes, text: str, truncates: bool) -> Failure:
    return Failure(unpickle_error(data, text), truncates=truncates)


def _rebuild_block(kind: Any, fields: tuple[Any, ...], origins: Any) -> Block:
    return kind(*fields, from_portable(origins))  # type: ignore[no-any-return]
