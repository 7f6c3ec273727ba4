"""Shares a dataset among the processes that Keras trains on, or refuses it.

Keras shards only the inputs that it knows. It takes a data adapter's batches to be the process's
own, except under TensorFlow's strategies, which take them to be global.
"""

from typing import Any

import keras
import numpy as np

from feedline.adapters.shares import (
    WHOLE,
    Place,
    is_shared,
    require_place,
    require_same_in_all_processes,
)
from feedline.engine.node import Node
from feedline.engine.requirement import RANKS
from feedline.ranks.process_group import RankAndWorldSize, torch_group

_ADVICE = (
    "If each process has data of its own, set a keras.distribution with auto_shard_dataset=False."
)


def require_own_rows(node: Node, *, is_predicting: bool) -> None:
    """Check a dataset against the processes of the JAX or PyTorch backend."""
    distribution, backend = keras.distribution.distribution(), keras.backend.backend()
    place, require = None, require_place
    if backend == "jax" and distribution is not None:
        from feedline.adapters import jax_meshes  # For that backend alone.

        layout = distribution.get_data_layout([None]).backend_layout
        place, require = jax_meshes.place_in(layout, "Keras"), jax_meshes.require_rows_for
    elif backend == "torch" and (group := torch_group()) is not None and group.size() > 1:
        if is_predicting and not isinstance(distribution, keras.distribution.ModelParallel):
            return  # Each process has the whole model, and predicts on its own.
        place = Place(_torch_share(distribution, group), group.size(), "Keras")
    if place is None:
        return
    if is_shared(node) or place.share == WHOLE:
        require(node, place)
    elif distribution is None or distribution.auto_shard_dataset:
        require(node, place, _ADVICE)


def _torch_share(distribution: Any, group: Any) -> RankAndWorldSize:
    """Keras averages gradients along the mesh's batch axis or, with no mesh, over the group."""
    if distribution is None:
        return RankAndWorldSize(group.rank(), group.size())
    mesh = distribution.device_mesh
    axis = list(mesh.axis_names).index(distribution.batch_dim_name)
    ranks = [int(device.rpartition(":")[2]) for device in mesh.devices.flat]
    coordinates = np.unravel_index(ranks.index(group.rank()), mesh.shape)
    return RankAndWorldSize(int(coordinates[axis]), mesh.shape[axis])


def for_strategy(node: Node, dataset: Any, strategy: Any) -> Any:
    """The `tf.data.Dataset` of a plan, in the form in which a strategy shards it exactly once."""
    if not strategy.extended._in_multi_worker_mode():
        return dataset
    if not is_shared(node):
        require_same_in_all_processes(node, RANKS)  # Each worker picks its rows by position.
        return dataset
    from feedline.adapters.tensorflow import split_batches  # For that backend alone.

    def for_worker(context: Any) -> Any:
        workers = context.num_input_pipelines
        share = RankAndWorldSize(context.input_pipeline_id, workers)
        require_place(node, Place(share, workers, "TensorFlow's strategy"))
        return split_batches(dataset, context.num_replicas_in_sync // workers)

    return strategy.distribute_datasets_from_function(for_worker)
