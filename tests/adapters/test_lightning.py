import functools
import logging
import pickle

import numpy as np
import pytest
import torch
from lightning import pytorch as pl
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.tuner import Tuner

import feedline as fl
from feedline.lightning import DataModule
from tests.adapters.training_jobs import (
    ALLOWS_FORKS,
    FINITE_LANES,
    PIPELINES,
    assert_resumes_lose_no_example,
    batched,
    expected_steps,
    global_steps,
    note_when_trained,
    numbers,
    numbers_in,
    refusal,
    run_job,
    steps_of,
    unknown,
)

pytestmark = [
    ALLOWS_FORKS,
    pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning"),
    pytest.mark.filterwarnings("ignore:Be aware that when using `ckpt_path`"),
    pytest.mark.filterwarnings("ignore:You defined a `validation_step`"),
]
logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)


class Model(pl.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(64, 1)
        self.register_buffer("broadcast", torch.zeros(1))
        self.seen, self.places, self.evaluated, self.lr = [], [], [], 0.1

    def loss(self, batch):
        return (
            (self.table(batch["input_ids"]).mean((1, 2)) - batch["labels"][:, 0] / 64) ** 2
        ).mean()

    def training_step(self, batch, index):
        self.places.append((self.current_epoch, index))
        return note_when_trained(self.seen, batch, self.loss(batch))

    def validation_step(self, batch, index):
        self.evaluated.append(numbers_in(batch))
        rows = len(batch["labels"])
        self.log("loss", self.loss(batch), sync_dist=True, batch_size=rows)

    def test_step(self, batch, index):
        self.validation_step(batch, index)

    def predict_step(self, batch, index):
        return numbers_in(batch)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


class SaveEverywhere(pl.Callback):
    """Names each checkpoint by the number of batches that the weights account for."""

    def __init__(self, folder):
        self.folder, self.step, self.trained = folder, 0, 0

    def save(self, trainer, hook):
        if not trainer.sanity_checking:
            seen = len(trainer.lightning_module.seen)
            trainer.save_checkpoint(self.folder / f"{self.trained}-{hook}-{seen}.ckpt")

    def on_train_batch_end(self, trainer, module, *_):
        if trainer.global_step != self.step:
            self.step, self.trained = trainer.global_step, len(module.seen)
        self.save(trainer, "batch")

    def on_validation_end(self, trainer, module):
        self.save(trainer, "validation")

    def on_train_epoch_start(self, trainer, module):
        self.save(trainer, "start")

    def on_train_epoch_end(self, trainer, module):
        self.save(trainer, "end")


def trainer_for(strategy=DDPStrategy, **settings):
    quiet = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    if torch.distributed.is_initialized():
        settings |= {"devices": torch.distributed.get_world_size(), "strategy": strategy()}
    return pl.Trainer(accelerator="cpu", **dict.fromkeys(quiet, False) | settings)


def fit(data, checkpoint=None, validation=None, **settings):
    model = Model()
    module = data if isinstance(data, DataModule) else DataModule(data, validation)
    trainer_for(**settings).fit(model, module, ckpt_path=checkpoint)
    return {"seen": model.seen, "places": model.places, "weights": weights_of(model)}


def weights_of(model):
    return model.table.weight.detach().numpy()


VALIDATED = {"validation": batched(fl.Dataset.range(17))}
SCHEDULES = {
    "epochs": ("known", 6, {"max_epochs": 2}),
    "steps": ("short last batch", 7, {"max_steps": 7}),
    "steps and epochs": ("known", 6, {"max_steps": 50, "max_epochs": 2, **VALIDATED}),
    "unknown length": ("one row last", 6, {"max_epochs": 2, **VALIDATED}),
    "unknown length and steps": ("unknown", 7, {"max_steps": 7}),
    "accumulation": ("known", 6, {"max_epochs": 2, "accumulate_grad_batches": 2}),
    "accumulation with an unknown length": (
        "unknown",
        6,
        {"max_steps": 4, "accumulate_grad_batches": 2, "val_check_interval": 1, **VALIDATED},
    ),
    "limit": ("known", 6, {"max_epochs": 3, "limit_train_batches": 2}),
    "limit with an unknown length": ("unknown", 6, {"max_steps": 6, "limit_train_batches": 2}),
    "limit beyond the end": ("unknown", 6, {"max_epochs": 2, "limit_train_batches": 5}),
    "interval": ("known", 6, {"max_epochs": 2, "val_check_interval": 1, **VALIDATED}),
    "endless": ("endless", 5, {"max_steps": 5, "val_check_interval": 2, **VALIDATED}),
    "endless epochs": ("endless", 6, {"max_epochs": 3, "limit_train_batches": 2, **VALIDATED}),
    "endless lanes": ("endless lanes", 4, {"max_epochs": 2, "limit_train_batches": 2}),
    "reloading": ("unknown", 6, {"max_epochs": 2, "reload_dataloaders_every_n_epochs": 1}),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_resume_from_any_hook_on_any_number_of_processes_is_exact(tmp_path, schedule):
    name, count, settings = SCHEDULES[schedule]
    build = PIPELINES[name]
    limit = None if "endless" in name else settings.get("limit_train_batches")
    expected = expected_steps(build(), count, limit)

    def whole(folder):
        return fit(build(), callbacks=[SaveEverywhere(folder)], **settings)

    def resumed(paths):
        return [fit(build(), path, **settings) for path in paths]

    runs = {n: run_job(n, functools.partial(whole, tmp_path / str(n))) for n in (1, 2)}
    assert steps_of(runs[1]) == steps_of(runs[2]) == expected
    for before, after in [(1, 2), (2, 1)]:
        paths = sorted((tmp_path / str(before)).iterdir())
        assert len(paths) > count
        results = run_job(after, functools.partial(resumed, paths))
        for path, *rest in zip(paths, *results, strict=True):
            trained = int(path.name.partition("-")[0])
            assert steps_of(rest) == expected[trained:], path.name
            assert rest[0]["places"] == runs[1][0]["places"][trained:], path.name
            np.testing.assert_allclose(rest[0]["weights"], runs[1][0]["weights"], atol=1e-6)


@pytest.mark.parametrize("name", FINITE_LANES)
def test_finite_lanes_lose_no_example_whoever_resumes_them(tmp_path, name):
    build = FINITE_LANES[name]

    def whole(job):
        return fit(build(), None, build(), max_epochs=2, callbacks=[SaveEverywhere(tmp_path / job)])

    def resumed(job):
        paths = sorted((tmp_path / job).glob("*-batch-*"))
        return [fit(build(), path, max_epochs=2) for path in paths]

    assert_resumes_lose_no_example(build(), whole, resumed)


@pytest.mark.parametrize("name", ["known", "unknown", "endless"])
@pytest.mark.parametrize("stop", [3, 4])
def test_a_run_that_was_stopped_goes_on_where_it_was(tmp_path, name, stop):
    build, model = PIPELINES[name], Model()
    saver = pl.callbacks.ModelCheckpoint(tmp_path, "at the end")
    trainer = trainer_for(max_steps=stop, callbacks=[saver], enable_checkpointing=True)
    trainer.fit(model, DataModule(build()))
    trainer.save_checkpoint(tmp_path / "afterwards.ckpt")
    whole = fit(build(), max_steps=9)
    for path in (tmp_path / "at the end.ckpt", tmp_path / "afterwards.ckpt"):
        for limit in [{"max_steps": 9}] + [{"max_epochs": 3}] * (name != "endless"):
            rest = fit(build(), path, **limit)
            assert (rest["seen"], rest["places"]) == (whole["seen"][stop:], whole["places"][stop:])


def test_a_batch_that_failed_comes_again(tmp_path):
    class Failing(Model):
        def training_step(self, batch, index):
            if len(self.seen) == 5:
                raise MemoryError
            return super().training_step(batch, index)

    trainer, build = trainer_for(max_epochs=3), PIPELINES["unknown"]
    with pytest.raises(MemoryError):
        trainer.fit(Failing(), DataModule(build()))
    trainer.save_checkpoint(tmp_path / "failed.ckpt")
    rest = fit(build(), tmp_path / "failed.ckpt", max_epochs=3)
    assert steps_of([rest]) == expected_steps(build(), 9)[5:]


@pytest.mark.parametrize("name", ["unknown", "endless"])
def test_a_second_fit_goes_on_and_a_new_trainer_starts_afresh(name):
    module, model = DataModule(PIPELINES[name]()), Model()
    trainer = trainer_for(max_steps=2)
    trainer.fit(model, module)
    trainer.fit_loop.epoch_loop.max_steps = 7
    trainer.fit(model, module)
    assert global_steps([model.seen]) == expected_steps(PIPELINES[name](), 7)
    assert fit(module, max_steps=7)["seen"] == model.seen


def test_a_search_for_the_learning_rate_uses_up_no_data(tmp_path):
    module, model = DataModule(batched(numbers())), Model()
    trainer = trainer_for(max_epochs=2, default_root_dir=tmp_path)
    Tuner(trainer).lr_find(model, datamodule=module, num_training=15)
    model.seen.clear()
    trainer.fit(model, module)
    assert global_steps([model.seen]) == expected_steps(batched(numbers()), 8)


def test_every_form_of_a_dataset_gives_the_same_batches():
    early = pickle.dumps(DataModule(batched(numbers()).for_rank().map(lambda x: x).prefetch(2)))

    def job():
        forms = [
            pickle.loads(early),
            batched(numbers()).to_torch(),
            batched(numbers()).for_rank().to_torch(),
            batched(numbers()).for_rank(torch.distributed.get_rank(), 2),
        ]
        return [fit(data, max_epochs=2) for data in forms]

    for runs in zip(*run_job(2, job), strict=True):
        assert steps_of(runs) == expected_steps(batched(numbers()), 8)


def test_the_processes_of_one_replica_get_the_same_rows():
    class TensorParallel(DDPStrategy):
        @property
        def distributed_sampler_kwargs(self):
            return {"num_replicas": self.world_size // 2, "rank": self.global_rank // 2}

    runs = run_job(4, lambda: fit(batched(numbers(19)), max_epochs=1, strategy=TensorParallel))
    assert (runs[0]["seen"], runs[2]["seen"]) == (runs[1]["seen"], runs[3]["seen"])
    assert steps_of(runs[::2]) == expected_steps(batched(numbers(19)), 3)
    alone = fit(batched(numbers(19)), max_epochs=1)
    np.testing.assert_allclose(runs[0]["weights"], alone["weights"], atol=1e-6)


def never_empty(batch):
    assert len(batch["labels"])
    return batch


EVALUATED = {
    "odd": (19, lambda: batched(numbers(19))),
    "one row last": (17, lambda: batched(numbers(17))),
    "unknown length": (17, lambda: batched(numbers(18).filter(lambda number: number < 17))),
    "for_rank": (17, lambda: batched(numbers(17)).for_rank().map(never_empty).prefetch(1)),
    "lanes": (17, lambda: batched(numbers(17).lanes(2))),
    "filtered lanes": (13, lambda: batched(fl.Dataset.range(24).filter(lambda x: x < 13).lanes(2))),
    "one row each": (5, lambda: batched(numbers(5), 2).to_torch()),
}


@pytest.mark.parametrize("name", EVALUATED)
def test_evaluation_counts_each_example_once(name):
    count, build = EVALUATED[name]

    def job():
        trainer, model = trainer_for(max_epochs=1), Model()
        module = DataModule(batched(numbers()), build(), build())
        losses = [
            x(model, module, verbose=False)[0]["loss"] for x in (trainer.validate, trainer.test)
        ]
        predictions, model.evaluated = trainer.predict(model, module), []
        trainer_for(max_epochs=1, num_sanity_val_steps=0).fit(model, module)
        return losses, predictions, model.evaluated

    losses, predictions, validated = zip(*run_job(2, job), strict=True)
    rows = next(iter(batched(numbers(count), count).to_torch()))
    assert np.ravel(losses) == pytest.approx(Model().loss(rows).item())
    for ranks in (predictions, validated):
        assert sorted(x for steps in ranks for step in steps for x in step) == list(range(count))
        assert len(ranks[0]) == len(ranks[1]) or name in ("filtered lanes", "one row each")


def test_the_loader_of_a_module_with_no_trainer_is_right_or_refused():
    loader = DataModule(batched(numbers())).train_dataloader()
    steps = [sorted(numbers_in(batch)) for _ in range(2) for batch in loader]
    assert steps == expected_steps(batched(numbers()), 8)
    for message in run_job(2, lambda: refusal(lambda: list(loader))):
        assert "before the process group started" in message


def test_a_users_own_padding_is_handed_on_with_its_mask():
    data = batched(unknown(numbers(4)), 8).for_rank(remainder="pad")
    module = DataModule(data, {"one": data})
    for loader in (module.train_dataloader(), module.val_dataloader()["one"]):
        ((batch, mask),) = loader
        assert sorted(batch["input_ids"][mask, 0].tolist()) == [0, 1, 2, 3]


def test_what_would_go_wrong_is_refused_on_every_process():
    def job():
        rank = torch.distributed.get_rank()
        cases = {
            "has to be batched": (numbers(), None),
            "No DataLoader is needed": (torch.utils.data.DataLoader([1]), None),
            "with no shard": (batched(fl.Dataset.range(32).shard(2, rank)), None),
            "for_rank() with no numbers": (batched(numbers()).for_rank(1 - rank, 2), None),
            "run out of examples": (batched(numbers()), batched(numbers(1))),
        }
        for cure, (data, validation) in cases.items():
            assert cure in refusal(functools.partial(fit, data, None, validation, max_epochs=1))

    run_job(2, job)


def test_a_checkpoint_that_does_not_fit_is_refused_unless_the_data_is_to_start_afresh(tmp_path):
    class Renamed(DataModule):
        pass

    fit(batched(numbers()), max_epochs=1, callbacks=[SaveEverywhere(tmp_path)])
    resume = functools.partial(fit, checkpoint=tmp_path / "4-end-4.ckpt", max_epochs=2)
    other = batched(numbers(), 16)
    assert "another pipeline" in refusal(lambda: resume(other))
    assert "restore=False" in refusal(lambda: resume(Renamed(batched(numbers()))))
    assert steps_of([resume(DataModule(other, restore=False))]) == expected_steps(other, 4)[2:]
