"""`from_huggingface`: chooses the source for what it is given."""

import sys
from typing import Any

from feedline.base.errors import InvalidTypeError
from feedline.engine.node import Node
from feedline.formats.hugging_face.stream import HuggingFaceStream
from feedline.formats.hugging_face.table import table_source


def source_of(dataset: Any, name: str | None) -> Node:
    # A user who has one of the library's datasets has imported it. The check for `DatasetDict`
    # rules out a module of the user's own that is called `datasets`.
    if (library := sys.modules.get("datasets")) is not None and hasattr(library, "DatasetDict"):
        if isinstance(dataset, library.Dataset):
            return table_source(dataset, name)
        if isinstance(dataset, library.IterableDataset):
            return HuggingFaceStream.of(dataset, name)
        if isinstance(dataset, library.DatasetDict | library.IterableDatasetDict):
            splits = list(map(str, dataset))
            raise InvalidTypeError(
                f"Expected one split, but got a {type(dataset).__name__} of {splits}. "
                f"Pass one of them, such as dataset[{next(iter(splits), 'train')!r}]."
            )
    raise InvalidTypeError(
        f"Expected a datasets.Dataset or IterableDataset, but got a {type(dataset).__name__}. "
        "Pass what datasets.load_dataset(name, split=...) or datasets.load_from_disk returns."
    )
