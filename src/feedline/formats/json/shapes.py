"""Finds the type of each key of JSON objects, in time and memory that follow the text's size."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import NoneType
from typing import Any

import pyarrow
import pyarrow.compute as pc
from pyarrow import types

from feedline.formats.arrow.columns import Path
from feedline.formats.json.by_arrow import MAX_EXACT, may_be_rounded
from feedline.formats.json.by_python import ANY, has_unlike_objects, is_encodable

MAX_SPARSE_KEYS = 2000
"""Objects with more keys than this between them are no table, unless they are dense."""
_SPARSE = 16
"""Objects are sparse if, on average, they have fewer than one in this many of all their keys."""
_MAX_DEPTH = 64
_SCALARS = {bool: pyarrow.bool_(), float: pyarrow.float64(), str: pyarrow.string()}


@dataclass
class Shape:
    """What the values at one path have been so far."""

    classes: set[type] = field(default_factory=set)
    """The classes of all values but `None`. `object` stands for values that no column can hold."""
    fields: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None
    count: int = 0
    """How many values `add` has seen."""
    has_gap: bool = False
    lowest: int = 0
    highest: int = 0
    """The bounds of the integers."""

    def add(self, values: list[Any], depth: int = 0, *, in_list: bool = False) -> None:
        """Take account of some values from Python's parser."""
        classes, had_objects = set(map(type, values)), dict in self.classes
        self.count += len(values)
        self.has_gap |= NoneType in classes
        self.classes |= classes - {NoneType}
        if depth > _MAX_DEPTH:
            self.classes.add(object)
        if int in classes:
            integers = [x for x in values if type(x) is int]
            self.lowest, self.highest = min(self.lowest, *integers), max(self.highest, *integers)
        if self.classes == {dict}:
            self._add_objects([x for x in values if x is not None], depth, in_list, had_objects)
        elif self.classes == {list}:
            lists, self.items = filter(None, values), self.items or Shape()
            self.items.add(list(itertools.chain.from_iterable(lists)), depth + 1, in_list=True)
        elif in_list and self.classes == {str} and not is_encodable(filter(None, values)):
            self.classes.add(object)

    def _add_objects(
        self, objects: list[dict[str, Any]], depth: int, in_list: bool, had_objects: bool
    ) -> None:
        by_key: defaultdict[str, list[Any]] = defaultdict(list)
        for each in objects:
            for key, value in each.items():
                by_key[key].append(value)
        if not is_encodable(by_key):
            self.classes.add(object)
        for key, values in by_key.items():
            if key not in self.fields:
                self.fields[key] = Shape(has_gap=had_objects)
            self.fields[key].add(values, depth + 1, in_list=in_list)
        for key, child in self.fields.items():
            child.has_gap |= len(by_key.get(key, ())) < len(objects)

    def add_array(self, array: Any) -> bool:
        """Take account of values that Arrow read as `kind`. False if it may have rounded some."""
        self.has_gap |= array.null_count > 0
        if types.is_struct(array.type):
            pairs = zip(array.type, array.flatten(), strict=True)
            return all(self.fields[x.name].add_array(child) for x, child in pairs)
        if self.items is not None:
            return self.items.add_array(array.flatten())
        if not (types.is_integer(array.type) and array.null_count < len(array)):
            return not may_be_rounded(array)
        bounds = pc.min_max(array).as_py()
        self.lowest = min(self.lowest, bounds["min"])
        self.highest = max(self.highest, bounds["max"])
        return True

    @property
    def is_long(self) -> bool:
        """Whether a float would round one of the integers."""
        return max(-self.lowest, self.highest) > MAX_EXACT

    def settle_sparse(self) -> tuple[int, int]:
        """Mark the sparse objects within as having no type. Counts the leaves and their values."""
        if self.items is not None:
            self.items.settle_sparse()
        sizes = [child.settle_sparse() for child in self.fields.values()]
        leaves, values = sum(x for x, _ in sizes), sum(x for _, x in sizes)
        if leaves > MAX_SPARSE_KEYS and values * _SPARSE < leaves * self.count:
            self.classes.add(object)
        return (leaves, values) if self.classes == {dict} else (1, self.count)

    def kind(self, declared: Mapping[str, Any], path: Path = ()) -> Any:
        """The Arrow type that holds all the values: `ANY` if there is none, null for no values.

        A leaf that has a declared type gets that, whatever its values are.
        """
        wanted = declared.get(".".join(path)) if path else None
        if wanted == ANY:
            return ANY
        if self.classes == {dict}:
            fields = self.fields.items()
            return pyarrow.struct([(key, x.kind(declared, (*path, key))) for key, x in fields])
        if self.classes == {list} and self.items is not None:
            items = self.items.kind(declared, path)
            return ANY if has_unlike_objects(items) else pyarrow.list_(items)
        return self._scalar() if wanted is None else wanted

    def _scalar(self) -> Any:
        if self.classes == {int} and self.lowest >= -(2**63) and self.highest < 2**63:
            return pyarrow.int64()
        if self.classes == {int} and self.lowest >= 0 and self.highest < 2**64:
            return pyarrow.uint64()
        if self.classes == {int, float} and not self.is_long:
            return pyarrow.float64()
        if len(self.classes) == 1:
            return _SCALARS.get(next(iter(self.classes)), ANY)
        return ANY if self.classes else pyarrow.null()

    def leaves_with_gaps(
        self, path: Path = (), *, inherited: bool = False
    ) -> Iterator[tuple[Path, Shape]]:
        has_gap = inherited or self.has_gap
        if self.classes == {dict}:
            for key, child in self.fields.items():
                yield from child.leaves_with_gaps((*path, key), inherited=has_gap)
        elif self.classes == {list} and self.items is not None:
            yield from self.items.leaves_with_gaps(path)  # A missing list is an empty one.
        elif has_gap:
            yield path, self

    def expect(self, name: str) -> None:
        """Make room for a key that has not come yet. Dots lead into the objects that have come."""
        if self.items is not None and self.classes == {list}:
            return self.items.expect(name)
        if name in self.fields or not self.classes <= {dict}:
            return None
        self.classes.add(dict)
        for cut in (i for i, letter in enumerate(name) if letter == "."):
            if name[:cut] in self.fields:
                return self.fields[name[:cut]].expect(name[cut + 1 :])
        self.fields[name] = Shape(has_gap=True)
        return None
