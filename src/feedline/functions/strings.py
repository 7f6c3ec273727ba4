"""The functions of `feedline.strings`, on Arrow's kernels where those agree with TensorFlow."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow
import pyarrow.compute as pc

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.base.halving import first_bad_row
from feedline.data import column
from feedline.data.arrow_strings import arrow_type, from_buffers, to_arrow
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged import ranges, splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import TensorSpec, dtype_name
from feedline.data.text import Text, to_buffers
from feedline.functions.operation import ColumnOperation, PerValueOperation, require_text, traceable
from feedline.tracing.ir.program import Type
from feedline.tracing.primitives.arrow_shortcuts import SPACES, lists_of, words_of
from feedline.tracing.primitives.elementwise import broadcast_shapes
from feedline.tracing.tracers.base import is_traced

_UNITS = ("BYTE", "UTF8_CHAR")


@traceable
def split(input: Any, sep: Any = None, maxsplit: int = -1, name: str | None = None) -> Any:
    """The parts between each `sep` or, without one, between runs of ASCII spaces.

    One string gives a vector, which `batch` makes into a `Ragged`, and an array gives a `Ragged`.
    Each string is cut at most `maxsplit` times, unless that is negative.

    >>> import feedline as fl
    >>> fl.strings.split(["to be", "or"]).to_list()
    [['to', 'be'], ['or']]
    """
    settings = encoded(sep or b""), integer("maxsplit", maxsplit)
    return _Split("split", _split, None, settings)(input)


@traceable
def lower(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in lower case. Only ASCII letters change, unless `encoding` is `"utf-8"`."""
    return _PerString("lower", _change_case, None, ("lower", _is_utf8(encoding)))(input)


@traceable
def upper(input: Any, encoding: str = "", name: str | None = None) -> Any:
    """Each string in upper case. Only ASCII letters change, unless `encoding` is `"utf-8"`."""
    return _PerString("upper", _change_case, None, ("upper", _is_utf8(encoding)))(input)


@traceable
def strip(input: Any, name: str | None = None) -> Any:
    """Each string without the ASCII spaces, tabs and line breaks at its ends."""
    return _PerString("strip", _stripped, None)(input)


