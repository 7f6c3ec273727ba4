"""Generated functions reach their values through objects, classes and defaults, as Python does.

A case is run as two programs, each with objects of its own. One calls the function in a loop, and
the other maps it. `--hypothesis-profile=long` tries many more.
"""

import random
import re
import textwrap

import numpy as np
import pytest
from hypothesis import settings

import feedline as fl
from tests.helpers import exact, outcomes
from tests.searches import scaled
from tests.tracing.oracle import bodies, expressions, run_cell

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = scaled(600)
FIRST = 0 if settings.default.derandomize else random.randrange(10**9)
PRELUDE = """
import collections, dataclasses, enum, fractions, functools, itertools, random, types, typing
LOG = []
"""

HOLDERS = bodies("""
    N = VALUE
    N

    N = {"a": VALUE}
    N["a"]

    N = collections.defaultdict(lambda: VALUE)
    N["a"]

    N = collections.ChainMap({}, {"a": VALUE})
    N["a"]

    N = [0, (VALUE,)]
    N[1][0]

    N = types.SimpleNamespace(a=VALUE)
    N.a

    N = types.ModuleType("settings"); N.a = VALUE
    N.a

    N = collections.namedtuple("N", "z a", defaults=[0, VALUE])()
    N.a

    class N: a = VALUE
    N.a

    class NBase: a = VALUE
    class NOwn(NBase): pass
    N = NOwn()
    N.a

    class NOwn: a = 99
    N = NOwn(); N.a = VALUE
    N.a

    class NOwn: __slots__ = ("a",)
    N = NOwn(); N.a = VALUE
    getattr(N, "a", 99)

    @dataclasses.dataclass(frozen=True)
    class NOwn: z: int = 0; a = VALUE
    N = NOwn()
    N.a

    N = dataclasses.make_dataclass("N", ["a"])(VALUE)
    N.a

    class NOwn(typing.NamedTuple): z: int = 0; a = VALUE
    N = NOwn()
    N.a

    class NOwn: a = property(lambda self, a=VALUE: a)
    N = NOwn()
    N.a

    class NOwn: a = functools.cached_property(lambda self: VALUE)
    N = NOwn()
    N.a

    class NOwn(dict): __getattr__ = lambda self, name: self[name] if name in self else object.a
    N = NOwn(a=VALUE)
    N.a

    class NOwn(dict): __missing__ = lambda self, key, a=VALUE: a
    N = NOwn()
    N["z"]

    class NOwn(list): __getitem__ = lambda self, index, a=VALUE: a
    N = NOwn([99])
    N[0]

    class NBase: a = 99; get = classmethod(lambda cls: cls.a)
    class N(NBase): a = VALUE
    N.get()

    class NBase:
        def get(self, a=VALUE): return a
    class NOwn(NBase):
        def get(self): return super().get()
    N = NOwn().get
    N()

    class NMeta(type): a = VALUE
    class N(metaclass=NMeta): pass
    N.a

    class N(enum.Enum): a = [VALUE]
    N.a.value[0]

    def N(): return N.a
    N.a = VALUE
    N()

    def N(z=None, *, a=VALUE): return a if z is None else 99
    N()

    N = (lambda a: lambda: a)(VALUE)
    N()

    N = functools.partial(lambda z, a=99: a, 0, a=VALUE)
    N()

    N = functools.cache(lambda: VALUE)
    N()

    def NOwn(a=99): return a
    N = functools.wraps(NOwn)(lambda a=VALUE: NOwn(a))
    N()
""")
"""Code that puts a value somewhere, and a last line that gets it from there."""

