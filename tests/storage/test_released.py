"""A file cache, a snapshot and iterator states that feedline 0.1.0 wrote."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import GOLDEN, plain

STORED = GOLDEN / "stores_v1"


def squares(calls, power=2, length=100):
    """The golden pipeline. Its shuffle has no seed, so only the stored seeds give its order."""

    def describe(n):
        calls.append(n)
        return {"n": n, "square": n**power, "name": f"row {n}"}

    return Dataset.range(length).shuffle(100).map(describe)


def rows(order, power=2):
    return [{"n": n, "square": n**power, "name": f"row {n}"} for n in order]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def golden(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    return json.loads((tmp_path / "states.json").read_text())


def test_its_cache_is_read_by_the_pipeline_that_wrote_it(golden, tmp_path):
    before, calls = contents(tmp_path), []
    assert plain(squares(calls).cache(tmp_path / "cache")) == rows(golden["cache"]["order"])
    assert len(calls) < 50
    calls.clear()
    assert plain(squares(calls).cache(tmp_path / "cache")) == rows(golden["cache"]["order"])
    assert not calls
    assert before.items() <= contents(tmp_path).items()


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("change", [{"power": 3}, {"length": 101}])
def test_its_cache_is_not_overwritten_by_another_pipeline(change, golden, tmp_path):
    before = contents(tmp_path)
    list(squares([], **change).cache(tmp_path / "cache"))
    assert before.items() <= contents(tmp_path).items()
    assert plain(squares([]).cache(tmp_path / "cache")) == rows(golden["cache"]["order"])


def test_its_cache_and_its_snapshot_open_with_load(golden, tmp_path):
    (snapshot,) = (tmp_path / "snapshot").iterdir()
    assert plain(Dataset.load(snapshot)) == rows(golden["snapshot"]["order"])
    assert plain(Dataset.load(tmp_path / "cache")) == rows(golden["cache"]["order"])


@pytest.mark.parametrize("stored", ["still there", "removed"])
@pytest.mark.parametrize("moment", ["filling", "reading"])
@pytest.mark.parametrize("method", ["cache", "snapshot"])
def test_its_states_resume(method, moment, stored, golden, tmp_path):
    if stored == "removed":
        shutil.rmtree(tmp_path / method)
    iterator = iter(getattr(squares([]), method)(tmp_path / method))
    iterator.load_state_dict(golden[method][moment])
    assert plain(iterator) == rows(golden[method]["order"][40:])


@pytest.mark.parametrize("change", [{"power": 3}, {"length": 101}])
def test_another_pipeline_gets_its_own_rows_and_a_notice(change, golden, tmp_path):
    with pytest.warns(fl.DataWarning, match="another pipeline"):
        found = plain(squares([], **change).cache(tmp_path / "cache"))
    expected = rows(range(change.get("length", 100)), change.get("power", 2))
    assert sorted(found, key=lambda row: row["n"]) == expected


def test_only_the_first_pipeline_that_matches_takes_its_cache_over(golden, tmp_path):
    list(squares([]).cache(tmp_path / "cache"))
    calls = []
    with pytest.warns(fl.DataWarning, match="another pipeline"):
        list(squares(calls).cache(tmp_path / "cache", key="v2"))
    assert len(calls) == 100


def test_its_cache_is_read_from_a_folder_that_is_read_only(golden, tmp_path):
    before, refuse = contents(tmp_path), mock.Mock(side_effect=PermissionError)
    with mock.patch.multiple(Path, touch=refuse, mkdir=refuse):
        assert plain(squares([]).cache(tmp_path / "cache")) == rows(golden["cache"]["order"])
    assert contents(tmp_path) == before


def test_its_snapshot_is_made_again_once_and_stays(golden, tmp_path):
    before, calls = contents(tmp_path), []
    passes = [plain(squares(calls).snapshot(tmp_path / "snapshot")) for _ in range(2)]
    assert (passes[0], len(calls)) == (passes[1], 100)
    assert before.items() <= contents(tmp_path).items()
