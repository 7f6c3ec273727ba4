import pytest

import feedline as fl
from tests.helpers import plain

ROWS = fl.Dataset.from_tensor_slices({"x": [1], "pair": ([2], [3])})


@pytest.mark.parametrize(
    ("dataset", "element"),
    [
        (ROWS.map_one_component("x", lambda x: -x), {"x": -1, "pair": (2, 3)}),
        (ROWS.map_one_component(1, lambda a, b: a + b), {"x": 1, "pair": 5}),
        (ROWS.map(lambda row: row["pair"]).map_all_components(lambda x: x * 2), (4, 6)),
        (ROWS.map(lambda row: (row["x"],)).map_one_component(-1, lambda x: -x), (-1,)),
        (fl.Dataset.range(1).map_all_components(lambda x: x + 1), 1),
    ],
)
def test_components_are_mapped_and_still_vectorised(dataset, element):
    assert plain(dataset.get_single_element()) == element
    assert plain(dataset.with_options(fl.Options(debug=True))) == [element]
    assert dataset.explain().endswith("vectorised")


def test_an_unknown_component_is_an_error_that_lists_them():
    with pytest.raises(ValueError, match=r"no component 'y'.*\['x', 'pair'\]"):
        list(ROWS.map_one_component("y", abs))