USES = {
    "3; 0; -2.5; True; np.float32(0.5); np.int8(7); np.arange(3)": """
        x * IT; x + IT; np.maximum(x, IT); np.where(x > 2, IT, x); np.clip(x, a_min=IT, a_max=None)
    """,
    "None; 0; 4; False; 2.0": """
        x if IT is None else min(x, IT); x + (IT or 7); x * 2 if IT else x - 1; x * (IT == x)
        x + isinstance(IT, int)
    """,
    "[1, 2]; (); {2: 0}; {3}; range(2, 5); collections.Counter([1, 1]); collections.deque([4])": """
        x + (x in IT); x * len(IT); x + sum(IT); x if IT else -x
    """,
    """abs; np.negative; None; lambda v, by=2: v * by; functools.partial(np.clip, a_min=1, a_max=3)
    type("T", (), {"__call__": lambda self, v: v + 1, "__len__": lambda self: 0})()
    type("T", (), {"__call__": lambda self, v: v + 1, "__bool__": lambda self: False})()
    type("T", (), {"by": 3, "__call__": lambda self, v: v * self.by})()""": """
        IT(x) if IT else x; x if IT is None else IT(x); IT(x) if callable(IT) else x
    """,
    """type("T", (int,), {"__radd__": lambda a, b: 50, "__add__": lambda a, b: 60})(2)
    type("T", (float,), {"__eq__": lambda a, b: True, "__hash__": None})(2)
    enum.IntEnum("T", "a b").b; np.ma.masked_less([1, 5], 3).max(); fractions.Fraction(4)
    """: "int(int(x) + IT); int(IT + int(x)); x * (IT == int(x)); x * int(IT)",
    "np.random.default_rng(0); np.random.RandomState(0); random.Random(0)": "x + IT.uniform(0, 9)",
    "itertools.count(); iter(range(99)); (n * n for n in range(99))": "x + next(IT)",
    "LOG; []": "x + (IT.append(int(x)) or len(IT))",
    "{}; collections.OrderedDict()": "IT.setdefault(int(x) % 3, x)",
    "np.zeros(1)": "np.add(IT, x, out=IT)[0]",
}
"""Values, and what a function may do with them. The first four kinds can be traced."""

FORMS = bodies("""
    def function(x):
        BODY

    def function(x, flag=True, *, scale=2):
        x = x * scale if flag else 99
        BODY

    class Function:
        def __call__(self, x, limit=50):
            x = x if limit is None else min(x, limit)
            BODY
    function = Function()

    class Function:
        @classmethod
        def apply(cls, x):
            BODY
    function = Function.apply

    def inner(shift, x):
        x = x + shift
        BODY
    function = functools.partial(inner, 1)
""")


def program(seed):
    pick, lines, body = random.Random(seed).choice, [PRELUDE], []
    for number in range(pick([1, 1, 1, 2])):
        values, uses = pick([*USES.items()][:4] * 3 + [*USES.items()][4:])
        reach = pick(expressions(values))
        for depth in range(pick([1, 1, 1, 2])):
            holder = re.sub(r"\bN(?=\b|Own|Base|Meta)", f"N{number}{depth}", pick(HOLDERS))
            *setup, reach = holder.replace("VALUE", f"({reach})").split("\n")
            lines += setup
        body.append(f"x = np.sum({pick(expressions(uses)).replace('IT', f'({reach})')})")
    before, _, after = pick(FORMS).partition("BODY")
    indent = before[before.rindex("\n") + 1 :]
    body = textwrap.indent("\n".join([*body, "return x"]), indent).lstrip()
    return "\n".join([*lines, before + body + after, ""])


def called(function, x):
    try:
        return function(x)
    except Exception as error:
        return error


def plainly(result):
    """Branches give one dtype, so numbers are compared by their values."""
    return exact(result) if isinstance(result, Exception) else float(result)


def is_traced_alike(seed):
    text = program(seed)
    theirs, ours = run_cell(text), run_cell(text)
    wanted = [plainly(called(theirs["function"], x)) for x in np.arange(7)]
    mapped = fl.Dataset.range(7).map(ours["function"])
    assert list(map(plainly, outcomes(mapped))) == wanted, f"seed {seed}:\n{text}"
    assert ours["LOG"] == theirs["LOG"], f"seed {seed}:\n{text}"
    return mapped._node.analysis.evaluator is not None


@pytest.mark.search
def test_a_function_sees_what_it_captures_as_python_would():
    assert sum(map(is_traced_alike, range(FIRST, FIRST + COUNT))) > COUNT / 5
