"""Random numbers that are keyed to the element, so that they are the same after a restore."""

from feedline.functions.random import normal, uniform

__all__ = ["normal", "uniform"]
