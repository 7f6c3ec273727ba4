"""feedline beside its peers. Run `python -m benchmarks --help`."""

import os

# Otherwise a steady rate could be that of the slower way, while a kernel compiles.
os.environ.setdefault("FEEDLINE_WAIT_FOR_KERNELS", "1")
