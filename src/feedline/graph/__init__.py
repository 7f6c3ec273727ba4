"""Graph mode, for programs that build `get_next()` once and then run it.

>>> import feedline as fl
>>> with Session() as session:
...     batch = fl.Dataset.range(4).batch(2).make_one_shot_iterator().get_next()
...     session.run(batch), session.run(batch.sum())
(array([0, 1]), np.int64(5))
"""

from feedline.graph import consumers, datasets  # noqa: F401 (they add their recorders)
from feedline.graph.building import (
    Graph,
    Operation,
    control_dependencies,
    disable_eager_execution,
    enable_eager_execution,
    get_default_graph,
)
from feedline.graph.control import cond, while_loop
from feedline.graph.factories import get_input_nodes
from feedline.graph.saver import Saver, latest_checkpoint
from feedline.graph.session import Session
from feedline.graph.tensor import Tensor, call, constant, placeholder
from feedline.graph.variables import Variable, global_variables_initializer

__all__ = [
    "Graph",
    "Operation",
    "Saver",
    "Session",
    "Tensor",
    "Variable",
    "call",
    "cond",
    "constant",
    "control_dependencies",
    "disable_eager_execution",
    "enable_eager_execution",
    "get_default_graph",
    "get_input_nodes",
    "global_variables_initializer",
    "latest_checkpoint",
    "placeholder",
    "while_loop",
]


def __dir__() -> list[str]:
    return __all__
