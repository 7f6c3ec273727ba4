"""Hive's partitions: columns whose values are in the names of folders, as in `year=2024/`."""

import contextlib
import os
import re
import urllib.parse
from collections.abc import Collection, Iterable
from typing import Any

import pyarrow

from feedline.files.locations import File

_NULLS = ("__HIVE_DEFAULT_PARTITION__", "")
_INTEGER = r"0|-?[1-9]\d*"
_DAY = r"\d{4}-\d\d-\d\d"
_SPELLINGS = [
    (_INTEGER, pyarrow.int64()),
    (r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?([eE]-\d\d?|e\+\d\d?)?", pyarrow.float64()),
    (r"true|false|True|False", pyarrow.bool_()),
    (_DAY, pyarrow.date32()),
    (_DAY + r"([ T]\d\d:\d\d:\d\d(\.\d{1,6})?)?", pyarrow.timestamp("us")),
]
"""Only spellings that their value gives back, so `007` and version `1.10` stay text."""


def partition_of(file: File) -> dict[str, str | None]:
    """The key and value of each `key=value` folder above a file. `None` is the null partition."""
    return dict(filter(None, map(_pair, _folders(file))))


def spelled_keys(filenames: Any) -> tuple[str, ...] | None:
    """The keys within one path or URL, up to any wildcard. They only say where the table is."""
    if not isinstance(filenames, str | bytes | os.PathLike):
        return None
    file = File.of(filenames).absolute()
    path = _path(file)
    if not os.path.exists(path) and (wildcard := re.search(r"[*?[{]", path)):
        path = os.path.dirname(path[: wildcard.start()])
    return tuple(pair[0] for pair in map(_pair, _split(path)) if pair) or None


def partition_types(
    files: list[File], spelled: Collection[str], wanted: Collection[str]
) -> tuple[dict[str, Any], set[str]]:
    """The type of each partition column, and the columns that have a gap.

    A key is a column if it is `wanted`, if its value differs between files, or if only partitions
    lie between it and a file and it is not `spelled`.
    """
    values: dict[str, set[str | None]] = {}
    counts: dict[str, int] = {}
    columns = set(wanted)
    folders = {os.path.dirname(file.name): file for file in files if _may_have_keys(file)}
    for file in folders.values():
        columns |= nearest_keys(file).difference(spelled)
        for key, value in partition_of(file).items():
            values.setdefault(key, set()).add(value)
            counts[key] = counts.get(key, 0) + 1
    has_others = not all(map(_may_have_keys, files))
    columns |= {key for key, seen in values.items() if len(seen) > 1}
    gappy = {x for x in values if has_others or counts[x] < len(folders) or None in values[x]}
    return {x: type_of(filter(None, seen)) for x, seen in values.items() if x in columns}, gappy


def nearest_keys(file: File) -> set[str]:
    """The keys of the unbroken run of partitions directly above a file."""
    keys = set()
    for pair in map(_pair, reversed(_folders(file))):
        if pair is None:
            break
        keys.add(pair[0])
    return keys


def type_of(texts: Iterable[str]) -> Any:
    texts = list(texts)
    for spelling, kind in _SPELLINGS if texts else ():
        if all(re.fullmatch(spelling, text, re.ASCII) for text in texts):
            with contextlib.suppress(pyarrow.ArrowInvalid):  # As for 2024-02-31, or 30 digits.
                pyarrow.array(texts).cast(kind)
                return kind
    return pyarrow.string()


def _may_have_keys(file: File) -> bool:
    return "=" in file.name or (file.is_remote and "%" in file.name)


def _path(file: File) -> str:
    if not file.is_remote:
        return file.name
    path = file.name.rpartition("://")[2].partition("?")[0].partition("/")[2]
    # A web address escapes the folder's name, escapes and all. A bucket's key is the name itself.
    return urllib.parse.unquote(path) if file.name.lower().startswith("http") else path


def _split(path: str) -> list[str]:
    return path.replace(os.sep, "/").split("/")


def _folders(file: File) -> list[str]:
    return _split(_path(file))[:-1]


def _pair(folder: str) -> tuple[str, str | None] | None:
    key, is_pair, value = folder.partition("=")
    if not (key and is_pair):
        return None
    return _unescaped(key), None if value in _NULLS else _unescaped(value)


def _unescaped(text: str) -> str:
    try:
        return urllib.parse.unquote(text, errors="strict")
    except UnicodeError:  # The percent sign was no escape.
        return text
