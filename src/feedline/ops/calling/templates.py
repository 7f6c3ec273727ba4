"""Finds the spec of an interleave whose function makes a reader for each file name.

A trace has shown that the function has no effects and never looks at the name. So one dataset, the
template, has the spec and the purity of every dataset that the function makes.
"""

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
"""Set while a template is built. Readers then take `AnyName` in place of their files."""


class AnyName(Node):
    """Stands for a reader's file names in a template."""

    kind = "any_name"
    traits = SOURCE
    spec = NAME
    cardinality = UNKNOWN_CARDINALITY

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        raise FailedPreconditionError("A template is never read.")


def template_of(function: Callable[..., Any], spec: Spec) -> Node | None:
    """The dataset that `function` makes of dummy names. `None` unless `spec` is all names."""
    if any(leaf != NAME for leaf in nest.flatten(spec)[0]):
        return None
    token = describing.set(True)
    try:
        # If the function raises here, it will raise again for each real element.
        with contextlib.suppress(Exception), building_within_a_pass():
            template = node_of("A function", call(function, nest.map_leaves(lambda _: "", spec)))
            template.spec  # noqa: B018 (raises if the stages don't fit)
            return template
        return None
    finally:
        describing.reset(token)
