"""Functions that run a loop for the caller."""

import contextlib
import enum
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from feedline.base.arguments import require_callable
from feedline.base.errors import InvalidArgumentError, OutOfRangeError
from feedline.data import nest
from feedline.data.elements import Element
from feedline.engine.handle import Handle
from feedline.engine.mode import recorded
from feedline.iteration.iterator import one_pass


class Signal(enum.Enum):
    BREAK = enum.auto()


BREAK = Signal.BREAK
"""Return it from the function given to `for_each_batch` or `until_out_of_range` to stop."""


def for_each_batch(dataset: Iterable[Any], function: Callable[..., Any]) -> None:
    """Call a function on each element of a dataset or an iterator, until it returns `BREAK`.

    Named components go to the parameters of those names, and a tuple's by position. A single
    parameter that names no component gets the whole element.

    >>> import feedline as fl
    >>> rows = fl.Dataset.from_tensor_slices({"x": [1, 2], "y": [3, 4]})
    >>> for_each_batch(rows.batch(2), lambda y: print(y))
    [3 4]
    """
    require_callable("function", function)
    try:
        parameters = inspect.signature(function).parameters
    except ValueError:  # Some builtins have no signature.
        parameters = inspect.signature(lambda element, /: None).parameters
    with _pass_over(dataset) as elements:
        for element in elements:
            if _call_by_name(function, parameters, element) is BREAK:
                return


def until_out_of_range(function: Callable[[], Any]) -> None:
    """Call a function again and again, until it raises `OutOfRangeError` or returns `BREAK`.

    >>> iterator = iter(Dataset.range(2))
    >>> until_out_of_range(lambda: print(iterator.get_next()))
    0
    1
    """
    with contextlib.suppress(OutOfRangeError):
        while function() is not BREAK:
            pass


@recorded("map_reduce")
def map_reduce(
    dataset: Any, map_fn: Callable[..., Any], reduce_fn: Callable[[Any, Any], Any] = operator.add
) -> Any:
    """Reduce the mapped elements of a dataset or an iterator, starting from the first.

    >>> import feedline as fl
    >>> map_reduce(fl.Dataset.range(10).batch(4), lambda batch: batch.sum())
    np.int64(45)
    """
    require_callable("reduce_fn", reduce_fn)
    return fold(dataset.map(map_fn), reduce_fn)


def fold(source: Any, reduce_fn: Callable[[Any, Any], Any]) -> Any:
    with _pass_over(source) as elements:
        for total in elements:
            for element in elements:
                total = reduce_fn(total, element)
            return total
    raise InvalidArgumentError(
        "map_reduce expected at least one element, but got none. Use reduce, with an initial state."
    )


def _pass_over(source: Any) -> contextlib.AbstractContextManager[Iterator[Any]]:
    """An iterator over `source`, closed afterwards only if it was created here from a dataset."""
    return one_pass(source) if isinstance(source, Handle) else contextlib.nullcontext(iter(source))


def _call_by_name(
    function: Callable[..., Any], parameters: Mapping[str, inspect.Parameter], element: Element
) -> Any:
    structure = nest.structure_of(element)
    if structure.kind is None:
        return function(element)
    components = dict(zip(structure.keys, structure.children_of(element), strict=True))
    kinds = {parameter.kind for parameter in parameters.values()}
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    required = [name for name, parameter in named.items() if parameter.default is parameter.empty]
    matched = named.keys() & components.keys()

    takes_tuple = isinstance(element, tuple) and len(named) >= len(element) > 1
    spreads = takes_tuple or inspect.Parameter.VAR_POSITIONAL in kinds
    is_alone = len(parameters) == len(named) == 1 and inspect.Parameter.KEYWORD_ONLY not in kinds
    if not matched and (len(required) == 1 or is_alone) and not spreads:
        return function(element)
    if isinstance(element, tuple) and not (matched and matched >= set(required)):
        return function(*element)
    if missing := [name for name in required if name not in components]:
        raise InvalidArgumentError(
            f"The function's parameter {missing[0]!r} names no component. "
            f"The components are {list(components)}."
        )
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return function(**components)
    if not matched and inspect.Parameter.VAR_POSITIONAL in kinds:
        return function(element)
    return function(**{name: components[name] for name in matched})
