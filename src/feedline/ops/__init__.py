"""The operators, by family. Each has its node and its cursor side by side in one file.

Adding an operator takes three steps. The one below drops the elements that hold a NaN.

1. Write its node and its cursor in one file, here `ops/elementwise/drop_nan.py`. The node's fields
are its arguments, and its `traits` are all that rules and checks need to know. The cursor writes
`_produce`. `ReplayingCursor` saves and restores by the landmarks that it marks. A stage that gives
one element for each builds on `RelayCursor` instead, and marks nothing.

>>> import numpy as np
>>> import feedline as fl
>>> from feedline.data import nest
>>> from feedline.engine.node import UnaryNode
>>> from feedline.engine.replay import ReplayedInput, ReplayingCursor
>>> from feedline.engine.traits import FILTER
>>> class DropNan(UnaryNode):
...     kind = "drop_nan"  # Saved states hold it, so it never changes.
...     traits = FILTER
...     cardinality = fl.UNKNOWN_CARDINALITY
...
...     def open(self, context, position=0, state=None):
...         return DropNanCursor(ReplayedInput(self.input, context, state)).advance_to(position)
>>> class DropNanCursor(ReplayingCursor):
...     def _produce(self, wanted):
...         while True:
...             self._mark(self._input.position)
...             if (block := self._input.read_ready(wanted)) is None:
...                 return None
...             if kept := [i for i, x in enumerate(block.elements()) if not has_nan(x)]:
...                 return block.take(np.array(kept))
>>> def has_nan(element):  # A failure has none, and so travels on.
...     return any(np.any(leaf != leaf) for leaf in nest.flatten(element)[0])

2. Add a method to `dataset/transformations.py`, with a docstring. Its body is
`return wrap(DropNan(self._node, name=name))`. The operator can now be resumed at any step:

>>> from feedline.dataset.base import wrap
>>> numbers = fl.Dataset.from_tensor_slices([1.0, np.nan, 3.0, np.nan, 5.0])
>>> clean = wrap(DropNan(numbers._node))
>>> [float(x) for x in clean]
[1.0, 3.0, 5.0]
>>> fl.testing.assert_resumable(clean.repeat(3).shuffle(4, seed=0).batch(2))

3. Say what it means as a plain generator in `tests/reference.py`:

    @example(".map(lambda x: x if x % 5 else np.nan).drop_nan().map(np.int64)")
    @operator
    def drop_nan(self, epoch):
        yield from (x for x in self.start(epoch) if failed(x) or not np.isnan(x))

From that example, the tests hold the operator to its traits and to the reference: the same stream,
errors and side effects at any block size, with rewrites on and off, and across restores. Each
release then pins the cache keys of its operators in `tests/golden/keys_v1.json`.
"""
