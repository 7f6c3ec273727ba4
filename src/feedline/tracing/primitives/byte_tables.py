"""Runs edits that treat each character alone as `bytes.translate`, which is many times faster.

Those are `str.translate`, and `re.sub` of one class of characters. The table of bytes is made by
calling the edit itself on each ASCII character, and it is used for ASCII strings only.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

from feedline.tracing.ir.program import Value

_ONE_CLASS = re.compile(r"(?:\[\^?+(?:\\.|[^\\\]])+\]|\\[dDsSwW])(\+?)", re.DOTALL)
"""Matches a pattern that is one class of characters. Its group is the `+` that may follow."""


def character_edit(function: Any, *operands: Any) -> Callable[[Iterable[str]], list[str]] | None:
    """A fast form of a call for many strings, or `None` unless it edits each character alone."""
    traced = [i for i, operand in enumerate(operands) if isinstance(operand, Value)]
    if len(traced) > 1 or not _edits_characters(function, operands, traced[0]):
        return None
    before, after = operands[: traced[0]], operands[traced[0] + 1 :]

    def edit(string: str) -> Any:
        return function(*before, string, *after)

    try:
        edited = [edit(chr(code)).encode("ascii") for code in range(128)]
    except (TypeError, ValueError, IndexError, re.error):
        return None
    if max(map(len, edited)) > 1:
        return None
    table = b"".join(x or b"?" for x in edited) + bytes(128)
    deleted = bytes(code for code, x in enumerate(edited) if not x)
    return lambda strings: [
        x.encode().translate(table, deleted).decode() if x.isascii() else edit(x) for x in strings
    ]


def _edits_characters(function: Any, operands: tuple[Any, ...], place: int) -> bool:
    if operands[place].type.dtype is not str or operands[place].type.rank:
        return False
    if function is str.translate:
        return place == 0 and len(operands) == 2 and type(operands[1]) is dict
    pattern = getattr(function, "__self__", None)
    if type(pattern) is not re.Pattern or function.__name__ != "sub" or place != 1:
        return False
    replacement, _, count = operands
    is_plain = type(pattern.pattern) is str and not pattern.flags & re.VERBOSE and count == 0
    found = _ONE_CLASS.fullmatch(pattern.pattern) if is_plain else None
    return found is not None and (not found[1] or replacement == "")
