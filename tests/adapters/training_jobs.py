"""What the trainers' tests share: datasets, and jobs of several processes.

The processes are forked, which spares each the import of a trainer, and are joined over loopback.
"""

import functools
import gc
import itertools
import multiprocessing
import os
import pickle
import tempfile
import traceback
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from accelerate.state import AcceleratorState, GradientState

import feedline as fl

torch.set_num_threads(1)  # A fork loses the threads of a pool.

ALLOWS_FORKS = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def run_job(processes, function):
    """What `function()` returns in each process. An error in one is raised here."""
    gc.freeze()  # Trainers collect garbage often, and would walk all that has been imported.
    if processes == 1:
        forget_accelerate()
        return [function()]
    context = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder:
        places = [(function, rank, processes, folder) for rank in range(processes)]
        job = [context.Process(target=_one_process, args=place) for place in places]
        try:
            for process in job:
                process.start()
            for process in job:
                process.join(120)
            assert [process.exitcode for process in job] == [0] * processes
        finally:
            for process in filter(lambda process: process.is_alive(), job):
                process.kill()
        results = [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(processes)]
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _one_process(function, rank, processes, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    os.environ.update(WORLD_SIZE=str(processes), LOCAL_WORLD_SIZE=str(processes))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="1", OMP_NUM_THREADS="1")
    forget_accelerate()
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=30), processes, rank
    )
    try:
        result = function()
    except Exception as error:
        result = error
        error.add_note(f"On rank {rank}: {traceback.format_exc()}")
    Path(folder, str(rank)).write_bytes(pickle.dumps(result))


def forget_accelerate():
    """Accelerate keeps what it learnt of the processes in global state."""
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()


def refusal(function):
    """The message of the error that `function()` has to raise."""
    try:
        function()
    except fl.Error as error:
        return str(error)
    raise AssertionError("Nothing was refused.")


def example(number):
    """Four tokens, of which the first is the example's number. Their labels are unequally many."""
    tokens = (number + np.arange(4) * 7) % 64
    return {"input_ids": tokens, "labels": np.where(np.arange(4) < 2 + number % 3, tokens, -100)}


def numbers(count=32):
    return fl.Dataset.range(count).shuffle(count, seed=0)


def unknown(dataset):
    return dataset.filter(lambda number: number != 5)


def batched(dataset, size=8):
    return dataset.map(example).batch(size)


PIPELINES = {
    "known": lambda: batched(numbers(24)),
    "unknown": lambda: batched(unknown(numbers(25))),
    "endless": lambda: batched(numbers(20).repeat()),
    "short last batch": lambda: batched(numbers(19)),
    "one row last": lambda: batched(unknown(numbers(18))),
    "endless lanes": lambda: batched(unknown(numbers(20)).repeat().shuffle(3, seed=0).lanes(4)),
}
"""Those that end have three batches."""

FINITE_LANES = {
    "known": lambda: batched(numbers(19).lanes(4)),
    # The first rank's lanes are much the shorter in epoch 0, and the second's in epoch 1.
    "unknown": lambda: batched(fl.Dataset.range(24).filter(lambda x: x > 4).shuffle(9, 0).lanes(2)),
}


def numbers_in(batch):
    return batch["input_ids"][:, 0].tolist()


def expected_steps(dataset, count, per_epoch=None):
    """The examples in each of the first `count` global batches, over as many epochs as needed."""
    steps, epoch = [], 0
    while len(steps) < count:
        batches = dataset.take(per_epoch or count).iterator(epoch=epoch)
        steps, epoch = steps + [sorted(numbers_in(batch)) for batch in batches], epoch + 1
    return steps[:count]


def note_when_trained(seen, batch, loss):
    """Add a batch's examples to `seen` in the backward pass. A stand-in has no gradient."""
    loss.register_hook(lambda gradient: seen.append(numbers_in(batch) if gradient else []))
    return loss


def global_steps(seen):
    """The examples in each step of all processes."""
    return [sorted(itertools.chain(*shares)) for shares in zip(*seen, strict=True)]


def steps_of(runs):
    return global_steps([run["seen"] for run in runs])


def assert_resumes_lose_no_example(dataset, train, resume):
    """Train two epochs on one process and on two, and resume from each step on both.

    `train(name)` saves each step under that name, and `resume(name)` gives a run from each.
    """
    for before in (1, 2):
        whole = steps_of(run_job(before, functools.partial(train, str(before))))
        for after in (1, 2):
            results = run_job(after, functools.partial(resume, str(before)))
            assert results[0]
            for step, rest in enumerate(map(steps_of, zip(*results, strict=True)), 1):
                assert_each_epoch_has_every_example(whole[:step] + rest, dataset, 2)
                assert rest == whole[step:] or before != after


def assert_each_epoch_has_every_example(steps, dataset, epochs):
    """Once a lane has ended, the steps depend on the number of processes, but no epoch does."""
    rows = sorted(x for batch in dataset.iterator(epoch=0) for x in numbers_in(batch))
    seen = [x for step in steps for x in step]
    found = [seen[epoch * len(rows) :][: len(rows)] for epoch in range(epochs)]
    assert list(map(sorted, found)) == [rows] * epochs
    assert found[0] != found[1]
