"""`zip`."""

from collections.abc import Generator, Iterable, Sequence
from functools import cached_property

from feedline.base.errors import Failure, first_failure
from feedline.data.block import Block, Columns, Item, Rows
from feedline.data.nest import Structure
from feedline.data.origins import NO_ORIGIN
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, UNKNOWN_SPEC, Spec
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, ElementCursor, State
from feedline.engine.node import VariadicNode
from feedline.engine.traits import Traits

_MAX_ROWS = 1024


class Zip(VariadicNode):
    kind = "zip"
    traits = Traits(
        reads="nothing",
        order="kept",
        count="by_length",
        rows="grouped",
        copies=False,
        whole_stream=True,
    )

    structure: Structure

    @cached_property
    def spec(self) -> Spec:
        specs = [part.spec for part in self.parts]
        is_known = all(spec is not UNKNOWN_SPEC for spec in specs)
        return self.structure.build(specs) if is_known else UNKNOWN_SPEC

    @property
    def cardinality(self) -> int:
        lengths = {part.cardinality for part in self.parts}
        if UNKNOWN_CARDINALITY in lengths:
            return UNKNOWN_CARDINALITY
        return min(lengths - {INFINITE_CARDINALITY}, default=INFINITE_CARDINALITY)

    @property
    def random_access(self) -> bool:
        return all(part.random_access for part in self.parts)

    def gatherer(self, context: Context) -> Gatherer:
        gatherers = [part.gatherer(context) for part in self.parts]
        return lambda indices: zipped(self.structure, [gather(indices) for gather in gatherers])

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        states = state or [None] * len(self.parts)
        sources = self.open_parts(context, ((position, saved) for saved in states))
        return (_BlockZipCursor if self.pure else _ElementZipCursor)(self, sources, position)


def zipped(structure: Structure, blocks: Sequence[Block]) -> Block:
    """Zip blocks of one length. Block i supplies leaf i of `structure` in each element."""
    tables = [block for block in blocks if isinstance(block, Columns)]
    if len(tables) == len(blocks):
        return Columns.side_by_side(structure, tables)
    if any(block.origins is not None or block.failures() for block in blocks):
        return Rows.of(list(_joined(structure, (block.items() for block in blocks))))
    return Rows(list(structure.build_each((x.elements() for x in blocks), len(blocks[0]))))


def _joined(structure: Structure, streams: Iterable[Iterable[Item]]) -> Generator[Item]:
    is_flat_tuple = structure.kind is tuple and structure == structure.outermost()
    for items in zip(*streams, strict=False):
        elements, origin, has_failed = [], NO_ORIGIN, False
        for element, own in items:
            elements.append(element)
            origin = own if origin == NO_ORIGIN else origin
            has_failed = has_failed or type(element) is Failure
        if has_failed:
            yield first_failure(elements), origin
        else:
            yield tuple(elements) if is_flat_tuple else structure.build(elements), origin


class _ZipCursor(Cursor):
    _sources: Sequence[Cursor]

    def state(self, position: int) -> State:
        states = [source.state(position) for source in self._sources]
        return None if all(state is None for state in states) else states


class _BlockZipCursor(_ZipCursor):
    def __init__(self, node: Zip, sources: Sequence[Cursor], position: int):
        super().__init__(*sources, position=position, pure=True)
        self._node = node
        self._sources = sources

    def _produce(self, wanted: int) -> Block | None:
        if not all(source.peek(wanted) for source in self._sources):
            return None
        count = min(source.peek() for source in self._sources)
        blocks = [block for source in self._sources if (block := source.read_at_most(count))]
        return zipped(self._node.structure, blocks)


class _ElementZipCursor(_ZipCursor, ElementCursor):
    """Reads the inputs in turn, and stops at the first input that has ended."""

    def __init__(self, node: Zip, sources: Sequence[Cursor], position: int):
        super().__init__(*sources, position=position)
        self._node = node
        self._sources = sources

    def _produce(self, wanted: int) -> Block | None:
        """Zip whole blocks if only one input has effects, and the others have elements ready."""
        impure = [source for source in self._sources if not source.pure]
        if self._stream is None and len(impure) == 1:
            count = min(wanted, *(x.peek(wanted) for x in self._sources if x.pure), _MAX_ROWS)
            if count:
                if (own := impure[0].read_at_most(count)) is None:
                    return None
                blocks = [x.read_at_most(len(own)) if x.pure else own for x in self._sources]
                return zipped(self._node.structure, list(filter(None, blocks)))
        return super()._produce(wanted)

    def _generate(self) -> Generator[Item]:
        return _joined(self._node.structure, (source.items() for source in self._sources))
