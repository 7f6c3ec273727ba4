"""Generated functions give in a pipeline what they give when they are simply called.

`--hypothesis-profile=long` tries many more, and other ones on each run.
"""

import random

import numpy as np
import pytest
from hypothesis import settings

import feedline as fl
from feedline.compiling import fusion
from feedline.data.delivery import element_with_arrays
from feedline.data.elements import to_element
from feedline.tracing.primitives.comparisons import MixedTypesError
from tests.helpers import exact, outcomes
from tests.searches import scaled
from tests.tracing.generated import ARGUMENTS, RULES, Case
from tests.tracing.oracle import define

pytestmark = pytest.mark.filterwarnings("ignore")

COUNT = scaled(300)
FIRST = 0 if settings.default.derandomize else random.randrange(10**9)
SUMS = ("sum", "prod", "mean", "std", "var", "norm", "dot", "@", "fft", "1j", "complex")
"""Only a function with one of these words may round differently."""


def called(function, row):
    try:
        return element_with_arrays(to_element(function(*row)))
    except Exception as error:
        return error


def is_traced_alike(seed, **options):
    """Whether the case's function was traced. If so, its results are checked."""
    case = Case(seed, **options)
    function = define(case.parameters, case.body)
    with np.errstate(all="raise" if seed % 5 == 0 else "ignore"):
        try:
            mapped = case.source.map(function)
            analysis = mapped._node.analysis
        except MixedTypesError:
            return False
        if analysis.evaluator is None:
            return False
        wanted = [called(function, row) for row in case.source]
        for element in outcomes(mapped):
            _overwrite(element)  # The next pass must not notice.
        results = list(zip(outcomes(mapped), wanted, strict=True))

    where = f"seed {seed}:\n{case.body}"
    for found, expected in results:
        if isinstance(found, fl.InvalidArgumentError) and "would round" in str(found):
            assert analysis.retypes, where
        elif isinstance(found, Exception) or isinstance(expected, Exception):
            assert exact(found) == exact(expected), where
        else:
            for ours, theirs, spec in zip(found, expected, mapped.element_spec, strict=True):
                retypes = analysis.retypes or exact(theirs) == exact(np.array([]))
                if retypes and np.shape(theirs) == (0,) and len(spec.shape) > 1:
                    assert not len(ours), where  # An empty list of arrays keeps their shape.
                    continue
                assert spec.admits(np.shape(ours)), where
                assert spec.is_text or spec.dtype == ours.dtype, where
                if retypes and hasattr(theirs, "dtype"):
                    assert _may_become(theirs, ours.dtype), where
                    theirs = theirs.astype(ours.dtype)
                if exact(ours) != exact(theirs):
                    _assert_only_rounded(ours, theirs, case.body, where)
    return True


def _overwrite(element):
    for leaf in element if isinstance(element, tuple) else ():
        if isinstance(leaf, np.ndarray):
            leaf[...] = np.ones((), leaf.dtype)


def _may_become(leaf, dtype):
    """An empty leaf takes any dtype. Others keep their value, but for a float's last digits."""
    with np.errstate(all="ignore"):
        return not leaf.size or dtype.kind not in "biu" or np.all(leaf.astype(dtype) == leaf)


def _assert_only_rounded(ours, theirs, body, where):
    assert exact(ours)[:3] == exact(theirs)[:3], where
    assert ours.dtype.kind in "fc", where
    may_round = ours.dtype.kind == "c" or any(word in body for word in SUMS)
    tolerance = 16 * np.finfo(np.result_type(ours.dtype, np.float16)).eps * may_round
    # Which zero is the larger of 0.0 and -0.0 depends on the loop that NumPy picks.
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=where)


@pytest.mark.search
def test_a_traced_function_gives_what_its_calls_give():
    assert sum(map(is_traced_alike, range(FIRST, FIRST + COUNT))) > COUNT / 2


@pytest.mark.search
def test_so_does_one_of_ragged_rows():
    seeds = range(FIRST, FIRST + COUNT // 2)
    assert sum(is_traced_alike(seed, ragged=True) for seed in seeds) > len(seeds) / 3


@pytest.mark.search
def test_so_does_a_compiled_one(compiling, monkeypatch):
    monkeypatch.setattr(fusion, "_agrees", {})
    seeds = range(FIRST, FIRST + scaled(12))
    assert sum(is_traced_alike(seed, plain=True) for seed in seeds) > len(seeds) / 3
    # A loop's first block is checked against NumPy, which would hide a wrong one.
    assert set(fusion._agrees.values()) == {True}


def test_every_parameter_that_a_rule_knows_is_generated():
    names = {name for rule in RULES.values() for name in rule.signature.parameters}
    # The first two take any number of integers, and `out` has to be the first argument.
    assert names - ARGUMENTS.keys() == {"bounds", "choices", "out"}
