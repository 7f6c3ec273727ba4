"""Stages that only annotate a pipeline: `with_options`, and a spec found by sampling."""

from feedline.data.spec import Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node, UnaryNode
from feedline.engine.options import Options
from feedline.engine.traits import PASS_THROUGH


class Annotation(UnaryNode):
    """A stage that has no cursor of its own. Rewriting drops it."""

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
    """Gives its input a spec that was found some other way, as from a sampled element."""

    kind = "described"

    description: Spec

    @property
    def spec(self) -> Spec:
        return self.description


def options_of(plan: Node) -> Options:
    """All the options in a plan. If two stages set the same option, the later stage wins."""
    options = Options()
    for node in plan.walk():
        if isinstance(node, WithOptions):
            options = options.merge(node.options)
    return options
