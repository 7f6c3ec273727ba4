"""Arrow's kernels for string methods, on the columns for which they give what Python gives."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.base.warmup import count_and_check
from feedline.data.column import Column
from feedline.data.elements import Array
from feedline.data.ragged_column import RaggedColumn
from feedline.data.text import Text, to_buffers
from feedline.tracing.ir.uneven import kept_items

SPACES = " \t\n\r\x0b\x0c"
_STEPS_PER_BYTE = 16
_STEPS_TO_SPLIT = 64
_WORTH_CONVERTING = 1 << 14  # Characters.
_WORTH_MENDING = 1 << 14  # Bytes.
_STRIPS = {"strip": "ascii_trim", "lstrip": "ascii_ltrim", "rstrip": "ascii_rtrim"}
_SEARCHES = {"startswith": "starts_with", "endswith": "ends_with", "contains": "match_substring"}


def join_parts(separator: Any, *parts: Any) -> Any:
    """What an f-string does, and `join` of a list that the function builds."""
    return separator.join(parts)


def shortcut(function: Callable[..., Any], *arguments: Any) -> Column | None:
    """`function(*arguments)` for whole columns, or `None` if Arrow has no exact match."""
    if function is operator.add:
        return _joined(None, *arguments)
    if function is join_parts:
        return _joined(*arguments)
    if function in (str.join, bytes.join):
        return _joined_lists(*arguments)
    source, *others = arguments
    if not isinstance(source, Text) or len(source.shape) > 1:
        return None
    is_method = getattr(function, "__objclass__", None) is source.dtype
    if not (is_method or function in (len, operator.contains)):
        return None
    if function.__name__ in ("encode", "decode") and others in (["utf-8"], ["utf8"]):
        others = []
    if not all(type(other) is source.dtype and other for other in others):
        return None
    strings = source.values if source.is_arrow else _as_arrow(function, source)
    return None if strings is None else _method(function.__name__, strings, source.dtype, *others)


def _as_arrow(function: Callable[..., Any], source: Text) -> Any:
    """Python's strings as an Arrow array, if that spares making an object of each of many words."""
    if function is not str.split:
        return None
    if (size := sum(map(len, source.values.tolist()))) < _WORTH_CONVERTING:
        return None
    if "pyarrow" not in sys.modules and not count_and_check(_as_arrow, _STEPS_TO_SPLIT * size):
        return None
    from feedline.data.arrow_strings import to_arrow  # Arrow is slow to import.

    try:
        return to_arrow(source)
    except UnicodeError:
        return None


def _method(name: str, strings: Any, dtype: type, *arguments: Any) -> Column | None:
    import pyarrow.compute as pc  # Arrow is loaded: it made these strings.

    match name, arguments:
        case "encode", ():
            return Text(strings.cast("large_binary"), bytes)
        case "decode", ():
            return Text(strings.cast("large_string"), str)
        case "len", ():
            return (pc.utf8_length if dtype is str else pc.binary_length)(strings).to_numpy()  # type: ignore[no-any-return]
        case _, (pattern,) if name in _SEARCHES:
            return np.asarray(getattr(pc, _SEARCHES[name])(strings, pattern))
        case "replace", (old, new):
            return Text(pc.replace_substring(strings, old, new), dtype)
        case "split", (separator,):
            return lists_of(pc.split_pattern(strings, separator), dtype)
    if dtype is not str:
        return None
    match name, arguments:
        case "lower" | "upper", ():
            changed = getattr(pc, f"ascii_{name}")(strings)
            return _mended(changed, strings, getattr(str, name), _is_not_ascii)
        case _, (characters,) if name in _STRIPS and characters.isascii():
            return Text(getattr(pc, _STRIPS[name])(strings, characters), str)
        case _, () if name in _STRIPS:
            trimmed = getattr(pc, _STRIPS[name])(strings, SPACES)
            return _mended(trimmed, strings, getattr(str, name), _may_start_rare_space)
        case "split", ():
            plain = _mended(strings, strings, _with_plain_spaces, _may_start_rare_space)
            return None if plain is None else words_of(plain.values, str)
    return None


def _mended(results: Any, strings: Any, function: Any, is_odd: Any) -> Text | None:
    """An ASCII kernel's results, redone by `function` for each string with a byte that `is_odd`."""
    import pyarrow
    import pyarrow.compute as pc

    codes, splits = bytes_and_offsets(strings)
    if not len(places := np.flatnonzero(is_odd(codes))):
        return Text(results, str)
    if len(codes) < _WORTH_MENDING:
        return None
    rows = pyarrow.array(np.diff(places.searchsorted(splits)) > 0)
    mended = list(map(function, strings.filter(rows).to_numpy(zero_copy_only=False).tolist()))
    return Text(pc.replace_with_mask(results, rows, pyarrow.array(mended, strings.type)), str)


