"""Writes the source of one loop that takes each row through all of a region's steps."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from feedline.compiling.formulas import UNLIKE_ZEROS, converted, formula_of, overflow_of
from feedline.compiling.support import FOLDS
from feedline.compiling.terms import Index, Term, place_of
from feedline.tracing.ir.program import Region, Type, Value, type_of, values_among
from feedline.tracing.primitives.arranging import CONCATENATE, REARRANGE, RESHAPE, STACK, order_of
from feedline.tracing.primitives.assigning import ASSIGN
from feedline.tracing.primitives.branches import BLANK, BRANCH, PICK, REQUIRE
from feedline.tracing.primitives.elementwise import CONSTANT, RETYPE
from feedline.tracing.primitives.indexing import SLICE, TAKE
from feedline.tracing.primitives.reductions import REDUCE, SUM

_ALL = slice(None)
_SHORT_SUM = 128
"""NumPy adds up to this many numbers without halving them."""
_VECTOR = 8
_LONGEST_FORMULA = 600


class Lowering:
    """`source` defines `run(rows, start, stop, *inputs, *states, *results, *scratch, *constants)`.

    Arrays are flat. `run` returns `stop`, or the first row that needs the fallback, in which case
    the states are invalid. The region's last outputs are the next `states`. `skipped` steps are not
    run. A `gathered` input is read at `rows`, unless that is `None`. With `checks_overflow`, a row
    also falls back if an integer scalar would report an overflow.
    """

    def __init__(
        self,
        region: Region,
        inputs: Sequence[Value],
        states: Sequence[Value] = (),
        gathered: Collection[Value] = (),
        skipped: Collection[Value] = (),
        checks_overflow: bool = False,
    ):
        self._arguments = region, inputs, states, gathered, skipped
        self._checks_overflow = checks_overflow
        self.scratch: list[Term] = []
        self.constants: list[Any] = []
        """Constants are passed as arguments, so that new values need no new compilation."""
        self._lines: list[str] = []
        self._depth = 1
        self._names = itertools.count()
        self._terms: dict[Any, Any] = dict.fromkeys(skipped)
        self._live: set[Value] = set()
        """The values that are read after the step at hand."""
        self._uses: Counter[Any] = Counter(_reads(region))
        pairs = ((x, step) for step in region.walk() for x in values_among(step.operands))
        self._broadcast = {x for x, step in pairs if x.type.size < step.type.size}

        for n, state in enumerate(states):
            self._terms[state] = self._kept(Term.stored(f"state{n}", *state.type[:2]))
        with self._block("for i in range(start, stop):"):
            self._write("row = i if rows is None else rows[np.uint64(i)]")
            for n, value in enumerate(inputs):
                start = f"{'row' if value in gathered else 'i'} * {value.type.size}"
                self._terms[value] = self._kept(Term.stored(f"input{n}", *value.type[:2], start))
            outputs = self._region(region, set())
            results = outputs[: len(outputs) - len(states)]
            for n, term in enumerate(results):
                target = Term.stored(f"result{n}", term.shape, term.dtype, f"i * {term.size}")
                self._copy(term, target)
            self._carry([self._terms[state] for state in states], outputs[len(results) :])
        for n, state in enumerate(states):
            if not state.type.rank:
                self._write(f"state{n}[0] = {self._terms[state].at(())}")
        self._write("return stop")

        self.results: list[Term] = results
        groups = {"input": inputs, "state": states, "result": results}
        groups |= {"scratch": self.scratch, "constant": self.constants}
        names = [f"{name}{n}" for name, group in groups.items() for n in range(len(group))]
        self.source = "\n".join([f"def run(rows, start, stop, {', '.join(names)}):", *self._lines])

    def checking_overflow(self) -> Lowering:
        """The same loop with `checks_overflow`. It takes the same arguments."""
        return Lowering(*self._arguments, checks_overflow=True)

    def _region(self, region: Region, later: set[Value]) -> list[Any]:
        """Write a region's steps, and return its outputs. `later` has the values read after it."""
        lives = [later | set(values_among(region.outputs))]
        for step in region.steps[:0:-1]:
            lives.append(lives[-1] | set(values_among(step.operands)))
        for step, live in zip(region.steps, lives[::-1], strict=False):
            self._live = live
            if step not in self._terms:
                rule: Any = _RULES.get(step.primitive, Lowering._formula)
                made = rule(self, step, *step.operands, **dict(step.parameters))
                self._terms[step] = self._kept(made, step) if isinstance(made, Term) else made
        return [None if x is BLANK else self._term(x) for x in region.outputs]

    def _carry(self, states: Sequence[Term], news: Sequence[Term | None]) -> None:
        pairs = [(a, b) for a, b in zip(states, news, strict=True) if b is not None]
        self._copy_all([b for a, b in pairs if a.shape], [a for a, _ in pairs if a.shape])
        if scalars := [(a.at(()), b.as_type(a.dtype).at(())) for a, b in pairs if not a.shape]:
            self._write(" = ".join(", ".join(side) for side in zip(*scalars, strict=True)))

    def _formula(self, step: Value, *operands: Any, **_: Any) -> Term:
        formula = formula_of(step)
        assert formula is not None
        given, (shape, dtype) = list(map(self._term, operands)), step.type[:2]
        overflow = overflow_of(step) if self._checks_overflow else None
        for refusal in filter(None, [*formula.refusals, overflow]):
            self._leave_if(refusal, given, shape)
        terms = list(map(Term.as_type, given, formula.dtypes))
        result = Term.of(converted(f"({formula.result})", dtype), terms, shape, dtype)
        if formula.must_be_finite:
            result = self._kept(result)
            self._leave_if("not np.isfinite({0})", [result], ())
        return result

    def _require(self, step: Value, condition: Value, *, expected: bool, **_: Any) -> Term:
        term = self._term(condition)
        self._leave_if("not {0}" if expected else "{0}", [term], ())
        return term

    def _branch(
        self, step: Value, condition: Value, *_: Value, yes: Any, no: Any, types: Any
    ) -> Any:
        lines, terms, live, sides = self._lines, self._terms, self._live, []
        self._depth += 1
        for region in (yes, no):
            self._lines, self._terms = [], terms.copy()
            sides.append((self._lines, self._region(region, live)))
        self._terms, self._live = terms, live
        pairs = list(zip(sides[0][1], sides[1][1], strict=True))
        results = self._result_slots(types, pairs)
        for own, outputs in sides:
            self._lines = own
            zeros = (Term.scalar(converted("0", kind.dtype), kind.dtype) for kind in types)
            self._copy_all([new or zero for new, zero in zip(outputs, zeros, strict=True)], results)
        self._depth -= 1
        self._lines = lines
        headers = [f"if {terms[condition].at(())}:", "else:"]
        for header, (own, _outputs) in zip(headers, sides, strict=True):
            with self._block(header):
                self._lines += own
                self._write("pass")
        return results

    def _result_slots(self, types: Sequence[Type], pairs: Sequence[tuple[Any, Any]]) -> list[Term]:
        """Choose storage for a branch's results, reusing a buffer of either side if it is free."""
        slots: list[Any] = [
            a if a and b and a.shape and a.buffer and a.buffer == b.buffer else None
            for a, b in pairs
        ]
        for index, (kind, pair) in enumerate(zip(types, pairs, strict=True)):
            taken = frozenset().union(*(slot.reads for slot in slots if slot))
            free = (x for x in pair if x and x.shape and self._is_free(x) and not x.reads & taken)
            # A state comes first, since it would have to be copied back.
            best = max(free, key=lambda x: x.buffer[0].startswith("state"), default=None)
            slots[index] = slots[index] or best or self._allocate(*kind[:2])
        return slots

    def _is_free(self, term: Term) -> bool:
        """Whether a term lies in a writable buffer that no later step reads."""
        others = (self._terms.get(value) for value in self._live)
        terms = (x for other in others for x in (other if isinstance(other, list) else [other]))
        is_ours = term.buffer is not None and term.buffer[0].startswith(("state", "scratch"))
        return is_ours and not any(x and x.reads & term.reads for x in terms)

    def _reshape(self, step: Value, operand: Value, **_: Any) -> Term:
        return self._flat(self._term(operand)).reshaped(step.type.shape)

    def _rearrange(self, step: Value, operand: Value, *, function: Any, settings: Any) -> Term:
        source = self._flat(self._term(operand))
        order = self._term(order_of(function, source.shape, settings))
        return source.reshaped((source.size,)).moved(order.shape, lambda i: [order.at(i)])

    def _take(self, step: Value, operand: Any, indices: Any, *, axis: int) -> Term:
        source = self._term(operand)
        picks = self._in_range(self._term(indices), source.shape[axis])
        stop = axis + len(picks.shape)
        shape = step.type.shape
        taken = source.moved(shape, lambda i: [*i[:axis], picks.at(i[axis:stop]), *i[stop:]])
        return self._stored(taken) if picks.shape else taken

    def _assign(
        self, step: Value, target: Value, new: Any, *picks: Value, key: Any, axes: Any
    ) -> Term:
        whole, values = self._term(target), self._term(new)
        values = self._stored(values) if values.reads & whole.reads else values
        whole = whole if self._is_free(whole) else self._stored(whole)
        part = whole.sliced(key)
        places: list[Any] = [_ALL] * len(part.shape)
        for axis, pick in zip(axes, picks, strict=True):
            places[axis] = self._in_range(self._term(pick), part.shape[axis]).at(())
        self._copy(values, part.sliced(places))
        return whole

    def _join(self, step: Value, *operands: Any, axis: int) -> Term:
        joined, axis, start = self._allocate(*step.type[:2]), axis % step.type.rank, 0
        for term in map(self._term, operands):
            stop = start + (1 if step.primitive is STACK else term.shape[axis])
            key: list[Any] = [_ALL] * step.type.rank
            key[axis] = start if step.primitive is STACK else slice(start, stop)
            self._copy(term, joined.sliced(key))
            start = stop
        return joined

    def _sum(self, step: Value, operand: Value, *, axes: int) -> Term:
        source = self._term(operand)
        source = source if source.buffer else self._stored(source)
        assert source.buffer is not None
        (name, start), count = source.buffer, source.size // step.type.size
        sums = self._allocate(*step.type[:2])
        with self._loops(sums.shape) as index:
            first = f"{start} + ({place_of(index, sums.shape)}) * {count}"
            total = _pairwise(name, first, count)
            self._write(f"{sums.at(index)} = {converted('0', sums.dtype)} + {total}")
        return sums

    def _reduce(
        self, step: Value, operand: Value, *, function: Any, axis: Any = None, **_: Any
    ) -> Term:
        source = self._term(operand).as_type(dtype := step.type.dtype)
        rank = len(source.shape)
        axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank)
        shape = tuple(1 if n in axes else size for n, size in enumerate(source.shape))
        results = self._allocate(shape if step.type.rank else (), dtype)
        zero = Term.scalar(converted("0", dtype), dtype)
        first = source.sliced([slice(size) for size in shape] if step.type.rank else [0] * rank)
        self._copy(zero if function is np.sum else first, results)
        fold = converted(f"({FOLDS[function]})", dtype)
        spread = Term.of("{0}", [results], source.shape, dtype)
        self._copy(Term.of(fold, [results, source], source.shape, dtype), spread)
        if dtype.kind == "f":
            self._leave_if(UNLIKE_ZEROS, [results, source], source.shape)
        return results.reshaped(step.type.shape)

    def _term(self, operand: Any) -> Term:
        if isinstance(operand, Value):
            term: Term = self._terms[operand]
            return term
        kind, name = type_of(operand), f"constant{len(self.constants)}"
        array = np.asarray(operand, kind.dtype)
        self.constants.append(array.reshape(-1) if kind.rank else array[()])
        return Term.stored(name, *kind[:2]) if kind.rank else Term.scalar(name, kind.dtype)

    def _kept(self, term: Term, value: Value | None = None) -> Term:
        """Store a scalar in a variable. An array stays inlined, unless it is long or recomputed."""
        if not term.shape:
            return self._stored(term)
        is_repeated = self._uses[value] > 1 or value in self._broadcast
        is_long = len(term.at(["i"] * len(term.shape))) > _LONGEST_FORMULA
        return self._stored(term) if is_long or (term.computes and is_repeated) else term

    def _flat(self, term: Term) -> Term:
        return term if term.flat else self._stored(term)

    def _stored(self, term: Term) -> Term:
        self._copy(term, target := self._allocate(term.shape, term.dtype))
        return target

    def _allocate(self, shape: Any, dtype: Any) -> Term:
        """A new variable, or a new scratch array."""
        if not shape:
            return Term.scalar(f"number{next(self._names)}", dtype)
        self.scratch.append(Term.stored(f"scratch{len(self.scratch)}", shape, dtype))
        return self.scratch[-1]

    def _copy(self, source: Term, target: Term) -> None:
        sides = [target, source.as_type(target.dtype)]
        self._for_each(Term.of("{0} = {1}", sides, target.shape, target.dtype))

    def _copy_all(self, sources: Sequence[Term], targets: Sequence[Term]) -> None:
        """A parallel assignment: a source that reads any target is stored first."""
        every = zip(sources, targets, strict=True)
        pairs = [(a, b) for a, b in every if not b.buffer or a.buffer != b.buffer]
        changing = frozenset().union(*(target.reads for _, target in pairs))
        for source, target in [(self._stored(a) if a.reads & changing else a, b) for a, b in pairs]:
            self._copy(source, target)

    def _in_range(self, indices: Term, size: int) -> Term:
        """Make negative indices positive. A row with an index out of range falls back."""
        indices = indices.as_type(np.dtype(np.int64))
        self._leave_if(f"not -{size} <= {{0}} < {size}", [indices], indices.shape)
        wrapped = f"({{0}} + {size} * ({{0}} < 0))"
        return self._kept(Term.of(wrapped, [indices], indices.shape, indices.dtype))

    def _leave_if(self, template: str, terms: Sequence[Term], shape: Any) -> None:
        """Write a return at the current row, taken if a condition holds for any item."""
        condition = Term.of(template, terms, shape, np.dtype(bool))
        # The return comes after the inner loop, so that the loop can be vectorised.
        flag = self._stored(Term.scalar("False", condition.dtype))
        self._for_each(Term.of("{0} |= {1}", [flag, condition], shape, condition.dtype))
        self._write(f"if {flag.at(())}: return i")

    def _for_each(self, statement: Term) -> None:
        flat = statement.flat if statement.shape else None
        with self._loops([statement.size] if flat else statement.shape) as index:
            self._write(flat(index[0]) if flat else statement.at(index))

    @contextlib.contextmanager
    def _loops(self, shape: Sequence[int]) -> Iterator[Index]:
        index = [f"at{next(self._names)}" for _ in shape]
        with contextlib.ExitStack() as loops:
            for name, size in zip(index, shape, strict=True):
                count = size if size < _VECTOR else f"late({size}, start)"
                loops.enter_context(self._block(f"for {name} in range({count}):"))
            yield index

    @contextlib.contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self._write(header)
        self._depth += 1
        yield
        self._depth -= 1

    def _write(self, line: str) -> None:
        self._lines.append(" " * self._depth + line)


