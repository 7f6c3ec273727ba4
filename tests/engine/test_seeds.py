import cloudpickle

import feedline as fl
from tests.helpers import plain


def shuffled(seed=0, **options):
    return fl.Dataset.range(50).shuffle(50, seed, **options)


def test_each_pass_is_a_new_epoch_and_a_rebuilt_dataset_repeats_them():
    first, second = shuffled(), shuffled()
    epochs = [plain(first), plain(first)]
    assert epochs[0] != epochs[1]
    assert [plain(second), plain(second)] == epochs


def test_the_counter_belongs_to_the_shuffle_and_not_to_what_is_built_on_it():
    dataset = shuffled()
    assert plain(dataset.batch(50)) != plain(dataset.batch(50))


def test_a_shuffled_dataset_zipped_with_a_map_of_itself_stays_aligned():
    dataset = shuffled(None)
    pairs = fl.Dataset.zip(dataset, dataset.map(lambda x: -x)).repeat(2)
    for _ in range(2):
        assert all(a == -b for a, b in pairs)


def test_the_next_seed_is_not_the_next_epoch():
    assert plain(shuffled(1).iterator(epoch=0)) != plain(shuffled(0).iterator(epoch=1))


def test_a_given_epoch_and_feedlines_own_looks_advance_nothing():
    dataset, twin = shuffled().map(lambda x: int(x)), shuffled()
    third = plain(dataset.iterator(epoch=2))
    dataset.element_spec, dataset.explain(), len(dataset), repr(dataset)
    assert [plain(dataset) for _ in range(3)] == [plain(twin), plain(twin), third]


def test_reshuffling_can_be_switched_off():
    dataset = shuffled(reshuffle_each_iteration=False)
    assert plain(dataset.repeat(2)) == plain(dataset) * 2


def test_unseeded_shuffles_differ():
    assert plain(shuffled(None)) != plain(shuffled(None))


def test_the_global_seed_fixes_shuffles_whatever_maps_are_added():
    fl.set_seed(3)
    first, second = plain(shuffled(None)), plain(shuffled(None))
    fl.set_seed(3)
    assert plain(fl.Dataset.range(50).map(lambda x: x).shuffle(50)) == first != second


def test_a_pickle_carries_seed_and_counter():
    dataset = shuffled(None).map(lambda x: x + 1)
    plain(dataset), dataset.element_spec
    assert plain(cloudpickle.loads(cloudpickle.dumps(dataset))) == plain(dataset)
