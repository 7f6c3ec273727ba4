"""`Sparse` leaves in sources, batches and windows."""

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, stream

DENSE = np.array([[0, 1, 0], [0, 0, 0], [2, 0, 3], [0, 4, 0], [5, 0, 0]])


def sparse(dense):
    return fl.Sparse(np.argwhere(dense), dense[dense != 0], dense.shape)


SOURCES = {
    "slices": lambda: fl.Dataset.from_tensor_slices(sparse(DENSE)),
    "sequence": lambda: fl.Dataset.from_sequence(list(map(sparse, DENSE))),
    "map": lambda: fl.Dataset.range(5).map(lambda i: sparse(DENSE[i])),
    "unbatch": lambda: fl.Dataset.from_tensors(sparse(DENSE)).unbatch(),
    "generator": lambda: fl.Dataset.from_generator(
        lambda: map(sparse, DENSE), output_signature=fl.SparseSpec([3], np.int64)
    ),
}
STAGES = [
    "",
    ".batch(2)",
    ".batch(2).unbatch()",
    ".batch(2, True).batch(2)",
    ".batch(2).rebatch(3)",
    ".ragged_batch(2)",
    ".shuffle(3, seed=0).repeat(2).batch(3)",
    ".enumerate().filter(lambda i, x: i != 2).map(lambda i, x: x).cache().batch(3)",
    ".window(2).flat_map(lambda window: window.batch(2))",
    ".sliding_window(3)",
    ".take(4).batch(2).for_rank(1, 2, 'uneven')",
]


@pytest.mark.parametrize("stages", STAGES)
@pytest.mark.parametrize("source", SOURCES)
def test_sparse_leaves_go_where_dense_ones_do(source, stages):
    dense = fl.Dataset.from_tensor_slices(DENSE)
    expected = stream(map(sparse, eval(f"rows{stages}", {"rows": dense})))
    assert stream(eval(f"rows{stages}", {"rows": SOURCES[source]()})) == expected


def test_specs_gain_and_lose_the_batch_axis():
    rows = SOURCES["slices"]()
    assert rows.element_spec == rows.batch(2).unbatch().element_spec == fl.SparseSpec([3], int)
    assert rows.batch(2).element_spec == fl.SparseSpec([None, 3], int)
    assert len(rows) == 5
    assert_resumes(lambda: rows.batch(2).unbatch())


def test_a_batch_has_the_least_shape_that_holds_its_rows():
    rows = [fl.Sparse([[1]], ["a"], [2]), fl.Sparse([], [], [0]), fl.Sparse([[2]], ["b"], [3])]
    batch = fl.Dataset.from_sequence(rows).batch(3).get_single_element()
    assert batch.to_dense().tolist() == [["", "a", ""], ["", "", ""], ["", "", "b"]]


def test_they_are_stored_beside_dense_leaves(tmp_path):
    rows = fl.Dataset.from_tensor_slices({"x": sparse(DENSE), "y": np.arange(5)})
    rows.save(tmp_path / "rows")
    assert stream(fl.Dataset.load(tmp_path / "rows").batch(2)) == stream(rows.batch(2))
    assert stream([rows[2]]) == stream([{"x": sparse(DENSE[2]), "y": np.int64(2)}])


def test_entries_need_not_be_in_order_but_must_be_in_range():
    rows = fl.Dataset.from_tensor_slices(fl.Sparse([[1, 0], [0, 1]], [7, 8], [2, 2]))
    assert [row.to_dense().tolist() for row in rows] == [[0, 8], [7, 0]]
    with pytest.raises(fl.InvalidArgumentError, match=r"\[2, 0\]"):
        fl.Dataset.from_tensor_slices(fl.Sparse([[2, 0]], [7], [2, 2]))


def test_what_cannot_be_batched_is_named():
    with pytest.raises(fl.Error, match="ranks"):
        list(fl.Dataset.from_sequence([sparse(DENSE), sparse(DENSE[0])]).batch(2))
    for source in SOURCES.values():
        with pytest.raises(fl.Error, match="Use batch"):
            list(source().padded_batch(2))
