"""Estimates whether a program or the function itself is faster on a block.

The figures are nanoseconds on a typical core. Only their ratios matter, and no clock is read, so
the same plan and data always run the same way.
"""

from typing import Any

from feedline.data.block import Columns
from feedline.tracing.ir.program import Program


class Costs:
    def __init__(self, program: Program):
        self.program = program

    is_exact = True

    def why_calling_is_faster(
        self, block: Columns, *, from_rows: bool = False, is_regular: bool, checks: int = 0
    ) -> str | None:
        return None if is_regular or len(block) >= 8 else "small"


def costs_of(evaluator: Any) -> Costs:
    return Costs(evaluator.program)
