import numpy as np
import pytest

from feedline.base import warmup
from feedline.data.hashing import permutation


@pytest.mark.parametrize("length", [1 << 17, 3_000_001])
def test_a_permutation_is_the_same_once_its_sort_is_compiled(length, monkeypatch):
    monkeypatch.setattr(warmup, "LONG", np.inf)
    expected = permutation(length, 7, gap=5)
    monkeypatch.setattr(warmup, "LONG", 0)
    assert np.array_equal(permutation(length, 7, gap=5), expected)
