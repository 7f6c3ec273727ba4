"""Functions as people write them are right, and nearly all are vectorised."""

import re

import numpy as np
import pytest

import feedline as fl
from feedline.data import nest
from feedline.data.components import name_of
from tests.helpers import exact, outcomes
from tests.tracing.corpus import CORPUS

PER_ELEMENT = {
    "price_or_zero": "it uses try or with",
    "parse_json": "a value from json.loads, .*",
    "bag_of_words": "it loops over something whose length may differ between elements",
}

each_function = pytest.mark.parametrize(
    ("function", "data"), CORPUS, ids=[name_of(function) for function, _ in CORPUS]
)


def source_of(data, seed=0):
    return fl.Dataset.from_tensor_slices(data(np.random.default_rng(seed)))


def test_there_are_sixty():
    assert len(CORPUS) == 60


@each_function
def test_it_is_vectorised_or_explained(function, data):
    remark = source_of(data).map(function).explain().splitlines()[-1]
    reason = PER_ELEMENT.get(name_of(function))
    assert re.search(rf"{reason} \(corpus.py:\d+\)$" if reason else "vectorised$", remark), remark


@each_function
@pytest.mark.parametrize("block_bytes", [700, None])
def test_it_gives_what_calling_it_gives(function, data, block_bytes):
    source = source_of(data).with_options(fl.Options(block_bytes=block_bytes))
    traced, called = source.map(function), source.map(function, vectorize=False)
    pairs = list(zip(outcomes(traced), outcomes(called), strict=True))
    failed = [isinstance(theirs, Exception) for _, theirs in pairs]
    assert [exact(a) == exact(b) for (a, b), f in zip(pairs, failed, strict=True) if f].count(
        False
    ) == 0

    ours, theirs = zip(*(p for p, f in zip(pairs, failed, strict=True) if not f), strict=True)
    structure = nest.structure_of(theirs[0])
    for got, wanted in zip(
        *(structure.columns_of(x, exact=True) for x in (ours, theirs)), strict=True
    ):
        # Where the function gives several dtypes, the pipeline gives one.
        dtypes = {getattr(leaf, "dtype", type(leaf)) for leaf in wanted}
        for a, b in zip(got, wanted, strict=True):
            assert np.shape(a) == np.shape(b)
            assert len(dtypes) > 1 or exact(a)[:2] == exact(b)[:2]
            if np.asarray(a).dtype.kind == "f":
                np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)
            else:
                assert np.array_equal(a, b)
