"""Untraced stages work on blocks, and nobody can tell."""

import itertools
import queue
import random
from typing import NamedTuple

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


def test_a_function_that_partitions_an_array_gets_its_own():
    def smallest(x):
        x.partition(2)
        return x[0] + x[1]

    assert plain(D.from_tensor_slices([[5, 4, 3, 2, 1]] * 9).map(smallest)) == [3] * 9


def test_so_does_a_pure_function_that_breaks_its_promise():
    @fl.pure
    def with_end(row):
        row["ids"].append(0)
        return row

    rows = [{"ids": [1]} for _ in range(200)]
    list(D.from_sequence(rows).map(with_end, vectorize=False).batch(8))
    assert rows == [{"ids": [1]}] * 200


def test_an_object_that_hands_itself_to_a_helper_may_reuse_its_result():
    def fill(owner, x):
        owner.buffer[:] = x
        return owner.buffer

    class Filler:
        buffer = np.zeros(1)

        def __call__(self, x):
            return fill(self, x)

    assert plain(D.range(50).map(Filler()).batch(50)) == [[[i] for i in range(50)]]


class Sample:
    loads = 0

    def load(self):
        Sample.loads += 1
        return random.random()


class Record(NamedTuple):
    index: int

    def load(self):
        return Sample().load()


@pytest.mark.parametrize(
    "samples", [D.from_sequence([Sample()] * 500).cache(), D.from_tensor_slices(Record(range(500)))]
)
def test_the_methods_of_elements_do_not_run_ahead(samples):
    list(samples)
    Sample.loads = 0
    list(samples.map(lambda sample: sample.load()).batch(4).take(5))
    assert Sample.loads == 20


def test_they_take_turns_with_a_function_that_draws():
    def noisy(x):
        return 2 * x + random.random()

    samples = [Sample()] * 16
    random.seed(0)
    found = plain(D.from_sequence(samples).map(lambda sample: sample.load()).map(noisy).batch(16))
    random.seed(0)
    assert found == [[noisy(sample.load()) for sample in samples]]


def test_and_are_keyed_in_a_worker_though_they_are_within_lists():
    def draws(workers):
        lists = D.from_tensor_slices([[Sample(), None]] * 6)
        return plain(lists.map(lambda pair: pair[0].load(), workers, executor="process", seed=0))

    assert draws(1) == draws(1)


@pytest.mark.parametrize("vectorize", [None, False])
def test_a_function_sees_a_change_by_an_earlier_stage_that_no_analysis_finds(vectorize):
    state = {"line": 0}

    def read():
        for state["line"] in range(50):
            yield 0

    inner, started = D.from_generator(read), read()
    for lines in (D.from_generator(lambda: started), D.range(1).flat_map(lambda _: inner)):
        numbers = lines.map(lambda x: x + state["line"], vectorize=vectorize)
        assert plain(numbers.batch(50)) == [list(range(50))]


@pytest.mark.parametrize("values", [["a", None], [[1, 2], [3, None]]])
@pytest.mark.parametrize("size", [1, 2])
def test_objects_that_are_handed_on_are_batched_as_any_results_are(values, size):
    rows = D.from_tensor_slices({"value": values * 4})
    batches = rows.map(lambda row: row["value"], vectorize=False).batch(size)
    assert repr(list(batches)) == repr(list(batches.with_options(fl.Options(debug=True))))


def test_tensors_in_a_list_are_not_lent_though_the_first_list_is_empty():
    torch = pytest.importorskip("torch")
    boxes = [[torch.ones(1)] if index % 8 else [] for index in range(80)]
    doubled = D.from_sequence(boxes).map(lambda row: len([x.mul_(2) for x in row]), vectorize=False)
    list(doubled.batch(8))
    assert {float(x) for row in boxes for x in row} == {1}


@pytest.mark.parametrize("size", [1, 7, 64])
def test_batches_made_on_demand_share_nothing_with_their_source(size):
    names, values = np.array([f"n{i}" for i in range(100)], object), np.arange(200).reshape(100, 2)
    columns = D.from_tensor_slices({"name": names, "x": values})
    rows = D.from_sequence([{"name": name, "x": x} for name, x in zip(names, values, strict=True)])
    for source in columns, rows:
        batches = source.map(lambda row: (row["name"], row["x"], random.randrange(1))).batch(size)
        for _ in range(2):
            found = list(batches)
            assert [name for batch in found for name in batch[0]] == [f"n{i}" for i in range(100)]
            assert np.concatenate([x for _, x, _ in found]).ravel().tolist() == list(range(200))
            for name, x, _ in found:
                name[:], x[:] = "", 0


def test_a_batch_made_on_demand_names_its_own_elements_in_an_error():
    rows = [np.zeros(2 + (i == 9)) for i in range(16)]
    batches = iter(D.from_sequence(rows).batch(4))
    assert next(batches).shape == next(batches).shape == (4, 2)
    with pytest.raises(fl.InvalidArgumentError) as raised:
        next(batches)
    assert "elements 8 to 11" in full_message(raised.value)
    assert next(batches).shape == (4, 2)
