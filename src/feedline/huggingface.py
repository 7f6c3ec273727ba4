"""Hugging Face's `Trainer` for batched datasets. It needs the `huggingface` extra."""

import contextlib
import functools
import inspect
import os
from collections.abc import Callable, Iterator
from typing import Any

from feedline.adapters.batch_facts import example_count, global_batch_size
from feedline.base.errors import CheckpointError, InvalidArgumentError
from feedline.base.extras import from_extra, require_internal
from feedline.iteration.checkpoint import read_state, write_state

with from_extra("huggingface", "train with Hugging Face's Trainer"):
    import torch
    import transformers
    from transformers.trainer_utils import get_last_checkpoint, unwrap_peft_model

    from feedline.adapters.trainers.huggingface_batches import (
        EvaluationInputs,
        Inputs,
        TrainingInputs,
        without_labels,
    )
    from feedline.adapters.trainers.replicas import (
        Replica,
        batched_data,
        is_feedline_data,
        share_of,
    )

__all__ = ["Trainer"]

_STATE_FILE = "feedline_state.json"

require_internal(
    hasattr(transformers.Trainer, "get_resumed_dataloader")
    and "_internal_call" in inspect.signature(transformers.Trainer.save_model).parameters,
    transformers,
    "how Trainer saves a checkpoint and resumes its loader",
)


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer` for batched feedline datasets, with the same arguments.

    A dataset's batch is the global one, and is shared out among the data-parallel ranks. The result
    of `to_torch()` will do too, and datasets of other kinds are handled as usual. Each epoch has a
    new order, and endless data goes on from epoch to epoch. Evaluation reads the dataset's first
    epoch each time, and counts each example once.

    Each checkpoint holds every rank's state, in `feedline_state.json`, so a resumed run sees
    exactly what it would have seen. With finite lanes, the number of processes decides which of an
    epoch's last steps a row comes in. `ignore_data_skip=True` resumes at the start of an epoch.

    What becomes of a training batch that doesn't divide among the ranks depends on the dataset:

    - With no `for_rank`, it is shared out unevenly, and each rank's mean loss is weighted by its
      rows. A rank with no row runs a stand-in of weight 0. This takes one small collective
      operation a step.
    - With `for_rank()`, which you need if maps follow it, the batch is dropped with a warning.
    - With `remainder="pad"`, the padding is removed, and the losses are weighted as above.
    - `remainder="uneven"` is refused unless the data is endless, since a rank could hang.

    The trainer fills in the numbers that `for_rank` was not given, and refuses others than its own.

    `per_device_train_batch_size` is not used, and `per_device_eval_batch_size` only to work out
    `eval_steps_per_second`. A dataset with no length needs `max_steps`. The logged `epoch` then
    counts whole epochs or, for endless data, is the fraction of `max_steps`. DeepSpeed's sequence
    parallelism is refused.

    It combines with other subclasses, as in `class Mine(Trainer, transformers.Seq2SeqTrainer)`.
    `transformers.Trainer` itself takes only an unbatched `to_torch()` with no `for_rank`, and
    resumes by replay.
    """

    def __init__(self, *args: Any, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._follower = _Follower()
        # This callback comes first, so that the others see the epoch that it corrects.
        self.callback_handler.callbacks.insert(0, self._follower)
        self._weights: list[float] = []
        """The factors for the losses of the batches that this step has yet to train on."""
        given = inspect.signature(transformers.Trainer).bind_partial(*args[:3]).arguments | kwargs
        if given.get("data_collator") is not None:
            self._refuse_an_unused_collator()

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Train, with the data going on from the state in `resume_from_checkpoint`, if given."""
        folder = resume_from_checkpoint
        self._follower.folder = (
            get_last_checkpoint(self.args.output_dir) if folder is True else folder
        )
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._follower.stop()

    def get_train_dataloader(self) -> Any:
        """This process's share of each training batch."""
        if not is_feedline_data(self.train_dataset):
            return super().get_train_dataloader()
        data = batched_data(self.train_dataset, "train_dataset")
        return TrainingInputs(data, self._replica, self._columns())

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """This process's share of each evaluation batch."""
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        if not is_feedline_data(data):
            return super().get_eval_dataloader(eval_dataset)
        return self._evaluation_inputs(data, "eval_dataset")

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """This process's share of each batch to predict."""
        if not is_feedline_data(test_dataset):
            return super().get_test_dataloader(test_dataset)
        return self._evaluation_inputs(test_dataset, "test_dataset")

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        """The batches after a checkpoint. None is read only to be skipped."""
        if isinstance(dataloader, TrainingInputs):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def num_examples(self, dataloader: Any) -> int:
        """The examples in an epoch, on all processes together."""
        if not isinstance(dataloader, TrainingInputs | EvaluationInputs):
            return int(super().num_examples(dataloader))
        return example_count(dataloader.node) or len(dataloader)

    def get_total_train_batch_size(self, args: Any) -> int:
        """The examples in an optimiser step, by the dataset's batch size."""
        if is_feedline_data(self.train_dataset):
            data = batched_data(self.train_dataset, "train_dataset")
            if size := global_batch_size(share_of(data._source, self._replica, "uneven")):
                return size * int(args.gradient_accumulation_steps)
        return int(super().get_total_train_batch_size(args))

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        """An optimiser step's batches, and the number of tokens in their real rows."""
        if (batches := self._follower.batches) is None:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        samples = [inputs for _, inputs in zip(range(num_batches), epoch_iterator, strict=False)]
        if not samples:  # With no length, Trainer would ask again for each step that is left.
            self.control.should_epoch_stop = True
        self._weights = [batches.take(device) for _ in samples]
        counted = (
            without_labels(inputs) if not weight and self._shares_tokens(inputs) else inputs
            for inputs, weight in zip(samples, self._weights, strict=True)
        )
        return samples, super().get_batch_samples(counted, num_batches, device)[1]

    def training_step(self, model: Any, inputs: Inputs, *args: Any, **kwargs: Any) -> Any:
        """A forward and a backward pass, weighted if the processes have unequal shares."""
        weight = self._weights.pop(0) if self._weights else 1.0
        if weight and self._shares_tokens(inputs):
            weight = 1.0
        if weight == 1:
            return super().training_step(model, inputs, *args, **kwargs)
        compute_loss = self.compute_loss
        with _replaced(self, "compute_loss", lambda *a, **k: compute_loss(*a, **k) * weight):
            return super().training_step(model, inputs, *args, **kwargs)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> Any:
        """Evaluate or predict, with each example counted once."""
        if not isinstance(dataloader, EvaluationInputs):
            return super().evaluation_loop(dataloader, *args, **kwargs)
        require_internal(hasattr(self, "gather_function"), transformers, "how Trainer gathers")
        dataloader.agree()
        step = functools.partial(self._predict, dataloader, self.prediction_step)
        with (
            _replaced(self, "prediction_step", step),
            _replaced(self, "gather_function", dataloader.gather),
        ):
            output = super().evaluation_loop(dataloader, *args, **kwargs)
        return output._replace(num_samples=dataloader.examples)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """Save the model and, into a checkpoint, the state of every process's data."""
        super().save_model(output_dir, _internal_call)
        # Unlike `on_save`, this runs before the checkpoint is complete and older ones are deleted.
        batches = self._follower.batches
        if batches is not None and _internal_call and output_dir and not self.args.save_only_model:
            # After an epoch's last batch Trainer resumes at the next epoch, if it has a length.
            state = batches.save(at_next_epoch=batches.trained == batches.node.cardinality)
            if self.args.should_save:
                write_state(state, os.path.join(output_dir, _STATE_FILE))

    def _predict(
        self,
        batches: EvaluationInputs,
        step: Callable[..., Any],
        model: Any,
        inputs: Inputs,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        def on(inputs: Inputs) -> Any:
            return step(model, inputs, *args, **kwargs)

        return batches.predict(on, inputs, shares_tokens=self._shares_tokens(inputs))

    def _shares_tokens(self, inputs: Inputs) -> bool:
        """Whether each process divides its loss by the number of labels on all processes."""
        takes_count = self.model_accepts_loss_kwargs or self.compute_loss_func is not None
        has_labels = torch.is_tensor(inputs.get("labels"))
        return bool(takes_count and has_labels and self.args.average_tokens_across_devices)

    def _evaluation_inputs(self, data: Any, name: str) -> EvaluationInputs:
        data = batched_data(data, name)
        return EvaluationInputs(data, self._replica, self._columns(), self.accelerator)

    def _columns(self) -> set[str] | None:
        if not self.args.remove_unused_columns:
            return None
        arguments = inspect.signature(unwrap_peft_model(self.model).forward).parameters
        return {*arguments, *self.label_names, "label", "label_ids"}

    @property
    def _replica(self) -> Replica:
        if self.get_sp_size() > 1:
            raise InvalidArgumentError(
                "DeepSpeed's sequence parallelism needs a DataLoader of its own. Use context "
                "parallelism (cp_size), or transformers.Trainer with an unbatched dataset."
            )
        # Accelerate's mesh has the tensor and context axes last, so a replica's ranks are adjacent.
        width, processes = self.get_tp_size() * self.get_cp_size(), self.args.world_size
        return Replica(self.args.process_index // width, max(1, processes // width))

    def _refuse_an_unused_collator(self) -> None:
        others = self.eval_dataset
        others = others.values() if isinstance(others, dict) else [others]
        datasets = [data for data in (self.train_dataset, *others) if data is not None]
        if datasets and all(map(is_feedline_data, datasets)):
            raise InvalidArgumentError(
                "data_collator would never be called, since the datasets come batched. Give it to "
                "them instead: batch(n, collate_fn=data_collator)."
            )


class _Follower(transformers.TrainerCallback):  # type: ignore[misc]
    """Keeps the data's position in step with the optimiser."""

    def __init__(self) -> None:
        self.folder: str | None = None
        """The checkpoint that training resumes from."""
        self.batches: TrainingInputs | None = None
        """The training data, while a feedline dataset is being trained on."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.stop()
        if not isinstance(batches := kwargs["train_dataloader"], TrainingInputs):
            return
        batches.agree()
        self.batches = batches
        if self.folder and args.ignore_data_skip:
            batches.epoch = int(state.epoch) + (batches.node.cardinality < 0)
        elif self.folder:
            batches.restore(_saved_state(self.folder))
            _require_same_place(batches, state.global_step, args.gradient_accumulation_steps)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if (batches := self.batches) is not None:
            batches.mark_trained()
            self._correct_epoch(batches, state)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if (batches := self.batches) is not None and (
            batches.is_used_up or control.should_epoch_stop
        ):
            batches.end_epoch()
            self._correct_epoch(batches, state)

    def stop(self) -> None:
        if self.batches is not None:
            self.batches.close()
        self.batches = None

    @staticmethod
    def _correct_epoch(batches: TrainingInputs, state: Any) -> None:
        """Count whole epochs for data with no length. Trainer's own count is lost on a resume."""
        if batches.node.cardinality < 0 and not batches.is_endless:
            state.epoch = float(batches.epoch)


def _saved_state(folder: str) -> Any:
    if not os.path.exists(path := os.path.join(folder, _STATE_FILE)):
        raise CheckpointError(
            f"{folder} has no {_STATE_FILE}, so the data can't go on where it stopped. To start "
            "an epoch afresh, pass ignore_data_skip=True."
        )
    return read_state(path)


def _require_same_place(batches: TrainingInputs, step: int, accumulation: int) -> None:
    """Trainer works out from its step how much of the epoch is left, and reads no more."""
    if (length := batches.node.cardinality) <= 0:
        return
    expected = step % -(-length // accumulation) * accumulation
    if expected != batches.trained:
        raise CheckpointError(
            f"The data stopped after {batches.trained} batches of an epoch, but Trainer makes that "
            f"{expected} from step {step}, as an epoch now has another number of steps. Keep "
            "gradient_accumulation_steps, and the number of processes if for_rank drops a batch. "
            "To start an epoch afresh, pass ignore_data_skip=True."
        )


@contextlib.contextmanager
def _replaced(trainer: object, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. Unlike an override, this also wraps a subclass's method."""
    attributes = vars(trainer)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
