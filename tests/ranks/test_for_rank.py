import itertools
import threading
import time  # noqa: F401 (the cases use it)

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain, saved, stream

pytestmark = pytest.mark.filterwarnings("ignore::feedline.CheckpointWarning")
D = fl.Dataset


def together(parts):
    return [sum(step, []) for step in zip(*map(plain, parts), strict=True)]  # noqa: RUF017


@pytest.mark.parametrize("sizes", [(9, 4, 4), (17,)])
def test_ranks_take_equal_steps_whatever_the_files(write, sizes):
    paths = [
        write("".join(f"{i}-{n}\n" for n in range(x)), f"{i}.txt") for i, x in enumerate(sizes)
    ]
    batches = fl.TextLineDataset(paths).batch(4)
    with pytest.warns(fl.DataWarning, match="dropped a batch of 1"):
        assert together(batches.for_rank(rank, 2) for rank in range(2)) == plain(batches)[:4]


@pytest.mark.parametrize("size", [4, 8, 10])
def test_padding_is_masked_so_that_each_example_counts_once(size):
    batches = D.range(11).map(lambda x: {"id": x, "name": f"{x}"}).batch(size)
    ranks = [list(batches.for_rank(rank, 4, "pad")) for rank in range(4)]
    counted = [x for steps in ranks for batch, mask in steps for x in batch["id"][mask]]
    assert sorted(counted) == list(range(11))
    assert len({tuple(len(batch["name"]) for batch, _ in steps) for steps in ranks}) == 1


def test_padded_and_ragged_batches_are_sliced_as_they_are():
    rows = D.from_sequence([[1], [2], [3, 3], [4, 4, 4]])
    assert plain(rows.padded_batch(4).for_rank(0, 2)) == [[[1, 0, 0], [2, 0, 0]]]
    assert next(iter(rows.ragged_batch(4).for_rank(1, 2))).to_list() == [[3, 3], [4, 4, 4]]
    sparse, _ = next(iter(rows.sparse_batch(3, [2]).for_rank(1, 2, "pad")))
    assert sparse.to_dense().tolist() == [[3, 3], [3, 3]]


@pytest.mark.parametrize(
    "code",
    [
        "D.range(24).map(f).shuffle(7, 0).repeat(2).prefetch(3)",
        "D.range(24).map(f, 2).map(lambda x: x + fl.random.uniform([], seed=0)).shuffle(seed=0)",
        "D.range(24).random_map(lambda x, rng: f(x) + rng.random(), 1).global_shuffle(0)",
        "D.range(48).filter(lambda x: x % 2 == 0).map(f).skip(8)",
        "D.zip(D.range(24).map(f), D.range(24)).map(lambda a, b: a + b).shuffle(5, 0)",
        "D.range(8).map(f).concatenate(D.from_generator(lambda: range(16)).map(f)).shuffle(9, 0)",
        "D.sample_from_datasets([D.range(8).map(f), D.range(8, 24).map(f)], seed=0)",
        "D.range(3).interleave(lambda x: D.range(x, x + 8).map(f)).shuffle(5, 0)",
        "D.range(3).interleave(lambda x: D.range(x, x + 8).map(f), 2, 3, 2).shuffle(5, 0)",
        "D.range(3).interleave(lambda x: D.range(x, x + 8).map(f, 2), num_parallel_calls=-1)",
        "D.from_sequence(Items()).shuffle(9, 0)",
    ],
)
@pytest.mark.parametrize(
    "ending",
    [
        "batch(8).prefetch()",
        "ragged_batch(8).shuffle(2, 0).repeat(2)",
        "map(lambda x: np.full(int(x) % 3, x)).padded_batch(8, [2])",
        "map(np.float64, output_signature=fl.TensorSpec([], float)).batch(8).map(lambda x: x / 2)",
    ],
)
def test_a_rank_maps_only_its_own_rows(code, ending):
    calls = []

    def counted(x):
        calls.append(x)
        return x

    items = type("Items", (), {"__len__": lambda _: 24, "__getitem__": lambda _, x: counted(x)})
    batches = eval(f"{code}.{ending}", {**globals(), "f": counted, "Items": items})
    expected, ranks = plain(batches), [batches.for_rank(rank, 4) for rank in range(4)]
    calls.clear()
    assert together(ranks) == expected
    assert len(calls) == 8 * len(expected)


