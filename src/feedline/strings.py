"""Functions of strings. Inside `map` they run on whole blocks.

They take `str` or `bytes`, and `as_string` takes numbers: one value, an array or, but for
`substr` and `join`, a `Ragged`. `str` stays `str`, and `bytes` stays `bytes`.
"""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.functions.formatting import as_string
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
from feedline.functions.tokens import ngrams, reduce_join, unicode_split

__all__ = [
    "as_string",
    "join",
    "length",
    "lower",
    "ngrams",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "split",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_number",
    "unicode_split",
    "upper",
]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
