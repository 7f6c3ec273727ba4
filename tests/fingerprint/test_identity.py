import os
import subprocess
import sys
import textwrap
from unittest import mock

import numpy as np
import pytest

import feedline as fl
from tests.helpers import ROOT

PROGRAM = """
import functools, numpy as np, feedline as fl
STOP = {"a", "the", "of"}
SCALE = np.ones(3)

class Model:
    bias = 0
    def __init__(self):
        self.size = 2
    def __call__(self, x):
        return helper(x) * self.size + self.bias

@functools.lru_cache
def helper(x):
    return np.sqrt(x) * SCALE if x not in STOP else helper(1)

dataset = fl.Dataset.from_tensor_slices([4, 5]).map(Model()).shuffle(7, seed=8).batch(6)
"""


def fingerprint(program):
    names = {"__name__": "__main__"}
    exec(program, names)
    return names["dataset"].fingerprint()


@pytest.mark.parametrize(
    "change",
    [
        ('"of"', '"if"'),
        ("ones(3)", "ones(3, int)"),
        ("bias = 0", "bias = 0.0"),
        ("size = 2", "size = 3"),
        ("np.sqrt", "np.exp"),
        ("* self.size", "/ self.size"),
        ("[4, 5]", "[4, 6]"),
        ("seed=8", "seed=9"),
        ("batch(6)", "batch(6, True)"),
    ],
)
def test_whatever_changes_the_elements_changes_it(change):
    assert fingerprint(PROGRAM.replace(*change)) != fingerprint(PROGRAM)


@pytest.mark.parametrize(
    "change",
    [("class", "# A comment.\n\nclass"), ("(6)", "(6, name='b')"), ("(6)", "(6).prefetch()")],
)
def test_what_does_not_leaves_it(change):
    assert fingerprint(PROGRAM.replace(*change)) == fingerprint(PROGRAM)


def test_it_is_the_same_in_other_processes_and_after_a_pass():
    command = [sys.executable, "-c", f"{PROGRAM}print(dataset.fingerprint())"]
    found = {
        int(subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}))
        for seed in "12"
    }
    assert found == {fingerprint(f"{PROGRAM}list(dataset)")}
    assert type(fingerprint(PROGRAM)) is np.uint64


def run(source, version):
    """The function `f` that a script defines, in which `V` stands for what differs between runs."""
    names = {"__name__": "__main__", "V": version}
    imports = "import collections, contextlib, dataclasses, enum, functools, os, re, sys, threading"
    exec(f"{imports}, types\nimport numpy as np, feedline as fl\n{textwrap.dedent(source)}", names)
    return fl.Dataset.range(2).map(names["f"])


