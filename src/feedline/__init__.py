"""tf.data without TensorFlow: pipelines written per element, that run at array speed."""

import importlib
from typing import TYPE_CHECKING, Any

from feedline import experimental
from feedline.core.arguments import AUTOTUNE
from feedline.core.errors import (
    CheckpointError,
    CheckpointWarning,
    DataLossError,
    DataWarning,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    LeakWarning,
    NotFoundError,
    OutOfRangeError,
)
from feedline.core.options import Options
from feedline.core.ragged import Ragged
from feedline.core.seeds import set_seed
from feedline.core.sparse import Sparse
from feedline.core.spec import (
    INFINITE_CARDINALITY,
    UNKNOWN_CARDINALITY,
    DatasetSpec,
    SparseSpec,
    TensorSpec,
)
from feedline.dataset import Dataset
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
    "InvalidArgumentError",
    "Iterator",
    "JsonLinesDataset",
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
    "WebDataset",
    "exclude",
    "experimental",
    "fit",
    "for_each_batch",
    "input_fn",
    "io",
    "make_batched_features_dataset",
    "make_csv_dataset",
    "map_reduce",
    "numpy_input_fn",
    "set_seed",
    "until_out_of_range",
]

# These bring in Arrow or Numba, which a pipeline over arrays should not wait for.
_READERS = {
    **dict.fromkeys(["CsvDataset", "TextLineDataset", "make_csv_dataset"], "text"),
    **dict.fromkeys(["FixedLengthRecordDataset", "WebDataset"], "binary"),
    **dict.fromkeys(["JsonLinesDataset", "ParquetDataset", "SqlDataset"], "tables"),
    **dict.fromkeys(["TFRecordDataset", "make_batched_features_dataset"], "tf_record"),
}

if TYPE_CHECKING:
    from feedline import io
    from feedline.readers.binary import FixedLengthRecordDataset, WebDataset
    from feedline.readers.tables import JsonLinesDataset, ParquetDataset, SqlDataset
    from feedline.readers.text import CsvDataset, TextLineDataset, make_csv_dataset
    from feedline.readers.tf_record import TFRecordDataset, make_batched_features_dataset
else:

    def __getattr__(name: str) -> Any:
        if name in _READERS:
            return getattr(importlib.import_module(f"feedline.readers.{_READERS[name]}"), name)
        if name == "io":
            return importlib.import_module("feedline.io")
        raise AttributeError(f"module 'feedline' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
