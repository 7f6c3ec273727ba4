"""The lists of objects in JSON Lines. Python parses those, so that they need not be alike."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

import pyarrow
from pyarrow import types

from feedline.formats.arrow import Path, is_list_of_structs

KeyTree = dict[str, "KeyTree | None"]
"""The keys that an object may have, each with the keys within its value. `None` allows any."""

_UNLIKE = "\0"
"""The key that marks a list of structs whose objects have no one Arrow type."""
_LEAVES = {list, str, type(None)}
_decode = json.JSONDecoder().decode


def parsed(lines: Iterable[bytes]) -> list[dict[str, Any]]:
    """Each line's object. Raises `ValueError` if any line has none."""
    try:
        rows = list(map(_decode, map(bytes.decode, lines)))
    except RecursionError:
        raise ValueError from None
    if not {dict}.issuperset(map(type, rows)):
        raise ValueError
    return rows


def lists_at(rows: list[dict[str, Any]], path: Path) -> list[Any]:
    """Each row's list at a path, or the text or `None` in its place. Else a `ValueError`."""
    values: list[Any] = rows
    for depth, key in enumerate(path, 1):
        values = [None if value is None else value.get(key) for value in values]
        allowed = _LEAVES if depth == len(path) else {dict, type(None)}
        if others := set(map(type, values)) - allowed:
            name, expected = ".".join(path[:depth]), "a list" if list in allowed else "an object"
            raise ValueError(f"expected {expected} for {name!r}, but got {others.pop().__name__}")
    return values


def paths_of_lists(kind: Any, path: Path = ()) -> Iterator[Path]:
    """The path of each list of structs in a struct type."""
    if is_list_of_structs(kind):
        yield path
    for field in kind if types.is_struct(kind) else ():
        yield from paths_of_lists(field.type, (*path, field.name))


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


def unknown_keys(values: list[Any], tree: KeyTree | None, path: Path = ()) -> Iterator[str]:
    """The dotted paths of the keys in some values that the tree lacks."""
    if tree is None:
        return
    if inner := [item for value in values if type(value) is list for item in value]:
        yield from unknown_keys(inner, tree, path)
    objects = [value for value in values if type(value) is dict]
    yield from (".".join((*path, key)) for key in sorted(set().union(*objects) - tree.keys()))
    for key, subtree in tree.items():
        if subtree is not None:
            yield from unknown_keys([x.get(key) for x in objects], subtree, (*path, key))


def with_unlike_marked(rows: list[dict[str, Any]], infer: Callable[[bytes, int], Any]) -> bytes:
    """The rows as lines, with a mark for the lists of objects that `infer` raises for.

    `infer` takes lines of JSON and their count.
    """
    for path in {path for row in rows for path in _paths_in(row, ())}:
        owners = rows
        for key in path[:-1]:
            owners = [x[key] for x in owners if type(x.get(key)) is dict]
        owners = [x for x in owners if type(x.get(path[-1])) in (list, str)]
        try:
            infer(_lines({"value": x[path[-1]]} for x in owners), len(owners))
        except ValueError:
            for owner in owners:
                owner[path[-1]] = [{_UNLIKE: True}]
    return _lines(rows)


def has_unlike_objects(kind: Any) -> bool:
    """Whether a type has the mark from `with_unlike_marked`."""
    fields = map(kind.field, range(kind.num_fields))
    return any(field.name == _UNLIKE or has_unlike_objects(field.type) for field in fields)


def _lines(rows: Iterable[dict[str, Any]]) -> bytes:
    return "\n".join(map(json.dumps, rows)).encode()


def _paths_in(value: Any, path: Path) -> Iterator[Path]:
    if type(value) is dict:
        for key, item in value.items():
            yield from _paths_in(item, (*path, key))
    elif type(value) is list and _holds_object(value):
        yield path


def _holds_object(items: list[Any]) -> bool:
    return any(type(x) is dict or (type(x) is list and _holds_object(x)) for x in items)
