"""Infers one schema for Parquet files, from a bounded sample of them and from all their names."""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow
from pyarrow import types

from feedline.base.errors import DataLossError, InvalidArgumentError
from feedline.files.locations import File
from feedline.formats.arrow.columns import (
    Conversion,
    Path,
    is_list_of_structs,
    leaf_arrays,
    plain_type,
    size_of_array,
)
from feedline.formats.arrow.reader import ArrowSchema, abridged, retyped
from feedline.formats.arrow.unify import MismatchError, common_type, has_no_values, leaf_types
from feedline.formats.inference import INFERENCE_BYTES, MIN_FILE_COST, blocks_for
from feedline.formats.parquet import hive, int96
from feedline.formats.parquet.file import ParquetFile, as_data_loss, opened

_SPREAD_FILES = 4
"""How many files beyond the first 64 MB are sampled too. Schemas change as a table grows."""
_BATCH_BYTES = 1 << 20


@dataclass(frozen=True)
class ParquetConversion(Conversion):
    partition_keys: frozenset[str] = frozenset()


@dataclass
class _Sample:
    """What one file has shown of the selected columns."""

    file: File
    budget: int
    """How many bytes of its values may be decoded for one question."""
    has_rows: bool
    names: list[str]
    types: dict[str, Any]
    nulls: set[Path] = field(default_factory=set)
    """Integers, booleans and leaves without a type that have a null."""
    far: set[Path] = field(default_factory=set)
    """INT96 timestamps that nanoseconds can't hold."""

    @property
    def typed_nulls(self) -> set[Path]:
        """A null without a type may turn out to be a list, which is then empty and has no gap."""
        leaves = (
            x
            for name in {path[0] for path in self.nulls}
            for x in leaf_types(self.types[name], (name,))
        )
        return self.nulls & {path for path, leaf in leaves if not types.is_null(leaf)}


