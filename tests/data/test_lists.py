"""Lists stay lists from one function to the next, and become arrays when they are delivered."""

import copy
import http

import numpy as np
import pytest

import feedline as fl
from feedline.data.list_column import ListColumn
from tests.helpers import assert_resumes, exact, plain, stream
from tests.tracing import oracle

D = fl.Dataset
LISTS = [
    [1, 2],
    [1.5, 2],
    [True, False],
    ["a", "bc"],
    [b"a"],
    [np.float32(1), np.float32(2)],
    [1, np.int64(2), 2**70],
    [[1], [2, 3]],
    [(1, 2), (3, 4)],
    [None, 1],
    [{"role": "user", "ids": [1, 2]}],
    [np.ones(2), np.ones(3)],
    [],
]
STAGES = [
    lambda x: x,
    lambda x: x.shuffle(5, seed=0),
    lambda x: x.map(lambda row: row).cache().repeat(2).skip(40),
    lambda x: x.filter(lambda row: row["n"] >= 0).prefetch(),
    lambda x: x.enumerate().map(lambda _, row: row),
    lambda x: x.map(lambda row: row, num_parallel_calls=2),
]


def described(value):
    """The classes and values of a list and of all that it holds."""
    if isinstance(value, list | tuple):
        return f"{type(value).__name__}({', '.join(map(described, value))})"
    return repr(exact(value))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("items", LISTS, ids=repr)
def test_the_next_function_gets_the_same_list(items, stage):
    rows = stage(D.from_sequence([{"items": items, "n": n} for n in range(40)]))
    (seen,) = rows.map(lambda row: described(row["items"])).batch(40)
    assert set(seen) == {described(items)}


@pytest.mark.parametrize(
    "body",
    oracle.expressions(
        """[x, x]; [int(x), 1]; [x, 0.5, int(x), x > 1]; [np.float32(x), x]; [[int(x), 1], [2, 3]]
        [x * np.ones(2)] * 2; [int(x)] * int(x); str(x * 99).split("9"); [1, 2]; []
        [int(x) + 2**60, 0.5]; [x] if x else []; [x] if x else np.ones(2); [[x, 1], [2, 3]]"""
    ),
)
@pytest.mark.usefixtures("programs")
def test_so_it_does_from_a_traced_function(body):
    function = oracle.define("x", body)
    expected = [described(function(x)) for x in np.arange(4)]
    assert plain(D.range(4).map(function).map(described)) == expected


@pytest.mark.usefixtures("programs")
def test_adding_a_list_appends():
    ids = D.range(1, 4).map(lambda n: [7] * int(n))
    ended = ids.map(lambda ids: ids + [0], vectorize=True)  # noqa: RUF005
    assert plain(ended) == [[7, 0], [7, 7, 0], [7, 7, 7, 0]]
    assert ended.element_spec == fl.TensorSpec([None], np.int64)


@pytest.mark.parametrize("stage", STAGES)
def test_no_function_changes_the_lists_of_a_source_or_a_cache(stage):
    def answered(row):
        row["chat"][0]["text"] += "!"
        row["chat"].append({"text": "yes"})
        return row["chat"][0]["text"], len(row["chat"])

    rows = [{"chat": [{"text": "hi"}], "n": n} for n in range(40)]
    before, dataset = copy.deepcopy(rows), stage(D.from_sequence(rows)).map(answered).batch(40)
    assert plain(dataset) == plain(dataset) == [(["hi!"] * 40, [2] * 40)]
    assert rows == before


def test_nor_does_the_consumer():
    rows = [{"chat": [{"text": "hi"}], "x": np.zeros(2000)} for _ in range(4)]
    for batch in D.from_sequence(rows).map(lambda row: row).batch(2):
        batch["chat"][0][0]["text"], batch["x"][:] = "", 1
    for row in D.from_sequence(rows).filter(lambda row: len(row["chat"]) > 0):
        row["chat"].clear()
    assert all(row["chat"] == [{"text": "hi"}] and not row["x"].any() for row in rows)


def test_what_is_delivered():
    row = {"ids": [1, 2], "words": ["a"], "chat": [{"n": 1}], "holes": [None, 1]}
    expected = row | {"ids": np.array([1, 2]), "words": np.array(["a"], object)}
    dataset = D.from_sequence([row])
    assert stream(dataset) == [exact(dataset[0])] == [exact(expected)]
    (batch,) = dataset.repeat(2).batch(2)
    assert batch["ids"].tolist() == [[1, 2]] * 2
    assert (batch["chat"].shape, batch["chat"][1]) == ((2,), [{"n": 1}])


def test_none_among_strings_is_batched():
    assert plain(D.from_sequence(["a", None]).batch(2)) == [["a", None]]


@pytest.mark.parametrize("size", [1, 2, 64])
def test_the_dtype_of_an_empty_list_does_not_depend_on_its_block(size):
    lists = D.from_sequence([[1], []] * 32).map(lambda items: items).prefetch(size)
    assert {x.dtype.kind for x in lists if not len(x)} == {"f"}


def test_reduce_and_scan_get_lists_too():
    pairs = D.range(3).map(lambda x: [int(x)])
    assert pairs.reduce([], lambda seen, items: seen + items) == [0, 1, 2]

    def build():
        return D.range(40).scan([], lambda seen, x: ([*seen[-2:], {"x": float(x)}], len(seen)))

    assert plain(build())[:5] == [0, 1, 2, 3, 3]
    assert_resumes(build)


def test_a_declared_signature_makes_an_array():
    declared = D.from_generator(lambda: [[1, 2]], output_signature=fl.TensorSpec([2], np.int32))
    assert plain(declared.map(lambda x: x * 2)) == [[2, 4]]


@pytest.mark.parametrize(
    "odd", [7, -(2**31), 2**31, 2**70, True, 1.0, np.int32(1), None, "i", [1], http.HTTPStatus.OK]
)
@pytest.mark.parametrize("place", [0, 1, 699])
def test_long_lists_of_integers_keep_each_items_class(odd, place):
    lists = [list(range(105, 805)), [], [*range(place), odd, *range(699 - place)], [105]]
    packed = ListColumn.of(lists)
    assert (packed is not None) == (type(odd) is int and odd < 2**63)
    assert packed is None or list(packed.leaves()) == lists


def test_items_whose_sizes_add_up_to_those_of_integers_are_not_packed():
    tags = int.from_bytes(b"iiii")
    assert ListColumn.of([[tags, True, *[tags] * 600], [*[tags] * 600, 2.0]]) is None
