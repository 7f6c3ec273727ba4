"""Lowers programs to loops over rows, which Numba compiles. They give the same bits as NumPy."""