@dataclass
class ParquetSchema(ArrowSchema):
    """Has every column of the sampled files, with a type that holds its values in all of them."""

    spelled_keys: tuple[str, ...] | None = None
    """As `hive.spelled_keys` gives them."""

    def infer(self, files: list[File]) -> ParquetConversion:
        wanted = {*(self.selected or ()), *self.declared}
        partitions, gaps = hive.partition_types(files, self.spelled_keys or (), wanted)
        samples = self._samples(files, wanted - partitions.keys())
        if self.selected is None:
            _require_one_table(samples)
        stored = self._unified(samples)
        for name in partitions.keys() & stored.keys():
            if all(name in sample.types for sample in samples):
                del partitions[name]
        whole = pyarrow.struct({**stored, **partitions, **stored})
        far = {".".join(path): pyarrow.timestamp("us") for x in samples for path in x.far}
        whole = retyped(whole, (), far) if far else whole
        if not set(self.selected or ()) <= set(whole.names):  # The error lists all the columns.
            whole = pyarrow.struct(dict.fromkeys([*samples[0].names, *whole.names], pyarrow.null()))
        kind = self.chosen(whole, samples[0].file)

        gappy: set[Path] = {(name,) for name in gaps & partitions.keys()}
        for sample in samples:
            gappy |= sample.typed_nulls
            for x in kind if sample.has_rows else ():
                theirs = sample.types.get(x.name)
                if x.name not in partitions and theirs != x.type:
                    gappy.update(_absent_leaves(x.type, theirs, (x.name,), sample.nulls))
        return ParquetConversion(kind, frozenset(gappy), partition_keys=frozenset(partitions))

    def _samples(self, files: list[File], wanted: set[str]) -> list[_Sample]:
        """The files of the first 64 MB, a few later ones, and more until `wanted` is found."""
        samples: list[_Sample] = []
        problems: list[Exception] = []

        def add(file: File, budget: int) -> None:
            try:
                samples.append(self._sample(file, budget))
            except (DataLossError, OSError) as error:
                problems.append(error)  # Reading will report the error.
            else:
                wanted.difference_update(_typed_names(samples[-1].types) if wanted else ())

        budget, count = INFERENCE_BYTES, 0
        while count < len(files) and (budget > 0 or not samples):
            add(files[count], INFERENCE_BYTES)
            with contextlib.suppress(DataLossError, OSError):
                budget -= max(files[count].stamp().size, MIN_FILE_COST)
            count += 1
        spread = set(np.linspace(count - 1, len(files) - 1, _SPREAD_FILES + 1).round().tolist())
        for number in range(count, len(files)):
            if number in spread:
                add(files[number], _BATCH_BYTES)
        # A selected column may be null throughout. Only one that is absent justifies a search.
        wanted -= {name for x in samples for name in x.types} - self.declared.keys()
        for number in range(count, len(files)):
            if wanted and number not in spread:
                add(files[number], _BATCH_BYTES)
        if not samples:
            raise next(
                iter(problems), InvalidArgumentError("Expected at least one file, but got none.")
            )
        return samples

    def _sample(self, file: File, budget: int) -> _Sample:
        with opened(file) as parquet:
            selected = set(self.selected or parquet.types)
            own = {name: kind for name, kind in parquet.types.items() if name in selected}
            parquet.require_distinct(own)
            sample = _Sample(file, budget, parquet.metadata.num_rows > 0, list(parquet.types), own)
            # Reading will report damage, after the rows before it.
            with contextlib.suppress(DataLossError), as_data_loss(lambda: str(file)):
                sample.nulls.update(_nulls(parquet, own, self.declared, budget))
                times = list(filter(parquet.has_int96, own))
                for batch in _batches(parquet, times, budget):
                    sample.far.update(x for n in times for x in int96.far_leaves(batch[n], (n,)))
        return sample

    def _unified(self, samples: list[_Sample]) -> dict[str, Any]:
        kinds, conflicts = self._merged(samples)
        if conflicts:
            for sample in samples:
                _forget_empty_leaves(sample, [name for name in conflicts if name in sample.types])
            kinds, conflicts = self._merged(samples)
        for name, (sample, error) in conflicts.items():
            typed = (x for x in samples if _has_path(x.types.get(name), error.path))
            raise InvalidArgumentError(
                f"The column {error.name!r} is {error.ours} in {next(typed, samples[0]).file}, but "
                f"{error.theirs} in {sample.file}, and no type holds both. {error.cure}"
            )
        return kinds

    def _merged(
        self, samples: list[_Sample]
    ) -> tuple[dict[str, Any], dict[str, tuple[_Sample, MismatchError]]]:
        """Each column's common type and, for those that have none, the first file to disagree."""
        kinds: dict[str, Any] = {}
        conflicts: dict[str, tuple[_Sample, MismatchError]] = {}
        for sample in samples:
            for name, theirs in sample.types.items():
                try:
                    kinds[name] = common_type(
                        kinds.get(name, theirs), theirs, (name,), self.declared
                    )
                except MismatchError as error:
                    conflicts.setdefault(name, (sample, error))
        return kinds, conflicts


def require_same_table(file: File, theirs: Collection[str], ours: Collection[str]) -> None:
    """Raise if a file's columns suggest a mistake, where gaps would hide it."""
    absent = {name.casefold(): name for name in set(ours).difference(theirs)}
    for name in set(theirs).difference(ours):
        if name.casefold() in absent:
            raise InvalidArgumentError(
                f"{file} has the column {name!r} where other files have "
                f"{absent[name.casefold()]!r}. Name both in columns= to read them as two columns."
            )
    if ours and theirs and set(ours).isdisjoint(theirs):
        raise InvalidArgumentError(
            f"Expected {file} to have the columns {abridged(list(ours))}, or some of them, but it "
            f"has {abridged(list(theirs))}. If it belongs here, name the columns= to read."
        )


def _require_one_table(samples: list[_Sample]) -> None:
    names: dict[str, Any] = {}
    for sample in samples:
        require_same_table(sample.file, sample.types, names)
        names |= sample.types


def _typed_names(kinds: dict[str, Any]) -> Iterator[str]:
    """The dotted path of each leaf that has a type, and of everything above it."""
    for path, leaf in leaf_types(pyarrow.struct(kinds)):
        if not types.is_null(leaf):
            yield from (".".join(path[: depth + 1]) for depth in range(len(path)))


