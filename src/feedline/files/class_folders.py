"""Lists a tree that has a folder for each class, and is the source of its paths and labels."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import field
from typing import Any, Self

import numpy as np

from feedline.base.errors import InvalidArgumentError, NotFoundError
from feedline.data import nest
from feedline.data.elements import object_array
from feedline.files.folders import is_marker
from feedline.files.listing import child_of, entries_of, plain_name
from feedline.files.locations import File
from feedline.ops.sources.indexed import Slices

_LEFT_BY_DESKTOPS = ("thumbs.db", "desktop.ini", "icon\r", "@eadir")
_SPLITS = ("train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing")


class LabelledFiles(Slices):
    """Pairs of a path and a label. It keeps the `kind` of `Slices`, since it is two arrays."""

    digest: str = field(compare=False)
    """A checksum of the relative paths, so a saved state survives a move but no other change."""

    @classmethod
    def listed(
        cls, root: File, classes: list[str], extensions: tuple[str, ...], name: str | None
    ) -> Self:
        """List the files that have one of the lower-case `extensions`, or all if it is empty."""
        files, labels, checksum = [], [], 0
        for label, folder in enumerate(classes):
            for path in _paths_below(root, folder, {_identity(root)}):
                if not extensions or path.lower().endswith(extensions):
                    files.append(child_of(root, path).name)
                    labels.append(label)
                    checksum = zlib.crc32(os.fsencode(f"{label} {path}\0"), checksum)
        if not files:
            kind = f"{' or '.join(extensions)} " if extensions else ""
            raise NotFoundError(f"The folders in {root} hold no {kind}files.")
        arrays = object_array(files), np.array(labels, np.int64)
        return cls(nest.structure_of(arrays), arrays, f"{checksum:08x}", name=name)

    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "files": self.digest}

    def title(self) -> str:
        return f"class_folders({self.cardinality} files)"


def class_names(root: File) -> list[str]:
    """The folders in `root`, sorted. An empty one counts, so that it shifts no other's label."""
    files, classes = visible_entries(root)
    for name in () if root.is_remote else files:
        if "." not in name and not os.path.exists(link := child_of(root, name).name):
            raise NotFoundError(
                f"The link {link} leads nowhere, and without that class the labels would shift. "
                "Mend or remove it."
            )
    if not classes:
        problem = "has none" if entries_of(root) else "is missing or empty"
        raise NotFoundError(
            f"Expected a folder for each class, as in photos/cats/1.jpg, but {root} {problem}."
        )
    splits = [name for split in _SPLITS for name in classes if name.lower() == split]
    # A test split often has no labels, and so no folders.
    with_classes = [name for name in splits if visible_entries(child_of(root, name))[1]]
    if with_classes and (len(splits) == len(classes) or len(splits) > 1):
        raise InvalidArgumentError(
            f"The folders in {root} are splits, and not classes: {classes}. "
            f"Pass one of them, such as {str(child_of(root, with_classes[0]))!r}."
        )
    return classes


def visible_entries(folder: File) -> tuple[list[str], list[str]]:
    """The sorted names of the files, and of the folders, that are neither hidden nor markers."""
    entries = entries_of(folder)
    names = [
        name
        for name, is_folder in entries.items()
        if not (name.startswith(".") or is_marker(name, is_folder=is_folder))
        and name.lower() not in _LEFT_BY_DESKTOPS
    ]
    names.sort(key=lambda name: plain_name(folder, name))
    return [x for x in names if not entries[x]], [x for x in names if entries[x]]


def _paths_below(root: File, path: str, above: set[str]) -> Iterator[str]:
    """A folder's own files come before those of its folders. A link back up is not followed."""
    folder = child_of(root, path)
    if (identity := _identity(folder)) not in above:
        files, folders = visible_entries(folder)
        yield from (f"{path}/{name}" for name in files)
        for name in folders:
            yield from _paths_below(root, f"{path}/{name}", above | {identity})


def _identity(folder: File) -> str:
    return folder.name if folder.is_remote else os.path.realpath(folder.name)
