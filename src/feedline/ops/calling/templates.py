"""What a function's datasets are like, where it makes a reader of each file name that it is given.

A trace has shown that the function has no effects and never looks at the name. So the dataset that
it makes for any name has the spec of them all, and is pure if they are.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

from feedline.base.errors import FailedPreconditionError
from feedline.data import nest
from feedline.data.components import call
from feedline.data.spec import UNKNOWN_CARDINALITY, Spec, TensorSpec
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.handle import node_of
from feedline.engine.node import Node
from feedline.engine.seeds import building_within_a_pass
from feedline.engine.traits import SOURCE

NAME = TensorSpec((), str)

describing = contextvars.ContextVar("describing", default=False)
"""While it is set, readers take `AnyName` for their files."""


class AnyName(Node):
    kind = "any_name"
    traits = SOURCE

    @property
    def spec(self) -> Spec:
        return NAME

    @property
    def cardinality(self) -> int:
        return UNKNOWN_CARDINALITY

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        raise FailedPreconditionError("A template is never read.")


def template_of(function: Callable[..., Any], spec: Spec) -> Node | None:
    if any(leaf != NAME for leaf in nest.flatten(spec)[0]):
        return None
    token = describing.set(True)
    try:
        # A function that raises does so again for each element, in its turn.
        with contextlib.suppress(Exception), building_within_a_pass():
            template = node_of("A function", call(function, nest.map_leaves(lambda _: "", spec)))
            template.spec  # noqa: B018 (raises if the stages don't fit)
            return template
        return None
    finally:
        describing.reset(token)
