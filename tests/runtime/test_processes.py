import gc
import itertools
import os
import pickle
import signal
import threading
import time
import traceback

import numpy as np
import psutil
import pytest

import feedline as fl
from feedline.runtime import processes
from tests.helpers import (
    full_message,
    our_processes,
    our_threads,
    outcomes,
    plain,
    run_script,
    saved,
    stream,
)

pytestmark = pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")
TWO = {"num_parallel_calls": 2, "executor": "process"}


@pytest.fixture(autouse=True)
def _leaves_no_process():
    yield
    gc.collect()
    assert not our_processes()


def test_seeded_noise_is_the_same_however_it_is_run():
    def noisy(x, rng):
        time.sleep(int(x) % 3 / 1000)
        return x + rng.random() + fl.random.uniform([])

    def epochs(**options):
        dataset = fl.Dataset.range(20).random_map(noisy, 1, **options).repeat(2)
        return [plain(dataset), plain(dataset)]

    first, second = expected = epochs()
    assert len({*first, *second}) == 80
    for count, executor in itertools.product((1, 2, 4), ("thread", "process")):
        assert epochs(num_parallel_calls=count, executor=executor) == expected


def test_a_script_with_no_guard_or_source_works_and_ends_quietly():
    script = run_script("""
        import collections, os
        import feedline as fl
        os.fork = None
        Pair, scale = collections.namedtuple("Pair", "x process"), 3
        def make(offset):
            return lambda x: Pair(x * scale + offset, os.getpid())
        pairs = fl.Dataset.range(3).map(make(1), executor="process")
        print([int(x.x) for x in pairs if type(x) is Pair and x.process != os.getpid()])
        kept = iter(pairs.repeat().prefetch())
        next(kept)
    """)
    assert (*script.communicate(timeout=60), script.returncode) == (b"[1, 4, 7]\n", b"", 0)


def test_workers_last_across_epochs_and_see_captured_values_anew():
    scale = [1]
    dataset = fl.Dataset.range(40).map(lambda x: (os.getpid(), x * scale[0]), **TWO)
    first = {int(pid) for pid, _ in dataset.batch(1).take(30).unbatch()}
    scale[0] = 2
    pids, values = next(iter(list(dataset.batch(40))))
    assert first & set(pids)
    assert values[-1] == 78
    assert not our_threads()
    with iter(dataset) as elements:
        list(elements)
    assert not our_processes()


@pytest.mark.parametrize("memory", ["enough", "none", "full"])
def test_large_arrays_come_back_whole_and_writable(monkeypatch, memory):
    monkeypatch.setattr(processes, "SHARED_FOLDER", "/dev/shm" if memory != "none" else "/absent")
    before = os.listdir("/dev/shm")

    def double(x):
        import resource

        if memory == "full":
            resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        return x * 2, np.asfortranarray(x.reshape(100, -1))[::2], "text"

    source = fl.Dataset.from_tensor_slices(np.random.default_rng(0).random((30, 40_000)))
    found = list(source.map(double, **TWO))
    assert all(x.flags.writeable and x.flags.c_contiguous for row in found for x in row[:2])
    assert all(np.array_equal(a[0], 2 * b) for a, b in zip(found, source, strict=True))
    assert os.listdir("/dev/shm") == before


def test_a_traced_function_gives_the_same_dtypes_and_errors():
    table = np.arange(5)
    function = lambda x: (table[x] if x % 2 else 0.5, f"{x}")  # noqa: E731
    source = fl.Dataset.range(9)
    assert stream(source.map(function, **TWO).batch(2)) == stream(source.map(function).batch(2))


def test_an_exception_arrives_with_its_type_traceback_and_place(write):
    class OddError(Exception):
        def __init__(self, line, reason):
            super().__init__(f"{line} is {reason}")
            self.lock = threading.Lock()

    def inner_check(line):
        if line == "b":
            raise OddError(line, "bad")
        return line

    lines = fl.TextLineDataset(write("a\nb\nc\n", "lines.txt"))
    first, error, last = outcomes(lines.map(lambda line: inner_check(line), **TWO))
    assert (first, type(error), str(error), last) == ("a", OddError, "b is bad", "c")
    assert "lines.txt, line 2" in full_message(error)
    assert "in inner_check" in "".join(traceback.format_exception(error))


def test_what_can_not_be_pickled_says_so():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"(?s)has to be pickled.*In map"):
        iter(fl.Dataset.range(3).map(lambda x: lock, **TWO))
    locks = fl.Dataset.range(30).map(lambda x: threading.Lock() if x == 20 else 0, **TWO)
    assert [n for n, x in enumerate(outcomes(locks)) if isinstance(x, TypeError)] == [20]


