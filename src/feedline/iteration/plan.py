"""A dataset made ready to run: analysed, rewritten, and able to encode and decode its states."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from feedline.base.arguments import AUTOTUNE
from feedline.base.errors import CheckpointError
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_CLUSTER
from feedline.engine.node import Node
from feedline.engine.opened_files import OpenedFiles
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.files.file_list import restore_files
from feedline.iteration.checkpoint import Checkpoint, StateCodec, check_external_state, too_deep
from feedline.iteration.delivering import DeliveringCursor
from feedline.iteration.epochs import Epochs
from feedline.iteration.peers import require_rank_matches_group
from feedline.iteration.rank_states import RankStates, SavedStates
from feedline.leaks.cuts import require_seeded_splits
from feedline.leaks.placement import with_order_checks
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.passthrough.annotations import options_of
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ranks.distribute import Distribute
from feedline.ranks.for_rank import DROPPED, ForRank
from feedline.rewrite.preparing import prepare
from feedline.rewrite.rules import plan_inner, rewrite


class Plan:
    """A dataset's tree as `written` and as `rewritten`, with its functions' captures as of now."""

    def __init__(self, node: Node, *, keeps_lists: bool = False):
        """With `keeps_lists` the pass feeds a function or a store, so lists stay lists."""
        self._keeps_lists = keeps_lists
        self.node, self._options = node, options_of(node)
        self.written = prepare(node, self._options)
        for stage in self.written.walk():
            if isinstance(stage, AnalysedNode):
                stage.warn_if_rebound()
        self.rewritten = rewrite(with_order_checks(self.written, self._options), self._options)
        self.epochs = Epochs(self.written)
        self._has_warned = False
        self._forms_checked: int | None = None

    def context(self, draws: Mapping[Randomness, SeedAndEpoch]) -> Context:
        queues = sum(
            node.parallel is not None
            or (isinstance(node, Prefetch) and node.buffer_size == AUTOTUNE)
            for node in self.written.walk()
        )
        return Context(self._options, draws, plan_inner, queues=max(1, queues))

    def encode(self, checkpoint: Checkpoint) -> dict[str, Any]:
        self._check_external_state()
        return self.rank_states.by_lane(self._codec.encode(checkpoint))

    def decode(self, state: SavedStates) -> tuple[Checkpoint, OpenedFiles]:
        """Raises `CheckpointError` if the state is another pipeline's, or a file has changed."""
        try:
            joined, has_own_lanes = self.rank_states.joined(state)
        except RecursionError:
            raise too_deep() from None
        with self.keeping_draws_on_error():
            saved = self._codec.decode(joined)
            if not has_own_lanes and self._codec.counts_own_rows and saved.position:
                raise CheckpointError(
                    "A stage after for_rank counts this rank's own rows, so another rank's state "
                    "can't stand in for this one's. Pass all ranks' states to load_state_dict as a "
                    "list."
                )
            return saved, restore_files(self.written, saved.files)

    @contextlib.contextmanager
    def keeping_draws_on_error(self) -> Iterator[None]:
        """Undo what a state has put into the sources of randomness, if it is then refused."""
        before = [(x, x.generator_keys, x.restored_seed) for x in self.epochs.counters]
        try:
            yield
        except BaseException:
            for source, keys, seed in before:
                source.generator_keys, source.restored_seed = keys, seed
            raise

    def next_state(self) -> dict[str, Any]:
        """The state in which the next pass would start."""
        draws = self.epochs.next_draws()
        next_epochs = {source: draws[source].epoch + 1 for source in self.epochs.counters}
        return self.encode(Checkpoint(0, None, draws, next_epochs))

    def open(self, context: Context, position: int, state: State) -> Cursor:
        """Open the cursors. The state may be from a plan with `distribute`, where that is safe."""
        kinds, start = set(map(type, self.written.walk())) if state else set(), position
        if Distribute not in kinds:
            start, state = ON_CLUSTER.start_for(position, state)
        for kind, key in ((Distribute, ON_CLUSTER.key), (ForRank, DROPPED)):
            if kind not in kinds and _has_key(state, key):
                raise CheckpointError(
                    f"The state counts the elements of a {kind.kind}, which this pipeline lacks. "
                    "Put it back, with any number of ranks."
                )
        cursor = self.rewritten.open(context, start, state).advance_to(position)
        if self._keeps_lists or not self.written.gives_lists:
            return cursor
        return DeliveringCursor(cursor, self.written.spec)

    def require_own_rows(self, draws: Mapping[Randomness, SeedAndEpoch]) -> None:
        """The leak checks that need a pass's seeds or process group, so could not run earlier."""
        require_seeded_splits(self.written, draws)
        for rank in self.epochs.ranks:
            require_rank_matches_group(rank)

    def _check_external_state(self) -> None:
        """Runs on the first save, and again whenever a function has made a new form of dataset."""
        forms = sum(len(node.inner_datasets()) for node in self.written.walk())
        if forms != self._forms_checked:
            policy = self._options.external_state
            self._has_warned = check_external_state(self.written, policy, self._has_warned)
            self._forms_checked = forms

    @cached_property
    def rank_states(self) -> RankStates:
        return RankStates(self.written)

    @cached_property
    def _codec(self) -> StateCodec:
        return StateCodec(self.written)


def _has_key(state: object, key: str) -> bool:
    """Whether a state, or that of any stage upstream, has this key."""
    waiting = [state]
    while waiting:
        if isinstance(part := waiting.pop(), dict):
            if key in part:
                return True
            waiting += part.values()
        elif isinstance(part, list):
            waiting += part
    return False
