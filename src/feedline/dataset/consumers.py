"""The methods that run a dataset, or describe it."""

from __future__ import annotations

import html
import itertools
import sys
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from feedline.base.arguments import integer, require_callable
from feedline.base.errors import DataLossError, InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.dataframes import frame_of
from feedline.data.elements import to_element
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_SPEC, map_specs, without_lists
from feedline.dataset.base import why_no_length, with_random_access
from feedline.engine.handle import Handle
from feedline.engine.mode import eagerly, recorded
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.iteration.folding import reduced
from feedline.iteration.iterator import DatasetIterator, Iterator
from feedline.iteration.statistics import statistics_of
from feedline.ops.ordering.selection import Take
from feedline.ops.passthrough.annotations import options_of
from feedline.rewrite.explain import as_html, explain
from feedline.rewrite.forecast import with_forecasts
from feedline.rewrite.preparing import prepare
from feedline.rewrite.repeated_work import advice_on_lanes, repeated_stages
from feedline.rewrite.rules import rewrite, with_indexes
from feedline.rewrite.sampling import element_at, sampled_spec

if TYPE_CHECKING:
    from feedline.profiling.report import Profile


_MAX_READ_TO_COUNT = 10_000


def _is_short_take(node: Node) -> bool:
    return isinstance(node, Take) and node.cardinality < 0 <= node.count <= _MAX_READ_TO_COUNT


