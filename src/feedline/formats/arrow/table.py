"""`from_arrow`: a source that reads an Arrow table or array in memory."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, Self

import pyarrow

from feedline.base.errors import InvalidTypeError
from feedline.data.block import Block
from feedline.data.elements import Array
from feedline.data.joining import concatenate
from feedline.data.ragged import splits_of
from feedline.data.spec import Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.formats.arrow.columns import (
    Conversion,
    leaves_with_nulls,
    size_of_array,
    slices_between,
)
from feedline.ops.sources.gather import gather_from_parts
from feedline.ops.sources.indexed import IndexedSource


class ArrowTable(IndexedSource):
    kind = "from_arrow"

    chunks: tuple[Any, ...]
    """The caller's own arrays. They are converted a block at a time."""
    conversion: Conversion

    @classmethod
    def of(cls, data: Any, name: str | None) -> Self:
        if hasattr(data, "__arrow_c_stream__"):
            chunked = pyarrow.chunked_array(data)
        elif hasattr(data, "__arrow_c_array__"):
            chunked = pyarrow.chunked_array([pyarrow.array(data)])
        else:
            raise InvalidTypeError(
                f"Expected a table or array that Arrow reads, but got a {type(data).__name__}."
            )
        chunks = tuple(chunk for chunk in chunked.chunks if len(chunk))
        gappy = frozenset(path for chunk in chunks for path in leaves_with_nulls(chunk))
        node = cls(chunks, Conversion(chunked.type, gappy), name=name)
        node.spec  # noqa: B018 (raises for a type that no array can hold)
        return node

    @cached_property
    def spec(self) -> Spec:
        return self.conversion.spec

    @property
    def cardinality(self) -> int:
        return int(self._splits[-1])

    @cached_property
    def row_bytes(self) -> int:
        return sum(map(size_of_array, self.chunks)) // max(self.cardinality, 1)

    def arguments(self) -> dict[str, Any]:
        return {"length": self.cardinality}

    def between(self, start: int, stop: int) -> Block:
        parts = slices_between(self.chunks, self._splits, start, stop)
        return concatenate(list(map(self.conversion.block, parts)))

    def gatherer(self, context: Context) -> Gatherer:
        def take(chunk: int, indices: Array) -> Block:
            try:
                return self.conversion.block(self.chunks[chunk].take(indices))
            except pyarrow.ArrowNotImplementedError:  # As for the string views that Polars gives.
                return self._converted(chunk).take(indices)

        return lambda indices: gather_from_parts(self._splits, take, indices)

    @cached_property
    def _converted(self) -> Callable[[int], Block]:
        chunks, conversion = self.chunks, self.conversion
        return cache(lambda index: conversion.block(chunks[index]).borrowed())

    @cached_property
    def _splits(self) -> Array:
        return splits_of(list(map(len, self.chunks)))