@traceable
def length(input: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """Each string's length as int32: in bytes of UTF-8, or in characters if `unit="UTF8_CHAR"`."""
    settings = (one_of("unit", unit, _UNITS),)
    return _PerString("length", _lengths, np.dtype(np.int32), settings)(input)


@traceable
def substr(input: Any, pos: Any, len: Any, unit: str = "BYTE", name: str | None = None) -> Any:
    """At most `len` bytes of each string from `pos` on, or characters if `unit="UTF8_CHAR"`.

    A negative `pos` counts from the end, and a negative `len` takes all the rest. Both may be
    arrays, which are broadcast with the strings. A `pos` outside its string is an error.

    >>> import feedline as fl
    >>> fl.strings.substr("2024-01-31", -5, 2)
    '01'
    """
    return _Substr(one_of("unit", unit, _UNITS))(as_text(input), pos, len)


@traceable
def join(inputs: Any, separator: Any = "", name: str | None = None) -> Any:
    """The strings of `inputs` put together, with `separator` between them.

    `inputs` is one vector of strings, or a list of strings and arrays, which are broadcast and
    joined item by item. The result is `bytes` if any of them is.

    >>> import feedline as fl
    >>> fl.strings.join([["cat", "dog"], "png"], ".")
    array(['cat.png', 'dog.png'], dtype=object)
    """
    if not isinstance(inputs, list | tuple):
        joined = _JoinItems(encoded(separator))(inputs)
        return joined if is_traced(inputs) or len(inputs) else separator[:0]
    return _Join(encoded(separator))(*map(as_text, inputs)) if inputs else separator[:0]


@traceable
def regex_replace(
    input: Any, pattern: Any, rewrite: Any, replace_global: bool = True, name: str | None = None
) -> Any:
    r"""Each string with the matches of an RE2 `pattern` replaced by `rewrite`.

    In `rewrite`, `\1` stands for the first group, and so on. With `replace_global=False` only the
    first match is replaced, and the groups up to `\7` can be used.

    >>> import feedline as fl
    >>> fl.strings.regex_replace("Doe, Jo", r"(\w+), (\w+)", r"\2 \1")
    'Jo Doe'
    """
    settings = encoded(pattern), encoded(rewrite), bool(replace_global)
    return _PerString("regex_replace", _replaced, None, settings)(input)


@traceable
def regex_full_match(input: Any, pattern: Any, name: str | None = None) -> Any:
    """For each string, whether an RE2 `pattern` matches all of it."""
    return _PerString("regex_full_match", _matches, np.dtype(bool), (encoded(pattern),))(input)


@traceable
def to_number(input: Any, out_type: Any = np.float32, name: str | None = None) -> Any:
    """The decimal number that each string spells, as `out_type`. Any other string is an error."""
    if (dtype := np.dtype(out_type)).kind not in "iuf":
        raise InvalidTypeError(f"out_type must be a type of integers or floats, not {dtype}.")
    return _PerString("to_number", _numbers, dtype, (dtype,))(input)


@traceable
def to_hash_bucket_fast(input: Any, num_buckets: int, name: str | None = None) -> Any:
    """Hash each string to an int64 below `num_buckets`, exactly as TensorFlow does.

    >>> import feedline as fl
    >>> fl.strings.to_hash_bucket_fast(["red", "green", "blue"], 100)
    array([10,  4, 45])
    """
    count = integer("num_buckets", num_buckets, 1)
    return _PerString("to_hash_bucket_fast", _buckets, np.dtype(np.int64), (count,))(input)


@dataclass(frozen=True)
class _PerString(PerValueOperation):
    name: str
    function: Callable[..., Any]
    """Takes an Arrow array of `large_string`, whose UTF-8 may be invalid, and the settings."""
    dtype: Any
    """The results' dtype. `None` means the input's: `str` or `bytes`."""
    settings: tuple[Any, ...] = ()

    def value_type(self, dtype: Any) -> Type:
        if dtype not in (str, bytes):
            raise InvalidTypeError(
                f"{self.name} expected bytes or str, but got {dtype_name(dtype)}."
            )
        return Type.of((), self.dtype or dtype)

    def of_values(self, values: Any) -> Column:
        if not isinstance(values, Text) and not len(values):  # An empty list became floats.
            values = Text(np.empty(0, object), str)
        self.value_type(column.spec(values).dtype)
        try:
            result = self.function(_as_utf8(values), *self.settings)
        except pyarrow.ArrowInvalid as error:
            raise InvalidArgumentError(f"{self.name}: {error}") from None
        return result if self.dtype else _as_column(result, values.dtype)


class _Split(_PerString):
    def value_type(self, dtype: Any) -> Type:
        return Type.of([None], super().value_type(dtype).dtype)._replace(ragged_rank=0)


def as_text(leaf: Any) -> Any:
    """Turn an empty list into an object array, since NumPy would make it floats."""
    return np.empty(0, object) if type(leaf) is list and not leaf else leaf


def encoded(text: Any) -> bytes:
    if not isinstance(text, str | bytes):
        raise InvalidTypeError(f"Expected bytes or str, but got a {type(text).__name__}.")
    return text.encode() if isinstance(text, str) else text


def _is_utf8(encoding: str) -> bool:
    return bool(one_of("encoding", encoding, ("", "utf-8")))


def _as_utf8(values: Text) -> Any:
    return to_arrow(values).view(arrow_type(str))


def _as_column(result: Any, dtype: type) -> Column:
    if isinstance(result, RaggedColumn):
        return RaggedColumn(_as_column(result.values.values, dtype), result.splits)  # type: ignore[union-attr]
    return Text(result.view(arrow_type(dtype)), dtype)


def _split(strings: Any, separator: bytes, most: int) -> RaggedColumn:
    if most == 0:
        return RaggedColumn(Text(strings, str), np.arange(len(strings) + 1))
    limit = None if most < 0 else most
    if separator:
        return lists_of(pc.split_pattern(strings, separator, max_splits=limit), str)
    if limit is None:
        return words_of(strings, str)
    # As in TensorFlow, what follows the last split is a part even if it is empty.
    words = words_of(strings, str, limit)
    lacking = words.lengths == limit
    values = pyarrow.concat_arrays([to_arrow(words.values), pyarrow.array([""], strings.type)])  # type: ignore[arg-type]
    order = np.insert(np.arange(len(words.values)), words.splits[1:][lacking], len(words.values))
    return RaggedColumn(Text(values.take(order), str), splits_of(words.lengths + lacking))


def _change_case(strings: Any, case: str, utf8: bool) -> Any:
    if not utf8 or pc.all(pc.string_is_ascii(strings), min_count=0).as_py():
        return getattr(pc, f"ascii_{case}")(strings)
    # Arrow maps characters one to one, which is wrong for a final Σ, and for ß.
    texts = strings.view(arrow_type(bytes)).cast(arrow_type(str)).to_pylist()
    return pyarrow.array(map(getattr(str, case), texts), arrow_type(str), size=len(texts))


def _stripped(strings: Any) -> Any:
    return pc.ascii_trim(strings, SPACES)


def _lengths(strings: Any, unit: str) -> Array:
    lengths = (pc.binary_length if unit == "BYTE" else pc.utf8_length)(strings)
    return np.array(lengths, np.int32)


def _replaced(strings: Any, pattern: bytes, rewrite: bytes, everywhere: bool) -> Any:
    if everywhere:
        return pc.replace_substring_regex(strings, pattern, rewrite)
    # Told to stop after one, Arrow looks at the match alone, so `\b` and `$` go wrong. Instead,
    # one group takes the bytes before the match and another the match, and the rest move up by 2.
    _check_pattern(pattern)
    shifted = re.sub(rb"\\(\\|\d)", _shifted_group, rewrite)
    return pc.replace_substring_regex(strings, rb"\A(\C*?)(%b)" % pattern, rb"\1" + shifted)


def _check_pattern(pattern: bytes) -> None:
    """Compile a pattern alone, since the parentheses that we add could hide a syntax error."""
    pc.match_substring_regex(pyarrow.array([""]), pattern)


def _shifted_group(escape: re.Match[bytes]) -> bytes:
    if escape[1] in b"89":  # RE2 reads one digit.
        raise InvalidArgumentError(r"With replace_global=False, rewrite can use groups up to \7.")
    return rb"\%d" % (int(escape[1]) + 2) if escape[1].isdigit() else escape[0]


def _matches(strings: Any, pattern: bytes) -> Array:
    _check_pattern(pattern)
    return np.array(pc.match_substring_regex(strings, rb"\A(?:%b)\z" % pattern))


def _numbers(strings: Any, dtype: np.dtype[Any]) -> Array:
    trimmed = _stripped(strings)
    if dtype.kind != "f":  # For integers, Arrow rejects a plus sign and accepts hexadecimal.
        trimmed = pc.replace_substring_regex(trimmed, r"^\+(\d)|^(0[xX].*)", r"\1")
    kind = pyarrow.from_numpy_dtype(dtype)
    try:
        return np.array(trimmed.cast(kind))
    except pyarrow.ArrowInvalid:
        bad = first_bad_row(len(trimmed), lambda x: trimmed[x].cast(kind), pyarrow.ArrowInvalid)
        index = 0 if bad is None else bad[0]
        found = strings.view(arrow_type(bytes))[index].as_py().decode(errors="replace")
        raise InvalidArgumentError(f"Expected {dtype}, but got {found!r:.80}.") from None


def _buckets(strings: Any, count: int) -> Array:
    from feedline.kernels.fingerprint import hash_into_buckets  # It loads Numba.

    buckets = np.empty(len(strings), np.int64)
    hash_into_buckets(*to_buffers(strings), count, buckets)
    return buckets


def _broadcast(leaves: Any) -> tuple[tuple[int, ...], list[Any]]:
    """The shape that the columns broadcast to, and each column broadcast and flattened."""
    rank = max(len(leaf.shape) for leaf in leaves)
    shapes = [(len(x), *[1] * (rank - len(x.shape)), *x.shape[1:]) for x in leaves]
    shape = np.broadcast_shapes(*shapes)

    def flat(leaf: Any, own: tuple[int, ...]) -> Any:
        values = to_arrow(leaf) if isinstance(leaf, Text) else leaf.reshape(-1)
        if own == shape:
            return values
        return values.take(np.broadcast_to(np.arange(len(values)).reshape(own), shape).reshape(-1))

    return shape, list(map(flat, leaves, shapes))


def _common_shape(specs: Any) -> tuple[int | None, ...]:
    return broadcast_shapes([spec.shape or () for spec in specs])


@dataclass(frozen=True)
class _Substr(ColumnOperation):
    unit: str

    def types(self, *specs: TensorSpec) -> Any:
        require_text("substr", TensorSpec((), specs[0].dtype))
        if any(spec.is_text or spec.dtype.kind not in "iu" for spec in specs[1:]):
            raise InvalidTypeError("substr expected integers for pos and len.")
        return Type.of(_common_shape(specs), specs[0].dtype)

    def columns(self, *leaves: Any) -> Any:
        dtype = self.types(*map(column.spec, leaves)).dtype
        shape, (strings, positions, counts) = _broadcast(leaves)
        data, splits = to_buffers(strings)
        offsets = None
        if self.unit == "UTF8_CHAR":
            starts = np.flatnonzero(data[splits[0] : splits[-1]] & 0xC0 != 0x80) + splits[0]
            offsets, splits = np.append(starts, splits[-1]), np.searchsorted(starts, splits)
        sizes, positions = np.diff(splits), positions.astype(np.int64)
        if (outside := np.abs(positions) > sizes).any():
            at = outside.argmax()
            raise InvalidArgumentError(
                f"The position {positions[at]} is outside a string of length {sizes[at]}."
            )
        first = np.where(positions < 0, splits[1:], splits[:-1]) + positions
        left = splits[1:] - first
        last = first + np.where(counts < 0, left, np.minimum(counts.astype(np.int64), left))
        first, last = (first, last) if offsets is None else (offsets[first], offsets[last])
        try:
            parts = from_buffers(data[ranges(first, last - first)], splits_of(last - first), dtype)
        except ValueError:
            raise InvalidArgumentError(
                'substr cut a character in two. Pass unit="UTF8_CHAR".'
            ) from None
        return Text(parts, dtype, shape)


@dataclass(frozen=True)
class _Join(ColumnOperation):
    separator: bytes

    def types(self, *specs: TensorSpec) -> Any:
        for spec in specs:
            require_text("join", TensorSpec((), spec.dtype))
        return Type.of(_common_shape(specs), bytes if bytes in [x.dtype for x in specs] else str)

    def columns(self, *leaves: Any) -> Any:
        dtype, binary = self.types(*map(column.spec, leaves)).dtype, arrow_type(bytes)
        shape, parts = _broadcast(leaves)
        between = pyarrow.scalar(self.separator, binary)
        joined = pc.binary_join_element_wise(*(part.view(binary) for part in parts), between)
        return Text(joined.cast(arrow_type(dtype)), dtype, shape)


@dataclass(frozen=True)
class _JoinItems(ColumnOperation):
    takes_uneven = True

    separator: bytes

    def types(self, *specs: TensorSpec) -> Any:
        if len(require_text("join", TensorSpec(specs[0].shape, specs[0].dtype))) != 1:
            raise InvalidTypeError("join expected a list of inputs, or one vector of strings.")
        return Type.of((), specs[0].dtype)

    def columns(self, *leaves: Any) -> Any:
        dtype, binary = self.types(column.spec(leaves[0])).dtype, arrow_type(bytes)
        rows: Any = RaggedColumn.of(leaves[0], 0)
        lists = pyarrow.LargeListArray.from_arrays(rows.splits, to_arrow(rows.values).view(binary))
        joined = pc.binary_join(lists, pyarrow.scalar(self.separator, binary))
        return Text(joined.cast(arrow_type(dtype)), dtype)
