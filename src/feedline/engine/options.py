"""Settings that apply to a whole pipeline."""

import dataclasses
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from feedline.base.arguments import integer, one_of
from feedline.base.porting import no_option

_POLICIES = ("fail", "warn", "ignore")


@dataclass(slots=True, kw_only=True)
class Options:
    """Settings for `Dataset.with_options`, given as keywords or assigned. `None` is unset.

    >>> options = Options(debug=True)
    >>> options.block_bytes = 1 << 16
    """

    deterministic: bool | None = None
    """`False` lets parallel stages give elements out of order, unless they say otherwise."""
    optimize: bool | None = None
    """`False` runs the stages as written, with no compiled loops or automatic threads."""
    debug: bool | None = None
    """`True` calls every function per element on the consumer's thread, so a debugger stops.

    Readers then parse every column, even those that no function uses.
    """
    max_threads: int | None = None
    """The most threads that a stage starts automatically, or under `AUTOTUNE`.

    Unless it is set, a pure stage or a reader of tables starts up to one for each usable core, from
    its third large block in a row or its first batch of photos. A function that takes under 2 ms a
    block gets four at most.
    """
    ram_budget: int | None = None
    """The bytes that the queues of self-tuning stages may hold together. 256 MiB unless set.

    It also bounds what `global_shuffle` keeps of Parquet files in memory.
    """
    block_bytes: int | None = None
    """The size of the blocks that stages work on. 2 MiB unless set.

    Unless it is set, a fully compiled map over arrays takes four times that. On threads, a table of
    20 columns or more takes up to four blocks at once.
    """
    external_state: Literal["fail", "warn", "ignore"] | None = None
    """What saving an iterator does if a function keeps state of its own."""
    ray_address: str | None = None
    """The Ray cluster to join, if this process has joined none."""

    def merge(self, options: Self) -> Self:
        """A copy of these options, overridden by all that `options` sets."""
        values = dataclasses.asdict(options)
        return dataclasses.replace(self, **{k: v for k, v in values.items() if v is not None})

    if not TYPE_CHECKING:  # A type checker would take these to mean that every name exists.

        def __getattr__(self, name: str) -> object:
            raise no_option(name)

        def __setattr__(self, name: str, value: object) -> None:
            if name not in self.__dataclass_fields__:
                raise no_option(name)
            object.__setattr__(self, name, value)

    def __post_init__(self) -> None:
        for name in ("max_threads", "ram_budget", "block_bytes"):
            if getattr(self, name) is not None:
                integer(name, getattr(self, name), minimum=1)
        if self.external_state is not None:
            one_of("external_state", self.external_state, _POLICIES)
