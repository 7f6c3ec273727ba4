"""On a head and two worker nodes, all on this machine and on its loopback address."""

import itertools
import os
import pickle
import sys
import time
import warnings

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings

import feedline as fl
from tests import pipelines
from tests.helpers import (
    ROOT,
    assert_resumes,
    exact,
    full_message,
    outcomes,
    plain,
    run_script,
    saved,
    stream,
)
from tests.iteration import test_golden_states
from tests.reference import Reference

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore")]
D = fl.Dataset


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    """Left to itself, Ray asks cloud metadata addresses where it runs, and reports its use."""
    assert "ray" not in sys.modules
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9/")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


def test_no_cluster_is_started_unasked(offline, tmp_path):
    script = run_script(
        "import feedline as fl; iter(fl.Dataset.range(3).map(str, executor='ray'))",
        env=os.environ | {"RAY_TMPDIR": str(tmp_path)},
    )
    assert b"feedline starts none" in script.communicate(timeout=120)[1]


@pytest.fixture(scope="module")
def cluster(offline):
    with warnings.catch_warnings(action="ignore"):
        import ray
        from ray.cluster_utils import Cluster

        cluster, small = Cluster(), {"object_store_memory": 100 << 20}
        try:
            cluster.add_node(num_cpus=0, include_dashboard=False, **small)
            for _ in range(2):
                cluster.add_node(num_cpus=1, **small)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


def on(cluster, dataset):
    return dataset.with_options(fl.Options(ray_address=cluster.address))


def tagging():
    """A function that is pickled by value, as the workers can't import these tests."""

    def tagged(x):
        import ray

        time.sleep(0.002)
        return x, ray.get_runtime_context().get_node_id()

    return tagged


def test_a_map_runs_on_both_worker_nodes(cluster):
    dataset = on(cluster, D.range(200).map(tagging(), executor="ray"))
    values, nodes = dataset.batch(200).get_single_element()
    assert values.tolist() == list(range(200))
    assert set(nodes) == {node.node_id for node in cluster.worker_nodes}


def test_errors_and_random_numbers_are_as_in_one_process(cluster):
    def build(**options):
        return D.range(20).random_map(lambda x, rng: rng.random() / int(x - 7), 1, **options)

    found, expected = (list(outcomes(on(cluster, build(**x)))) for x in ({"executor": "ray"}, {}))
    assert "on element 7" in full_message(error := found.pop(7))
    assert (type(error), found) == (type(expected.pop(7)), expected)


@pytest.fixture
def records(tmp_path):
    for index in range(3):
        with fl.io.TFRecordWriter(tmp_path / f"{index}.tfrecord") as writer:
            for row in range(200):
                writer.write(fl.io.serialize_example({"n": 200 * index + row}))

    def build(**options):
        features = {"n": fl.io.FixedLenFeature([], np.int64)}
        files = D.list_files(tmp_path / "*.tfrecord", seed=1)
        rows = files.interleave(fl.TFRecordDataset, 2, **options)
        numbers = rows.map(lambda record: fl.io.parse_single_example(record, features)["n"])
        return numbers.filter(lambda n: n % 5 > 0).shuffle(50, 2).batch(8)

    return build


def test_consumers_together_get_the_one_stream_in_every_epoch(cluster, records):
    local, parts = records(), records().distribute(2, address=cluster.address)
    parts = [pickle.loads(cloudpickle.dumps(part)) for part in parts]
    for _ in range(2):
        assert [a + b for a, b in zip(*map(plain, parts), strict=True)] == plain(local)


def test_a_state_moves_between_the_cluster_and_one_process(cluster, records):
    (distributed,), seen, state = records().distribute(address=cluster.address), [], None
    interleaved = on(cluster, records(executor="ray"))
    for dataset in distributed.prefetch(2), records(), interleaved, distributed, distributed:
        with iter(dataset) as batches:
            if state is not None:
                batches.load_state_dict(state)
            seen += plain(itertools.islice(batches, 13))
            state = saved(batches)
    assert seen == plain(records())


def test_stages_on_the_cluster_resume_at_every_step(cluster):
    rows = D.range(5).interleave(D.range, 2, executor="ray").map(int, executor="ray")
    assert_resumes(lambda: on(cluster, rows.shuffle(5, 0).batch(4)))


def test_a_consumer_resumes_at_every_step(cluster):
    batches = D.range(15).filter(lambda x: x % 5 > 0).shuffle(5, 0).batch(4)
    assert_resumes(lambda: batches.distribute(2, address=cluster.address)[1])


@settings(max_examples=8)  # Each starts a worker, which takes seconds.
@given(rows=pipelines.integer_pipelines)
def test_distributed_batches_are_the_references(cluster, rows):
    source = f"{rows}.batch(4)"
    (batches,) = pipelines.build(source, D, []).distribute(workers=1, address=cluster.address)
    assert stream(batches) == list(map(exact, pipelines.build(source, Reference, []).start((0,))))


