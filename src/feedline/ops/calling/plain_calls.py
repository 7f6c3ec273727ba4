"""Calls a stage's function itself on each element. One on which it raises becomes a `Failure`."""

from collections.abc import Generator, Iterable
from typing import Any

import numpy as np

from feedline.base.errors import Cancelled, Failure
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows, is_plain_data, size_of
from feedline.data.columnar import Known, columnar
from feedline.data.components import spread_type
from feedline.data.elements import (
    Array,
    Element,
    preview,
    to_element,
    to_element_with_long_integers,
)
from feedline.data.origins import NO_ORIGIN, describe_origin
from feedline.data.unconverted import Unconverted
from feedline.engine.context import Context
from feedline.engine.draws import BlockDrawCounter, DrawCounter, current_counter
from feedline.ops.calling.user_function import FunctionNode

KEPT, DROPPED = object(), object()

_LARGE_RESULT = 1 << 13
"""From this many bytes, a copy into a column costs more than the next stage gains from it."""


class _Raised:
    """Holds the place of a call's result, and keeps the results from forming columns."""

    def __init__(self, error: Exception):
        self.error = error


class PlainCalls:
    def __init__(self, node: FunctionNode, context: Context):
        self._node = node
        self._stream = context.draw_keys(node.randomness)
        self._by_position = node.by_position(context)
        self._spreads = spread_type(node.function) is tuple
        self._convert = node.conversion
        self._is_large: bool | None = None
        """Whether the results are large, once there has been one."""
        self.cancelled = False

    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        """Lazily yield each element's outcome, which may be `DROPPED`."""
        function, convert, by_position = self._node.function, self._convert, self._by_position
        spread, counter = spread_type(function), DrawCounter(self._stream)
        enter, leave = current_counter.set, current_counter.reset
        for (element, origin), position in zip(items, positions, strict=False):
            if self.cancelled:
                raise Cancelled
            kind, counter.position, token = type(element), position, enter(counter)
            try:
                if kind is Failure:
                    outcome = element
                elif by_position:
                    outcome = convert(by_position(element, position))
                else:
                    outcome = convert(function(*element) if kind is spread else function(element))
            except Exception as error:
                outcome = self._failure(error, position, origin, element)
            finally:
                leave(token)
            yield element if outcome is KEPT else outcome, origin

    def on_block(self, block: Block, positions: range | Array) -> Block | None:
        """The outcomes for a block, as columns if they are regular. `None` if none is left.

        A self-contained function can't reuse a result, so all its results are converted at once.
        """
        node, conduct = self._node, self._node.analysis.conduct
        if conduct is None or self._by_position or not is_plain_data(block):
            return self._one_by_one(block, positions)
        known: Known = ()
        if not conduct.changes_argument and isinstance(block, Columns):
            elements, known = block.lent_with_sources(conduct.keys)
        elif not conduct.changes_argument:
            elements = block.lent(conduct.keys)
        elif node.replaces_elements:
            elements = _to_change(block, spares_items=conduct.spares_items)
        else:  # A predicate hands on the very element that it has changed.
            return self._one_by_one(block, positions)
        if type(block) is Unconverted and block.has_failed:
            return self._one_by_one(block, positions)

        results = self._results(elements, positions)
        if self._is_large is None:
            only_copies = self._convert in (to_element, to_element_with_long_integers)
            self._is_large = only_copies and size_of(results[0]) >= _LARGE_RESULT
        if self._is_large and block.origins is None and _Raised not in map(type, results):
            return Unconverted(results, positions, self._converted)
        if (found := columnar(results, known)) is not None:
            columns = Columns(found[0], found[1], len(results), block.origins)
            if node.needs_no_conversion(columns):
                return node.outcomes(block, columns)
        return self._outcomes(block, results, positions)

    def _one_by_one(self, block: Block, positions: range | Array) -> Block | None:
        """Each result is copied before the next call, which may reuse it."""
        items = list(self.on_items(block.items(), positions))
        if not self._node.replaces_elements:
            items = [item for item in items if item[0] is not DROPPED]
        return Rows.of(items) if items else None

    def _results(self, elements: Iterable[Any], positions: range | Array) -> list[Any]:
        """The tight loop: each call's own result, or else its exception."""
        function, spreads = self._node.function, self._spreads
        results: list[Any] = []
        token = current_counter.set(BlockDrawCounter(self._stream, positions, results))
        try:
            for element in elements:
                if self.cancelled:
                    raise Cancelled
                try:
                    if spreads and type(element) is tuple:
                        results.append(function(*element))
                    else:
                        results.append(function(element))
                except Exception as error:
                    results.append(_Raised(error))
        finally:
            current_counter.reset(token)
        return results

    def _outcomes(self, block: Block, results: list[Any], positions: range | Array) -> Block | None:
        """The slow way from results to outcomes, for those that are irregular or have failed."""
        outcomes = []
        for index, result in enumerate(results):
            try:
                outcome = result if type(result) is _Raised else self._convert(result)
            except Exception as error:
                outcome = _Raised(error)
            if type(outcome) is _Raised:
                ((element, origin),) = block[index : index + 1].items()
                outcome = self._failure(outcome.error, positions[index], origin, element)
            elif outcome is KEPT:
                (outcome,) = block[index : index + 1].elements()
            outcomes.append(outcome)
        rows = Rows(outcomes, block.origins)
        if not self._node.replaces_elements:
            rows = rows.take(np.flatnonzero([outcome is not DROPPED for outcome in outcomes]))
        return rows if len(rows) else None

    def _converted(self, result: Any, position: int) -> Element:
        try:
            return self._convert(result)
        except Exception as error:
            return Failure(error, f"In {self._node}, on element {position}.")

    def _failure(self, error: Exception, position: int, origin: int, element: Element) -> Failure:
        """The note shows `...` for the leaves that a program does not read, and may be unparsed."""
        evaluator = self._node.analysis.evaluator
        leaves, structure = nest.flatten(element)
        if evaluator is not None and len(leaves) == len(evaluator.program.inputs):
            read = evaluator.program.reads(frozenset())
            element = structure.build(leaf if i in read else ... for i, leaf in enumerate(leaves))
        return Failure(error, note_on(self._node, position, origin, element))


def _to_change(block: Block, *, spares_items: bool) -> Iterable[Any]:
    """A block's elements, for a function that changes them. A new dict may be copy enough."""
    if spares_items and not isinstance(block, Columns):
        elements = list(block.lent(None))
        if {dict}.issuperset(map(type, elements)):
            return list(map(dict.copy, elements))
    return block.elements()


def note_on(node: FunctionNode, position: int, origin: int, element: Element) -> str:
    where = "" if origin == NO_ORIGIN else f" ({describe_origin(origin)})"
    return f"In {node}, on element {position}{where}: {preview(element)}"
