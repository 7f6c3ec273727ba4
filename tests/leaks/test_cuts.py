"""Parts, shards and ranks are disjoint, or there is an error that names the cure."""

import dataclasses
import functools
import random  # noqa: F401 (for the pipelines that are given as text)

import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain, saved

pytestmark = pytest.mark.filterwarnings("ignore::feedline.DataWarning")
D = fl.Dataset


def shuffling_generator():
    yield from np.random.permutation(200)


def fails_by_chance(x, rng=np.random):
    if rng.random() < 0.1:
        raise ValueError(x)
    return x


def fails_once(at):
    """A dataset of which one element fails, in the first pass alone."""
    left = {at}

    class Rows:
        def __len__(self):
            return 1000

        def __getitem__(self, index):
            if index in left:
                left.remove(index)
                raise OSError("The disk was busy.")
            return index

    return D.from_sequence(Rows())


SHUFFLED_ONCE = D.range(200).shuffle(seed=0, reshuffle_each_iteration=False)
VARYING = {
    # The pipeline, and the stage that its error has to name.
    "D.range(200).shuffle(9, seed=0).map(abs)": "shuffle",
    "D.range(200).global_shuffle(0)": "global_shuffle",
    "D.range(200).shuffle(200, reshuffle_each_iteration=False)": "shuffle",
    "D.range(200).shuffle(200).cache()": "shuffle",
    "D.range(4).interleave(lambda x: D.range(x * 50, x * 50 + 50).shuffle(50, seed=0))": "shuffle",
    "D.range(4).flat_map(lambda x: D.range(2).flat_map(lambda y: D.range(9).shuffle()))": "shuffle",
    "D.range(4).interleave(lambda x: D.range(9).shuffle(9, 0), 2, 1, 2).prefetch()": "shuffle",
    "D.range(4).flat_map(lambda x: D.range(int(fl.random.uniform([], 0, 9))))": "flat_map",
    "D.range(200).filter(lambda x: np.random.rand() < 0.9)": "np.random",
    "D.range(200).filter(lambda x: fl.random.uniform([], seed=0) < 0.9)": "filter",
    "D.range(200).map(lambda x: x + random.random()).filter(lambda x: x > 9)": "random",
    "D.range(200).random_map(fails_by_chance, seed=0).ignore_errors()": "random_map",
    "D.from_generator(shuffling_generator)": "shuffling_generator",
    "D.sample_from_datasets([D.range(9), D.range(9, 20)], None, 0, False, True)": ("random"),
    "D.range(200).rejection_resample(lambda x: x % 2, [1, 3], seed=0)": "rejection_resample",
    "D.range(200).repeat(3)": "repeat",
    "D.range(200).repeat(3).map(abs).batch(2).cache()": "repeat",
    "D.range(200).flat_map(lambda x: D.from_tensors(x).repeat(x % 3))": "repeat",
    "SHUFFLED_ONCE.concatenate(SHUFFLED_ONCE.map(lambda x: -x))": "concatenate",
    "SHUFFLED_ONCE.concatenate(SHUFFLED_ONCE.filter(lambda x: x < 9))": "concatenate",
}


@pytest.mark.parametrize("code", VARYING)
def test_split_of_an_order_that_varies_names_the_stage_and_key(code):
    with pytest.raises(fl.LeakError, match=f"{VARYING[code]}.*key="):
        list(eval(code).split([0.8, 0.2])[1])


@pytest.mark.parametrize(
    "code",
    [
        "SHUFFLED_ONCE",
        "D.range(200).shuffle(200, seed=0).cache()",
        "D.range(200).map(lambda x: x + np.random.rand() / 2).map(int)",
        "D.range(200).random_map(lambda x, rng: x + rng.random() / 2).map(int)",
        "D.zip(D.range(200), D.random(rerandomize_each_iteration=True)).map(lambda x, _: x)",
        "D.range(200).flat_map(lambda x: D.zip(D.range(1), D.from_tensors(x).repeat())).map(max)",
        "D.range(200).flat_map(lambda x: D.from_tensors(x).random_map(lambda x, rng: x))",
        "D.choose_from_datasets([D.range(100), D.range(100, 200)], D.range(2).repeat())",
        "D.sample_from_datasets([D.range(100), D.range(100, 200)], seed=0)",
        "SHUFFLED_ONCE.take(50).concatenate(SHUFFLED_ONCE.skip(50))",
        "D.from_generator(lambda: range(200)).filter(lambda x: str(x) != '').unique()",
    ],
)
def test_what_leaves_the_order_alone_is_split(code):
    train, validation = eval(code).split([0.8, 0.2])
    for _ in range(2):
        assert sorted(plain(train) + plain(validation)) == list(range(200))


def test_an_unseeded_order_can_be_split_once_a_state_has_brought_its_seed():
    def build(seed=None):
        return D.range(50).shuffle(50, seed, False).split([0.8, 0.2])

    train, validation = build()
    with pytest.raises(fl.LeakError, match="no seed"):
        next(iter(train))
    (restored := iter(train)).load_state_dict(saved(iter(build(7)[0])))
    assert [plain(restored), plain(validation)] == list(map(plain, build(7)))


