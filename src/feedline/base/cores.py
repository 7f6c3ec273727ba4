"""How many cores this process may really use."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores() -> int:
    """The number of cores in this process's affinity mask, or its container's quota if lower."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min([cores, *quotas(Path("/"))])


@functools.cache
def quotas(root: Path) -> list[int]:
    """The CPU limits, in cores, of this process's cgroup and its ancestors (v2 and v1)."""
    found = []
    for folder in _groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # No such file, or "max".
                quota, period = map(int, " ".join((folder / x).read_text() for x in names).split())
                if quota > 0:  # Version 1 writes -1 for no limit.
                    found.append(math.ceil(quota / period))
    return found


def _groups(root: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / x for x in (own, *own.parents))
