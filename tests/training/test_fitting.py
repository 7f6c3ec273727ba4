import shutil

import numpy as np
import pytest
from sklearn.linear_model import SGDClassifier, SGDRegressor
from sklearn.neural_network import MLPClassifier

import feedline as fl
from feedline.training import fitting
from tests.helpers import GOLDEN, full_message

X = np.random.default_rng(0).normal(size=(40, 3))
Y = np.where(X[:, 0] > 0, 7, 3)


def batches():
    return fl.Dataset.from_tensor_slices((X, Y)).shuffle(seed=1).batch(8)


class Recorder:
    """Fails once, when it has taken `crashes_at` steps."""

    crashes_at = None

    def __init__(self):
        self.seen = []
        self.total = np.zeros(2, np.float32)
        self.rng = np.random.default_rng(0)

    def partial_fit(self, x, y):
        if len(self.seen) == self.crashes_at:
            raise KeyboardInterrupt
        self.seen.append((int(y.sum()), int(self.rng.integers(1000))))
        self.total += len(x)


@pytest.mark.parametrize("steps", [0, 3, 5, 12])
def test_training_that_is_cut_off_goes_on_exactly(steps, tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "SECONDS_BETWEEN_SAVES", 0)
    with monkeypatch.context() as patch:
        patch.setattr(Recorder, "crashes_at", steps)
        with pytest.raises(KeyboardInterrupt):
            fl.fit(Recorder(), batches, 3, tmp_path / "run")
    resumed, whole = (
        fl.fit(Recorder(), batches, 3, tmp_path / "run"),
        fl.fit(Recorder(), batches, 3),
    )
    assert resumed.seen == whole.seen
    assert resumed.total.tolist() == [120, 120]


@pytest.mark.parametrize("model", [SGDClassifier, SGDRegressor])
def test_a_scikit_learn_model_is_kept_and_trained_further(model, tmp_path):
    fl.fit(model(random_state=0), batches, 2, tmp_path / "run")
    resumed = fl.fit(model(random_state=0), batches, 4, tmp_path / "run")
    whole = fl.fit(model(random_state=0), batches, 4)
    assert np.array_equal(resumed.coef_, whole.coef_)
    assert np.array_equal(resumed.predict(X), whole.predict(X))


def test_a_file_of_format_1_still_resumes(tmp_path):
    shutil.copy(GOLDEN / "training_v1.json", tmp_path / "run")
    model = fl.fit(Recorder(), batches, 2, tmp_path / "run")
    assert [total for total, _ in model.seen] == [x for x, _ in fl.fit(Recorder(), batches, 2).seen]
    assert (model.total.tolist(), model.total.dtype) == ([80, 80], np.float32)


def test_a_model_is_kept_by_its_own_methods_if_it_has_them(tmp_path):
    class Counter:
        count = 0

        def __call__(self, x, y):
            self.count += 1

        def state_dict(self):
            return {"steps": self.count}

        def load_state_dict(self, state):
            self.count = state["steps"]

    fl.fit(Counter(), batches, 1, tmp_path / "run")
    assert fl.fit(Counter(), batches, 2, tmp_path / "run").count == 10


def test_a_step_function_gets_every_batch_but_cannot_be_kept(tmp_path, capsys):
    sizes = []
    fl.fit(lambda x, y: sizes.append(len(x)), batches(), epochs=2)
    assert sizes == [8] * 10
    assert "epoch 2/2" in capsys.readouterr().err
    with pytest.raises(fl.InvalidArgumentError, match="state_dict"):
        fl.fit(lambda x, y: None, batches, checkpoint=tmp_path / "run")


def test_a_model_with_state_that_cannot_be_kept_says_where(tmp_path):
    with pytest.raises(fl.CheckpointError, match=r"model\['_\w+'\] is a"):
        fl.fit(MLPClassifier([2]), batches, checkpoint=tmp_path / "run")


def test_a_file_for_other_data_or_another_model_is_refused(tmp_path):
    fl.fit(Recorder(), batches, 1, tmp_path / "run")
    model = Recorder()
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        fl.fit(model, batches().take(2), 2, tmp_path / "run")
    assert model.seen == []
    with pytest.raises(fl.CheckpointError, match="holds a Recorder"):
        fl.fit(SGDRegressor(), batches, 2, tmp_path / "run")


def test_features_that_a_model_cannot_take_get_a_hint():
    with pytest.raises((TypeError, ValueError)) as caught:
        fl.fit(SGDClassifier(), fl.numpy_input_fn({"a": X[:, 0]}, Y))
    assert "stack=True" in full_message(caught.value)
