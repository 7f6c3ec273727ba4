"""`map`."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.base.errors import InvalidArgumentError
from feedline.compiling.fusion import FusingEvaluator
from feedline.data.block import Block, Columns
from feedline.data.elements import Element, to_element, to_element_with_long_integers
from feedline.data.signature import Signature
from feedline.data.spec import Spec, map_specs
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.object_keys import object_keys
from feedline.engine.parallel import Parallel
from feedline.engine.traits import MAP
from feedline.ops.calling.callers import Caller, FusedCaller
from feedline.ops.calling.function_cursor import FunctionCursor
from feedline.ops.calling.parallel_map import (
    DeliveredRanges,
    ParallelMapCursor,
    Runner,
    in_parallel,
)
from feedline.ops.calling.user_function import FunctionNode
from feedline.ops.elementwise.filter import Filter
from feedline.tracing.analysis import Analysis, covers
from feedline.tracing.primitives.row_wise import is_row_by_row


class Map(FunctionNode):
    kind = "map"
    traits = MAP
    replaces_elements = True
    takes_workers = True
    extra_arguments: ClassVar[int] = 0
    """How many arguments the function gets after the element's own."""

    declared: Signature | None = None
    vectorize: bool | None = None

    @property
    def untraced_because(self) -> str | None:
        return "vectorize=False" if self.vectorize is False else None

    @property
    def insists_on_program(self) -> bool:
        return bool(self.vectorize)

    def new_analysis(self) -> Analysis:
        analysis = Analysis(
            self.function,
            self.input.spec,
            signature=self.declared,
            in_blocks=self.input.pure,
            forbidden_by=self.untraced_because,
            extra_arguments=self.extra_arguments,
        )
        self._require_vectorised(analysis)
        return analysis

    def per_element(self, reason: str) -> Self:
        node = super().per_element(reason)
        self._require_vectorised(node.analysis)
        return node

    def _require_vectorised(self, analysis: Analysis) -> None:
        if self.vectorize and analysis.evaluator is None:
            unknown = "its input's spec is not known, so declare an output_signature upstream"
            reason = unknown if analysis.finding is None else analysis.finding.reason
            raise InvalidArgumentError(f"{self} has vectorize=True, but {reason}.")

    @property
    def conversion(self) -> Callable[[Any], Element]:
        if self.declared is not None:
            return self.declared.conform
        if self.analysis.retypes:
            return Signature(self.spec).promote
        return to_element_with_long_integers if object_keys(self.input) else to_element

    def outcomes(self, block: Block, results: Block) -> Block:
        return results

    def needs_no_conversion(self, results: Columns) -> bool:
        if self.declared is None and not self.analysis.retypes:
            return True
        return covers(self.spec, results.element_spec)

    @cached_property
    def spec(self) -> Spec:
        return self.analysis.spec if self.declared is None else self.declared.spec

    @property
    def row_bytes(self) -> int:
        evaluator = self.analysis.evaluator
        return max(super().row_bytes, 0 if evaluator is None else evaluator.row_bytes)

    @property
    def random_access(self) -> bool:
        return self.input.random_access

    def gatherer(self, context: Context) -> Gatherer:
        gather, run = self.stages[0].input.gatherer(context), self.runner(context)
        return lambda indices: run(gather(indices), indices)

    def runner(self, context: Context) -> Runner:
        if self.parallel is None or self.pure:
            return self.caller(context)
        return in_parallel(self._block_runner(context), context, self.parallel)

    @cached_property
    def is_row_by_row(self) -> bool:
        if self.analysis.evaluator is None or self.declared is not None:
            return False
        # Traced with an unknown batch size, so that the program shows any use of that size.
        batches = map_specs(lambda leaf: leaf.with_first_size(None), self.input.spec)
        evaluator = Analysis(self.function, batches, in_blocks=False).evaluator
        return evaluator is not None and is_row_by_row(evaluator.program)

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        evaluator = self.analysis.evaluator
        read = None if evaluator is None else evaluator.program.reads(leaves)
        return self.with_inputs(self.input.with_projection(read))

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        source, last = self.stages[0].input, self._map_number
        done, state = DeliveredRanges.of(
            position, state, range(last + 1 - len(self.stages), last + 1)
        )
        if done.spans or (self.parallel is not None and not self.pure):
            run, parallel = self._block_runner(context), self.parallel or Parallel(1)
            cursor = source.open(context, done.below, state)
            traced = self.analysis.evaluator is not None
            return ParallelMapCursor(
                cursor, run, context, parallel, done, last, may_omit_calls=traced
            )
        caller = self.caller(context)
        if isinstance(caller.evaluator, FusingEvaluator) and caller.evaluator.is_one_loop:
            origin = source.input if isinstance(source, Filter) else source
            if origin.random_access and not origin.inputs:
                # No intermediate array has to fit the CPU cache, so larger blocks save overhead.
                context = caller.context = context.with_larger_blocks()
        return _MapCursor(self, caller, source.open(context, position, state))

    def caller(self, context: Context) -> Caller:
        return FusedCaller(self.stages, context) if self.stages[1:] else Caller(self, context)

    def _block_runner(self, context: Context) -> Runner:
        if not self.is_remote:
            return self.caller(context)
        # Pickling and processes are slow to import.
        from feedline.ops.calling.remote import RemoteCaller

        return RemoteCaller(self, context)

    @cached_property
    def _map_number(self) -> int:
        """How many maps the plan has, up to and including this map."""
        return sum(isinstance(node, Map) for node in self.walk())

    @property
    def stages(self) -> list[Map]:
        """The earlier maps that are fused into this map, followed by this map."""
        source = self.input
        return [*source.stages, self] if isinstance(source, Map) and source.fused else [self]


class _MapCursor(FunctionCursor):
    def __init__(self, node: Map, caller: Caller, source: Cursor):
        super().__init__(node, caller, source, source.position)
        self._may_omit_calls = node.analysis.evaluator is not None

    def _skip(self, count: int) -> int:
        if self._may_omit_calls and self._input.position == self.position:
            return self._input.skip(count)
        return super()._skip(count)
