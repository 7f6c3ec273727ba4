"""A hidden draw is found wherever it hides, and a generator that the function seeds is none."""

import dataclasses
import datetime
import enum
import functools
import itertools
import os
import random
import sys
import textwrap
import time
import types
import uuid

import numpy as np
import pandas as pd
import pytest

import feedline as fl
from feedline.tracing.inspection import instructions
from tests.tracing.oracle import bodies, expressions

HELPERS = """
RNG = np.random.default_rng(0)
LEGACY = np.random.RandomState(0)
CHANCE = random.Random(0)
NO_SEED = None
SEEDS = {"none": None, "one": 1}
BY_NAME = {"noise": lambda x: x + RNG.normal(), "same": lambda x: x}
STEPS = [abs, BY_NAME["noise"]]
TICKETS = itertools.count()
FRAME = pd.DataFrame({"a": range(4)})
ITEMS = [1, 2, 3]

@dataclasses.dataclass
class Config:
    rng = np.random.default_rng(0)
    scale: float = 2.0

@dataclasses.dataclass
class WithFactory:
    rng: object = dataclasses.field(default_factory=np.random.default_rng)

class Noise:
    def __init__(self, seed=None):
        self.rng = np.random.default_rng(seed)
    def __call__(self, x):
        return self.apply(x)
    def apply(self, x):
        return x + self.rng.normal()
    def plain(self, x):
        return x
    @property
    def sample(self):
        return self.rng.random()
    @staticmethod
    def static():
        return random.random()
    @classmethod
    def of_class(cls):
        return cls.static()

class Louder(Noise):
    def apply(self, x):
        return 2 * super().apply(x)

class Compose:
    def __init__(self, *steps):
        self.steps = steps
    def __call__(self, x):
        for step in self.steps:
            x = step(x)
        return x

class Augmented:
    labels = [0, 1]
    def __len__(self):
        return 2
    def __getitem__(self, index):
        return random.random()
    def __mul__(self, other):
        return random.random()

class Shuffled:
    def __iter__(self):
        yield from np.random.permutation(3)

class Reseeded:
    seed, rng = 3, np.random.default_rng(0)
    def __iter__(self):
        self.rng = np.random.default_rng(self.seed)
        yield from self.rng.permutation(3)

class ByEpoch:
    epoch = 0
    def __iter__(self):
        self.epoch += 1
        yield from np.random.default_rng(7 + self.epoch).permutation(3)

class Lazy:
    rng = None
    def __call__(self, x):
        if self.rng is None:
            self.rng = np.random.default_rng(0)
        return self.rng.normal()

class Dotted(dict):
    def __getattr__(self, name):
        return self[name]

class Slotted:
    __slots__ = ("rng",)
    def __init__(self):
        self.rng = RNG

class Drawn:
    def __get__(self, owner, cls):
        return random.random()

class Described:
    value = Drawn()

class Mode(enum.Enum):
    NOISY = 1
    def apply(self, x):
        return x + random.random()

def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments, **options):
        return function(*arguments, **options)
    return wrapper

def jitter(x, rng):
    return x + rng.normal()

def through(x, config):
    return jitter(x, config.rng)

@logged
def seeded(x, seed=None):
    return np.random.default_rng(seed).normal()

def ordered(shuffle=False):
    order = list(ITEMS)
    if shuffle:
        random.shuffle(order)
    return order

def either(x, rng=None):
    if rng is None:
        rng = np.random
    return rng.normal()

@functools.lru_cache
def cached(x):
    return random.random()

NOISE, LOUDER, AUGMENTED, SHUFFLED = Noise(0), Louder(0), Augmented(), Shuffled()
RESEEDED, BY_EPOCH, LAZY, DOTTED = Reseeded(), ByEpoch(), Lazy(), Dotted(rng=RNG)
CONFIG, SLOTTED, DESCRIBED = Config(), Slotted(), Described()
NOISY, QUIET = Compose(abs, Compose(NOISE)), Compose(abs, NOISE.plain)
PARTIAL, DRAW = functools.partial(jitter, rng=RNG), RNG.normal
"""

