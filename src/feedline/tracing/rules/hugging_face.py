"""Stand-ins for the fast tokenizers of `transformers` and `tokenizers`, with their batch forms.

A `transformers` tokenizer sets truncation and padding on its Rust backend at each call. So a
trace never encodes with the user's backend: each call in the function gets one of its own, which
shares the vocabulary.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import object_array
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.tracing.inspection.attributes import variables_of
from feedline.tracing.inspection.hidden_state import ancestors
from feedline.tracing.ir.builder import identity, refuse
from feedline.tracing.ir.program import Form, Value
from feedline.tracing.primitives.opaque_calls import (
    BATCHED_CALL,
    OBJECT,
    OPAQUE_CALL,
    OtherTypeError,
    is_forked,
    packed,
)
from feedline.tracing.rules.library_objects import (
    IDS,
    LibraryObject,
    has_own_methods,
    object_or_method,
)
from feedline.tracing.tracers.base import is_traced, wrap
from feedline.tracing.tracers.opaque import emit_call

_BASE_MODULES = [f"transformers.tokenization_utils_{x}" for x in ("base", "fast", "tokenizers")]
_ENCODING_METHODS = """__call__ __getattr__ encode encode_plus _call_one _encode_plus
    _batch_encode_plus _convert_encoding _get_padding_truncation_strategies _switch_to_input_mode
    set_truncation_and_padding convert_tokens_to_ids""".split()
"""A tokenizer that overrides one of these may do anything."""
_KEYWORDS = """add_special_tokens max_length pad_to_multiple_of padding padding_side
    return_attention_mask return_special_tokens_mask return_tensors return_token_type_ids
    split_special_tokens truncation verbose""".split()
_SPECIAL_TOKENS = [f"{x}_token" for x in ("bos", "cls", "eos", "mask", "pad", "sep", "unk")]
_CALL_SETTINGS = """model_input_names model_max_length pad_token pad_token_type_id padding_side
    split_special_tokens truncation_side""".split()
"""What a call reads of a `transformers` tokenizer, apart from its backend."""
_FIELDS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}
"""For each key of a result, the attribute of the backend's `Encoding` that it is made from."""
_STAGES = ("normalizer", "pre_tokenizer", "post_processor")
_UNREAD: Any = ...


def stand_in(value: Any) -> Any | None:
    return object_or_method(value, _recognise)


def _recognise(value: Any) -> LibraryObject | None:
    if _is_backend(value):
        return _Backend(value)
    is_fast = _is_backend((variables_of(value) or {}).get("_tokenizer"))
    is_known = is_fast and "transformers.PreTrainedTokenizerBase" in ancestors(type(value))
    if is_known and has_own_methods(value, _ENCODING_METHODS, _BASE_MODULES):
        return _Tokenizer(value)
    return None


def _is_backend(value: Any) -> bool:
    """Whether a value is a `tokenizers.Tokenizer` that neither samples nor calls Python."""
    if type(value) is not getattr(sys.modules.get("tokenizers"), "Tokenizer", None):
        return False
    try:
        return not any(_state_of(value)[0])
    except Exception:  # A stage that is written in Python can't be serialised.
        return False


