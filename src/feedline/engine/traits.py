"""What an operator does to its stream, as facts that rules and checks can ask for.

Every node states all of them, since a default would be a guess. Code that rewrites or checks a
plan asks these, and so is right for an operator that it has never heard of.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Traits:
    reads: Literal["nothing", "failures", "values"]
    """What it needs of its input's elements. `ignore_errors` only asks whether they failed."""
    order: Literal["kept", "by_position", "by_value"]
    """Whether rows stay in order, or are reordered as by `shuffle`, or as by buckets."""
    count: Literal["same", "cut", "by_length", "by_value"]
    """What decides how many elements it gives.

    It gives one for each (`map`), keeps some positions (`skip`), gives a number that follows from
    its inputs' lengths (`batch`), or one that depends on their elements (`filter`).
    """
    rows: Literal["new", "same", "mapped", "grouped", "split"]
    """What an element that it gives is.

    It is a source's own, an input element unchanged (`filter`), a function of one (`map`), made of
    several (`batch`), or a part of one (`unbatch`).
    """
    copies: bool
    """Whether one input element can go into several of its elements, as in `repeat`."""
    whole_stream: bool
    """Whether it has to see its whole input in order, as `take`, `scan` and `unique` do."""

    @property
    def by_value(self) -> bool:
        """Whether the values that it reads decide which rows come at which positions."""
        return "by_value" in (self.order, self.count)

    @property
    def is_one_for_one(self) -> bool:
        """Whether its element at each position comes from the input's element at that position."""
        return self.order == "kept" and self.count == "same"


SOURCE = Traits(
    reads="nothing", order="kept", count="same", rows="new", copies=False, whole_stream=False
)
"""Has no input, and can start anywhere."""
STREAMED_SOURCE = dataclasses.replace(SOURCE, whole_stream=True)
"""Has no input, and can only be read from its start."""
PASS_THROUGH = dataclasses.replace(SOURCE, rows="same")
"""Hands on each element without looking at it."""
STORE = dataclasses.replace(PASS_THROUGH, reads="values")
"""Hands on each element, and keeps it for later passes."""
MAP = dataclasses.replace(STORE, rows="mapped")
"""Gives a function of each element."""
CUT = dataclasses.replace(PASS_THROUGH, count="cut", whole_stream=True)
"""Keeps the elements at some positions."""
