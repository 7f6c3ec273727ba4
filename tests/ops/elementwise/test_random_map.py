import numpy as np

import feedline as fl
from feedline.data.hashing import fold
from feedline.ops.elementwise.random_map import RandomMap
from tests.helpers import assert_resumes, plain


def noisy(seed=None):
    return fl.Dataset.range(20).enumerate().random_map(lambda i, x, rng: x + rng.random(), seed)


def test_noise_differs_by_element_and_epoch_and_repeats_with_the_seed():
    dataset = noisy(0)
    epochs = plain(dataset) + plain(dataset.repeat(2))
    assert len({value % 1 for value in epochs}) == 60
    assert plain(noisy(0)) == epochs[:20]


def test_it_resumes_without_a_seed_or_a_warning():
    assert_resumes(noisy)


def test_an_elements_noise_does_not_depend_on_when_it_is_fetched():
    dataset = fl.Dataset.range(9).random_map(lambda x, rng: rng.random(), seed=1)
    assert sorted(dataset.global_shuffle().iterator(epoch=0)) == sorted(dataset)


def test_a_default_for_the_generator_is_not_taken_for_external_state():
    def add_noise(x, rng=np.random):
        return x + rng.random()

    assert_resumes(lambda: fl.Dataset.range(20).random_map(add_noise, seed=0))


def test_each_element_has_its_own_philox_generator_from_its_key():
    node = fl.Dataset.range(3).random_map(lambda x, rng: rng)._node
    generators = [RandomMap._call(node, 7, None, position) for position in range(3)]
    for position, generator in enumerate(generators):
        expected = np.random.Generator(np.random.Philox(key=fold(7, position)))
        assert generator.random(9).tolist() == expected.random(9).tolist()
