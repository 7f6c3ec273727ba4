"""WebDataset shards: tar files whose adjacent members with one key form a sample."""

import contextlib
import re
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from functools import cached_property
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
from feedline.formats.indexing.scanning import RecordRules
from feedline.formats.inference import INFERENCE_BYTES, InferringReader, LazySchema
from feedline.formats.parser import Chunk, Parser, RecordStart, too_long
from feedline.formats.web_dataset.index import IndexedSamples

KEY = "__key__"
_NAME = re.compile(r"((?:.*/)?[^./]+)\.([^/]*)", re.S)
_METADATA = re.compile(r"__[^/]*__(/|$)")
_SAMPLE_OVERHEAD = 200
MAX_HEADER_BYTES = 1 << 20
"""The limit on a member's name and attributes, which `tarfile` reads whole."""
_END_BYTES = 2 * tarfile.BLOCKSIZE
_SORT = "A sample's members have to be adjacent in one archive: make it with tar --sort=name."


class _Sample(NamedTuple):
    key: str
    place: RecordStart
    members: list[tuple[str, bytes]]
    archive: tuple[File, int]
    """The file, and the offset at which reading entered this one of the archives joined in it."""

    @property
    def size(self) -> int:
        return _SAMPLE_OVERHEAD + sum(len(data) for _, data in self.members)


class _SeenSamples:
    """Finds the halves of a split sample: one key, with no extension in common."""

    def __init__(self) -> None:
        self._extensions: dict[tuple[object, str], set[str]] = {}

    def add(self, sample: _Sample, scope: object) -> str | None:
        """Record a sample. Returns an error message if its other half was added in this `scope`."""
        own = {extension for extension, _ in sample.members}
        others = self._extensions.get((scope, sample.key), own)
        self._extensions[scope, sample.key] = own
        if not others.isdisjoint(own):
            return None
        return (
            f"the sample {sample.key!r} is split, since its {min(others)!r} and its {min(own)!r} "
            f"lie apart. {_SORT}"
        )


