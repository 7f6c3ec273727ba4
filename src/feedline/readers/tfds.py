"""The dataset of a folder that TensorFlow Datasets prepared."""

import functools
from collections.abc import Sequence
from typing import Any

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.dataset import Dataset
from feedline.engine.mode import builds_datasets
from feedline.files.locations import File
from feedline.formats.tfds.features import leaves_of, left_encoded
from feedline.formats.tfds.folder import PreparedFolder
from feedline.formats.tfds.records import TfdsRecords
from feedline.functions.tfds_examples import declarations, decode_example


@builds_datasets
class TfdsDataset(Dataset):
    """The examples that TensorFlow Datasets prepared in `folder`, decoded by its `features.json`.

    `folder` is a version's folder, or one above it that holds only one. `split` is written as for
    `tfds.load`: `"test"`, `"train[:80%]"`, `"train[:100]+test"`. Examples come in the order of the
    files, and their number is known.

    `as_supervised` gives `(input, label)` in place of a dict. `columns` names the features to read.
    Those in `skip_decoding`, such as `"image"` or `"steps/image"`, come as the stored bytes.

    A split's slice may be in percent (`"train[-10%:]"`, rounded to the nearest example), in
    examples (`"train[100:200]"`) or in whole files (`"train[3shard]"`, `"train[:2shard]"`). `"all"`
    gives one split after the other.

    - A `Tensor`, `Scalar`, `Audio` or `BBoxFeature` is an array of its dtype and shape, also if it
      was stored as `"bytes"` or `"zlib"`. Its strings are `bytes`. A missing optional number is its
      dtype's least.
    - `Text` is a `str`, and a `Translation` is a dict of them. A `ClassLabel` is an int64.
    - An `Image`, `LabeledImage` or `Video` gives its pixels, which needs the `image` extra. A
      JPEG's may differ slightly from TensorFlow's.
    - A `FeaturesDict` is a dict, sorted by name.
    - A `Sequence` or `Dataset` gives arrays with a further axis, or a `Ragged` where sequences are
      nested.

    Text that is no UTF-8, audio with `lazy_decode` and nested sequences of images need
    `skip_decoding`. A feature with a class of its own is an error, and `columns` reads the others.
    """

    classes: list[str] | None
    """The names of the label's classes. `None` unless one feature is plainly the label."""
    feature_classes: dict[str, list[str]]
    """The names of the classes of each feature that has them, by a key such as `"objects/kind"`."""

    def __init__(
        self,
        folder: Any,
        split: str = "train",
        *,
        as_supervised: bool = False,
        columns: Sequence[str] | None = None,
        skip_decoding: Sequence[str] = (),
        name: str | None = None,
    ):
        if not isinstance(split, str):
            raise InvalidTypeError(
                f"Expected one split, such as 'train[:80%]', but got {split!r}. "
                "Make a dataset for each, or join them as in 'train+test'."
            )
        prepared = PreparedFolder(File.of(folder).absolute())
        keys, columns = prepared.supervised_keys, None if columns is None else _listed(columns)
        supervised = nest.flatten(keys)[0]
        if as_supervised and (keys is None or columns is not None):
            problem = "the dataset declares no input and label" if keys is None else "columns too"
            raise InvalidArgumentError(
                f"Got as_supervised=True, but {problem}. Leave it out, and pick features in a map."
            )
        found = leaves_of(prepared.features, supervised if as_supervised else columns)
        leaves = tuple(left_encoded(found, _listed(skip_decoding)))
        declarations(leaves)  # Raises now for what can't be decoded.
        records = Dataset(TfdsRecords.of(prepared.runs(split), name))
        decode = functools.partial(decode_example, leaves, keys if as_supervised else None)
        super().__init__(records.map(decode)._node)

        labels = {x.key: prepared.class_names(x) for x in found if x.classes is not None}
        candidates = [*reversed(supervised), "label", *(labels if len(labels) == 1 else ())]
        self.feature_classes = labels
        self.classes = next((labels[key] for key in candidates if key in labels), None)

    def __getstate__(self) -> dict[str, Any]:
        names = {"classes": self.classes, "feature_classes": self.feature_classes}
        return super().__getstate__() | names


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
