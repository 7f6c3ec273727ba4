"""`for_rank` in two processes that PyTorch has joined, with no `RANK` in their environment."""

import itertools
import json
import os
import random
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader

import feedline as fl

ALL = list(range(48))


def batches(seed=0):
    return fl.Dataset.range(48).shuffle(seed=seed).batch(8)


def rows(data):
    return [row for batch in data for row in batch.tolist()]


def epochs(data, count=3):
    return [rows(data) for _ in range(count)]


def defaults(rank):
    return epochs(batches().for_rank())


def with_a_launchers_variables(rank):
    """Lightning sets these, and not `RANK`."""
    os.environ.update(WORLD_SIZE="2", LOCAL_RANK=str(rank), NODE_RANK="0")
    return epochs(batches().for_rank().to_torch())


def with_peeks_on_one_rank(rank):
    data, seen = batches().for_rank(), []
    for _ in range(3):
        if rank == 0:
            next(iter(data)), list(data.take(1)), list(data.iterator(epoch=7))
        seen.append(rows(data))
    return seen


def in_loaders(rank):
    data = batches().for_rank().to_torch()
    options = {"num_workers": 2, "multiprocessing_context": "fork"}
    return epochs(DataLoader(data, batch_size=None, **options))


def left_early_with_set_epoch(rank):
    data, seen = batches().for_rank().to_torch(), []
    for epoch in range(4):
        data.set_epoch(epoch)
        list(itertools.islice(data, 3))
        data.set_epoch(epoch)
        seen.append(rows(data))
    return seen


def in_different_epochs(rank):
    data = batches().for_rank()
    if rank == 0:
        rows(data)
    torch.distributed.barrier()
    return rows(data)


def with_a_seed_each(rank):
    return rows(batches(seed=rank).for_rank())


def shuffled_beforehand(rank):
    order = random.Random(rank).sample(ALL, len(ALL))
    return rows(fl.Dataset.from_generator(lambda: iter(order)).batch(8).for_rank())


RIGHT = [
    defaults,
    with_a_launchers_variables,
    with_peeks_on_one_rank,
    in_loaders,
    left_early_with_set_epoch,
]
REFUSED = {
    in_different_epochs: "iterator(epoch=n)",
    with_a_seed_each: "another seed on another rank",
    shuffled_beforehand: "does not give the same elements every time",
}


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except fl.InvalidArgumentError as error:
        return str(error)
    finally:
        torch.distributed.barrier()


def one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    early = batches().for_rank()
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    results = {case.__name__: outcome(case, rank) for case in [*RIGHT, *REFUSED]}
    Path(folder, str(rank)).write_text(json.dumps(results | {"early": outcome(rows, early)}))
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(one_rank, (folder,), nprocs=2)
    ranks = [json.loads((folder / rank).read_text()) for rank in "01"]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


@pytest.mark.parametrize("case", RIGHT)
def test_each_rank_has_its_share_of_a_new_order_in_each_epoch(results, case):
    for rank, seen in enumerate(results[case.__name__]):
        own = batches().for_rank(rank, 2)
        assert seen == [rows(own.iterator(epoch=epoch)) for epoch in range(len(seen))]


@pytest.mark.parametrize("case", REFUSED)
def test_ranks_that_would_share_rows_are_stopped(results, case):
    assert any(REFUSED[case] in found for found in results[case.__name__])


def test_a_rank_that_was_built_before_its_group_is_refused(results):
    assert all("before the process group started" in found for found in results["early"])
