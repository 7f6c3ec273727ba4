"""For the backend that `KERAS_BACKEND` names."""

import functools
import os
import sys

import numpy as np
import pytest

import feedline as fl
from tests.adapters.together import run_together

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


class Recorder(keras.Model):
    """Its weight is a hash of the batches so far, in order. It validates to a hash of rows."""

    def __init__(self, **options):
        super().__init__()
        self.digest = self.add_weight((), "zeros", trainable=False)
        self.scale = self.add_weight((), "ones")
        self.compile(keras.optimizers.SGD(0.0), "mae", **options)

    def call(self, x, training=False):
        if training:
            self.digest.assign((self.digest * 31 + x[0, 0] + 1) % 65521)
        return x[:1] * self.scale + 0 * x


def epochs_of(data, epochs, model=None, callbacks=(), **options):
    """For each epoch, a hash of the batches that it trained on, and its validation loss."""
    model, found = model or Recorder(), []

    def note(_, logs):
        found.append((int(model.digest.numpy()), logs.get("val_loss")))
        model.digest.assign(0)

    callbacks = [keras.callbacks.LambdaCallback(on_epoch_end=note), *callbacks]
    model.fit(data.to_keras(), epochs=epochs, callbacks=callbacks, verbose=0, **options)
    return found


def shuffled(count=40):
    rows = fl.Dataset.from_tensor_slices(np.arange(count, dtype="f4")[:, None])
    return rows.shuffle(count, seed=0).batch(8).map(lambda x: (x, 0 * x))


def digest(batches):
    return functools.reduce(lambda h, batch: (h * 31 + int(batch[0][0, 0]) + 1) % 65521, batches, 0)


def in_order(*epochs):
    return [(digest(shuffled().iterator(epoch=epoch)), None) for epoch in epochs]


def test_a_plain_fit_goes_on_to_new_orders_and_a_resumed_one_goes_back():
    data, model = shuffled(), Recorder()
    assert epochs_of(data, 2, model) == in_order(0, 1)
    assert epochs_of(data, 3, model, initial_epoch=2) == in_order(2)
    assert epochs_of(data, 3, model) == in_order(3, 4, 5)
    assert epochs_of(data, 2, model, initial_epoch=1) == in_order(4)
    assert epochs_of(data, 1, model) == in_order(6)


def of_unknown_length():
    return shuffled().filter(lambda x, y: True)


RESUMED = {
    "ranks": (lambda: shuffled().for_rank(1, 2), None, 1),
    "shards": (lambda: shuffled().shard(2, 1), None, 1),
    "endless in groups of steps": (lambda: shuffled().repeat().for_rank(0, 2), 3, 2),
    "known in steps": (shuffled, 2, 1),
    "unknown in steps": (of_unknown_length, 2, 1),
    "unknown in whole strides": (lambda: of_unknown_length().take(4), 2, 1),
    "unknown in groups of steps": (of_unknown_length, 2, 2),
}


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("case", RESUMED)
def test_a_fit_from_an_initial_epoch_sees_what_an_uninterrupted_one_did(case):
    make, steps, group = RESUMED[case]
    model = Recorder(steps_per_execution=group)
    whole = epochs_of(make(), 5, model, steps_per_epoch=steps)
    assert len(set(whole)) >= 4
    assert (0, None) not in whole  # No epoch is empty.
    for start in (3, 4):
        rest = epochs_of(make(), 5, model, steps_per_epoch=steps, initial_epoch=start)
        assert rest == whole[start:]


@pytest.mark.filterwarnings("ignore:Your input ran out of data")
@pytest.mark.parametrize("make", [shuffled, of_unknown_length])
def test_epochs_of_a_few_steps_go_through_each_pass_in_turn(make):
    passes = [list(shuffled().iterator(epoch=epoch)) for epoch in range(2)]
    expected = [(digest(batches[at : at + 2]), None) for batches in passes for at in (0, 2, 4)]
    assert epochs_of(make(), 6, steps_per_epoch=2) == expected


def test_backup_and_restore_resumes_the_training_and_the_validation(tmp_path):
    def fit(*callbacks):
        (model := Recorder())(X[:1, :1])
        options = {"validation_data": shuffled(24).to_keras(), "validation_steps": 2}
        return epochs_of(shuffled(), 4, model, callbacks, **options)

    whole = fit()
    assert len({loss for _, loss in whole}) > 2
    crash = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: 1 / (epoch - 2))
    with pytest.raises(ZeroDivisionError):
        fit(keras.callbacks.BackupAndRestore(tmp_path), crash)
    assert fit(keras.callbacks.BackupAndRestore(tmp_path)) == whole[2:]


BACKEND = keras.backend.backend()


@pytest.mark.parametrize(
    "backend", [pytest.param(BACKEND, marks=pytest.mark.heavy if BACKEND == "tensorflow" else ())]
)
def test_two_processes_train_on_each_row_once_or_are_told_how_to(backend):
    for rank, found in enumerate(run_together("tests.adapters.keras_workers", 2)):
        assert found["ranks"] == [1] * 16
        assert f"for_rank({rank}, 2)" in found["other rank"]
        if backend == "tensorflow":
            assert found["no rank"] == [1] * 16
            assert "has no seed" in found["unseeded"]
        else:
            assert f"for_rank({rank}, 2)" in found["no rank"]
            assert found["own data"] == [1] * 16
            assert "for_rank(0, 1)" in found["model axis"]
