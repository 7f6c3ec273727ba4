import numpy as np

import feedline as fl
from feedline import graph


@fl.function
def total_until(numbers, limit):
    total = count = 0
    for number in numbers:
        total, count = total + number, count + 1
        if total > limit:
            break
    return total, {"count": count}


def test_a_loop_with_break_gives_tensors(session):
    limit = graph.placeholder(np.int64, [])
    total, stats = total_until(fl.Dataset.counter(), limit)
    assert isinstance(total, graph.Tensor)
    assert session.run([total + 1, stats], {limit: 20}) == [22, {"count": 7}]
    assert session.run(total, {limit: 0}) == 1


def test_a_loop_leaves_the_sessions_iterator_after_its_break(session):
    iterator, seen = fl.Dataset.counter().make_one_shot_iterator(), graph.Variable(0)

    @fl.function
    def skip_some():
        for number in iterator:
            seen.assign_add(1)
            if number == 4:
                break
        return seen

    session.run(seen.initializer)
    assert session.run([skip_some(), iterator.get_next()]) == [5, 5]


def test_reduce_and_map_reduce_give_tensors_that_know_their_types(session):
    count = graph.placeholder(np.int64, [])
    pairs = fl.Dataset.range(count).map(lambda i: (i, i / 2)).batch(4)
    by_reduce = pairs.reduce((0, 0.0), lambda s, b: (s[0] + b[0].sum(), s[1] + b[1].sum() * count))
    by_map = fl.map_reduce(pairs, lambda index, value: value.sum())
    assert session.run([by_reduce, by_map], {count: 10}) == [(45, 225), 22.5]
    assert (by_map.shape, by_map.dtype) == ((), np.float64)


def test_map_reduce_takes_an_iterator_under_its_initializer(session):
    iterator = fl.Dataset.range(10).batch(3).make_initializable_iterator()
    with graph.control_dependencies([iterator.initializer]):
        largest = fl.map_reduce(iterator, np.sum, max)
    assert [session.run(largest), session.run(largest)] == [21, 21]
