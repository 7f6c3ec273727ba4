"""The dataset of a reader's file names, and what a saved state says of the files."""

import contextlib
import zlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

from feedline.base.errors import CheckpointError, InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import object_array
from feedline.engine.cursor import State, fields_of
from feedline.engine.node import Node
from feedline.engine.opened_files import OpenedFiles
from feedline.files.locations import File, for_files
from feedline.ops.calling.templates import NAME
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.interleave import Interleaving
from feedline.ops.sources.indexed import Slices


class FileList(Slices):
    kind = "files"

    @classmethod
    def of_files(cls, files: list[File], name: str | None = None) -> Self:
        return cls(nest.LEAF, (object_array([file.name for file in files]),), name=name)

    @property
    def files(self) -> list[File]:
        names: Any = self.arrays[0]
        return list(map(File, names))

    def arguments(self) -> dict[str, Any]:
        return describe_files(self.files)

    def title(self) -> str:
        first, *others = self.files
        return f"files({first.base_name}{f' and {len(others)} more' if others else ''})"


def describe_files(files: list[File], known: Mapping[str, int] | None = None) -> dict[str, Any]:
    """Summarise files by base name and size, so that a state survives a move but not an edit.

    Sizes in `known`, by absolute name, are used in place of the files' present sizes.
    """
    sizes = sizes_of(files, known or {})
    listing = "\n".join(f"{file.base_name} {size}" for file, size in zip(files, sizes, strict=True))
    digest = zlib.crc32(listing.encode(errors="surrogateescape"))
    return {"count": len(sizes), "bytes": sum(sizes), "digest": f"{digest:08x}"}


def save_files(plan: Node, opened: OpenedFiles) -> State:
    """What `restore_files` needs to tell whether the files are those that the pass has seen."""
    if opened.digests is None:
        read = set(_lists_of_names(plan))
        opened.digests = {
            key: _digest(source, opened.sizes)
            for key, source in _sources(plan).items()
            if source in read
        }
    marks = " ".join(opened.marks())
    return {"digests": dict(opened.digests), "marks": marks} if opened.digests or marks else None


def restore_files(plan: Node, state: State) -> OpenedFiles:
    """Raise if a listed file differs from the state's. The result checks files as they open."""
    if not (state := fields_of(state)):
        return OpenedFiles()
    sources = _sources(plan)
    for key, digest in state["digests"].items():
        if _digest(sources[key], {}) != digest:
            raise CheckpointError(
                f"The state is from other files: one that {sources[key]} names has changed its "
                "base name or its size. Put the old file back, or start a new pass."
            )
    return OpenedFiles(state["marks"].split(), dict(state["digests"]))


def _sources(plan: Node) -> dict[str, Slices]:
    """The plan's array sources, numbered alike in every plan that accepts the same states."""
    sources = (node for node in plan.walk() if isinstance(node, Slices))
    return {str(number): source for number, source in enumerate(sources)}


def _lists_of_names(plan: Node) -> Iterator[Node]:
    """The sources whose elements reach a reader with no function between, and so name files."""
    for node in plan.walk():
        if isinstance(node, Interleaving) and (node.reads_files or node.random_access):
            names = node.input
            while len(names.inputs) == 1 and not isinstance(names, AnalysedNode | Interleaving):
                names = names.inputs[0]
            if isinstance(names, Slices) and names.cardinality and names.spec == NAME:
                yield names


def _digest(source: Slices, known: Mapping[str, int]) -> str:
    names = source.between(0, source.cardinality).elements()
    digest: str = describe_files([File.of(str(name)) for name in names], known)["digest"]
    return digest


def sizes_of(files: list[File], known: Mapping[str, int]) -> list[int]:
    """Each file's size: from `known` if it is there, and 0 if the file can't be opened."""

    def size(file: File) -> int:
        if known and (found := known.get(file.absolute().name)) is not None:
            return found
        # Reading will report these errors. A server's refusal may be temporary, so it is raised.
        denied = () if file.is_remote else (PermissionError,)
        with contextlib.suppress(FileNotFoundError, InvalidArgumentError, *denied):
            return file.stamp().size
        return 0

    return for_files(size, files, files)
