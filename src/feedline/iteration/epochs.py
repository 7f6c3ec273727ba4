"""Which epoch a plan's next pass is, and when a pass counts as one.

Usually a pass takes its epoch as it starts. Shards and ranks run in processes that have to stay in
step, though one of them may look at an element, or leave a loop early. So each has counters of its
own, and other rules:

- A shard's pass gives its epoch back if it turns out to be a peek at one element.
- A rank's pass counts at its end. A loop that keeps leaving early would get one order for ever, so
  the third such pass is an error.
"""

import contextvars
from collections import defaultdict
from collections.abc import Mapping

from feedline.base.errors import LeakError
from feedline.engine.node import Node
from feedline.engine.requirement import Cause
from feedline.engine.seeds import EpochCounter, Randomness, SeedAndEpoch, start_epoch
from feedline.leaks.repeatability import Need, obstacles
from feedline.ops.ordering.selection import Shard, Take
from feedline.ranks.for_rank import ForRank

_MAX_UNFINISHED = 2


class Epochs:
    """A plan's epoch counters: for each source of randomness, the counter that applies."""

    def __init__(self, plan: Node):
        self._plan = plan
        shares = [node for node in plan.walk() if _is_share(node)]
        self.ranks = [node for node in shares if isinstance(node, ForRank)]
        names: dict[Randomness, list[str]] = defaultdict(list)
        # The stages after `for_rank` also count an epoch only at the end of a pass.
        for share, scope in [*((x, x) for x in shares), *((x, plan) for x in self.ranks[-1:])]:
            for source in scope.random_sources():
                names[source].append(_name_of(share))
        self.counters: dict[Randomness, EpochCounter] = {x: x for x in plan.random_sources()}
        for source, its_shares in names.items():
            self.counters[source] = source.counter_of(" ".join(dict.fromkeys(its_shares)))
        self.is_shared = bool(shares)

    def next_draws(self) -> dict[Randomness, SeedAndEpoch]:
        return {x: SeedAndEpoch(x.seed, counter.next_epoch) for x, counter in self.counters.items()}

    def take(self) -> dict[Randomness, SeedAndEpoch]:
        """The seeds and epochs of a new pass. Advances the counters, unless the plan has ranks."""
        if self.ranks:
            self._require_a_new_order()
            return self.next_draws()
        epochs = start_epoch(self.counters.values())
        return {x: SeedAndEpoch(x.seed, epochs[counter]) for x, counter in self.counters.items()}

    @property
    def is_peek(self) -> bool:
        """Whether the plan takes at most one element of its shard or rank."""
        node = self._plan
        while len(node.inputs) == 1 and not _is_share(node):
            if isinstance(node, Take) and 0 <= node.count <= 1:
                return True
            (node,) = node.inputs
        return False

    def _require_a_new_order(self) -> None:
        if all(x.unfinished < _MAX_UNFINISHED for x in self.counters.values()) or self.is_peek:
            return
        for _, _, reason in obstacles(self._plan, Need(Cause.EPOCH, Cause.EPOCH)):
            raise LeakError(
                f"This pass would repeat the last two, though {reason}: they were left early, and "
                f"{self.ranks[-1]} counts an epoch at a pass's end. Say which epoch it is, with "
                "dataset.iterator(epoch=n) or an adapter's set_epoch(n), or end each pass with "
                "take(steps)."
            )


class PassCount:
    """Advances or rewinds the epoch counters of shards and ranks as one pass proceeds."""

    def __init__(
        self, epochs: Epochs, draws: Mapping[Randomness, SeedAndEpoch], peek: int | None = 1
    ):
        self._has_ranks, self._is_peek = bool(epochs.ranks), epochs.is_peek
        self._epochs = {
            counter: draws[source].epoch
            for source, counter in epochs.counters.items()
            if counter is not source
        }
        self._peek = peek
        """How many elements a peek asks for. `None` if another worker makes that decision."""
        self._is_beyond_a_peek = False
        self._variables = contextvars.copy_context()
        """The context holds a graph session's epochs, and a pass may be closed outside it."""
        # How far a loader's workers read ahead depends on timing, so their shards could disagree
        # on whether a pass was a peek.
        self._may_give_back = not self._has_ranks and peek == 1
        for counter in self._epochs if self._may_give_back else ():
            counter.unfinished = 1

    def reach(self, delivered: int) -> None:
        """Called as an element is about to be delivered, with the number of those before it."""
        if self._is_beyond_a_peek or self._peek is None:
            return
        if delivered < self._peek or self._is_peek:
            self.give_back()
            return
        self._is_beyond_a_peek = True
        if not self._has_ranks:
            self.finish()
            return
        for counter, epoch in self._epochs.items():
            if counter.next_epoch == epoch:
                counter.unfinished += 1

    def finish(self) -> None:
        for counter, epoch in () if self._is_peek else self._epochs.items():
            if counter.next_epoch <= epoch:
                counter.next_epoch = epoch + 1

    def give_back(self) -> None:
        if self._may_give_back and not self._is_beyond_a_peek:
            self._variables.copy().run(self._step_back)

    def _step_back(self) -> None:
        for counter, epoch in self._epochs.items():
            if counter.next_epoch == epoch + 1 and counter.unfinished:
                counter.next_epoch = epoch


def _is_share(node: Node) -> bool:
    return isinstance(node, ForRank) or (isinstance(node, Shard) and node.shards > 1)


def _name_of(share: Node) -> str:
    """A key that survives rebuilding the stage in each epoch, so that its count continues."""
    return share.signature() + (f" at {share.site}" if isinstance(share, ForRank) else "")
