"""The functions of `feedline.strings` that make or join sequences of tokens."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.arrow_strings import arrow_type, from_buffers, to_arrow
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import Ragged, ranges, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec
from feedline.data.text import Text, to_buffers
from feedline.functions.operation import (
    ColumnOperation,
    PerValueOperation,
    require_text,
    traceable,
)
from feedline.functions.strings import as_text, encoded
from feedline.tracing.ir.program import Type
from feedline.tracing.ir.uneven import Uneven
from feedline.tracing.tracers.base import is_traced

_REPLACEMENT = "\N{REPLACEMENT CHARACTER}"


@traceable
def reduce_join(
    inputs: Any,
    axis: Any = None,
    keepdims: bool = False,
    separator: Any = "",
    name: str | None = None,
) -> Any:
    """The strings along `axis` put together, with `separator` between them.

    Several axes are joined in the order given, and `None` joins all of the strings. A `Ragged` is
    joined along its last axis, or whole.

    If there may be no string at all, pass a `separator` of the type that you want.

    >>> import feedline as fl
    >>> fl.strings.reduce_join(fl.strings.split(["to be", "or"]), -1, separator="_")
    array(['to_be', 'or'], dtype=object)
    """
    axes = None if axis is None else _integers("axis", axis)
    joined = _ReduceJoin(axes, bool(keepdims), encoded(separator))(as_text(inputs))
    if is_traced(inputs) or isinstance(separator, bytes) or _has_strings(inputs):
        return joined
    # With no string to show their type, the results take the separator's, as in `join`.
    return "" if isinstance(joined, bytes) else joined.astype(str).astype(object)


@traceable
def ngrams(
    data: Any,
    ngram_width: Any,
    separator: Any = " ",
    pad_values: Any = None,
    padding_width: int | None = None,
    preserve_short_sequences: bool = False,
    name: str | None = None,
) -> Any:
    """Each run of `ngram_width` tokens along the last axis, joined. It may be a list of widths.

    `pad_values` is one token, or a pair for the two ends. Each end gets one fewer than the width,
    or `padding_width` if that is less. With `preserve_short_sequences`, a sequence that is too
    short for any n-gram becomes one. An empty sequence has none.

    >>> import feedline as fl
    >>> fl.strings.ngrams(["to", "be", "or"], [1, 2])
    array(['to', 'be', 'or', 'to be', 'be or'], dtype=object)
    """
    widths = _integers("ngram_width", ngram_width, 1)
    if pad_values is None:
        if padding_width is not None:
            raise InvalidArgumentError("padding_width needs pad_values, the token to pad with.")
        ends, padding = [b"", b""], 0
    else:
        ends = list(pad_values) if isinstance(pad_values, list | tuple) else [pad_values] * 2
        if len(ends) != 2:
            raise InvalidArgumentError(f"Expected one pad value or two, but got {len(ends)}.")
        padding = max(widths, default=1) - 1
        padding = padding if padding_width is None else integer("padding_width", padding_width, 1)
    pads = encoded(ends[0]), encoded(ends[1])
    operation = _Ngrams(widths, encoded(separator), pads, padding, bool(preserve_short_sequences))
    return operation(as_text(data))


@traceable
def unicode_split(
    input: Any,
    input_encoding: str = "UTF-8",
    errors: str = "replace",
    replacement_char: int = 0xFFFD,
    name: str | None = None,
) -> Any:
    """The characters of each string. One string gives a vector, and an array gives a `Ragged`.

    Bytes are read as UTF-8. What is invalid becomes `replacement_char`, unless `errors` is
    `"ignore"` or `"strict"`.

    >>> import feedline as fl
    >>> fl.strings.unicode_split("día", "UTF-8")
    array(['d', 'í', 'a'], dtype=object)
    """
    if input_encoding.upper() not in ("UTF-8", "UTF8"):
        raise InvalidArgumentError(
            f'Expected the encoding "UTF-8", but got {input_encoding!r}. '
            f"Decode the bytes first, with text.decode({input_encoding!r})."
        )
    policy = one_of("errors", errors, ("replace", "ignore", "strict"))
    return _Characters(policy, chr(integer("replacement_char", replacement_char, 0)))(
        as_text(input)
    )


def _has_strings(leaf: Any) -> bool:
    values = leaf.flat_values if isinstance(leaf, Ragged) else leaf
    return isinstance(values, str | bytes) or bool(np.asarray(values, object).size)


def _integers(name: str, given: Any, least: int | None = None) -> tuple[int, ...]:
    each = given if isinstance(given, list | tuple | range) or np.ndim(given) else [given]
    return tuple(integer(name, x) if least is None else integer(name, x, least) for x in each)


def _binary(strings: Any) -> Any:
    return to_arrow(strings).view(arrow_type(bytes))


def _joined(tokens: Any, splits: Array, separator: bytes, dtype: type) -> Text:
    """Join each run of an Arrow array of bytes."""
    lists = pyarrow.LargeListArray.from_arrays(splits.astype(np.int64, copy=False), tokens)
    joined = pc.binary_join(lists, pyarrow.scalar(separator, arrow_type(bytes)))
    return Text(joined.cast(arrow_type(dtype)), dtype)


def _rows_of(source: Text) -> RaggedColumn:
    """The vectors along the last axis of a dense column."""
    count, size = math.prod(source.shape[:-1]), source.shape[-1]
    return RaggedColumn(Text(source.values, source.dtype), np.arange(count + 1) * size)


class _OnSequences(ColumnOperation):
    """An operation on one leaf of text, whose rows may differ in length."""

    takes_uneven = True

    @abstractmethod
    def of_column(self, source: Any) -> Column:
        """The results for a `Text`, or for a `RaggedColumn` of that."""

    def columns(self, *leaves: Any) -> Any:
        (source,) = leaves
        if isinstance(source, Uneven):
            raise TypeError  # They differ beyond their first axis. Fall back to the function.
        self.types(column.spec(source))
        return self.of_column(source)


@dataclass(frozen=True)
class _ReduceJoin(_OnSequences):
    axes: tuple[int, ...] | None
    keepdims: bool
    separator: bytes

    def types(self, *specs: TensorSpec) -> Any:
        (spec,) = specs
        shape = require_text("reduce_join", TensorSpec(spec.shape, spec.dtype))
        axes = self._axes(len(shape))
        if spec.ragged_rank and self.axes is not None and axes != [len(shape) - 1]:
            raise InvalidArgumentError(
                f"A Ragged is joined along its last axis or whole, but got axis={self.axes}. "
                "Use to_dense() first."
            )
        sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
        kept = [size for axis, size in enumerate(sizes) if self.keepdims or axis not in axes]
        # Joining a ragged axis leaves one fewer of them.
        rank = None if 0 in axes else spec.ragged_rank
        if rank and rank == len(shape) - 1:
            rank = rank - 1 or (0 if shape[0] is None else None)
        return Type.of(kept, spec.dtype)._replace(ragged_rank=rank)

    def of_column(self, source: Any) -> Column:
        rank = len(column.spec(source).shape or ())
        axes = self._axes(rank)
        if axes == list(range(rank))[::-1]:
            whole = self._whole(source)
            return Text(whole.values, whole.dtype, (len(whole), *[1] * (rank * self.keepdims)))
        return self._along(source, axes)

    def _whole(self, source: Any) -> Text:
        splits = np.arange(len(source) + 1)
        while isinstance(source, RaggedColumn):
            splits, source = source.splits[splits], source.values
        splits = splits * math.prod(source.shape[1:])
        return _joined(_binary(source), splits, self.separator, source.dtype)

    def _along(self, source: Any, axes: list[int]) -> Column:
        if isinstance(source, RaggedColumn):
            if 0 not in axes:
                inner = self._along(source.values, [axis - 1 for axis in axes])
                if source.size is not None and isinstance(inner, Text):
                    return inner.grouped(len(source), source.size)
                return RaggedColumn(inner, source.splits, source.size)
            if column.spec(source.values).shape:
                raise TypeError  # Rows of several lengths have no common layout to transpose.
            whole = self._whole(source)
            return whole.grouped(len(whole), 1) if self.keepdims else whole
        joined = [axis + 1 for axis in reversed(axes)]
        kept = [axis for axis in range(len(source.shape)) if axis not in joined]
        order = np.arange(len(source.values)).reshape(source.shape).transpose(*kept, *joined)
        count, size = (math.prod(source.shape[axis] for axis in x) for x in (kept, joined))
        tokens = _binary(source).take(order.reshape(-1))
        values = _joined(tokens, np.arange(count + 1) * size, self.separator, source.dtype).values
        shape = [1 if axis in joined else n for axis, n in enumerate(source.shape)]
        shape = shape if self.keepdims else [shape[axis] for axis in kept]
        return Text(values, source.dtype, tuple(shape))

    def _axes(self, rank: int) -> list[int]:
        """The axes in the order in which they are joined."""
        if self.axes is None:
            return list(range(rank))[::-1]
        axes = [axis % rank for axis in self.axes if -rank <= axis < rank]
        if len(set(axes)) < len(self.axes):
            raise InvalidArgumentError(
                f"Expected distinct axes of an array that has {rank}, but got {list(self.axes)}."
            )
        return axes


@dataclass(frozen=True)
class _Ngrams(_OnSequences):
    widths: tuple[int, ...]
    separator: bytes
    pads: tuple[bytes, bytes]
    padding: int
    """The most pad tokens at each end."""
    keeps_short: bool

    def types(self, *specs: TensorSpec) -> Any:
        (spec,) = specs
        if not (shape := require_text("ngrams", TensorSpec(spec.shape, spec.dtype))):
            raise InvalidTypeError(
                "ngrams expected a vector of tokens, but got one string. Use fl.strings.split."
            )
        size = None if shape[-1] is None else self._count(shape[-1])
        return Type.of((*shape[:-1], size), spec.dtype)._replace(ragged_rank=spec.ragged_rank)

    def of_column(self, source: Any) -> Column:
        if isinstance(source, Text):
            grams: Any = self._of_rows(_rows_of(source)).values
            shape = (*source.shape[:-1], self._count(source.shape[-1]))
            return Text(grams.values, source.dtype, shape)
        if column.spec(source.values).shape:
            return RaggedColumn(self.of_column(source.values), source.splits, source.size)
        return self._of_rows(source)

    def _count(self, length: int) -> int:
        return int(self._runs(np.array([length]))[0].sum())

    def _runs(self, lengths: Array) -> Sequence[Array]:
        """For each sequence and width: the count of n-grams, their padding, and their width.

        A last column stands for the one n-gram of a sequence that is too short for the others.
        """
        widths, lengths = np.array([*self.widths, 1]), lengths.astype(np.int64)[:, None]
        padding = np.minimum(self.padding, widths - 1)
        counts = np.maximum(lengths + 2 * padding - widths + 1, 0)
        counts[:, -1] = self.keeps_short & ~counts[:, :-1].any(1)
        padding[-1], widths = self.padding, np.tile(widths, (len(lengths), 1))
        widths[:, -1:] = lengths + 2 * self.padding
        return counts * (lengths > 0), padding, widths

    def _of_rows(self, rows: Any) -> RaggedColumn:
        counts, padding, widths = self._runs(rows.lengths)
        # Where each n-gram starts, counted from its sequence's first token, and so below 0 in pads.
        starts = ranges(np.broadcast_to(-padding, counts.shape).ravel(), counts.ravel())
        widths, per_row = np.repeat(widths.ravel(), counts.ravel()), counts.sum(1)
        offsets, items_per_row = (
            ranges(starts, widths),
            np.diff(splits_of(widths)[splits_of(per_row)]),
        )
        tokens, indices = _binary(rows.values), offsets + np.repeat(rows.splits[:-1], items_per_row)
        if self.padding:
            indices[offsets < 0] = len(tokens)
            indices[offsets >= np.repeat(rows.lengths, items_per_row)] = len(tokens) + 1
            tokens = pyarrow.concat_arrays([tokens, pyarrow.array(self.pads, tokens.type)])
        grams = _joined(tokens.take(indices), splits_of(widths), self.separator, rows.values.dtype)
        return RaggedColumn(grams, splits_of(per_row))


@dataclass(frozen=True)
class _Characters(PerValueOperation):
    errors: str
    replacement: str

    def value_type(self, dtype: Any) -> Type:
        require_text("unicode_split", TensorSpec((), dtype))
        return Type.of([None], dtype)._replace(ragged_rank=0)

    def of_values(self, values: Any) -> Column:
        dtype = self.value_type(column.spec(values).dtype).dtype
        strings = to_arrow(values)
        try:
            strings = strings.cast(arrow_type(str))
        except pyarrow.ArrowInvalid:
            strings = pyarrow.array(map(self._decoded, strings.to_pylist()), arrow_type(str))
        data, splits = to_buffers(strings)
        data, splits = data[splits[0] : splits[-1]], splits - splits[0]
        starts = np.flatnonzero(data & 0xC0 != 0x80)  # All but UTF-8's continuation bytes.
        characters = from_buffers(data, np.append(starts, len(data)), dtype)
        return RaggedColumn(Text(characters, dtype), np.searchsorted(starts, splits))

    def _decoded(self, text: bytes) -> str:
        try:
            # A replacement character that was there already is valid, and stays.
            parts = [x.decode(errors=self.errors) for x in text.split(_REPLACEMENT.encode())]
        except UnicodeDecodeError:
            raise InvalidArgumentError(
                f'Expected UTF-8, but got {text!r:.80}. Pass errors="replace" or "ignore".'
            ) from None
        return _REPLACEMENT.join(x.replace(_REPLACEMENT, self.replacement) for x in parts)
