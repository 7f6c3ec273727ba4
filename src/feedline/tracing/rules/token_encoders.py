"""Stand-ins for tiktoken's encodings and SentencePiece's processors, with their batch forms."""

import functools
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.base.cores import usable_cores
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.tracing.ir.builder import refuse
from feedline.tracing.primitives.opaque_calls import BATCHED_CALL, packed
from feedline.tracing.rules.library_objects import IDS, LibraryObject, object_or_method
from feedline.tracing.tracers.base import is_traced, wrap
from feedline.tracing.tracers.opaque import emit_call

_MIN_SHARE = 1 << 15
"""The fewest characters that are worth a thread of their own."""
_MIN_LENGTH = 200
"""Threads that encode shorter texts than this mostly wait for the GIL."""


def stand_in(value: Any) -> Any | None:
    return object_or_method(value, _recognise)


def _recognise(value: Any) -> LibraryObject | None:
    """The stand-in, or `None` for a subclass or an object whose methods may have been replaced."""
    if type(value) is getattr(sys.modules.get("tiktoken"), "Encoding", None):
        is_known = hasattr(value, "encode_to_numpy") and not _has_functions(value)
        return _Tiktoken(value) if is_known else None
    if type(value) is getattr(sys.modules.get("sentencepiece"), "SentencePieceProcessor", None):
        is_known = vars(value).get("_enable_sampling") is False and not _has_functions(value)
        return _SentencePiece(value) if is_known else None
    return None


def _has_functions(value: Any) -> bool:
    return any(callable(x) and not isinstance(x, type) for x in vars(value).values())


def _threads_for(texts: list[str]) -> int:
    return max(1, min(usable_cores(), sum(map(len, texts)) // _MIN_SHARE))


class _Tiktoken(LibraryObject):
    _settings = frozenset({"eot_token", "max_token_value", "n_vocab", "name"})
    _queries = frozenset({"encode_single_token"})

    def encode(self, text: Any, **options: Any) -> Any:
        options = self._options(options, ("allowed_special", "disallowed_special"))
        if not is_traced(text):
            return self._query("encode", [text], options)
        function = _TiktokenBatch(self._original, options)
        return wrap(*emit_call(BATCHED_CALL, function, self._texts(text), [IDS]))

    def encode_ordinary(self, text: Any) -> Any:
        return self.encode(text, disallowed_special=())


@dataclass(frozen=True)
class _TiktokenBatch:
    """Encodes many texts. tiktoken's `encode_batch` is slower, as it makes a future for each."""

    encoding: Any
    options: dict[str, Any]

    def __call__(self, texts: list[str]) -> list[Column]:
        are_long = sum(map(len, texts)) >= _MIN_LENGTH * len(texts)
        if not are_long or (threads := _threads_for(texts)) == 1:
            rows = self._encode(texts)
        else:
            size = -(-len(texts) // threads)
            shares = (texts[start : start + size] for start in range(0, len(texts), size))
            with ThreadPoolExecutor(threads, "feedline-tiktoken") as pool:
                rows = list(itertools.chain.from_iterable(pool.map(self._encode, shares)))
        return [RaggedColumn(np.concatenate(rows, dtype=np.int64), splits_of(list(map(len, rows))))]

    def _encode(self, texts: list[str]) -> list[Array]:
        return list(map(functools.partial(self.encoding.encode_to_numpy, **self.options), texts))


class _SentencePiece(LibraryObject):
    _queries = frozenset(
        """bos_id eos_id pad_id unk_id vocab_size get_piece_size GetPieceSize piece_to_id
        PieceToId""".split()
    )

    def encode(self, input: Any, **options: Any) -> Any:
        known = "add_bos add_eos reverse out_type return_type enable_sampling".split()
        options = self._options(options, known)
        self._read(lambda: dict(vars(self._original)))  # The defaults of these keywords.
        if options.get("enable_sampling") or vars(self._original)["_enable_sampling"]:
            refuse("it samples with SentencePiece")
        if not is_traced(input):
            return self._query("encode", [input], options)
        ids = self._original.encode("a", **options)
        if not (type(ids) is list and ids and type(ids[0]) is int):
            refuse("it asks SentencePiece for something other than ids")
        function = _SentencePieceBatch(self._original, options)
        return wrap(*emit_call(BATCHED_CALL, function, self._texts(input), [IDS]))

    def encode_as_ids(self, input: Any, **options: Any) -> Any:
        return self.encode(input, out_type=int, **options)

    Encode, EncodeAsIds = encode, encode_as_ids


@dataclass(frozen=True)
class _SentencePieceBatch:
    processor: Any
    options: dict[str, Any]

    def __call__(self, texts: list[str]) -> list[Column]:
        rows = self.processor.encode(texts, num_threads=_threads_for(texts), **self.options)
        return [packed(rows)]
