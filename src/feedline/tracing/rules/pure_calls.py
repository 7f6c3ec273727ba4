"""What a trace uses in place of a function that is marked with `fl.pure`."""

import contextlib
import contextvars
import copy
import functools
import pickle
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from feedline.data import nest
from feedline.data.column import Column
from feedline.data.components import name_of
from feedline.tracing.inspection.attributes import is_constant
from feedline.tracing.ir.builder import current, identity, refuse
from feedline.tracing.primitives.opaque_calls import BATCHED_CALL, PURE_CALL, OtherTypeError
from feedline.tracing.rules.library_objects import Watched
from feedline.tracing.rules.result_types import (
    UNKNOWN_RESULT,
    DeclaredResult,
    ResultType,
    learnt_type,
)
from feedline.tracing.tracers.base import wrap
from feedline.tracing.tracers.opaque import Arguments, Opaque, emit_call, is_plain_nest, value_of

_ROW_BYTES = 1 << 13
"""A nominal size for each row, which cuts blocks to a few hundred rows, as a call may be slow."""


class PureFunction(Watched):
    """A call of this stand-in adds one step to the trace, however complex the function is."""

    def __init__(self, marked: Any, function: Any, batched: Any, declared: DeclaredResult | None):
        super().__init__(marked)
        self._function, self._batched, self._declared = function, batched, declared
        self._learnt: dict[Hashable, tuple[Arguments, ResultType]] = {}

    def __eq__(self, other: object) -> bool:
        return bool(self._original == getattr(other, "_original", other))

    def __hash__(self) -> int:
        return hash(self._original)

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        arguments, tracers = Arguments.of(positional, keywords)
        if not tracers:
            return self._of_constants(arguments)
        operands = list(map(value_of, tracers))
        declared = self._declared
        result = self._learn(arguments, operands) if declared is None else declared.type
        values = emit_call(
            PURE_CALL if self._batched is None else BATCHED_CALL,
            _Calls(self._function, self._batched, declared, arguments, result),
            operands,
            result.kinds,
            row_bytes=_ROW_BYTES,
            varies=declared is None or result is UNKNOWN_RESULT,
            is_guessed=declared is None and result is not UNKNOWN_RESULT,
        )
        if result is UNKNOWN_RESULT:
            origin = f"what {name_of(self._original)} returns, which output_signature would give"
            _freeze(tracers)
            return Opaque(values[0], origin)
        results = list(map(wrap, values))
        current().permutes |= any(kind.rank > 1 for kind in result.kinds)
        # A result may be an argument, another result, or a view of one. A change would reach both.
        changeable = [x for x in (*tracers, *results) if x._can_change]
        may_alias = len(changeable) > 1 or arguments.has_mutable_constants
        if may_alias and any(x._can_change for x in results):
            _freeze(changeable)
        return result.structure.build(results)

    def _learn(self, arguments: Arguments, operands: list[Any]) -> ResultType:
        kinds = [operand.type for operand in operands]
        if (key := identity((arguments, repr(kinds)))) not in self._learnt:
            call = functools.partial(arguments.call_each, self._function)
            # The arguments are kept, since the key may hold the address of a constant among them.
            self._learnt[key] = arguments, learnt_type(call, kinds)
        return self._learnt[key][1]

    def _of_constants(self, arguments: Arguments) -> Any:
        def call() -> Any:  # Outside the trace that is in progress.
            return contextvars.Context().run(arguments.call_plainly, self._original)

        leaves, structure = nest.flatten(result := call())
        if not (is_plain_nest(structure) and all(map(_is_data, leaves))):
            refuse(f"it uses an object that {name_of(self._original)} returns")
        self._read(lambda: pickle.dumps(nest.flatten(call())[0]))
        return copy.deepcopy(result)  # The function may keep what it returned.


def _is_data(leaf: Any) -> bool:
    if type(leaf) is list:
        return all(map(_is_data, leaf))
    return is_constant(leaf) or (type(leaf) is np.ndarray and not leaf.dtype.hasobject)


def _freeze(tracers: list[Any]) -> None:
    for tracer in tracers:
        if tracer._can_change:
            tracer._root._frozen = True


@dataclass(frozen=True)
class _Calls:
    """Gives the columns of a pure function's results for a block."""

    function: Any
    batched: Any
    declared: DeclaredResult | None
    arguments: Arguments
    result: ResultType

    def __call__(self, *slots: list[Any]) -> list[Column]:
        if self.batched is None:
            results = list(self.arguments.call_each(self.function, slots))
        elif len(results := list(self.arguments.call_once(self.batched, slots))) != len(slots[0]):
            raise OtherTypeError
        if self.declared is None:
            return self.result.columns(results)
        if self.result is not UNKNOWN_RESULT:
            with contextlib.suppress(OtherTypeError):  # Most results need no conversion.
                return self.result.columns(results)
        return self.result.columns(list(map(self.declared.conform, results)))
