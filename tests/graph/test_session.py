import collections
import threading

import numpy as np
import pytest

import feedline as fl
from feedline import graph
from tests.helpers import our_threads


def test_fetches_keep_their_nest(session):
    pair, one = collections.namedtuple("Pair", "a b"), graph.constant(1, name="one")
    fetches = {"x": pair([one, "one:0"], (None, "one")), "y": []}
    assert session.run(fetches) == {"x": pair([1, 1], (None, None)), "y": []}
    fetches["y"].append(one)
    assert session.run(fetches)["y"] == [1]
    with pytest.raises(KeyError, match="no 'two:0'"):
        session.run("two:0")


def test_a_missing_feed_is_found_before_anything_runs(session):
    number = fl.Dataset.range(3).make_one_shot_iterator().get_next()
    total = number + (x := graph.placeholder(np.int64, name="x"))
    with pytest.raises(fl.InvalidArgumentError, match=r"placeholder x, made at.*feed_dict"):
        session.run(total)
    assert session.run(total, {x: 10}) == 10


@pytest.mark.parametrize("value", [np.zeros((2, 3), np.int32), [1], [[0.5, 1]], [["a", "b"]]])
def test_a_feed_that_does_not_fit_is_refused(session, value):
    x = graph.placeholder(np.int32, [None, 2], "x")
    with pytest.raises(fl.InvalidArgumentError, match=r"fed for <Tensor 'x:0'.*Reshape or cast"):
        session.run(x, {x: value})


def test_each_session_has_its_own_positions_and_variables_and_releases_them():
    with graph.Graph().as_default() as built:
        number = fl.Dataset.counter(1).prefetch(2).make_one_shot_iterator().get_next()
        total = graph.Variable(0)
        step = total.assign_add(number)
    first, second = sessions = graph.Session(graph=built), graph.Session(graph=built)
    for session in sessions:
        session.run(total.initializer)
    assert [x.run(step) for x in (first, first, second, first)] == [1, 3, 1, 6]
    assert len(our_threads()) == 2
    for session in sessions:
        session.close()
    assert not our_threads()
    with pytest.raises(fl.FailedPreconditionError, match="closed"):
        first.run(step)


def test_graphs_do_not_mix():
    with graph.Graph().as_default():
        theirs = graph.constant(1)
    with graph.Session() as session:
        for mix in (session.run, lambda x: x + 1, lambda x: session.run([], {x: 1})):
            with pytest.raises(ValueError, match="another graph"):
                mix(theirs)


def test_graph_mode_is_local_to_its_thread_and_leaves_no_trace():
    outside, found = fl.Dataset.range(3), []
    graph.disable_eager_execution()
    inside = outside.map(lambda x: x + 1)
    thread = threading.Thread(target=lambda: found.extend(outside))
    thread.start()
    thread.join()
    with pytest.raises(ZeroDivisionError), graph.Session() as session:
        session.run(graph.call(lambda: 1 / 0))
    assert isinstance(outside.reduce(0, max), graph.Tensor)
    graph.enable_eager_execution()
    assert (found, list(inside), iter(inside).get_next()) == ([0, 1, 2], [1, 2, 3], 1)
    with pytest.raises(fl.FailedPreconditionError, match="needs graph mode"):
        graph.placeholder(float)


def test_functions_that_a_session_runs_are_eager(session):
    def generate():
        yield from fl.Dataset.range(3)

    numbers = fl.Dataset.from_generator(generate).prefetch(1)
    assert numbers.count() == 3
    assert session.run(numbers.batch(3).get_single_element()).tolist() == [0, 1, 2]


def test_threads_may_share_a_session(session):
    number = fl.Dataset.counter().make_one_shot_iterator().get_next()
    total = graph.Variable(0)
    step = total.assign_add(number)
    session.run(total.initializer)
    threads = [
        threading.Thread(target=lambda: [session.run(step) for _ in range(200)]) for _ in range(4)
    ]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert session.run(total) == sum(range(800))


def test_a_function_that_builds_datasets_has_no_state_for_that(write):
    pattern = str(write("a"))
    for inner in (
        lambda _: fl.Dataset.from_generator(list),
        lambda _: fl.Dataset.list_files(pattern),
        lambda _: fl.Dataset.random(),
        lambda _: fl.Dataset.sample_from_datasets([fl.Dataset.range(1)]),
    ):
        assert iter(fl.Dataset.range(2).flat_map(inner)).state_dict()["position"] == 0


def test_the_code_of_a_compiled_loop_counts_in_a_fingerprint():
    def scaled(factor):
        @fl.function
        def total(rows):
            result = 0
            for row in rows:
                result += row * factor
            return result

        return fl.Dataset.range(4).batch(2).map(total).fingerprint()

    assert scaled(1) == scaled(1) != scaled(2)
