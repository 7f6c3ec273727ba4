"""Nodes: the immutable tree of stages that a `Dataset` describes."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import os
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

from feedline.base.errors import user_frame
from feedline.data import nest
from feedline.data.delivery import may_hold_lists
from feedline.data.spec import UNKNOWN_SPEC, Spec, may_hold_objects, row_bytes
from feedline.engine.capabilities import Capabilities
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.mode import replaying
from feedline.engine.options import Options
from feedline.engine.parallel import Parallel
from feedline.engine.record import Record
from feedline.engine.seeds import Randomness
from feedline.engine.traits import Traits


class History(dict[str, Any]):
    """Facts learnt about a stage since it was built. Shared by rewritten copies; not pickled."""

    def __reduce__(self) -> tuple[Any, ...]:
        return History, ()


def call_site() -> str:
    """The user's `file:line` that is building a stage."""
    if (replay := replaying.get()) is not None:
        return replay.site
    file, line, _ = user_frame()
    return f"{os.path.basename(file)}:{line}"


class Node(Record, Capabilities, kw_only=True):
    """One stage of a pipeline: a frozen dataclass of the operator's arguments.

    To write an operator, subclass `UnaryNode` or `VariadicNode`, list the arguments as fields, and
    define `kind`, `traits`, `arguments` and `open`. Override `spec`, `cardinality` and `pure` where
    they differ from the input's. A source subclasses `Node` and always defines the first two.
    """

    kind: ClassVar[str]
    """The operator's name. Saved states contain it, so it must never change."""

    # A field with `compare=False` has no bearing on the elements, and stays out of fingerprints.
    name: str | None = field(default=None, compare=False)
    site: str = field(default_factory=call_site, compare=False)
    parallel: Parallel | None = field(default=None, compare=False)
    history: History = field(default_factory=History, compare=False)

    # 1. What an operator defines.

    @property
    @abstractmethod
    def traits(self) -> Traits:
        """What the stage does to its stream. Usually given as a class attribute."""

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The elements' spec, or `UNKNOWN_SPEC`. Must not cause side effects in user code."""

    @property
    @abstractmethod
    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""

    @abstractmethod
    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        """A cursor at `position`. `state` is what an earlier cursor's `state(position)` gave."""

    def arguments(self) -> dict[str, Any]:
        """The arguments that decide the elements and their order, as JSON. Restores check them."""
        return {}

    # 2. Optional hooks. `Capabilities` has more.

    @property
    def inputs(self) -> tuple[Node, ...]:
        return ()

    def with_inputs(self, *inputs: Node) -> Self:
        return self

    @property
    def pure(self) -> bool:
        """Whether this stage and all upstream may run ahead, twice or not at all, unnoticed."""
        return all(node.pure for node in self.inputs)

    @property
    def inert(self) -> bool:
        """Whether this stage and all upstream have no effects. They may still run only on demand.

        A list under `from_sequence` is inert and not pure, since its owner may change it.
        """
        only_moves_rows = self.inputs and self.traits.reads == "nothing"
        return self.pure or bool(only_moves_rows and all(node.inert for node in self.inputs))

    @property
    def makes_objects(self) -> bool:
        """Whether this stage may put objects into the stream. Their methods could do anything."""
        if not nest.structure_of(self.spec).kinds() <= {tuple, dict}:
            return True
        is_in_memory = not (self.inputs or self.reads_files)
        return may_hold_objects(self.spec) and (is_in_memory or not self.inert)

    @property
    def takes_blocks(self) -> bool:
        """Whether nobody could tell if the inputs made a whole block before this stage began."""
        only_moves_rows = len(self.inputs) == 1 and self.traits.reads == "nothing"
        return self.inert or only_moves_rows or all(node.pure for node in self.inputs)

    @property
    def gives_lists(self) -> bool:
        """Whether an element may hold a list that becomes an array when it is delivered."""
        if self.traits.rows == "same":
            return any(node.gives_lists for node in self.inputs)
        return may_hold_lists(self.spec)

    def as_written(self) -> Node:
        """The stages that saved states list for this one and its inputs, if those were adapted."""
        return self

    def with_index(self) -> Node:
        """A copy with random access, if building an index can provide that."""
        return self

    def with_lookahead(self) -> Node:
        """A copy that parses several blocks of its files at once, on the pass's threads."""
        return self

    def with_seeking(self) -> Node:
        """A copy that indexes its files and seeks in them, because a long `skip` follows."""
        return self

    @property
    def row_bytes(self) -> int:
        """An estimate of one element's size in a block, or 0 if the spec is unknown."""
        return 0 if self.spec is UNKNOWN_SPEC else row_bytes(self.spec)

    def inner_datasets(self) -> list[Node]:
        """An example of each form of dataset that the stage's function has returned so far."""
        return []

    def prepared(self, options: Options) -> Node:
        """A copy for one pass, with its functions' captures as of now. Inputs come prepared."""
        return self

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        """A copy that need only produce the leaves with these indices. `None` means all."""
        return self.with_inputs(*(node.with_projection(None) for node in self.inputs))

    def remark(self) -> str:
        """The note that `explain` prints about how the stage runs."""
        return ""

    def title(self) -> str:
        """The stage as plans and errors show it."""
        return self.signature()

    # 3. For the engine and for rewrite rules to call.

    @property
    def read_inputs(self) -> tuple[Node, ...]:
        """The inputs whose elements the stage inspects, as opposed to only passing them on."""
        return () if self.traits.reads == "nothing" else self.inputs

    @property
    def is_remote(self) -> bool:
        """Whether the stage runs in worker processes or on Ray."""
        return self.parallel is not None and self.parallel.is_remote

    def signature(self) -> str:
        """The kind and arguments, by which a saved state identifies the stage."""
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.arguments().items())
        return f"{self.kind}({arguments})"

    def label(self) -> str:
        """The title, followed by the user's `name` for the stage."""
        return self.title() + ("" if self.name is None else f' "{self.name}"')

    def __str__(self) -> str:
        return f"{self.label()} at {self.site}"

    def __getstate__(self) -> dict[str, Any]:
        # Omits the cached properties, which hold traced programs.
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def walk(self) -> Iterator[Node]:
        """Every node of the tree, each after its inputs."""
        # Nested generators would hand each node on once for every stage after it.
        found, waiting = [], [self]
        while waiting:
            found.append(node := waiting.pop())
            waiting += node.inputs
        return reversed(found)

    @cached_property
    def depth(self) -> int:
        """The number of stages on the longest path from a source, up to and including this one."""
        # An input's own depth is asked for only if it is known, so that nothing recurses.
        deepest, waiting = 1, [(1, node) for node in self.inputs]
        while waiting:
            after, node = waiting.pop()
            if "depth" in vars(node) or not node.inputs:
                deepest = max(deepest, after + node.depth)
            else:
                waiting += [(after + 1, source) for source in node.inputs]
        return deepest

    def random_sources(self) -> list[Randomness]:
        """The distinct sources of randomness in the tree, in the order of `walk`."""
        sources = (node.random_source() for node in self.walk())
        return list(dict.fromkeys(source for source in sources if source is not None))

    def transform(self, rule: Callable[[Node], Node]) -> Node:
        """The tree with `rule` applied to every node, each after its inputs."""
        inputs = [node.transform(rule) for node in self.inputs]
        is_same = all(map(operator.is_, inputs, self.inputs))
        return rule(self if is_same else self.with_inputs(*inputs))


class IndexedOnRequest(Node):
    """A node that has random access only once `ds[i]` or `global_shuffle` calls `with_index`.

    Otherwise the node streams, because `split` and `shuffle` choose their algorithm, and so their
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
    """A node with one input. Its spec and cardinality default to the input's."""

    forwards_leaves: ClassVar[bool] = False
    """Whether leaves pass through unread and in place, so that a projection can be pushed down."""

    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, *inputs: Node) -> Self:
        return self if inputs[0] is self.input else dataclasses.replace(self, input=inputs[0])

    @cached_property
    def spec(self) -> Spec:
        return self.input.spec

    @property
    def cardinality(self) -> int:
        return self.input.cardinality

    def with_projection(self, leaves: frozenset[int] | None) -> Node:
        needed = leaves if self.forwards_leaves else None
        return self.with_inputs(self.input.with_projection(needed))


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
        """Open each input at its (position, state). If one fails, the others are closed."""
        with contextlib.ExitStack() as opened:
            cursors = [
                opened.enter_context(contextlib.closing(part.open(context, *place)))
                for part, place in zip(self.parts, places, strict=True)
            ]
            opened.pop_all()
        return cursors
