"""tf.data without TensorFlow: pipelines written per element, that run at array speed."""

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
    "InvalidArgumentError",
    "Iterator",
    "LeakWarning",
    "NotFoundError",
    "Optional",
    "Options",
    "OutOfRangeError",
    "Ragged",
    "Sparse",
    "SparseSpec",
    "TensorSpec",
    "TextLineDataset",
    "exclude",
    "experimental",
    "fit",
    "for_each_batch",
    "input_fn",
    "make_csv_dataset",
    "map_reduce",
    "numpy_input_fn",
    "set_seed",
    "until_out_of_range",
]

if TYPE_CHECKING:
    from feedline.readers import CsvDataset, TextLineDataset, make_csv_dataset
else:

    def __getattr__(name: str) -> Any:
        # The readers bring in Arrow, which a pipeline over arrays should not wait for.
        if name not in __all__:
            raise AttributeError(f"module 'feedline' has no attribute {name!r}")
        from feedline import readers

        return getattr(readers, name)

    def __dir__() -> list[str]:
        return __all__
