"""Optional hooks of `Node`. Each default is right for most operators.

Rewrite rules, checks and reports call these on every node, so none needs a list of operators.
"""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

from feedline.data.block import Block
from feedline.data.elements import Array
from feedline.engine.context import Context
from feedline.engine.requirement import Requirement
from feedline.engine.seeds import Randomness

Gatherer = Callable[[Array], Block]
"""Returns the elements at the given indices, in the order given."""


class ExternalState(NamedTuple):
    """State that a user's function keeps, which a checkpoint can't include."""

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
    """Whether saved states list the stage. If not, it can be added or removed before a restore."""
    fixes_epoch: ClassVar[bool] = False
    """Whether everything upstream always runs its first epoch, as it does under `cache`."""
    takes_workers: ClassVar[bool] = False
    """Whether the stage's function can run on several threads or processes."""

    @property
    def in_fingerprint(self) -> bool:
        """Whether the stage changes its elements, and so belongs in a snapshot's key."""
        return self.in_checkpoint

    @property
    def random_access(self) -> bool:
        """Whether `gatherer` is implemented, so that elements can be fetched by index."""
        return False

    def gatherer(self, context: Context) -> Gatherer:
        raise NotImplementedError

    @property
    def gathers_from_groups(self) -> bool:
        """Whether `gatherer` decodes the whole group of rows that each element is stored in."""
        return False

    @property
    def batch_sizes(self) -> tuple[int, ...]:
        """The sizes of the stage's full batches, if it makes batches."""
        return ()

    @property
    def is_row_by_row(self) -> bool:
        """Whether each row of an output batch is independent of the batch's other rows."""
        return False

    @property
    def reads_files(self) -> bool:
        """Whether the stage streams from files, and so gains from a thread of its own."""
        return False

    @property
    def own_files(self) -> tuple[str, ...]:
        """The names of the files that a source reads by itself, with no list of them upstream."""
        return ()

    @property
    def has_hidden_input(self) -> bool:
        """Whether the stage reads data that can change undetected, such as a database."""
        return False

    def random_source(self) -> Randomness | None:
        """The stage's seed and epoch counter, whether or not it draws random numbers."""
        return None

    def random_use(self) -> RandomUse | None:
        return None

    @property
    def requirement(self) -> Requirement | None:
        """How repeatable the inputs' order must be, if other passes take the other rows."""
        return None

    def external_state(self) -> ExternalState | None:
        return None
