"""What tells one version of a file from another."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

from feedline.base.errors import DataLossError
from feedline.engine.opened_files import changed_while_read

SAMPLE_BYTES = 1 << 14
_GZIP_HEADER = 10


class Stamp(NamedTuple):
    size: int
    version: str
    """Differs once the file has been written to."""


@dataclass(frozen=True)
class Version:
    """A file as it was when it was identified."""

    stamp: Stamp
    sample: int
    """A checksum of its first bytes and, if it is local, of its last. A copy has the same."""
    modified_ns: int = 0
    changed_ns: int = 0
    """A local file's `st_ctime_ns`, which no program can set back."""
    head: bytes = field(default=b"", compare=False, repr=False)
    """The first bytes of a remote file, so that they are fetched only once."""


def sample_of(head: bytes, tail: bytes = b"") -> int:
    # A gzip header holds the time of writing, which is no part of the data.
    start = _GZIP_HEADER if head.startswith(b"\x1f\x8b") else 0
    return zlib.crc32(tail, zlib.crc32(head[start:SAMPLE_BYTES]))


def changed(name: str) -> DataLossError:
    return DataLossError(changed_while_read(name))
