"""In a worker process, seeds the generators that a function can draw from before each call.

A generator's seed for one call is a hash of its key, the epoch, the share and the position. Its key
is fixed in the consumer's process at the stage's first pass, and saved states hold it:

| generator | the stage has a seed | it has none |
| --- | --- | --- |
| held by the function | that seed, and the generator's state | the generator's state |
| global | that seed | the state of the consumer's own |

So whichever of them the user seeds counts, and one that nobody seeded differs from run to run.

Seeding costs about 10 µs an element, and 5 to 10 µs for each generator that the function holds. A
function that is proved to draw nothing skips it.
"""

import dataclasses
import functools
import types
import zlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedline.data.components import Wrapper, name_of
from feedline.data.hashing import fold
from feedline.engine.draws import DrawKeys, current_counter
from feedline.engine.node import Node
from feedline.engine.requirement import INNER_SHARDS, RANKS, RANKS_OF_LANES, SHARDS, WORKERS
from feedline.engine.seeds import Randomness
from feedline.ops.calling.user_function import AnalysedNode
from feedline.runtime.generators import (
    GLOBAL_MODULES,
    Seeder,
    global_generator,
    global_generators,
    seeder_of,
    state_digest,
)
from feedline.tracing.inspection.attributes import inherited
from feedline.tracing.inspection.bytecode import is_installed
from feedline.tracing.inspection.held_generators import Held, held_generators

_OF_SHARES = (SHARDS, INNER_SHARDS, RANKS, RANKS_OF_LANES, WORKERS)
_MAX_REMEMBERED = 4096

_uses: dict[tuple[int, int], tuple[Any, int]] = {}
"""By a generator's `id` and state: the generator, and how many unseeded stages took a key from it.

Workers never advance the consumer's generators. Without this count, two stages that share one, or a
dataset that is built anew for each epoch, would get the same draws.
"""


def share_of(node: Node) -> int:
    """A hash of the shards and ranks within which a stream's positions count."""
    shares = (x for x in node.walk() if x.requirement in _OF_SHARES)
    return fold(*(_hash(x.signature()) for x in shares if x.in_fingerprint))


def seedable_generators(function: Any) -> dict[str, Held]:
    """The generators that a function holds and that can be seeded, by their names in a state."""
    found = held_generators(function).items()
    return {f"{_hash(path):x}": held for path, held in found if seeder_of(held.generator)}


def draws(node: Node) -> bool:
    """Whether the analysis finds that a stage's code draws from a hidden source."""
    return (state := node.external_state()) is not None and state.draws


def fix_keys(node: Any, seed: int | None = None) -> None:
    """Give a key to each generator that lacks one, for a stage with `function` and `randomness`."""
    if isinstance(node, AnalysedNode) and node.analysis.evaluator is not None:
        return
    randomness: Randomness = node.randomness
    keys = dict(randomness.generator_keys or {})
    new = {name: x for name, x in seedable_generators(node.function).items() if name not in keys}
    has_seed = randomness.chosen or randomness.is_inner or randomness.restored_seed is not None
    if not has_seed and randomness.generator_keys is None and draws(node):
        loaded = ((name, global_generator(name)) for name in GLOBAL_MODULES)
        new |= {name: Held(generator) for name, generator in loaded if generator is not None}
    states = [state_digest(held.generator) for held in new.values()]
    if randomness.is_inner:  # No saved state will hold its keys, so they may only match up twins.
        states = list(map(states.index, states))
    if has_seed:
        salts = dict.fromkeys(states, fold(randomness.seed if seed is None else seed))
    else:
        salts = dict.fromkeys(states, 0)
        for held, state in zip(new.values(), states, strict=True):
            salts[state] = max(salts[state], _count_use(held.generator, state))
    for (name, held), state in zip(new.items(), states, strict=True):
        keys[name] = fold(salts[state], state, _hash(held.family)) >> 11  # JSON keeps 53 bits.
    randomness.generator_keys = keys


def _count_use(generator: Any, state: int) -> int:
    _, count = _uses.pop((id(generator), state), (None, 0))
    _uses[id(generator), state] = generator, count + 1
    if len(_uses) > _MAX_REMEMBERED:
        del _uses[next(iter(_uses))]
    return count


class Rekeyer:
    """Seeds the global generators and a function's own. It must never run in the consumer."""

    def __init__(self, function: Any, randomness: Randomness, share: int):
        self._function, self._randomness, self._share = function, randomness, share
        self._stream: DrawKeys | None = None
        self._keys: dict[str, int] = {}

    @cached_property
    def generators(self) -> dict[str, Held]:
        return seedable_generators(self._function)

    def within(self, *words: int) -> "Rekeyer":
        """For a stage of a dataset that the function has made. `words` tell such stages apart."""
        inner = Rekeyer(self._function, self._randomness, fold(self._share, *words))
        inner.generators = self.generators
        return inner

    def __call__(self, stream: DrawKeys, position: int) -> None:
        if stream != self._stream:
            self._stream, self._keys = stream, self._keys_in(stream)
        keys, word = self._keys, fold(int(position))
        global_generators.seed(lambda name: fold(keys[name] ^ word))
        for name, seeder in self._seeders:
            seeder(fold(keys[name] ^ word))

    @cached_property
    def _seeders(self) -> list[tuple[str, Seeder]]:
        seeders = ((name, seeder_of(held.generator)) for name, held in self.generators.items())
        return [(name, seeder) for name, seeder in seeders if seeder is not None]

    def _keys_in(self, stream: DrawKeys) -> dict[str, int]:
        fixed = self._randomness.generator_keys or {}
        return {
            name: fold(fixed[name], stream.epoch, self._share)
            if name in fixed
            else fold(stream.key, _hash(name), self._share)
            for name in (*GLOBAL_MODULES, *self.generators)
        }


def rekeyed(
    function: Callable[..., Any], rekeyer: Rekeyer, then: Callable[[Any], Any] | None = None
) -> Callable[..., Any]:
    """The function, keyed to the element that its stage is at. `then` gets each result."""
    if isinstance(function, Wrapper):
        return dataclasses.replace(function, func=rekeyed(function.func, rekeyer, then))

    def call(*arguments: Any) -> Any:
        counter = current_counter.get()
        assert counter is not None
        rekeyer(counter.stream, counter.locate())
        return function(*arguments) if then is None else then(function(*arguments))

    # Analyses, cache keys and error notes all look through a wrapper of this form.
    method = inherited(type(function), "__call__")
    is_users_object = type(method) is types.FunctionType and not is_installed(method.__code__)
    original = types.MethodType(method, function) if is_users_object else function
    call.__name__ = name_of(function)
    vars(call).update(__wrapped__=original, rekeyer=rekeyer)
    return call


@functools.lru_cache(maxsize=1024)
def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