def test_a_warning_is_given_where_the_consumer_is():
    import warnings

    with pytest.warns(UserWarning, match="careful"):
        list(fl.Dataset.range(1).map(lambda x: warnings.warn("careful", stacklevel=1), **TWO))


def dying(x, folder):
    """Once at 5, and always at 11."""
    if x == 11 or (x == 5 and not (folder / "died").exists()):
        (folder / "died").touch()
        os.kill(os.getpid(), signal.SIGKILL)
    return x


def test_a_dead_worker_is_replaced_and_an_element_that_kills_is_named(tmp_path):
    found = list(outcomes(fl.Dataset.range(20).map(lambda x: dying(x, tmp_path), **TWO)))
    assert isinstance(error := found.pop(11), fl.WorkerDiedError)
    assert "(Killed)" in str(error)
    assert "on element 11" in full_message(error)
    assert found == [x for x in range(20) if x != 11]


def test_an_interleave_goes_on_where_its_worker_died(tmp_path):
    def numbers(start):
        return fl.Dataset.range(start, start + 8).map(lambda x: dying(x, tmp_path))

    found = list(outcomes(fl.Dataset.range(0, 16, 8).interleave(numbers, 2, **TWO)))
    assert "item 3 of element 1" in full_message(found.pop(7))
    assert found == [0, 8, 1, 9, 2, 10, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("in_order", [True, False])
def test_an_interleave_resumes_in_processes_and_out_of_them(write, in_order):
    paths = [str(write("".join(f"{n}{x}\n" for x in range(40)), n)) for n in "abc"]

    def build(**options):
        read = lambda path: fl.TextLineDataset(path, buffer_size=16).shuffle(4, 1)  # noqa: E731
        return fl.Dataset.from_tensor_slices(paths).interleave(read, 2, **options)

    seen, state = [], saved(iter(build()))
    for options in [TWO | {"deterministic": in_order}, {}] * 3:
        with iter(build(**options)) as lines:
            lines.load_state_dict(state)
            seen += itertools.islice(lines, 21)
            state = saved(lines)
    arranged = list if in_order else sorted
    assert arranged(seen) == arranged(build())


@pytest.mark.parametrize("end", ["break", "raise", "close"])
def test_leaving_early_ends_busy_workers(end):
    slow = fl.Dataset.range(9).map(lambda x: time.sleep(600 * int(x > 0)), **TWO).prefetch(1)
    if end == "close":
        next(elements := iter(slow))
        threading.Timer(0.1, elements.close).start()
        assert list(elements) == []
        elements.close()
    else:
        with pytest.raises(ZeroDivisionError):  # noqa: PT012
            for _ in slow:
                if end == "break":
                    break
                raise ZeroDivisionError
            raise ZeroDivisionError
    assert not our_processes()
    assert not our_threads()


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_an_interrupted_or_killed_parent(sent):
    script = run_script(
        """
        import signal, time
        import feedline as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        slow = lambda x: time.sleep(600 * int(x > 0))
        for _ in fl.Dataset.range(9).map(slow, 2, executor="process"):
            print(flush=True)
        """,
        start_new_session=True,
    )
    script.stdout.readline()
    workers = psutil.Process(script.pid).children()
    os.killpg(script.pid, sent)
    _, errors = script.communicate(timeout=20)  # The workers hold these pipes too.
    assert len(workers) == 2
    assert (
        errors.count(b"KeyboardInterrupt") == errors.count(b"Traceback") == (sent == signal.SIGINT)
    )


@pytest.mark.slow
def test_memory_and_descriptors_are_flat_over_a_hundred_epochs():
    arrays = fl.Dataset.range(40).map(lambda x: np.full(25_000, hash(int(x))), **TWO)
    dataset, us, usage = (
        arrays.shuffle(10).batch(4, num_parallel_calls=2).prefetch(),
        psutil.Process(),
        [],
    )
    for _ in range(100):
        assert len(list(dataset)) == 10
        usage.append((sum(x.memory_info().rss for x in [us, *our_processes()]), us.num_fds()))
    (early, open_early), (late, open_late) = max(usage[10:40]), min(usage[80:])
    assert late - early < 100e6  # Each epoch makes 8 MB.
    assert open_late <= open_early


def test_tensors_of_any_kind_arrive_as_they_left():
    torch = pytest.importorskip("torch")
    tensors = [
        torch.arange(30_000.0).reshape(3, -1).T,
        torch.tensor(3),
        torch.ones(2, dtype=torch.bfloat16),
        torch.ones(2, requires_grad=True),
    ]
    parcel = processes.dumps(tensors, (buffers := []).append)
    for arrived, sent in zip(pickle.loads(parcel, buffers=buffers), tensors, strict=True):
        assert (arrived.dtype, arrived.requires_grad) == (sent.dtype, sent.requires_grad)
        assert arrived.equal(sent)
    assert len(parcel) < 10_000
