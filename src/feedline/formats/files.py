"""The dataset of a reader's file names."""

from __future__ import annotations

import contextlib
import zlib
from dataclasses import dataclass
from typing import Any

from feedline.core import nest
from feedline.core.elements import object_array
from feedline.core.errors import NotFoundError
from feedline.formats.locations import File
from feedline.ops.sources import Slices


@dataclass(frozen=True, eq=False, repr=False)
class FileList(Slices):
    kind = "files"

    @classmethod
    def of_files(cls, files: list[File], name: str | None = None) -> FileList:
        return cls(nest.LEAF, (object_array([file.name for file in files]),), name=name)

    @property
    def files(self) -> list[File]:
        assert self.arrays[0] is not None
        return list(map(File, self.arrays[0]))

    def arguments(self) -> dict[str, Any]:
        return describe_files(self.files)

    def title(self) -> str:
        first, *others = self.files
        return f"files({first.base_name}{f' and {len(others)} more' if others else ''})"


def describe_files(files: list[File]) -> dict[str, Any]:
    """By base names and sizes, so that a state outlives a move but not an edit."""
    sizes = list(map(_size, files))
    listing = "\n".join(f"{file.base_name} {size}" for file, size in zip(files, sizes, strict=True))
    digest = zlib.crc32(listing.encode(errors="surrogateescape"))
    return {"count": len(sizes), "bytes": sum(sizes), "digest": f"{digest:08x}"}


def _size(file: File) -> int:
    with contextlib.suppress(NotFoundError):
        return file.stamp().size
    return 0