SETTINGS = {
    "captured value": "f = (lambda fold: lambda x: x + fold)(V)",
    "default": "def f(x, *, fold=V): return x + fold",
    "base of an empty class": """
        class Base:
            def __call__(self, x): return x + V
        class Empty(Base): pass
        f = Empty()""",
    "module as a value": """
        module = types.ModuleType("settings"); module.fold = V
        f = functools.partial(lambda settings, x: x + settings.fold, module)""",
    "function's attribute": "def f(x): return x + f.fold\nf.fold = V",
    "function's name": "def a(): pass\ndef b(): pass\ng = [a, b][V]\nf = lambda x: g.__name__",
    "getenv": "os.environ['FOLD'] = str(V); f = lambda x: os.getenv('FOLD')",
    "environ": "os.environ['FOLD'] = str(V); name = 'FOLD'; f = lambda x: os.environ[name]",
    "environ.get": "os.environ['FOLD'] = str(V); f = lambda x: os.environ.get('FOLD', '')",
    "in environ": "V and os.environ.setdefault('FOLD', ''); f = lambda x: 'FOLD' in os.environ",
    "home": "os.environ['HOME'] = f'/{V}'; f = lambda x: os.path.expanduser('~')",
    "regular expression": "p = re.compile('a', [0, re.I][V]); f = lambda x: len(p.findall('A'))",
    "its method": "sub = re.compile('ab'[V]).sub; f = lambda x: sub('', 'a')",
    "slots that pickling omits": """
        class Settings:
            __slots__ = ("fold",)
            def __getstate__(self): return None
        settings = Settings(); settings.fold = V
        f = functools.partial(lambda settings, x: settings.fold, settings)""",
    "property": """
        class Model:
            fold = property(lambda self: self._fold)
            def __call__(self, x): return self.fold
        f = Model(); f._fold = V""",
    "super": """
        class Base:
            def fold(self): return self._fold
        class Model(Base):
            def __call__(self, x): return super().fold()
        f = Model(); f._fold = V""",
    "self in a comprehension": """
        class Model:
            def __call__(self, x): return [self.fold for _ in "a"][0]
        f = Model(); f.fold = V""",
    "decorated __call__": """
        class Model:
            __call__ = functools.partialmethod(lambda self, fold, x: fold, V)
        f = Model()""",
    "dict with attributes": """
        class Settings(dict): __getattr__ = dict.__getitem__
        settings = Settings(fold=V); f = lambda x: settings.fold""",
    "either of two objects": """
        a, b = types.SimpleNamespace(fold=V), types.SimpleNamespace(fold=2)
        f = lambda x: (a if x < 9 else b).fold + (b if x < 9 else a).fold""",
    "dataclass": """
        @dataclasses.dataclass(frozen=True, slots=True)
        class Settings: folds: list = dataclasses.field(default_factory=lambda: [V])
        f = lambda x: Settings().folds[0]""",
    "enum": "Fold = enum.Enum('Fold', {'A': V}); f = lambda x: Fold(V % 1 + Fold.A.value).value",
    "lru_cache": "g = functools.cache(lambda x: V); f = lambda x: g(1)",
    "singledispatch": """
        g = functools.singledispatch(lambda x: 9); g.register(str, lambda x: V)
        f = lambda x: g("a")""",
    "context manager": """
        @contextlib.contextmanager
        def fold(): yield V
        def f(x):
            with fold() as found: return found""",
    "counter that is read": "n = V\ndef f(x):\n global n\n n += 1\n return n",
    "counter in an expression": "n = V\ndef f(x):\n global n\n return (n := n + 1)",
    "list under two names": "a = b = [V]\ndef f(x):\n a[0] += 1\n return b[0]",
    "class in the function": "def f(x):\n class Settings: fold = V\n return Settings.fold",
    "seeded generator": "rng = np.random.default_rng(V); f = lambda x: rng.random()",
    "masked array": "a = np.ma.array([1, 2], mask=[V, 0]); f = lambda x: a.sum()",
    "sign of zero": "zero = [0.0, -0.0][V]; f = lambda x: np.copysign(1, zero)",
    "options of a URL": "url = f'https://host/a?page={V}'; f = lambda x: url",
    "Vocabulary": "f = fl.Vocabulary([V, 1 - V])",
    "inner dataset": "inner = fl.Dataset.range(V, 5); f = lambda x: next(iter(inner))",
    "scikit-learn": """
        from sklearn.preprocessing import StandardScaler
        scaler = StandardScaler().fit([[0], [2 + V]]); f = lambda x: scaler.transform([[x]])[0]""",
    "pandas": """
        import pandas
        table = pandas.DataFrame({"a": [1, V]}, index=["p", "q"]); f = lambda x: table.a["q"]""",
    "torch": """
        import torch
        torch.manual_seed(V); layer = torch.nn.Linear(1, 2)
        f = torch.no_grad()(lambda x: layer(torch.ones(1)).numpy())""",
    "tokenizers": """
        import tokenizers
        tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": V, "b": 1 - V}, "b"))
        f = lambda x: tokenizer.encode("a").ids""",
}


@pytest.fixture(autouse=True)
def _own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize("name", SETTINGS)
def test_all_that_a_function_can_reach_counts(name):
    if name in ("torch", "tokenizers"):
        pytest.importorskip(name)
    first, again, other = (run(SETTINGS[name], version).fingerprint() for version in (0, 0, 1))
    assert first == again != other


