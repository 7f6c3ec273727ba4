"""The checkpoint file of `fit`, which holds a model together with its position in the data.

It is JSON, with `format` "feedline training", `version` 1, and no pickle.
"""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.base.errors import CheckpointError, InvalidArgumentError
from feedline.data.json_values import decode_leaf, encode_leaf
from feedline.iteration.checkpoint import read_state, sealed, verify, write_state
from feedline.iteration.iterator import Iterator

FORMAT = "feedline training"
VERSION = 1

_PLAIN = bool | int | float | str | None


class TrainingCheckpoint:
    """Saves and restores an iterator and a model: its `state_dict`, or else its attributes."""

    def __init__(self, path: str | os.PathLike[str], model: Any):
        self._path = os.fspath(path)
        self._model = getattr(model, "__self__", model)
        self._has_methods = all(hasattr(self._model, x) for x in ("state_dict", "load_state_dict"))
        self._saved: Any = None
        has_attributes = hasattr(self._model, "__dict__") and not hasattr(self._model, "__code__")
        if not (self._has_methods or has_attributes):
            raise InvalidArgumentError(
                "A checkpoint has to hold the model, which a plain function hides. Pass an object "
                "that has its weights as attributes, or one with state_dict and load_state_dict."
            )
        self._model_state()  # So that a model which can't be kept is refused before any training.

    def read(self) -> int:
        """Read the file, if there is one, and return the epoch to go on in."""
        if not os.path.exists(self._path):
            return 0
        self._saved = saved = read_state(self._path)
        verify(saved, FORMAT, VERSION)
        if saved["class"] != (ours := type(self._model).__qualname__):
            raise CheckpointError(f"{self._path} holds a {saved['class']}, not a {ours}.")
        return int(saved["epoch"])

    def restore(self, batches: Iterator) -> None:
        """Load what `read` found. The iterator goes first, so a mismatch leaves the model alone."""
        if self._saved is not None:
            batches.load_state_dict(self._saved["iterator"])
            load = self._model.load_state_dict if self._has_methods else vars(self._model).update
            load(_decode(self._saved["model"]))

    def save(self, epoch: int, batches: Iterator) -> None:
        state = {
            "format": FORMAT,
            "version": VERSION,
            "class": type(self._model).__qualname__,
            "epoch": epoch,
            "iterator": batches.state_dict(),
            "model": self._model_state(),
        }
        write_state(sealed(state), self._path)

    def _model_state(self) -> Any:
        if self._has_methods:
            return _encode(self._model.state_dict(), "state_dict()")
        return _encode({k: v for k, v in vars(self._model).items() if not _is_code(v)}, "model")


def _is_code(value: Any) -> bool:
    """Whether an attribute is a function or a compiled helper, and so holds nothing learnt."""
    holds_data = any(hasattr(value, name) for name in ("__dict__", "__array__", "__len__"))
    is_data = holds_data or isinstance(value, _PLAIN | np.random.Generator | np.random.RandomState)
    return hasattr(value, "__code__") or isinstance(value, type | np.ufunc) or not is_data


def _encode(value: Any, where: str) -> Any:
    if isinstance(value, _PLAIN) and not isinstance(value, np.generic):
        return value
    if type(value) in (list, tuple):
        items = [_encode(item, f"{where}[{index}]") for index, item in enumerate(value)]
        return {type(value).__name__: items}
    if isinstance(value, Mapping):
        pairs = [[_encode(k, where), _encode(v, f"{where}[{k!r}]")] for k, v in value.items()]
        return {"dict": pairs}
    if isinstance(value, np.random.Generator):
        return {"Generator": _encode(value.bit_generator.state, where)}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": _encode(value.get_state(legacy=False), where)}
    try:
        return {"leaf": encode_leaf(value)}
    except InvalidArgumentError:
        raise CheckpointError(
            f"The model can't be kept, since {where} is a {type(value).__name__}. Give it a "
            "state_dict and a load_state_dict that use NumPy arrays, numbers, lists and dicts."
        ) from None


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "leaf":
        return decode_leaf(content)
    if kind == "dict":
        return {_decode(key): _decode(item) for key, item in content}
    if kind in ("list", "tuple"):
        return (list if kind == "list" else tuple)(map(_decode, content))
    state = _decode(content)
    classes = {cls.__name__: cls for cls in np.random.BitGenerator.__subclasses__()}
    bits = classes[state["bit_generator"]]()
    if kind == "Generator":
        bits.state = state
        return np.random.Generator(bits)
    generator = np.random.RandomState(bits)
    generator.set_state(state)
    return generator
