"""INT96 timestamps, as Spark, Hive and Impala write them.

They hold any date to the nanosecond, which 64 bits can't. Read in nanoseconds they wrap around
beyond the years 1677 to 2262, and read in microseconds they lose digits. So both are read.
"""

from collections.abc import Iterator
from typing import Any

import pyarrow
import pyarrow.compute as pc

from feedline.base.errors import InvalidArgumentError
from feedline.formats.arrow.columns import Path, leaf_arrays

_MAX_MICROSECONDS = 2**63 // 1000 - 1
_READINGS = ["\0fine", "\0coarse"]


def paired(fine: Any, coarse: Any) -> Any:
    """One array of a column's readings in nanoseconds and in microseconds."""
    return pyarrow.StructArray.from_arrays([fine, coarse], _READINGS)


def is_paired(column: Any) -> bool:
    return bool(pyarrow.types.is_struct(column.type) and column.type.names == _READINGS)


def far_leaves(readings: Any, path: Path) -> Iterator[Path]:
    """The leaves with a time that nanoseconds can't hold."""
    for leaf, _, coarse in _pairs(readings, path):
        if (pc.max(pc.abs(coarse)).as_py() or 0) > _MAX_MICROSECONDS:
            yield leaf


def exact(readings: Any, path: Path) -> Any:
    """The reading that has the stored values."""
    if not any(far_leaves(readings, path)):
        return readings.field(0)
    for leaf, fine, coarse in _pairs(readings, path):
        if pc.any(pc.not_equal(fine, pc.multiply(coarse, 1000))).as_py():  # Both wrap alike.
            raise InvalidArgumentError(
                f"the column {'.'.join(leaf)!r} has nanoseconds beyond the years 1677 to 2262, "
                "which no datetime64 holds. Leave it out of columns=."
            )
    return readings.field(1)


def _pairs(readings: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    both = (leaf_arrays(reading, path) for reading in readings.flatten())
    for (leaf, fine), (_, coarse) in zip(*both, strict=True):
        if fine.type != coarse.type:
            yield leaf, fine.cast(pyarrow.int64()), coarse.cast(pyarrow.int64())
