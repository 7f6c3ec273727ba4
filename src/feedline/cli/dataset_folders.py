"""The folders that are one dataset: TensorFlow Datasets', Hugging Face's, and trees of classes.

Folders count as classes if most of their files are images, audio or video, or if none has the
extension of a reader's format.
"""

import mimetypes
import re
from collections.abc import Callable
from typing import Any

import click

import feedline
from feedline.base.errors import InvalidArgumentError
from feedline.base.extras import from_extra
from feedline.dataset import Dataset
from feedline.files.class_folders import visible_entries
from feedline.files.folders import EXTENSIONS
from feedline.files.listing import child_of, entries_of
from feedline.files.locations import File

_SAMPLED_FOLDERS = 8
_OF_RECORDS = re.compile(rf"(?i)\.({'|'.join(EXTENSIONS.values())})\b|^part-\d|^[^.]*(\.gz)?$")
"""The names of files that hold many records. Those of a class hold one example each."""
_NOTES = re.compile(r"(?i)\.json$")


def kind_of(folder: File) -> str | None:
    """A folder's key in `READERS`, or `None` for a file, a pattern or a folder of record files."""
    if not (folder.is_local_folder or (folder.is_remote and not folder.matches())):
        return None
    if "dataset_dict.json" in (entries := entries_of(folder)):
        return "huggingface"
    if "dataset_info.json" in entries and "state.json" in entries:
        return "huggingface"
    # Three levels down is where a data_dir has its files. One branch tells enough.
    below = folder
    for _ in range(4):
        files, folders = visible_entries(below)
        if "dataset_info.json" in files and any(map(_is_of_tfds, files)):
            return "tfds"
        if not (folders := [name for name in folders if name != "downloads"]):
            break
        below = child_of(below, folders[0])
    return "classes" if _has_classes(folder) else None


def _is_of_tfds(name: str) -> bool:
    return name == "features.json" or re.search(r"-\d+-of-\d+$", name) is not None


def _has_classes(root: File) -> bool:
    folders = visible_entries(root)[1]
    names = [x for name in folders[:_SAMPLED_FOLDERS] for x in _some_files(child_of(root, name))]
    names = [name for name in names if not _NOTES.search(name)]
    if 2 * sum(map(_is_media, names)) > len(names):
        return True
    is_partitioned = any("=" in name for name in folders)  # As by Hive.
    return bool(names) and not (is_partitioned or any(map(_OF_RECORDS.search, names)))


def _is_media(name: str) -> bool:
    return (mimetypes.guess_type(name)[0] or "").startswith(("image/", "audio/", "video/"))


def _some_files(folder: File, depth: int = 3) -> list[str]:
    files, folders = visible_entries(folder)
    if files or not (folders and depth):
        return files
    return _some_files(child_of(folder, folders[0]), depth - 1)


def read_classes(folder: File) -> Dataset:
    pairs = feedline.FolderDataset(folder.name)
    names = pairs.classes
    return pairs.map(lambda path, label: {"path": path, "label": label, "class": names[label]})


def read_tfds(
    folder: File,
    split: str | None = None,
    columns: list[str] | None = None,
    *,
    decodes: bool = True,
) -> Dataset:
    """Audio files, and without `decodes` images too, are left as their bytes."""
    from feedline.formats.tfds.features import leaves_of  # These bring in Numba.
    from feedline.formats.tfds.folder import PreparedFolder

    prepared = PreparedFolder(folder)
    encoded = [
        leaf.key
        for leaf in leaves_of(prepared.features, columns)
        if leaf.encoding == "audio"
        or (leaf.encoding == "image" and (not decodes or len(leaf.lengths) > 1))
    ]
    split = split or _default_split(list(prepared.splits))
    return feedline.TfdsDataset(prepared.folder.name, split, columns=columns, skip_decoding=encoded)


def load_saved(folder: File, split: str | None = None, columns: list[str] | None = None) -> Any:
    """The `datasets.Dataset` that `save_to_disk` wrote, without the format that it had."""
    with from_extra("datasets", "read what save_to_disk wrote"):
        import datasets

    try:
        dataset = datasets.load_from_disk(folder.name)
        if isinstance(dataset, datasets.DatasetDict):
            if (split := split or _default_split(list(dataset))) not in dataset:
                raise ValueError(f"it has no split {split!r}, but {list(dataset)}.")
            dataset = dataset[split]
        elif split is not None:
            raise ValueError("it is one split. Leave out --split.")
        return (dataset if columns is None else dataset.select_columns(columns)).with_format(None)
    except IndexError:  # The library writes no file for an empty split, and then fails to load it.
        raise InvalidArgumentError(f"{folder} can't be read: a split of it has no rows.") from None
    except ValueError as error:  # Arrow's errors for a damaged file are among these.
        raise InvalidArgumentError(f"{folder} can't be read: {error}") from None


def read_saved(folder: File, split: str | None = None, columns: list[str] | None = None) -> Dataset:
    return Dataset.from_huggingface(load_saved(folder, split, columns))


def _default_split(splits: list[str]) -> str:
    """Never all of them, since a file that mixed training and test rows would not show it."""
    chosen = "train" if "train" in splits or not splits else splits[0]
    if len(splits) > 1:
        click.echo(f"Reading {chosen!r}. --split chooses among {', '.join(splits)}.", err=True)
    return chosen


READERS: dict[str, Callable[..., Dataset]] = {
    "tfds": read_tfds,
    "huggingface": read_saved,
    "classes": read_classes,
}
