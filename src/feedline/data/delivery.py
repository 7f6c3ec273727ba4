"""Turns lists into arrays, as a batch and the consumer get them. Other lists stay as they are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.column import Column
from feedline.data.elements import (
    IMMUTABLE,
    Array,
    Element,
    array_of_numbers,
    as_array_if_possible,
    with_numpy,
)
from feedline.data.list_column import ListColumn
from feedline.data.ragged import splits_of
from feedline.data.ragged_column import RaggedColumn
from feedline.data.spec import UNKNOWN_SPEC, ListSpec, Spec, TensorSpec

_NOT_LISTS = nest.COMMON_LEAVES | IMMUTABLE


def may_hold_lists(spec: Spec) -> bool:
    """Whether elements of this spec may have a list that becomes an array."""
    return spec is UNKNOWN_SPEC or any(type(leaf) is ListSpec for leaf in nest.flatten(spec)[0])


def array_of(leaf: Any, spec: TensorSpec | None) -> Any:
    """A leaf as an array, if it is a list that forms one. A known spec types an empty list."""
    if type(leaf) is not list or (spec is not None and spec.is_object):
        return leaf
    if (integers := _integers(leaf)) is not None:
        return integers
    array = as_array_if_possible(leaf)
    if leaf or spec is None:
        return array
    shape = (0, *(size or 0 for size in (spec.shape or ())[1:]))
    return array.astype(object if spec.is_text else spec.dtype).reshape(shape)


def batchable(leaf: Any, spec: TensorSpec | None = None) -> Any:
    """A leaf as NumPy's array if it is a list or a framework's array that forms one.

    The result may be a read-only view, for a stage that copies it into a batch.
    """
    if spec is not None and spec.is_object:
        return leaf
    array = array_of(with_numpy(leaf), spec)
    return leaf if type(array) is list else array


def ragged_column_of(lists: Sequence[list[Any]]) -> Column | None:
    """Lists as one column, if all their items are integers, or else scalars of one class."""
    if type(next(filter(None, lists), [None])[0]) is int:
        flat: list[Any] = []
        for each in lists:
            flat += each
        if (integers := _integers(flat)) is not None:
            return RaggedColumn(integers, splits_of(list(map(len, lists))))
    return None if (packed := ListColumn.of(lists)) is None else packed.arrays


def _integers(items: list[Any]) -> Array | None:
    """The array of a list of integers, with no pass over it to check each item's class."""
    if not items or type(items[0]) is not int:
        return None
    try:
        return array_of_numbers(items, int)
    except (OverflowError, TypeError):  # It holds something else too.
        return None


def items_with_arrays(items: Iterable[Item], spec: Spec) -> Iterator[Item]:
    for item in items:
        if type(item[0]) in _NOT_LISTS or not _holds_list(item[0]):
            yield item
        else:
            yield element_with_arrays(item[0], spec), item[1]


def element_with_arrays(element: Element, spec: Spec = UNKNOWN_SPEC) -> Element:
    if not _holds_list(element):
        return element
    leaves, structure = nest.flatten(element)
    specs, known = nest.flatten(spec)
    is_known = spec is not UNKNOWN_SPEC and known == structure
    return structure.build(map(array_of, leaves, specs if is_known else [None] * len(leaves)))


def block_with_arrays(block: Block, spec: Spec) -> Block:
    if isinstance(block, Columns) and (unpacked := columns_with_arrays(block, spec)) is not None:
        return unpacked
    return Rows([element_with_arrays(row, spec) for row in block.elements()], block.origins)


def columns_with_arrays(block: Columns, spec: Spec) -> Columns | None:
    """`None` if a list is empty and no spec types it: its dtype must not depend on its block."""
    if ListColumn not in map(type, block.columns):
        return block
    lists = (source for source in block.columns if type(source) is ListColumn)
    if spec is UNKNOWN_SPEC and any(source.has_empty_list for source in lists):
        return None
    return block.map_columns(_arrays, len(block), block.origins)


def _arrays(source: Column) -> Column:
    if type(source) is not ListColumn:
        return source
    arrays = source.arrays
    return arrays.dense_if_even() if isinstance(arrays, RaggedColumn) else arrays


def _holds_list(value: Any) -> bool:
    kind = type(value)
    if kind is dict or kind is tuple:
        for child in value.values() if kind is dict else value:
            if type(child) not in _NOT_LISTS and _holds_list(child):
                return True
        return False
    if kind in _NOT_LISTS or kind is list:
        return kind is list
    return list in map(type, nest.flatten(value)[0])
