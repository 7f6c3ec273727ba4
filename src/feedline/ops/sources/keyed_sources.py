"""A sequence or a generator that workers run, with a seed for whatever it draws there."""

import dataclasses
import itertools
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable
from dataclasses import field
from functools import cached_property
from typing import Any, Self

from feedline.data.components import name_of
from feedline.engine.capabilities import Gatherer
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.draws import DrawCounter, DrawKeys, current_counter
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness
from feedline.ops.calling.rekeying import Rekeyer
from feedline.ops.sources.generator import FromGenerator
from feedline.ops.sources.sequence import FromSequence
from feedline.tracing.effects import Effects


class KeyedSource(Node, kw_only=True):
    """Acts as the plain source until a worker gives it a `rekeyer`."""

    randomness: Randomness = field(compare=False)
    rekeyer: Rekeyer | None = field(default=None, compare=False)

    @classmethod
    def of(cls, plain: Node) -> Self:
        fields = {x.name: getattr(plain, x.name) for x in dataclasses.fields(plain)}
        return cls(**fields, randomness=Randomness.for_source())

    @property
    @abstractmethod
    def function(self) -> Any:
        """The user's code and all that it holds."""

    @cached_property
    def effects(self) -> Effects:
        return Effects(self.function)

    def random_source(self) -> Randomness:
        return self.randomness


class KeyedSequence(FromSequence, KeyedSource):
    @property
    def function(self) -> Any:
        return self.sequence.__getitem__

    def fetcher(self, context: Context) -> Gatherer:
        if not self.is_remote:
            return self.keyed_by(context.draw_keys(self.randomness)).at
        # Pickling and processes are slow to import.
        from feedline.ops.sources.remote_sequence import RemoteSequence

        return RemoteSequence(self, context)

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        keyed = self.keyed_by(context.draw_keys(self.randomness))
        return FromSequence.open(keyed, context, position, state)

    def keyed_by(self, stream: DrawKeys) -> Self:
        if self.rekeyer is None or self.is_plain:
            return self
        items = _KeyedItems(self.sequence, self.rekeyer, stream)
        return dataclasses.replace(self, sequence=items, rekeyer=None)


@dataclasses.dataclass
class _KeyedItems:
    sequence: Any
    rekeyer: Rekeyer
    stream: DrawKeys

    def __getitem__(self, index: int) -> Any:
        return _call_at(self.rekeyer, self.stream, index, self.sequence.__getitem__, index)


class KeyedGenerator(FromGenerator, KeyedSource):
    @property
    def function(self) -> Any:
        return self.factory

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        if (rekeyer := self.rekeyer) is None:
            return super().open(context, position, state)
        stream, end = context.draw_keys(self.randomness), object()

        def values_of(iterable: Iterable[Any]) -> Generator[Any]:
            values = _call_at(rekeyer, stream, -1, iter, iterable)
            for at in itertools.count():
                if (value := _call_at(rekeyer, stream, at, next, values, end)) is end:
                    return
                yield value

        def factory(*arguments: Any) -> Generator[Any]:
            return values_of(_call_at(rekeyer, stream, -2, self.factory, *arguments))

        factory.__name__ = name_of(self.factory)
        keyed = dataclasses.replace(self, factory=factory)
        return FromGenerator.open(keyed, context, position, state)


def keyed_source(node: Node) -> Node:
    """A plain sequence or generator as a `KeyedSource`. Any other stage as it is."""
    if type(node) is FromSequence:
        return KeyedSequence.of(node)
    return KeyedGenerator.of(node) if type(node) is FromGenerator else node


def _call_at(
    rekeyer: Rekeyer, stream: DrawKeys, position: int, function: Callable[..., Any], *arguments: Any
) -> Any:
    rekeyer(stream, position)
    counter = DrawCounter(stream)
    counter.position = position % (1 << 63)
    token = current_counter.set(counter)
    try:
        return function(*arguments)
    finally:
        current_counter.reset(token)
