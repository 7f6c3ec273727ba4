"""Stages that only say something about a pipeline: `with_options`, and a spec that was sampled."""

from feedline.data.spec import Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.options import Options
from feedline.engine.traits import PASS_THROUGH


class Annotation(UnaryNode):
    traits = PASS_THROUGH
    in_checkpoint = False
    forwards_leaves = True

    @property
    def random_access(self) -> bool:
        return self.input.random_access

    def gatherer(self, context: Context) -> Gatherer:
        return self.input.gatherer(context)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return self.input.open(context, position, state)


class WithOptions(Annotation):
    kind = "with_options"

    options: Options


class Described(Annotation):
    kind = "described"

    description: Spec

    @property
    def spec(self) -> Spec:
        return self.description


def options_of(plan: Node) -> Options:
    """All the options in a plan. Of two that set the same thing, the later one holds."""
    options = Options()
    for node in plan.walk():
        if isinstance(node, WithOptions):
            options = options.merge(node.options)
    return options
