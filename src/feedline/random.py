"""Random numbers that are keyed to the element, so that they are the same after a restore.

A draw follows from the stage's seed, the epoch, the element's position and the draws before it in
that call, whether or not the function is traced. A call's own `seed=` takes the place of the
stage's seed and of the count of draws. None of this uses NumPy's generators.

In a source, a reducer or outside a pipeline, draws follow one sequence, which `set_seed` starts
again. Saving and splitting treat those as draws from `np.random`.
"""

from typing import TYPE_CHECKING

from feedline.base.porting import no_attribute
from feedline.engine.seeds import set_seed
from feedline.functions.distributions import beta, categorical, gamma
from feedline.functions.random import integers, normal, shuffle, uniform

__all__ = ["beta", "categorical", "gamma", "integers", "normal", "set_seed", "shuffle", "uniform"]

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> object:
        raise no_attribute(__name__, name)