def _is_not_ascii(codes: Array) -> Array:
    return codes > 127


def _may_start_rare_space(codes: Array) -> Array:
    """Python's spaces other than `SPACES` are 0x1C to 0x1F, or start with 0xC2 or 0xE1 to 0xE3."""
    return (codes - np.uint8(0x1C) < 4) | (codes == 0xC2) | (codes - np.uint8(0xE1) < 3)  # type: ignore[no-any-return]


def _with_plain_spaces(string: str) -> str:
    return string if string.isprintable() else " ".join(string.split())


def _joined(separator: Any, *parts: Any) -> Text | None:
    """The parts of each row with a separator between them, which is empty if it is `None`."""
    first = next((part for part in parts if isinstance(part, Text)), None)
    if first is None:
        return None
    given = [
        _operand(x, first) for x in (*parts, first.dtype() if separator is None else separator)
    ]
    if any(x is None for x in given):
        return None
    import pyarrow.compute as pc

    return Text(pc.binary_join_element_wise(*given), first.dtype)


def _joined_lists(separator: Any, lists: Any) -> Text | None:
    if not (isinstance(lists, RaggedColumn) and isinstance(items := lists.values, Text)):
        return None
    if (separator := _operand(separator, items)) is None:
        return None
    import pyarrow
    import pyarrow.compute as pc

    rows = pyarrow.LargeListArray.from_arrays(lists.splits.astype(np.int64), items.values)
    return Text(pc.binary_join(rows, separator), items.dtype)


def _operand(argument: Any, like: Text) -> Any:
    """A column or a constant in the Arrow type of `like`, or `None` if that takes converting."""
    if not like.is_arrow or len(like.shape) > 1:
        return None
    if isinstance(argument, Text):
        is_alike = argument.is_arrow and argument.layout == like.layout
        return argument.values if is_alike else None
    import pyarrow

    return pyarrow.scalar(argument, like.values.type) if type(argument) is like.dtype else None


def lists_of(lists: Any, dtype: type) -> RaggedColumn:
    """Wrap an unsliced Arrow array of lists of strings as a ragged column."""
    return RaggedColumn(Text(lists.values, dtype), lists.offsets.to_numpy().astype(np.int64))


def words_of(strings: Any, dtype: type, most_splits: int | None = None) -> RaggedColumn:
    """Split each string at runs of ASCII whitespace."""
    import pyarrow.compute as pc

    work = _STEPS_PER_BYTE * len(bytes_and_offsets(strings)[0]) if most_splits is None else None
    if work is not None and count_and_check(words_of, work):
        from feedline.kernels.words import split_words  # Numba is slow to import.

        if split_words.is_ready():
            return _compiled_words(strings, dtype)
    trim = pc.ascii_trim if most_splits is None else pc.ascii_ltrim
    text = trim(strings.view("large_string"), SPACES)
    lists = pc.ascii_split_whitespace(text, max_splits=most_splits)
    words = lists_of(lists, dtype)
    values = Text(lists.values.view(strings.type), dtype)
    # Arrow finds a word in an empty string, and after spaces at the end.
    if most_splits is not None or pc.min(pc.binary_length(text)).as_py() == 0:
        return kept_items(values, words.lengths, pc.binary_length(values.values).to_numpy() > 0)
    return RaggedColumn(values, words.splits)


def _compiled_words(strings: Any, dtype: type) -> RaggedColumn:
    import pyarrow

    from feedline.kernels.words import split_words

    codes, splits = bytes_and_offsets(strings)
    letters, counts = np.empty(len(codes) + 1, np.uint8), np.zeros(len(splits), np.int64)
    ends = np.empty((len(codes) + len(splits)) // 2 + 2, np.int64)
    ends[0] = 0
    split_words(codes, splits, letters, ends, counts)
    buffers = [None, pyarrow.py_buffer(ends), pyarrow.py_buffer(letters)]
    words = pyarrow.Array.from_buffers(strings.type, counts[-1], buffers)
    return RaggedColumn(Text(words, dtype), counts)


def bytes_and_offsets(strings: Any) -> tuple[Array, Array]:
    """The strings' bytes, and the offset of each string in those bytes."""
    data, splits = to_buffers(strings)
    return data[splits[0] : splits[-1]], splits - splits[0]
