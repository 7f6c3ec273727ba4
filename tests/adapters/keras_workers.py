"""One of two processes that train a Keras model together, for `test_keras.py`."""

import contextlib
import json
import os
import sys

import numpy as np

import feedline as fl

BACKEND = os.environ.get("KERAS_BACKEND")
ROWS = fl.Dataset.from_tensor_slices((np.eye(16, dtype="f4"), np.zeros((16, 1), "f4")))
BATCHES = ROWS.shuffle(16, seed=0).batch(8)


def outcome(dataset, scope=contextlib.nullcontext):
    """How often each row counted in a global batch of 8 in an epoch, or else the error."""
    import keras

    class Model(keras.Sequential):
        # Keras 3.16 fails on any data under a multi-worker strategy: it can't reduce a pair to
        # build the model from, nor scalar logs.
        if BACKEND == "tensorflow":

            def _maybe_symbolic_build(self, **_):
                pass

            def train_step(self, data):
                return {name: value[None] for name, value in super().train_step(data).items()}

    with scope():
        layer = keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")
        model = Model([keras.Input([16]), layer])
        model.compile(keras.optimizers.SGD(8.0), lambda _, output: -output[:, 0], jit_compile=False)
        try:
            model.fit(dataset.to_keras(), epochs=1, verbose=0)
        except fl.InvalidArgumentError as error:
            return str(error)
        return keras.ops.convert_to_numpy(layer.kernel.value).flatten().round(3).tolist()


def join(rank, addresses):
    """Returns the scope in which a model trains on both processes."""
    if BACKEND == "tensorflow":
        task = {"type": "worker", "index": rank}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
        import tensorflow as tf

        return tf.distribute.MultiWorkerMirroredStrategy().scope
    sys.modules["tensorflow"] = None
    if BACKEND == "torch":
        import torch

        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group(
            "gloo", f"tcp://{addresses[0]}", rank=rank, world_size=2
        )
        return contextlib.nullcontext
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.distributed.initialize(addresses[0], 2, rank, coordinator_bind_address=addresses[0])
    import keras

    return keras.distribution.DataParallel().scope


def main(rank, addresses):
    scope = join(rank, addresses)
    results = {
        "ranks": outcome(BATCHES.for_rank(rank, 2), scope),
        "no rank": outcome(BATCHES, scope),
        "other rank": outcome(BATCHES.for_rank(1 - rank, 2), scope),
    }
    if BACKEND == "tensorflow":
        return results | {"unseeded": outcome(ROWS.shuffle(16).batch(8), scope)}
    from keras import distribution

    own = ROWS.skip(8 * rank).take(8).batch(4)
    results["own data"] = outcome(own, distribution.DataParallel(auto_shard_dataset=False).scope)
    mesh = distribution.DeviceMesh((2, 1), ["model", "batch"], distribution.list_devices())
    split = distribution.ModelParallel(
        layout_map=distribution.LayoutMap(mesh), batch_dim_name="batch"
    )
    return results | {"model axis": outcome(BATCHES.for_rank(), split.scope)}