def test_a_rank_decodes_only_its_own_rows_in_a_traced_map():
    table = np.arange(4)
    batches = D.range(8).map(lambda x: table[x]).shuffle(1, 0).batch(8)
    assert plain(batches.for_rank(0, 2)) == [[0, 1, 2, 3]]
    with pytest.raises(IndexError, match="on element 4"):
        list(batches.for_rank(1, 2))


@pytest.mark.parametrize("calls", [None, 2])
def test_a_rank_parses_only_its_own_rows_of_interleaved_files(write, calls):
    files = D.from_tensor_slices([str(write("1\n2\n", "a")), str(write("3\nfour\n", "b"))])
    rows = files.interleave(lambda x: fl.TextLineDataset(x).map(fl.strings.to_number), 2, 1, calls)
    assert plain(rows.batch(4).for_rank(0, 2)) == [[1, 3]]
    with pytest.raises(ValueError, match="four"):
        list(rows.batch(4).for_rank(1, 2))


def test_a_parallel_interleaves_threads_make_the_calls_that_it_put_off():
    both = threading.Barrier(2, timeout=20)
    rows = D.range(2).interleave(lambda x: D.range(4).map(lambda y: both.wait() * 0 + y), 2, 1, 2)
    assert plain(rows.batch(8).for_rank(1, 2)) == [[2, 2, 3, 3]]


@pytest.mark.parametrize("remainder", ["drop", "pad", "uneven"])
def test_a_map_of_batches_gives_the_same_slices_whether_or_not_it_is_put_off(remainder):
    batches = D.range(18).batch(8).map(lambda x: (x, x[:, None] * [1, 2])).repeat(2)
    for rank in range(2):
        own = batches.for_rank(rank, 2, remainder)
        assert "only for the rows" in own.explain()
        assert stream(own) == stream(own.with_options(fl.Options(optimize=False)))
        assert len(own) == 6


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("ranks", [2, 8])
@pytest.mark.parametrize(
    "ending",
    [".batch(8, True)", pytest.param(".batch(8).repeat(3).prefetch(2)", marks=pytest.mark.slow)],
)
def test_a_state_of_four_ranks_resumes_on_others(ranks, ending):
    def build():
        rows = D.range(233).filter(lambda x: x % 3 > 0).shuffle(20, 1)
        packed = rows.map(lambda x: np.full(int(x) % 5 + 1, x)).pack(6, open_rows=3)
        return eval(f"rows{ending}", {"rows": packed.map(lambda row: row["tokens"])})

    expected = together(build().for_rank(rank, 4) for rank in range(4))
    assert expected == [batch for batch in plain(build()) if len(batch) % 4 == 0]
    for steps in range(0, len(expected), 3):
        old = [iter(build().for_rank(rank, 4)) for rank in range(4)]
        seen = together(itertools.islice(each, steps) for each in old)
        assert all(saved(each)["position"] == steps for each in old)
        new = [iter(build().for_rank(rank, ranks)) for rank in range(ranks)]
        for each in new:
            each.load_state_dict(saved(old[steps % 4]))
        full = lambda batches: [x for x in batches if len(x) == 8]  # noqa: E731
        assert full(seen + together(new)) == full(expected)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("remainder", ["drop", "pad", "uneven"])
@pytest.mark.parametrize("rank", range(3))
def test_a_rank_resumes_at_every_step(rank, remainder):
    def build():
        rows = D.range(40).filter(lambda x: x % 3 > 0).shuffle(9, 0).map(int, 2, vectorize=False)
        return rows.batch(6).repeat(2).for_rank(rank, 3, remainder).prefetch(2)

    assert_resumes(build)


def test_a_state_moves_between_one_process_and_ranks_with_its_epochs():
    def build():
        return D.range(12).shuffle(12, 1).batch(4)

    whole, ranks = build(), [build().for_rank(rank, 2) for rank in range(2)]
    list(whole)
    next(batches := iter(whole))
    restored = list(map(iter, ranks))
    for each in restored:
        each.load_state_dict(saved(batches))
    assert [together(restored), together(ranks)] == [plain(batches), plain(whole)]


def test_a_peek_on_one_rank_does_not_set_the_ranks_apart():
    batches = D.range(12).shuffle(12, 1).batch(4)
    ranks = [batches.for_rank(rank, 2) for rank in range(2)]
    next(iter(ranks[0]))
    later = [batches.for_rank(rank, 2).shuffle(3, 0) for rank in range(2)]
    next(iter(later[0]))
    assert sorted(together(later)) == sorted(plain(batches.iterator(epoch=0)))
    assert [together(ranks) for _ in "ab"] == [plain(batches.iterator(epoch=n)) for n in (0, 1)]


