"""Ranks that own lanes, in one process. The tests of the PyTorch adapter have real groups."""

import itertools
import os
import warnings

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests import pipelines
from tests.helpers import assert_resumes, exact, our_threads, plain, stream
from tests.pipelines import build
from tests.reference import Reference
from tests.searches import scaled

D = fl.Dataset


def endless(count=4):
    return D.range(101).repeat().filter(lambda x: x % 3 > 0).shuffle(9, 0).lanes(count)


def global_batches(dataset, ranks, steps, **options):
    own = [itertools.islice(dataset.for_rank(r, ranks, **options), steps) for r in range(ranks)]
    return [sorted(itertools.chain(*map(plain, step))) for step in zip(*own, strict=True)]


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@settings(max_examples=scaled(60))
@given(pipelines.lane_pipelines, st.sampled_from([(4, 2), (6, 3), (3, 3), (2, 1)]), st.data())
def test_a_rank_has_its_own_lanes_of_the_reference(source, numbers, data):
    (count, ranks), options = numbers, data.draw(pipelines.options)
    rank = data.draw(st.integers(0, ranks - 1))
    own = f"{source}.lanes({count}, slice({rank}, None, {ranks})).batch(2)"
    expected = list(map(exact, build(own, Reference, []).start((0,))))

    def built():
        dataset = build(f"{source}.lanes({count}).batch({2 * ranks})", D, [])
        return dataset.with_options(options).for_rank(rank, ranks, "uneven")

    assert stream(built()) == expected
    if len(expected) < 8:
        assert_resumes(built)


@pytest.mark.parametrize(
    "between",
    [
        lambda x: x.batch(8),
        lambda x: x.take(44).prefetch(3).batch(8).map(lambda batch: batch * 2).take(5),
        lambda x: x.map(lambda n: n + fl.random.uniform([]), seed=1).map(lambda n: -n).batch(8),
        lambda x: x.random_map(lambda n, rng: n + rng.random(), 1, num_parallel_calls=2).batch(4),
        lambda x: x.map(lambda n: np.arange(n % 3)).padded_batch(12, [3]),
        lambda x: x.batch(8, collate_fn=np.array),
    ],
)
def test_the_global_batches_are_the_same_on_any_number_of_ranks(between):
    expected = [sorted(batch) for batch in plain(between(endless()).take(5))]
    assert all(global_batches(between(endless()), n, 5) == expected for n in (1, 2, 4))


def test_a_rank_gets_whole_batches_where_the_lanes_make_them():
    rows = D.range(200).map(lambda n: np.full(n % 7 + 1, n)).repeat()
    batches = rows.bucket_by_sequence_length(len, [4], [5, 3]).lanes(4)
    expected = plain(batches.take(12))
    assert [plain(batches.take(12).for_rank(r, 2).iterator(epoch=0)) for r in range(2)] == [
        expected[::2],
        expected[1::2],
    ]


def test_a_rank_calls_its_functions_for_its_own_rows_alone():
    calls = []
    rows = D.range(2400).map(lambda n: calls.append(n) or n).filter(lambda n: n % 2 == 0)
    list(rows.lanes(64).batch(64).for_rank(3, 8, "uneven"))
    assert len(calls) == 300


