"""What the adapters share: passes that follow one another, and a state for all of them."""

from typing import Any, Self

from feedline.base.arguments import integer
from feedline.engine.handle import as_dataset
from feedline.engine.node import Node
from feedline.engine.seeds import Cell
from feedline.iteration.epochs import Epochs
from feedline.iteration.iterator import DatasetIterator, Iterator
from feedline.iteration.plan import Plan
from feedline.iteration.rank_states import SavedStates
from feedline.iteration.run import Run
from feedline.ops.passthrough.convert import Convert, Converter
from feedline.ops.passthrough.prefetch import Prefetch

_AHEAD = 2


def converted_ahead(node: Node, converter: Converter, name: str) -> Node:
    """Add stages that convert on a thread, so that a device never waits for its next element."""
    return Prefetch(Convert(node, converter, name=name), _AHEAD)


class Feed:
    """A dataset for a training loop. Each loop over it is the next epoch.

    It has the state of its latest loop, so it can be saved beside a model and its optimiser.
    """

    def __init__(self, node: Node):
        self._node = node
        self._loaded = Cell(None)
        """The state that the next loop starts from, if one was loaded."""
        self._run: Run | None = None
        """The latest loop's run, until that loop has ended."""

    def __iter__(self) -> Iterator:
        plan, state = Plan(self._node), self._take_loaded()
        run = Run.start(plan) if state is None else Run.restore(plan, state)
        return _FeedIterator(self).follow(run)

    def __len__(self) -> int:
        return len(as_dataset(self._node))

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, unless it resumes from a state. Later ones count on."""
        number = integer("epoch", epoch, 0)
        for counter in Epochs(self._node).counters.values():
            counter.next_epoch = number
        self._run = None

    def state_dict(self) -> dict[str, Any]:
        """The position after the last element delivered or, between loops, at the next epoch.

        It has the form of an iterator's state, so the dataset's own iterators can resume from it.
        """
        if (state := self._loaded.value) is not None:
            return dict(state)
        return Plan(self._node).next_state() if (run := self._run) is None else run.save()

    def load_state_dict(self, state: SavedStates) -> None:
        """Have the next loop go on from a state, or from a list of all ranks' states.

        The very next loop resumes, so look at any sample batch first. A state of another pipeline
        is a `CheckpointError`.
        """
        (plan := Plan(self._node)).decode(state)
        self._loaded.value = plan.rank_states.own(state)

    def _take_loaded(self) -> dict[str, Any] | None:
        state: dict[str, Any] | None = self._loaded.value
        self._loaded.value = None
        return state

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_run": None}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {as_dataset(self._node)!r}>"


class _FeedIterator(DatasetIterator):
    """One loop over a feed. The feed holds only its run, so that `break` still closes the run."""

    def __init__(self, feed: Feed):
        super().__init__(feed._node)
        self._feed, self._length = feed, feed._node.cardinality

    def follow(self, run: Run) -> Self:
        self._feed._run = run
        return super().follow(run)

    def __next__(self) -> Any:
        feed, run = self._feed, self.run
        try:
            element = super().__next__()
            if run.position == self._length:
                with self.lock:
                    run.peek()  # Keras and others stop at `len`, and would never reach the end.
        except StopIteration:
            feed._run = None if feed._run is run else feed._run
            raise
        finally:
            del self  # A traceback keeps this frame, and must not keep the threads running.
        return element

    def load_state_dict(self, state: SavedStates) -> None:
        # torchdata restores both a dataset and its iterator, and a restore may read a lot.
        if self.run.position == 0 or state != self.state_dict():
            super().load_state_dict(state)