def test_indexing_a_part_of_an_unseeded_order_is_refused():
    part = D.range(50).global_shuffle(None, False).split([0.8, 0.2])[0]
    with pytest.raises(fl.LeakError, match="no seed"):
        part[0]


def test_overlapping_windows_are_only_suspect():
    with pytest.warns(fl.LeakWarning, match="windows"):
        D.range(50).sliding_window(4).split([0.8, 0.2])


UNSEEN = [
    "D.from_generator(order)",
    "D.from_generator(order).map(abs).batch(3).unbatch().prefetch(2)",
    "D.range(3).interleave(lambda x: D.from_generator(order))",
    "D.range(3).flat_map(lambda x: D.from_tensor_slices(order()))",
    "D.range(200).filter(lambda x: bool(order()[0] % 2))",
    "D.range(200).map(lambda x: order()[0]).filter(lambda x: x % 2 == 0)",
    "D.range(200).map(lambda x: np.arange(order()[0] % 9)).pack(16, open_rows=2)",
    "D.range(200).map(lambda x: 1 // int(order()[0] % 4)).ignore_errors()",
    "D.choose_from_datasets([D.range(99), D.range(99)], D.range(99).map(lambda x: order()[0] % 2))",
]
CUTS = {
    "split": lambda x: x.split([0.8, 0.2]),
    "repeated split": lambda x: [part.repeat(2) for part in x.split([0.8, 0.2])],
    "take and skip": lambda x: (x.take(20), x.skip(20)),
    "shards": lambda x: (x.shard(2, 0), x.shard(2, 1)),
    "ranks": lambda x: [x.batch(2).for_rank(rank, 2) for rank in range(2)],
}


@pytest.fixture
def blind_analysis(monkeypatch):
    """As where the draws are made in a library that it can't look into."""
    monkeypatch.setattr("feedline.leaks.repeatability._own_obstacles", lambda *_: iter(()))


@pytest.mark.usefixtures("blind_analysis")
@pytest.mark.parametrize("cut", CUTS)
@pytest.mark.parametrize("code", UNSEEN)
def test_chance_that_no_analysis_sees_is_caught_by_the_second_pass(code, cut):
    order = functools.partial(np.random.default_rng(0).permutation, 200)
    first, second = CUTS[cut](eval(code, {**globals(), "order": order}))
    with pytest.raises(fl.LeakError, match="does not give the same elements"):
        list(first), list(second)


@pytest.mark.usefixtures("blind_analysis")
@pytest.mark.parametrize("at", [0, 17, 500, 999])
@pytest.mark.parametrize("between", ["", ".map(abs).prefetch(2)"])
def test_an_element_that_fails_in_one_pass_only_does_not_move_the_parts(at, between):
    train, validation = eval(f"fails_once(at){between}").ignore_errors().split([0.8, 0.2])
    list(train)
    with pytest.raises(fl.LeakError, match=r"ignore_errors.*key="):
        list(validation)


def test_a_file_that_is_away_for_one_pass_does_not_move_the_parts(write):
    paths = [write("".join(f"{x}{n}\n" for n in range(99)), x) for x in "abc"]
    for rows in (
        fl.TextLineDataset(paths).ignore_errors(),
        D.from_tensor_slices(list(map(str, paths))).flat_map(fl.TextLineDataset).ignore_errors(),
    ):
        train, validation = rows.split([0.8, 0.2])
        list(train)
        away = paths[1].rename(paths[1].with_name("away"))
        with pytest.raises(fl.LeakError, match="key="):
            list(validation)
        away.rename(paths[1])


@pytest.mark.parametrize(
    "other",
    [
        "s.skip(200)",
        "s.map(abs).prefetch().skip(200)",
        "s.batch(10).skip(20)",
        "s.skip(150).skip(50)",
        "s.take(900).skip(200)",
    ],
)
@pytest.mark.filterwarnings("ignore::feedline.LeakWarning")
@pytest.mark.parametrize("source", ["shuffle(seed=0)", "filter(lambda x: random.random() < 2)"])
def test_take_and_skip_of_one_varying_order_are_refused(source, other):
    s = eval(f"D.range(1000).{source}")
    s.take(200)
    with pytest.raises(fl.LeakError, match="Use split"):
        eval(other)


def test_the_folds_of_a_reshuffling_dataset_are_refused():
    ids = D.range(50).shuffle(seed=0)
    with pytest.raises(fl.LeakError, match="Use split"):
        [ids.skip(10 * fold).take(10) for fold in range(1, 5)]


def test_unequal_counts_are_only_suspect():
    ids = D.range(50).shuffle(50, seed=0).map(lambda x: x + 1)
    ids.take(5)
    with pytest.warns(fl.LeakWarning, match="may overlap") as caught:
        ids.skip(40)
    assert caught[0].filename == __file__