@pytest.mark.parametrize(
    ("dataset", "ranks", "message"),
    [
        (endless(12), 5, "can are 1, 2, 3, 4, 6, 12"),
        (endless(12).batch(8), 3, "batches of 8 equally. .* are 1, 2, 4"),
        (endless().filter(bool).batch(4), 2, "before lanes, or after for_rank"),
        (endless().batch(4).repeat(), 1, "before lanes, or after for_rank"),
        (endless().batch(4).batch(2), 2, "one batch"),
        (endless().batch(4).map(lambda x: x - x.mean()), 2, "Put it after for_rank"),
        (endless().map(np.arange).padded_batch(4), 2, "padded_shapes"),
        (D.zip(endless(), endless()).batch(4), 2, "lanes once"),
        (endless().batch(4).for_rank(0, 2), 2, "for_rank once"),
        (D.range(9).filter(bool).lanes(2).batch(2), 2, 'Pass remainder="pad" or "drop"'),
    ],
)
def test_what_ranks_could_not_run_apart_is_refused(dataset, ranks, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        dataset.for_rank(0, ranks)


@pytest.mark.parametrize("keep", [lambda x: x >= 40, lambda x: hash(x) >= 40])
def test_an_endless_lane_that_ends_is_an_error_on_ranks(keep):
    batches = D.range(40).filter(keep).repeat().lanes(4).batch(4).take(3)
    with pytest.raises(fl.FailedPreconditionError, match="Lane 0 should be endless"):
        list(batches.for_rank(0, 2))


def test_agreeing_on_the_end_needs_a_group():
    dataset = D.range(9).filter(bool).lanes(2).batch(2).for_rank(0, 2, "pad")
    assert dataset.element_spec[1] == fl.TensorSpec([1], bool)
    with pytest.raises(fl.FailedPreconditionError, match="no group of 2 ranks"):
        list(dataset)


def test_an_order_within_lanes_needs_a_seed_but_a_hidden_draw_is_no_leak():
    with pytest.raises(fl.LeakError, match="has no seed"):
        D.range(99).shuffle(9).lanes(2).batch(4).for_rank(0, 2)
    rows = D.range(100).filter(lambda _: np.random.rand() < 0.9).lanes(2).batch(4)
    assert max(np.concatenate(list(rows.for_rank(0, 2, "uneven")))) < 50


@settings(max_examples=scaled(100))
@given(
    st.integers(0, 40),
    st.sampled_from(["", ".repeat(3)", ".batch(2).map(lambda x: x[0])", ".cache().repeat(2)"]),
    st.sampled_from(["", ".take(13)"]),
    st.sampled_from([(4, 2, 4), (4, 4, 8), (6, 2, 2), (6, 3, 9), (2, 1, 3)]),
    st.sampled_from(["drop", "pad"]),
    st.booleans(),
)
def test_ranks_of_known_length_end_together(length, inner, take, numbers, remainder, drops):
    count, ranks, size = numbers
    source = f"D.range({length}){inner}.lanes({count}){take}.batch({size}, {drops})"
    for epoch in range(2):
        own = [build(source, D, []).for_rank(r, ranks, remainder) for r in range(ranks)]
        with warnings.catch_warnings(record=True, action="always") as caught:
            seen = [list(x.iterator(epoch=epoch)) for x in own]
        assert len(set(map(len, seen))) == 1
        assert own[0].cardinality() in (len(seen[0]), *[fl.UNKNOWN_CARDINALITY] * bool(take))
        rows = [x[0][x[1]] if remainder == "pad" else x for rank in seen for x in rank]
        apart = (build(source, D, []).for_rank(r, ranks, "uneven") for r in range(ranks))
        everything = sorted(n for x in apart for batch in x.iterator(epoch=epoch) for n in batch)
        found = sorted(itertools.chain(*rows))
        assert found == everything or (remainder == "drop" and (caught or drops))
        shapes = {tuple(np.shape(x) for x in step) for step in zip(*seen, strict=True)}
        assert all(len(set(step)) == 1 for step in shapes)


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("remainder", ["drop", "pad", "uneven"])
@pytest.mark.parametrize(
    "source",
    [
        "D.range(21).lanes(4).batch(4)",
        "D.range(2).lanes(4).batch(8)",
        "D.range(21).repeat().lanes(4).take(9).batch(4).prefetch(2)",
        "D.range(21).batch(2).lanes(4)",
    ],
)
def test_a_rank_resumes_at_every_step(source, remainder):
    for rank in (0, 3):
        assert_resumes(lambda: build(source, D, []).for_rank(rank, 4, remainder))  # noqa: B023


def test_a_drop_is_counted():
    with pytest.warns(fl.DataWarning, match="dropped the last 3 row"):
        assert len(list(D.range(11).lanes(2).batch(4).for_rank(0, 2))) == 2


@pytest.mark.parametrize(
    "stage",
    [
        lambda x: x,
        lambda x: x.map(lambda n: hash(n), num_parallel_calls=3).prefetch(2),
    ],
)
def test_lanes_share_one_set_of_threads(write, stage):
    paths = [write("row\n" * 3000, f"{n}.txt") for n in range(128)]
    dataset = stage(fl.TextLineDataset(paths, num_parallel_reads=2)).lanes(64).batch(500)
    with iter(dataset.with_options(fl.Options(max_threads=2))) as batches:
        list(itertools.islice(batches, 4))
        assert 0 < len(our_threads()) <= 8
    assert not our_threads()


@pytest.mark.parametrize(
    "share", [lambda x: x.for_rank(0, 8), lambda x: x.distribute(workers=2)[0]]
)
def test_explain_names_the_work_that_lanes_would_share(write, share):
    def tokenize(line):
        return np.array([hash(word) for word in line.split()])

    packed = fl.TextLineDataset(write("a b c\n" * 99)).map(tokenize).pack(4)
    assert "runs text_lines(), map(tokenize) on all" in share(packed.batch(8)).explain()
    assert "lanes(n)" not in packed.batch(8).explain()
    assert "lanes(n)" not in packed.repeat().lanes(8).batch(8).for_rank(0, 8).explain()
    assert "lanes(n)" not in share(packed.skip(1).batch(8)).explain()
    assert "lanes(n)" not in share(D.from_sequence(["a"] * 99).map(tokenize).batch(8)).explain()


def test_so_does_a_profile():
    rows = D.range(640).filter(lambda n: sum(map(hash, map(str, range(n)))) is not None)
    assert "put lanes(n)" in rows.batch(8).for_rank(0, 8).profile().advice
    shared = rows.lanes(8).batch(8).for_rank(0, 8, "uneven").profile()
    assert (shared.steps, shared.bottleneck.elements) == (80, 80)


@pytest.mark.parametrize(
    "read", [fl.TextLineDataset, lambda x: D.from_tensor_slices(x).flat_map(fl.TextLineDataset)]
)
def test_running_out_of_file_handles_is_no_error_to_ignore(write, read):
    resource = pytest.importorskip("resource")
    rows = read([str(write(("x" * 99 + "\n") * 2000))] * 64).ignore_errors().lanes(64)
    rows = rows.with_options(fl.Options(block_bytes=1 << 12))
    list(rows.take(1))  # Imports need file handles too.
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 16, limits[1]))
    try:
        with pytest.raises(OSError, match="ulimit -n"), iter(rows) as iterator:
            list(iterator)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
