"""An element that may be absent."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import to_element
from feedline.data.spec import Spec, TensorSpec, spec_of, without_lists


class Optional:
    """An element, or none: what `Iterator.get_next_as_optional` returns.

    >>> iterator = iter(Dataset.range(1))
    >>> iterator.get_next_as_optional().get_value()
    np.int64(0)
    >>> iterator.get_next_as_optional().has_value()
    False
    """

    def __init__(self, values: tuple[Any, ...], find_spec: Callable[[], Spec]):
        # The spec is found on request, since that may run the user's code.
        self._values, self._find_spec = values, find_spec

    @staticmethod
    def from_value(value: Any) -> Optional:
        """An `Optional` that holds `value`, converted as a dataset's element would be."""
        element = element_with_arrays(to_element(value))
        return Optional((element,), functools.partial(spec_of, element))

    @staticmethod
    def empty(element_spec: Any) -> Optional:
        """An `Optional` with no value, which stands for an element of this spec."""
        if not all(isinstance(x, TensorSpec | None) for x in nest.flatten(element_spec)[0]):
            raise InvalidTypeError(f"Expected a nest of TensorSpecs, but got {element_spec!r:.80}.")
        return Optional((), functools.partial(without_lists, element_spec))

    @functools.cached_property
    def element_spec(self) -> Any:
        """A `TensorSpec` for each leaf of the element, whether or not there is one."""
        return without_lists(self._find_spec())

    def has_value(self, name: str | None = None) -> bool:
        """Whether there is an element. `bool` says the same."""
        return bool(self._values)

    def get_value(self, name: str | None = None) -> Any:
        """The element. It is an `InvalidArgumentError` if there is none."""
        if not self._values:
            raise InvalidArgumentError("The Optional has no value. Ask has_value() first.")
        return self._values[0]

    def __bool__(self) -> bool:
        return self.has_value()

    def __repr__(self) -> str:
        return f"Optional({', '.join(map(repr, self._values))})"
