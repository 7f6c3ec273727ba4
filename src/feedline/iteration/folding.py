"""Runs `reduce`, fusing a `scan` and a `take_while` just before it into one compiled loop."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from feedline.base.errors import Failure
from feedline.compiling.stepping import Step, is_number
from feedline.data import nest
from feedline.data.block import Item
from feedline.data.components import call
from feedline.data.elements import preview
from feedline.data.spec import component, spec_of
from feedline.engine.node import Node
from feedline.iteration.forwarding import FastForward, LoopBody
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.loop_sources import IteratorSource
from feedline.iteration.plan import Plan
from feedline.iteration.run import Run
from feedline.ops.calling.callers import Caller
from feedline.ops.elementwise.scan import Scan, Scanner
from feedline.ops.elementwise.take_while import END, TakeWhile
from feedline.tracing.composition import inlined
from feedline.tracing.ir.builder import refuse
from feedline.tracing.primitives.branches import Raises
from feedline.tracing.sandbox import Sandbox
from feedline.tracing.tracers.base import kind_of, require, resolved


def reduced(node: Node, state: Any, function: Callable[[Any, Any], Any], name: str | None) -> Any:
    plan = Plan(node, keeps_lists=True)
    limit = plan.rewritten if isinstance(plan.rewritten, TakeWhile) else None
    scan = plan.rewritten if limit is None else limit.input
    may_compile = all(map(is_number, nest.flatten(state)[0])) and not Sandbox(function).finding
    if may_compile and isinstance(scan, Scan) and scan.pure and not scan.draws:
        plan.rewritten = scan.input
        iterator = DatasetIterator(None).follow(Run.start(plan))
        source: IteratorSource = _FusedScan(iterator, scan, limit)
    else:
        source = IteratorSource(iterator := DatasetIterator(None).follow(Run.start(plan)))

    holder = [state]
    work: Any = getattr(function, "__code__", type(function))
    loop = FastForward(source, lambda: _Folding(function, holder, source), work)
    with iterator:
        for turn, element in enumerate(loop.elements() if may_compile else iterator):
            try:
                holder[0] = function(holder[0], element)
            except Exception as error:
                label, position = "" if name is None else f' "{name}"', max(turn, loop.done - 1)
                error.add_note(f"In reduce{label}, on element {position}: {preview(element)}")
                raise
    return holder[0]


class _FusedScan(IteratorSource):
    """Gives Python the scan's results, but gives a compiled loop blocks of the scan's input."""

    def __init__(self, iterator: DatasetIterator, scan: Scan, limit: TakeWhile | None):
        super().__init__(iterator)
        self.scan, self.limit = scan, limit
        self.scanner = Scanner(scan, iterator.run.context, scan.initial)
        self._caller = limit and Caller(limit, iterator.run.context)

    def elements(self, done: int) -> Iterator[Any]:
        items = self.scanner.on_items(self._items(), itertools.count(done))
        if self._caller:
            items = self._caller.on_items(items, itertools.count(done))
        for element, _ in items:
            if type(element) is Failure:
                raise element.deliver()
            if element is END:
                return
            yield element

    def _items(self) -> Iterator[Item]:
        run = self._iterator.run
        for item in run.items:
            run.position += 1
            yield item


class _Folding(LoopBody):
    def __init__(
        self, function: Callable[[Any, Any], Any], holder: list[Any], source: IteratorSource
    ):
        self._function, self._holder = function, holder
        self._chain = source if isinstance(source, _FusedScan) else None
        self._structure = nest.structure_of(self._states())

    def read(self) -> list[Any] | None:
        leaves, structure = nest.flatten(self._states())
        return leaves if structure == self._structure and all(map(is_number, leaves)) else None

    def write(self, leaves: list[Any]) -> None:
        carried, self._holder[0] = self._structure.build(leaves)
        if self._chain is not None:
            self._chain.scanner.carried = carried

    def step(self, sandboxed: Callable[[Any], Any]) -> Step:
        function, chain = sandboxed(self._function), self._chain
        predicate: Any = chain and chain.limit and sandboxed(chain.limit.function)

        def step(element: Any, leaves: list[Any]) -> list[Any]:
            carried, state = self._structure.build(leaves)
            if chain is not None:
                evaluator = chain.scan.analysis.evaluator
                spec = spec_of(chain.scanner.carried)
                if evaluator is None or spec != component(evaluator.program.input_spec, 0):
                    raise Raises
                carried, element = inlined(evaluator.program, (carried, element))
            if predicate is not None:
                kind = kind_of(answer := resolved(call(predicate, element)))
                require(not kind.rank and kind.kind == "b" and answer)
            leaves, structure = nest.flatten((carried, function(state, element)))
            return leaves if structure == self._structure else refuse("its state changes structure")

        return step

    def _states(self) -> tuple[Any, Any]:
        return (() if self._chain is None else self._chain.scanner.carried), self._holder[0]
