import datetime
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain

D = fl.Dataset


def second(dataset, key, seed=0):
    return dataset.split([0.7, 0.3], seed, key=key)[1]


def part_of(key):
    """Which of 64 parts a key is in, by a call for one element."""
    parts = D.from_generator(lambda: [0]).split([1 / 64] * 64, key=lambda _: key)
    return [len(list(part)) for part in parts].index(1)


def test_parts_are_disjoint_and_complete_after_any_stage():
    rows = D.range(3000).shuffle(500).repeat(2).filter(lambda x: np.random.rand() < 2)
    parts = [set(plain(part)) for part in rows.split([0.7, 0, 0.2, 0.1], key=lambda x: x)]
    assert sorted(x for part in parts for x in part) == list(range(3000))
    assert list(map(len, parts)) == pytest.approx([2100, 0, 600, 300], abs=70)


def test_members_stay_when_data_is_added_and_change_with_the_seed():
    few, many = (plain(second(D.range(n), lambda x: x)) for n in (100, 1000))
    assert few == many[: len(few)] != plain(second(D.range(100), lambda x: x, seed=1))


def test_equal_keys_stay_together():
    visits = D.range(600).map(lambda x: {"patient": f"p{x % 60}", "day": x})
    days = [row["day"] for row in plain(second(visits, lambda row: row["patient"]))]
    assert days == [day for day in range(600) if day % 60 in days]


KEYS = {
    "integers": np.arange(-40, 40),
    "large integers": np.arange(80, dtype=np.uint64) + 2**63,
    "floats": np.append(np.arange(77, dtype=np.float32) / 4, [np.nan, np.inf, -0.0]),
    "text": [f"näme {x}" for x in range(80)],
    "bytes": [b"%d" % x for x in range(80)],
    "dates": np.arange(80).astype("M8[D]"),
    "vectors": np.arange(240).reshape(80, 3),
    "ragged rows": fl.Ragged(np.arange(120), np.cumsum([0, *np.arange(80) % 4])),
    "nests": {"user": np.arange(80) % 9, "page": [f"{x}" for x in range(80)]},
}
MEMBERS = {
    "integers": [2, 9, 12, 13, 18, 24, 25, 29],
    "large integers": [0, 1, 2, 7, 8, 11, 14, 17],
    "floats": [1, 3, 5, 6, 11, 13, 14, 15],
    "text": [2, 4, 12, 20, 22, 25, 26, 30],
    "bytes": [0, 5, 6, 10, 14, 17, 22, 28],
    "dates": [1, 2, 4, 6, 8, 9, 10, 11],
    "vectors": [5, 8, 9, 13, 15, 17, 21, 22],
    "ragged rows": [5, 10, 11, 13, 19, 27, 31, 34],
    "nests": [0, 7, 13, 20, 24, 26, 33, 34],
}


@pytest.mark.parametrize("kind", KEYS)
def test_members_are_pinned_and_the_same_in_blocks_and_one_by_one(kind):
    part = second(D.from_tensor_slices(KEYS[kind]).enumerate(), lambda _, key: key)
    assert "vectorised" in part.explain()
    for options in (fl.Options(), fl.Options(debug=True)):
        members = [index for index, _ in part.with_options(options)]
        assert plain(members[:8]) == MEMBERS[kind]


@pytest.mark.parametrize(
    "keys",
    [
        (3, np.int8(3), np.uint64(3), 3.0, np.float32(3), np.array(3)),
        (-1, np.int32(-1), -1.0),
        ("né", "né".encode(), np.str_("né"), pathlib.PurePosixPath("né")),
        (np.datetime64("2020-01-02"), datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2)),
        ({"a": 1, "b": "x"}, {"b": "x", "a": 1}, (1, "x")),
        ([1, 2], np.float32([1, 2])),
    ],
)
def test_keys_that_are_equal_have_one_part_whatever_their_types(keys):
    assert len(set(map(part_of, keys))) == 1


def test_another_process_has_the_same_parts():
    code = "D.from_tensor_slices(list('abcdefghij')).split([0.5, 0.5], key=str.upper)[0]"
    script = f"from feedline import Dataset as D; print(list({code}))"
    found = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert found.strip() == str(list(eval(code)))


@pytest.mark.parametrize(
    "key",
    [hash, lambda x: hash(x) % 9, lambda x: np.random.rand(), lambda x: fl.random.uniform([])],
)
def test_a_key_that_varies_is_refused(key):
    with pytest.raises(fl.LeakError, match="something that the element holds"):
        second(D.from_tensor_slices(["a", "b"]), key)


def test_an_object_is_no_key():
    with pytest.raises(TypeError, match="numbers, text or dates"):
        list(second(D.range(3), lambda x: object()))


def test_columns_that_nothing_reads_stay_unparsed(write):
    path = write("id,age,note\n" + "".join(f"{x},{x},oops\n" for x in range(30)))
    rows = fl.experimental.CsvDataset(path, [0, 0, 0], header=True)
    ages = second(rows, lambda id, age, note: id).map(lambda id, age, note: age)
    assert plain(ages) == plain(second(D.range(30), lambda x: x))


def test_a_part_resumes_and_knows_its_own_states():
    assert_resumes(lambda: second(D.range(30).shuffle(9, 0), lambda x: x % 11))
    train, validation = D.range(30).split([0.7, 0.3], key=abs)
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        iter(validation).load_state_dict(iter(train).state_dict())
