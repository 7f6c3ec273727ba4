"""Refuses a loader from Accelerate that would share out or batch a dataset a second time."""

import sys

from feedline.adapters.batch_facts import is_batched
from feedline.adapters.torch.loader_frames import (
    accelerate_callers,
    is_under_a_hugging_face_trainer,
)
from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node
from feedline.ops.ordering.selection import Shard
from feedline.ranks.for_rank import ForRank

_BATCHING = ("batch_size", "batch_sampler")
_USE_OUR_TRAINER = (
    "Use feedline.huggingface.Trainer, which takes the same arguments, with a dataset that is "
    "batched to the global size."
)
_LEAVE_UNPREPARED = (
    "Give accelerator.prepare the model and the optimiser alone, and loop over "
    "dataset.batch(global_size).for_rank().to_torch(accelerator.device) itself."
)


def check_prepared_loader(node: Node) -> None:
    """Raise if Accelerate is among the callers, and would lose or regroup the plan's rows."""
    if not (callers := accelerate_callers()):
        return
    in_trainer = is_under_a_hugging_face_trainer()
    cure = _USE_OUR_TRAINER if in_trainer else _LEAVE_UNPREPARED
    processes = getattr(callers[0], "num_processes", None) or _process_count(callers[0])
    for stage in node.walk() if processes > 1 else ():
        is_own_rows = isinstance(stage, ForRank) and stage.world_size > 1
        if is_own_rows or (isinstance(stage, Shard) and stage.shards == processes):
            raise InvalidArgumentError(
                f"Accelerate would share out among {processes} processes what {stage} has shared "
                f"out already, and the other rows would never be seen. {cure}"
            )
    has_batch_size = any(getattr(callers[0], x, None) is not None for x in _BATCHING)
    if in_trainer and has_batch_size and is_batched(node):
        raise InvalidArgumentError(f"transformers.Trainer would batch the batches again. {cure}")
    if hasattr(callers[0], "process_index") and not has_batch_size:
        raise InvalidArgumentError(
            f"Accelerate can't share out a loader with batch_size=None unless it dispatches. {cure}"
        )


def _process_count(loader: object) -> int:
    """The processes that a dispatching loader feeds. Other loaders leave sharding to a wrapper."""
    accelerate = sys.modules["accelerate"]
    if isinstance(loader, accelerate.data_loader.DataLoaderDispatcher):
        return int(accelerate.PartialState().num_processes)
    return 1
