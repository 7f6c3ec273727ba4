import numpy as np
import pytest

import feedline as fl
from feedline import graph


def test_only_the_branch_that_is_taken_runs(session):
    flag, numbers = graph.placeholder(bool, []), fl.Dataset.range(5, 9).make_one_shot_iterator()
    result = graph.cond(
        flag, lambda: {"a": numbers.get_next(), "b": "yes"}, lambda: {"b": "no", "a": 0.5}
    )
    found = [session.run(result, {flag: value}) for value in (False, True, False, True)]
    assert [tuple(x.values()) for x in found] == [(0.5, "no"), (5, "yes"), (0.5, "no"), (6, "yes")]
    assert found[1]["a"].dtype == result["a"].dtype == np.float64


def test_branches_and_bodies_must_keep_their_structure(session):
    with pytest.raises(ValueError, match="different structures"):
        graph.cond(True, lambda: (1, 2), lambda: 1)
    with pytest.raises(ValueError, match="different structures"):
        graph.while_loop(lambda a, b: a < b, lambda a, b: a, [0, 1])


def test_a_tensor_can_not_leave_its_branch(session):
    made = []
    graph.cond(True, lambda: made.append(graph.constant(1)), lambda: None)
    for use in (session.run, np.negative):
        with pytest.raises(ValueError, match="Return it"):
            use(made[0])


@pytest.mark.parametrize("count", [0, 3])
def test_loop_variables_widen_as_they_would_in_python(session, count):
    numbers = fl.Dataset.range(count, output_type=np.float32).make_one_shot_iterator()

    def body(total, seen):
        number = numbers.get_next()
        return total + number, np.concatenate([seen, number[None]])

    loop = graph.while_loop(lambda *_: numbers.has_next(), body, (0, np.zeros(0, np.float32)))
    total, seen = session.run(loop)
    assert (total, seen.tolist()) == (sum(range(count)), list(range(count)))
    assert (total.dtype, loop[0].dtype, loop[1].shape) == (np.float32, np.float32, (None,))


def test_loops_nest_and_read_variables_at_each_turn(session):
    total, limit = graph.Variable(0), graph.placeholder(np.int64, [])
    numbers = fl.Dataset.range(limit)
    iterator = numbers.make_initializable_iterator()

    def add(done):
        with graph.control_dependencies([total.assign_add(iterator.get_next())]):
            return ~iterator.has_next()

    def epoch(count):
        with graph.control_dependencies([iterator.make_initializer(numbers)]):
            done = graph.while_loop(lambda done: ~done, add, [False])
        return count + done

    epochs = graph.while_loop(lambda _: total < 25, epoch, [0])
    session.run(total.initializer)
    assert session.run([epochs, total], {limit: 5}) == [3, 30]


def test_maximum_iterations_ends_a_loop(session):
    loop = graph.while_loop(
        lambda x: True, lambda x: x * 2, [1], maximum_iterations=5, return_same_structure=True
    )
    assert session.run(loop) == [32]


def test_a_constant_that_a_dtype_can_not_hold_widens_it(session):
    assert session.run(graph.cond(False, lambda: np.uint8(1), lambda: -1)) == -1
