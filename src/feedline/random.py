"""Random numbers that are keyed to the element, so that they are the same after a restore."""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.engine.seeds import set_seed
from feedline.functions.distributions import beta, categorical, gamma
from feedline.functions.random import integers, normal, shuffle, uniform

__all__ = ["beta", "categorical", "gamma", "integers", "normal", "set_seed", "shuffle", "uniform"]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
