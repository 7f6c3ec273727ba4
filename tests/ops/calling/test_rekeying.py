"""Hidden draws in worker processes are a function of seed, epoch and position."""

import functools
import json
import random
import time
import warnings
from random import random as imported_by_name

import numpy as np
import pytest

import feedline as fl
from feedline.fingerprint.identity import Identity
from feedline.ops.combining.keyed_plans import keyed_plan, with_keys
from tests.helpers import ROOT, plain, run_script, saved

D = fl.Dataset
MODULE_LEVEL = {"noise": [np.random.default_rng()]}


def on(workers=2):
    return {"num_parallel_calls": workers, "executor": "process"}


def flat(rows):
    return np.ravel(plain(rows)).tolist()


def are_distinct(rows):
    return len(set(values := flat(rows))) == len(values)


def output_of(source):
    output, errors = run_script(source, cwd=ROOT).communicate(timeout=200)
    assert output, errors.decode()
    return json.loads(output)


class Jitter:
    __slots__ = ("draw",)

    def __init__(self, draw):
        self.draw = draw

    def __call__(self):
        return self.draw()


class Compose:
    """Draws from every kind of generator but PyTorch's, some of them held deep within it."""

    def __init__(self, seed=0):
        bits = np.random.Philox(seed)
        self.steps = [
            Jitter(random.Random(seed).random),
            Jitter(functools.partial(random.Random(seed and seed + 1).gauss, 0, 1e-3)),
            Jitter(np.random.default_rng(seed).random),
            Jitter(np.random.RandomState(seed).randn),
            Jitter(np.random.RandomState(np.random.SFC64(seed)).randn),
            Jitter(lambda: np.random.Generator(bits).random()),
            Jitter(imported_by_name),
        ]

    def __call__(self, x):
        return (*(step() for step in self.steps), random.gauss(0, 1), np.random.randn())


def from_module(x):
    return MODULE_LEVEL["noise"][0].random()


def test_draws_are_new_for_each_element_and_epoch_and_the_same_on_any_number_of_workers():
    def two_epochs(workers):
        noise = D.range(20).map(Compose(), seed=0, **on(workers))
        return plain(noise) + plain(noise)

    assert are_distinct(draws := two_epochs(1))
    assert two_epochs(3) == draws


def test_each_round_of_a_repeat_draws_anew_and_indexing_gives_what_iterating_does():
    noise = D.range(5).map(Compose(), **on())
    assert are_distinct(noise.repeat(2))
    assert sorted(plain(noise.global_shuffle().iterator(epoch=3))) == sorted(
        plain(noise.iterator(epoch=3))
    )


def test_the_stages_seed_and_the_generators_own_both_count():
    def first(stage, own):
        rng = np.random.default_rng(own)
        return plain(D.range(1).map(lambda x: rng.random(), seed=stage, **on(1)))[0]

    draws = [first(stage, own) for stage, own in [(0, 0), (0, 1), (1, 0), (None, 0), (None, 1)]]
    assert are_distinct(draws)
    assert first(None, 0) == draws[3]


@pytest.mark.parametrize("seed", [None, 0])
def test_twins_stay_equal(seed):
    of_image, of_mask = random.Random(5), random.Random(5)
    pairs = D.range(9).map(lambda x: (of_image.random(), of_mask.random()), seed=seed, **on())
    images, masks = zip(*pairs, strict=True)
    assert images == masks
    assert are_distinct(images)


def test_unseeded_stages_that_share_generators_do_not_share_draws():
    compose = Compose()
    assert are_distinct([plain(D.range(3).map(compose, **on(1))) for _ in range(2)])


def test_the_consumers_generators_are_left_alone():
    rng, before = random.Random(0), (random.getstate(), np.random.get_state()[2])
    list(D.range(3).map(lambda x: rng.random() + random.random() + np.random.rand(), **on()))
    assert (random.getstate(), np.random.get_state()[2]) == before
    assert rng.random() == random.Random(0).random()


def test_a_function_that_seeds_a_generator_itself_gets_what_it_asked_for():
    def draw(x):
        np.random.seed(x)
        return np.random.rand()

    assert plain(D.range(4).map(draw, **on())) == [draw(x) for x in range(4)]


def test_a_generator_that_a_worker_gets_by_importing_its_module_is_keyed():
    def draws(workers):
        return plain(D.range(20).map(from_module, seed=0, **on(workers)))

    assert are_distinct(draws(2))
    assert draws(1) == draws(2)


def test_random_map_keeps_its_own_draws_and_has_hidden_ones_keyed():
    def both(x, rng):
        return rng.random(), random.random()

    one, two = (plain(D.range(6).random_map(both, 0, **on(n))) for n in (1, 2))
    assert one == two
    assert [x for x, _ in one] == [x for x, _ in plain(D.range(6).random_map(both, 0))]