DRAWING = expressions("""
    random.random(); np.random.rand(); RNG.normal(); LEGACY.rand(); CHANCE.random(); DRAW()
    time.time(); time.localtime(); uuid.uuid4(); os.urandom(4); datetime.datetime.now()
    pd.Timestamp.now(); np.datetime64("now"); random.SystemRandom().random(); next(TICKETS)
    np.random.default_rng().normal(); np.random.default_rng(None).normal(); random.Random().random()
    np.random.default_rng(NO_SEED).normal(); np.random.default_rng(seed=SEEDS["none"]).normal()
    np.random.Generator(np.random.PCG64()).normal(); np.random.default_rng(RNG).normal()
    random.Random(time.time()).random(); seeded(x); seeded(x, seed=None); ordered(True); either(x)
    Config.rng.normal(); CONFIG.rng.normal(); Config().rng.normal(); through(x, CONFIG)
    WithFactory().rng.normal(); jitter(x, RNG); jitter(x, rng=np.random); jitter(*(x, RNG))
    NOISE(x); NOISE.apply(x); NOISE.sample; Noise.static(); NOISE.of_class(); Noise()(x); LOUDER(x)
    NOISY(x); PARTIAL(x); functools.partial(jitter, x)(RNG); BY_NAME["noise"](x); BY_NAME[x](x)
    [step(x) for step in STEPS]; [step(x) for _, step in enumerate(STEPS)]; BY_NAME.get(x)(x)
    AUGMENTED[x]; AUGMENTED * x; list(SHUFFLED); [y for y in Shuffled()]; list(BY_EPOCH); LAZY(x)
    DOTTED.rng.normal(); SLOTTED.rng.normal(); DESCRIBED.value; Mode.NOISY.apply(x); cached(x)
    sorted(ITEMS, key=lambda _: random.random()); list(map(NOISE, ITEMS))
    (RNG if x else x).normal()
    getattr(np.random, "rand")(); getattr(np.random, x)(); vars(NOISE)["rng"].normal()
    FRAME.sample(frac=1); FRAME.sample(2, random_state=None); FRAME.sample(2, random_state=LEGACY)
    pd.read_csv(x).sample(frac=1); FRAME[FRAME.a > 0].sample(1); FRAME.a.sample(1)
    FRAME.apply(lambda row: random.random()); (print(x), json_or_anything, random.random())
    __import__("random").random(); fl.Dataset.range(3).filter(lambda y: random.random() < 0.5)
""") + bodies("""
    import random as chance
    return chance.random()

    from numpy.random import default_rng
    return default_rng().normal()

    import numpy.random as chance
    return chance.rand()

    try:
        with open(x) as file:
            return file.read()
    except OSError:
        return random.random()

    source = np.random
    return source.rand()

    def inner(rng=RNG):
        return rng.normal()
    return inner()

    steps = []
    steps.append(NOISE)
    return steps[0](x)

    previous = None
    for _ in range(2):
        if previous is not None:
            return random.random()
        previous = x
    return x

    rng = random.Random(0)
    rng.seed()
    return rng.random()

    class Local:
        def draw(self):
            return random.random()
    return Local().draw()
""")

NOT_DRAWING = expressions("""
    np.random.default_rng(0).normal(); random.Random(x).random()
    np.random.RandomState(x + 1).rand()
    np.random.default_rng([x, 2]).normal(); np.random.default_rng(seed=SEEDS["one"]).normal()
    np.random.Generator(np.random.PCG64(x)).normal(); random.Random(0).sample(ITEMS, 2)
    np.random.default_rng(np.random.SeedSequence(x)).normal(); np.random.default_rng(NO_SEED or 0)
    seeded(x, 0); seeded(x, seed=x); ordered(); ordered(shuffle=False); Noise(x)(x); Louder(x)(x)
    either(x, np.random.default_rng(x)); jitter(x, np.random.default_rng(x)); list(RESEEDED)
    NOISE.plain(x); QUIET(x); BY_NAME["same"](x); print(CONFIG.scale); len(AUGMENTED)
    AUGMENTED.labels[x % len(AUGMENTED)]; isinstance(x, np.random.Generator); time.sleep(0)
    FRAME.sample(frac=1, random_state=0); pd.read_csv(x).sample(frac=1, random_state=x)
    FRAME.iloc[x]; FRAME.sort_values("a"); time.gmtime(x); uuid.uuid5(uuid.NAMESPACE_URL, x)
    datetime.date.fromordinal(x); open(x).read(); os.path.exists(x); NOISE is None
""") + bodies("""
    rng = random.Random()
    rng.seed(x)
    return rng.random()

    from numpy.random import default_rng
    order = list(ITEMS)
    default_rng(0).shuffle(order)
    return order

    seed = None
    if seed is None:
        seed = 0
    return np.random.default_rng(seed).normal()
""")


@functools.cache
def helpers():
    modules = dataclasses, datetime, enum, functools, itertools, os, random, time, uuid
    scope = {"np": np, "pd": pd, "fl": fl, "__name__": __name__}
    exec(compile(HELPERS, "<helpers>", "exec"), scope := scope | {x.__name__: x for x in modules})
    return scope


