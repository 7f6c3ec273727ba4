"""Lists, and what they hold, come back from a store as they went in."""

import collections
import dataclasses
import datetime
import decimal
import json
import shutil
import zoneinfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline import Dataset
from feedline.data.json_values import checksum_of
from feedline.storage import writer
from tests.helpers import GOLDEN, assert_resumes, exact, plain, stream

Box = collections.namedtuple("Box", "x y")


@dataclasses.dataclass
class Turn:
    role: str
    scores: list


NIGHT = datetime.datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"))
CHAT = [{"role": "user", "content": "é\n\ud800"}, {"content": None, "calls": [{"n": 2**70}]}]
LISTS = {
    "tokens": [[], [1, 2], [3], [], [50256] * 40],
    "long integers": [[1], [2**40, -(2**63)], [2**64]],
    "floats": [[0.5, float("nan")], [-0.0], [float("inf")]],
    "classes": [[True], [1], [1.0], [1, 2.5, True], [np.int8(1)], [np.float32(1), 1.0], [1j]],
    "text": [["a", ""], [], [b"\xff\n"], ["a", None], ["a", b"a"], [None]],
    "nested": [[[1, 2], [3, 4]], [], [[5, 6]], [[1, 2, 3]], [[], []], [[1], [2, 3]], [[["a"]]]],
    "arrays": [[np.eye(2)], [np.ones((3, 1)), np.ones((3, 1))], [np.ones(1), np.int8([1, 2])]],
    "chat": [{"id": 1, "messages": CHAT}, {"id": 2, "messages": []}, {"id": 3, "messages": None}],
    "containers": [
        [(1, [2]), (), Box(1, None), Turn("user", [np.float16(1)])],
        [{1: "a", (2, 3): {}}, {"$": ["tuple", []]}, collections.OrderedDict(b=1, a=2), '{"$":'],
        [fl.Ragged([1, 2], [0, 0, 2]), np.array(["a", None]), np.datetime64("2024-01-01"), None],
    ],
    "dates": [
        [
            NIGHT,
            NIGHT.date(),
            datetime.time(2, 30),
            datetime.timedelta(-1, 2),
            decimal.Decimal("1.10"),
        ]
    ],
}


def strictly(value):
    if isinstance(value, list):
        return ["list", *map(strictly, value)]
    if isinstance(value, dict):
        return [type(value).__name__, *((key, strictly(item)) for key, item in value.items())]
    if isinstance(value, tuple):
        return [type(value).__name__, *map(strictly, value)]
    return exact(value) if isinstance(value, np.ndarray | fl.Ragged) else repr(value)


def seen(dataset):
    """Each element as the next function gets it."""
    found = []
    collections.deque(dataset.map(lambda *x: found.append(strictly(x))))
    return found


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
@pytest.mark.parametrize("name", LISTS)
def test_the_next_function_and_the_consumer_get_the_same(name, batch_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", batch_bytes)
    dataset = Dataset.from_sequence(LISTS[name])
    dataset.save(tmp_path / "saved")
    loaded, expected = Dataset.load(tmp_path / "saved"), seen(dataset)
    assert seen(loaded) == expected
    assert list(map(strictly, loaded)) == list(map(strictly, dataset))
    assert loaded.element_spec == dataset.element_spec
    order = plain(Dataset.range(len(loaded)).global_shuffle(1))
    assert seen(loaded.global_shuffle(1)) == [expected[index] for index in order]
    for stored in (dataset.cache(), dataset.snapshot(tmp_path / "snapshot", "ZSTD", key="v1")):
        assert [seen(stored), seen(stored)] == [expected, expected]


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=2)
VALUES = st.recursive(
    SCALARS | st.binary(max_size=2),
    lambda x: st.lists(x, max_size=3) | st.tuples(x) | st.dictionaries(st.sampled_from("a$"), x),
    max_leaves=6,
)


@given(st.lists(st.lists(VALUES, max_size=3), max_size=5))
def test_any_lists_come_back(tmp_path_factory, lists):
    Dataset.from_sequence(lists).save(folder := tmp_path_factory.getbasetemp() / "lists")
    assert seen(Dataset.load(folder)) == [strictly((x,)) for x in lists]


TRACED = {
    "uniform": lambda n: [int(n), 1],
    "by position": lambda n: [int(n), 0.5, n > 1],
    "of NumPy": lambda n: [n, n],
    "nested": lambda n: [[int(n)], [2]],
    "ragged": lambda n: np.arange(n).tolist(),
}


@pytest.mark.parametrize("name", TRACED)
def test_a_traced_function_s_lists_keep_their_spec(name, tmp_path):
    dataset = Dataset.range(300).map(TRACED[name])
    dataset.save(tmp_path)
    loaded = Dataset.load(tmp_path)
    assert (seen(loaded), stream(loaded)) == (seen(dataset), stream(dataset))
    assert loaded.element_spec == dataset.element_spec
    assert stream(loaded.padded_batch(7)) == stream(dataset.padded_batch(7))


