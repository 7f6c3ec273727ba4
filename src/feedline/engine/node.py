"""Nodes: the immutable tree that a dataset describes."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self, dataclass_transform

from feedline.base.errors import user_frame
from feedline.data.spec import UNKNOWN_SPEC, Spec, row_bytes
from feedline.engine.capabilities import Capabilities
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.mode import replaying
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits


class History(dict[str, Any]):
    """What has been learnt of a stage since it was built. Copies share it, and pickles omit it."""

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()


def call_site() -> str:
    if (replay := replaying.get()) is not None:
        return replay.site
    file, line, _ = user_frame()
    return f"{os.path.basename(file)}:{line}"


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class _Record(ABC):  # noqa: B024
    """Makes each subclass a frozen dataclass that is equal only to itself."""

    def __init_subclass__(cls, *, kw_only: bool = False) -> None:
        dataclass(cls, frozen=True, eq=False, repr=False, kw_only=kw_only)


class Node(_Record, Capabilities, kw_only=True):
    """One stage of a pipeline.

    A subclass lists the operator's arguments as fields, and gives `kind`, `traits`, `arguments`
    and `open`. One with no `UnaryNode` or `VariadicNode` to inherit from gives `spec` and
    `cardinality` too. All else has a default.
    """

    kind: ClassVar[str]
    """The operator's name. Saved states hold it, so it never changes."""

    # A field with `compare=False` has no bearing on the elements, and is no part of a fingerprint.
    name: str | None = field(default=None, compare=False)
    site: str = field(default_factory=call_site, compare=False)
    parallel: Parallel | None = field(default=None, compare=False)
    history: History = field(default_factory=History, compare=False)

    @property
    @abstractmethod
    def traits(self) -> Traits:
        """What the stage does to its stream. Most operators give this as a class attribute."""

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    @property
    def read_inputs(self) -> tuple[Node, ...]:
        """The inputs whose elements it looks at. Those of the others are only handed on."""
        return () if self.traits.reads == "nothing" else self.inputs

    def with_inputs(self, *inputs: Node) -> Self:
        return self

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The elements' spec, or `UNKNOWN_SPEC`. Runs no user code for its effects."""

    @property
    @abstractmethod
    def cardinality(self) -> int: ...

    @abstractmethod
    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        """A cursor at `position`, given what an earlier cursor's `state(position)` returned."""

    @property
    def pure(self) -> bool:
        """Whether this node and all upstream of it may run ahead, twice or not at all."""
        return all(node.pure for node in self.inputs)

    @property
    def is_remote(self) -> bool:
        """Whether processes or Ray's workers do its work."""
        return self.parallel is not None and self.parallel.is_remote

    def with_index(self) -> Node:
        """This node with random access, if it can have that by means of an index."""
        return self

    def with_seeking(self) -> Node:
        """This node, told that a long `skip` follows, for which it pays to index its files."""
        return self

    @property
    def row_bytes(self) -> int:
        """About what an element takes in a block, as far as that is known."""
        return 0 if self.spec is UNKNOWN_SPEC else row_bytes(self.spec)

    def arguments(self) -> dict[str, Any]:
        """The arguments that decide which elements come, and in what order, as JSON values."""
        return {}

    def inner_datasets(self) -> list[Node]:
        """One of each form of dataset that its function has made so far."""
        return []

    def prepared(self, options: Options) -> Node:
        """This node for one pass, having read what its functions capture. Inputs are prepared."""
        return self

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        """This node, told that only these leaves of its elements are read. `None` means all."""
        return self.with_inputs(*(node.with_projection(None) for node in self.inputs))

    def remark(self) -> str:
        """What `explain` says of how the node runs."""
        return ""

    def signature(self) -> str:
        """The stage as saved states know it."""
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments().items())
        return f"{self.kind}({arguments})"

    def title(self) -> str:
        """The stage as plans and errors show it."""
        return self.signature()

    def label(self) -> str:
        """Its title, and the name that the user gave it."""
        return self.title() + ("" if self.name is None else f' "{self.name}"')

    def __str__(self) -> str:
        return f"{self.label()} at {self.site}"

    def __getstate__(self) -> dict[str, Any]:
        # Without the cached properties, which hold traced programs.
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def walk(self) -> Iterator[Node]:
        """Every node of the tree, each after its inputs."""
        for node in self.inputs:
            yield from node.walk()
        yield self

    def random_sources(self) -> list[Randomness]:
        """The distinct sources of randomness in the tree, in the order of `walk`."""
        sources = (node.random_source() for node in self.walk())
        return list(dict.fromkeys(source for source in sources if source is not None))

    def transform(self, rule: Callable[[Node], Node]) -> Node:
        """A copy of the tree with `rule` applied to every node, each after its inputs."""
        return rule(self.with_inputs(*(node.transform(rule) for node in self.inputs)))


class IndexedOnRequest(Node):
    """A node that has random access only where `ds[i]` or `global_shuffle` has asked for it.

    Elsewhere it streams, since `split` and `shuffle` choose their algorithm, and with it their
    saved states, by whether their input has random access.
    """

    has_index: bool = field(default=False, kw_only=True, compare=False)

    @property
    def can_index(self) -> bool:
        return all(node.random_access for node in self.inputs)

    @property
    def random_access(self) -> bool:
        return self.has_index and self.cardinality >= 0 and self.can_index

    def with_index(self) -> Node:
        return dataclasses.replace(self, has_index=True)


class UnaryNode(Node):
    """A node with one input, whose spec and cardinality it has unless it says otherwise."""

    forwards_leaves: ClassVar[bool] = False
    """Whether each leaf comes out where it went in, and is not looked at on the way."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, *inputs: Node) -> Self:
        return dataclasses.replace(self, input=inputs[0])

    @cached_property
    def spec(self) -> Spec:
        return self.input.spec

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        return self.with_inputs(
            self.input.with_projection(leaves if self.forwards_leaves else None)
        )


class VariadicNode(Node):
    """A node with any number of inputs."""

    parts: tuple[Node, ...]

    @property
    def inputs(self) -> tuple[Node, ...]:
        return self.parts

    def with_inputs(self, *inputs: Node) -> Self:
        return dataclasses.replace(self, parts=inputs)

    def arguments(self) -> dict[str, Any]:
        return {"inputs": len(self.parts)}

    def open_parts(self, context: Context, places: Iterable[tuple[int, State]]) -> list[Cursor]:
        """Open each input at its position and state. If one fails, the others are closed."""
        with contextlib.ExitStack() as opened:
            cursors = [
                opened.enter_context(contextlib.closing(part.open(context, *place)))
                for part, place in zip(self.parts, places, strict=True)
            ]
            opened.pop_all()
        return cursors
