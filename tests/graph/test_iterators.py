import numpy as np
import pytest

import feedline as fl
from feedline import graph
from feedline.data.spec import common_spec
from tests.graph.programs import FEEDLINE, drained, listed
from tests.helpers import exact

ROWS = {"x": np.arange(6.0), "word": list("abcdef")}


def everything(session, dataset, feeds):
    iterator = dataset.make_initializable_iterator()
    session.run(iterator.initializer, feeds)
    return drained(FEEDLINE, session, iterator.get_next())


@pytest.mark.parametrize(
    "code",
    [
        "Dataset.range(n, n * 3).batch(n, drop_remainder=True)",
        "Dataset.from_tensor_slices({'x': x, 'y': np.arange(4)}).shuffle(n, 1).repeat(n)",
        "Dataset.from_tensor_slices(x).shuffle(seed=n).shard(n, n - 1)",
        "Dataset.from_tensor_slices(x).split([0.5, 0.5])[1].enumerate(n)",
        "Dataset.from_tensor_slices([x, x]).unbatch().take(n * 2).cache()",
        "Dataset.from_tensors(x).concatenate(Dataset.from_tensors(x + 1))",
        "Dataset.range(7).map(lambda i: i * n).filter(lambda i, limit=n: i > limit)",
        "Dataset.range(7).map(lambda i: str(i) * int(n)).apply(fl.experimental.unique())",
        "Dataset.range(7).window(n).flat_map(lambda window: window.batch(n))",
        "Dataset.from_generator(range, args=[n]).scan(n, lambda a, b: (a + b, a))",
        "Dataset.list_files(name, shuffle=False).interleave(fl.TextLineDataset)",
        "fl.CsvDataset([name], [0, ''], header=True).batch(n)",
    ],
)
def test_a_dataset_of_placeholders_is_that_of_their_values(write, code):
    values = {"n": np.int64(3), "x": np.eye(4, 2), "name": str(write("a,b\n1,x\n2,y\n"))}
    names = {"fl": fl, "np": np, "Dataset": fl.Dataset}
    eager = eval(code, names | values)
    expected, spec = list(eager), eager.element_spec
    with graph.Session() as session:
        kinds = {"n": (np.int64,), "x": (float, [None, 2]), "name": (str, [])}
        tensors = {name: graph.placeholder(*kind, name=name) for name, kind in kinds.items()}
        dataset = eval(code, names | tensors)
        found = everything(session, dataset, {tensors[name]: x for name, x in values.items()})
        assert list(map(exact, found)) == list(map(exact, expected))
        assert common_spec(dataset.element_spec, spec) == dataset.element_spec


def test_each_start_is_the_next_epoch_as_in_eager_mode():
    def build(values):
        fl.set_seed(5)
        return fl.Dataset.from_tensor_slices(values).shuffle(9).batch(9).map(lambda x: x + 0)

    eager = build(np.arange(9))
    expected = [listed(list(eager)) for _ in range(3)]
    with graph.Session() as session:
        dataset = build(values := graph.placeholder(np.int64, [None]))
        assert [listed(everything(session, dataset, {values: range(9)})) for _ in "abc"] == expected


def test_a_dataset_of_placeholders_needs_an_initializer(session):
    with pytest.raises(fl.FailedPreconditionError, match="make_initializable_iterator"):
        fl.Dataset.range(graph.placeholder(np.int64)).make_one_shot_iterator()


def test_a_spec_that_rests_on_the_files_has_to_be_declared(session, write):
    table = fl.CsvDataset(name := graph.placeholder(str, []))
    with pytest.raises(ValueError, match="from_structure"):
        table.make_initializable_iterator().get_next()
    iterator = fl.Iterator.from_structure({"a": np.int64})
    start = iterator.make_initializer(table)
    session.run(start, {name: str(write("a\n7\n"))})
    assert session.run(iterator.get_next()) == {"a": 7}
    with pytest.raises(ValueError, match="fits the iterator's"):
        session.run(start, {name: str(write("b\n7\n", "other.csv"))})


def test_a_tensor_that_a_function_reaches_through_another_is_an_error(session):
    settings = {"scale": graph.constant(2)}
    scaled = fl.Dataset.range(3).map(
        lambda x: x * settings["scale"], output_signature=fl.TensorSpec([], np.int64)
    )
    with pytest.raises(fl.FailedPreconditionError, match="name them in the function"):
        session.run(scaled.prefetch(1).make_one_shot_iterator().get_next())


def test_a_dataset_of_another_structure_or_graph_is_refused():
    outside = fl.Dataset.range(3)
    with graph.Graph().as_default():
        foreign = fl.Dataset.range(3)
    with graph.Session():
        iterator = fl.Iterator.from_structure(np.int64, [])
        iterator.make_initializer(outside)()
        assert iterator.get_next().eval() == 0
        with pytest.raises(ValueError, match="another graph"):
            iterator.make_initializer(foreign)
        with pytest.raises(ValueError, match=r"shape=\(\).*shape=\(None,\)"):
            iterator.make_initializer(outside.batch(2))


