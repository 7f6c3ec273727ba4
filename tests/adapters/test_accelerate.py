import functools
import itertools
import json

import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import gather_object
from torch.utils.data import DataLoader, IterableDataset

import feedline as fl
from tests.adapters.training_jobs import ALLOWS_FORKS, numbers, refusal, run_job

pytestmark = ALLOWS_FORKS


def prepared(data, dispatches, batch_size=None, **options):
    config = DataLoaderConfiguration(dispatch_batches=dispatches)
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    return accelerator.prepare(DataLoader(data, batch_size=batch_size, **options))


def rows_of(loader):
    return [row for batch in loader for row in batch.ravel().tolist()]


class Wrapper(IterableDataset):
    def __init__(self, data):
        self.data = data

    def __iter__(self):
        yield from self.data


@pytest.mark.parametrize("dispatches", [None, True, False])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_prepared_loader_never_shares_out_again(dispatches, workers):
    def job():
        shard = fl.Dataset.range(32).shard(2, torch.distributed.get_rank()).batch(4)
        for data, size in itertools.product([numbers().batch(8).for_rank(), shard], [None, 1]):
            loader = prepared(data.to_torch(), dispatches, size, num_workers=workers)
            assert "the model and the optimiser alone" in refusal(functools.partial(list, loader))

    run_job(2, job)


@pytest.mark.parametrize("start", [None, "fork", "spawn"])
def test_nor_does_it_through_a_wrapper(start):
    def job():
        options = {"num_workers": 1, "multiprocessing_context": start} if start else {}
        return list(prepared(Wrapper(numbers().batch(8).for_rank().to_torch()), True, **options))

    with pytest.raises(fl.InvalidArgumentError, match="shared out already"):
        run_job(2, job)


def test_what_accelerate_alone_shares_out_is_left_to_it():
    def job():
        batches, rows = numbers().batch(8).to_torch(), numbers().to_torch()
        assert "batch_size=None" in refusal(lambda: list(prepared(batches, False)))
        loaders = [prepared(batches, True), prepared(rows, True, 4), prepared(rows, False, 4)]
        return list(map(rows_of, loaders))

    for first, second in zip(*run_job(2, job), strict=True):
        assert sorted(first + second) == list(range(32))


def test_one_process_has_nothing_to_lose():
    data = numbers().batch(8).for_rank().to_torch()
    assert sorted(*run_job(1, lambda: rows_of(prepared(data, None)))) == list(range(32))


@pytest.mark.parametrize("processes", [1, 2])
def test_the_manuals_recipe_resumes_from_any_step(tmp_path, processes):
    def train(checkpoint=None):
        accelerator, seen, epoch = Accelerator(cpu=True), [], 0
        data = numbers().batch(8).for_rank().to_torch(accelerator.device)
        if checkpoint:
            epoch, states = json.loads(checkpoint)
            data.load_state_dict(states)
        for epoch in range(epoch, 2):  # noqa: B020
            for batch in data:
                saved = json.dumps([epoch, gather_object([data.state_dict()])])
                seen.append((accelerator.gather(batch).tolist(), saved))
        return seen

    steps, checkpoints = zip(*run_job(2, train)[0], strict=True)
    whole = numbers().batch(8)
    assert list(steps) == [batch.tolist() for _ in range(2) for batch in whole]
    for step, rest in enumerate(run_job(processes, lambda: list(map(train, checkpoints)))[0], 1):
        assert tuple(batch for batch, _ in rest) == steps[step:]


def test_the_manuals_recipe_evaluates_each_example_once():
    def job():
        accelerator = Accelerator(cpu=True)
        data = fl.Dataset.range(17).batch(8).for_rank(remainder="pad").to_torch(accelerator.device)
        return rows_of(accelerator.gather(x)[accelerator.gather(mask)] for x, mask in data)

    assert run_job(2, job) == [list(range(17))] * 2
