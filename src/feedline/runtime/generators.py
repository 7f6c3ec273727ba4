"""Reads and seeds the random number generators of `random`, NumPy and PyTorch."""

import functools
import json
import sys
import zlib
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from typing import Any

import numpy as np

from feedline.tracing.inspection.hidden_state import ancestors

GLOBAL_MODULES = ("random", "numpy.random", "torch")
"""The modules that have a global generator."""
_SYSTEM = "random.SystemRandom"

Seeder = Callable[[int], object]
"""Sets a generator's whole state from 64 bits."""


def global_generator(module: str) -> Any:
    """A module's global generator, or `None` if the module has not been imported."""
    variables = getattr(sys.modules.get(module), "__dict__", {})
    if module == "torch":
        return variables.get("default_generator")
    return getattr(variables.get("shuffle"), "__self__", None)


def seeder_of(generator: Any) -> Seeder | None:
    """A function that seeds the generator, or `None` if none can, as for `random.SystemRandom`."""
    kinds = ancestors(type(generator))
    if "numpy.Generator" in kinds:
        return seeder_of(generator.bit_generator)
    if "numpy.BitGenerator" in kinds:  # They have no `seed`. This also resets what `spawn` gives.
        return generator.__init__  # type: ignore[no-any-return]
    if "numpy.RandomState" in kinds:
        return functools.partial(_seed_random_state, generator)
    if "torch.Generator" in kinds:
        return generator.manual_seed  # type: ignore[no-any-return]
    return generator.seed if "_random.Random" in kinds and _SYSTEM not in kinds else None


def _seed_random_state(generator: Any, seed: int) -> None:
    try:
        generator.seed(seed >> 32)
    except TypeError:  # It has been given another bit generator than its usual one.
        bits = getattr(np.random, generator.get_state(legacy=False)["bit_generator"])(seed)
        generator.set_state({**bits.state, "has_gauss": 0, "gauss": 0.0})


def state_digest(generator: Any) -> int:
    """64 bits that are equal for generators in equal states, in any process."""
    kinds = ancestors(type(generator))
    if "torch.Generator" in kinds:
        state = generator.get_state().tolist()
    elif "numpy.RandomState" in kinds:
        state = generator.get_state(legacy=False)
    elif "_random.Random" in kinds:
        state = generator.getstate()
    else:
        state = getattr(generator, "bit_generator", generator).state
    text = json.dumps(state, sort_keys=True, default=np.ndarray.tolist).encode()
    return zlib.crc32(text) << 32 | zlib.crc32(text[::-1])


def has_known_seed(generator: Any) -> bool:
    """Whether a generator is sure to start alike in every process. `random.Random` can't tell."""
    if "torch.Generator" in ancestors(type(generator)):
        return True  # Each new one has the same seed.
    bits = getattr(generator, "bit_generator", getattr(generator, "_bit_generator", generator))
    if not hasattr(bits, "seed_seq"):
        return False
    # NumPy takes 128 bits from the system. `RandomState(seed)` keeps no `SeedSequence` at all.
    entropy = getattr(bits.seed_seq, "entropy", 0)
    return not isinstance(entropy, int) or entropy < 1 << 64


class GlobalGenerators:
    """Seeds the global generators, and imports none of them: an unused one costs nothing.

    It is also a finder on `sys.meta_path`, so that a module which a function imports in the middle
    of a call is seeded before the function can draw from it.
    """

    def __init__(self) -> None:
        self._seeders: dict[str, Seeder | None] = {}
        self._seed_for: Callable[[str], int] | None = None

    def seed(self, seed_for: Callable[[str], int]) -> None:
        """Seed each module's generator with `seed_for(module)`, now or once it is imported."""
        if self._seed_for is None:
            self._seeders = {name: seeder_of(global_generator(name)) for name in GLOBAL_MODULES}
            sys.meta_path.insert(0, self)
        self._seed_for = seed_for
        for name, seeder in self._seeders.items():
            if seeder is not None:
                seeder(seed_for(name))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self._seeders:
            return None
        specs = (x.find_spec(name, path, target) for x in sys.meta_path if x is not self)
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _NotifyingLoader(spec.loader, self._on_import)  # type: ignore[assignment]
        return spec

    def _on_import(self, name: str) -> None:
        self._seeders[name] = seeder = seeder_of(global_generator(name))
        if seeder is not None and self._seed_for is not None:
            seeder(self._seed_for(name))


class _NotifyingLoader:
    """Acts as another loader, and calls `on_import` with a module's name once it has run."""

    def __init__(self, loader: Any, on_import: Callable[[str], None]):
        self._loader, self._on_import = loader, on_import

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._on_import(module.__name__)


global_generators = GlobalGenerators()
