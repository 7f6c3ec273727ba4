import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, plain, stream


@pytest.mark.parametrize(
    "bounds", [(0,), (5,), (2, 7), (9, 0, -4), (3, 1), (-(2**63), 2**63 - 1, 2**62)]
)
def test_range_is_pythons(bounds):
    dataset = fl.Dataset.range(*bounds)
    assert plain(dataset) == list(range(*bounds))
    assert len(dataset) == len(range(*bounds))


def test_range_has_the_dtype_asked_for_if_that_holds_it():
    assert stream(fl.Dataset.range(1, output_type=np.float32)) == [exact(np.float32(0))]
    with pytest.raises(ValueError, match="uint8 can hold"):
        fl.Dataset.range(300, output_type=np.uint8)


@pytest.mark.parametrize("bounds", [(), (1, 2, 0), (1.5,), (1, 2, 3, 4)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(fl.InvalidArgumentError):
        fl.Dataset.range(*bounds)


def test_components_of_unequal_length_are_named():
    with pytest.raises(ValueError, match=r"3 for element\['x'\], 2 for element\['y'\]"):
        fl.Dataset.from_tensor_slices({"x": [1, 2, 3], "y": [1, 2]})


def test_a_scalar_has_no_slices():
    with pytest.raises(ValueError, match=r"element\[1\] to have an axis"):
        fl.Dataset.from_tensor_slices(([1], 5))


def test_a_masked_array_is_refused_rather_than_unmasked():
    with pytest.raises(ValueError, match="mask would be lost"):
        fl.Dataset.from_tensor_slices(np.ma.masked_equal([1, 2], 1))


def test_text_stays_what_it_was_and_batches_as_objects():
    dataset = fl.Dataset.from_tensor_slices((np.array(["a", "bc"]), [b"x\0", b""]))
    assert dataset.element_spec == (fl.TensorSpec((), str), fl.TensorSpec((), bytes))
    assert stream(dataset) == [exact(("a", b"x\0")), exact(("bc", b""))]
    batch = np.array(["a", "bc"], object), np.array([b"x\0", b""], object)
    assert stream(dataset.batch(2)) == [exact(batch)]


def test_objects_pass_through_and_batch_as_objects():
    things = np.array([object(), "text", 1.5], object)
    dataset = fl.Dataset.from_tensor_slices((things, [1, 2, 3])).shuffle().batch(3)
    ((objects, numbers),) = dataset
    assert all(thing is things[n - 1] for thing, n in zip(objects, numbers, strict=True))


def test_a_memory_map_is_not_copied(tmp_path):
    mapped = np.memmap(tmp_path / "rows", ">i4", "w+", shape=(4, 2))
    dataset = fl.Dataset.from_tensor_slices(mapped)
    mapped[:] = 7
    assert stream(dataset.take(1)) == [exact(np.array([7, 7], np.int32))]


def test_from_tensors_is_one_element():
    dataset = fl.Dataset.from_tensors({"a": [1, 2], "b": ("text", 1.5, None)})
    assert stream(dataset) == [exact({"a": np.array([1, 2]), "b": ("text", np.float64(1.5), None)})]
    assert dataset.element_spec["a"] == fl.TensorSpec([2], np.int64)