def _state_of(backend: Any) -> list[Any]:
    """The settings that decide a backend's ids, apart from truncation and padding.

    The first item has the settings that make it sample.
    """
    model, stages = backend.model, (getattr(backend, name) for name in _STAGES)
    size = backend.get_vocab_size(with_added_tokens=False)
    return [
        [getattr(model, name, None) for name in ("dropout", "alpha")],
        # A private copy shares the vocabulary, so a sample is enough to notice a new model.
        [type(model), size, *map(backend.id_to_token, range(0, size, size // 16 + 1))],
        [None if stage is None else stage.__getstate__() for stage in stages],
        repr(backend.get_added_tokens_decoder()),
    ]


def _private_copy(backend: Any) -> Any:
    """A backend that neither truncates nor pads. Sharing the model makes it cheap."""
    private = type(backend)(backend.model)
    for name in _STAGES:
        if (stage := getattr(backend, name)) is not None:
            setattr(private, name, stage)
    private.add_tokens([token for _, token in sorted(backend.get_added_tokens_decoder().items())])
    if _state_of(private) != _state_of(backend):  # The added tokens got other ids.
        private = type(backend).from_str(backend.to_str())
        private.no_truncation()
        private.no_padding()
    return private


@dataclass(frozen=True)
class _Encode:
    """Gives the `Encoding` and the ids of each text, or pair of texts."""

    backend: Any
    add_special_tokens: bool
    drops_empty_pairs: bool = False
    """Whether an empty second text counts as none, as it does in `transformers`."""
    length: int | None = None
    """The length of every row, if that is part of the traced type."""

    def __call__(self, texts: list[str], pairs: list[str] | None = None) -> list[Column]:
        inputs: list[Any] = texts
        if pairs is not None:
            both = zip(texts, pairs, strict=True)
            inputs = [pair if pair[1] or not self.drops_empty_pairs else pair[0] for pair in both]
        # The fast form leaves out only the offsets.
        encode = getattr(self.backend, "encode_batch_fast", self.backend.encode_batch)
        encode = functools.partial(encode, add_special_tokens=self.add_special_tokens)
        encodings = [encode([x])[0] for x in inputs] if is_forked() else encode(inputs)
        return [object_array(encodings), *_Field("ids", self.length)(encodings)]


@dataclass(frozen=True)
class _Field:
    """Gives one attribute of each `Encoding`. Without a name, it gives a 1 for each token."""

    name: str | None
    length: int | None

    def __call__(self, encodings: list[Any]) -> list[Column]:
        if self.name is None:
            splits = splits_of(list(map(len, encodings)))
            rows = RaggedColumn(np.ones(splits[-1], np.int64), splits)
        else:
            rows = packed(list(map(operator.attrgetter(self.name), encodings)))
        if self.length is None:
            return [rows]
        if (rows.lengths != self.length).any():
            raise OtherTypeError
        return [column.grouped(rows.values, len(rows), self.length)]


class _Encoded:
    """One traced call of a backend. A field costs nothing unless the function reads it."""

    def __init__(self, encode: _Encode, texts: list[Value], *, as_arrays: bool = False):
        self._encode, self._as_arrays = encode, as_arrays
        self._kind = IDS._replace(shape=(encode.length,), form=Form.ARRAY) if as_arrays else IDS
        self._encodings, self._ids = emit_call(BATCHED_CALL, encode, texts, [OBJECT, self._kind])

    def field(self, name: str) -> Any:
        value = self._ids
        if name != "ids":
            is_all_ones = name == "attention_mask" and self._encode.backend.padding is None
            read = _Field(None if is_all_ones else name, self._encode.length)
            (value,) = emit_call(OPAQUE_CALL, read, [self._encodings], [self._kind])
        return wrap(value)[None] if self._as_arrays else wrap(value)


class _Encoding:
    """Stands for a `tokenizers.Encoding`, whose attributes are new lists at each access."""

    def __init__(self, encoded: _Encoded):
        self._encoded = encoded

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._encoded.field(name) if name in _FIELDS.values() else self._refuse()

    def _refuse(self, *arguments: Any) -> Any:
        refuse("it uses more of an Encoding than its ids and masks")

    __eq__ = __ne__ = __hash__ = __bool__ = __str__ = __repr__ = __format__ = __array__ = _refuse


@dataclass(init=False, repr=False, eq=False)
class _BatchEncoding(MutableMapping[Any, Any]):
    """Stands for the mapping that a `transformers` tokenizer returns.

    It is a dataclass so that `Heap` finds its entries, and restores them for each code path.
    """

    _entries: dict[Any, Any]

    def __init__(self, encoded: _Encoded, keys: list[str]):
        self._encoded = encoded
        self._entries = dict.fromkeys(keys, _UNREAD) | {"input_ids": encoded.field("ids")}

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not str:
            refuse("it indexes a tokenizer's result with something other than a name")
        if self._entries[key] is _UNREAD:
            self._entries[key] = self._encoded.field(_FIELDS[key])
        return self._entries[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._entries[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name] if name in _FIELDS else self._refuse()

    def _refuse(self, *arguments: Any) -> Any:
        refuse("it uses a tokenizer's result as more than a mapping")

    __eq__ = __ne__ = __str__ = __repr__ = __format__ = __array__ = popitem = _refuse


class _Backend(LibraryObject):
    """Stands for a `tokenizers.Tokenizer`."""

    _queries = frozenset({"get_vocab_size", "id_to_token", "token_to_id"})

    def encode(self, sequence: Any, pair: Any = None, **options: Any) -> _Encoding:
        adds = self._options(options, ["add_special_tokens"]).get("add_special_tokens", True)
        texts = self._texts(sequence) if pair is None else self._texts(sequence, pair)
        return _Encoding(_Encoded(_Encode(self._private, adds), texts))

    @functools.cached_property
    def _private(self) -> Any:
        backend = self._original
        self._read(functools.partial(_state_of, backend))
        settings = operator.attrgetter("truncation", "padding", "encode_special_tokens")
        truncation, padding, splits_special = self._read(functools.partial(settings, backend))
        if padding is not None and padding["length"] is None:
            refuse("its tokenizer pads to the longest text")
        private = _private_copy(backend)
        private.encode_special_tokens = splits_special
        if truncation is not None:
            private.enable_truncation(**truncation)
        if padding is not None:
            private.enable_padding(**padding)
        return private


class _Tokenizer(LibraryObject):
    """Stands for a fast tokenizer of `transformers`."""

    _settings = frozenset(
        [
            *(name + suffix for name in _SPECIAL_TOKENS for suffix in ("", "_id")),
            *_CALL_SETTINGS,
            *("all_special_ids", "all_special_tokens", "is_fast", "name_or_path", "vocab_size"),
        ]
    )
    _queries = frozenset({"convert_tokens_to_ids", "num_special_tokens_to_add"})

    def __init__(self, original: Any):
        super().__init__(original)
        self._twins: dict[Any, Any] = {}

    def __call__(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        options = self._options(options, _KEYWORDS)
        # Padding to the longest text would mean something else in a batch.
        if options.get("padding", False) not in (False, "do_not_pad", "max_length"):
            refuse(f"it passes padding={options['padding']!r} to its tokenizer")
        if (tensors := options.get("return_tensors")) not in (None, "np"):
            refuse(f"it passes return_tensors={tensors!r} to its tokenizer")
        texts = [text] if text_pair is None else [text, text_pair]
        values, twin = self._texts(*texts), self._twin_for(options)
        # A real call checks the arguments, sets up the twin's backend, and shows the keys.
        example = twin(*["a"] * len(texts), **options)
        backend, length = twin._tokenizer, None
        if tensors and backend.padding and backend.truncation:
            # Unless the special tokens alone are too many, this is every row's length.
            length = example["input_ids"].shape[1]
        adds = options.get("add_special_tokens", True)
        encode = _Encode(backend, adds, drops_empty_pairs=True, length=length)
        return _BatchEncoding(_Encoded(encode, values, as_arrays=bool(tensors)), list(example))

    def encode(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
        if is_traced(text, text_pair):
            return self(text, text_pair, **options)["input_ids"]
        twin = self._twin_for(options := self._options(options, _KEYWORDS))
        if options.get("return_tensors") is not None:
            refuse("it makes a tensor of a constant text")
        return self._constants(text, text_pair, **options).call_plainly(twin.encode)

    def _twin_for(self, options: dict[str, Any]) -> Any:
        """A copy of the tokenizer whose backend serves only calls with these options."""
        tokenizer = self._original
        if not self._twins:
            self._read(lambda: [repr(getattr(tokenizer, name)) for name in _CALL_SETTINGS])
            self._read(lambda: (id(tokenizer._tokenizer), _state_of(tokenizer._tokenizer)))
        if (key := identity(options)) not in self._twins:
            self._twins[key] = twin = object.__new__(type(tokenizer))
            vars(twin).update(vars(tokenizer), _tokenizer=_private_copy(tokenizer._tokenizer))
        return self._twins[key]
