import numpy as np
import pytest

import feedline as fl
from feedline import graph

W = np.arange(6, dtype=np.float32).reshape(3, 2)


@pytest.mark.parametrize(
    ("code", "shape"),
    [
        ("x * 2 + 1", (None, 3)),
        ("W.T @ x.T", (2, None)),
        ("np.tanh(x @ W).mean(axis=0)", (2,)),
        ("np.stack((x, x))", (2, None, 3)),
        ("np.concatenate([x, x], axis=1)", (None, 6)),
        ("x[x > 4]", (None,)),
        ("~(x[0, 1] == 1) | (x.sum() > 3)", ()),
        ("x.astype(np.int8).reshape(-1)", (None,)),
        ("np.unique(x)", (None,)),
        ("np.linalg.qr(x).R", (None, None)),
        ("np.split(x, 3, axis=1)[1]", "any"),
        ("np.add.reduce(x, axis=1)", (None,)),
        ("np.float32(2) ** -x[:, ::2]", (None, 2)),
    ],
)
def test_numpy_combines_tensors_as_it_does_arrays(session, code, shape):
    x, value = graph.placeholder(np.float32, [None, 3]), np.arange(12, dtype="f4").reshape(4, 3)
    tensor, expected = (eval(code, {"np": np, "W": W, "x": each}) for each in (x, value))
    np.testing.assert_array_equal(session.run(tensor, {x: value}), expected, strict=True)
    assert shape == "any" or (tensor.shape, tensor.dtype) == (shape, expected.dtype)


def test_nothing_is_claimed_of_an_unknown_rank(session):
    doubled = graph.placeholder(np.int32, name="x") * 2
    assert (doubled.shape, doubled.dtype) == (None, np.int32)
    assert session.run(doubled, {"x:0": [[1]]}).tolist() == [[2]]


def test_any_array_that_comes_out_may_be_changed(session):
    given = np.zeros(2)
    constant, variable, x = graph.constant(given), graph.Variable(given), graph.placeholder(float)
    sums = x + given
    given += 1
    session.run(variable.initializer)
    spoilt = graph.call(lambda *arrays: [array.fill(9) for array in arrays], constant, x, sums)
    for _ in range(2):
        _, *arrays = session.run([spoilt, constant, variable, x[:], sums], {x: given})
        assert [array[0] for array in arrays] == [0, 0, 1, 1]
        for array in arrays:
            array += 5


def test_a_call_runs_once_for_each_run_that_needs_it(session):
    calls = []
    first, second = graph.call(lambda x: (calls.append(x) or x["a"], "b"), {"a": graph.constant(1)})
    assert session.run(graph.constant(7)) == 7
    assert session.run([first, second, first + 1]) == [1, "b", 2]
    assert calls == [{"a": 1}]


def test_a_call_may_declare_its_result(session):
    signature = {"loss": fl.TensorSpec([], np.float32)}
    loss = graph.call(lambda: {"loss": 0.5}, output_signature=signature)["loss"]
    assert (loss.shape, loss.dtype, type(session.run(loss))) == ((), np.float32, np.float32)


def test_an_error_names_the_step_and_its_line(session):
    product = graph.constant([1, 2]) @ graph.constant([1, 2, 3])
    with pytest.raises(ValueError, match=r"In matmul, made at test_tensor.py:\d+"):
        session.run(product)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("1 if x > 0 else 2", "cond"),
        ("np.asarray(x)", "Session.run"),
        ("len(x)", "call"),
        ("np.add(x, 1, out=np.zeros(1))", "Variable"),
        ("list(fl.Dataset.range(3))", "get_next"),
        ("list(fl.Dataset.range(3).make_one_shot_iterator())", "get_next"),
        ("next(fl.Dataset.range(3).make_one_shot_iterator())", "get_next"),
        ("session.run(np.zeros(3))", "a value already"),
        ("session.run(x, {x: x})", "Run it first"),
    ],
)
def test_what_needs_a_value_says_what_to_do(session, code, advice):
    names = {"x": graph.placeholder(float, [None]), "session": session, "np": np, "fl": fl}
    with pytest.raises(TypeError, match=advice):
        eval(code, names)


def test_variables_are_read_and_assigned_in_the_order_written(session):
    weight = graph.Variable(np.float32(1))
    twice = graph.Variable(weight * 2)
    before, step, after = weight + 0, weight.assign_add(twice), weight + 0
    with pytest.raises(fl.FailedPreconditionError, match="global_variables_initializer"):
        session.run(weight)
    graph.global_variables_initializer().run()
    assert session.run([weight, after, step, before]) == [3, 3, 3, 1]
    assert weight.assign(5).eval().dtype == np.float32
    with pytest.raises(ValueError, match="shape"):
        session.run(weight.assign([1, 2]))
    assert session.run(graph.call(lambda: weight.assign_sub(1) * twice)) == 8


def test_a_call_may_name_tensors(session):
    x = graph.constant([1, 2])
    assert session.run(graph.call(lambda: x.tolist()[1] + x.size)) == 4
