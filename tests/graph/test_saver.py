import json
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from feedline import graph
from tests.graph import training
from tests.graph.programs import FEEDLINE, drained
from tests.helpers import GOLDEN

STORED = GOLDEN / "session_v1.npz"


@pytest.mark.parametrize("steps", [1, 6, 7])
def test_training_goes_on_exactly_in_a_new_process(tmp_path, steps):
    whole, first = training.train(tmp_path / "whole", 99), training.train(tmp_path / "cut", steps)
    rest = subprocess.check_output([sys.executable, training.__file__, tmp_path / "cut"])
    assert first + json.loads(rest) == whole
    assert sorted(x.name for x in (tmp_path / "whole").glob("model*")) == ["model-14", "model-15"]


class Switching:
    def __init__(self, seed=None):
        self.values = graph.placeholder(np.int64, [None])
        train = fl.Dataset.from_tensor_slices(self.values).shuffle(9, seed)
        iterator = fl.Iterator.from_structure(np.int64)
        self.train, self.test = map(iterator.make_initializer, (train, fl.Dataset.range(3)))
        self.number = iterator.get_next()
        self.variables = [graph.Variable(np.eye(2, dtype="f4")), graph.Variable(["a"], name="note")]

    def start(self, session):
        session.run([graph.global_variables_initializer(), self.train], {self.values: range(9)})
        session.run([self.test, self.number, self.variables[1].assign(["é"])])

    def rest(self, session):
        test = drained(FEEDLINE, session, self.number)
        session.run(self.train, {self.values: range(9)})
        variables = [x.tolist() for x in session.run(self.variables)]
        return test, drained(FEEDLINE, session, self.number), variables


def test_an_iterator_remembers_the_epochs_of_a_dataset_that_it_has_left(tmp_path):
    with graph.Session() as session:
        (model := Switching()).start(session)
        path, expected = graph.Saver().save(session, tmp_path / "model"), model.rest(session)
    with graph.Session() as session:
        model = Switching()
        graph.Saver().restore(session, path)
        assert model.rest(session) == expected


def test_the_first_format_opens():
    shuffled = fl.Dataset.range(9).shuffle(9, seed=3)
    expected = [1, 2], list(shuffled.iterator(epoch=1)), [[[1, 0], [0, 1]], ["é"]]
    with graph.Session() as session:
        model = Switching()
        graph.Saver().restore(session, STORED)
        assert model.rest(session) == expected


def test_a_dataset_of_placeholders_is_fed_before_it_is_restored(tmp_path):
    with graph.Session() as session:
        (model := Switching()).start(session)
        session.run([model.train, model.number], {model.values: range(9)})
        path, expected = graph.Saver().save(session, tmp_path / "model"), model.rest(session)
    with graph.Session() as session:
        model = Switching()
        with pytest.raises(fl.FailedPreconditionError, match="with the same feeds"):
            graph.Saver().restore(session, path)
        session.run(model.train, {model.values: range(9)})
        graph.Saver().restore(session, path)
        assert model.rest(session) == expected


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: graph.Variable(1, name="other"), "no variable other:0"),
        (lambda: graph.Variable([1, 2], name="kept"), "does not fit"),
        (lambda: None, "Build it before"),
        (lambda: fl.Dataset.range(4).make_one_shot_iterator(), "another pipeline"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(tmp_path, build, reason):
    with graph.Session() as session:
        first, _ = graph.Variable(1, name="first"), graph.Variable(1, name="kept")
        number = fl.Dataset.range(3).make_one_shot_iterator().get_next()
        session.run([graph.global_variables_initializer(), number])
        path = graph.Saver().save(session, tmp_path / "model")
    with graph.Session() as session:
        first, _ = graph.Variable(2, name="first"), build()
        session.run(first.initializer)
        with pytest.raises(fl.CheckpointError, match=reason):
            graph.Saver().restore(session, path)
        assert session.run(first) == 2


@pytest.mark.parametrize("cut", [0, 100, -30])
def test_a_damaged_file_is_refused(session, write, cut):
    with pytest.raises(fl.CheckpointError, match="damaged"):
        graph.Saver().restore(session, write(STORED.read_bytes()[:cut]))


def test_a_list_restores_only_what_it_names(tmp_path):
    with graph.Session() as session:
        weight, numbers = graph.Variable(1), fl.Dataset.range(3).make_one_shot_iterator()
        session.run([weight.initializer, number := numbers.get_next()])
        path = graph.Saver().save(session, tmp_path / "model")
        session.run([number, weight.assign(5)])
        graph.Saver([weight]).restore(session, path)
        assert session.run([weight, number]) == [1, 2]
        graph.Saver([numbers]).restore(session, path)
        assert session.run(number) == 1


def test_epochs_are_each_sessions_own_and_are_saved_for_reduce_too(tmp_path):
    graph.disable_eager_execution()
    order = fl.Dataset.range(9).shuffle(9, 0).reduce(0, lambda digits, x: digits * 10 + x)
    training, other, saver = graph.Session(), graph.Session(), graph.Saver()
    first, path = training.run(order), saver.save(training, tmp_path / "model")
    second = training.run(order)
    assert other.run(order) == first != second
    other.run(order)
    saver.restore(other, path)
    assert other.run(order) == second != training.run(order)


def test_a_shard_goes_on_to_its_next_epoch(tmp_path):
    def passes(session, iterator, number, count):
        for _ in range(count):
            session.run(iterator.initializer)
            yield drained(FEEDLINE, session, number)

    def model():
        shard = fl.Dataset.range(40).shuffle(seed=0).shard(2, 1)
        iterator = shard.make_initializable_iterator()
        return iterator, iterator.get_next()

    with graph.Graph().as_default(), graph.Session() as session:
        earlier = list(passes(session, *(steps := model()), 2))
        path = graph.Saver().save(session, tmp_path / "model")
        later = list(passes(session, *steps, 2))
    with graph.Graph().as_default(), graph.Session() as session:
        steps = model()
        graph.Saver().restore(session, path)
        assert list(passes(session, *steps, 2)) == later != earlier
