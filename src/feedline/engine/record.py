"""A frozen dataclass that is quick to define.

`dataclass` compiles an `__init__`, a `__setattr__` and a `__delattr__` for each class. For the
scores of node classes that would be a fifth of `import feedline`, so they share one of each.
"""

from abc import ABC
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from typing import Any, ClassVar, dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Record(ABC):
    """Makes each subclass a frozen dataclass that is equal only to itself."""

    __match_args__: ClassVar[tuple[str, ...]]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # Or else `dataclass` would write one, slowly.
        dataclass(cls, init=False, eq=False, repr=False, kw_only=kw_only)

    def __init__(self, *values: Any, **named: Any):
        own = vars(self)
        own.update(zip(self.__match_args__[: len(values)], values, strict=True))
        for each in fields(self):
            if each.name in own:
                continue
            if each.name in named:
                own[each.name] = named.pop(each.name)
            elif each.default is not MISSING:
                own[each.name] = each.default
            elif each.default_factory is not MISSING:
                own[each.name] = each.default_factory()
            else:
                raise TypeError(f"{type(self).__name__} needs the argument {each.name!r}.")
        if named:
            raise TypeError(f"{type(self).__name__} has no use for the arguments {list(named)}.")

    def __setattr__(self, name: str, value: object = None) -> None:
        raise FrozenInstanceError(f"{name!r} can't be changed. Use dataclasses.replace.")

    __delattr__ = __setattr__
