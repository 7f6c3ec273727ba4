"""Untraced stages work on blocks, and nobody can tell."""

import itertools
import queue
import random

import numpy as np
import pytest

import feedline as fl
from tests.helpers import full_message, outcomes, plain

D = fl.Dataset


def test_a_result_is_copied_before_the_function_reuses_it():
    buffer, row = np.zeros(1), {"items": []}

    def fill(x):
        np.add(x, 0.0, buffer)
        row["items"][:] = [int(x)]
        return buffer, row

    ((arrays, rows),) = D.range(50).map(fill).batch(50)
    assert arrays[:, 0].tolist() == rows["items"][:, 0].tolist() == list(range(50))


def test_so_it_is_if_a_method_of_the_element_reuses_it():
    class Reader:
        buffer = np.zeros(1)

        def __getitem__(self, index):
            self.buffer[:] = index
            return self.buffer

    pairs = D.from_sequence([(Reader(), index) for index in range(50)])
    assert plain(pairs.map(lambda reader, i: reader[i]).batch(50)) == [[[i] for i in range(50)]]


@pytest.mark.parametrize("source", [D.range(90), D.from_sequence(list(range(90)))])
def test_two_functions_that_draw_take_turns(source):
    def first(x):
        return x + random.random()

    def second(x):
        return x * random.random()

    random.seed(0)
    found = plain(source.map(first).map(lambda x: x + 1).map(second).batch(45))
    random.seed(0)
    assert found == [[second(first(x) + 1) for x in range(n, n + 45)] for n in (0, 45)]


def test_a_function_that_draws_stops_at_the_batch():
    batches = iter(D.range(500).map(lambda x: x + random.random()).shuffle(20).batch(30))
    random.seed(0)
    next(batches)
    after = random.random()
    random.seed(0)
    assert after == [random.random() for _ in range(19 + 30 + 1)][-1]


def test_an_untraced_function_sees_what_the_consumer_changes():
    scale = 1
    batches = iter(D.range(200).map(lambda x: x * 0 + scale, vectorize=False).batch(10))
    for scale in range(20):
        assert set(next(batches)) == {scale}


def test_so_does_a_list():
    items = [0] * 100
    batches = iter(D.from_sequence(items).map(lambda x: x + 1).batch(10))
    for index in range(10):
        items[index * 10] = 5
        assert next(batches)[0] == 6


def test_an_error_names_its_element_whole_and_spares_the_others():
    rows = D.from_sequence([{"text": text, "id": f"r{text}"} for text in "1x3"])
    results = list(outcomes(rows.map(lambda row: int(row["text"]), vectorize=False).prefetch()))
    assert results[::2] == [1, 3]
    assert "on element 1: {'text': 'x', 'id': 'rx'}" in full_message(results[1])


def test_an_integer_that_is_too_large_fails_alone():
    results = list(outcomes(D.from_sequence([1, 2**70, 3]).map(abs).batch(1)))
    assert plain(results[::2]) == [[1], [3]]
    assert "int64" in str(results[1])


def test_prefetch_does_not_wait_for_more_of_a_generator_than_was_asked_for():
    requests = queue.Queue()

    def answers():
        yield from range(5000)
        yield requests.get(timeout=20)

    with iter(D.from_generator(answers).prefetch()) as elements:
        assert plain(itertools.islice(elements, 5000))[-1] == 4999
        requests.put(7)
        assert next(elements) == 7


def test_a_function_that_runs_ahead_keeps_its_blocks_small():
    def large(x):
        try:
            return np.full(1 << 17, x)
        except ValueError:
            return None

    with iter(D.range(10**6).map(large)) as elements:
        assert next(itertools.islice(elements, 100, None))[0] == 100
        assert elements.run.cursor.position < 110
