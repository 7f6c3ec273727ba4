import numpy as np
import pytest

import feedline as fl
from tests.helpers import exact, plain, stream

ARRAYS = [np.arange(size, dtype=np.int32) + size for size in (2, 2, 1, 3)]


@pytest.fixture(params=["torch.tensor", "jax.numpy.array", "tensorflow.constant"])
def convert(request):
    module, _, name = request.param.rpartition(".")
    return getattr(pytest.importorskip(module), name)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    "call",
    [
        "take(2).batch(2)",
        "batch(4)",
        "padded_batch(3, padding_values=-1)",
        "ragged_batch(3)",
        "sparse_batch(3, [None])",
        "bucket_by_sequence_length(len, [2], [2, 2])",
        "bucket_by_sequence_length(lambda x: x[0], [2], [2, 2])",
        "pack(4)",
        "pack(3, 'concat')",
        "unbatch()",
        "rebatch(3)",
        "take(2).sliding_window(2)",
        "padded_batch(4).for_rank(1, 2)",
        "map(lambda x: x[0]).batch(4).for_rank(1, 2)",
        "map(lambda x: {'pair': [x, x]}).padded_batch(2)",
        "map(lambda x: [x[0], x[-1]]).batch(2)",
        "map(lambda x: [x[0], x[-1]]).pack(4)",
        "map(lambda x: x, output_signature=fl.TensorSpec([None], 'int64'))",
        "map(lambda x: [x, x], output_signature=fl.TensorSpec([2, None], 'int32'))",
    ],
)
def test_they_give_what_numpys_arrays_give(convert, call):
    ours, theirs = (
        eval(f"rows.{call}", {"fl": fl, "rows": fl.Dataset.from_sequence(rows)})
        for rows in (list(map(convert, ARRAYS)), ARRAYS)
    )
    assert stream(ours) == stream(theirs)
    # A traced map knows the length of the list that it returns.
    assert ours.element_spec == theirs.element_spec or "x[-1]" in call


def test_they_stay_what_they_are_until_they_are_batched(convert):
    kind = type(convert(ARRAYS[0]))
    rows = fl.Dataset.range(2).map(lambda n: convert(ARRAYS[n])).shuffle(2).cache()
    assert rows.element_spec == fl.TensorSpec([None], np.int32)
    assert plain(rows.map(lambda x: type(x) is kind)) == [True, True]
    pairs = rows.map(lambda x: [x, x])
    assert pairs.element_spec == fl.TensorSpec([None, None], np.int32)
    assert set(map(type, [*rows, *next(iter(pairs)), *pairs.unbatch()])) == {kind}
    assert exact(rows.to_pandas()["0"][0]) == exact(ARRAYS[0])


def test_a_rank_gets_its_rows_in_the_form_that_one_rank_gets_them(convert):
    batches = fl.Dataset.range(3).batch(3).map(lambda x: convert(x.astype(np.int32)))
    own, mask = batches.for_rank(1, 2, "pad").get_single_element()
    assert type(own) is type(batches.get_single_element())
    assert (np.asarray(own).tolist(), mask.tolist()) == ([2, 2], [True, False])


@pytest.mark.parametrize("adapter", ["torch", "jax", "tensorflow"])
def test_any_framework_is_fed_any_others_arrays(convert, adapter):
    module = pytest.importorskip(adapter)
    rows = fl.Dataset.from_sequence(list(map(convert, ARRAYS)))
    found = list(getattr(rows, "to_tf" if adapter == "tensorflow" else f"to_{adapter}")())
    assert all(isinstance(x, module.Array if adapter == "jax" else module.Tensor) for x in found)
    assert [exact(np.asarray(x)) for x in found] == list(map(exact, ARRAYS))


def test_the_spec_after_a_map_follows_the_frameworks_own_rules(torch):
    halves = fl.Dataset.from_sequence([torch.arange(2)]).map(lambda x: x / 2)
    assert halves.batch(1).element_spec == fl.TensorSpec([None, None], np.float32)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_change_in_place_reaches_no_source_and_no_cache(torch, dtype):
    ones = [torch.ones(2, dtype=getattr(torch, dtype))]
    rows = fl.Dataset.from_sequence(ones)
    for dataset in (
        rows.cache().map(lambda x: x.add_(1)),
        rows.map(lambda x: [x]).cache().map(lambda x: x[0].add_(1)),
        rows.batch(1).cache().map(lambda x: x[0].__iadd__(1)),
    ):
        assert [x.tolist() for x in dataset.repeat(3)] == [[2, 2]] * 3
    assert ones[0].tolist() == [1, 1]


@pytest.mark.parametrize("size", [1, 50_000])
def test_a_buffer_that_is_reused_is_copied(torch, size):
    buffer = torch.zeros(size)
    (batch,) = fl.Dataset.range(3).map(lambda n: buffer.fill_(n)).batch(3)
    assert batch.mean(1).tolist() == [0, 1, 2]


def test_gradients_flow_through_a_pipeline(torch):
    weight = torch.ones(2, requires_grad=True)
    rows = fl.Dataset.from_sequence([weight, weight * 2])
    assert next(iter(rows)) is weight
    (batch,) = rows.map(lambda x: [x * 3, x]).batch(2).to_torch()
    assert batch.shape == (2, 2, 2)
    batch.sum().backward()
    assert weight.grad.tolist() == [12, 12]


def test_tensors_that_numpy_cannot_hold_are_stacked_by_to_torch(torch):
    batches = fl.Dataset.from_sequence([torch.ones((4, 2), device="meta")]).unbatch().batch(4)
    (own,) = batches.for_rank(0, 2).to_torch("meta")
    assert (own.shape, own.device.type) == ((2, 2), "meta")


def test_to_torch_converts_the_arrays_within_a_list_of_dicts(torch):
    rows = fl.Dataset.from_sequence([[{"box": np.ones(4), "id": 1}], []])
    for objects in (next(iter(rows.to_torch())), next(iter(rows.batch(2).to_torch()))[0]):
        assert [type(value) for value in objects[0].values()] == [torch.Tensor, int]


def test_a_list_of_tensors_is_sliced_and_grouped_as_arrays_are(torch):
    rows = fl.Dataset.from_tensor_slices([torch.ones(2), torch.zeros(2)])
    assert rows.element_spec == fl.TensorSpec([2], np.float32)
    groups = rows.group_by_window(lambda x: torch.tensor(int(x[0])), lambda _, w: w.batch(2), 2)
    assert [batch.tolist() for batch in groups] == [[[0, 0]], [[1, 1]]]
