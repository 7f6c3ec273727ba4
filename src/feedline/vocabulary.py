"""`Vocabulary`: a lookup table from strings or integers to ids, and back."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.column import Column
from feedline.data.elements import Array, object_array, preview
from feedline.data.ragged import Ragged
from feedline.data.spec import INFINITE_CARDINALITY, dtype_name
from feedline.data.text import Text, distinct_strings
from feedline.engine.handle import node_of
from feedline.engine.mode import eagerly
from feedline.functions.operation import PerValueOperation, require_integers
from feedline.tracing.ir.program import Type
from feedline.tracing.primitives.comparisons import BYTES_WITH_STR, MixedTypesError
from feedline.tracing.rules import library

_UNKNOWN = np.iinfo(np.int64).min


class Vocabulary:
    """A lookup table: call it on strings or integers for their indices in `values`, as int64.

    `values` are all `str`, all `bytes` or all integers, and each comes once. A value that is not
    there is hashed to one of `oov_buckets` further ids, as in TensorFlow's `StaticVocabularyTable`.
    Without buckets it gets the id `default`, or else is an error. `len` counts the buckets too.

    >>> import feedline as fl
    >>> colours = fl.Vocabulary(["red", "green"], oov_buckets=1)
    >>> colours(["green", "mauve"]), len(colours)
    (array([1, 2]), 3)
    >>> colours.decode(0)
    'red'
    """

    def __init__(self, values: Iterable[Any], oov_buckets: int = 0, default: int | None = None):
        if isinstance(values, str | bytes | set | frozenset):
            raise InvalidTypeError(
                f"Expected values in an order of their own, but got a {type(values).__name__}. "
                "Pass a list, or use Vocabulary.from_file."
            )
        self._values = tuple(x.item() if isinstance(x, np.generic) else x for x in values)
        self._buckets = integer("oov_buckets", oov_buckets, 0)
        self._default = None if default is None else integer("default", default)
        kinds = set(map(type, self._values)) or {str}
        if kinds not in ({str}, {bytes}, {int}):
            found = " and ".join(sorted(kind.__name__ for kind in kinds))
            raise InvalidTypeError(f"Expected all str, all bytes or all integers, but got {found}.")
        if self._buckets and default is not None:
            raise InvalidArgumentError("Give oov_buckets or a default, but not both.")
        self._kind = kinds.pop()
        self._ids = {value: index for index, value in enumerate(self._values)}
        if len(self._ids) < len(self._values):
            repeated = next(x for i, x in enumerate(self._values) if self._ids[x] != i)
            raise InvalidArgumentError(f"The vocabulary has {repeated!r} more than once.")
        self._array = (_integer_array if self._kind is int else object_array)(self._values)

    @classmethod
    @eagerly
    def from_dataset(
        cls,
        dataset: Any,
        oov_buckets: int = 0,
        default: int | None = None,
        *,
        max_size: int | None = None,
        min_count: int = 1,
        reserved: Sequence[Any] = (),
    ) -> Self:
        """The values in a dataset of scalars or arrays: the commonest first, and ties sorted.

        The `reserved` values, such as a token for padding, get the first ids whether or not they
        occur. Others that are seen fewer than `min_count` times are left out. At most `max_size`
        values are kept, the reserved ones included.

        >>> import feedline as fl
        >>> letters = fl.Dataset.from_tensor_slices(list("banana"))
        >>> fl.Vocabulary.from_dataset(letters, min_count=2).values
        ('a', 'n')
        >>> fl.Vocabulary.from_dataset(letters, default=1, reserved=["<pad>", "<unk>"])(["a", "z"])
        array([2, 1])
        """
        if node_of("from_dataset", dataset).cardinality == INFINITE_CARDINALITY:
            raise InvalidArgumentError("The dataset never ends. Use take, or leave out repeat.")
        first, least = cls(reserved).values, integer("min_count", min_count, 0)
        most = None if max_size is None else integer("max_size", max_size, len(first))
        counts: Counter[Any] = Counter(dict.fromkeys(first, 0))
        with dataset.iterator(epoch=0) as elements:
            counts.update(itertools.chain.from_iterable(map(_items_of, elements)))
        cls(counts)  # Raises for values of several types, before sorting trips over them.
        for value in first:
            del counts[value]
        ranked = sorted((-count, value) for value, count in counts.items() if count >= least)
        return cls([*first, *(value for _, value in ranked)][:most], oov_buckets, default)

    @classmethod
    def from_file(
        cls,
        filename: str | os.PathLike[str],
        oov_buckets: int = 0,
        default: int | None = None,
        *,
        encoding: str | None = "utf-8",
    ) -> Self:
        """A value for each line, in order. With `encoding=None` they are `bytes`.

        Spaces at the end of a line are dropped, unless one space is all of it. So are empty lines
        at the end of the file.
        """
        from feedline.readers.text import TextLineDataset  # It loads Arrow.

        blanks = " \t" if encoding else b" \t"
        read = TextLineDataset(filename, encoding=encoding)
        lines = [line if len(line) == 1 else line.rstrip(blanks) for line in read]
        while lines and not lines[-1]:
            lines.pop()
        if not lines:
            raise InvalidArgumentError(f"{filename} has no values.")
        return cls(lines, oov_buckets, default)

    @property
    def values(self) -> tuple[Any, ...]:
        """The values, in the order of their ids."""
        return self._values

    def __call__(self, values: Any) -> Any:
        """The ids of one value, an array or a `Ragged`, in the same shape."""
        return _LookUp(self)(values)

    def decode(self, ids: Any) -> Any:
        """The values that have these ids. An out-of-vocabulary bucket's id is an error."""
        return _Decode(self)(ids)

    def __len__(self) -> int:
        return len(self._values) + self._buckets

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self._values):,} values and {self._buckets} buckets>"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._values, self._buckets, self._default)


