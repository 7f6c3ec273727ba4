import collections

import pytest

import feedline as fl

Point = collections.namedtuple("Point", "x y")
SEEN = []


@pytest.mark.parametrize(
    ("element", "function", "received"),
    [
        ({"x": 1, "y": 2}, lambda y, x: SEEN.append((x, y)), (1, 2)),
        ({"x": 1, "y": 2}, lambda y, scale=10: SEEN.append(y * scale), 20),
        ({"x": 1, "y": 2}, lambda row: SEEN.append(row), {"x": 1, "y": 2}),
        ({"x": 1, "y": 2}, lambda x, **rest: SEEN.append(rest), {"y": 2}),
        ((1, 2), lambda a, b: SEEN.append(b), 2),
        ((1, 2), lambda a, b=0: SEEN.append(b), 2),
        ((1, 2), lambda pair: SEEN.append(pair), (1, 2)),
        ((1, 2), SEEN.append, (1, 2)),
        (Point(1, 2), lambda y: SEEN.append(y), 2),
        (Point(1, 2), lambda a, b: SEEN.append(a), 1),
        (7, lambda x: SEEN.append(x), 7),
    ],
)
def test_for_each_batch_passes_components_by_name_or_position(element, function, received):
    SEEN.clear()
    fl.for_each_batch(fl.Dataset.from_tensors(element), function)
    assert [received] == SEEN


def test_a_parameter_that_names_no_component_is_an_error_that_lists_them():
    with pytest.raises(ValueError, match=r"'z' names no component.*\['x', 'y'\]"):
        fl.for_each_batch(fl.Dataset.from_tensors({"x": 1, "y": 2}), lambda x, z: None)


def test_break_stops_either_loop_and_leaves_the_callers_iterator_to_go_on():
    iterator = iter(fl.Dataset.counter())
    fl.for_each_batch(iterator, lambda x: fl.BREAK if x == 2 else None)
    fl.until_out_of_range(lambda: fl.BREAK if iterator.get_next() == 4 else None)
    assert next(iterator) == 5


def test_until_out_of_range_lets_other_errors_pass():
    with pytest.raises(ZeroDivisionError):
        fl.until_out_of_range(lambda: 1 / 0)


def test_map_reduce_starts_from_the_first_element_and_needs_one():
    pairs = fl.Dataset.range(1, 5).enumerate()
    assert fl.map_reduce(pairs, lambda index, x: -x, max) == -1
    assert fl.map_reduce(iter(pairs), lambda index, x: index * x) == 20
    with pytest.raises(ValueError, match="at least one element"):
        fl.map_reduce(pairs.take(0), lambda index, x: x)


@pytest.mark.parametrize("element", [{"a": 1, "b": 2}, (1, 2)])
def test_a_single_parameter_with_a_default_gets_the_whole_element(element):
    seen = []
    fl.for_each_batch(fl.Dataset.from_tensors(element), lambda batch=None: seen.append(batch))
    assert seen == [element]


def test_a_function_like_print_gets_a_dict_whole():
    seen = []
    fl.for_each_batch(
        fl.Dataset.from_tensors({"a": 1}), lambda *values, end="": seen.append(values)
    )
    assert seen == [({"a": 1},)]
