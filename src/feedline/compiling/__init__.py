"""Lowers programs to loops over rows, which Numba compiles. They give the same bits as NumPy.

`lowering.py` takes only steps for which it can give NumPy's or Python's very bits, down to the
order of a sum, and its loop returns at the first row that would raise. So results never depend on
whether or when something was compiled. Three modules compile programs:

- `fusion.py` lowers each run of such steps in a map. The other steps stay in NumPy, as does a block
  that the loop leaves.
- `lookup_tables.py` handles the flip, arithmetic and transposing after a crop of bytes. The crop
  hands over one image at a time, which goes straight into the batch.
- `recurrence.py` lowers all steps that the state of a `scan`, `reduce` or `for` reaches.
"""
