"""The dataset of a tree that has a folder for each class."""

from collections.abc import Iterable
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.dataset import Dataset
from feedline.engine.mode import builds_datasets
from feedline.files.class_folders import LabelledFiles, class_names
from feedline.files.listing import plain_name
from feedline.files.locations import File


@builds_datasets
class FolderDataset(Dataset):
    """`(path, label)` for each file of a tree that has a folder for each class, sorted.

    A label is the index of its folder's name in `classes`. Files count at any depth in that folder,
    if they have one of the `extensions`, in any letter case. Hidden files are passed over, and so
    are those beside the class folders. Files are listed now, and the dataset has random access.

    >>> import feedline as fl
    >>> for name in ("dogs/1.jpg", "cats/2.JPG", "cats/notes.txt"):
    ...     (folder / name).parent.mkdir(exist_ok=True)
    ...     (folder / name).touch()
    >>> pets = fl.FolderDataset(folder, extensions=["jpg"])
    >>> [(path[-5:], pets.classes[label]) for path, label in pets]
    [('2.JPG', 'cats'), ('1.jpg', 'dogs')]

    An empty folder is a class too, so that it shifts no other's label. Links are followed, and a
    broken one in a class's place is an error. So is a tree whose folders are `train` and `test`:
    pass one of those.
    """

    classes: list[str]
    """The names of the class folders, sorted."""

    def __init__(
        self, path: Any, extensions: str | Iterable[str] | None = None, *, name: str | None = None
    ):
        root = File.of(path).absolute()
        given = [extensions] if isinstance(extensions, str) else list(extensions or ())
        if extensions is not None and not given:
            raise InvalidArgumentError("Expected some extensions, or None for all, but got none.")
        endings = tuple("." + extension.lower().lstrip("*.") for extension in given)
        folders = class_names(root)
        self.classes = [plain_name(root, folder) for folder in folders]
        super().__init__(LabelledFiles.listed(root, folders, endings, name))

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"classes": self.classes}