def define(body, parameters="x"):
    body = body if "return" in body or "yield" in body else f"return {body}"
    exec(f"def function({parameters}):\n{textwrap.indent(body, '    ')}", scope := dict(helpers()))
    return scope["function"]


def draws(dataset):
    state = dataset._node.external_state()
    return state is not None and state.draws


def mapped(function):
    return fl.Dataset.range(3).map(function)


@pytest.mark.parametrize("body", DRAWING)
def test_a_hidden_draw_is_found(body):
    assert draws(mapped(define(body)))
    assert draws(fl.Dataset.from_generator(lambda: [1]).filter(define(body)))
    assert draws(fl.Dataset.from_generator(define(body), args=(1,)))


@pytest.mark.parametrize("body", NOT_DRAWING)
def test_what_repeats_itself_is_no_hidden_draw(body):
    assert not draws(mapped(define(body)))
    assert not draws(fl.Dataset.from_generator(define(body), args=(1,)))


@pytest.mark.parametrize(
    "callable_", ["NOISE", "NOISE.apply", "LOUDER", "NOISY", "PARTIAL", "DRAW", "seeded", "cached"]
)
def test_any_callable_may_hide_a_draw(callable_):
    assert draws(mapped(eval(callable_, helpers())))


@pytest.mark.parametrize(
    "factory", ["Shuffled", "SHUFFLED.__iter__", "lambda: SHUFFLED", "lambda: TICKETS"]
)
def test_what_a_generator_returns_may_hide_a_draw(factory):
    assert draws(fl.Dataset.from_generator(eval(factory, helpers())))


def test_a_generator_that_reads_a_dataset_has_its_draws():
    noisy = mapped(lambda x: random.random())
    assert draws(fl.Dataset.from_generator(lambda: (x for x in noisy)))


def test_looking_for_draws_runs_none_of_the_code():
    before = random.getstate(), helpers()["RNG"].bit_generator.state
    assert all(draws(mapped(define(body))) for body in DRAWING)
    assert (random.getstate(), helpers()["RNG"].bit_generator.state) == before


def installed(source):
    """A module whose code seems to be that of an installed package."""
    module = types.ModuleType("augmenting")
    exec(compile(textwrap.dedent(source), "site-packages/augmenting.py", "exec"), vars(module))
    return module


def test_a_package_is_searched_for_random_draws_but_not_for_clocks():
    package = installed("""
        import random, time

        class Flip:
            def __call__(self, x):
                return -x if random.random() < 0.5 else x

        def fetch(x):
            return x, time.time()
    """)
    assert draws(mapped(package.Flip()))
    assert draws(mapped(lambda x: package.Flip()(x)))
    assert not draws(mapped(package.fetch))


def test_scikit_learn_draws_unless_it_is_given_a_seed():
    selection = pytest.importorskip("sklearn.model_selection")
    assert draws(mapped(lambda x: selection.train_test_split(x)))
    assert not draws(mapped(lambda x: selection.train_test_split(x, random_state=0)))
    assert not draws(mapped(lambda x: selection.train_test_split(x, shuffle=False)))


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("print(x), fl.random.uniform([])", True),
        ("print(x), fl.image.random_flip_left_right(x)", True),
        ("[fl.random.normal([]) for _ in range(x)]", True),
        ("fl.random.uniform([])", True),
        ("print(x), fl.image.flip_left_right(x)", False),
        ("print(x), fl.Dataset.range(x).shuffle(2)", False),
        ("x + 1", False),
    ],
)
def test_keyed_draws_are_found_in_a_function_that_does_not_trace(body, expected):
    assert mapped(define(body))._node.analysis.reaches_keyed_draws == expected


@pytest.mark.parametrize(
    "body", [body for body in DRAWING if '"' not in body and "attr" not in body]
)
def test_a_hidden_draw_is_found_by_its_names_on_an_unknown_python(body, monkeypatch):
    monkeypatch.delitem(instructions.KNOWN, sys.version_info[:2])
    assert draws(mapped(define(body)))


@pytest.mark.parametrize("body", ["np.sqrt(x) + len(ITEMS)", "print(CONFIG.scale, FRAME.iloc[x])"])
def test_a_function_that_names_no_source_draws_nothing_on_an_unknown_python(body, monkeypatch):
    monkeypatch.delitem(instructions.KNOWN, sys.version_info[:2])
    assert not draws(mapped(define(body)))
