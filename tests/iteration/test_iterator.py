import os
import subprocess
import sys
import threading

import numpy as np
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


def drain(iterator):
    elements = []
    fl.until_out_of_range(lambda: elements.append(iterator.get_next()))
    return plain(elements)


def test_get_next_ends_with_out_of_range_every_time():
    iterator = fl.Dataset.range(1, 100).shuffle(100).batch(25).make_one_shot_iterator()
    assert list(map(len, drain(iterator))) == [25, 25, 25, 24]
    with pytest.raises(fl.OutOfRangeError):
        iterator.get_next()


def test_has_next_consumes_nothing_in_the_saved_state_either():
    iterator = iter(fl.Dataset.range(2))
    before = saved(iterator)
    assert all(iterator.has_next() for _ in range(3))
    assert saved(iterator) == before
    assert [(next(iterator), iterator.has_next()) for _ in range(2)] == [(0, True), (1, False)]


def test_an_optional_tells_the_end_from_an_element_that_is_none():
    iterator = iter(fl.Dataset.range(1).map(lambda x: None))
    present, absent = iterator.get_next_as_optional(), iterator.get_next_as_optional()
    assert (present.has_value(), present.get_value(), absent.has_value()) == (True, None, False)
    with pytest.raises(fl.InvalidArgumentError, match="no value"):
        absent.get_value()


def test_an_initializable_iterator_starts_a_new_epoch_each_time():
    def shuffled():
        return fl.Dataset.range(20).shuffle(20, seed=0)

    iterator, twin = shuffled().make_initializable_iterator(), shuffled()
    for use in (iterator.get_next, iterator.has_next, iterator.state_dict):
        with pytest.raises(fl.FailedPreconditionError, match="initializer"):
            use()
    for _ in range(2):
        iterator.initializer()
        assert drain(iterator) == plain(twin)


def test_one_iterator_switches_between_training_and_validation_data():
    iterator = fl.Iterator.from_structure((np.int64, str), ((None,), None))
    train, validate = (
        iterator.make_initializer(fl.Dataset.from_tensor_slices((ids, names)).batch(2))
        for ids, names in [([1, 2, 3], ["a", "b", "c"]), ([9], ["z"])]
    )
    train()
    assert plain(next(iterator)) == ([1, 2], ["a", "b"])
    validate()
    assert drain(iterator) == [([9], ["z"])]
    with pytest.raises(ValueError, match="make_initializer"):
        iterator.initializer()


@pytest.mark.parametrize("element", [[1.5, 2], [1, 2, 3], [[1, 2]], {"a": [1, 2]}])
def test_a_dataset_that_does_not_fit_is_refused_showing_both(element):
    iterator = fl.Iterator.from_structure(np.int64, [2])
    with pytest.raises(ValueError, match=r"shape=\(2,\), dtype=int64\), but it has"):
        iterator.make_initializer(fl.Dataset.from_tensors(element))


def test_views_chain_and_share_position_and_initializer():
    pairs = fl.Dataset.zip(fl.Dataset.range(3), fl.Dataset.range(10, 13))
    iterator = pairs.make_initializable_iterator()
    view = iterator.map_one_component(0, np.negative).map_all_components(lambda x: x * 2)
    view = view.map(lambda a, b: {"sum": a + b})
    view.initializer()
    assert [next(iterator), next(view), next(iterator)] == [(0, 10), {"sum": 20}, (2, 12)]
    assert not view.has_next()


def test_save_and_restore_take_a_path_or_the_state(tmp_path):
    dataset, path = fl.Dataset.range(5), tmp_path / "state.json"
    iterator = iter(dataset)
    next(iterator)
    for saved_as in (path, iterator.save(path), iterator.save()):
        restored = dataset.make_initializable_iterator()
        restored.restore(saved_as)
        assert plain(restored) == [1, 2, 3, 4]
    assert os.listdir(tmp_path) == ["state.json"]
    path.write_text(path.read_text()[:-9])
    with pytest.raises(fl.CheckpointError, match="damaged"):
        iterator.restore(path)


def test_iterators_and_optionals_know_their_spec():
    dataset = fl.Dataset.from_generator(lambda: [np.int32([1, 2])])
    iterator = iter(dataset)
    assert iterator.element_spec == dataset.element_spec == fl.TensorSpec([None], np.int32)
    assert iterator.map(np.sum).map(np.float32).element_spec == fl.TensorSpec([], np.float32)
    first, end = iterator.get_next_as_optional(), iterator.get_next_as_optional()
    assert (first.get_value().tolist(), end.has_value()) == ([1, 2], False)
    assert first.element_spec == end.element_spec == dataset.element_spec
    assert fl.Iterator.from_structure(np.int8, [2]).element_spec == fl.TensorSpec([2], np.int8)


def test_an_optional_is_made_from_a_value_or_a_spec():
    full = fl.Optional.from_value({"a": 1, "b": [0.5, 2.0]})
    assert full.element_spec == {"a": fl.TensorSpec([], int), "b": fl.TensorSpec([2], float)}
    assert full.get_value()["b"].tolist() == [0.5, 2.0]
    empty = fl.Optional.empty(full.element_spec)
    assert (empty.has_value(), empty.element_spec) == (False, full.element_spec)
    with pytest.raises(fl.Error, match="TensorSpec"):
        fl.Optional.empty(np.int32)
