"""WebDataset shards: tar files whose adjacent members with one key form a sample."""

import contextlib
import re
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import DataWarning, Error, InvalidArgumentError, warn
from feedline.data import nest
from feedline.data.block import Columns
from feedline.data.elements import object_array
from feedline.data.spec import Spec, TensorSpec
from feedline.data.text import Text
from feedline.files.locations import File
from feedline.files.streams import ByteStream, FileEncoding
from feedline.formats.inference import INFERENCE_BYTES, InferringReader, LazySchema
from feedline.formats.parser import Chunk, Parser, RecordStart, too_long
from feedline.formats.scanning import RecordRules
from feedline.formats.tar_index import IndexedSamples

KEY = "__key__"
_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.S)
_METADATA = re.compile(r"__[^/]*__(/|$)")
_SAMPLE_OVERHEAD = 200


class _Sample(NamedTuple):
    key: str
    place: RecordStart
    members: list[tuple[str, bytes]]

    @property
    def size(self) -> int:
        return _SAMPLE_OVERHEAD + sum(len(data) for _, data in self.members)


@dataclass
class WebDatasetSchema(LazySchema[tuple[str, ...]]):
    """Infers the extensions that the samples have, in order of first appearance."""

    storage: FileEncoding
    limit: int
    selected: tuple[str, ...] | None

    def infer(self, files: list[File]) -> tuple[str, ...]:
        found: dict[str, None] = {}
        size = 0
        with contextlib.closing(self._samples(files)) as samples:
            for sample in samples:
                found |= dict.fromkeys(extension for extension, _ in sample.members)
                if (size := size + sample.size) >= INFERENCE_BYTES:
                    break
        if missing := [name for name in self.selected or () if name not in found]:
            problem = f"has the extension {missing[0]!r}. They have {list(found)}."
            if size < INFERENCE_BYTES:
                raise InvalidArgumentError(f"No sample {problem}")
            warn(f"None of the samples in the first 64 MB {problem}", DataWarning)
        return tuple(found) if self.selected is None else self.selected

    def _samples(self, files: list[File]) -> Generator[_Sample]:
        for file in files:
            with contextlib.suppress(Error, OSError):  # Reading will report the error.
                yield from _ShardParser(file, self).samples()


class TarShards(InferringReader):
    kind = "web_dataset"
    cuts_finely = False

    schema: WebDatasetSchema

    def known_spec(self) -> Spec:
        members = dict.fromkeys(self.schema.inferred, TensorSpec((), bytes))
        return {KEY: TensorSpec((), str)} | members

    def parser(self, file: File) -> Parser[Any]:
        return _ShardParser(file, self.schema)


class _Header(tarfile.TarInfo):
    """Raises for a truncated or damaged header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(error) from None


class _ShardParser(IndexedSamples):
    unit = "record"

    def __init__(self, file: File, schema: WebDatasetSchema):
        super().__init__(file)
        self._schema = schema

    def records(self, place: RecordStart | None, size: int) -> Generator[Chunk]:
        held: list[_Sample] = []
        total, problem = 0, None
        with contextlib.closing(self.samples(place)) as samples:
            try:
                for sample in samples:
                    held.append(sample)
                    if (total := total + sample.size) >= size:
                        yield _chunk(held)
                        held, total = [], 0
            except Error as error:
                problem = error
        yield _chunk(held)
        if problem is not None:
            raise problem

    @property
    def rules(self) -> RecordRules:
        return RecordRules(self._schema.storage, "tar samples", self._schema.limit)

    def samples(self, place: RecordStart | None = None) -> Generator[_Sample]:
        place, sample = place or RecordStart(0, 0), None
        with ByteStream(self.file, self._schema.storage, place.offset) as stream:
            try:
                for key, extension, member in _members(stream):
                    if sample is not None and key != sample.key:
                        yield sample
                        place, sample = RecordStart(member.offset, place.line + 1), None
                    sample = sample or _Sample(key, place, [])
                    sample.members.append((extension, self._read(stream, member, sample)))
            except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
                problem = f"it is cut off or damaged, or this is no tar file ({error})."
                raise self.cut_short(place, stream.damage, problem) from None
            if sample is not None:
                yield sample
            # Read on: a zeroed header looks like the end, and compression's checksum comes last.
            rest = iter(lambda: stream.read(1 << 16), b"")
            if any(piece.strip(b"\0") for piece in rest) or stream.damage:
                after = RecordStart(stream.position, place.line + (sample is not None))
                raise self.cut_short(after, stream.damage, "data follows the archive's end.")

    def parse(self, records: Chunk) -> Columns:
        extensions = self._schema.inferred
        rows = [dict(sample.members) for sample in records.items]
        for sample, row in zip(records.items, rows, strict=True):
            where = f"{self.where(sample.place)}: the sample {sample.key!r}"
            if len(row) < len(sample.members):
                raise InvalidArgumentError(f"{where} has two members of one name.")
            if self._schema.selected is None and (others := row.keys() - extensions):
                raise InvalidArgumentError(
                    f"{where} has the extension {min(others)!r}, which the first 64 MB lack. "
                    f"Name those to read, as in columns={[*extensions, min(others)]}."
                )
        keys = Text(object_array([sample.key for sample in records.items]), str)
        files = [Text(object_array([row.get(x, b"") for row in rows]), bytes) for x in extensions]
        structure = nest.structure_of(dict.fromkeys((KEY, *extensions)))
        return Columns(structure, [keys, *files], len(rows))

    def _read(self, stream: ByteStream, member: tarfile.TarInfo, sample: _Sample) -> bytes:
        if not member.isreg() or member.issparse():
            raise InvalidArgumentError(
                f"{self.where(sample.place)}: {member.name} is a link or a sparse file. Make the "
                "archive with tar's --dereference and --hard-dereference, and without --sparse."
            )
        fits = 0 <= member.size <= (stream.length or np.inf) - stream.position
        if fits and member.size > self._schema.limit:
            raise too_long(self.where(sample.place), member.size, self._schema.limit)
        if not fits or len(data := stream.read(member.size)) < member.size:
            raise tarfile.ReadError(f"{member.name} lacks some of its {member.size} bytes")
        return data


def _members(stream: Any) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """The key, extension and header of each member that belongs to a sample."""
    archive: Any = tarfile.TarFile(fileobj=stream, tarinfo=_Header, encoding="utf-8")
    while (member := archive.next()) is not None:
        archive.members.clear()
        named = _NAME.fullmatch(member.name)
        if named and not member.isdir() and not _METADATA.match(member.name):
            yield named[1], named[2].lower(), member


def _chunk(samples: list[_Sample]) -> Chunk:
    offsets, lines = np.array([sample.place for sample in samples], np.int64).reshape(-1, 2).T
    return Chunk(samples, offsets, lines)
