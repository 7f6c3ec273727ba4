"""One oracle for every rule: a block's results are those of calling the function per element."""

import copy
import html
import itertools
import linecache
import math
import os
import re
import struct
import textwrap

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline.data import nest
from tests.helpers import exact, outcomes

DTYPES = ["bool", "uint8", "int32", "int64", "float32", "float64"]
NAMES = {
    "np": np,
    "math": math,
    "copy": copy,
    "html": html,
    "struct": struct,
    "os": os,
    "re": re,
    "fl": fl,
    "TABLE": np.arange(12.0).reshape(4, 3),
    "IDS": {"a": 1, "b": 2, "": 0, "é": 7},
    "ROWS": {0: np.ones(2), 1: np.zeros(2)},
    "UNLIKE": {0: 1, 1: 2.5, 2: 3},
    "WORDS": ["a", "b", "ab"],
    "LETTERS": np.array(["x", "y"], object),
    "SHRUNK": set(range(100)),
    "ZEROS": [0.0, 0.0],
    "SINGLE": (1,),
    "ALMOST": np.array([1, 1 + 1e-12]),
    "SMALL": {0, 1, 2.5},
    "DIGITS": re.compile(r"\d+"),
}
NAMES["SHRUNK"] -= set(range(100)) - {3, 64, 9, 40}
_numbers = itertools.count()


def expressions(text):
    return [part.strip() for part in text.replace("\n", ";").split(";") if part.strip()]


def bodies(text):
    return [textwrap.dedent(part).strip("\n") for part in text.split("\n\n") if part.strip()]


def define(parameters, body, *, with_source=True):
    """A function, as a notebook would make it. `body` may be an expression."""
    body = body if "return" in body else f"return {body}"
    text = f"def function({parameters}):\n{textwrap.indent(body, '    ')}\n"
    return run_cell(text, with_source=with_source)["function"]


def run_cell(text, *, with_source=True):
    """The names that some code defines."""
    name, scope = f"<cell {next(_numbers)}>", dict(NAMES)
    if with_source:
        linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), scope)
    return scope


@st.composite
def tables(draw, tame):
    """Rows of a scalar `s`, a vector `v` of 3, a matrix `m` of 2 by 3, and an index `i`."""
    rows = draw(st.integers(1, 6))

    def column(*shape):
        dtype = np.dtype(draw(st.sampled_from(DTYPES)))
        small = st.integers(0 if dtype.kind in "bu" else -9, 1 if dtype.kind == "b" else 9)
        special = [st.sampled_from([math.nan, math.inf, -math.inf, 0.25])] * (dtype.kind == "f")
        elements = st.one_of(small, *special) if tame or draw(st.booleans()) else None
        return draw(arrays.arrays(dtype, (rows, *shape), elements=elements))

    indices = draw(arrays.arrays(np.int64, rows, elements=st.integers(-4, 4)))
    return column(), column(3), column(2, 3), indices


def assert_same(source, function, *, rounded=False):
    """Values, dtypes, shapes and errors agree. Only a program that says so may change dtypes."""
    traced = source.map(function)
    retypes = traced._node.analysis.retypes
    called = outcomes(source.map(function, vectorize=False))
    for ours, theirs in zip(outcomes(traced), called, strict=True):
        if isinstance(ours, Exception) or isinstance(theirs, Exception):
            assert exact(ours) == exact(theirs)
            continue
        (leaves, structure), (others, other) = nest.flatten(ours), nest.flatten(theirs)
        assert structure == other
        specs = nest.flatten(traced.element_spec)[0] if traced._node.analysis.evaluator else leaves
        for a, b, spec in zip(leaves, others, specs, strict=True):
            if isinstance(spec, fl.TensorSpec):
                assert spec.admits(np.shape(a))
                assert spec.is_text or spec.dtype == a.dtype
            _assert_same_leaf(
                a,
                b.astype(a.dtype) if hasattr(b, "dtype") and (retypes or _is_empty_list(b)) else b,
                rounded,
            )


def _is_empty_list(leaf):
    """An empty list is delivered with the dtype that its items would have had, if that is known."""
    return leaf.shape == (0,) and leaf.dtype == np.float64


def _assert_same_leaf(ours, theirs, rounded):
    if rounded and np.asarray(ours).dtype.kind in "fc":
        assert exact(ours)[:3] == exact(theirs)[:3]
        np.testing.assert_allclose(ours, theirs, rtol=2e-3, atol=1e-4)
    else:
        # Which zero is the larger of 0.0 and -0.0 depends on the loop that NumPy picks.
        assert repr(exact(ours)).replace("-0.0", "0.0") == repr(exact(theirs)).replace(
            "-0.0", "0.0"
        )
