"""An element that may be absent."""

from typing import Any

from feedline.base.errors import InvalidArgumentError


class Optional:
    """An element, or none: what `Iterator.get_next_as_optional` returns.

    >>> iterator = iter(Dataset.range(1))
    >>> iterator.get_next_as_optional().get_value()
    np.int64(0)
    >>> iterator.get_next_as_optional().has_value()
    False
    """

    def __init__(self, values: tuple[Any, ...]):
        self._values = values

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
