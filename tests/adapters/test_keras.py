"""For the backend that `KERAS_BACKEND` names."""

import os
import sys

import numpy as np
import pytest

import feedline as fl

if os.environ.setdefault("KERAS_BACKEND", "jax") != "tensorflow":
    sys.modules["tensorflow"] = None  # As if it were not installed.

import keras

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

X = np.random.default_rng(0).normal(size=(50, 2)).astype(np.float32)
Y = X @ np.float32([[2], [-1]])
ROWS = fl.Dataset.from_tensor_slices((X, Y))


def linear(**options):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse", **options)
    return model


@pytest.mark.parametrize("rows", [ROWS, ROWS.filter(lambda x, y: True)], ids=["known", "unknown"])
@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_fit_evaluate_and_predict_see_every_row(rows, steps_per_execution):
    model, test = linear(steps_per_execution=steps_per_execution), rows.batch(10).to_keras()
    train = rows.shuffle(50, seed=0).batch(8).prefetch().to_keras()
    history = model.fit(train, epochs=6, validation_data=test, verbose=0).history
    assert int(model.optimizer.iterations.numpy()) == 6 * 7
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(test, verbose=0))
    for inputs in (rows, rows.map(lambda x, y: x)):
        assert model.predict(inputs.batch(8).to_keras(), verbose=0) == pytest.approx(Y, abs=0.05)


def test_every_epoch_runs_where_errors_make_the_length_unknown():
    def example(i):
        return X[i], Y[i] + 0 // (int(i) % 3)

    dataset = fl.Dataset.range(6).map(example).ignore_errors().batch(1)
    assert dataset.cardinality() == fl.UNKNOWN_CARDINALITY
    with pytest.warns(fl.DataWarning):
        (model := linear()).fit(dataset.to_keras(), epochs=3, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 3 * 4


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_no_epoch_is_cut_to_the_length_of_another(steps_per_execution):
    lengths, steps = [2, 6, 1, 8], []
    dataset = fl.Dataset.from_generator(lambda: [(X[:4], Y[:4])] * lengths[len(steps)])
    model = linear(steps_per_execution=steps_per_execution)
    note = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: steps.append(int(model.optimizer.iterations.numpy()))
    )
    model.fit(dataset.to_keras(), epochs=4, callbacks=[note], verbose=0)
    assert steps == np.cumsum(lengths).tolist()


@pytest.mark.parametrize("world_size", [None, 2])
def test_each_epoch_has_a_new_order(world_size):
    seen, batches = [], ROWS.take(8).shuffle(8, seed=0).batch(4)
    batches = batches if world_size is None else batches.for_rank(0, world_size)
    noted = batches.map(lambda x, y: (seen.append(x.tolist()), (x, y))[1])
    data = noted.to_keras()
    linear().fit(data, epochs=3, verbose=0)
    assert len({str(x) for x in seen}) >= 5


def test_worker_processes_last_from_epoch_to_epoch():
    pids = []
    noted = (
        ROWS.batch(50)
        .map(lambda x, y: (x, y, os.getpid()), 1, executor="process")
        .map(lambda x, y, pid: (pids.append(pid), (x, y))[1])
    )
    linear().fit(noted.to_keras(), epochs=3, verbose=0)
    assert len(set(pids[-3:])) == 1


def test_an_endless_dataset_goes_on_from_epoch_to_epoch():
    model = linear()
    model.fit(ROWS.repeat().batch(8).to_keras(), epochs=2, steps_per_epoch=9, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 18


def test_named_inputs_and_weights():
    inputs = {name: keras.Input([1], name=name) for name in "ab"}
    model = keras.Model(inputs, inputs["a"] - inputs["b"])
    model.compile(loss="mae")
    dataset = ROWS.map(lambda x, y: ({"b": x[1:], "a": x[:1]}, y * 0, 2.0)).batch(10)
    loss = model.evaluate(dataset.to_keras(), verbose=0)
    assert loss == pytest.approx(2 * np.abs(X[:, 0] - X[:, 1]).mean(), rel=1e-5)


@pytest.mark.parametrize("given", [{"class_weight": {0: 2}}, {"y": Y}, {"sample_weight": Y}])
def test_an_argument_that_keras_would_ignore_is_an_error(given):
    with pytest.raises(fl.InvalidArgumentError, match=f"ignore {next(iter(given))}"):
        linear().fit(ROWS.batch(8).to_keras(), verbose=0, **given)