@dataclass
class WebDatasetSchema(LazySchema[tuple[str, ...]]):
    """Infers the extensions that the samples have, in order of first appearance."""

    storage: FileEncoding
    limit: int
    selected: tuple[str, ...] | None
    optional: tuple[str, ...] = field(default=(), compare=False)
    """The extensions that a sample may lack without a warning."""

    @cached_property
    def reported(self) -> set[str]:
        """The extensions not to warn of when a sample lacks them: optional, or reported already."""
        return set(self.optional)

    def infer(self, files: list[File]) -> tuple[str, ...]:
        found: dict[str, None] = {}
        seen, size = _SeenSamples(), 0
        with contextlib.closing(self._samples(files)) as samples:
            for sample in samples:
                found |= dict.fromkeys(extension for extension, _ in sample.members)
                if problem := seen.add(sample, sample.archive):
                    raise InvalidArgumentError(f"{sample.archive[0]}: {problem}")
                if (size := size + sample.size) >= INFERENCE_BYTES:
                    break
        if missing := [name for name in self.selected or () if name not in found]:
            problem = f"has the extension {missing[0]!r}. They have {list(found)}."
            if size < INFERENCE_BYTES:
                raise InvalidArgumentError(f"No sample {problem}")
            warn(f"None of the samples in the first 64 MB {problem}", DataWarning)
        return tuple(found) if self.selected is None else self.selected

    def split_samples(self, file: File) -> dict[str, str]:
        """A message for the key of each split sample. The file's headers are read once."""
        if (version := (file, file.stamp())) in self._split:
            return self._split[version]
        seen, ends = _SeenSamples(), list[_Sample]()
        found = {}
        for sample in self._samples([file], reads_data=False):
            ends[1:] = [sample]
            if problem := seen.add(sample, sample.archive):
                found[sample.key] = problem
        # A cut between two shards shows at their ends, as does a shard for each extension.
        found |= {x.key: problem for x in ends if (problem := self._ends.add(x, None))}
        return self._split.setdefault(version, found)

    @cached_property
    def _split(self) -> dict[object, dict[str, str]]:
        return {}

    @cached_property
    def _ends(self) -> _SeenSamples:
        return _SeenSamples()

    def _samples(self, files: list[File], *, reads_data: bool = True) -> Generator[_Sample]:
        for file in files:
            with contextlib.suppress(Error, OSError):  # Reading will report the error.
                yield from _ShardParser(file, self).samples(reads_data=reads_data)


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

    def samples(
        self, place: RecordStart | None = None, *, reads_data: bool = True
    ) -> Generator[_Sample]:
        place, sample = place or RecordStart(0, 0), None
        with ByteStream(self.file, self._schema.storage, place.offset) as stream:
            while True:
                archive = self.file, stream.position
                try:
                    for key, extension, member in _members(stream):
                        if sample is not None and key != sample.key:
                            yield sample
                            place, sample = RecordStart(member.offset, place.line + 1), None
                        sample = sample or _Sample(key, place, [], archive)
                        data = self._read(stream, member, sample) if reads_data else b""
                        sample.members.append((extension, data))
                except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
                    problem = f"it is cut off or damaged, or this is no tar file ({error})."
                    raise self.cut_short(place, stream.damage, problem) from None
                if sample is not None:
                    yield sample
                # Read on: a zeroed header looks like the end, and a checksum may come last.
                zeros = tarfile.BLOCKSIZE + _skip_zeros(stream)
                place = RecordStart(stream.position, place.line + (sample is not None))
                sample = None
                if not (stream.damage or stream.peek(1)):
                    return
                if stream.damage or not _ends_archive(zeros, stream.position):
                    raise self.cut_short(place, stream.damage, "data follows the archive's end.")

    def parse(self, records: Chunk) -> Columns:
        extensions = self._schema.inferred
        rows = [dict(sample.members) for sample in records.items]
        for sample, row in zip(records.items, rows, strict=True):
            where = f"{self.where(sample.place)}: the sample {sample.key!r}"
            if len(row) < len(sample.members):
                raise InvalidArgumentError(f"{where} has two members of one name.")
            is_whole = all(x in row or x in self._schema.optional for x in extensions)
            if not is_whole and (problem := self._split_samples.get(sample.key)):
                raise InvalidArgumentError(f"{self.where(sample.place)}: {problem}")
            if self._schema.selected is None and (others := row.keys() - extensions):
                raise InvalidArgumentError(
                    f"{where} has the extension {min(others)!r}, which the first 64 MB lack. "
                    f"Name those to read, as in columns={[*extensions, min(others)]}. {_SORT}"
                )
            if not all(map(row.__contains__, extensions)):
                self._report_lack(where, row)
        keys = Text(object_array([sample.key for sample in records.items]), str)
        files = [Text(object_array([row.get(x, b"") for row in rows]), bytes) for x in extensions]
        structure = nest.structure_of(dict.fromkeys((KEY, *extensions)))
        return Columns(structure, [keys, *files], len(rows))

    @cached_property
    def _split_samples(self) -> dict[str, str]:
        return self._schema.split_samples(self.file)

    def _report_lack(self, where: str, row: dict[str, bytes]) -> None:
        """Warn once for each extension. Raise if a dot in a name has hidden the whole sample."""
        lacking = [x for x in self._schema.inferred if x not in row]
        dotted = [own for own in row for x in lacking if own.endswith(f".{x}")]
        dots = (
            f"It has {dotted[0]!r}, since a key ends at the first dot of a name. If that dot "
            "belongs to the key, rename the members."
            if dotted
            else ""
        )
        if dots and len(lacking) == len(self._schema.inferred):
            raise InvalidArgumentError(f"{where} has none of {lacking}. {dots}")
        if new := [x for x in lacking if x not in self._schema.reported]:
            self._schema.reported.update(new)
            warn(
                f"{where} lacks {new}. It has b'' there, as will any other that does. If that is "
                f"meant, pass optional={new}. {dots}".rstrip(),
                DataWarning,
            )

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


class _HeaderReader:
    """What `tarfile` reads headers through, so that none can ask for gigabytes."""

    def __init__(self, stream: ByteStream):
        self._stream, self.seek, self.tell = stream, stream.seek, stream.tell
        self.allowance = MAX_HEADER_BYTES

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if self.allowance < 0:
            raise tarfile.ReadError(f"a header is past the limit of {MAX_HEADER_BYTES} bytes")
        return self._stream.read(size)


def _skip_zeros(stream: ByteStream) -> int:
    start = stream.position
    while piece := stream.peek(1 << 14):
        stream.read(zeros := len(piece) - len(piece.lstrip(b"\0")))
        if zeros < len(piece):
            break
    else:
        stream.read(1)  # `peek` has deferred any damage.
    return stream.position - start


def _ends_archive(zeros: int, stop: int) -> bool:
    """Whether so many zeros before `stop` are a writer's, and so another archive may follow.

    Writers end with two zero blocks, and some then fill the record. Other zeros are lost members.
    """
    fills_record = stop % tarfile.RECORDSIZE == 0 and 0 < zeros - _END_BYTES < tarfile.RECORDSIZE
    return zeros == _END_BYTES or fills_record


def _members(stream: ByteStream) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """The key, extension and header of each member that belongs to a sample."""
    headers: Any = _HeaderReader(stream)
    archive: Any = tarfile.TarFile(fileobj=headers, tarinfo=_Header, encoding="utf-8")
    while (member := archive.next()) is not None:
        headers.allowance = MAX_HEADER_BYTES
        archive.members.clear()
        named = _NAME.fullmatch(member.name)
        if named and not member.isdir() and not _METADATA.match(member.name):
            yield named[1], named[2].lower(), member


def _chunk(samples: list[_Sample]) -> Chunk:
    offsets, lines = np.array([sample.place for sample in samples], np.int64).reshape(-1, 2).T
    return Chunk(samples, offsets, lines)
