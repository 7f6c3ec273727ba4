import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, full_message, outcomes, plain, stream


def generated(*values):
    return fl.Dataset.from_generator(lambda: values)


@pytest.mark.parametrize("size", [0, -1, 2.0, None])
def test_a_batch_size_is_an_integer_of_at_least_one(size):
    with pytest.raises(fl.InvalidArgumentError, match=f"batch_size must be .* but is {size}"):
        fl.Dataset.range(3).batch(size)


def test_unequal_shapes_point_to_padded_batch_and_fail_that_batch_alone():
    rows = generated(*({"ids": [0] * n} for n in (1, 1, 2, 3, 1)))
    first, error, last = outcomes(rows.batch(2))
    assert plain((first, last)) == ({"ids": [[0], [0]]}, {"ids": [[0]]})
    for part in ("element['ids']", "(2,) at index 0", "(3,)", "padded_batch", "elements 2 to 3"):
        assert part in full_message(error)


@pytest.mark.parametrize("values", [(1, "a"), (1, None), ((1,), (1, 2)), ({"a": 1}, {"b": 1})])
def test_unlike_elements_are_not_forced_together(values):
    with pytest.raises(fl.InvalidArgumentError, match="Expected"):
        list(generated(*values).batch(2))


def test_dtypes_are_promoted_as_by_np_stack():
    assert stream(generated(np.uint8(1), 0.5).batch(2)) == [exact(np.array([1, 0.5]))]


def test_dicts_are_stacked_by_key():
    assert plain(generated({"a": 1, "b": 2}, {"b": 4, "a": 3}).batch(2)) == [
        {"a": [1, 3], "b": [2, 4]}
    ]


def test_the_spec_knows_the_size_only_if_the_remainder_is_dropped():
    numbers = fl.Dataset.range(7)
    assert numbers.batch(3).element_spec.shape == (None,)
    assert numbers.batch(3, drop_remainder=True).element_spec.shape == (3,)
    assert len(numbers.batch(3, drop_remainder=True).unbatch()) == 6


def test_unbatch_passes_over_empty_batches_and_names_ragged_ones():
    batches = generated(([], []), ([1], ["a"]), ([1, 2], ["a"]), ([3], ["c"]))
    first, error, last = outcomes(batches.unbatch())
    assert (first, last) == ((1, "a"), (3, "c"))
    assert "2 for element[0], 1 for element[1]" in str(error)


def test_scalars_cannot_be_unbatched():
    with pytest.raises(ValueError, match="axis"):
        list(fl.Dataset.range(3).unbatch())
