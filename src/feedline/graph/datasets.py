"""Datasets built from tensors. The call that builds one is deferred until an initializer runs.

To infer the spec earlier, the call is also made at once, twice, on dummy arguments of different
sizes. Any size on which the two example datasets disagree is unknown.
"""

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import to_arrays
from feedline.data.spec import Spec, TensorSpec, common_spec, leaf_spec, map_specs
from feedline.dataset import Dataset
from feedline.engine.handle import Handle
from feedline.engine.mode import MODE, RECORDERS, RecordedBuild, eagerly, replaying
from feedline.engine.node import call_site
from feedline.engine.seeds import Randomness
from feedline.graph.arguments import Template, leaves_of
from feedline.graph.building import Graph, Symbolic
from feedline.graph.inference import TensorType
from feedline.graph.steps import Step
from feedline.graph.tensor import Tensor
from feedline.ops.calling.templates import NAME, describing

_SIZES = (2, 3)
_KEEPING_SPEC = (
    "assert_cardinality cache global_shuffle prefetch repeat shard shuffle skip snapshot split take"
).split()
"""Methods that keep the spec. They get no dummy call, which might fail or touch the disk."""


class Recipe(Symbolic):
    """The symbolic form of a dataset whose construction is deferred until a session runs."""

    def __init__(self, graph: Graph, step: Step, examples: Any, sources: Sequence[Any]):
        self.graph, self._own = graph, step
        self._examples: list[Dataset] | Exception = examples
        self.sources = sources
        """The `RecordedBuild`s and eager datasets that it is built from. They hold its seeds."""

    @property
    def examples(self) -> list[Dataset]:
        if isinstance(self._examples, Exception):
            raise _unknown_spec(self._examples)
        return self._examples

    @functools.cached_property
    def spec(self) -> Spec:
        return common_spec_of(self.examples)

    @property
    def has_spec(self) -> bool:
        with contextlib.suppress(InvalidArgumentError):
            return self.spec is not None
        return False

    def __repr__(self) -> str:
        return f"<Dataset of tensors, {dict(self._own.parameters)['label']}>"


def examples_of(dataset: Any) -> list[Dataset]:
    """Eager example datasets whose common spec is the spec of `dataset`."""
    return [dataset] * len(_SIZES) if dataset._recipe is None else dataset._recipe.examples


def examples_with(spec: Spec) -> list[Dataset]:
    generate = eagerly(Dataset.from_generator)
    return [generate(_made_up_of, args=[spec, size], output_signature=spec) for size in _SIZES]


def _made_up_of(spec: Spec, size: int) -> Any:
    yield map_specs(lambda leaf: TensorType(leaf).example(size), spec)


@eagerly
def common_spec_of(examples: Sequence[Dataset]) -> Spec:
    specs = (x.element_spec for x in dict.fromkeys(examples))
    try:
        spec: Spec = functools.reduce(common_spec, specs)
    except Exception as error:
        if len(set(examples)) == 1:
            raise
        raise _unknown_spec(error) from error
    sources = (x for x in examples[0]._node.walk() if getattr(x, "factory", None) is _made_up_of)
    if any(leaf and leaf.shape is None for x in sources for leaf in nest.flatten(x.spec)[0]):
        return map_specs(lambda leaf: leaf.with_shape(None), spec)  # Its rank was made up too.
    return spec


def seeds_of(dataset: Any) -> list[Randomness]:
    sources = [dataset] if dataset._recipe is None else dataset._recipe.sources
    groups = (
        x.seeds if isinstance(x, RecordedBuild) else x._node.random_sources() for x in sources
    )
    return list(dict.fromkeys(seed for group in groups for seed in group))