def test_tokens_take_four_bytes_each_and_the_next_function_traces(tmp_path):
    rows = [{"ids": list(range(n, 2 * n))} for n in range(1, 400)]
    Dataset.from_sequence(rows).save(tmp_path)
    size = sum(path.stat().st_size for path in tmp_path.glob("*/*"))
    assert size < 4.2 * sum(len(row["ids"]) for row in rows)
    ended = Dataset.load(tmp_path).map(lambda row: row["ids"] + [0], vectorize=True)
    assert plain(ended) == [[*row["ids"], 0] for row in rows]
    assert Dataset.load(tmp_path)[5]["ids"].dtype == np.int64


def test_batches_of_objects_are_stored_before_the_consumer_can_change_them(tmp_path):
    rows = [{"messages": CHAT, "name": name} for name in ("a", None) * 3]
    batches = Dataset.from_sequence(rows).batch(2)
    for _ in range(2):
        for batch in batches.cache(tmp_path):
            assert plain(batch) == {"messages": [CHAT, CHAT], "name": ["a", None]}
            batch["messages"][0][0]["role"] = "changed"
    assert_resumes(lambda: batches.cache(tmp_path).unbatch().map(repr))


def test_optional_text_of_a_known_spec_has_one_layout(tmp_path):
    columns = {f"c{bit}": ["a" if n >> bit & 1 else None for n in range(256)] for bit in range(8)}
    (dataset := Dataset.from_tensor_slices(columns)).save(tmp_path)
    assert stream(Dataset.load(tmp_path)) == stream(dataset)
    assert len(list(tmp_path.glob("*/*"))) == 1


def test_an_object_in_a_list_is_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match=r"element\['a'\] holds other objects: a set"):
        Dataset.from_sequence([{"a": [{"b": {1}}]}]).save(tmp_path)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("torch", "tensor"),
        pytest.param("jax.numpy", "array", marks=pytest.mark.heavy),
        pytest.param("tensorflow", "constant", marks=pytest.mark.heavy),
    ],
)
def test_tensors_are_arrays_in_the_filling_pass_too(module, name, tmp_path):
    make = getattr(pytest.importorskip(module), name)

    def rows(convert):
        x = np.float32([1, 2])
        return Dataset.from_sequence([(convert(x), convert(np.int32(1)), [{"a": convert(x)}])] * 2)

    expected, cached = seen(rows(lambda x: x)), rows(make).cache(tmp_path / "cache", key="v1")
    rows(make).save(tmp_path / "saved")
    assert seen(cached) == seen(cached) == seen(Dataset.load(tmp_path / "saved")) == expected


def test_a_tensor_that_numpy_cannot_hold_is_refused(tmp_path):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="a dtype that NumPy has"):
        Dataset.from_sequence([torch.ones(2, dtype=torch.bfloat16)]).save(tmp_path)


@pytest.mark.parametrize("name", LISTS)
def test_a_dataset_of_version_2_is_read(name):
    loaded = Dataset.load(GOLDEN / "datasets_v2" / name.replace(" ", "_"))
    assert seen(loaded) == seen(Dataset.from_sequence(LISTS[name]))


def test_a_keyed_cache_of_version_1_is_filled_again_once(tmp_path):
    calls = []
    dataset = Dataset.range(3).map(lambda n: calls.append(n) or [int(n)]).cache(tmp_path)
    list(dataset)
    (path,) = tmp_path.glob("*/feedline.json")
    manifest = json.loads(path.read_text()) | {"version": 1}
    path.write_text(json.dumps(manifest | {"checksum": checksum_of(manifest)}))
    assert plain(dataset) == plain(dataset) == [[0], [1], [2]]
    assert len(calls) == 6


def released(calls, make):
    """A pipeline of which feedline 0.1.0 wrote a cache, for each `make` in `RELEASED`."""

    def row(n):
        calls.append(n)
        return make(int(n))

    return Dataset.range(100).map(row)


RELEASED = {
    "lists": lambda n: [n, 1],
    "late_lists": lambda n: np.array([n, 1]) if n < 90 else [n, 1],
    "images": lambda n: np.full((2, 2), n, np.uint8),
}


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("name", RELEASED)
def test_a_released_cache_is_taken_over_only_if_it_had_no_lists(name, tmp_path):
    shutil.copytree(GOLDEN / "caches_v1" / name, tmp_path, dirs_exist_ok=True)
    calls, make = [], RELEASED[name]
    assert stream(Dataset.load(tmp_path)) == stream(released([], make))
    cached = released(calls, make).cache(tmp_path)
    assert seen(cached) == seen(cached) == seen(released([], make))
    assert len(calls) < 100 if name == "images" else len(calls) == 100