def _pairwise(name: str, start: str, count: int) -> str:
    """NumPy halves a long sum, at a multiple of 8."""
    if count <= _SHORT_SUM:
        return f"short_sum({name}, np.int64({start}), np.int64({count}))"
    half = count // 16 * 8
    first, second = _pairwise(name, start, half), _pairwise(name, f"{start} + {half}", count - half)
    return f"({first} + {second})"


def _reads(region: Region) -> Iterator[Value]:
    for step in region.walk():
        yield from values_among(step.operands)
    yield from values_among(region.outputs)


_RULES: dict[Any, Callable[..., Any]] = {
    REQUIRE: Lowering._require,
    BRANCH: Lowering._branch,
    PICK: lambda self, step, branch, index, kind: self._terms[branch][index],
    RETYPE: lambda self, step, operand, kind: self._term(operand),
    CONSTANT: lambda self, step, place, constant: self._term(constant),
    SLICE: lambda self, step, operand, key, **_: self._term(operand).sliced(key),
    RESHAPE: Lowering._reshape,
    REARRANGE: Lowering._rearrange,
    TAKE: Lowering._take,
    ASSIGN: Lowering._assign,
    STACK: Lowering._join,
    CONCATENATE: Lowering._join,
    SUM: Lowering._sum,
    REDUCE: Lowering._reduce,
}