class Consumers(Handle):
    @recorded("loop")
    def __iter__(self) -> Iterator:
        """Start a pass, on the next epoch."""
        return self.iterator()

    @recorded("one_shot")
    def iterator(self, *, epoch: int | None = None) -> Iterator:
        """As `iter`. With an `epoch`, it gives that epoch's order and advances no counter."""
        number = None if epoch is None else integer("epoch", epoch, 0)
        return DatasetIterator(self._node).start(self._node, number)

    def make_one_shot_iterator(self) -> Iterator:
        """The same as `iter`."""
        return self.iterator()

    @recorded("initializable")
    def make_initializable_iterator(self, shared_name: str | None = None) -> Iterator:
        """An iterator that starts, each time on a new epoch, when its `initializer` is called.

        `shared_name` has no effect.

        >>> iterator = Dataset.range(3).make_initializable_iterator()
        >>> iterator.initializer()
        >>> iterator.get_next()
        np.int64(0)
        """
        return DatasetIterator(self._node)

    @recorded("loop")
    def as_numpy_iterator(self) -> Iterator:
        """The same as `iter`: elements are NumPy's already."""
        return self.iterator()

    @recorded("reduce")
    def reduce(
        self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None
    ) -> Any:
        """Fold the elements into a state, by `state = reduce_func(state, element)`.

        >>> Dataset.range(5).reduce(0, lambda total, x: total + x)
        np.int64(10)
        """
        require_callable("reduce_func", reduce_func)
        # A list stays one, to collect in. Arrays are copied, so that `+=` spares the caller's.
        state = nest.map_leaves(lambda x: x if type(x) is list else to_element(x), initial_state)
        return reduced(self._node, state, reduce_func, name)

    @recorded("single")
    def get_single_element(self, name: str | None = None) -> Any:
        """The dataset's element. It is an error if it has none, or more."""
        with self.iterator() as iterator:
            if not (found := list(itertools.islice(iterator, 1))) or iterator.has_next():
                count = "more" if found else "none"
                raise InvalidArgumentError(f"Expected exactly one element, but got {count}.")
        return found[0]

    @eagerly
    def __getitem__(self, index: int) -> Any:
        """The element at an index, as the first epoch has it. It needs random access."""
        if "accelerate.data_loader" in sys.modules:  # A trainer takes this for a map-style dataset.
            from feedline.adapters.torch.prepared_loaders import check_prepared_loader

            check_prepared_loader(self._node)
        try:
            plan = prepare(self._indexed, self.options())
        except DataLossError:  # A file has another number of records than when it was indexed.
            vars(self).pop("_indexed", None)
            plan = prepare(self._indexed, self.options())
        length, number = plan.cardinality, integer("An index", index)
        if not -length <= number < length:
            raise IndexError(f"The index {number} is outside a dataset of {length} elements.")
        return element_at(plan, number % length)

    @cached_property
    def _indexed(self) -> Node:
        return with_random_access("Indexing", self._node)

    @eagerly
    def to_pandas(self) -> Any:
        """A DataFrame with a row for each element, and a column for each leaf."""
        if self._node.cardinality == INFINITE_CARDINALITY:
            raise InvalidArgumentError(f"No table holds it, since {why_no_length(self._node)}.")
        return frame_of(list(self.iterator()))

    @eagerly
    def count(self) -> int:
        """The length, from the files' indexes or by reading if need be. It advances no epoch."""
        if (length := self._node.cardinality) == INFINITE_CARDINALITY:
            reason = why_no_length(self._node)
            raise InvalidArgumentError(f"The dataset can't be counted, since {reason}.")
        # Indexing would read whole files, of which a short `take` needs only the start.
        if length < 0 and not any(map(_is_short_take, self._node.walk())):
            length = with_indexes(self._node).cardinality
        if length >= 0:
            return length
        with self.iterator(epoch=0) as elements:
            return sum(1 for _ in elements)

    @eagerly
    def statistics(self, *, axis: int | None = -1) -> Any:
        """The count, mean, variance, least, greatest and missing values of each numeric leaf.

        The result is a nest like the elements, with a `Statistics` for each numeric leaf and
        `None` for the others. It takes one pass, and advances no epoch.

        A leaf that has one size along `axis` gets a figure for each feature there, as in Keras's
        `Normalization`. Any other leaf, or every leaf if `axis` is `None`, gets one for all its
        values. `axis` counts from the end, so the figures are the same after `batch`.

        NaN and `None` count as missing, and are left out of the other figures. If the source itself
        gives batches of scalars, as a generator or `Dataset.load` may, `unbatch` first or pass
        `axis=None`.

        >>> rows = Dataset.from_tensor_slices({"size": [1.0, np.nan, 3.0], "xy": [[0, 2]] * 3})
        >>> found = rows.statistics()
        >>> found["size"].mean, found["size"].missing, found["xy"].max
        (np.float64(2.0), np.int64(1), array([0, 2]))
        """
        if axis is not None and integer("axis", axis) >= 0:
            raise InvalidArgumentError(
                f"Expected an axis that counts from the end, or None, but got {axis}. "
                "For images with channels first, pass axis=-3."
            )
        if self._node.cardinality == INFINITE_CARDINALITY:
            reason = why_no_length(self._node)
            raise InvalidArgumentError(f"Statistics need a dataset that ends, but {reason}.")
        return statistics_of(self._node, axis)

    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`.

        This reads no data. `count` reads it where the length is unknown.
        """
        return self._node.cardinality

    def __len__(self) -> int:
        """The number of elements. It is a `TypeError` if that is infinite or unknown."""
        if (length := self._node.cardinality) < 0:
            raise InvalidTypeError(f"The dataset has no len, since {why_no_length(self._node)}.")
        return length

    def __bool__(self) -> bool:
        return True

    @cached_property
    @eagerly
    def element_spec(self) -> Any:
        """A `TensorSpec` for each leaf.

        If a generator or a function that can't be traced declares no signature, this runs it for
        one element, and leaves all sizes unknown.
        """
        return sampled_spec(self._node) if self._recipe is None else self._recipe.spec

    @property
    def output_types(self) -> Any:
        """The dtypes of `element_spec`."""
        return map_specs(lambda leaf: leaf.dtype, self.element_spec)

    @property
    def output_shapes(self) -> Any:
        """The shapes of `element_spec`."""
        return map_specs(lambda leaf: leaf.shape, self.element_spec)

    def options(self) -> Options:
        """A copy of the options that hold for this pipeline."""
        return options_of(self._node)

    def fingerprint(self) -> np.uint64:
        """A hash of the stages, their data and seeds, and the code and values that they use.

        It is the same in every process that has the same Python and packages.
        """
        from feedline.fingerprint.identity import Identity  # It is slow to import.

        return np.uint64(int.from_bytes(Identity.of(self._node).digest[:8]))

    def explain(self) -> str:
        """The plan that will run, and for each function "vectorised" or why not."""
        plan = prepare(self._node, options := self.options())
        stages, repeated = explain(rewrite(with_forecasts(plan), options)), repeated_stages(plan)
        return f"{stages}\n{advice_on_lanes(repeated)}" if repeated else stages

    @eagerly
    def profile(self, steps: int | None = None) -> Profile:
        """Time each stage, over `steps` elements or one pass, or 5 seconds of an endless dataset.

        The report prints as a table, names the bottleneck and a remedy, and has `to_html`.

        Profiling advances no epoch. It adds a few microseconds per element to stages that work on
        one element at a time.
        """
        from feedline.profiling.measuring import profile  # Few programs need it.

        return profile(self._node, None if steps is None else integer("steps", steps, 1))

    def __repr__(self) -> str:
        if self._recipe is not None:
            return repr(self._recipe)
        try:
            spec = without_lists(self._node.spec)
        except Exception:
            spec = UNKNOWN_SPEC  # Iterating will raise it. Printing, as in a debugger, must not.
        return f"<Dataset {self._node.title()}{'' if spec is UNKNOWN_SPEC else f' of {spec}'}>"

    def _repr_html_(self) -> str:
        """How a notebook shows a dataset. Like `repr`, it has no effects and never raises."""
        try:
            return as_html(self._node, self.explain())
        except Exception as error:
            return f"<pre>{html.escape(f'{self!r} fails with {error!r}')}</pre>"