SEEDED_GLOBALS = """
    import json, random, numpy as np, feedline as fl
    random.seed(0), np.random.seed({})
    draw = lambda x: (random.random(), np.random.rand())
    noise = fl.Dataset.range(2).map(draw, executor="process")
    print(json.dumps(list(zip(*noise))))
"""


def test_seeding_a_global_generator_in_the_consumer_makes_its_draws_repeatable():
    first, second = (output_of(SEEDED_GLOBALS.format(None)) for _ in range(2))
    assert first[0] == second[0]
    assert first[1] != second[1]


def unseeded(workers):
    return (
        D.range(8).shuffle(8).map(Compose(None), **on(workers)).map(lambda *x: x[0] + x[-1] + x[2])
    )


def test_a_resume_in_another_process_gives_the_uninterrupted_draws_though_nothing_was_seeded():
    list(dataset := unseeded(2))
    next(iterator := iter(dataset))
    resumed = output_of(f"""
        import json
        from tests.ops.calling.test_rekeying import unseeded, plain
        iterator = iter(dataset := unseeded(1))
        iterator.load_state_dict({saved(iterator)!r})
        print(json.dumps(plain(iterator) + plain(dataset)))
    """)
    assert resumed == plain(iterator) + plain(dataset)


def test_a_function_that_draws_nothing_has_the_state_that_it_has_without_workers():
    states = [saved(iter(D.range(3).map(repr, seed=0, **options))) for options in ({}, on())]
    assert states[0] == states[1]


def test_shards_and_ranks_draw_apart_unless_the_position_is_global():
    def noisy(dataset):
        return dataset.map(lambda x: random.random(), seed=0, **on(1))

    numbers = D.range(8)
    assert are_distinct([plain(noisy(numbers.shard(2, index))) for index in range(2)])
    assert are_distinct([plain(noisy(numbers.batch(2).for_rank(rank, 2))) for rank in range(2)])
    halves = [plain(noisy(numbers).batch(4).for_rank(rank, 2)) for rank in range(2)]
    assert np.hstack(halves).tolist() == plain(noisy(numbers).batch(4))


def noisy_shards(workers):
    fl.set_seed(0)
    rng = np.random.default_rng(0)

    def values(start):
        return (start + random.random() for _ in range(3))

    def read(x):
        rows = D.from_generator(values, args=[rng.random()]).shuffle(3)
        return rows.map(lambda y: (y, rng.random(), np.random.rand()), 2).prefetch()

    return D.range(4).interleave(read, 3, **on(workers))


def test_an_interleaves_function_and_the_datasets_that_it_makes_are_keyed():
    iterator = iter(dataset := noisy_shards(1))
    first, state = [plain(next(iterator)) for _ in range(5)], saved(iterator)
    rest = plain(iterator)
    assert are_distinct(first + rest + plain(dataset))
    assert plain(noisy_shards(3)) == first + rest
    (resumed := iter(noisy_shards(2))).load_state_dict(state)
    assert plain(resumed) == rest


def test_keying_an_inner_dataset_changes_none_of_its_orders():
    def order(**options):
        fl.set_seed(0)

        def read(x):
            return D.from_sequence(range(9)).shuffle(9).map(lambda y: y + 0 * random.random())

        return plain(D.range(2).interleave(read, 2, **options))

    assert order(**on()) == order()


def test_keying_a_plan_changes_no_cache_key():
    class Noise:
        def __call__(self, x):
            return x + random.random()

    plan = D.range(3).map(Noise()).map(lambda x: x * random.random())._node
    assert Identity.of(keyed_plan(plan, with_keys(plan))).key() == Identity.of(plan).key()


def kept(function, seed=0, **options):
    return D.range(40).map(function, seed=seed, **options).filter(lambda x: x < 0.5).batch(2)


def test_keyed_draws_may_decide_the_order_of_ranks_and_of_a_saved_state():
    rng = np.random.default_rng(0)

    def draw(x):
        return rng.random() * np.random.rand()

    halves = [plain(kept(draw, **on()).take(4).for_rank(rank, 2)) for rank in range(2)]
    assert np.hstack(halves).tolist() == plain(kept(draw, **on()).take(4))
    next(iterator := iter(kept(draw, **on())))
    (resumed := iter(kept(draw, **on(1)))).load_state_dict(saved(iterator))
    assert plain(resumed) == plain(iterator)
    with pytest.raises(fl.LeakError, match="has no seed"):
        kept(draw, seed=None, **on()).for_rank(0, 2)
    with pytest.raises(fl.LeakError, match="draws anew in each pass"):
        kept(draw, **on()).split([0.5, 0.5])


@pytest.mark.parametrize("rng", [np.random.default_rng(), np.random.RandomState(), random.Random()])
def test_a_generator_that_each_rank_may_have_seeded_differently_may_not_decide_their_order(rng):
    with pytest.raises(fl.LeakError, match="may start differently in each process"):
        kept(lambda x: rng.random(), **on()).for_rank(0, 2)


