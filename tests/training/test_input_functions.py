import numpy as np
import pandas as pd
import pytest

import feedline as fl
from tests.helpers import exact, plain, stream

FLOWERS = """Length,Width,Petals,Species
5.1,3.5,4,virginica
4.9,3.0,5,setosa
6.3,2.5,6,versicolor
5.0,3.6,4,setosa
"""


@pytest.fixture
def flowers(write):
    return fl.CsvDataset(write(FLOWERS))


def test_features_are_a_dict_and_text_becomes_sorted_class_ids(flowers):
    function = fl.input_fn(flowers.batch(3), fl.exclude("Width"), "Species")
    features = {"Length": np.float32([5.1, 4.9, 6.3]), "Petals": np.float32([4, 5, 6])}
    assert stream(function())[0] == exact((features, np.array([2, 0, 1])))
    assert function.classes == ["setosa", "versicolor", "virginica"]
    assert "parses 3 of 4 columns" in function().explain()


@pytest.mark.parametrize("opaque", [False, True])
def test_stacked_features_are_batch_by_n_and_the_spec_knows_n(flowers, opaque):
    rows = flowers.map(dict, vectorize=False) if opaque else flowers
    dataset = fl.input_fn(rows, ["Petals", "Width"], "Length", stack=True, batch_size=3)()
    assert dataset.element_spec[0] == fl.TensorSpec([None, 2], np.float32)
    assert stream(dataset)[1] == exact((np.float32([[4, 3.6]]), np.float32([5])))


def test_a_test_set_that_lacks_a_class_gets_the_same_ids(flowers):
    train = fl.input_fn(flowers, response="Species", batch_size=4)
    test = fl.input_fn(flowers.take(1), response="Species", classes=train.classes, batch_size=4)
    assert plain(test().get_single_element()[1]) == [2]
    with pytest.raises(ValueError, match=r"classes \['setosa'\], but got 'virginica'"):
        list(fl.input_fn(flowers, response="Species", classes=["setosa"], batch_size=4)())


@pytest.mark.parametrize("stack", [False, True])
@pytest.mark.parametrize("response", ["Species", "Petals"])
def test_a_model_cannot_tell_the_sources_apart(write, stack, response):
    path = write(FLOWERS)
    frame, names = pd.read_csv(path), ["Length", "Width"]
    arrays = {name: frame[name].to_numpy() for name in names}
    labelled = fl.make_csv_dataset(path, 3, label_name=response, num_epochs=1, shuffle=False)
    first, *others = [
        fl.input_fn(fl.CsvDataset(path).batch(3), names, response, stack),
        fl.input_fn(labelled, names, stack=stack),
        fl.numpy_input_fn(frame[names], frame[response], 3, stack=stack),
        fl.numpy_input_fn(frame[[*names, response]], response, 3, stack=stack),
        fl.numpy_input_fn(arrays, frame[response].tolist(), 3, stack=stack),
    ]
    for other in others:
        assert other().element_spec == first().element_spec
        assert stream(other()) == stream(first())


def test_a_matrix_keeps_its_columns_and_each_epoch_is_shuffled():
    function = fl.numpy_input_fn(np.arange(40).reshape(20, 2), None, 20, None, True, stack=True)
    first, second = plain(function().take(2))
    assert first != second
    assert sorted(first) == sorted(second) == np.arange(40).reshape(20, 2).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": ["Size"]}, r"no column 'Size'. The columns are \['Length', 'Width'"),
        ({"features": fl.exclude("species")}, "no column 'species'"),
        ({"response": "Kind"}, "no column 'Kind'"),
        ({"features": ["Species"], "response": "Species"}, "can't be a feature too"),
        ({"stack": True}, "'Species' is TensorSpec"),
        ({"batch_size": None}, "Pass batch_size"),
    ],
)
def test_mistakes_are_named_at_once(flowers, arguments, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        fl.input_fn(flowers, **{"batch_size": 2, **arguments})


def test_an_infinite_dataset_has_to_give_its_classes(flowers):
    with pytest.raises(ValueError, match="infinite"):
        fl.input_fn(flowers.repeat(), response="Species", batch_size=2)


def test_the_response_of_a_pair_never_becomes_a_feature():
    pairs = fl.Dataset.from_tensor_slices(({"a": [1, 2], "b": [3, 4]}, [0, 1])).batch(2)
    function = fl.input_fn(pairs, response="a", stack=True)
    features, response = function().get_single_element()
    assert (function.features, features.tolist(), response.tolist()) == (["b"], [[3], [4]], [1, 2])
