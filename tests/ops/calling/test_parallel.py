import itertools
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline.engine import landmarks
from tests.helpers import our_threads, outcomes, plain, run_script, saved

pytestmark = pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")


def unevenly(x):
    time.sleep(int(x) * 7 % 4 / 2000)
    return x


def slow_range(start):
    return fl.Dataset.from_generator(
        lambda: map(unevenly, range(start * 10, start * 10 + start % 7))
    )


STAGES = {
    "map": lambda **options: fl.Dataset.range(60).map(unevenly, **options),
    "interleave": lambda **options: fl.Dataset.range(20).interleave(slow_range, 4, 2, **options),
}
each_stage = pytest.mark.parametrize("build", STAGES.values(), ids=STAGES)


@pytest.mark.parametrize(
    "build",
    [
        lambda f: fl.Dataset.range(6).map(f, 3),
        lambda f: fl.Dataset.range(6).random_map(lambda x, _: f(x), num_parallel_calls=3),
        lambda f: fl.Dataset.range(6).map(f, 3).global_shuffle(),
        lambda f: fl.Dataset.range(12).map(f, 3).batch(6).for_rank(0, 2).unbatch(),
        lambda f: fl.Dataset.range(6).interleave(lambda x: fl.Dataset.from_tensors(f(x)), 3, 1, 3),
        lambda f: fl.Dataset.range(3).interleave(
            lambda x: fl.Dataset.from_generator(lambda: [f(x)]).repeat(2), num_parallel_calls=3
        ),
    ],
)
def test_as_many_calls_run_at_once_as_were_asked_for(build):
    barrier, running, most = threading.Barrier(3), [], []

    def meet(x):
        running.append(x)
        most.append(len(running))
        if len(most) <= 3:
            barrier.wait(10)
        running.pop()
        return x

    assert (len(list(build(meet))), max(most)) == (6, 3)


def test_a_cycle_longer_than_the_input_keeps_the_sequential_order():
    inner = fl.Dataset.range(3, 7)
    assert plain(inner.interleave(slow_range, 16, 1, 4)) == plain(inner.interleave(slow_range, 16))


def test_files_are_read_on_threads_in_their_turns(write):
    paths = [write("".join(f"{name}{n}\n" for n in range(900)), name) for name in "abc"]
    lines = iter(fl.TextLineDataset(paths, buffer_size=64, num_parallel_reads=3))
    assert next(lines) == "a0"
    assert len(our_threads()) >= 3
    assert list(lines) == [f"{name}{n}" for n in range(900) for name in "abc"][1:]


@pytest.mark.parametrize("kind", STAGES)
def test_what_is_ready_overtakes_what_is_not(kind):
    released = threading.Event()

    def wait_if_first(x):
        assert x or released.wait(10)
        return x

    function = (
        wait_if_first if kind == "map" else lambda x: fl.Dataset.from_tensors(wait_if_first(x))
    )
    stage = getattr(fl.Dataset.range(50), kind)(function, num_parallel_calls=2)
    elements = iter(stage.with_options(fl.Options(deterministic=False)))
    first = plain(itertools.islice(elements, 40))
    state = saved(elements)
    released.set()
    assert 0 not in first
    for dataset in stage, getattr(fl.Dataset.range(50), kind)(function):
        (restored := iter(dataset)).load_state_dict(state)
        assert sorted(first + plain(restored)) == list(range(50))


@each_stage
@pytest.mark.parametrize(
    "ending", ["", ".batch(4).map(lambda x: x + 0).prefetch(3)", ".prefetch(9)"]
)
def test_resuming_in_any_order_loses_and_repeats_nothing(build, ending, monkeypatch):
    monkeypatch.setattr(landmarks, "_JOURNAL_LENGTH", 2)
    expected = plain(build())
    for steps in (1, 2, 7, 25):
        seen, state, part = [], None, [0]
        for turn in itertools.takewhile(lambda _: part, itertools.count()):  # noqa: B023
            options = {"num_parallel_calls": 4, "deterministic": False} if turn % 3 < 2 else {}
            with iter(eval(f"dataset{ending}", {"dataset": build(**options)})) as elements:
                if state is not None:
                    elements.load_state_dict(state)
                part, state = list(itertools.islice(elements, steps)), saved(elements)
            seen += [x for each in part for x in np.ravel(each)]
        assert sorted(seen) == sorted(expected)


@each_stage
@pytest.mark.parametrize(
    "ending", [".shuffle(9, 0)", ".map(lambda x: x + fl.random.uniform([], seed=1))", ".skip(3)"]
)
def test_order_is_kept_where_a_later_stage_rests_on_it(build, ending):
    datasets = build(), build(num_parallel_calls=4, deterministic=False)
    first, second = (plain(eval(f"x{ending}", {"x": x, "fl": fl})) for x in datasets)
    assert first == second


def test_an_endless_pass_in_any_order_keeps_a_short_journal(monkeypatch):
    monkeypatch.setattr(landmarks, "_JOURNAL_LENGTH", 8)
    endless = fl.Dataset.counter().map(str, 2, deterministic=False, vectorize=False)
    with iter(endless.with_options(fl.Options(block_bytes=1))) as elements:
        assert len(set(itertools.islice(elements, 3000))) == 3000
        assert len(elements.run.cursor._input._journal._entries) < 40


@each_stage
def test_debugging_makes_every_call_on_the_consumers_thread(build):
    with iter(
        build(num_parallel_calls=2, executor="process").with_options(fl.Options(debug=True))
    ) as x:
        next(x)
        assert not our_threads()


def test_an_error_keeps_its_place():
    inverses = fl.Dataset.range(-1, 2).map(lambda x: 1 / int(x), 2, vectorize=False)
    assert list(map(type, outcomes(inverses))) == [np.float64, ZeroDivisionError, np.float64]


@each_stage
def test_closing_wakes_a_consumer_that_waits(build, monkeypatch):
    released, found = threading.Event(), []
    monkeypatch.setattr(time, "sleep", lambda _: released.wait(10))
    elements = iter(build(num_parallel_calls=2))
    (consumer := threading.Thread(target=lambda: found.append(list(elements)))).start()
    released.wait(0.1)
    threading.Timer(0.2, released.set).start()
    elements.close()
    consumer.join(10)
    assert found == [[]]


@each_stage
@pytest.mark.parametrize("has_started", [False, True])
def test_ctrl_c_while_a_thread_starts_loses_nothing(build, has_started, monkeypatch):
    start, starts = threading.Thread.start, itertools.count()

    def interrupted(thread):
        if next(starts) != 2:
            return start(thread)
        if has_started:
            start(thread)
        raise KeyboardInterrupt

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    elements, seen = iter(build(num_parallel_calls=4)), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(elements)
    assert not our_threads()
    assert seen + list(elements) == list(build())


def test_a_signal_handler_may_close_the_iterator_that_it_interrupts():
    def interrupted(x):
        return elements.close() if x == 2 else x

    elements = iter(fl.Dataset.range(9).map(unevenly, 2).map(interrupted))
    assert (list(elements), our_threads()) == ([0, 1, None], [])


@pytest.mark.parametrize("code", ["map(f, 2)", "map(f).prefetch(1)"])
def test_ctrl_c_that_lands_on_another_thread_wakes_the_consumer(code):
    script = run_script(f"""
        import signal, threading, time
        import feedline as fl
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def f(x):
            time.sleep(0.2)
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)
            time.sleep(100)
        list(fl.Dataset.range(1).{code})
    """)
    assert b"KeyboardInterrupt" in script.communicate(timeout=50)[1]
