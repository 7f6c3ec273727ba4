"""Runs a program on whole blocks."""

from typing import Any, NamedTuple

from feedline.core.block import Columns, repeated
from feedline.core.column import Column, borrowed
from feedline.tracing.elementwise import can_write_into
from feedline.tracing.ir import Kernel, Program, Value
from feedline.tracing.reductions import ROW_SUM


class _Instruction(NamedTuple):
    kernel: Kernel
    operands: list[int]
    result: int
    reuses: int | None
    """An operand whose array may take the result, since nothing reads it afterwards."""
    frees: list[int]


class Evaluator:
    """A program as a list of kernels over numbered registers."""

    def __init__(self, program: Program):
        self.program = program
        values = [value for value in (*program.inputs, *program.steps) if value is not None]
        self.row_bytes = max((value.type.nbytes for value in values), default=0)
        """The size of the largest thing that it holds for one element."""

        self._registers: list[Any] = [None] * (len(program.inputs) + len(program.steps))
        self._numbers = {value: n for n, value in enumerate((*program.inputs, *program.steps))}
        last_reader = {
            operand: step
            for step in program.steps
            for operand in step.operands
            if isinstance(operand, Value) and not any(operand is out for out in program.outputs)
        }
        self._instructions = [self._compile(step, last_reader) for step in program.steps]

    def __call__(self, block: Columns, *, in_place: bool = False) -> Columns:
        """The results for a block, which is left alone unless `in_place`."""
        registers = self._registers.copy()
        first_spare = 0 if in_place else len(block.columns)
        registers[: len(block.columns)] = block.columns
        for kernel, operands, result, reuses, frees in self._instructions:
            arguments = [registers[number] for number in operands]
            if reuses is None or reuses < first_spare or not registers[reuses].flags.writeable:
                registers[result] = kernel(*arguments)
            else:
                registers[result] = kernel(*arguments, out=registers[reuses])
            for number in frees:
                registers[number] = None

        columns: list[Column | None] = []
        seen: set[int] = set()
        for output in self.program.outputs:
            if not isinstance(output, Value):
                columns.append(repeated(output, len(block)))
                continue
            column = registers[self._numbers[output]]
            # Two leaves may not share memory once user code has them.
            may_view = output.primitive is not None and not output.primitive.owns_result
            is_view = may_view and getattr(column, "base", None) is not None
            shared = is_view or id(column) in seen
            seen.add(id(column))
            columns.append(borrowed(column) if shared else column)
        return Columns(self.program.structure, columns, len(block), block.origins)

    def _compile(self, step: Value, last_reader: dict[Value, Value]) -> _Instruction:
        assert step.primitive is not None
        kernel = step.primitive.lower(step.type, *step.operands, **dict(step.parameters))
        dying = [x for x in step.operands if isinstance(x, Value) and last_reader.get(x) is step]
        spare = [x for x in dying if can_write_into(step) and self._is_scratch(x, step)]
        return _Instruction(
            kernel,
            list(map(self._register_of, step.operands)),
            self._numbers[step],
            self._numbers[spare[0]] if spare else None,
            [self._numbers[value] for value in dying],
        )

    def _is_scratch(self, value: Value, result: Value) -> bool:
        """Whether `value` is an array of the result's type, of which no view was made."""
        readers = [s for s in self.program.steps if any(x is value for x in s.operands)]
        return (
            (value.primitive is None or can_write_into(value))
            and value.type == result.type
            and None not in value.type.shape
            and all(can_write_into(s) or s.primitive is ROW_SUM for s in readers)
        )

    def _register_of(self, operand: Any) -> int:
        if isinstance(operand, Value):
            return self._numbers[operand]
        self._registers.append(operand)
        return len(self._registers) - 1
