import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload

DECAY, LIMIT = 0.99, 1000.0


def load(rows):
    """The last number but one passes the limit."""
    numbers = np.random.default_rng(0).random(rows)
    numbers[-2] = 2 * LIMIT
    return (numbers,)


def decaying_sum(numbers):
    total, count = 0.0, 0
    for number in numbers:
        total = total * DECAY + number
        count += 1
        if total > LIMIT:
            break
    return total, count


def check(results, numbers):
    ((total, count),) = results
    assert count == len(numbers) - 1
    assert np.isclose(total, decaying_sum(numbers[-5000:])[0])


WORKLOAD = Workload(
    "A `for` over 20 million floats with a decaying sum, a count and a `break`.",
    20_000_000,
    load,
    check,
    {BY_HAND: 0.5},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(numbers):
    import feedline as fl

    loop, dataset = fl.function(decaying_sum), fl.Dataset.from_tensor_slices(numbers)
    return lambda: [loop(dataset)]


def chained(source, start):
    """As `scan`, `take_while` and `reduce`. The turn that passes the limit counts too."""
    totals = source.scan(start, lambda total, x: (total * DECAY + x, (total, total * DECAY + x)))
    kept = totals.take_while(lambda before, after: before <= LIMIT)
    return lambda: [kept.reduce((start, 0), lambda state, pair: (pair[1], state[1] + 1))]


@WORKLOAD.contender(f"{FEEDLINE}, as scan, take_while and reduce")
def feedline_chained(numbers):
    import feedline as fl

    return chained(fl.Dataset.from_tensor_slices(numbers), 0.0)


@WORKLOAD.contender(BY_HAND)
def by_hand(numbers):
    import numba

    loop = numba.njit(decaying_sum)
    return lambda: [loop(numbers)]


@WORKLOAD.contender("plain Python", share=0.2)
def python(numbers):
    """Over a list of Python's floats, made beforehand."""
    floats = numbers.tolist()
    return lambda: [decaying_sum(floats)]


@WORKLOAD.contender("tf.function", share=0.002)
def tf_function(numbers):
    import tensorflow as tf

    @tf.function
    def loop(dataset):
        total, count = tf.constant(0, tf.float64), 0
        for number in dataset:
            total = total * DECAY + number
            count += 1
            if total > LIMIT:
                break
        return total, count

    dataset = tf.data.Dataset.from_tensor_slices(numbers)
    return lambda: [loop(dataset)]