def test_each_row_is_mapped_once_and_only_a_little_ahead(cluster, tmp_path):
    def logged(x):
        with open(tmp_path / "calls", "a") as file:
            file.write(f"{x}\n")
        time.sleep(0.005)
        return x

    (endless,) = D.counter().map(logged).shuffle(30, 0).batch(4).distribute(address=cluster.address)
    with iter(endless) as batches:
        assert len(list(itertools.islice(batches, 30))) == 30
        time.sleep(3)
        calls = (tmp_path / "calls").read_text().split()
    assert 120 <= len(calls) == len(set(calls)) <= 220


def test_workers_share_out_each_consumers_lanes(cluster, tmp_path):
    def logged(x):
        with open(tmp_path / "calls", "a") as file:
            file.write(f"{x} {os.getpid()}\n")
        return x

    def build(function):
        rows = D.range(400).map(function).filter(lambda x: x % 5 > 0).lanes(8)
        return rows.random_map(lambda x, rng: x + rng.random(), 0).batch(16)

    parts = build(logged).distribute(2, remainder="uneven", workers=2, address=cluster.address)
    parts = [pickle.loads(cloudpickle.dumps(part)) for part in parts]
    batches = [sorted(a + b) for a, b in zip(*map(plain, parts), strict=True)]
    assert batches == list(map(sorted, plain(build(int))))
    rows, callers = zip(*map(str.split, (tmp_path / "calls").read_text().splitlines()), strict=True)
    assert (len(rows), len(set(callers))) == (400, 4)


@pytest.mark.parametrize("way", ["map", "interleave", "distribute", "lanes"])
def test_removing_a_node_in_mid_epoch_changes_nothing(cluster, way):
    tagged = tagging()

    def build(**options):
        if way == "interleave":
            inner = lambda x: D.range(x * 300, x * 300 + 300).map(tagged)  # noqa: E731
            return D.range(4).interleave(inner, **options).batch(10)
        if way == "lanes":
            rows = D.range(1400).map(tagged).filter(lambda x, node: x % 7 > 0).shuffle(9, 0)
            return rows.lanes(6, **options).batch(10)
        return D.range(1200).shuffle(40, 0).map(tagged, **options).batch(10)

    remote = build().distribute()[0] if way == "distribute" else build(executor="ray")
    batches = iter(on(cluster, remote))
    first = list(itertools.islice(batches, 30))
    used = {node for _, nodes in first for node in nodes}
    cluster.remove_node(next(x for x in cluster.worker_nodes if x.node_id in used), False)
    try:
        found = [values.tolist() for values, _ in [*first, *batches]]
    finally:
        cluster.add_node(num_cpus=1, object_store_memory=100 << 20)
    assert found == [values.tolist() for values, _ in build()]


def test_the_manuals_example(cluster):
    page = (ROOT / "docs" / "scaling.md").read_text()
    example = page.split("```python")[1].split("```")[0]
    script = run_script(example, env=os.environ | {"RAY_ADDRESS": cluster.address})
    _, errors = script.communicate(timeout=200)
    assert script.returncode == 0, errors


@test_golden_states.cases("parallel_states_v1.json", "distribute")
def test_states_of_format_1_resume_on_a_cluster(cluster, case):
    assert test_golden_states.restored(case, ray_address=cluster.address)[1] == case["rest"]


@pytest.mark.filterwarnings("error::feedline.CheckpointWarning")
def test_hidden_draws_are_keyed_as_they_are_in_processes(cluster):
    def noisy(**options):
        rng = np.random.default_rng(0)
        return (
            D.range(12).map(lambda x: rng.random() + np.random.rand(), seed=0, **options).batch(4)
        )

    expected = plain(noisy(executor="process"))
    assert plain(on(cluster, noisy(executor="ray"))) == expected
    assert (
        np.hstack([plain(part) for part in on(cluster, noisy()).distribute(2)]).tolist() == expected
    )


@pytest.mark.filterwarnings("error::feedline.CheckpointWarning")
@pytest.mark.parametrize("source", ["sequence", "generator"])
def test_distribute_keys_the_draws_of_sources_and_filters(cluster, source):
    class Noise:
        def __len__(self):
            return 40

        def __getitem__(self, index):
            return np.random.rand()

    def build(workers):
        noise = D.from_generator(lambda: (np.random.rand() for _ in range(40)))
        noise = D.from_sequence(Noise()) if source == "sequence" else noise
        return (
            on(cluster, noise)
            .filter(lambda x: np.random.rand() < 0.7)
            .batch(2)
            .distribute(workers=workers)[0]
        )

    first = plain(dataset := build(2))
    second = [plain(next(iterator := iter(dataset)))]
    (resumed := iter(build(1))).load_state_dict(saved(iterator))
    second += plain(iterator)
    assert plain(resumed) == second[1:]
    values = [value for batch in first + second for value in batch]
    assert len(set(values)) == len(values)
