import collections
import gc
import json
import random
import tracemalloc
from unittest import mock

import numpy as np
import pytest

import feedline as fl
from feedline.base import warmup
from feedline.ops.ordering.shuffle_buffer import ShuffleBuffer
from tests.helpers import GOLDEN, assert_resumes, exact, plain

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


def mixed_table(rows):
    numbers = np.arange(rows)
    return {
        **{f"wide{n}": (numbers + n).astype(np.float32) for n in range(12)},
        "id": numbers,
        "flag": numbers % 3 == 0,
        "day": numbers.astype("M8[D]"),
        "wave": numbers.astype(np.complex64) * 1j,
        "pixels": (numbers[:, None, None] + np.arange(15).reshape(3, 5)).astype(np.uint8),
        "every_other": np.arange(rows * 4, dtype=np.int16).reshape(rows, 4)[:, ::2],
        "empty": np.zeros((rows, 0)),
        "nothing": None,
    }


def elements_and_states(dataset):
    iterator = dataset.with_options(fl.Options(block_bytes=2000)).iterator(epoch=0)
    return [(exact(element), iterator.state_dict()) for element in iterator]


@pytest.mark.parametrize("size", [1, 2, 7, 90])
@pytest.mark.parametrize("kernel_from", [0, 5000])
def test_the_kernel_changes_no_element_and_no_state(monkeypatch, size, kernel_from):
    table = fl.Dataset.from_tensor_slices(mixed_table(300))
    dataset = table.filter(lambda row: row["id"] % 11 > 0).shuffle(size, seed=1)
    monkeypatch.setattr(warmup, "LONG", np.inf)
    expected = elements_and_states(dataset)

    monkeypatch.setattr(warmup, "LONG", kernel_from)
    monkeypatch.setattr(warmup, "_steps", collections.Counter())
    spy = {"autospec": True, "side_effect": ShuffleBuffer.exchange}
    with mock.patch.object(ShuffleBuffer, "exchange", **spy) as exchange:
        assert elements_and_states(dataset) == expected
    assert exchange.called


@pytest.mark.usefixtures("compiling")
def test_after_the_kernel_an_error_still_names_the_line(tmp_path):
    (path := tmp_path / "numbers.csv").write_text("".join(f"{n}\n" for n in range(1, 2000)))

    def check(number):
        assert number != 1500

    numbers = fl.CsvDataset(path, [0]).shuffle(50, seed=0).map(check)
    with pytest.raises(AssertionError) as caught:
        list(numbers.with_options(fl.Options(block_bytes=1000)))
    assert "line 1500" in "".join(caught.value.__notes__)
