"""Arrow's kernels for string methods, on the columns for which they give what Python gives."""

import operator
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
_STRIPS = {"strip": "ascii_trim", "lstrip": "ascii_ltrim", "rstrip": "ascii_rtrim"}
_SEARCHES = {"startswith": "starts_with", "endswith": "ends_with", "contains": "match_substring"}


def shortcut(function: Callable[..., Any], source: Any, *arguments: Any) -> Column | None:
    """`function(string, *arguments)` for a whole column, or `None` if Arrow has no exact match."""
    if not (isinstance(source, Text) and source.is_arrow and len(source.shape) == 1):
        return None
    is_method = getattr(function, "__objclass__", None) is source.dtype
    if not (is_method or function in (len, operator.contains)):
        return None
    import pyarrow.compute as pc  # Arrow is loaded: it made this column.

    name, strings, dtype = function.__name__, source.values, source.dtype
    if name in ("encode", "decode") and arguments in ((), ("utf-8",), ("utf8",)):
        other = bytes if dtype is str else str
        return Text(strings.cast("large_binary" if other is bytes else "large_string"), other)
    if not all(type(argument) is dtype and argument for argument in arguments):
        return None
    match name, arguments:
        case "len", ():
            return (pc.utf8_length if dtype is str else pc.binary_length)(strings).to_numpy()  # type: ignore[no-any-return]
        case _, (pattern,) if name in _SEARCHES:
            return np.asarray(getattr(pc, _SEARCHES[name])(strings, pattern))
        case "replace", (old, new):
            return Text(pc.replace_substring(strings, old, new), dtype)
        case "split", (separator,):
            return lists_of(pc.split_pattern(strings, separator), dtype)
    if dtype is not str or not _is_plain(strings):
        return None
    match name, arguments:
        case "lower" | "upper", ():
            return Text(getattr(pc, f"ascii_{name}")(strings), str)
        case _, (() | (_,)) if name in _STRIPS and "".join(arguments).isascii():
            return Text(getattr(pc, _STRIPS[name])(strings, "".join(arguments) or SPACES), str)
        case "split", ():
            return words_of(strings, str)
    return None


def lists_of(lists: Any, dtype: type) -> RaggedColumn:
    """Wrap an unsliced Arrow array of lists of strings as a ragged column."""
    return RaggedColumn(Text(lists.values, dtype), lists.offsets.to_numpy().astype(np.int64))


def words_of(strings: Any, dtype: type, most_splits: int | None = None) -> RaggedColumn:
    """Split each string at runs of ASCII whitespace."""
    import pyarrow.compute as pc

    work = _STEPS_PER_BYTE * len(_buffers(strings)[0]) if most_splits is None else None
    if work is not None and count_and_check(words_of, work):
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

    codes, splits = _buffers(strings)
    letters, counts = np.empty(len(codes) + 1, np.uint8), np.zeros(len(splits), np.int64)
    ends = np.empty((len(codes) + len(splits)) // 2 + 2, np.int64)
    ends[0] = 0
    split_words(codes, splits, letters, ends, counts)
    buffers = [None, pyarrow.py_buffer(ends), pyarrow.py_buffer(letters)]
    words = pyarrow.Array.from_buffers(strings.type, counts[-1], buffers)
    return RaggedColumn(Text(words, dtype), counts)


def _is_plain(strings: Any) -> bool:
    """Whether the strings are ASCII without 0x1C to 0x1F, which only Python treats as spaces."""
    codes = _buffers(strings)[0]
    return bool(codes.max(initial=0) < 128 and (codes - np.uint8(0x1C)).min(initial=4) >= 4)


def _buffers(strings: Any) -> tuple[Array, Array]:
    """The strings' bytes, and the offset of each string in those bytes."""
    data, splits = to_buffers(strings)
    return data[splits[0] : splits[-1]], splits - splits[0]