def test_what_functions_reach_has_the_same_digest_in_the_next_process():
    varying = """
        from sklearn.feature_extraction.text import CountVectorizer
        import scipy.stats
        words, normal = CountVectorizer(stop_words="english").fit(["to fit"]), scipy.stats.norm()
        kinds = {int, str, frozenset("abc"), object()}
        f = lambda x: (words, normal, kinds)"""
    sources = [varying, *(x for name, x in SETTINGS.items() if name not in ("torch", "tokenizers"))]
    program = (
        "from tests.fingerprint.test_identity import run\n"
        f"print(*(run(source, 1).fingerprint() for source in {sources!r}))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    found = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
    assert list(map(int, found.split())) == [run(source, 1).fingerprint() for source in sources]


@pytest.mark.parametrize("statement", ["import settings as s", "from settings import inner as s"])
def test_a_module_that_a_function_imports_counts(statement, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    found = set()
    for fold in ("1", "22"):
        (tmp_path / "settings.py").write_text(f"fold = {fold}\nclass inner: fold = fold")
        with mock.patch.dict(sys.modules):
            found.add(run(f"def f(x):\n {statement}\n return s.fold", 0).fingerprint())
    assert len(found) == 2


@pytest.mark.parametrize(
    "source",
    [
        "calls = [0] * V; f = lambda x: calls.append(x) or x",
        "calls = V\ndef f(x):\n global calls\n calls += 1\n return x",
        "calls = {0: V}\ndef f(x):\n calls[0] += 1\n return x",
        "calls = types.SimpleNamespace(n=V)\ndef f(x):\n calls.n += 1\n return x",
        "class Model:\n def __call__(self, x):\n  self.n += 1\n  return x\nf = Model(); f.n = V",
        "lock = threading.Lock()\ndef f(x):\n with lock: return x",
        "import logging; log = logging.getLogger(str(V)); f = lambda x: log.debug(x) or x",
        "options = types.SimpleNamespace(size=2, rate=V); f = lambda x: x * options.size",
        "os.environ['FOLD'] = str(V); f = lambda x: os.getenv('OTHER', '')",
    ],
)
def test_logs_counters_and_settings_that_are_not_read_do_not_count(source):
    assert run(source, 0).fingerprint() == run(source, 1).fingerprint()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("lock = threading.Lock(); f = lambda x: lock.locked()", "lock"),
        ("local = threading.local(); f = lambda x: local.fold", "_local, through local.fold"),
        ("rows = (x for x in 'ab'); f = lambda x: next(rows)", "generator, through rows"),
        ("f = lambda x: os.getenv(f'FOLD_{x}')", "names are computed"),
        ("f = lambda x: os.getenv('A' if x else 'B')", "names are computed"),
        ("f = lambda x: dict(os.environ)", "environment variables"),
        ("f = functools.partial(os.getenv, 'FOLD')", "os.getenv"),
        ("f = lambda x: globals()['V']", "globals"),
        ("f = lambda x: eval('V')", "eval"),
        ("f = lambda x: sys.modules['settings'].fold", "sys.modules, through sys.modules"),
        ("class Base: pass\nf = lambda x: Base.__subclasses__()", "__subclasses__"),
        (
            "import io; np.savez(data := io.BytesIO(), a=[1]); data.seek(0)\n"
            "class File(io.BytesIO): __reduce_ex__ = None\n"
            "arrays = np.load(File(data.read())); f = lambda x: arrays['a']",
            "NpzFile",
        ),
    ],
)
def test_what_could_change_unseen_is_refused_by_name(source, cause):
    with pytest.raises(fl.InvalidArgumentError, match=f"{cause}.*, in map"):
        run(source, 0).fingerprint()


def test_a_seed_counts_only_if_it_was_chosen():
    def shuffled(seed=None):
        return fl.Dataset.range(9).map(abs).shuffle(9, seed).fingerprint()

    by_chance, given = {shuffled(), shuffled()}, {shuffled(0), shuffled(1)}
    by_default = {fl.set_seed(seed) or shuffled() for seed in (0, 0, 1)}
    assert (len(by_chance), len(by_chance | given | by_default)) == (1, 5)
