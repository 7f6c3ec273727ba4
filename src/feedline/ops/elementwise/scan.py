"""`scan`."""

import itertools
from collections.abc import Callable, Generator, Iterable
from typing import Any

import numpy as np

from feedline.base.errors import Failure, InvalidTypeError
from feedline.base.warmup import count_and_check
from feedline.compiling.recurrence import Backoff, Recurrence, may_compile_loops
from feedline.data import nest
from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.delivery import may_hold_lists
from feedline.data.elements import Element, preview, to_element
from feedline.data.json_values import from_json, to_json
from feedline.data.signature import Signature
from feedline.data.spec import UNKNOWN_SPEC, Spec, spec_of
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State, fields_of
from feedline.engine.draws import DrawCounter, DrawPositions, current_counter
from feedline.engine.replay import Replaying
from feedline.engine.traits import Traits
from feedline.ops.calling.user_function import AnalysedNode
from feedline.tracing.analysis import Analysis
from feedline.tracing.ir.program import Region, UntraceableError
from feedline.tracing.primitives.evaluator import as_lists

_MAX_WIDENINGS = 3
_LANDMARK_EVERY = 16
_MAX_PIECE = 1024
_STEPS_PER_CALL = 4096


class _ScanAnalysis(Analysis):
    """Traces the function until its state's types stop changing, as when `0` becomes a float."""

    def __init__(self, function: Callable[[Any, Any], Any], initial: Element, element: Spec):
        self.promotions: list[tuple[Spec, Signature]] = []
        """Pairs of a spec of the state, and the signature that the result is promoted to for it."""
        self.recurrence: Recurrence | None = None
        self.obstacle = ""
        state, results = spec_of(initial), []
        for _ in range(_MAX_WIDENINGS):
            spec = UNKNOWN_SPEC if element is UNKNOWN_SPEC else (state, element)
            super().__init__(function, spec, in_blocks=False)
            if self.evaluator is None or type(self.spec) is not tuple or len(self.spec) != 2:
                break
            if self.retypes:
                self.promotions.append((state, Signature(self.spec)))
            results.append(self.spec[1])
            if _are_same(self.spec[0], state):
                are_alike = all(_are_same(result, results[0]) for result in results)
                self.spec = results[0] if are_alike else UNKNOWN_SPEC
                self._compile(len(nest.flatten(state)[0]))
                return
            state = self.spec[0]
        self.spec, self.promotions = UNKNOWN_SPEC, []
        if self.finding is None:
            is_known = element is not UNKNOWN_SPEC
            self.forbid("its state keeps changing type" if is_known else "its input is not known")

    def _compile(self, count: int) -> None:
        assert self.evaluator is not None
        program = self.evaluator.program
        states: Any = program.inputs[:count]
        region = Region(program.steps, program.outputs[count:] + program.outputs[:count])
        try:
            if None in states or may_hold_lists(program.spec[0]):  # type: ignore[index]
                raise UntraceableError("its state is not just numbers")
            self.recurrence = Recurrence(region, program.inputs[count:], states)
        except UntraceableError as error:
            self.obstacle = str(error)

    def __str__(self) -> str:
        if self.evaluator is None:
            return super().__str__()
        return f"per element: {self.obstacle}" if self.obstacle else "compiled once it is long"


def _are_same(first: Spec, second: Spec) -> bool:
    return nest.flatten(first) == nest.flatten(second)  # Unlike `==`, this sees a dict's order.


class Scan(AnalysedNode):
    kind = "scan"
    traits = Traits(
        reads="values", order="kept", count="same", rows="mapped", copies=False, whole_stream=True
    )

    initial: Element

    def analyse(self) -> Analysis:
        return _ScanAnalysis(self.function, self.initial, self.input.spec)

    @property
    def spec(self) -> Spec:
        return self.analysis.spec

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        state = fields_of(state) or {"start": 0, "input": None}
        carried = from_json(state["carried"], self.initial) if state["start"] else self.initial
        source = self.input.open(context, state["start"], state["input"])
        cursor = _BlockScanCursor if self.pure else _ElementScanCursor
        return cursor(self, Scanner(self, context, carried), source).advance_to(position)