def test_with_a_fixed_order_take_and_skip_are_disjoint():
    ids = D.range(50).shuffle(50, reshuffle_each_iteration=False)
    assert sorted(plain(ids.take(40)) + plain(ids.skip(40))) == list(range(50))


def test_one_slice_of_a_reshuffling_dataset_is_no_leak():
    ids = D.range(50).shuffle(seed=0)
    assert [len(ids.skip(10).take(10)) for _ in range(2)] == [10, 10]


DRAWN = {
    "D.range(200).shuffle(9)": "no seed",
    "D.range(200).random_map(fails_by_chance).ignore_errors()": "no seed",
    "D.range(200).map(fails_by_chance).ignore_errors()": "random",
    "D.range(200).map(lambda x: str(fl.random.uniform([]))).unique()": "no seed",
    "D.choose_from_datasets([D.range(9), D.range(9)], D.random().map(lambda x: x % 2))": "no seed",
    "D.choose_from_datasets([D.range(9)], D.range(9).map(lambda x: np.random.randint(1)))": (
        "np.random"
    ),
    "D.range(9).flat_map(lambda x: D.range(4).shuffle(4))": "no seed",
    "D.from_generator(shuffling_generator)": "np.random",
}


@pytest.mark.parametrize("cut", ["shards", "ranks"])
@pytest.mark.parametrize("code", DRAWN)
def test_processes_that_would_each_draw_an_order_are_refused(code, cut):
    with pytest.raises(fl.LeakError, match=DRAWN[code]):
        list(CUTS[cut](eval(code))[0])


@pytest.mark.parametrize("cut", ["shards", "ranks"])
def test_users_can_vouch_for_their_own_draws(cut):
    vouched = D.from_generator(shuffling_generator).with_options(fl.Options(external_state="warn"))
    rows = []
    for share in CUTS[cut](vouched):
        np.random.seed(0)
        rows += np.ravel(plain(share)).tolist()
    assert sorted(rows) == list(range(200))


def test_shards_of_a_reshuffle_within_interleave_are_refused():
    ids = D.range(40).shuffle(seed=0)
    with pytest.raises(fl.LeakError, match="Shard before"):
        list(D.range(4).interleave(lambda index: ids.shard(4, index)).ignore_errors())
    rows = D.range(4).interleave(lambda index: D.range(40).shard(4, index).shuffle(9))
    assert sorted(plain(rows)) == list(range(40))


@pytest.mark.parametrize("store", ["cache", "snapshot"])
def test_a_cut_of_an_unseeded_order_is_not_stored(store, tmp_path):
    ids = D.range(50).shuffle(50, reshuffle_each_iteration=False)
    with pytest.raises(fl.LeakError, match="no seed"):
        getattr(ids.take(40).map(abs), store)(tmp_path)
    assert sorted(plain(getattr(ids, store)(tmp_path))) == list(range(50))


@dataclasses.dataclass
class Noisy:
    length: int

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return np.arange(np.random.randint(1, 9))


@pytest.mark.parametrize(
    "code",
    [
        "D.range(99).map(lambda x: np.arange(np.random.randint(9))).bucket_by_sequence_length("
        "len, [4], [2, 2])",
        "D.range(99).map(lambda x: np.random.rand()).filter(lambda x: x < 0.5).shuffle(9, 0)",
        "D.range(99).map(fails_by_chance).ignore_errors()",
        "D.from_sequence(Noisy(99)).pack(16)",
        "D.range(9).flat_map(lambda x: D.from_sequence(Noisy(9)).unbatch())",
    ],
)
def test_saving_refuses_a_hidden_draw_that_a_later_stage_orders_by(code):
    next(elements := iter(eval(code)))
    with pytest.raises(fl.CheckpointError, match="random"):
        elements.state_dict()


def test_a_restore_notices_a_generator_that_starts_with_other_elements(monkeypatch):
    monkeypatch.setattr(
        "feedline.ops.sources.generator.FromGenerator.external_state", lambda _: None
    )
    rows = D.from_generator(shuffling_generator).shuffle(9, 0).batch(4)
    next(batches := iter(rows))
    with pytest.raises(fl.CheckpointError, match="now starts with other elements"):
        iter(rows).load_state_dict(saved(batches))


@pytest.mark.parametrize("executor", ["thread", "process"])
def test_a_leak_within_interleave_is_no_elements_error_to_ignore(executor):
    def shuffled(start):
        return fl.Dataset.range(start, start + 9).shuffle(9, seed=0)

    rows = fl.Dataset.range(0, 90, 9).interleave(shuffled, 2, 1, 2, executor=executor)
    with pytest.raises(fl.LeakError, match="key="):
        list(rows.ignore_errors().split([0.5, 0.5])[0])


def test_fl_random_in_a_generator_is_a_hidden_draw():
    def sampled():
        return (n for n in range(50) if fl.random.uniform([]) < 0.5)

    with pytest.raises(fl.CheckpointError, match="outside any map"):
        iter(fl.Dataset.from_generator(sampled)).state_dict()
    with pytest.raises(fl.LeakError, match="outside any map"):
        fl.Dataset.from_generator(sampled).split([0.5, 0.5])
