"""What a node may opt into, beyond its contract. Each default is right for most operators.

Rewrite rules, checks and reports ask these of every node, so none of them lists kinds of nodes.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from feedline.data.block import Block
from feedline.data.elements import Array
from feedline.engine.context import Context
from feedline.engine.requirement import Requirement
from feedline.engine.seeds import Randomness

Gatherer = Callable[[Array], Block]
"""Gives the elements at some indices, in that order."""


class ExternalState(NamedTuple):
    """State that a user's function keeps, and that a saved iterator therefore lacks."""

    reason: str
    decides_order: bool
    draws: bool
    """Whether the function reads values from that state, and does not only write to it."""


class RandomUse(NamedTuple):
    """How a stage draws feedline's random numbers, for its order or for its values."""

    seeded: bool
    each_epoch: bool


class Capabilities:
    in_checkpoint: ClassVar[bool] = True
    """Whether saved states name the stage. If not, it can be added or removed before a restore."""
    fixes_epoch: ClassVar[bool] = False
    """Whether everything upstream always runs its first epoch, as it does under `cache`."""
    takes_workers: ClassVar[bool] = False
    """Whether users can have its function run by several threads or processes."""

    @property
    def in_fingerprint(self) -> bool:
        """Whether the stage changes its elements, and so belongs in a snapshot's key."""
        return self.in_checkpoint

    @property
    def random_access(self) -> bool:
        """Whether `gatherer` works."""
        return False

    def gatherer(self, context: Context) -> Gatherer:
        raise NotImplementedError

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """The sizes of its full batches, if the stage makes batches."""
        return ()

    @property
    def is_row_by_row(self) -> bool:
        """Whether each row of a batch that it gives would be the same in any other batch."""
        return False

    @property
    def reads_files(self) -> bool:
        """Whether it streams from files, and so gains from a thread of its own."""
        return False

    @property
    def has_hidden_input(self) -> bool:
        """Whether it reads data that may change with no trace in any file, as a database's does."""
        return False

    def random_source(self) -> Randomness | None:
        """The seed and epoch counter that the stage owns, whether or not it draws from them."""
        return None

    def random_use(self) -> RandomUse | None:
        return None

    @property
    def requirement(self) -> Requirement | None:
        """What it needs of its inputs' order, if other passes or processes take the other rows."""
        return None

    def external_state(self) -> ExternalState | None:
        return None