def test_an_iterator_from_outside_fits_every_graph_and_stays_where_it_is():
    started = iter(fl.Dataset.range(9).shuffle(9))
    waiting = fl.Dataset.range(3).make_initializable_iterator()
    start, seen = waiting.initializer, []
    next(started)
    for _ in range(2):
        with graph.Session() as session:
            assert (session.run(start), session.run(waiting.get_next())) == (None, 0)
            seen.append(session.run([started.get_next(), started.get_next()]))
            assert started.state_dict()["position"] == 3
    assert seen == [[next(started), next(started)]] * 2


@pytest.mark.parametrize("is_outside", [False, True])
def test_views_give_the_same_values_as_in_eager_mode(is_outside):
    def view():
        iterator = fl.Dataset.from_tensor_slices(ROWS).make_one_shot_iterator()
        iterator = iterator.map_one_component("word", str.upper)
        pairs = iterator.map(lambda row: (row["x"], f"{row['word']!r:>5}"))
        return pairs.map_all_components(lambda x: x * 2)

    expected, outside = list(view()), view()
    with graph.Session() as session:
        found = drained(FEEDLINE, session, (outside if is_outside else view()).get_next())
    assert list(map(exact, found)) == list(map(exact, expected))


def test_an_iterator_saves_its_position_in_the_open_session(session):
    iterator = fl.Dataset.range(9).shuffle(9).make_one_shot_iterator()
    number = iterator.get_next()
    state = (session.run(number), iterator.save())[1]
    rest = drained(FEEDLINE, session, number)
    iterator.restore(state)
    assert drained(FEEDLINE, session, number) == rest


def test_input_nodes_name_the_tensors_that_the_model_uses(session):
    pairs = fl.Dataset.from_tensor_slices((ROWS, np.arange(6))).batch(2)
    features, _ = pairs.make_one_shot_iterator().get_next()
    names, model = graph.get_input_nodes(pairs), features["x"] * 10
    assert names == {"x": "IteratorGetNext:0", "word": "IteratorGetNext:1"}
    assert session.graph.get_tensor_by_name(names["x"]) is features["x"]
    assert session.run(model, {names["x"]: [7]}).tolist() == [70]
    assert session.run(model).tolist() == [0, 10]
    assert list(graph.get_input_nodes(fl.Dataset.from_tensor_slices(ROWS))) == list(ROWS)
    with pytest.raises(TypeError, match="dict"):
        graph.get_input_nodes(fl.Dataset.range(3).enumerate())


def test_get_next_in_every_step_warns_once_and_runs_only_itself(session):
    iterator = fl.Dataset.counter().make_one_shot_iterator()
    with pytest.warns(UserWarning, match="Call it once") as warnings:
        assert [session.run(iterator.get_next()) for _ in range(600)] == list(range(600))
    assert len(warnings) == 1


@pytest.mark.parametrize("way", ["afterwards", "view", "structure"])
def test_input_nodes_are_the_models_however_it_reads_the_dataset(session, way):
    rows = fl.Dataset.from_tensor_slices(ROWS)
    early = way == "afterwards" and graph.get_input_nodes(rows)
    if way == "structure":
        (iterator := fl.Iterator.from_structure(rows.output_types)).make_initializer(rows)
    else:
        iterator = rows.make_one_shot_iterator()
    model = (iterator.map(dict) if way == "view" else iterator).get_next()["x"] + 1
    assert session.run(model, {(early or graph.get_input_nodes(rows))["x"]: 5}) == 6


def test_made_up_values_lead_to_no_false_shape(session):
    anything, flag = graph.placeholder(np.float32), graph.placeholder(bool, [])
    doubled = fl.Dataset.from_tensor_slices(anything).map(lambda x: x * 2).batch(2)
    assert doubled.output_shapes is None
    assert fl.Dataset.range(5).batch(2, drop_remainder=flag).output_shapes == (None,)
    assert np.squeeze(graph.placeholder(float, [None, None])).shape is None


def test_an_initializer_runs_before_a_get_next_that_is_fetched_with_it(session):
    iterator = fl.Dataset.range(count := graph.placeholder(np.int64)).make_initializable_iterator()
    number = iterator.get_next()
    assert [session.run([number, iterator.initializer], {count: 5})[0] for _ in "ab"] == [0, 0]


def test_a_one_shot_iterator_takes_constants(session):
    numbers = fl.Dataset.from_tensor_slices(graph.constant([1, 2]) * 2).make_one_shot_iterator()
    assert drained(FEEDLINE, session, numbers.get_next()) == [2, 4]
