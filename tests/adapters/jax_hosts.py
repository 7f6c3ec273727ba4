"""One of four JAX processes, with two devices each, for `test_jax.py`."""

import functools
import warnings

import jax
import numpy as np
from jax._src.lib import _jax

import feedline as fl
from feedline.adapters.jax import rank_in

TABLE = np.arange(16 * 8).reshape(16, 8)
ROWS = fl.Dataset.from_tensor_slices(TABLE)
BATCHES = ROWS.batch(16)

RIGHT = [
    "data",
    "replicated",
    "data by model",
    "model by data",
    "columns across processes",
    "reversed",
    "interleaved",
    "overlapping",
    "nest",
    "nest that needs all rows",
    "nest with a local part",
    "shards",
    "shards and ranks",
    "thinned",
    "zipped",
    "seeded replicas",
]
EACH = [f"for_rank({rank}, 4)" for rank in range(4)]
REFUSED = {
    "default on replicated": ["for_rank(0, 1)"] * 4,
    "default on data by model": ["for_rank(0, 2)"] * 2 + ["for_rank(1, 2)"] * 2,
    "default on model by data": ["for_rank(0, 2)", "for_rank(1, 2)"] * 2,
    "default on reversed": EACH[::-1],
    "default on a nest": ["for_rank(0, 1)"] * 4,
    "default on a nest in two orders": ["for_rank(0, 1)"] * 4,
    "no rank": EACH,
    "one rank": [None, *EACH[1:]],
    "shards on replicated": ["for_rank(0, 1)"] * 4,
    "shards on model by data": ["shard(2, 0)", "shard(2, 1)"] * 2,
    "sharded twice": EACH,
    "half sharded": EACH,
    "uneven": ['"pad" or "drop"'] * 4,
    "unseeded order": ["has no seed"] * 4,
    "unseeded values": ["has no seed"] * 4,
}


def outcome(dataset, sharding, expected=TABLE):
    """Whether this process's devices hold their parts of `expected`, or else the error."""
    try:
        batch = next(iter(dataset.to_jax(sharding)))
    except fl.InvalidArgumentError as error:
        return str(error)
    return all(
        array.shape == whole.shape and np.array_equal(shard.data, whole[shard.index])
        for array, whole in zip(jax.tree.leaves(batch), jax.tree.leaves(expected), strict=True)
        for shard in array.addressable_shards
    )


def global_steps(remainder, sharding):
    """The global batches of lanes of unknown and unequal lengths, and the warnings at their end."""
    lanes = fl.Dataset.range(160).filter(is_kept).lanes(8)
    whole = jax.jit(lambda x: x, out_shardings=jax.NamedSharding(sharding.mesh, jax.P()))
    with warnings.catch_warnings(record=True, action="always") as caught:
        feed = lanes.batch(8).for_rank(remainder=remainder).to_jax(sharding)
        # Each step has a collective operation of its own, as a training step does.
        steps = [jax.tree.map(lambda x: np.asarray(x).tolist(), whole(step)) for step in feed]
    return steps, [str(x.message) for x in caught if x.category is fl.DataWarning]


def is_kept(number):
    return number % 7 <= number // 25


def main(rank, addresses):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 2)
    # JAX has no setting for Gloo's address, which would otherwise be that of the host's name.
    gloo = _jax.make_gloo_tcp_collectives
    _jax.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")
    jax.distributed.initialize(addresses[0], 4, rank, coordinator_bind_address=addresses[0])
    devices = np.array(jax.devices())

    def on(grid, *spec):
        return jax.NamedSharding(jax.sharding.Mesh(grid, ["a", "b"][: grid.ndim]), jax.P(*spec))

    def pair(dataset):
        return dataset.map(lambda x: {"x": x, "y": x})

    def own(sharding, dataset=BATCHES):
        return dataset.for_rank(*rank_in(sharding))

    data, replicated, backwards = on(devices, "a"), on(devices), on(devices[::-1], "a")
    data_model, model_data = (
        on(devices.reshape(2, 4), "a"),
        on(devices.reshape(2, 2, 2)[..., 0], "b"),
    )
    columns = on(devices.reshape(2, 4), "a", "b")
    interleaved = on(devices.reshape(4, 2).T.flatten(), "a")
    overlapping = on(np.roll(devices, 1).reshape(4, 2), "a")
    alike, mixed = {"x": data_model, "y": columns}, {"x": data, "y": replicated}
    default, both = BATCHES.for_rank(), [TABLE, TABLE]
    shard, strided = ROWS.shard(4, rank).batch(4), TABLE[np.arange(16).reshape(4, 4).T.flatten()]
    halves, seeded = ROWS.shard(2, rank // 2).batch(8), ROWS.shuffle(16, seed=0).batch(16)
    noisy = BATCHES.random_map(lambda x, rng: x + rng.integers(9))
    cases = {
        "data": (default, data),
        "replicated": (BATCHES, replicated),
        "data by model": (BATCHES.for_rank(rank // 2, 2), data_model),
        "model by data": (BATCHES.for_rank(rank % 2, 2), model_data),
        "columns across processes": (own(columns), columns),
        "reversed": (BATCHES.for_rank(3 - rank, 4), backwards),
        "interleaved": (
            default,
            interleaved,
            TABLE.reshape(4, 2, 2, 8).swapaxes(0, 1).reshape(16, 8),
        ),
        "overlapping": (own(overlapping), overlapping),
        "nest": (pair(own(alike)), alike, both),
        "nest that needs all rows": (pair(own(mixed)), mixed, both),
        "nest with a local part": (
            pair(default),
            {"x": data, "y": None},
            [TABLE, np.split(TABLE, 4)[rank]],
        ),
        "shards": (shard, data, strided),
        "shards and ranks": (
            halves.for_rank(rank % 2, 2),
            data,
            np.vstack([TABLE[::2], TABLE[1::2]]),
        ),
        "thinned": (BATCHES.repeat(3).shard(3, 0).for_rank(), data),
        "zipped": (fl.Dataset.zip(default, fl.Dataset.range(9)).map(lambda x, _: x), data),
        "seeded replicas": (own(model_data, seeded), model_data, next(seeded.iterator(epoch=0))),
        "default on replicated": (default, replicated),
        "default on data by model": (default, data_model),
        "default on model by data": (default, model_data),
        "default on reversed": (default, backwards),
        "default on a nest": (pair(default), mixed),
        "default on a nest in two orders": (pair(default), {"x": data, "y": interleaved}),
        "no rank": (BATCHES, data),
        "one rank": (BATCHES.for_rank(0, 4), data),
        "shards on replicated": (shard, replicated),
        "shards on model by data": (shard, model_data),
        "sharded twice": (shard.for_rank(), data),
        "half sharded": (shard.concatenate(ROWS.batch(4)), data),
        "uneven": (ROWS.batch(6).for_rank(remainder="uneven"), data),
        "unseeded order": (ROWS.shuffle(16).batch(16), replicated),
        "unseeded values": (own(data_model, noisy), data_model),
    }
    outcomes = {name: outcome(*case) for name, case in cases.items()}
    return outcomes | {remainder: global_steps(remainder, data) for remainder in ("pad", "drop")}
