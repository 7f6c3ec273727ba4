"""`to_torch`: a dataset as PyTorch's `IterableDataset`.

In a `DataLoader`, every worker runs the whole pipeline, makes every nth element, and skips the
others without running their postponed maps. The loader asks its workers in turn, so the order is
the pipeline's own. Lanes are shared out instead: see `loader_lanes.py`.
"""

import functools
import uuid
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cloudpickle

from feedline.adapters.feed import Feed
from feedline.base.errors import CheckpointError, Error, InvalidArgumentError, LeakError
from feedline.base.extras import from_extra
from feedline.engine.node import Node
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import SeedAndEpoch
from feedline.iteration.epochs import Epochs
from feedline.iteration.iterator import DatasetIterator
from feedline.iteration.plan import Plan
from feedline.iteration.rank_states import SavedStates
from feedline.iteration.run import Run
from feedline.lanes.lanes import lanes_under
from feedline.lanes.workers import Workers, with_maps_in_lanes, with_workers
from feedline.leaks.cuts import check_stage
from feedline.ops.combining.keyed_plans import keyed_plan, with_keys
from feedline.ops.passthrough.annotations import WithOptions
from feedline.ranks.deferred import Resolved
from feedline.rewrite.parallelism import drop_threads
from feedline.rewrite.rules import drop_progress

with from_extra("torch", "feed PyTorch"):
    import torch
    from torch.utils.data import IterableDataset, get_worker_info

    from feedline.adapters.torch.loader_frames import is_fetching
    from feedline.adapters.torch.loader_lanes import LoaderWorkers, OtherWorkers, serve_lanes
    from feedline.adapters.torch.loader_state import LoaderSharedState, SharedCell
    from feedline.adapters.torch.prepared_loaders import check_prepared_loader
    from feedline.adapters.torch.tensors import as_tensors, tensors_of

_PEEK = 3
"""The batches that a peek takes from a loader's first worker: two in advance, and one more."""