def _build(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    graph: Graph = MODE.graph
    new = None
    if function.__name__ == "__init__":
        new, *arguments = arguments  # type: ignore[assignment]
    datasets = [x for x in leaves_of((arguments, options)) if isinstance(x, Handle)]
    for dataset in datasets:
        graph._require_own(dataset, dataset._graph)
    template = Template((tuple(arguments), options))
    builder = function if new is None else type(new)
    if template.holes:
        result = _recorded(graph, builder, template, datasets)
    else:
        result = eagerly(builder)(*arguments, **options)
    for dataset in nest.flatten(result)[0]:
        dataset._graph = graph
    if new is None:
        return result
    return vars(new).update(vars(result))


def _recorded(graph: Graph, builder: Any, template: Template, datasets: list[Any]) -> Any:
    replay, name = RecordedBuild(call_site()), builder.__name__
    given, named = template.filled(template.holes)
    bound = inspect.signature(builder).bind(*given, **named).arguments
    is_seed_fed = any("seed" in key and isinstance(x, Tensor) for key, x in bound.items())

    if name in ("shuffle", "global_shuffle") and not is_seed_fed:
        # Fix the seed now, as eager mode does, since no example is built for a shuffle.
        replay.seeds.append(Randomness.create(name, bound.get("seed")))

    def build(*values: Any) -> Any:
        token = replaying.set(RecordedBuild(replay.site, [] if is_seed_fed else replay.seeds))
        try:
            given, named = template.filled(values)
            return builder(*given, **named)
        finally:
            replaying.reset(token)

    try:
        examples: Any = _examples(name, eagerly(build), template.holes, bound, datasets)
    except Exception as error:
        examples = error
    sources = [x for d in datasets for x in ([d] if d._recipe is None else d._recipe.sources)]
    step = graph._add(name, build, list(map(graph._step_of, template.holes)))._step()

    def standing_for(step: Step) -> Dataset:
        dataset = object.__new__(Dataset)
        dataset._recipe = Recipe(graph, step, examples, [*sources, replay])
        return dataset

    if name != "split":
        return standing_for(step)
    picks = map(operator.itemgetter, range(len(bound["fractions"])))
    return tuple(standing_for(graph._add(name, pick, [step])._step()) for pick in picks)


def _examples(name: str, build: Any, holes: Any, bound: Any, datasets: Any) -> list[Dataset]:
    if name in _KEEPING_SPEC:
        return examples_of(datasets[0])
    if name in ("from_tensors", "from_tensor_slices"):
        specs = nest.map_leaves(_spec_of_leaf, bound["tensors"])
        sliced = nest.map_leaves(lambda leaf: leaf and leaf.unbatched(), specs)
        return examples_with(specs if name == "from_tensors" else sliced)
    if name == "list_files":
        return examples_with(NAME)
    token = describing.set(not datasets or name.endswith("Dataset"))
    try:
        return [
            build(*(_made_up(hole, turn, place) for place, hole in enumerate(holes, 1)))
            for turn in range(len(_SIZES))
        ]
    finally:
        describing.reset(token)


def _made_up(hole: Any, turn: int, place: int) -> Any:
    """A dummy value for a hole. Integers differ by turn and place, so no size looks constant."""
    if isinstance(hole, Recipe):
        return hole.examples[turn]
    one = hole._type.example(size := _SIZES[turn])
    if isinstance(one, np.bool_):
        return np.bool_(turn)
    return one * (size * place) if isinstance(one, int | np.integer) else one


def _spec_of_leaf(leaf: Any) -> TensorSpec | None:
    if type(leaf) is list and Template(leaf).holes:
        return _spec_of_leaf(leaf[0]).batched(len(leaf))  # type: ignore[union-attr]
    if not isinstance(leaf, Tensor):
        return leaf_spec(leaf if type(leaf) is np.ndarray else to_arrays(leaf))
    if leaf._type.spec is None:
        raise InvalidArgumentError(f"The dtype of {leaf!r} is not known.")
    return leaf._type.spec


def _unknown_spec(cause: Exception) -> InvalidArgumentError:
    error = InvalidArgumentError(
        "The spec of this dataset can't be told before its placeholders are fed, since trying it "
        f"on made-up values raised {cause!r}. Give the placeholders shapes and maps an "
        "output_signature, or use Iterator.from_structure."
    )
    error.__cause__ = cause
    return error


RECORDERS["build"] = _build
