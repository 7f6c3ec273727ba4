"""Takes elements apart one at a time, for `pack` and `unbatch` after an input that can't run ahead.

An element costs a few checks. NumPy's work is left until a whole run of them has been read.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.data import nest
from feedline.data.block import Block, Columns, normalize_dtypes, slices
from feedline.data.delivery import batchable
from feedline.data.elements import Array, Element, object_array, to_element
from feedline.data.framework_arrays import framework_of
from feedline.data.spec import text_type


class Sliceable(NamedTuple):
    """An element whose leaves are arrays of one length."""

    form: list[Hashable]
    """Equal for two elements whose slices can be joined. It starts with their structure."""
    arrays: list[Array]
    length: int


class Flattener:
    """Flattens elements, and is fast where each is a flat nest like the one before."""

    def __init__(self, *, keeps_items: bool):
        """With `keeps_items`, the lists and tensors within a list stay what they are."""
        self._structure = nest.LEAF
        self._keeps_items = keeps_items

    def __call__(self, element: Element) -> Sliceable | None:
        """`None` unless the leaves are, or form, arrays of numbers or text that have one length."""
        kind, structure = type(element), self._structure
        if kind is np.ndarray or kind is list:
            return self._checked(nest.LEAF, [element])
        found = None
        if kind is structure.kind is dict and tuple(element) == structure.keys:
            found = self._checked(structure, list(element.values()))
        elif kind is structure.kind is tuple and len(element) == len(structure.keys):
            found = self._checked(structure, list(element))
        if found is None:
            leaves, structure = nest.flatten(element)
            self._structure = structure.outermost()
            found = self._checked(structure, leaves)
        return found

    def _checked(self, structure: nest.Structure, leaves: list[Any]) -> Sliceable | None:
        form: list[Hashable] = [structure]
        length = None
        for index, leaf in enumerate(leaves):
            if type(leaf) is not np.ndarray:
                if self._keeps_items and _holds_lists_or_tensors(leaf):
                    return None
                if type(leaf := batchable(leaf)) is not np.ndarray:
                    return None
                leaves[index] = leaf
            dtype, shape = leaf.dtype, leaf.shape
            if not shape or (length is not None and length != shape[0]):
                return None
            length = shape[0]
            form += (text_type(leaf) if dtype.hasobject else None, dtype, shape[1:])
        return None if length is None else Sliceable(form, leaves, length)

    def slices(self, element: Element) -> Block:
        """The slices of any element. Raises `InvalidArgumentError` if it has none."""
        leaves, structure = nest.flatten(element)
        return normalize_dtypes(slices(list(map(self._with_axis, leaves)), structure))

    def _with_axis(self, leaf: Any) -> Any:
        if self._keeps_items and _holds_lists_or_tensors(leaf):
            return object_array([x if type(x) is list else to_element(x) for x in leaf])
        leaf = batchable(leaf)
        is_foreign = framework_of(leaf.__class__) and len(leaf.shape)
        return object_array(list(leaf)) if is_foreign else leaf


def joined(run: Sequence[Sliceable]) -> Block:
    """The slices of consecutive elements that have one form."""
    form, columns, length = run[0]
    if len(run) > 1:
        columns = list(map(np.concatenate, zip(*[x.arrays for x in run], strict=True)))
        length = len(columns[0])
    assert isinstance(form[0], nest.Structure)
    block = Columns(form[0], columns, length)
    return normalize_dtypes(block) if any(x.dtype.hasobject for x in columns) else block


def _holds_lists_or_tensors(leaf: Any) -> bool:
    item: type = type(leaf[0]) if type(leaf) is list and leaf else int
    return item is list or framework_of(item) is not None