def _integer_array(values: Sequence[int]) -> Array:
    """An int64 or uint64 array. Given no dtype, NumPy may turn 64-bit hashes into floats."""
    for dtype in (np.int64, np.uint64):
        with contextlib.suppress(OverflowError):
            return np.array(values, dtype)
    raise InvalidArgumentError(
        f"Expected integers that int64 or uint64 holds, but got {min(values)} to {max(values)}."
    )


def _items_of(element: Any) -> Any:
    element = element.flat_values if isinstance(element, Ragged) else element
    if isinstance(element, np.ndarray | np.generic):
        return element.ravel().tolist()
    if type(element) is list:  # Such as sentences of words, which form no array.
        return itertools.chain.from_iterable(map(_items_of, element))
    if not isinstance(element, str | bytes | int):
        raise InvalidTypeError(
            f"Expected scalars or arrays, but got {preview(element)}. Use map to pick a component."
        )
    return (element,)


@dataclass(frozen=True)
class _LookUp(PerValueOperation):
    vocabulary: Vocabulary

    def value_type(self, dtype: Any) -> Type:
        kind = self.vocabulary._kind
        if {dtype, kind} == {str, bytes}:
            raise MixedTypesError(BYTES_WITH_STR)
        if kind is int:
            require_integers("A vocabulary of integers", dtype)
        elif dtype is not kind:
            raise InvalidTypeError(f"The vocabulary has {kind.__name__}, not {dtype_name(dtype)}.")
        return Type.of((), np.dtype(np.int64))

    def of_values(self, values: Any) -> Column:
        if not len(values):
            return np.zeros(0, np.int64)
        self.value_type(column.spec(values).dtype)
        if not isinstance(values, Text):
            distinct, indices = column.distinct(values)
        elif values.is_arrow:
            strings, indices = distinct_strings(values.values)
            distinct = Text(strings, values.dtype).objects()
        else:
            return self._ids(values.objects())
        return self._ids(distinct).take(indices)

    def _ids(self, values: Array) -> Array:
        vocabulary, default = self.vocabulary, self.vocabulary._default
        missing = itertools.repeat(_UNKNOWN if default is None else default)
        ids = np.fromiter(map(vocabulary._ids.get, values.tolist(), missing), np.int64, len(values))
        if len(unknown := np.flatnonzero(ids == _UNKNOWN)):
            if not vocabulary._buckets:
                raise InvalidArgumentError(
                    f"{values[unknown].item(0)!r:.80} is not in the vocabulary. "
                    "Give the vocabulary oov_buckets, or a default."
                )
            from feedline.functions.strings import to_hash_bucket_fast  # It loads Arrow.

            strings = values[unknown].astype(str) if vocabulary._kind is int else values[unknown]
            buckets = to_hash_bucket_fast(strings, vocabulary._buckets)
            ids[unknown] = len(vocabulary.values) + buckets
        return ids


@dataclass(frozen=True)
class _Decode(PerValueOperation):
    vocabulary: Vocabulary

    def value_type(self, dtype: Any) -> Type:
        require_integers("decode", dtype)
        kind = self.vocabulary._kind
        return Type.of((), self.vocabulary._array.dtype if kind is int else kind)

    def of_values(self, values: Any) -> Column:
        known, kind = self.vocabulary._array, self.vocabulary._kind
        if len(values):
            self.value_type(column.spec(values).dtype)
        if len(outside := values[(values < 0) | (values >= len(known))]):
            raise InvalidArgumentError(f"No value has the id {outside[0]}: there are {len(known)}.")
        found = known[values.astype(np.int64)]
        return found if kind is int else Text(found, kind)


library.allow_constants(Vocabulary)
