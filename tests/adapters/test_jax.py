import threading

import jax
import numpy as np
import pytest
from jax.sharding import NamedSharding, PartitionSpec

import feedline as fl
from tests.adapters.jax_hosts import REFUSED, RIGHT, is_kept
from tests.adapters.together import run_together
from tests.helpers import full_message, outcomes, saved

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture
def mesh():
    return jax.sharding.Mesh(jax.devices("cpu"), ["data"])


def test_numbers_become_device_arrays_and_the_rest_stays():
    source = {"x": np.ones((2, 3), jax.numpy.bfloat16), "y": [True, False], "id": ["a", "b"]}
    feed = fl.Dataset.from_tensor_slices(source).batch(2).to_jax()
    (batch,) = feed
    assert (batch["x"].dtype, batch["y"].dtype, len(feed)) == ("bfloat16", bool, 1)
    assert batch["x"].devices() == batch["y"].devices() == {jax.devices()[0]}
    assert batch["id"].tolist() == ["a", "b"]


def test_a_sharding_gives_each_device_its_rows(mesh):
    (batch,) = fl.Dataset.range(8).batch(8).to_jax(NamedSharding(mesh, PartitionSpec("data")))
    assert [x.data.tolist() for x in batch.addressable_shards] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_each_part_can_have_its_own_sharding(mesh):
    rows, whole = NamedSharding(mesh, PartitionSpec("data")), NamedSharding(mesh, PartitionSpec())
    dataset = fl.Dataset.range(4).batch(4).map(lambda x: {"rows": (x, x), "total": x.sum()})
    (batch,) = dataset.to_jax({"total": whole, "rows": rows})
    assert [x.sharding for x in jax.tree.leaves(batch)] == [rows, rows, whole]


def test_a_batch_that_the_devices_cannot_share_fails_alone(mesh):
    feed = fl.Dataset.range(7).batch(4).to_jax(NamedSharding(mesh, PartitionSpec("data")))
    first, error = outcomes(feed)
    assert first.tolist() == [0, 1, 2, 3]
    assert "dimension size is 3" in full_message(error)
    assert "to_jax" in full_message(error)


def test_the_default_device_holds_on_its_thread_too():
    with jax.default_device(device := jax.devices("cpu")[2]):
        assert [x.devices() for x in fl.Dataset.range(1).to_jax()] == [{device}]


def test_it_puts_elements_ahead_and_its_state_is_at_the_last_delivered(monkeypatch):
    put, has_put_third = jax.device_put, threading.Event()
    monkeypatch.setattr(jax, "device_put", lambda x, _: (x == 2 and has_put_third.set()) or put(x))
    first, second = fl.Dataset.range(5).to_jax(), fl.Dataset.range(5).to_jax()
    with iter(first) as loop:
        assert next(loop) == 0
        assert has_put_third.wait(60)
        second.load_state_dict(saved(first))
    assert list(map(int, second)) == [1, 2, 3, 4]


@pytest.mark.parametrize("value", [np.int64(2**31), np.int64(-(2**31) - 1), np.uint64(2**32)])
def test_an_integer_that_jax_would_wrap_is_an_error(value):
    with pytest.raises(fl.InvalidArgumentError, match=f"{value}.*jax_enable_x64"):
        list(fl.Dataset.from_tensors(value).to_jax())
    with jax.enable_x64():
        assert [int(x) for x in fl.Dataset.from_tensors(value).to_jax()] == [value]


@pytest.fixture(scope="module")
def hosts():
    """What each case of `jax_hosts.py` gave on each of four processes."""
    return run_together("tests.adapters.jax_hosts", 4)


@pytest.mark.parametrize("case", RIGHT)
def test_every_device_holds_its_part_of_the_global_batch(hosts, case):
    assert [host[case] for host in hosts] == [True] * 4


@pytest.mark.parametrize("case", REFUSED)
def test_a_process_with_other_rows_is_told_which_are_its_own(hosts, case):
    for host, cure in zip(hosts, REFUSED[case], strict=True):
        assert host[case] is True if cure is None else cure in host[case]


def test_processes_pad_their_lanes_until_all_have_ended(hosts):
    steps, warned = hosts[0]["pad"]
    assert all(host["pad"] == [steps, warned] for host in hosts)
    rows = [row for batch, mask in steps for row in np.array(batch)[mask]]
    assert sorted(rows) == list(filter(is_kept, range(160)))
    assert any(steps[-1][1])
    assert not warned


def test_processes_drop_together_and_count_what_they_left(hosts):
    steps, _ = hosts[0]["drop"]
    assert all(host["drop"][0] == steps for host in hosts)
    left = [int(x.split(" left ")[1].split()[0]) for host in hosts for x in host["drop"][1]]
    assert 0 < len(np.unique(steps)) == np.size(steps) == sum(map(is_kept, range(160))) - sum(left)
