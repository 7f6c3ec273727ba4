"""Loops that NumPy can't express, compiled by Numba. Import a module only when it is needed.

To add a kernel, write it in a module here, and declare the types of its arguments with one string
for each signature: `@kernel("const uint8[1d], int64[2d], int64")`. `signatures.py` explains the
notation. A call with other types is a `TypeError`. A function that only kernels call is `@inlined`
or a `@subroutine`, and declares nothing. `feedline compile` finds the kernel by itself.

Where a slower way gives the same bits, take that until `my_kernel.is_ready()`. Tests set
`FEEDLINE_WAIT_FOR_KERNELS=1`, so that a kernel is ready when first asked.
"""

from feedline.kernels import forks  # noqa: F401 (its fork hooks must be registered before Numba loads)
