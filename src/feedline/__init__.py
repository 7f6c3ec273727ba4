"""tf.data without TensorFlow: pipelines written per element, that run at array speed."""

import importlib
from typing import TYPE_CHECKING, Any

from feedline import experimental
from feedline.base.arguments import AUTOTUNE
from feedline.base.errors import (
    CheckpointError,
    CheckpointWarning,
    DataLossError,
    DataWarning,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    LeakError,
    LeakWarning,
    NotFoundError,
    OutOfRangeError,
    WorkerDiedError,
)
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.data.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    DatasetSpec,
    SparseSpec,
    TensorSpec,
)
from feedline.dataset import Dataset
from feedline.engine.options import Options
from feedline.engine.seeds import set_seed
from feedline.iteration.drivers import BREAK, for_each_batch, map_reduce, until_out_of_range
from feedline.iteration.iterator import Iterator
from feedline.iteration.optional import Optional
from feedline.training.fitting import fit
from feedline.training.input_functions import exclude, input_fn, numpy_input_fn

__version__ = "0.1.0"

__all__ = [
    "AUTOTUNE",
    "BREAK",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "CheckpointError",
    "CheckpointWarning",
    "CsvDataset",
    "DataLossError",
    "DataWarning",
    "Dataset",
    "DatasetSpec",
    "Error",
    "FailedPreconditionError",
    "FixedLengthRecordDataset",
    "FolderDataset",
    "InvalidArgumentError",
    "Iterator",
    "JsonLinesDataset",
    "LeakError",
    "LeakWarning",
    "NotFoundError",
    "Optional",
    "Options",
    "OutOfRangeError",
    "ParquetDataset",
    "Ragged",
    "Sparse",
    "SparseSpec",
    "SqlDataset",
    "TFRecordDataset",
    "TensorSpec",
    "TextLineDataset",
    "TfdsDataset",
    "Vocabulary",
    "WebDataset",
    "WorkerDiedError",
    "audio",
    "exclude",
    "experimental",
    "fit",
    "for_each_batch",
    "function",
    "graph",
    "image",
    "input_fn",
    "io",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_reduce",
    "numpy_input_fn",
    "one_hot",
    "pure",
    "random",
    "set_seed",
    "strings",
    "testing",
    "until_out_of_range",
]

# Most of these bring in Arrow or Numba, which a pipeline over arrays should not wait for.
_LAZY_MODULES = ("audio", "graph", "image", "io", "random", "strings", "testing")
_LAZY_NAMES = {
    **dict.fromkeys(["CsvDataset", "TextLineDataset", "make_csv_dataset"], "readers.text"),
    **dict.fromkeys(["FixedLengthRecordDataset", "WebDataset"], "readers.binary"),
    **dict.fromkeys(["JsonLinesDataset", "ParquetDataset", "SqlDataset"], "readers.tables"),
    **dict.fromkeys(["TFRecordDataset", "make_batched_features_dataset"], "readers.tf_record"),
    "FolderDataset": "readers.class_folders",
    "TfdsDataset": "readers.tfds",
    "Vocabulary": "vocabulary",
    "function": "loops.function",
    "one_hot": "functions.one_hot",
    "pure": "tracing.purity",
}

if TYPE_CHECKING:
    from feedline import audio, graph, image, io, random, strings, testing
    from feedline.functions.one_hot import one_hot
    from feedline.loops.function import function
    from feedline.readers.binary import FixedLengthRecordDataset, WebDataset
    from feedline.readers.class_folders import FolderDataset
    from feedline.readers.tables import JsonLinesDataset, ParquetDataset, SqlDataset
    from feedline.readers.text import CsvDataset, TextLineDataset, make_csv_dataset
    from feedline.readers.tf_record import TFRecordDataset, make_batched_features_dataset
    from feedline.readers.tfds import TfdsDataset
    from feedline.tracing.purity import pure
    from feedline.vocabulary import Vocabulary
else:
    from feedline.base.porting import no_attribute as _no_attribute

    def __getattr__(name: str) -> Any:
        if name in _LAZY_NAMES:
            found = getattr(importlib.import_module(f"feedline.{_LAZY_NAMES[name]}"), name)
            return globals().setdefault(name, found)
        if name in _LAZY_MODULES:
            return importlib.import_module(f"feedline.{name}")
        raise _no_attribute(__name__, name)

    def __dir__() -> list[str]:
        return __all__
