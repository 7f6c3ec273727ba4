"""However a pipeline is cut into parts, no row is in two of them, or there is a `LeakError`.

A pipeline that is built again stands for another process.
"""

import collections
import contextlib

import numpy as np
import pytest
from hypothesis import assume, event, given
from hypothesis import strategies as st

import feedline as fl
from tests import pipelines
from tests.pipelines import build, formatted, texts

ROWS = 48
EPOCHS = 3

sources = st.one_of(
    texts(f"D.range({ROWS})", f"D.from_generator(range, args=[{ROWS}])"),
    formatted(f"stored(D, {{!r}}, {ROWS})", texts(*pipelines.READERS)),
)
FIXED = [
    ".map(lambda x: x + 0)",
    ".filter(lambda x: x != 7)",
    ".shuffle(9, 1, False)",
    ".batch(5).unbatch()",
    ".batch(4).interleave(D.from_tensor_slices, 3, 2)",
    ".map(lambda x: x + 0 * fails_sometimes(x)).ignore_errors()",
    ".cache()",
    ".prefetch(2)",
]
"""Each gives the same rows in the same order, in every pass and process."""
VARYING = [
    ".map(lambda x: (x, np.random.rand())).map(lambda x, noise: x)",
    ".shuffle(20, 0)",
    ".shuffle(20)",
    ".shuffle(20, reshuffle_each_iteration=False)",
    ".batch(8).interleave(lambda x: D.from_tensor_slices(x).shuffle(8, 0), 2)",
    ".batch(8).flat_map(lambda x: D.from_tensor_slices(x).shuffle(8))",
    ".batch(8).flat_map(lambda x: D.from_tensor_slices(np.random.permutation(x)))",
    ".filter(lambda x: np.random.rand() < 0.8)",
    ".filter(lambda x: fl.random.uniform([]) < 0.8)",
    ".map(lambda x: (x, fl.random.uniform([])), seed=0).filter(lambda x, u: u < 0.8).map(max)",
    ".map(lambda x: x + 0 // int(np.random.rand() < 0.8)).ignore_errors()",
    ".group_by_window(lambda x: np.random.randint(3), lambda key, rows: rows, 4)",
    ".map(lambda x: x + 0, num_parallel_calls=3, deterministic=False, vectorize=False)",
]
CUTS = {
    "split": lambda x, index: x.split([0.6, 0.4], 1)[index],
    "keyed split": lambda x, index: x.split([0.6, 0.4], 1, key=int)[index],
    "take and skip": lambda x, index: (x.take, x.skip)[index](10),
    "shards": lambda x, index: x.shard(2, index),
    "ranks": lambda x, index: x.batch(4).for_rank(index, 2, "uneven"),
    "lanes": lambda x, index: x.lanes(4).batch(4).for_rank(index, 2, "uneven"),
}
pytestmark = pytest.mark.filterwarnings("ignore::feedline.DataWarning")


def rows_of(part):
    return [int(row) for element in part for row in np.ravel(element)]


@given(
    sources,
    st.lists(texts(*FIXED, *VARYING, ".repeat(2)"), max_size=4),
    texts(*CUTS),
    pipelines.options,
    st.data(),
)
def test_parts_share_no_row_in_any_epoch_or_build(source, stages, cut, options, data):
    is_split = cut.endswith("split")
    assume(cut != "lanes" or "from_generator" not in source)
    # Only a split promises to keep a row's copies together.
    stages = [stage for stage in stages if is_split or "repeat" not in stage]
    options = fl.Options(optimize=options.optimize, block_bytes=options.block_bytes)

    def built():
        return build(source + "".join(stages), fl.Dataset, []).with_options(options)

    # `take` and `skip` can know of each other only within one build.
    is_built_once = cut == "take and skip" or data.draw(st.booleans(), label="is built once")
    wholes = [built()] * 2 if is_built_once else [built(), built()]
    members = collections.defaultdict(set)
    try:
        parts = [CUTS[cut](whole, index) for index, whole in enumerate(wholes)]
        for _ in range(EPOCHS):
            if data.draw(st.booleans(), label="peeks"):
                with contextlib.closing(iter(parts[0])) as elements:
                    next(elements, None)
            first, second = map(rows_of, parts)
            assert not set(first) & set(second)
            members[0].update(first)
            members[1].update(second)
            if set(stages) <= set(FIXED):
                assert sorted(first + second) == sorted(rows_of(built()))
    except fl.LeakError:
        event("refused")
        assert not set(stages) <= set(FIXED)
        assert cut != "keyed split"
    if is_split or cut == "take and skip":
        assert not members[0] & members[1]
