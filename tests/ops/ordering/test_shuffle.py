import collections
import gc
import json
import random
import tracemalloc

import numpy as np
import pytest

import feedline as fl
from tests.helpers import GOLDEN, assert_resumes, plain

STORED = GOLDEN / "shuffle_orders.json"
SOURCES = {
    "range": lambda n: fl.Dataset.range(n),
    "gathered": lambda n: fl.Dataset.from_tensor_slices(np.arange(n)),
    "buffered": lambda n: fl.Dataset.range(n).filter(lambda x: x >= 0),
    "by element": lambda n: fl.Dataset.from_generator(range, args=[n]),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_seed_gives_the_order_that_stored_states_depend_on(source):
    for case in json.loads(STORED.read_text()):
        dataset = SOURCES[source](case["length"]).shuffle(case["buffer_size"], case["seed"])
        assert plain(dataset.iterator(epoch=case["epoch"]))[:24] == case["start"]


@pytest.mark.parametrize("source", SOURCES)
def test_a_state_saved_at_any_position_resumes(source):
    assert_resumes(lambda: SOURCES[source](40).shuffle(16))


@pytest.mark.parametrize("size", [2, 3, 4, 9])
def test_the_distribution_is_that_of_a_buffer_drawn_from_at_random(size):
    def orders(buffer, rest):
        """Every order of a buffer that is kept full, all equally likely."""
        if not buffer:
            yield ()
        for slot, element in enumerate(buffer):
            remaining = buffer[:slot] + buffer[slot + 1 :] + rest[:1]
            yield from ((element, *tail) for tail in orders(remaining, rest[1:]))

    possible = set(orders([0, 1, 2, 3][:size], [0, 1, 2, 3][size:]))
    epochs = fl.Dataset.range(4).shuffle(size, 0).repeat(100 * len(possible)).batch(4)
    counts = collections.Counter(map(tuple, plain(epochs)))
    assert counts.keys() == possible
    assert 65 < min(counts.values()) <= max(counts.values()) < 135


def test_without_a_size_it_needs_a_length():
    unknown = SOURCES["buffered"](9)
    with pytest.raises(ValueError, match=r"after filter.*global_shuffle"):
        unknown.shuffle()
    assert plain(unknown.shuffle(fl.UNKNOWN_CARDINALITY, 1)) == plain(
        fl.Dataset.range(9).shuffle(seed=1)
    )
    with pytest.raises(ValueError, match="infinite"):
        fl.Dataset.range(3).repeat().shuffle(fl.UNKNOWN_CARDINALITY)
    with pytest.raises(ValueError, match="at least 1"):
        unknown.shuffle(0)


def test_a_huge_buffer_costs_no_more_than_the_data():
    for source in SOURCES.values():
        assert sorted(source(5).shuffle(10**15)) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("vectorize", [True, False])
def test_memory_levels_off_near_one_buffer(vectorize):
    arrays = fl.Dataset.range(200).filter(lambda i: i >= 0)
    arrays = arrays.map(lambda i: np.zeros(12_500) + i, vectorize=vectorize)
    dataset = arrays.shuffle(200).with_options(fl.Options(max_threads=2, block_bytes=500_000))
    gc.disable()
    tracemalloc.start()
    try:
        for epoch in range(10):
            for index, _ in enumerate(dataset.repeat(3)):
                if epoch % 2 and index == random.Random(epoch).randrange(400):
                    break
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()
    assert peak < 2 * 200 * 100_000


def test_wide_rows_stay_whole_and_come_in_the_order_of_narrow_ones():
    ids = np.arange(3000)
    columns = {f"{dtype}{i}": (ids + i).astype(dtype) for dtype in ("i8", "f4") for i in range(14)}
    columns |= {
        "text": ids.astype(str),
        "vector": np.stack([ids, -ids], 1),
        "none": np.zeros((3000, 0)),
    }

    def shuffled(data):
        rows = fl.Dataset.from_tensor_slices(data).take_while(lambda _: True).shuffle(500, seed=1)
        return next(iter(rows.batch(3000).with_options(fl.Options(block_bytes=1 << 14))))

    order, wide = shuffled(ids), shuffled(columns)
    for name, values in columns.items():
        assert wide[name].tolist() == values[order].tolist()