def unkeyed_functions():
    stream = iter(range(99))
    return [
        lambda x: random.random() + time.time(),
        lambda x: random.random() + next(stream),
        lambda x: random.random() + random.SystemRandom().random(),
        lambda x: random.random() + np.random.default_rng().random(),
    ]


@pytest.mark.parametrize("function", unkeyed_functions())
def test_clocks_streams_and_the_systems_entropy_still_count_as_state(function):
    with pytest.raises(fl.LeakError):
        kept(function, **on()).for_rank(0, 2)
    with pytest.raises(fl.CheckpointError):
        iter(kept(function, **on())).state_dict()


def test_saving_still_reports_writes_and_draws_that_stay_in_the_consumer():
    seen, debug = [], fl.Options(debug=True)
    for dataset, reason in [
        (D.range(3).map(lambda x: seen.append(random.random()) or x, **on()), "changes seen"),
        (D.range(3).map(lambda x: random.random(), 2), "draws from random.random"),
        (D.range(3).map(lambda x: random.random(), **on()).with_options(debug), "draws from"),
    ]:
        with pytest.warns(fl.CheckpointWarning, match=reason):
            iter(dataset).state_dict()


@pytest.mark.slow
def test_pytorchs_generators_are_keyed():
    torch = pytest.importorskip("torch")
    own = torch.Generator().manual_seed(1)

    def draw(x):
        return torch.rand([]).item(), torch.rand([], generator=own).item()

    noise = D.range(6).map(draw, **on())
    next(iterator := iter(noise))
    state, rest = saved(iterator), plain(iterator)
    assert are_distinct(rest + plain(noise))
    own.seed()
    (resumed := iter(D.range(6).map(draw, **on(1)))).load_state_dict(state)
    assert plain(resumed) == rest


def test_a_library_that_the_first_call_imports_is_keyed_for_that_call_too():
    pytest.importorskip("torch")

    def draw(x):
        import numpy.random
        import torch

        return torch.rand([]).item(), numpy.random.rand()

    noise = D.range(3).map(draw, seed=0, **on(1))
    assert plain(noise.iterator(epoch=0)) == plain(noise.iterator(epoch=0))


def augmenter(library):
    """A function that gives an augmented image as bytes."""
    image = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    with warnings.catch_warnings(action="ignore"):
        module = pytest.importorskip(library)
    if library == "albumentations":
        steps = [module.RandomCrop(24, 24), module.HorizontalFlip(), module.GaussNoise(p=1)]
        compose = module.Compose(steps)
        return lambda x: compose(image=image)["image"].tobytes()
    tensor = pytest.importorskip("torch").from_numpy(image).permute(2, 0, 1)
    compose = module.Compose([module.RandomResizedCrop(24), module.ColorJitter(0.5, 0.5)])
    return lambda x: compose(tensor).numpy().tobytes()


@pytest.mark.parametrize(
    "library", ["albumentations", "torchvision.transforms", "torchvision.transforms.v2"]
)
@pytest.mark.slow
def test_augmentations_are_distinct_and_resume_on_another_number_of_workers(library, monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    first = list(images := D.range(48).map(augmenter(library), **on()))
    iterator = iter(images)
    second, state = [next(iterator) for _ in range(10)], saved(iterator)
    second += iterator
    assert len({*first, *second}) == 96
    (resumed := iter(D.range(48).map(augmenter(library), **on(1)))).load_state_dict(state)
    assert list(resumed) == second[10:]


@pytest.mark.slow
def test_a_seeded_compose_of_albumentations_applies_its_steps_independently(monkeypatch):
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    with warnings.catch_warnings(action="ignore"):
        library = pytest.importorskip("albumentations")
    image = np.arange(4, dtype=np.uint8).reshape(2, 2)
    twins = [
        library.Compose([library.HorizontalFlip(), library.VerticalFlip()], seed=1) for _ in "ab"
    ]
    corners = D.range(64).map(lambda x: tuple(t(image=image)["image"][0, 0] for t in twins), **on())
    assert set(plain(corners)) == {(x, x) for x in range(4)}


def test_a_function_that_is_called_on_whole_blocks_is_keyed_to_each_element():
    assert are_distinct(D.range(300).map(lambda x: random.random(), **on(1)))


def test_a_refused_state_leaves_the_draws_as_they_were(write):
    def noise(path, seed):
        rng = np.random.default_rng(seed)
        return fl.TextLineDataset(path).map(lambda line: rng.random(), seed=0, **on(1))

    path = write("a\nb\n")
    next(theirs := iter(noise(path, 1)))
    state = saved(theirs)
    with open(path, "w") as file:
        file.write("c\nd\n")
    ours = noise(path, 2)
    before = plain(ours.iterator(epoch=0))
    with pytest.raises(fl.CheckpointError, match="other files"):
        iter(ours).load_state_dict(state)
    assert plain(ours.iterator(epoch=0)) == before
