"""What an operator does to its stream, as facts that rewrite rules and checks can query.

Every node states all of them, since a default would be a guess. Rules and checks rely on traits
alone, so they are right for a new operator without being changed.
"""

import dataclasses
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Traits:
    reads: Literal["nothing", "failures", "values"]
    """What the stage inspects of its input. `ignore_errors` only asks whether elements failed."""
    order: Literal["kept", "by_position", "by_value"]
    """Whether rows stay in order, or are reordered by position (`shuffle`) or value (buckets)."""
    count: Literal["same", "cut", "by_length", "by_value"]
    """What decides the number of output elements.

    "same": one per input (`map`). "cut": some positions are kept (`skip`). "by_length": the inputs'
    lengths (`batch`). "by_value": the inputs' elements (`filter`).
    """
    rows: Literal["new", "same", "mapped", "grouped", "split"]
    """What an output element is.

    "new": a source's own. "same": an input element (`filter`). "mapped": a function of one (`map`).
    "grouped": made of several (`batch`). "split": a part of one (`unbatch`).
    """
    copies: bool
    """Whether one input element can go into several output elements, as in `repeat`."""
    whole_stream: bool
    """Whether the stage must see its whole input in order, and so can't run in a lane.

    `take`, `scan` and `unique` must.
    """

    @property
    def only_moves_rows(self) -> bool:
        """Whether the stage reorders or selects by position, and so works as well on indices."""
        return self.reads == "nothing" and (self.order == "by_position" or self.count == "cut")

    @property
    def by_value(self) -> bool:
        """Whether the input's values decide which rows come at which positions."""
        return "by_value" in (self.order, self.count)

    @property
    def is_one_for_one(self) -> bool:
        """Whether the output at each position comes from the input at the same position."""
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
FILTER = dataclasses.replace(STORE, count="by_value")
"""Keeps some elements, each by its own value."""
CUT = dataclasses.replace(PASS_THROUGH, count="cut", whole_stream=True)
"""Keeps the elements at some positions."""
