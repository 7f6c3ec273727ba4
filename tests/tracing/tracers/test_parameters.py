"""A rule takes each argument for what NumPy takes it, or else refuses the trace."""

import inspect

import numpy as np
import pytest

import feedline as fl
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import UntraceableError
from feedline.tracing.rules.numpy_rules import MAKING_RULES
from feedline.tracing.tracers.arrays import FUNCTION_RULES
from tests.tracing.oracle import define, expressions

RULES = {**FUNCTION_RULES, **MAKING_RULES}
VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
each_rule = pytest.mark.parametrize("function", RULES, ids=lambda function: function.__name__)


def parameters_of(function):
    try:
        return inspect.signature(function).parameters
    except ValueError:
        pytest.skip("this NumPy gives no signature for it")


@each_rule
def test_a_rule_has_the_names_and_places_of_numpys_parameters(function):
    theirs = parameters_of(function)
    takes_any = any(parameter.kind in VARIADIC for parameter in theirs.values())
    for place, ours in enumerate(RULES[function].signature.parameters.values()):
        assert ours.kind is not ours.VAR_KEYWORD
        if ours.kind is ours.KEYWORD_ONLY:
            assert ours.name in theirs or takes_any
        elif ours.kind is ours.POSITIONAL_OR_KEYWORD:
            assert list(theirs)[place] == ours.name


@each_rule
def test_every_other_keyword_is_refused(function):
    rule = RULES[function]
    known = rule.signature.parameters
    required = [1 for x in known.values() if x.default is x.empty and x.kind not in VARIADIC]
    for name in {*parameters_of(function), "of_a_later_numpy"} - known.keys():
        with (
            ProgramBuilder(regular=True).as_current(),
            pytest.raises(UntraceableError, match=f"{name}="),
        ):
            rule(*required, **{name: None})


@pytest.mark.parametrize(
    "body",
    expressions("""
        np.add(x[1], 1, out=x[0]); np.add(1, x, x); np.sqrt(x, dtype=np.float32); x.sum(where=x > 0)
        np.add.reduce(x, where=x > 0); x.mean(None, None, x[0, ...]); x.astype(int, casting="safe")
        x.reshape(-1, order="F"); x.ravel("F"); x.flatten("F"); x.copy("F"); x.clip(0, 1, -x)
        np.isclose(x, 1, 0.5); x.take([9], mode="wrap"); np.quantile(x, 0.5, method="lower")
        np.nan_to_num(x, False); np.array(x, ndmin=3); np.zeros_like(x, shape=2)
    """),
)
def test_so_is_one_of_a_ufunc_or_a_method(body):
    rows = fl.Dataset.from_tensor_slices(np.ones((9, 2, 3)))
    assert "per element" in rows.map(define("x", body)).explain()
