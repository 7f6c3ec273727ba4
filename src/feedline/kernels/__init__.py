"""Loops that NumPy can't express, compiled by Numba. Import a module only when it is needed."""

from feedline.kernels import forks  # noqa: F401 (its fork hooks must be registered before Numba loads)
