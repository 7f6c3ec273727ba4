"""Parses lines of JSON with Arrow, which is fast, but reads only what fits a schema."""

import re
from typing import Any

import pyarrow
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types

from feedline.data.arrow_strings import owned_by_arrow
from feedline.formats.text.records import Records

MAX_EXACT = 2**53
"""A float may round any integer beyond this."""
MAX_CELLS = 1 << 21
"""Arrow fills a cell for each key that a line lacks, so a chunk's bytes don't bound its memory."""
_MAX_DEPTH = 100


def decoded(lines: Records, schema: Any, other_keys: str) -> Any | None:
    """A batch with a row for each line, or `None` if Python has to look at them."""
    if not _are_objects(lines):
        return None
    text = lines.joined()
    try:
        table = pyarrow.json.read_json(
            owned_by_arrow(text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 2),
            pyarrow.json.ParseOptions(schema, unexpected_field_behavior=other_keys),
        )
        table.validate(full=True)
    except (ValueError, pyarrow.ArrowNotImplementedError):
        return None
    return table.combine_chunks().to_batches()[0] if len(table) == len(lines) else None


def may_be_rounded(values: Any) -> bool:
    """Whether an array of floats has one so large that it may have been a longer integer."""
    return types.is_floating(values.type) and (pc.max(pc.abs(values)).as_py() or 0) >= MAX_EXACT


def _are_objects(lines: Records) -> bool:
    """Whether each line starts and ends as an object does, and is shallow enough for the stack."""
    text = lines.as_arrow()
    if not pc.all(pc.match_substring_regex(text, r"^[ \t\r]*\{")).as_py():
        return False
    if not pc.all(pc.ends_with(pc.ascii_rtrim_whitespace(text.view("large_string")), "}")).as_py():
        return False
    (long,) = (lines.stops - lines.starts > 20 * _MAX_DEPTH).nonzero()
    return all(map(_is_shallow, lines[long]))


def _is_shallow(line: bytes) -> bool:
    if line.count(b"[") + line.count(b"{") <= _MAX_DEPTH:
        return True
    brackets = re.sub(rb'"(?:[^"\\]++|\\.)*+"|[^][{}"]+', b"", line)
    for _ in range(_MAX_DEPTH):
        brackets = brackets.replace(b"[]", b"").replace(b"{}", b"")
    return brackets.count(b"[") + brackets.count(b"{") <= _MAX_DEPTH
