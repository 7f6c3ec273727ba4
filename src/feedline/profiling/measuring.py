"""Runs a pass with a meter on each stage. The plan that is measured is the one that would run."""

import contextlib
import copy
import functools
import itertools
import time
from collections.abc import Callable, Iterator
from typing import Any

from feedline.data.block import Item
from feedline.data.spec import INFINITE_CARDINALITY
from feedline.engine.cursor import Cursor
from feedline.engine.node import Node
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.plan import Plan
from feedline.iteration.run import Run
from feedline.leaks.order_checks import Check
from feedline.profiling.report import Profile
from feedline.profiling.stages import Stage
from feedline.ranks.deferred import Deferred
from feedline.rewrite.repeated_work import repeated_stages
from feedline.runtime.statistics import Meter

_ENDLESS_SECONDS = 5


def profile(node: Node, steps: int | None) -> Profile:
    plan, meters = Plan(node), dict[Node, Meter]()
    plan.rewritten = plan.rewritten.transform(functools.partial(_metered, meters))
    is_timed = steps is None and node.cardinality == INFINITE_CARDINALITY
    start, processor, first, count = time.perf_counter(), time.process_time(), 0.0, 0
    with DatasetIterator(None).follow(Run.start(plan, epoch=0)) as elements:
        for _ in itertools.islice(elements, steps):
            first, count = first or time.perf_counter() - start, count + 1
            if is_timed and time.perf_counter() - start > _ENDLESS_SECONDS:
                break
        seconds, processor = time.perf_counter() - start, time.process_time() - processor
        cores = elements.run.context.max_threads
    last, repeated = _stage_of(plan.rewritten, meters), repeated_stages(plan.written)
    return Profile(last, count, seconds, first, cores, processor, repeated)


def _stage_of(node: Node, meters: dict[Node, Meter]) -> Stage:
    if isinstance(node, Check):
        return _stage_of(node.input, meters)
    meter, inputs = meters[node], tuple(_stage_of(x, meters) for x in node.inputs)
    fill = meter.fill / meter.fill_samples if meter.fill_samples else None
    elements = max(meter.elements.values(), default=0)
    return Stage(node, inputs, meter.busy, meter.processor, elements, meter.threads, fill)


def _metered(meters: dict[Node, Meter], original: Node) -> Node:
    """A timed copy of a node. Not a wrapper, since stages look at their neighbours' classes."""
    meters[node := copy.copy(original)] = meter = Meter()
    opening, gathering = node.open, node.gatherer

    def counted(method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        block = meter.timed(function, *arguments)
        with meter.lock:
            meter.elements[method] += len(block or ())
        return block

    def items(cursor: Cursor) -> Iterator[Item]:
        source = type(cursor).items(cursor)
        with contextlib.suppress(StopIteration):
            while True:
                item = meter.timed(next, source)
                meter.elements["items"] += 1
                yield item

    def open(*arguments: Any) -> Cursor:
        cursor = meter.timed(opening, *arguments)
        if "_produce" not in vars(cursor):  # A no-op stage returns its input's cursor.
            vars(cursor).update(
                _produce=functools.partial(counted, "blocks", cursor._produce),
                _skip=functools.partial(meter.timed, cursor._skip),
                **({} if cursor.pure else {"items": functools.partial(items, cursor)}),
            )
        return cursor

    def gatherer(context: Any) -> Any:
        return functools.partial(counted, "gathered", gathering(context))

    vars(node).update(open=open, gatherer=gatherer)
    if isinstance(node, Deferred):
        runner = node.runner
        vars(node)["runner"] = lambda context: functools.partial(counted, "run", runner(context))
    return node
