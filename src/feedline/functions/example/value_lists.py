"""Extracts the value lists from a block of serialized tf.Examples or SequenceExamples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data.arrow_strings import from_buffers, to_arrow
from feedline.data.column import Column, borrow
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.data.spec import dtype_name
from feedline.data.text import Text, to_buffers
from feedline.kernels import example, fixed_features
from feedline.kernels.example import BYTES, FIRST, FLOATS, INTEGERS, NOTHING, SECOND

FEATURES, FEATURE_LISTS = FIRST, SECOND
"""The two maps that a record may have."""

KINDS = {"bytes": BYTES, "str": BYTES, "float32": FLOATS, "int64": INTEGERS}
DTYPES: dict[int, Any] = {BYTES: bytes, FLOATS: np.dtype(np.float32), INTEGERS: np.dtype(np.int64)}

_MALFORMED = "The record is not a serialized tf.Example or SequenceExample."
_MAX_UNKNOWN_KEYS = 4096
"""How many unknown keys one pass over a block can report."""


class KeyTable:
    """Feature names, in a hash table that the kernels can search."""

    def __init__(self, names: Sequence[str]):
        self.names = names
        encoded = [name.encode() for name in names]
        self.data = np.frombuffer(b"".join(encoded) + bytes(8), np.uint8)
        self.splits = splits_of(list(map(len, encoded)))
        self.slots = np.full(4 << len(names).bit_length(), -1)
        self.table = self.data, self.splits, self.slots
        example.hash_keys(*self.table)


class ValueLists(NamedTuple):
    """One feature's flat values and, for each record or step, their count and presence."""

    values: Column
    counts: Array
    present: Array


class ListSizes(NamedTuple):
    """The result of `example.measure`. Arrays are records (or steps) by keys, but for the last."""

    spans: Array
    tag: int
    kinds: Array
    counts: Array
    begins: Array
    string_bytes: Array


class ExampleBlock:
    """A block of serialized records, with a method for each of the kernels' passes over it."""

    def __init__(self, records: Text):
        self._data, self._splits = to_buffers(to_arrow(records))

    def __len__(self) -> int:
        return len(self._splits) - 1

    def names(self, part: int, known: Sequence[str] = ()) -> list[str]:
        """The `known` keys, followed by all other keys of the map `part` in this block."""
        names = list(known)
        while True:
            unknown = np.full((_MAX_UNKNOWN_KEYS, 2), -1)
            self.locate(part, KeyTable(names), unknown)
            if not (found := {self._data[a:b].tobytes() for a, b in unknown.tolist() if a >= 0}):
                return names
            try:
                names += [name.decode() for name in sorted(found)]
            except UnicodeError:
                raise InvalidArgumentError(_MALFORMED) from None

    def locate(self, part: int, keys: KeyTable, unknown: Array | None = None) -> Array:
        """Where each record's entry for each key starts and ends, or -1."""
        spans = np.full((len(self), len(keys.names), 2), -1)
        unknown = np.empty((0, 2), np.int64) if unknown is None else unknown
        _check(example.locate(self._data, self._splits, part, *keys.table, spans, unknown))
        return spans

    def features(self, keys: KeyTable) -> ListSizes:
        return self._measure(self.locate(FEATURES, keys), SECOND)

    def fixed(self, keys: KeyTable, kinds: Array, sizes: Array) -> tuple[list[Array], Array] | None:
        """The fast path: for each key, its `sizes` numbers per record, and which records have it.

        Returns `None` if a record has an unusual encoding, or another kind or size of list.
        """
        totals, starts, buffers = sizes * len(self), np.empty_like(sizes), {}
        for kind in (INTEGERS, FLOATS):
            splits = splits_of(totals[kinds == kind])
            starts[kinds == kind], buffers[kind] = splits[:-1], np.empty(splits[-1], DTYPES[kind])
        layout = np.stack([kinds, sizes, starts], 1)
        present = np.zeros((len(kinds), len(self)), bool)
        outputs = buffers[INTEGERS], buffers[FLOATS].view(np.uint32), present
        if not fixed_features.read(self._data, self._splits, *keys.table, layout, *outputs):
            return None
        places = zip(kinds.tolist(), starts.tolist(), totals.tolist(), strict=True)
        return [buffers[kind][start : start + total] for kind, start, total in places], present

    def steps(self, entries: Array) -> tuple[ListSizes, Array]:
        """Measure the steps of a feature list that `locate` found, and count each record's."""
        entries, counts = np.ascontiguousarray(entries), np.empty(len(entries), np.int64)
        _check(example.locate_steps(self._data, entries, counts, np.empty((0, 1, 2), np.int64)))
        spans = np.empty((counts.sum(), 1, 2), np.int64)
        example.locate_steps(self._data, entries, counts, spans)
        return self._measure(spans, FIRST), counts

    def read(
        self, found: ListSizes, names: Sequence[str], dtypes: Sequence[Any]
    ) -> list[ValueLists]:
        kinds = np.array([KINDS[dtype_name(dtype)] for dtype in dtypes], np.int8)
        present = found.kinds != NOTHING
        # The kernel writes to the buffer of each record's own kind, so a mismatch would overrun it.
        if (wrong := present & (found.kinds != kinds)).any():
            row, index = np.argwhere(wrong)[0]
            raise InvalidArgumentError(
                f"Expected the feature {names[index]!r} to hold {dtype_name(dtypes[index])}, "
                f"but it holds {dtype_name(DTYPES[found.kinds[row, index]])}."
            )

        totals, starts = found.counts.sum(0), np.zeros(len(kinds), np.int64)
        sizes = {}
        for kind in DTYPES:
            splits = splits_of(totals[kinds == kind] + (kind == BYTES))
            starts[kinds == kind], sizes[kind] = splits[:-1], splits[-1]
        integers, floats = np.empty(sizes[INTEGERS], np.int64), np.empty(sizes[FLOATS], np.float32)
        ends, string_splits = np.empty(sizes[BYTES], np.int64), splits_of(found.string_bytes)
        ends[starts[kinds == BYTES]] = string_splits[:-1][kinds == BYTES]
        strings = np.empty(string_splits[-1], np.uint8)
        where = found.spans, found.tag, found.kinds, found.begins, starts.copy()
        example.fill(self._data, *where, integers, floats.view(np.uint8), ends, strings)

        def values(name: str, dtype: Any, start: int, total: int) -> Column:
            if not isinstance(dtype, type):
                return (integers if dtype.kind == "i" else floats)[start : start + total]
            try:
                return Text(from_buffers(strings, ends[start : start + total + 1], dtype), dtype)
            except ValueError:
                raise InvalidArgumentError(
                    f"The feature {name!r} is not valid UTF-8. Declare it as bytes."
                ) from None

        columns = map(values, names, dtypes, starts.tolist(), totals.tolist())
        return list(map(ValueLists, columns, borrow(found.counts).T, present.T))

    def _measure(self, spans: Array, tag: int) -> ListSizes:
        shape = spans.shape[:2]
        outputs = np.empty(shape, np.int8), np.empty(shape, np.int64), np.empty(shape, np.int64)
        found = ListSizes(spans, tag, *outputs, np.zeros(shape[1], np.int64))
        _check(example.measure(self._data, *found))
        return found


def _check(malformed_row: int) -> None:
    if malformed_row >= 0:
        raise InvalidArgumentError(_MALFORMED)
