import os
import subprocess
import sys
import threading

import pytest

import feedline as fl
from tests.helpers import plain, saved


def test_the_end_is_the_end_every_time():
    iterator = iter(fl.Dataset.range(1))
    assert [next(iterator, None) for _ in range(3)] == [0, None, None]


def test_a_closed_iterator_gives_no_more_but_can_be_saved_and_restored():
    with iter(fl.Dataset.range(9).filter(lambda x: x > 3).prefetch()) as iterator:
        next(iterator)
    iterator.close()
    assert list(iterator) == []
    iterator.load_state_dict(saved(iterator))
    assert plain(iterator) == [5, 6, 7, 8]


def test_threads_that_share_an_iterator_get_each_element_once():
    iterator, seen = iter(fl.Dataset.range(4_000).map(int).prefetch(4)), []
    threads = [threading.Thread(target=lambda: seen.extend(list(iterator))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(seen) == list(range(4_000))


def test_after_ctrl_c_it_goes_on_with_nothing_lost():
    interrupts = [KeyboardInterrupt()]

    def interrupted(x):
        if x == 7 and interrupts:
            raise interrupts.pop()
        return x

    iterator, seen = iter(fl.Dataset.range(12).map(interrupted).shuffle(3, 0).batch(2)), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(iterator)
    assert plain([*seen, *iterator]) == plain(fl.Dataset.range(12).shuffle(3, 0).batch(2))


def test_it_can_be_saved_while_another_thread_waits_in_it():
    inside, release = threading.Event(), threading.Event()
    iterator = iter(fl.Dataset.range(3).map(lambda x: inside.set() or release.wait()))
    consumer = threading.Thread(target=next, args=[iterator])
    consumer.start()
    inside.wait()
    assert iterator.state_dict()["position"] == 0
    release.set()
    consumer.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_each_process_gets_the_rest(write):
    script = """
import os, sys, feedline as fl
lines = iter(fl.TextLineDataset(sys.argv[1], buffer_size=64).prefetch(2))
next(lines)
if os.fork():
    os.wait()
print(sum(map(int, lines)))
"""
    command = [sys.executable, "-W", "ignore", "-c", script, write("1\n" * 20_001)]
    assert subprocess.check_output(command, timeout=60).split() == [b"20000"] * 2
