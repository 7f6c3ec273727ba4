"""Parses JSON with Python: the values that stay objects, and the lines that Arrow refuses."""

import codecs
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pyarrow
from pyarrow import types

from feedline.formats.arrow.columns import Path

KeyTree = dict[str, "KeyTree | None"]
"""The keys that an object may have, each with the keys within its value. `None` allows any."""

ANY = pyarrow.list_(pyarrow.struct({"\0": pyarrow.bool_()}))
"""Stands for values that have no one Arrow type. Like any list of structs, it gives objects."""

VALUE = "value"
"""The name of the one column of files whose records are not objects."""

_decode = json.JSONDecoder().decode


def parsed(lines: Iterable[bytes], *, is_plain: bool) -> list[dict[str, Any]]:
    """Each line's object, or if `is_plain` its value under `VALUE`. Else raises `ValueError`."""
    try:
        rows = [_decode(line.removeprefix(codecs.BOM_UTF8).decode()) for line in lines]
    except RecursionError:
        raise ValueError from None
    if is_plain:
        return [{VALUE: row} for row in rows]
    if not {dict}.issuperset(map(type, rows)):
        raise ValueError
    return rows


def is_encodable(texts: Iterable[str]) -> bool:
    """False if there is half of a surrogate pair, which JSON can spell and UTF-8 can't."""
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        return False
    return True


def paths_where(test: Callable[[Any], bool], kind: Any, path: Path = ()) -> Iterator[Path]:
    """The path of each field of a struct type, at any depth, whose type passes the test."""
    if test(kind):
        yield path
    for field in kind if types.is_struct(kind) else ():
        yield from paths_where(test, field.type, (*path, field.name))


def fields_without(fields: Any, paths: Collection[Path], path: Path = ()) -> list[Any]:
    """The fields of a schema or a struct, less those at the paths and the structs left empty."""
    kept = []
    for field in fields:
        if (own := (*path, field.name)) in paths:
            continue
        if not (types.is_struct(field.type) and field.type.num_fields):
            kept.append(field)
        elif inner := fields_without(field.type, paths, own):
            kept.append(field.with_type(pyarrow.struct(inner)))
    return kept


def key_tree(kind: Any, skipped: Collection[Path] = (), path: Path = ()) -> KeyTree | None:
    if path in skipped or not types.is_nested(kind):
        return None
    if types.is_list(kind):
        return key_tree(kind.value_type, skipped, path)
    return {field.name: key_tree(field.type, skipped, (*path, field.name)) for field in kind}


def unknown_keys(
    values: list[Any], tree: KeyTree | None, path: Path = ()
) -> Iterator[tuple[Path, Any]]:
    """The path of each key in some values that the tree lacks, and that key's value."""
    if tree is None:
        return
    if inner := [item for value in values if type(value) is list for item in value]:
        yield from unknown_keys(inner, tree, path)
    objects = [value for value in values if type(value) is dict]
    if unknown := set().union(*objects) - tree.keys():
        yield from (((*path, key), x[key]) for x in objects for key in x if key in unknown)
    for key, subtree in tree.items():
        if subtree is not None:
            yield from unknown_keys([x.get(key) for x in objects], subtree, (*path, key))


def has_unlike_objects(kind: Any) -> bool:
    """Whether a type is `ANY`, or has it within."""
    fields = map(kind.field, range(kind.num_fields))
    return kind == ANY or any(has_unlike_objects(field.type) for field in fields)