class Scanner:
    """Runs the function and carries its state. A call that fails keeps its in-place changes."""

    def __init__(self, node: Scan, context: Context, carried: Element):
        assert isinstance(node.analysis, _ScanAnalysis)
        self._node, self._analysis = node, node.analysis
        self._stream = context.draw_keys(node.randomness)
        self._compiles = context.options.optimize is not False
        self.carried = to_element(carried)  # A copy, since the function may change it in place.

    def on_items(self, items: Iterable[Item], positions: Iterable[int]) -> Generator[Item]:
        function = self._node.function
        counter = DrawCounter(self._stream)
        promotes = bool(self._analysis.promotions)
        for (element, origin), position in zip(items, positions, strict=False):
            outcome = element
            if type(element) is not Failure:
                counter.position, token = position, current_counter.set(counter)
                try:
                    convert = self._conversion() if promotes else to_element
                    self.carried, outcome = convert(_pair(function(self.carried, element)))
                except Exception as error:
                    note = f"In {self._node}, on element {position}: {preview(element)}"
                    outcome = Failure(error, note)
                finally:
                    current_counter.reset(token)
            yield outcome, origin

    def is_compiled(self, calls: int) -> bool:
        """Count `calls` towards the warm-up, and return whether to try `on_block` now."""
        work = getattr(self._node.function, "__code__", Scan)
        if not self._compiles or (loop := self._analysis.recurrence) is None:
            return False
        is_long = may_compile_loops() and count_and_check(work, _STEPS_PER_CALL * calls)
        return is_long and not loop.is_compiling

    @property
    def max_rows(self) -> int:
        return self._analysis.recurrence.max_rows if self._analysis.recurrence else 0

    def on_block(self, block: Block, position: int) -> Block | None:
        """The results for as many leading rows as the compiled loop can take, or `None`."""
        recurrence, evaluator = self._analysis.recurrence, self._analysis.evaluator
        assert recurrence is not None
        assert evaluator is not None
        columns, (leaves, structure) = block.as_columns(), nest.flatten(self.carried)
        covers = self._analysis.covers
        if columns is None or not covers((spec_of(self.carried), columns.element_spec)):
            return None
        places = DrawPositions(self._stream, range(position, position + len(block)))
        reached, states, results = recurrence.run(columns, list(map(np.asarray, leaves)), places)
        if not reached:
            return None
        results = [None if source is None else source[:reached] for source in results]
        try:
            results = list(
                map(as_lists, results, nest.flatten(evaluator.program.spec)[0][len(leaves) :])
            )
        except OverflowError:
            return None
        self.carried = structure.build(state[()] for state in states)
        origins = None if block.origins is None else block.origins[:reached]
        return Columns(evaluator.program.structure.children[1], results, reached, origins)

    def _conversion(self) -> Callable[[Any], Any]:
        spec = spec_of(self.carried)
        return next((x.promote for own, x in self._analysis.promotions if own == spec), to_element)


class _ScanCursor(Replaying[Element], Cursor):
    """A landmark is a copy of the carried state."""

    def _start(self, node: Scan, scanner: Scanner, source: Cursor) -> None:
        self._node, self._scanner, self._input = node, scanner, source
        self._start_marking(source.position, to_element(scanner.carried))

    def _state_from(self, start: int, carried: Element, position: int) -> State:
        what = f"the state of {self._node}"
        stored = to_json(carried, self._node.initial, what) if start else None
        return {"start": start, "carried": stored, "input": self._input.state(start)}


class _ElementScanCursor(_ScanCursor, ElementCursor):
    def __init__(self, node: Scan, scanner: Scanner, source: Cursor):
        super().__init__(source, position=source.position)
        self._start(node, scanner, source)

    def _generate(self) -> Generator[Item]:
        items = self._scanner.on_items(self._input.items(), itertools.count(self.position))
        for position, item in enumerate(items, self.position + 1):
            if position % _LANDMARK_EVERY == 0:
                self.mark(position, to_element(self._scanner.carried))
            yield item
            self._check_cancelled()


class _BlockScanCursor(_ScanCursor):
    def __init__(self, node: Scan, scanner: Scanner, source: Cursor):
        super().__init__(source, position=source.position, pure=True)
        self._start(node, scanner, source)
        self._pace = Backoff(_LANDMARK_EVERY * 4)
        self._unscanned: Block | None = None
        """The rest of the last block that was read."""
        self._pause = 0
        """How many elements Python runs before the compiled loop is tried again."""

    def _produce(self, wanted: int) -> Block | None:
        if (block := self._unscanned or self._input.read_ready(wanted)) is None:
            return None
        self.mark(start := self.position, to_element(self._scanner.carried))
        # Pieces grow as the pass goes on, since many consumers take only a few.
        count = min(len(block), _MAX_PIECE, max(wanted, start, _LANDMARK_EVERY))
        results = None
        if self._pause <= 0 and self._scanner.is_compiled(count):
            span = block[: min(self._pace.span, self._scanner.max_rows)]
            results = self._scanner.on_block(span, start)
            if results is not None and len(results) == len(span):
                self._pace.went_on(len(span))
            else:
                self._pause = 1 + self._pace.stopped(len(results or ()))
        if results is None:
            count = min(count, self._pause) if self._pause > 0 else count
            items = self._scanner.on_items(block[:count].items(), itertools.count(start))
            results = Rows.of(list(items))
            self._pause -= count
        self._unscanned = block[len(results) :] if len(results) < len(block) else None
        return results


def _pair(result: Any) -> tuple[Any, ...]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        raise InvalidTypeError(
            f"Expected the function to return (state, element), but got {preview(result)}."
        )
    return tuple(result)
