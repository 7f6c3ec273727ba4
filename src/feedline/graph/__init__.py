"""Graph mode, for programs that build `get_next()` once and then run it.

Graph mode belongs to one thread. Other threads, and the functions that a session runs, stay eager.
`count()`, `to_pandas()`, `save` and `fit` read their dataset at once, as in eager mode.

- Steps run in the order that they were built. Calling `get_next()` anew in every step works at a
  steady speed, and warns once that the graph grows.
- A dataset's function may name a tensor, which is read when the initializer runs.
- The spec of a dataset with placeholders comes from trying it on made-up values. A function that
  can't be traced is called on them, unless its map has an `output_signature`. Where the spec rests
  on the files, as for a CSV without `record_defaults`, use `Iterator.from_structure`.
- Starting an iterator on a dataset of another structure or graph is a `ValueError`. Datasets and
  iterators that were built outside any graph fit every graph.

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
