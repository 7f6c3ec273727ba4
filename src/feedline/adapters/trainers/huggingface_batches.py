"""Batches in the form that `transformers.Trainer` takes, and their results in evaluation."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import recursively_apply

from feedline.adapters.torch.dataset import TorchDataset
from feedline.adapters.torch.tensors import tensors_of
from feedline.adapters.trainers.evaluation_batches import EvaluationBatches
from feedline.adapters.trainers.replicas import (
    Replica,
    from_all_processes,
    numbers_of_all_processes,
)
from feedline.adapters.trainers.training_batches import TrainingBatches, without_padding
from feedline.base.errors import InvalidTypeError
from feedline.data.elements import Element
from feedline.ranks.slicing import batch_length

Inputs = dict[str, Any]

_IGNORED_LABEL = -100


def model_inputs(batch: Element, columns: Collection[str] | None) -> Inputs:
    """A batch as the default collator would name it, with only `columns` unless that is `None`."""
    if not isinstance(batch, Mapping):
        raise InvalidTypeError(
            f"Trainer needs each batch as a dict of the model's arguments, but got a "
            f'{type(batch).__name__}. Map it to one, such as {{"input_ids": x, "labels": y}}.'
        )
    inputs = {key: value for key, value in batch.items() if columns is None or key in columns}
    for name in ("label", "label_ids"):
        if name in inputs and "labels" not in inputs:
            inputs["labels"] = inputs.pop(name)
    return inputs


def without_labels(inputs: Inputs) -> Inputs:
    """A batch that adds no token to the count by which the loss is divided."""
    names = inputs.keys() & {"labels", "shift_labels"}
    return inputs | {name: torch.full_like(inputs[name], _IGNORED_LABEL) for name in names}


class TrainingInputs(TrainingBatches):
    def __init__(self, data: TorchDataset, replica: Replica, columns: Collection[str] | None):
        super().__init__(data, replica, hands_on_masks=False)
        self._columns = columns

    def __iter__(self) -> Iterator[Inputs]:
        return (model_inputs(batch, self._columns) for batch in super().__iter__())


class _RowLosses(NamedTuple):
    """A step's loss, once for each real row. It ignores the count that Trainer repeats it by."""

    values: Any

    def repeat(self, _: int) -> Any:
        return self.values


class EvaluationInputs(EvaluationBatches, DataLoaderStateMixin):  # type: ignore[misc]
    """All processes take every step. One that has no rows evaluates a stand-in, which is ignored.

    The mixin lets Accelerate know the last batch, at which `batch_eval_metrics` are computed.
    """

    end_of_dataloader: bool

    def __init__(
        self,
        data: TorchDataset,
        replica: Replica,
        columns: Collection[str] | None,
        accelerator: Any,
    ):
        super().__init__(data, replica)
        self._columns, self._accelerator = columns, accelerator
        self.gradient_state = accelerator.gradient_state
        self._width = accelerator.num_processes // replica.world_size
        """How many neighbouring processes form a replica, and so have the same rows."""
        self._rows: list[int] = []
        """Each process's number of real rows in the current step."""
        self.examples = 0

    def __iter__(self) -> Iterator[Inputs]:
        self.examples = 0
        self.begin()
        try:
            with self.shares() as shares:
                yield from self._in_step(map(self._with_rows, shares))
        finally:
            self.end()

    def _with_rows(self, share: Element) -> tuple[Inputs, int]:
        batch, rows = without_padding(share) if self.is_padded else (share, None)
        inputs = model_inputs(batch, self._columns)
        return tensors_of(inputs), batch_length(inputs) if rows is None else rows

    def _in_step(self, shares: Iterator[tuple[Inputs, int]]) -> Iterator[Inputs]:
        inputs: Inputs = {}
        following, is_first = next(shares, None), True
        while not self.end_of_dataloader:
            inputs, rows = following or (inputs, 0)
            following = next(shares, None)
            own = [rows, following is not None]
            reports = numbers_of_all_processes(own, self._accelerator.device)
            self._rows = [rows for rows, _ in reports]
            self.end_of_dataloader = not any(has_more for _, has_more in reports)
            if not any(self._rows):
                return
            if is_first and not all(self._rows):
                lent = next(filter(None, from_all_processes(inputs)))
                inputs = inputs or lent
            is_first = False
            self.examples += sum(self._rows[:: self._width])
            yield inputs

    def predict(
        self, step: Callable[[Inputs], Any], inputs: Inputs, *, shares_tokens: bool
    ) -> tuple[Any, Any, Any]:
        """Run a prediction step, and give its loss once for each real row.

        With `shares_tokens` the processes' losses are parts of one mean, over all their tokens.
        """
        rows = self._rows[self._accelerator.process_index]
        loss, logits, labels = step(
            without_labels(inputs) if shares_tokens and not rows else inputs
        )
        if loss is None:
            return None, logits, labels
        if shares_tokens:
            loss = self._accelerator.reduce(loss if rows else torch.zeros_like(loss), "mean")
        return _RowLosses(loss.repeat(max(rows, 1))), logits, labels

    def gather(self, results: Any) -> Any:
        """The real rows of all replicas' results for the current step, in the dataset's order."""
        return recursively_apply(self._gathered, results, error_on_other_type=True)

    def _gathered(self, tensor: Any) -> Any:
        accelerator, tensor = self._accelerator, torch.atleast_1d(tensor)
        index = accelerator.process_index
        own = len(tensor) if self._rows[index] and index % self._width == 0 else 0
        sizes = [size for (size,) in numbers_of_all_processes([own], accelerator.device)]
        padded = tensor.new_zeros(max(sizes), *tensor.shape[1:])
        padded[:own] = tensor[:own]
        parts = accelerator.gather(padded).chunk(len(sizes))
        return torch.cat([part[:size] for part, size in zip(parts, sizes, strict=True)])
