"""Loops that NumPy can't express, compiled by Numba. Import a module only when it is needed."""

from feedline.kernels import forks  # noqa: F401 (its hooks have to be there before Numba loads)
