"""Weighted sums of whole images, in one pass."""

from typing import Any

import numpy as np

from feedline.kernels.compiler import kernel

_MIX = "const {0}[2d], float32, float32, {0}[2d]"


@kernel(_MIX.format("uint8"), _MIX.format("float32"))
def mix_with_previous(rows: Any, own_share: Any, other_share: Any, results: Any) -> None:
    """Each row's weighted sum with the row before it. The first goes with the last."""
    rounding = np.float32(0.5 if rows.itemsize == 1 else 0)
    for index in range(len(rows)):
        own, other, result = rows[index], rows[index - 1], results[index]
        for at in range(len(own)):
            mixed = np.float32(other[at]) * other_share + np.float32(own[at]) * own_share
            result[at] = mixed + rounding
