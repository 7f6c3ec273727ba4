"""Keeps the means that Lightning logs exact when the processes have unequal numbers of rows."""

from collections.abc import Mapping
from typing import Any

import lightning
import torch
from lightning.pytorch import Callback

from feedline.base.extras import require_internal


class ExactMeans(Callback):  # type: ignore[misc]
    """Turns each logged mean's count of rows into a float.

    With `sync_dist=True` Lightning averages the processes' counts as integers. So it would divide
    the sum over 19 examples on two processes by 18.
    """

    @classmethod
    def attach(cls, trainer: Any) -> None:
        if not any(isinstance(callback, cls) for callback in trainer.callbacks):
            trainer.callbacks = [*trainer.callbacks, cls()]

    def on_train_batch_end(self, trainer: Any, *_: Any, **__: Any) -> None:
        results: Any = getattr(trainer, "_results", None)
        require_internal(isinstance(results, Mapping), lightning, "where logged values are kept")
        for result in results.values():
            if torch.is_tensor(count := getattr(result, "cumulated_batch_size", None)):
                result.cumulated_batch_size = count.double()  # type: ignore[union-attr]

    on_validation_batch_end = on_test_batch_end = on_train_batch_end