class TorchDataset(Feed, IterableDataset):  # type: ignore[misc]
    """An `IterableDataset` of tensors, for a loop of its own or for a `DataLoader`.

    Any number of a loader's workers, persistent or not, forked or spawned, give the dataset's own
    batches in its own order, with a new order in each epoch. Call `to_torch()` before they start.

    - Each worker makes every nth batch and maps only those rows, as a rank does, or else runs its
      share of the lanes. It starts no thread or process of its own, and shows no progress bar.
    - An order that depends on `np.random` or `random` is refused, since each worker would draw its
      own. A generator runs in every worker, and has to give each the same elements. The workers
      compare some, and a difference is an error.
    - Each worker has a copy of what a function captures. The draws of a captured generator, such as
      `np.random.default_rng()`, are keyed to the element, so the copies don't repeat each other.
    - Workers read ahead, so after a `shard`, even a peek through them counts as an epoch.
    - Each worker fills its own `cache()` in memory, which lasts as long as the worker does.
    - Workers count epochs in a few small temporary files, which are removed with the dataset.
    - `device=` can't be used with workers. Pass `pin_memory=True` to the loader.
    - Take the state from torchdata's `StatefulDataLoader`. The dataset's own `state_dict()`
      refuses, but its `load_state_dict` and `set_epoch` do reach the workers. A wrapper that passes
      the state on has to start the dataset's loop in its `__iter__`, as
      `return (f(x) for x in dataset)` does and `yield` does not.
    """

    _worker_state: SavedStates | None = None
    """In a worker, the state that a `StatefulDataLoader` has given it to resume from."""
    _worker_run: Run | None = None
    """In a worker, the run of its latest loop."""
    _others: OtherWorkers | None = None
    """In the first worker, its connections to the workers that read lanes for it."""
    _only_reads_lanes = False
    """Whether this worker only reads lanes for the first. It then has no batches and no state."""
    _is_with_workers: SharedCell
    """Whether a loader's workers ran the latest loop."""

    def __init__(self, node: Node, device: Any):
        if (worker := get_worker_info()) is not None and worker.num_workers > 1:
            raise LeakError(
                "to_torch() was called within a DataLoader's worker, so the workers can't agree on "
                "seeds and epochs, and would repeat or lose rows. Call it before the loader starts."
                " If you share out the data yourself, loop over the dataset without to_torch()."
            )
        self._source, self._device = node, torch.device("cpu" if device is None else device)
        super().__init__(as_tensors(node, self._device))
        self._share()

    def __iter__(self) -> Any:
        if (worker := get_worker_info()) is None:
            check_prepared_loader(self._source)
            self._is_with_workers.value = False
            return super().__iter__()
        try:
            return self._iterate_in_worker(worker)
        except Error as error:
            # A persistent worker dies, with no message, of an error at the start of an epoch.
            return _raising(error)

    def _iterate_in_worker(self, worker: Any) -> Iterator[Any]:
        check_prepared_loader(self._source)
        if self._device.type != "cpu":
            raise InvalidArgumentError(
                f"A DataLoader's worker can't copy to {self._device}. Leave out device= and pass "
                "pin_memory=True to the loader, or loop over the dataset with no loader."
            )
        alone = drop_progress(drop_threads(self._source))
        # With shared lanes only the first worker's loop gives batches. A wrapper that joins them
        # with data that it shares out by worker would lose the other workers' data.
        is_unwrapped = worker.dataset is self
        if worker.num_workers > 1 and lanes_under(alone) is not None and is_unwrapped:
            return self._share_lanes(with_maps_in_lanes(alone), worker)
        check_stage(alone := Resolved(alone, worker.num_workers > 1))
        return self._take_turns(alone, worker.id, worker.num_workers, worker.seed - worker.id)

    def _share_lanes(self, node: Node, worker: Any) -> Iterator[Any]:
        seed, lanes = worker.seed - worker.id, lanes_under(node)
        assert lanes is not None
        name = f"lanes-{seed}-{worker.num_workers}"
        if worker.id:
            serve_lanes(Workers.of(lanes.input).plan, self._shared, name, worker.id)
            self._only_reads_lanes = True
            return iter(())
        if self._others is not None:
            self._others.release()
        self._others = others = OtherWorkers(self._shared, name, worker.num_workers)
        parallel = Parallel(worker.num_workers, "process")
        node = with_workers(node, parallel, lambda plan: LoaderWorkers.of(plan, others))
        return self._take_turns(node, 0, 1, seed, peek=_PEEK + 2 * (worker.num_workers - 1))

    def _take_turns(
        self, node: Node, turn: int, workers: int, seed: int, peek: int = _PEEK
    ) -> Iterator[Any]:
        """This worker's batches: every nth, starting at `turn`. A loader's workers share `seed`."""
        plan = Plan(WithOptions(keyed_plan(node, with_keys(node)), Options(max_threads=1)))
        with self._shared.lock():
            for cell in self._cells:
                cell.post()
            self._is_with_workers.value = True
        if (state := self._worker_state) is not None:
            self._worker_run, self._worker_state = Run.restore(plan, state), None
            return _WorkerIterator(self._worker_run, workers)
        name, self._worker_run = self._join(plan, turn, [seed, workers], None if turn else peek)
        self._worker_run.skip(turn)
        compare = functools.partial(self._compare, name)
        iterator = _WorkerIterator(self._worker_run, workers, compare)
        if is_fetching():
            weakref.finalize(iterator, self._leave, name).atexit = False
        return iterator

    def state_dict(self) -> dict[str, Any]:
        """As for any feed. With workers, only a `StatefulDataLoader` can have the state."""
        if get_worker_info() is not None:
            if self._only_reads_lanes:
                return {}
            if (run := self._worker_run) is None:
                raise CheckpointError(
                    "A worker has no state before its loop has started. A wrapper's __iter__ has "
                    "to start it at once: return (f(x) for x in dataset), with no yield."
                )
            return run.save()
        if self._is_with_workers.value:
            raise CheckpointError(
                "The dataset can't know which of its workers' elements a DataLoader has delivered. "
                "Save the state of torchdata's StatefulDataLoader, or resume with set_epoch."
            )
        return super().state_dict()

    def load_state_dict(self, state: SavedStates) -> None:
        if get_worker_info() is None:
            super().load_state_dict(state)
            self._is_with_workers.value = False
        else:
            self._worker_state = state

    def set_epoch(self, epoch: int) -> None:
        check_prepared_loader(self._source)  # Accelerate calls this on every process.
        super().set_epoch(epoch)
        self._is_with_workers.value = False

    def _share(self) -> None:
        self._shared = shared = LoaderSharedState()
        self._loaded = SharedCell(self._loaded.value, shared)
        self._is_with_workers = SharedCell(False, shared)
        self._passes = SharedCell([], shared)
        """The passes that some of a loader's workers have yet to join, oldest first."""
        self._seen = SharedCell({}, shared)
        self._cells = [self._loaded]
        counters = Epochs(self._source).counters
        for counter in dict.fromkeys([*counters, *counters.values()]):
            if not isinstance(counter.cell, SharedCell):
                counter.cell = SharedCell(counter.cell.value, shared)
            self._cells.append(counter.cell)

    def _join(self, plan: Plan, turn: int, loader: list[int], peek: int | None) -> tuple[str, Run]:
        """The first worker to arrive starts a pass, and the others take its seeds and epochs."""
        with self._shared.lock():
            passes = self._passes.value
            ours = (x for x in passes if x["loader"] == loader and turn not in x["workers"])
            if (found := next(ours, None)) is None:
                state = self._take_loaded()
                draws = None if state else list(plan.epochs.take().values())
                found = {"loader": loader, "workers": [], "state": state, "draws": draws}
                found["name"] = uuid.uuid4().hex
                passes.append(found)
            found["workers"].append(turn)
            self._passes.value = [x for x in passes if len(x["workers"]) < x["loader"][1]]
        if found["state"] is not None:
            return found["name"], Run.restore(plan, found["state"])
        seeds = map(SeedAndEpoch._make, found["draws"])
        return found["name"], Run.start_as_worker(plan, seeds, peek)

    def _compare(self, name: str, run: Run) -> None:
        """Raise `LeakError` if this worker's observations differ from another's in pass `name`."""
        if not run.context.observations:
            return
        with self._shared.lock():
            posted = self._seen.value.get(name, {})
            for key, (value, error) in run.context.take_observations():
                if posted.setdefault(key, value) != value:
                    raise LeakError(error)
            self._seen.value = {name: posted}

    def _leave(self, name: str) -> None:
        """Close a pass that a wrapper dataset began and that the loader has since abandoned.

        Other workers may not have joined that pass yet, and must not join it in the next epoch.
        """
        if not is_fetching() and self._shared.exists():
            with self._shared.lock():
                self._passes.value = [x for x in self._passes.value if x["name"] != name]

    def __reduce__(self) -> tuple[Any, ...]:
        check_prepared_loader(self._source)  # A spawned worker can't see who started it.
        # A loader that spawns its workers uses plain pickle, which refuses lambdas.
        return _unpickled, (cloudpickle.dumps(self.__getstate__()),)


def _unpickled(data: bytes) -> TorchDataset:
    dataset = TorchDataset.__new__(TorchDataset)
    dataset.__dict__.update(cloudpickle.loads(data))
    if not isinstance(dataset._passes, SharedCell):  # A plain copy, not one sent to a worker.
        dataset._share()
    return dataset


class _WorkerIterator(Iterator[Any]):
    """One worker's elements. It skips ahead right after each, so its state is an ordinary one."""

    def __init__(self, run: Run, workers: int, check: Callable[[Run], None] = lambda _: None):
        self._iterator, self._others = DatasetIterator(None).follow(run), workers - 1
        self._length, self._check = run.plan.node.cardinality, check

    def __next__(self) -> Any:
        run = self._iterator.run
        start = run.position
        try:
            return tensors_of(next(self._iterator))
        finally:
            if run.position > start:
                run.skip(self._others)
            if run.position == self._length:
                run.peek()  # A loop that stops at `len` has had the whole epoch.
            self._check(run)


def _raising(error: Error) -> Iterator[Any]:
    yield from ()
    raise error
