import functools
import json
import shutil

import numpy as np
import pytest
import torch
import transformers

import feedline as fl
from feedline.huggingface import Trainer
from tests.adapters.training_jobs import (
    ALLOWS_FORKS,
    FINITE_LANES,
    PIPELINES,
    assert_resumes_lose_no_example,
    batched,
    example,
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

pytestmark = ALLOWS_FORKS


def language_model():
    """Its loss is divided by the number of labels on all processes."""
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=64, num_hidden_layers=1, use_cache=False, **sizes)
    return transformers.LlamaForCausalLM(config)


class RowModel(torch.nn.Module):
    """Its loss is a mean over its own rows."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(64, 1)

    def forward(self, input_ids, labels):
        errors = (self.table(input_ids).mean((1, 2)) - labels[:, 0] / 64) ** 2
        return {"loss": errors.mean(), "logits": errors}


def trainer_for(folder, data, model=RowModel, kind=Trainer, more=None, **settings):
    defaults = {"save_strategy": "no", "logging_steps": 1, "optim": "sgd", "learning_rate": 0.1}
    settings = {"use_cpu": True, "disable_tqdm": True, "report_to": []} | defaults | settings
    arguments = transformers.TrainingArguments(str(folder), **settings)
    torch.manual_seed(0)
    trainer = kind(model(), arguments, train_dataset=data, **more or {})
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def train(folder, data, checkpoint=None, **settings):
    trainer, seen = trainer_for(folder, data, **settings), []

    def note(model, _, inputs, outputs):
        if model.training:
            note_when_trained(seen, inputs, outputs["loss"])

    trainer.model.register_forward_hook(note, with_kwargs=True)
    trainer.train(checkpoint and str(checkpoint))
    logs = [entry for entry in trainer.state.log_history if "loss" in entry]
    return {
        "seen": seen,
        "weights": np.concatenate([x.detach().ravel().numpy() for x in trainer.model.parameters()]),
        "losses": [entry["loss"] for entry in logs],
        "epochs": [entry["epoch"] for entry in logs],
    }


def assert_same_training(run, other):
    np.testing.assert_allclose(run["weights"], other["weights"], atol=1e-5)
    np.testing.assert_allclose(run["losses"], other["losses"], rtol=1e-4)
    assert run["epochs"] == other["epochs"]


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_resume_from_any_step_on_any_number_of_processes_is_exact(tmp_path, name, accumulation):
    steps, build = 7 if accumulation == 1 else 5, PIPELINES[name]
    settings = {"max_steps": steps, "gradient_accumulation_steps": accumulation}
    sizes = [1] * 7 if accumulation == 1 else [2] * 5 if "endless" in name else [2, 1, 2, 1, 2]
    expected = expected_steps(build(), sum(sizes))

    def whole(folder):
        return train(folder, build(), save_strategy="steps", save_steps=1, **settings)

    def resumed(folder):
        checkpoints = (folder / f"checkpoint-{step}" for step in range(1, steps))
        return [train(tmp_path / "later", build(), path, **settings) for path in checkpoints]

    runs = {n: run_job(n, functools.partial(whole, tmp_path / str(n))) for n in (1, 2)}
    assert steps_of(runs[1]) == steps_of(runs[2]) == expected
    assert_same_training(runs[1][0], runs[2][0])
    for before, after in [(1, 2), (2, 1)] if accumulation == 1 else [(1, 1), (2, 2)]:
        results = run_job(after, functools.partial(resumed, tmp_path / str(before)))
        for step, rest in enumerate(zip(*results, strict=True), 1):
            assert steps_of(rest) == expected[sum(sizes[:step]) :]
            assert_same_training(rest[0], runs[1][0])


@pytest.mark.parametrize("name", FINITE_LANES)
def test_finite_lanes_lose_no_example_whoever_resumes_them(tmp_path, name):
    build = FINITE_LANES[name]

    def whole(job):
        return train(tmp_path / job, build(), max_steps=8, save_strategy="steps", save_steps=1)

    def resumed(job):
        checkpoints = (tmp_path / job / f"checkpoint-{step}" for step in range(1, 5))
        return [train(tmp_path / "later", build(), path, max_steps=8) for path in checkpoints]

    assert_resumes_lose_no_example(build(), whole, resumed)


@pytest.mark.parametrize("name", ["known", "unknown", "endless"])
def test_checkpoints_at_the_ends_of_epochs_and_of_a_shorter_run_resume(tmp_path, name):
    build = PIPELINES[name]

    def job():
        train(tmp_path, build(), save_strategy="epoch", max_steps=7)
        checkpoints = {int(path.name[11:]): path for path in tmp_path.glob("checkpoint-*")}
        later = tmp_path / "later"
        return {step: train(later, build(), x, max_steps=10) for step, x in checkpoints.items()}

    (rests,) = run_job(1, job)
    assert sorted(rests) == ([7] if name == "endless" else [3, 6, 7])
    for step, rest in rests.items():
        assert steps_of([rest]) == expected_steps(build(), 10)[step:]


def test_an_order_with_no_seed_is_resumed_in_later_epochs_too(tmp_path):
    def run(checkpoint=None, **settings):
        data = batched(fl.Dataset.range(24).shuffle(24))
        return run_job(1, lambda: train(tmp_path, data, checkpoint, **settings))[0]["seen"]

    whole = run(save_strategy="epoch")
    assert run(tmp_path / "checkpoint-3") == whole[3:]


@pytest.mark.parametrize("name", ["short last batch", "one row last"])
def test_the_loss_of_a_language_model_is_that_of_one_process(tmp_path, name):
    settings = {"model": language_model, "max_steps": 4, "gradient_accumulation_steps": 2}
    alone, together = (
        run_job(n, lambda: train(tmp_path, PIPELINES[name](), **settings))[0] for n in (1, 2)
    )
    assert_same_training(alone, together)


def test_every_form_of_a_dataset_gives_the_same_batches(tmp_path):
    early = batched(numbers()).for_rank()

    def job():
        forms = [
            early,
            batched(numbers()).to_torch(),
            batched(numbers()).for_rank().to_torch(),
            batched(numbers()).for_rank(torch.distributed.get_rank(), 2),
            batched(numbers()).for_rank(remainder="pad"),
            batched(numbers()).for_rank().map(lambda x: x | {"unused": x["labels"]}).prefetch(2),
            numbers().map(example).batch(8, collate_fn=transformers.default_data_collator),
        ]
        return [train(tmp_path, data, num_train_epochs=2) for data in forms]

    for runs in zip(*run_job(2, job), strict=True):
        assert steps_of(runs) == expected_steps(batched(numbers()), 8)


def test_the_figures_follow_from_the_dataset(tmp_path):
    def job():
        settings = {"num_train_epochs": 2, "gradient_accumulation_steps": 2}
        trainer = trainer_for(tmp_path, batched(numbers(19)), **settings)
        metrics = trainer.train().metrics
        samples = metrics["train_samples_per_second"] / metrics["train_steps_per_second"] * 4
        examples = trainer.num_examples(trainer.get_train_dataloader())
        size = trainer.get_total_train_batch_size(trainer.args)
        epochs = train(tmp_path, PIPELINES["unknown"](), max_steps=7)["epochs"]
        return trainer.state.max_steps, metrics["epoch"], round(samples), examples, size, epochs

    assert run_job(2, job) == [(4, 2.0, 38, 19, 16, [0, 0, 0, 1, 1, 1, 2])] * 2


def test_the_processes_of_one_replica_get_the_same_rows(tmp_path):
    class TensorParallel(Trainer):
        def get_tp_size(self):
            return 2

    def job():
        data = batched(numbers(19)).for_rank(remainder="pad")
        seen = train(tmp_path, data, kind=TensorParallel, max_steps=3)["seen"]
        output = trainer_for(tmp_path, None, kind=TensorParallel).predict(data)
        return seen, output.label_ids[:, 0].tolist()

    seen, predicted = zip(*run_job(4, job), strict=True)
    assert (seen[0], seen[2]) == (seen[1], seen[3])
    assert global_steps(seen[::2]) == expected_steps(batched(numbers(19)), 3)
    assert predicted == ([x for batch in batched(numbers(19)) for x in numbers_in(batch)],) * 4


def never_empty(batch):
    assert len(batch["labels"])
    return batch


EVALUATED = {
    "even": lambda: batched(fl.Dataset.range(16)),
    "odd": lambda: batched(fl.Dataset.range(19)),
    "one row last": lambda: batched(fl.Dataset.range(17)),
    "one row": lambda: batched(fl.Dataset.range(1)),
    "odd batches": lambda: batched(unknown(fl.Dataset.range(12)), 5).to_torch(),
    "for_rank": lambda: batched(fl.Dataset.range(17)).for_rank().map(never_empty).prefetch(1),
    "padded": lambda: batched(fl.Dataset.range(17)).for_rank(remainder="pad"),
}


@pytest.mark.parametrize("model", [RowModel, language_model])
def test_evaluation_counts_each_example_once(tmp_path, model):
    def compute_metrics(found):
        return {"labels": len(found.label_ids), "losses": len(found.losses)}

    def job():
        more = {"compute_metrics": compute_metrics}
        trainer = trainer_for(tmp_path, None, model, more=more, include_for_metrics=["loss"])
        data = {name: build() for name, build in EVALUATED.items()}
        return trainer.evaluate(data), {name: trainer.predict(x) for name, x in data.items()}

    (metrics_alone, alone), *together = run_job(1, job) + run_job(2, job)
    for name, count in zip(EVALUATED, [16, 19, 17, 1, 11, 17, 17], strict=True):
        order = [x for x in range(20) if x != 5 or name != "odd batches"][:count]
        for metrics, outputs in together:
            assert metrics[f"eval_{name}_labels"] == metrics[f"eval_{name}_losses"] == count
            loss = metrics_alone[f"eval_{name}_loss"]
            assert metrics[f"eval_{name}_loss"] == pytest.approx(loss, rel=1e-5)
            assert outputs[name].label_ids[:, 0].tolist() == order
            np.testing.assert_allclose(
                outputs[name].predictions, alone[name].predictions, atol=1e-5
            )
        if model is RowModel:
            assert loss == pytest.approx(alone[name].predictions.mean())


@pytest.mark.parametrize("name", FINITE_LANES)
def test_evaluation_counts_each_example_of_lanes_once(tmp_path, name):
    build = FINITE_LANES[name]
    for output in run_job(2, lambda: trainer_for(tmp_path, None).predict(build())):
        examples = sorted(x for batch in build() for x in numbers_in(batch))
        assert sorted(output.label_ids[:, 0].tolist()) == examples
        assert output.metrics["test_loss"] == pytest.approx(output.predictions.mean())


def test_metrics_by_batch_end_at_the_last_and_evaluating_leaves_training_alone(tmp_path):
    def job():
        calls = []

        def compute_metrics(found, compute_result):
            calls.append((len(found.label_ids), compute_result))
            return {}

        data = PIPELINES["one row last"]()
        more = {"eval_dataset": data, "compute_metrics": compute_metrics}
        settings = {"eval_strategy": "steps", "eval_steps": 2, "batch_eval_metrics": True}
        return calls, train(tmp_path, data, more=more, max_steps=4, **settings)

    (plain,) = run_job(1, lambda: train(tmp_path, PIPELINES["one row last"](), max_steps=4))
    for calls, run in run_job(2, job):
        assert calls == [(8, False), (8, False), (1, True)] * 2
        assert_same_training(run, plain)


def test_each_loop_of_ones_own_over_the_loader_is_the_next_epoch(tmp_path):
    (loader,) = run_job(1, lambda: trainer_for(tmp_path, batched(numbers())).get_train_dataloader())
    steps = [sorted(numbers_in(batch)) for _ in range(2) for batch in loader]
    assert steps == expected_steps(batched(numbers()), 8)


def test_it_combines_with_a_subclass_that_generates(tmp_path):
    class Generating(Trainer, transformers.Seq2SeqTrainer):
        pass

    def job():
        settings = {"predict_with_generate": True, "generation_max_length": 6}
        arguments = transformers.Seq2SeqTrainingArguments(str(tmp_path), use_cpu=True, **settings)
        torch.manual_seed(0)
        trainer = Generating(language_model(), arguments)
        trainer.model.config.pad_token_id = 0
        return trainer.predict(EVALUATED["one row last"]()).predictions[:, 0].tolist()

    assert run_job(2, job) == [list(range(17))] * 2


def test_other_datasets_are_handled_as_usual(tmp_path):
    rows = list(map(example, range(16)))
    ours, stock = (
        run_job(1, functools.partial(train, tmp_path, rows, kind=kind))[0]
        for kind in (Trainer, transformers.Trainer)
    )
    assert ours["seen"] == stock["seen"]
    assert_same_training(ours, stock)


def test_what_would_go_wrong_is_refused_on_every_process(tmp_path):
    def job():
        rank = torch.distributed.get_rank()
        whole = batched(numbers())
        collator = {"data_collator": transformers.default_data_collator}
        cases = {
            "has to be batched": (numbers().map(example), None),
            "with no shard": (batched(fl.Dataset.range(32).shard(2, rank)), None),
            "for_rank() with no numbers": (batched(numbers()).for_rank(1 - rank, 2), None),
            "dict of the model's arguments": (numbers().batch(8), None),
            "Leave out for_rank": (batched(numbers()).for_rank(remainder="uneven"), None),
            "no for_rank or shard": (batched(numbers()).for_rank().concatenate(whole), None),
            "collate_fn=data_collator": (batched(numbers()), collator),
        }
        for cure, (data, more) in cases.items():
            assert cure in refusal(functools.partial(train, tmp_path, data, more=more))

    run_job(2, job)


def test_a_checkpoint_that_does_not_fit_is_refused_unless_the_data_is_to_start_afresh(tmp_path):
    def job():
        data, checkpoint = batched(numbers()), tmp_path / "checkpoint-5"
        train(tmp_path, data, save_strategy="steps", save_steps=5, max_steps=5)
        assert json.loads((checkpoint / "feedline_state.json").read_text())["batches"] == 1
        assert steps_of([train(tmp_path, data, checkpoint, max_steps=7)]) == expected[5:7]
        resume = functools.partial(train, tmp_path, checkpoint=checkpoint, max_steps=7)
        assert "another pipeline" in refusal(lambda: resume(batched(numbers(), 4)))
        assert "number of steps" in refusal(lambda: resume(data, gradient_accumulation_steps=2))
        shutil.move(checkpoint / "feedline_state.json", tmp_path)
        assert "ignore_data_skip=True" in refusal(lambda: resume(data))
        assert steps_of([resume(data, ignore_data_skip=True)]) == expected[4:6]

    expected = expected_steps(batched(numbers()), 7)
    run_job(1, job)


@pytest.mark.parametrize("processes", [1, 2])
def test_the_stock_trainer_is_refused_what_it_would_share_out_or_batch_again(tmp_path, processes):
    def job():
        for data in (batched(numbers()).for_rank(), batched(numbers())):
            for dispatches in (True, False):
                config = {"dispatch_batches": dispatches}
                stock = functools.partial(
                    trainer_for, tmp_path, kind=transformers.Trainer, accelerator_config=config
                )
                cure = "feedline.huggingface.Trainer"
                assert cure in refusal(stock(data.to_torch(), max_steps=2).train)
                assert cure in refusal(functools.partial(stock(None).predict, data.to_torch()))
                if processes == 1 or not dispatches:  # Otherwise only one rank reads, and fails.
                    assert cure in refusal(stock(data, max_steps=2).train)
        rows = numbers().map(example).to_torch()
        return train(tmp_path, rows, kind=transformers.Trainer, num_train_epochs=1)

    steps = steps_of(run_job(processes, job))
    assert sorted(x for step in steps for x in step) == list(range(32))