def _has_path(kind: Any, path: Path) -> bool:
    leaves = () if kind is None else leaf_types(kind, path[:1])
    return any(own[: len(path)] == path and not types.is_null(leaf) for own, leaf in leaves)


def _absent_leaves(ours: Any, theirs: Any, path: Path, nulls: set[Path]) -> Iterator[Path]:
    """The leaves of `ours` that are null in a file since its own type, `theirs`, lacks them."""
    if theirs is None or (types.is_null(theirs) and path in nulls):
        yield from (leaf for leaf, x in leaf_arrays(pyarrow.nulls(1, ours), path) if x.null_count)
        return
    ours, theirs = plain_type(ours)[0], plain_type(theirs)[0]
    if types.is_struct(ours) and types.is_struct(theirs):
        own = {x.name: x.type for x in theirs}
        for x in ours:
            yield from _absent_leaves(x.type, own.get(x.name), (*path, x.name), nulls)
    elif types.is_nested(ours) and types.is_nested(theirs):
        yield from _absent_leaves(ours.value_type, theirs.value_type, path, nulls)


def _nulls(
    parquet: ParquetFile, kinds: dict[str, Any], declared: Collection[str], budget: int
) -> Iterator[Path]:
    """The leaves whose nulls may change their dtype, found from statistics or else by reading."""

    def matters(path: Path, leaf: Any) -> bool:
        is_whole = types.is_integer(leaf) or types.is_boolean(leaf) or types.is_null(leaf)
        return is_whole or ".".join(path) in declared

    candidates = {
        name
        for name, kind in kinds.items()
        if not is_list_of_structs(kind) and any(matters(*x) for x in leaf_types(kind, (name,)))
    }
    for index in range(parquet.metadata.num_row_groups):
        group, suspects = parquet.metadata.row_group(index), set()
        for name in list(candidates):
            for statistics in (group.column(x).statistics for x in parquet.leaves[name]):
                nulls = statistics.null_count if statistics and statistics.has_null_count else None
                if nulls and not types.is_nested(plain_type(kinds[name])[0]):
                    candidates.remove(name)
                    yield (name,)
                elif nulls != 0:  # Statistics may be absent, or count an empty list as a null.
                    suspects.add(name)
        if suspects and budget > 0:
            for batch in _batches(parquet, sorted(suspects), budget, [index]):
                budget -= size_of_array(batch)
                yield from (path for path, x in _leaves(parquet, batch) if x.null_count)


def _forget_empty_leaves(sample: _Sample, names: list[str]) -> None:
    """Take the type from the leaves that have no value, since their writer had to make one up."""
    if not names:
        return
    empty = {path for name in names for path, _ in leaf_types(sample.types[name], (name,))}
    with opened(sample.file) as parquet, as_data_loss(lambda: str(sample.file)):
        unread, nulls = parquet.metadata.num_rows, set()
        for batch in _batches(parquet, names, INFERENCE_BYTES):
            unread -= len(batch)
            for path, values in _leaves(parquet, batch):
                if not has_no_values(values):
                    empty.discard(path)
                elif len(values):
                    nulls.add(path)
            if not empty:
                break
    if not unread:
        sample.nulls |= nulls & empty
        untyped = dict.fromkeys(map(".".join, empty), pyarrow.null())
        sample.types |= {name: retyped(sample.types[name], (name,), untyped) for name in names}


def _leaves(parquet: ParquetFile, batch: Any) -> Iterator[tuple[Path, Any]]:
    for name in batch.schema.names:
        column = batch[name].field(0) if parquet.has_int96(name) else batch[name]
        yield from leaf_arrays(column, (name,))


def _batches(
    parquet: ParquetFile, names: list[str], budget: int, groups: list[int] | None = None
) -> Iterator[Any]:
    """Batches of some columns, until they add up to `budget` bytes."""
    size = _BATCH_BYTES * blocks_for(len(names))
    for group in (groups or range(parquet.metadata.num_row_groups)) if names else ():
        for batch in parquet.batches(group, names, size):
            yield batch
            if (budget := budget - size_of_array(batch)) <= 0:
                return
