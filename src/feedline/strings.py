"""Functions of strings. Inside `map` they run on whole blocks.

Each takes `str` or `bytes`: one, an array or, but for `substr` and `join`, a `Ragged`.
"""

from feedline.functions.strings import (
    join,
    length,
    lower,
    regex_full_match,
    regex_replace,
    split,
    strip,
    substr,
    to_hash_bucket_fast,
    to_number,
    upper,
)

__all__ = [
    "join",
    "length",
    "lower",
    "regex_full_match",
    "regex_replace",
    "split",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_number",
    "upper",
]
