import collections
import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl
from feedline.data import nest
from tests.helpers import exact


class Pair(NamedTuple):
    left: object
    right: object


@dataclasses.dataclass(frozen=True)
class Example:
    image: object
    label: object


NESTS = [
    1,
    (),
    (1, (2, None)),
    {"z": 1, "a": {"m": (2,)}},
    collections.OrderedDict(b=1, a=2),
    Pair(1, Example(2, 3)),
]


@pytest.mark.parametrize("value", NESTS, ids=repr)
def test_a_nest_is_rebuilt_from_its_leaves(value):
    leaves, structure = nest.flatten(value)
    assert exact(structure.build(leaves)) == exact(value)
    rebuilt = structure.build_each([[leaf] * 2 for leaf in leaves], 2)
    assert list(map(exact, rebuilt)) == [exact(value)] * 2


def test_a_list_is_one_leaf():
    assert nest.flatten(([1, 2], 3))[0] == [[1, 2], 3]


def test_paths_are_spelt_as_python_would():
    paths = nest.structure_of(({"x": 1}, Pair(2, 3))).paths()
    assert paths == ["element[0]['x']", "element[1].left", "element[1].right"]


@pytest.mark.parametrize("vectorize", [True, False])
def test_records_keep_their_types_through_a_pipeline(vectorize):
    source = fl.Dataset.from_tensor_slices(Example(np.eye(2), [3, 4]))
    pairs = source.map(lambda e: Pair(Example(e.image * 2, None), e.label), vectorize=vectorize)
    (batch,) = pairs.batch(2)
    assert exact(batch) == exact(Pair(Example(np.eye(2) * 2, None), np.array([3, 4])))
