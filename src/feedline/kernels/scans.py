"""Walks through a JPEG's scan code by code, to find where its blocks end (ITU-T T.81, F.2 and G.2).

This is slower than `huffman`, but handles progressive scans too. It runs only on suspect files.
"""

from typing import Any

import numpy as np

from feedline.kernels.compiler import inlined, kernel, subroutine
from feedline.kernels.huffman import CODE_BITS, first_bits, word_at

SLACK = 512
"""More bytes than a block can take, so the end of the data needs only one check per block."""
DAMAGED = -1


@inlined
def _symbol(scan: Any, at: int, codes: Any) -> tuple[int, int, int]:
    """Where a code ends or else `DAMAGED`, and the high and low halves of its symbol."""
    code: Any = np.int64(codes[first_bits(word_at(scan, at), CODE_BITS)])
    return (at + (code >> 8) if code else DAMAGED), code >> 4 & 15, code & 15


@subroutine
def _pass_band(
    scan: Any, at: int, codes: Any, band: Any, nonzero: int, run: int
) -> tuple[int, int, int]:
    """Skip one block's AC coefficients. Return the new `at` or `DAMAGED`, `nonzero` and `run`.

    `run` counts the blocks, from this one on, that have no more codes.
    """
    first, last, refines = band
    index = max(first, 1)
    while index <= last and not run:
        at, zeros, size = _symbol(scan, at, codes)
        if at == DAMAGED or (refines and size > 1):
            return DAMAGED, 0, 0
        if not size and zeros < 15:
            extra = zeros if first else 0  # Only a progressive scan has runs of blocks.
            run = 1 << extra | (first_bits(word_at(scan, at), extra) if extra else 0)
            at += extra
            break
        while index <= last and (zeros or refines & nonzero >> index):
            has_correction = refines & nonzero >> index
            at, zeros, index = at + has_correction, zeros - 1 + has_correction, index + 1
        if index > last:
            return DAMAGED, 0, 0
        at, nonzero, index = at + size, nonzero | (size > 0) << index, index + 1
    if refines:
        for rest in range(index, last + 1):
            at += nonzero >> rest & 1
    return at, nonzero, max(run - 1, 0)


@kernel(
    "const uint8[1d], int64, const uint16[2d], const int64[2d], (int64, int64, int64), int64[1d]"
)
def pass_units(scan: Any, at: int, codes: Any, blocks: Any, band: Any, nonzero: Any) -> int:
    """The bit at which `len(nonzero)` units end, if they start at bit `at`, or else `DAMAGED`.

    `scan` has no markers, and is followed by `SLACK` bytes. For each block of a unit, `blocks` has
    the rows of `codes` for its DC and AC tables. `band` has the first and last coefficient, and 1
    if the scan adds a bit to earlier ones. For each unit, `nonzero` has a bit for each AC
    coefficient that earlier scans have set, and gets those of this one.
    """
    first, last, refines = band
    run = 0
    for unit in range(len(nonzero)):
        for block in range(len(blocks)):
            if first == 0 and refines:
                at += 1
            elif first == 0:
                at, _, size = _symbol(scan, at, codes[blocks[block, 0]])
                at += size
            if last and at != DAMAGED:
                table = codes[blocks[block, 1]]
                at, nonzero[unit], run = _pass_band(scan, at, table, band, nonzero[unit], run)
            if not 0 <= at <= 8 * (len(scan) - SLACK):
                return DAMAGED
    return at
