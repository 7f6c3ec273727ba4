import functools
import itertools
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline.engine.context import Context
from feedline.ops.calling.callers import Caller
from feedline.runtime import lookahead
from feedline.runtime.lookahead import AutomaticLookahead, Task
from tests.helpers import our_threads, stream


@pytest.mark.parametrize(
    ("length", "options", "threaded"),
    [
        (5_000, {"max_threads": 2}, True),
        (200, {"max_threads": 2}, False),
        (5_000, {"max_threads": 1}, False),
        (5_000, {"max_threads": 2, "optimize": False}, False),
    ],
)
def test_only_long_work_goes_to_threads_and_keeps_its_order(length, options, threaded):
    doubled = fl.Dataset.range(length).map(lambda x: x * 2).batch(10)
    with iter(doubled.with_options(fl.Options(block_bytes=800, **options))) as iterator:
        head = list(itertools.islice(iterator, length // 20))
        assert bool(our_threads()) == threaded
        assert np.array_equal(np.concatenate([*head, *iterator]), np.arange(length) * 2)


def context_of(**options):
    return Context(fl.Options(**options), {}, None)


def test_long_tasks_get_every_core():
    context, together = context_of(max_threads=16), threading.Barrier(16, timeout=10)
    calls = [functools.partial(time.sleep, 0.01)] * 2 + [together.wait] * 16
    tasks = (Task(call, context.block_bytes) for call in calls)
    try:
        assert len(AutomaticLookahead(context).all_results(lambda _: next(tasks, None))) == 16
    finally:
        context.resources.release()


def test_short_tasks_get_few_threads(monkeypatch):
    monkeypatch.setattr(lookahead, "_timed", lambda task: (task, task.run(), 0.001))
    context = context_of(max_threads=16)
    ahead = AutomaticLookahead(context)
    try:
        for _ in range(20):
            ahead.next_result(lambda _: Task(lambda: 1, context.block_bytes))
        assert ahead.pending == lookahead.LIGHT_THREADS
    finally:
        context.resources.release()


@pytest.mark.parametrize("batches_in_budget", [1, 6, 40])
def test_large_batches_keep_every_core_busy_within_the_budget(monkeypatch, batches_in_budget):
    together, calls, on_block = (
        threading.Barrier(16, timeout=10),
        itertools.count(),
        Caller.on_block,
    )
    rows_at_once = []

    def meet(self, block, positions):
        if next(calls) < 16:
            rows_at_once.append(len(block))
            together.wait()
        return on_block(self, block, positions)

    monkeypatch.setattr(Caller, "on_block", meet)
    pictures = fl.Dataset.from_tensor_slices(np.arange(2560.0)).map(lambda x: x * np.ones(1024))
    budget = batches_in_budget * 64 * 8192
    options = fl.Options(max_threads=16, block_bytes=8192, ram_budget=budget)
    batches = list(pictures.batch(64).with_options(options))
    assert np.array_equal(np.stack(batches)[..., -1], np.arange(2560).reshape(-1, 64))
    assert sum(rows_at_once) * 8192 <= 1.1 * budget


def test_a_bad_row_in_a_shared_batch_fails_only_that_batch():
    def make(x):
        return np.arange(99)[x + 1000 * (x == 70)] * np.ones(1024)

    pictures = fl.Dataset.from_tensor_slices(np.arange(99)).map(make).batch(32)
    options = {"block_bytes": 8192, "ram_budget": 64 * 8192}
    one, many = (
        stream(pictures.with_options(fl.Options(max_threads=n, **options))) for n in (1, 16)
    )
    assert many == one
    assert many[2] == ("error", "IndexError")
