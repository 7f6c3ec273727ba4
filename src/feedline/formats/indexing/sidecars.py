"""Sidecars: indexes that lie beside their files, and travel with them.

Times and inodes don't survive a copy, so a sidecar knows its file by its content too. It holds
checksums of the whole, of some samples, and of each record.

A sidecar that is damaged, or does not fit its file, is passed over. The size has to match, and the
first of these cases that applies decides what else is checked:

- The file is where it was indexed, with the same times or ETag: nothing more.
- It has up to 1 MiB: a checksum of all of it.
- It is an upload, or a copy that kept its modification time (`cp -p`, `rsync -a`): a checksum of 16
  samples, and one of each record as it is read.
- It is any other copy, or has been written to or touched: a checksum of all of it, once for each
  cache folder. Running `feedline index` on the copy spares each machine that.

So one kind of edit is found late: one that keeps the size, misses the samples, and is then uploaded
or backdated beside the old index. Reading an edited record is a `DataLossError`. Until then, counts
and positions are the old file's.
"""

import contextlib
import dataclasses
import hashlib
import itertools
import os
import zlib
from typing import BinaryIO

import numpy as np

from feedline.base.atomic import replacing
from feedline.base.cancellation import check_cancelled
from feedline.base.errors import Error
from feedline.data.elements import Array
from feedline.files import offsets, remote
from feedline.files.locations import File
from feedline.files.offsets import Offsets

_SAMPLES, _SAMPLE_BYTES = 16, 1 << 12
_MAX_SAMPLED_WHOLE = 1 << 20
_READ_BYTES, _RECORDS_AT_ONCE = 1 << 20, 1 << 16


def beside(file: File, key: str) -> File:
    """The sidecar's name. It is hidden, and has no format's extension."""
    path, mark, query = file.name.partition("?") if file.is_remote else (file.name, "", "")
    name = os.path.basename(path)
    return File(f"{path.removesuffix(name)}.{name}.{_digest(key)[:8]}.index{mark}{query}")


def write(file: File, key: str, found: Offsets) -> None:
    assert file.version is not None
    checksums, whole = _checksums(file, found)
    facts = {
        "key": key,
        "size": file.version.stamp.size,
        "whole": whole,
        "samples": _checksum_of_samples(file),
        "place": _place(file),
        "written": _written(file),
        "modified": file.version.modified_ns,
    }
    data = offsets.encoded(
        dataclasses.replace(found, checksum=checksums), {k: str(v) for k, v in facts.items()}
    )
    sidecar = beside(file, key)
    with sidecar.create() if file.is_remote else replacing(sidecar.name) as sink:
        sink.write(data)


def read(file: File, key: str) -> Offsets | None:
    """The offsets in the file's sidecar, or `None` if that is absent, damaged or out of date."""
    if file.version is None or (stored := offsets.decoded(_content(beside(file, key)))) is None:
        return None
    found, facts = stored
    if (facts.get("key"), facts.get("size")) != (key, str(file.version.stamp.size)):
        return None
    is_in_place = facts.get("place") == _place(file)
    if is_in_place and _written(file) and facts.get("written") == _written(file):
        return dataclasses.replace(found, checksum=None)
    if facts.get("samples") != str(_checksum_of_samples(file)):
        return None
    if file.version.stamp.size <= _MAX_SAMPLED_WHOLE:
        return dataclasses.replace(found, checksum=None)
    # Nothing suggests that such a copy was edited. Each record is still checked as it is read.
    if not is_in_place and (file.is_remote or facts["modified"] == str(file.version.modified_ns)):
        return found
    with file.open() as stream:
        if facts["whole"] != str(_checksum_of_next(stream, file.version.stamp.size)):
            return None
    offsets.write(file, key, verified := dataclasses.replace(found, checksum=None))
    return verified


def _content(sidecar: File) -> bytes:
    """The sidecar's bytes, or none if it can't be read.

    This avoids `File.open`, which would record the sidecar as an input of a cache or snapshot.
    """
    with contextlib.suppress(Error, OSError):
        if sidecar.is_remote:
            with remote.open_file(sidecar.name, None) as stream:
                size = sidecar.size_of(stream)
                return stream.read(size)
        if os.path.isfile(sidecar.name):
            with open(sidecar.name, "rb") as local:
                return local.read()
    return b""


def _place(file: File) -> str:
    return _digest(str(file.absolute()))


def _written(file: File) -> str:
    """A stamp that changes with each write. It omits the inode, which some mounts make up."""
    assert file.version is not None
    if file.is_remote:
        return file.version.stamp.version
    return f"{file.version.modified_ns} {file.version.changed_ns}"


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:32]


def _checksum_of_samples(file: File) -> int:
    """The CRC-32 of evenly spaced pieces that include both ends, or of all of a small file."""
    if (size := file.stamp().size) <= _MAX_SAMPLED_WHOLE:
        return zlib.crc32(file.read_ranges(np.array([0]), np.array([size])))
    starts = np.arange(_SAMPLES) * (size - _SAMPLE_BYTES) // (_SAMPLES - 1)
    return zlib.crc32(file.read_ranges(starts, starts + _SAMPLE_BYTES))


def _checksums(file: File, found: Offsets) -> tuple[Array, int]:
    """The CRC-32 of each record's extent, and that of the whole file."""
    checksums = np.zeros(len(found.offset), np.uint32)
    with file.open() as stream:
        whole = _checksum_of_next(stream, int(found.offset[0]))
        for first in range(0, len(found), _RECORDS_AT_ONCE):
            lengths = np.diff(found.offset[first : first + _RECORDS_AT_ONCE + 1]).tolist()
            for number, extent in zip(itertools.count(first), map(stream.read, lengths)):
                checksums[number], whole = zlib.crc32(extent), zlib.crc32(extent, whole)
    return checksums, whole


def _checksum_of_next(stream: BinaryIO, size: int) -> int:
    checksum = 0
    for start in range(0, size, _READ_BYTES):
        check_cancelled()
        checksum = zlib.crc32(stream.read(min(_READ_BYTES, size - start)), checksum)
    return checksum
