import time
import types

import pytest

import feedline as fl
from feedline.base.cores import quotas
from feedline.engine.context import Context
from feedline.runtime import tuning
from tests.helpers import our_threads


def tuned(monkeypatch, computing, waiting, parallel, consumer=0.0, **options):
    """The width on 8 cores, for tasks of which `parallel` can compute at once."""
    clock = types.SimpleNamespace(now=0.0, used=0.0)
    times = {"perf_counter": lambda: clock.now, "process_time": lambda: clock.used}
    monkeypatch.setattr(tuning, "time", types.SimpleNamespace(**times))
    monkeypatch.setattr("feedline.engine.context.usable_cores", lambda: 8)
    climber = tuning.ThreadTuner(Context(fl.Options(**options), {}, None), None)
    for _ in range(20_000):
        step = max((computing + waiting) / climber.width, computing / parallel, consumer)
        clock.now, clock.used = clock.now + step, clock.used + computing
        climber.observe(1, step - consumer)
    return climber.settled


@pytest.mark.parametrize(
    ("work", "options", "width"),
    [
        ((1e-3, 0, 8), {}, 8),
        ((1e-3, 0, 1), {}, 8),
        ((1e-5, 5e-3, 1), {}, 128),
        ((1e-4, 3e-3, 1), {}, 32),
        ((1e-5, 5e-3, 1, 4e-4), {}, 16),
        ((1e-5, 5e-3, 1), {"max_threads": 3}, 3),
    ],
)
def test_threads_are_added_only_while_they_help(monkeypatch, work, options, width):
    assert tuned(monkeypatch, *work, **options) == width


def test_a_map_that_waits_gets_more_threads_than_there_are_cores():
    waits = fl.Dataset.counter().map(lambda x: time.sleep(0.005), fl.AUTOTUNE)
    for index, _ in enumerate(waits):
        if len(our_threads()) > Context(fl.Options(), {}, None).max_threads or index == 5000:
            break
    assert index < 5000


@pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")
def test_queues_stay_within_the_budget():
    calls = []
    large = fl.Dataset.counter().map(lambda x: (calls.append(time.sleep(0.002)), bytes(10**6)), -1)
    elements = large.prefetch().with_options(fl.Options(ram_budget=6 * 10**6)).take(150)
    assert max(len(calls) - index for index, _ in enumerate(elements, 1)) <= 8


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "max 100000"}, [3]),
        ("0::/", {"cpu.max": "50000 100000\n"}, [1]),
        (
            "3:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "100"},
            [4],
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, []),
    ],
)
def test_a_containers_quota_is_found(tmp_path, groups, files, expected):
    texts = {"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{k}": v for k, v in files.items()}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert quotas(tmp_path) == expected
