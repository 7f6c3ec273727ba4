"""`split(key=)`: a filter on a hash of each element's key.

Experiments depend on which rows are in which part, so these hashes may never change. Equal keys
have the same hash, whatever their types: 3 and 3.0, an int32 and an int64, text and its UTF-8.
"""

import datetime
import dis
import os
import uuid
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError, LeakError
from feedline.data import nest
from feedline.data.components import Wrapper, call
from feedline.data.elements import Array, Element, preview, to_arrays
from feedline.data.hashing import fold, mixed, mixed_int
from feedline.data.ragged import Ragged, ranges
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec
from feedline.data.text import Text
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.functions.operation import ColumnOperation, traceable
from feedline.ops.elementwise.filter import Filter
from feedline.ops.ordering.split import Part
from feedline.tracing.captures import Captures
from feedline.tracing.ir.program import Type
from feedline.tracing.tracers.base import is_traced


class KeyedSplit(Filter):
    kind = "split_by_key"

    part: Part

    @classmethod
    def of(cls, source: Node, key: Callable[..., Any], part: Part, name: str | None) -> Node:
        function = _IsMember(key, part.seed, *part.bounds)
        fields = Randomness.create(cls.kind, None), Captures(key), part
        node = cls(source, function, *fields, name=name)
        state = node.external_state()
        if reason := (
            (state is not None and state.draws and state.reason)
            or (node.random_use() is not None and "it draws random numbers")
            or (_uses_builtin_hash(key) and "Python's hash and id are others in each process")
        ):
            raise LeakError(
                f"The parts of {node} would share rows, since {reason}. Have the key return "
                "something that the element holds, such as its id. split hashes that."
            )
        return node

    def arguments(self) -> dict[str, Any]:
        return self.part.arguments()


def _uses_builtin_hash(key: Callable[..., Any]) -> bool:
    if (code := getattr(key, "__code__", None)) is None:
        return key is hash or key is id
    names = {x.argval for x in dis.get_instructions(code) if x.opname == "LOAD_GLOBAL"}
    return bool(names & {"hash", "id"} - key.__globals__.keys())


@dataclass(frozen=True)
class _IsMember(Wrapper):
    seed: int
    start: int
    stop: int

    def __call__(self, element: Element) -> Any:
        hashed = key_hash(call(self.func, element), self.seed)
        return (self.start <= hashed) & (hashed < self.stop)


@traceable
def key_hash(key: Any, seed: int) -> Any:
    """A 32-bit hash that depends only on the key and the seed."""
    if type(key) in (str, bytes, int, np.int64):  # The usual keys, without the cost of arrays.
        return mixed_int(mixed_int(mixed_int(_word(key), 0), 0), fold(seed)) >> 32
    leaves, structure = nest.flatten(key)
    # Sorted by path, so that equal dicts hash alike whatever their order.
    pairs = sorted(zip(structure.paths(), leaves, strict=True), key=lambda pair: pair[0])
    return _KeyHashes(seed)(*(leaf if is_traced(leaf) else _hashable(leaf) for _, leaf in pairs))


@dataclass(frozen=True)
class _KeyHashes(ColumnOperation):
    seed: int

    def types(self, *specs: TensorSpec) -> Type:
        return Type.of((), np.dtype(np.int64))

    def columns(self, *leaves: Any) -> Array:
        hashes = np.sum([mixed(_hashes(x), place) for place, x in enumerate(leaves)], axis=0)
        top_bits: Array = mixed(hashes, fold(self.seed)) >> np.uint64(32)
        return top_bits.astype(np.int64)


def _hashes(column: Any) -> Array:
    """A 64-bit hash of each row's items, in their order."""
    if isinstance(column, RaggedColumn):
        items = mixed(_hashes(column.values), ranges(0, np.diff(column.splits)))
        return np.diff(np.cumsum(np.append(np.uint64(0), items))[column.splits])
    words = _words(column).reshape(len(column), -1)
    hashes: Array = mixed(words, np.arange(words.shape[1])).sum(axis=1)
    return hashes


def _words(column: Any) -> Array:
    """64 bits for each number, date or string."""
    if isinstance(column, Text):
        return np.fromiter(map(_word, column.objects().flat), np.uint64, column.objects().size)
    kind = column.dtype.kind
    if kind in "Mm":
        column = column.astype(f"{kind}8[us]").view(np.int64)
    elif kind == "f":
        floats = np.where(np.isnan(column), np.nan, column).astype(np.float64)
        is_whole = (floats == np.floor(floats)) & (np.abs(floats) < 2**63)
        wholes = np.where(is_whole, floats, 0).astype(np.int64)
        column = np.where(is_whole, wholes, floats.view(np.int64))
    elif kind not in "biu":
        raise _bad_key_error(column[0])
    bits: Array = column.astype(np.uint64)
    return bits


def _word(value: Any) -> int:
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    return zlib.crc32(value) if isinstance(value, bytes) else int(value) % 2**64


def _hashable(leaf: Any) -> Any:
    """A leaf converted to numbers, dates or text. Raises `InvalidTypeError` if it is none."""
    if isinstance(leaf, uuid.UUID | os.PathLike):
        return str(leaf)
    if isinstance(leaf, datetime.datetime) and leaf.tzinfo is not None:
        leaf = leaf.astimezone(datetime.UTC).replace(tzinfo=None)
    if isinstance(leaf, datetime.date):
        return np.datetime64(leaf)
    if type(leaf) is int:
        return np.uint64(_word(leaf))
    leaf = to_arrays(np.asarray(leaf) if hasattr(leaf, "__dlpack__") else leaf)
    if leaf is None or isinstance(leaf, str | bytes | np.ndarray | np.generic | Ragged):
        return leaf
    raise _bad_key_error(leaf)


def _bad_key_error(value: Any) -> InvalidTypeError:
    return InvalidTypeError(
        f"Expected the key to be numbers, text or dates, but got {preview(value)}."
    )
