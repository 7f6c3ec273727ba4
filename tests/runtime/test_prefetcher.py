import gc
import itertools
import subprocess
import sys
import threading

import pytest

import feedline as fl
from tests.helpers import our_threads


def test_it_runs_ahead_on_another_thread_by_as_many_as_asked():
    made, threads = threading.Semaphore(0), set()

    def generate():
        for number in itertools.count():
            threads.add(threading.current_thread())
            made.release()
            yield number

    with iter(fl.Dataset.from_generator(generate).prefetch(3)) as iterator:
        next(iterator)
        assert all(made.acquire(timeout=30) for _ in range(4))
        assert not made.acquire(timeout=0.05)
    assert threading.current_thread() not in threads


def test_a_self_tuning_queue_keeps_within_its_budget():
    made = []
    arrays = fl.Dataset.range(300).map(lambda i: made.append(i) or [0.0] * 1000)
    for taken, _ in enumerate(arrays.prefetch().with_options(fl.Options(ram_budget=20_000)), 1):
        assert len(made) - taken <= 3


@pytest.mark.parametrize("error", [None, KeyError, KeyboardInterrupt])
def test_no_thread_outlives_a_loop(error):
    def loop():
        for _ in fl.Dataset.range(9).repeat().prefetch(2).batch(2).prefetch():
            assert len(our_threads()) == 2
            if error:
                raise error
            break

    if error:
        with pytest.raises(error):
            loop()
    else:
        loop()
    assert not our_threads()


def test_no_thread_outlives_a_loop_that_an_element_ends():
    with pytest.raises(ZeroDivisionError) as caught:
        for _ in fl.Dataset.range(99).map(lambda x: 1 // int(x)).prefetch(2):
            pass
    assert caught.value.__traceback__ is not None
    assert not our_threads()


def test_nor_one_whose_error_stood_for_an_inner_dataset():
    def breaking():
        yield from range(2)
        raise OSError("The connection broke.")

    def loop():
        rows = fl.Dataset.from_generator(breaking).repeat()
        groups = rows.group_by_window(lambda x: x % 2, lambda key, window: window, 2)
        choices = fl.Dataset.counter().map(lambda x: min(x, 1))
        mixed = fl.Dataset.choose_from_datasets([groups, fl.Dataset.counter()], choices)
        iterator = iter(mixed.prefetch(1))
        with pytest.raises(OSError, match="broke"):
            next(iterator)

    loop()
    gc.collect()
    assert not our_threads()


def test_close_from_another_thread_ends_a_search_that_never_would():
    started = threading.Event()
    endless = fl.Dataset.range(9).repeat().filter(lambda x: started.set() or False)
    iterator = iter(endless.prefetch(1))
    closer = threading.Thread(target=lambda: started.wait() and iterator.close())
    closer.start()
    assert list(iterator) == []
    closer.join()


def test_an_exit_from_user_code_reaches_the_consumer():
    with pytest.raises(SystemExit):
        list(fl.Dataset.range(3).map(lambda x: sys.exit(1)).prefetch(1))


@pytest.mark.parametrize(
    "source",
    [
        "fl.Dataset.range(9).repeat()",
        "fl.Dataset.range(9).map(lambda x: time.sleep(600 * x) or x)",
        "fl.Dataset.range(10**9).map(lambda x: x + 1).batch(10**6)",
        "fl.CsvDataset(sys.argv[1], buffer_size=1).repeat()",
    ],
)
def test_a_script_that_keeps_an_iterator_in_a_global_exits_cleanly(source, write):
    script = f"import sys, time, feedline as fl\nit = iter({source}.prefetch(5))\nnext(it)"
    command = [sys.executable, "-c", script, write("a\n" + "1\n" * 99)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
