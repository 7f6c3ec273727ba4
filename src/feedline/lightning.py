"""A Lightning data module for batched datasets. It needs the `lightning` extra."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from feedline.adapters.shares import WHOLE
from feedline.base.errors import CheckpointError
from feedline.base.extras import from_extra
from feedline.engine.handle import as_dataset

with from_extra("lightning", "train with Lightning"):
    from lightning.pytorch import Callback, LightningDataModule
    from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy

    from feedline.adapters.torch.dataset import TorchDataset
    from feedline.adapters.trainers import lightning_progress
    from feedline.adapters.trainers.evaluation_batches import EvenSteps
    from feedline.adapters.trainers.lightning_means import ExactMeans
    from feedline.adapters.trainers.replicas import Replica, batched_data, ranks_in
    from feedline.adapters.trainers.training_batches import TrainingBatches

__all__ = ["DataModule"]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Feeds Lightning batched datasets, or the results of their `to_torch()`.

    A dataset's batch is the global one, and is shared out as by `feedline.huggingface.Trainer`,
    except that with `for_rank(remainder="pad")` every step gets `(batch, mask)`. With
    `limit_train_batches`, each epoch is the start of a new order. To go through all the data in
    epochs of a fixed length, `repeat()` it.

    Each checkpoint holds the data's state, and a resume goes on after the last optimiser step,
    whichever hook saved it. So batches whose gradients were still accumulating come again, and an
    epoch that a limit cut short is finished. `restore=False` starts the data afresh.

    `validation` and `test` may be lists or dicts of datasets. `predict` runs on `test`.

    In evaluation, a rank that runs short divides its last batch, so that all take as many steps. If
    it has too few rows for that, as with unequal lanes, it ends early. So synchronise metrics by
    epoch, which is the default, and not by step. With a sharded model an early end is an error, as
    is a rank with no row at all. `for_rank(remainder="pad")` always gives equal steps.
    """

    def __init__(
        self, train: Any, validation: Any = None, test: Any = None, *, restore: bool = True
    ):
        super().__init__()
        self._train = batched_data(train, "train")
        self._validation = _each(validation, lambda data: batched_data(data, "validation"))
        self._test = _each(test, lambda data: batched_data(data, "test"))
        self._restore = restore
        self._loaded: Mapping[str, Any] | None = None
        self._follower: _Follower | None = None
        hooks = {"val_dataloader": validation, "test_dataloader": test, "predict_dataloader": test}
        for name, data in hooks.items():
            # Lightning assumes that a module has the data if it has the hook, so remove the hook.
            if data is None and getattr(type(self), name) is getattr(DataModule, name):
                setattr(self, name, None)

    def train_dataloader(self) -> Any:
        """This process's share of each training batch."""
        if (trainer := self.trainer) is None:
            data = self._train
            return (
                data if ranks_in(data._source) else as_dataset(data._source).for_rank().to_torch()
            )
        loaded, self._loaded = self._loaded, None
        is_resuming = trainer.state.fn == "fit" and trainer.fit_loop.is_resuming
        if is_resuming or self._follower not in trainer.callbacks:
            self._follower = follower = _Follower(_Batches(self._train, _replica_of(trainer)))
            others = [x for x in trainer.callbacks if not isinstance(x, _Follower)]
            trainer.callbacks = [*others, follower]
            if trainer.world_size > 1:
                ExactMeans.attach(trainer)
            follower.start(trainer)
            # A tuner resumes too, with no checkpoint of the user's.
            if is_resuming and self._restore and (loaded or trainer.ckpt_path):
                follower.restore(trainer, loaded)
        assert self._follower is not None
        return self._follower.batches

    def val_dataloader(self) -> Any:
        """This process's share of each validation batch."""
        return _each(self._validation, self._evaluation_batches)

    def test_dataloader(self) -> Any:
        """This process's share of each test batch."""
        return _each(self._test, self._evaluation_batches)

    def predict_dataloader(self) -> Any:
        """The same as `test_dataloader`."""
        return _each(self._test, self._evaluation_batches)

    def state_dict(self) -> dict[str, Any]:
        """The position of the training data on every process. All of them call this together."""
        if self._follower is None or self._follower not in self.trainer.callbacks:
            return dict(self._loaded or {"data": None})
        return self._follower.save(self.trainer)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Keep a state for the training that is being resumed."""
        self._loaded = state_dict

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_follower": None}

    def _evaluation_batches(self, data: TorchDataset) -> EvenSteps:
        if (trainer := self.trainer) is None:
            return EvenSteps(data, WHOLE, None, is_sharded=False)
        strategy = trainer.strategy
        is_sharded = not isinstance(strategy, DDPStrategy) or isinstance(
            strategy, DeepSpeedStrategy
        )
        batches = EvenSteps(data, _replica_of(trainer), strategy.root_device, is_sharded=is_sharded)
        batches.agree()
        if batches.is_uneven:
            ExactMeans.attach(trainer)
        return batches


class _Batches(TrainingBatches):
    def __init__(self, data: TorchDataset, replica: Replica):
        super().__init__(data, replica, hands_on_masks=True)
        self.is_held_back = False
        """Whether loops give nothing, because Lightning has yet to end an epoch that is used up."""

    def __iter__(self) -> Iterator[Any]:
        return iter(()) if self.is_held_back else super().__iter__()

    # Lightning warns that a loader without these can't be resumed. The module has the state.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        pass


class _Follower(Callback):  # type: ignore[misc]
    """Keeps the data's position in step with the optimiser."""

    def __init__(self, batches: _Batches):
        self.batches = batches
        self._place: dict[str, Any] | None = None
        """Lightning's epoch and batch count at the last optimiser step, and whether it was last."""
        self._latest: dict[str, int] = {}
        """The epoch and batch count at the latest batch, whose gradients may be accumulating."""
        self._step, self._weight = 0, 1.0
        self._is_active = False
        """False while the trainer fits to other data, since callbacks stay from fit to fit."""
        self._is_ending = False
        """Whether the last batch of an epoch has been trained on, and its end is yet to come."""

    def start(self, trainer: Any) -> None:
        if trainer.state.fn == "fit":
            self.batches.agree()
        self.batches.epoch = lightning_progress.epochs_ended(trainer)
        self._step = trainer.global_step

    def restore(self, trainer: Any, saved: Mapping[str, Any] | None) -> None:
        if saved is None:
            raise CheckpointError(
                f"The checkpoint has no state of a {type(trainer.datamodule).__name__}, so the "
                "data can't go on where it stopped. To start it afresh, pass restore=False."
            )
        if saved["data"] is None:
            return
        self.batches.restore(saved["data"])
        if (place := saved["place"]) is None:
            return
        self._place = dict(place)
        if not place["is_last"]:
            lightning_progress.resume_within(trainer, place["epoch"], place["batches"])
        elif lightning_progress.has_yet_to_end(trainer, place["epoch"]):
            self.batches.is_held_back = True
        else:
            lightning_progress.resume_after(trainer, place["epoch"])

    def save(self, trainer: Any) -> dict[str, Any]:
        if trainer.global_step != self._step:  # A callback before this one saves at a batch's end.
            self._mark_trained(trainer)
        place = self._place and dict(self._place)
        return {"data": self.batches.save(at_next_epoch=self._is_ending), "place": place}

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._is_active = getattr(trainer.datamodule, "_follower", None) is self
        self._step = trainer.global_step

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._weight = self.batches.take(module.device) if self._is_active else 1.0
        self._latest = {"epoch": trainer.current_epoch, "batches": index + 1}
        self._place = self._place or {**self._latest, "batches": index, "is_last": False}

    def on_before_backward(self, trainer: Any, module: Any, loss: Any) -> None:
        if (weight := self._weight) != 1:
            loss.register_hook(lambda gradient: gradient * weight)

    def on_train_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        if trainer.global_step != self._step or trainer.is_last_batch:
            self._mark_trained(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        """Lightning calls this also when it stops in mid-epoch, as at `max_steps`."""
        if self.batches.is_held_back:
            self.batches.is_held_back = False
        elif self._is_active and (trainer.is_last_batch or self.batches.is_used_up):
            self.batches.mark_trained()
            self.batches.end_epoch()
            self._place = {"epoch": trainer.current_epoch, "batches": 0, "is_last": True}
            self._is_ending = False

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        self.batches.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self.batches.close()

    def _mark_trained(self, trainer: Any) -> None:
        if self._is_active:
            self.batches.mark_trained()
            self._step, self._is_ending = trainer.global_step, trainer.is_last_batch
            self._place = {**self._latest, "is_last": self._is_ending}


def _replica_of(trainer: Any) -> Replica:
    sampler = trainer.distributed_sampler_kwargs
    return WHOLE if sampler is None else Replica(sampler["rank"], sampler["num_replicas"])


def _each(datasets: Any, function: Callable[[Any], Any]) -> Any:
    if isinstance(datasets, dict):
        return {name: function(data) for name, data in datasets.items()}
    if isinstance(datasets, list | tuple):
        return list(map(function, datasets))
    return None if datasets is None else function(datasets)
