"""Foretells, for `explain`, whether each function will be called or run by its program.

A pass decides that by the blocks that come. So this works out how large they will be, and looks at
a few elements if they lie in memory and nobody could tell that they were read.
"""

import contextlib
import copy
import dataclasses

from feedline.data.block import Rows
from feedline.data.spec import UNKNOWN_SPEC
from feedline.engine.node import Node
from feedline.ops.calling.callers import IRREGULAR, why_calling_is_faster
from feedline.ops.calling.user_function import FunctionNode
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.rewrite.sampling import sample
from feedline.tracing.costs import WHOLE_BLOCK, costs_of, shape_of_block
from feedline.tracing.inspection.findings import Finding

_SAMPLED_ROWS = 32
_MAX_SAMPLED_DEPTH = 32


def with_forecasts(plan: Node, wanted: int = 1) -> Node:
    """A prepared plan whose remarks say what will run. Its consumer asks for `wanted` at a time."""
    if plan.parallel is not None or isinstance(plan, Prefetch):
        wanted = max(wanted, WHOLE_BLOCK.rows)
    if isinstance(plan, FunctionNode) and plan.analysis.finding is None:
        plan = _forecast(plan, WHOLE_BLOCK.rows if _runs_ahead(plan) else wanted)
    return plan.with_inputs(*(with_forecasts(x, _asks_for(plan, wanted)) for x in plan.inputs))


def _runs_ahead(node: Node) -> bool:
    is_closed = isinstance(node, FunctionNode) and node.is_closed
    return node.pure or (is_closed and _runs_ahead(node.inputs[0]))


def _asks_for(node: Node, wanted: int) -> int:
    """How many elements a stage is sure to need, to give `wanted` of its own."""
    if isinstance(node, FunctionNode):
        return wanted if node.takes_blocks or node.parallel is not None else 1
    if node.traits.count == "by_value" and node.traits.reads == "values":
        return 1
    return wanted * max(node.batch_sizes, default=1)


def _forecast(node: FunctionNode, rows: int) -> FunctionNode:
    analysis = copy.copy(node.analysis)
    outcome, shape = analysis.evaluator, WHOLE_BLOCK._replace(is_arrow=_reads_files(node))
    if elements := _first_elements(node.input):
        columns = Rows(elements).as_columns()
        found = IRREGULAR if columns is None else node.analysis.outcome_for(columns)
        if columns is not None and not isinstance(found, Finding):
            outcome, shape = found, shape_of_block(columns)
        elif outcome is None and isinstance(found, Finding):
            analysis.last_finding = found
    if outcome is not None and costs_of(outcome).has_batch_form and node.input.inert:
        rows = WHOLE_BLOCK.rows
    if node.input.cardinality >= 0:
        rows = min(rows, max(node.input.cardinality, _SAMPLED_ROWS))
    if rows == 1:
        analysis.last_choice = "its elements are asked for one at a time"
    elif outcome is not None:
        from_rows = node.input.spec is UNKNOWN_SPEC
        reason = why_calling_is_faster(node, outcome, shape._replace(rows=rows), from_rows)
        analysis.last_choice, analysis.last_finding = reason or "", None
    return dataclasses.replace(node, pass_analysis=analysis)


def _reads_files(plan: Node) -> bool:
    return any(node.reads_files for node in plan.walk())


def _first_elements(plan: Node) -> list[object]:
    """A sample, if it is cheap to take: no file is read for it, and no shuffle buffer filled."""
    if plan.depth > _MAX_SAMPLED_DEPTH:  # Each stage's sample runs all the stages before it.
        return []
    is_cheap = all(node.random_access for node in plan.walk() if not node.inputs)
    if not (plan.inert and is_cheap) or any(
        x.reads_files or x.parallel or x.fixes_epoch for x in plan.walk()
    ):
        return []
    if any(node.traits.by_value or node.traits.rows == "grouped" for node in plan.walk()):
        return []
    plan = plan.transform(lambda x: x.inputs[0] if x.traits.order == "by_position" else x)
    with contextlib.suppress(Exception):  # The pass will raise it.
        return sample(plan, _SAMPLED_ROWS)
    return []
