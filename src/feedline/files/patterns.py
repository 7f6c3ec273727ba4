"""Finds the files that a pattern matches.

Python's `glob` and fsspec's both take a folder that they fail to list for an empty one, which
leaves its files out of a dataset in silence.
"""

import fnmatch
import glob
import posixpath
from abc import ABC, abstractmethod
from collections.abc import Iterator
from types import ModuleType


class FolderTree(ABC):
    """The folders of a file system. Its methods raise for any failure but a missing folder."""

    paths: ModuleType = posixpath
    """How its paths are joined and split."""

    @abstractmethod
    def entries(self, folder: str) -> dict[str, bool]:
        """The names in a folder, and whether each is a folder itself."""

    def has(self, folder: str, name: str) -> bool:
        return name in self.entries(folder)

    def is_hidden(self, name: str) -> bool:
        """Whether wildcards skip this name, unless the pattern itself looks hidden."""
        return name.startswith(".")

    def identity(self, folder: str) -> str:
        """The same text for all paths that lead to one folder."""
        return folder


def expand(pattern: str, tree: FolderTree, *, only_folders: bool = False) -> Iterator[str]:
    """The paths that match, in no order, some twice. Only folders that may hold one are listed."""
    above, last = tree.paths.split(pattern)
    is_magic = above != pattern and glob.has_magic(above)
    for folder in expand(above, tree, only_folders=True) if is_magic else [above]:
        if last == "**":
            if only_folders or (folder and tree.has(folder, "")):
                yield tree.paths.join(folder, "")
            yield from _below(folder, tree, only_folders)
        elif glob.has_magic(last):
            entries, shows_hidden = tree.entries(folder), tree.is_hidden(last)
            for name in fnmatch.filter(entries, last):
                is_visible = shows_hidden or not tree.is_hidden(name)
                if is_visible and (entries[name] or not only_folders):
                    yield tree.paths.join(folder, name)
        elif tree.has(folder, last):
            yield tree.paths.join(folder, last)


def _below(folder: str, tree: FolderTree, only_folders: bool) -> Iterator[str]:
    for name, is_folder in tree.entries(folder).items():
        if not tree.is_hidden(name):
            if is_folder or not only_folders:
                yield tree.paths.join(folder, name)
            if is_folder:
                yield from _below(tree.paths.join(folder, name), tree, only_folders)