def test_ranks_keep_their_order_whatever_is_allowed():
    batches = D.range(8).batch(4).for_rank(0, 2).map(repr, 2, deterministic=False)
    assert "any order" not in batches.explain()


def test_the_defaults_come_from_the_environment(monkeypatch):
    batches = D.range(4).batch(4)
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="set RANK"):
        batches.for_rank()
    monkeypatch.setenv("RANK", "1")
    assert plain(batches.for_rank()) == [[2, 3]]


def test_length_and_spec_are_the_ranks_own():
    assert [len(D.range(n).batch(4).for_rank(0, 2)) for n in (9, 10)] == [2, 3]
    assert len(D.range(9).padded_batch(4).repeat(2).for_rank(0, 2)) == 4
    assert len(D.range(9).repeat().batch(4).take(3).for_rank(0, 2)) == 3
    batch, mask = D.range(9).batch(5, True).for_rank(0, 2, "pad").element_spec
    assert (batch.shape, mask) == ((3,), fl.TensorSpec([3], bool))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("D.range(9).for_rank(0, 2)", "Batch them first"),
        ("D.range(9).batch(3).prefetch().for_rank(0, 2)", "can't be shared equally"),
        ("D.range(9).bucket_by_sequence_length(abs, [3], [2, 3]).for_rank(0, 2)", "2, 3 can't"),
        ("list(D.range(6).batch(3).map(np.cumsum).for_rank(0, 2))", "can't be shared equally"),
        ("D.range(9).random_map(lambda x, g: g.random()).unique().batch(2).for_rank(0, 2)", "seed"),
        ("D.range(9).filter(lambda x: np.random.rand() < 1).batch(2).for_rank(0, 2)", "np.random"),
        ("D.from_generator(lambda: [time.time()]).distribute()", "time.time"),
        ("D.range(9).batch(2).for_rank(2, 2)", "below world_size"),
        ("D.range(9).batch(2).for_rank(0, 2, 'keep')", "must be one of"),
        ("D.range(9).shuffle().batch(2).for_rank(0, 2)", r"shuffle\(\).* has no seed"),
        (
            "list(D.range(2).flat_map(lambda x: D.range(4).shuffle()).batch(2).for_rank(0, 2))",
            "seed",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_what_would_set_ranks_apart_is_refused(code, reason):
    with pytest.raises(fl.InvalidArgumentError, match=reason):
        eval(code)


def test_ranks_store_their_own_rows(tmp_path):
    ranks = [D.range(4).batch(4).for_rank(rank, 2) for rank in range(2)]
    assert together(x.snapshot(tmp_path / "shared") for x in ranks) == [[0, 1, 2, 3]]
    assert ranks[0].fingerprint() != ranks[1].fingerprint()
    assert together(x.cache(tmp_path / "cache") for x in ranks) == [[0, 1, 2, 3]]


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
def test_ranks_ignore_the_same_batches():
    batches = D.range(8).map(lambda x: 1 // int(x)).batch(4)
    assert together(batches.for_rank(rank, 2).ignore_errors() for rank in range(2)) == [[0] * 4]


def test_a_state_that_counts_a_ranks_own_rows_keeps_its_number_of_ranks():
    old, new = (iter(D.range(32).batch(8).for_rank(0, n).rebatch(2)) for n in (2, 4))
    with pytest.raises(fl.CheckpointError, match="world_size=2"):
        new.load_state_dict(saved(old))


def test_a_declared_length_or_a_cache_costs_a_rank_no_work_and_no_len(tmp_path):
    calls = []
    rows = D.range(1024).filter(lambda x: x >= 0).map(lambda x: calls.append(x) or x)
    declared = rows.batch(64, drop_remainder=True).assert_cardinality(16).for_rank(0, 8)
    assert (len(declared), len(list(declared)), len(calls)) == (16, 16, 128)
    assert len(D.range(1024).batch(64).cache(tmp_path).for_rank(0, 8)) == 16


def test_lightnings_launcher_gives_a_rank_before_its_group_has_started(monkeypatch):
    for name, value in {"WORLD_SIZE": "2", "LOCAL_RANK": "1", "NODE_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    assert plain(D.range(4).batch(4).for_rank()) == [[2, 3]]
