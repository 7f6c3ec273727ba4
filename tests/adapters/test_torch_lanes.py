"""Lanes in a `DataLoader`'s workers, and on four processes that PyTorch has joined."""

import itertools
import json
import multiprocessing
import os
import threading
import time
import warnings
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl
from feedline.adapters.torch import loader_lanes
from tests.helpers import plain

D = fl.Dataset
pytestmark = [
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
    pytest.mark.filterwarnings("ignore:.*set_vital"),
    pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork"),
]
KEPT = [n for n in range(160) if n % 7 < n // 25]


def unequal(function=int):
    """The later lanes are much the longer."""
    return D.range(160).map(function).filter(lambda n: n % 7 < n // 25).shuffle(5, 0).lanes(8)


def rows(data):
    return [batch.tolist() for batch in data]


@pytest.mark.parametrize(("workers", "persistent"), [(2, False), (3, True), (9, False)])
def test_a_loaders_workers_share_out_the_lanes(workers, persistent):
    calls = multiprocessing.get_context("fork").Array("i", 9)

    def counted(n):
        calls[get_worker_info().id] += 1
        return n

    options = {"persistent_workers": persistent, "multiprocessing_context": "fork"}
    loader = DataLoader(unequal(counted).batch(8).to_torch(), None, num_workers=workers, **options)
    expected = unequal().batch(8)
    assert [rows(loader), rows(loader)] == [plain(expected), plain(expected)]
    assert sum(calls) == 2 * 160
    assert all(calls[: min(workers, 8)])
    next(iter(loader))
    assert sorted(itertools.chain(*rows(loader))) == KEPT


def test_spawned_workers_do_too_and_run_the_maps_after_the_lanes():
    def batches():
        ids = D.range(32).lanes(4).map(lambda n: (n + fl.random.uniform([]), os.getpid()), seed=0)
        return ids.batch(8).for_rank(1, 2)

    loader = DataLoader(batches().to_torch(), None, num_workers=2, multiprocessing_context="spawn")
    values, callers = zip(*loader, strict=True)
    assert rows(values) == [x.tolist() for x, _ in batches()]
    assert len(set(torch.cat(callers).tolist())) == 2


def test_a_stateful_loader_resumes_at_every_step():
    def loader():
        return StatefulDataLoader(unequal().batch(16).to_torch(), None, num_workers=2)

    expected = plain(unequal().batch(16))
    for step, _ in enumerate(first := loader(), 1):
        (second := loader()).load_state_dict(first.state_dict())
        assert rows(second) == expected[step:]


class Wrapper(IterableDataset):
    def __init__(self, loop):
        self.loop = loop

    def __iter__(self):
        return self.loop()


def test_a_wrapper_that_starts_late_gets_the_same_batches():
    def loop():
        yield from data

    data = unequal().batch(8).to_torch()
    assert rows(forked(Wrapper(loop), None)) == plain(unequal().batch(8))


def test_a_wrapper_that_joins_lanes_with_other_data_loses_none_of_it():
    def loop():
        return (batch + step for batch, step in zip(*feeds, strict=False))

    feeds = unequal().batch(8).to_torch(), D.range(99).to_torch()
    expected = [(batch + step).tolist() for step, batch in enumerate(unequal().batch(8))]
    assert rows(forked(Wrapper(loop), None)) == expected


def test_workers_that_would_each_make_the_feed_are_refused():
    shuffled = D.range(40).shuffle(40).batch(4)
    with pytest.raises(fl.LeakError, match="before the loader starts"):
        list(forked(Wrapper(lambda: iter(shuffled.to_torch())), None))


def test_an_error_in_another_workers_lane_reaches_the_loop():
    data = D.range(40).map(lambda n: 1 // int(n != 33)).lanes(4).batch(4).to_torch()
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(data, None, num_workers=2))


def forked(data, start, **options):
    """A loader whose two workers call `start` first."""
    options |= {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 20}
    return DataLoader(data, None, worker_init_fn=start, **options)


def test_two_loaders_with_one_seed_share_a_dataset():
    data = unequal().batch(8).to_torch()
    seeds = (torch.Generator().manual_seed(0) for _ in range(2))
    loops = [iter(forked(data, lambda n: time.sleep(0.3 * n), generator=x)) for x in seeds]
    for batches in zip(*zip(*loops, strict=True), strict=True):
        assert sorted(itertools.chain(*rows(batches))) == KEPT


@pytest.mark.filterwarnings("ignore:The loader's workers")
def test_a_worker_that_starts_late_or_fails_to_holds_nothing_up(monkeypatch):
    monkeypatch.setattr(loader_lanes, "_WAIT_FOR_OTHERS", 0.1)
    monkeypatch.setattr(loader_lanes, "_WAIT_AFTER_REFUSAL", 0.1)
    data = unequal().batch(8).to_torch()
    assert rows(forked(data, lambda n: time.sleep(0.6 * n))) == plain(unequal().batch(8))
    loop = iter(forked(data, lambda n: 1 / (1 - n)))
    with pytest.raises(ZeroDivisionError):
        list(loop)
    loop._shutdown_workers()  # The traceback keeps the loop, and so its workers, alive.


def unmasked(data):
    return [batch[mask].tolist() for batch, mask in data]


def padded(rank):
    data = unequal().batch(8).for_rank(remainder="pad")
    if rank == 0:
        next(iter(data))  # A peek on one rank waits for no other.
    return [unmasked(data), unmasked(data)]


def padded_ahead(rank):
    threads, all_reduce = set(), dist.all_reduce
    dist.all_reduce = lambda *x: threads.add(threading.current_thread().name) or all_reduce(*x)
    data = unequal().batch(8).for_rank(remainder="pad").map(lambda *x: x, 2).prefetch(3)
    seen = unmasked(data.to_torch())
    dist.all_reduce = all_reduce
    return seen, list(threads)


def dropped(rank):
    data = D.range(160).filter(lambda n: n % 7 <= n // 25).lanes(8).batch(8)
    with warnings.catch_warnings(record=True, action="always") as caught:
        return rows(data.for_rank(remainder="drop")), [str(x.message) for x in caught]


def in_pairs(rank):
    """Two processes hold one model between them, and so get the same rows."""
    group = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][rank % 2]
    return unmasked(unequal().batch(8).for_rank(remainder="pad", group=group))


def in_a_loader(rank):
    data = unequal().batch(8).for_rank(remainder="pad").to_torch()
    with pytest.raises(fl.FailedPreconditionError) as caught:
        list(DataLoader(data, None, num_workers=1, multiprocessing_context="fork"))
    return str(caught.value)


def checkpointed(rank, folder):
    """Four ranks save at each of some steps, and two go on."""
    pair, seen = dist.new_group([0, 1]), {}
    for steps in (0, 3, 9):
        data = unequal().batch(8).for_rank(remainder="pad").to_torch()
        seen[steps] = unmasked(itertools.islice(data, steps))
        dcp.save({"data": data}, checkpoint_id=f"{folder}/{steps}")
        if rank < 2:
            data = unequal().batch(8).for_rank(remainder="pad", group=pair).to_torch()
            dcp.load({"data": data}, checkpoint_id=f"{folder}/{steps}", process_group=pair)
            seen[steps] += unmasked(data)
    return list(seen.values())


def one_rank(rank, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    warnings.simplefilter("error", fl.CheckpointWarning)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=4)
    cases = padded, padded_ahead, dropped, in_pairs, in_a_loader
    results = {case.__name__: case(rank) for case in cases}
    results["checkpointed"] = checkpointed(rank, folder)
    Path(folder, f"{rank}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    torch.multiprocessing.spawn(one_rank, (folder,), nprocs=4)
    ranks = [json.loads((folder / f"{rank}.json").read_text()) for rank in range(4)]
    return {name: [rank[name] for rank in ranks] for name in ranks[0]}


def all_rows(ranks):
    return sorted(row for steps in ranks for batch in steps for row in batch)


def test_ranks_that_pad_end_together_and_lose_nothing(results):
    for epoch in zip(*results["padded"], strict=True):
        assert all_rows(epoch) == KEPT
        assert len(set(map(len, epoch))) == 1
        assert any(steps[-1] for steps in epoch)
    assert all(first != second for first, second in results["padded"])


def test_they_agree_on_the_consumers_thread(results):
    seen, threads = zip(*results["padded_ahead"], strict=True)
    assert list(seen) == [first for first, _ in results["padded"]]
    assert set(itertools.chain(*threads)) == {"MainThread"}


def test_ranks_that_drop_end_together_and_count_what_they_left(results):
    seen, messages = zip(*results["dropped"], strict=True)
    assert len({(len(steps), *map(len, steps)) for steps in seen}) == 1
    left = sum(int(x.split(" left ")[1].split()[0]) for x in itertools.chain(*messages))
    assert len(all_rows(seen)) + left == sum(n % 7 <= n // 25 for n in range(160))


def test_a_group_names_the_data_parallel_ranks(results):
    first, twin, second, _ = results["in_pairs"]
    assert first == twin
    assert all_rows([first, second]) == KEPT


def test_a_loaders_worker_never_takes_part_in_agreeing(results):
    assert all('executor="process"' in message for message in results["in_a_loader"])


def test_states_go_through_a_distributed_checkpoint_to_fewer_ranks(results):
    for ranks in zip(*results["checkpointed"], strict=True):
        assert all_rows(ranks) == KEPT
        assert len(ranks[0]) == len(ranks[1])
