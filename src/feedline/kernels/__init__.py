"""Loops that NumPy can't express, compiled by Numba. Import a module only when it is needed."""
