"""Files that change under a pass, or under a saved state."""

import gzip
import itertools
import os
import shutil

import fsspec
import pytest

import feedline as fl
from tests.formats.samples import COUNT, FORMATS, INDEXED, NEW, OLD
from tests.helpers import outcomes, saved


def overwrite(path, data):
    with path.open("r+b") as file:
        file.write(data)


def overwrite_and_set_the_time_back(path, data):
    status = path.stat()
    overwrite(path, data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def rename_over(path, data):
    path.with_name("next").write_bytes(data)
    path.with_name("next").replace(path)


CHANGES = {
    "cut": lambda path, form: os.truncate(path, len(form.encode(OLD[: COUNT // 2]))),
    "emptied": lambda path, form: os.truncate(path, 0),
    "longer": lambda path, form: path.write_bytes(form.encode(range(2000, 2700))),
    "rewritten": lambda path, form: overwrite(path, form.encode(NEW)),
    "backdated": lambda path, form: overwrite_and_set_the_time_back(path, form.encode(NEW)),
    "renamed over": lambda path, form: rename_over(path, form.encode(NEW)),
}
NAMES = {
    "list": lambda paths: paths,
    "list_files": lambda paths: fl.Dataset.list_files(paths, shuffle=False),
    "slices": fl.Dataset.from_tensor_slices,
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr("feedline.files.offsets.cache_folder", lambda name: tmp_path / name)


@pytest.fixture(params=FORMATS)
def form(request):
    return FORMATS[request.param]


def numbers(form, elements):
    return [x if isinstance(x, Exception) else form.number(x) for x in outcomes(elements)]


def started(dataset, count=10):
    iterator = iter(dataset)
    assert len(list(itertools.islice(iterator, count))) == count
    return iterator


def restored(dataset, state):
    iterator = iter(dataset)
    iterator.load_state_dict(state)
    return iterator


def assert_lost(rest, expected):
    *found, error = rest
    assert found == list(expected[: len(found)])
    assert isinstance(error, fl.DataLossError)
    assert "has changed since it was opened" in str(error)


@pytest.mark.parametrize("change", CHANGES)
def test_a_file_that_changes_gives_old_records_and_then_an_error(form, change, write):
    iterator = started(form.read(path := write(form.encode(OLD))))
    CHANGES[change](path, form)
    if change == "renamed over":
        assert numbers(form, iterator) == list(OLD[10:])
    else:
        assert_lost(numbers(form, iterator), OLD[10:])


@pytest.mark.parametrize(
    "change", [os.remove, lambda x: x.chmod(0o400), lambda x: x.rename(f"{x}~")]
)
def test_an_open_file_may_be_removed_protected_or_moved(form, change, write):
    iterator = started(form.read(path := write(form.encode(OLD))))
    change(path)
    assert numbers(form, iterator) == list(OLD[10:])


def test_a_remote_file_that_is_replaced_gives_old_records_and_then_an_error(form):
    files = fsspec.filesystem("memory")
    files.pipe("/replaced", form.encode(OLD))
    iterator = started(form.read("memory://replaced"))
    files.pipe("/replaced", form.encode(NEW))
    assert_lost(numbers(form, iterator), OLD[10:])
    files.rm("/replaced")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", INDEXED)
def test_random_access_never_mixes_two_versions(name, change, write):
    form = FORMATS[name]
    shuffled = form.read(path := write(form.encode(OLD))).global_shuffle(seed=0)
    iterator = started(shuffled.with_options(fl.Options(block_bytes=1 << 16)), 1)
    CHANGES[change](path, form)
    rest = numbers(form, iterator)
    errors = [x for x in rest if isinstance(x, fl.DataLossError)]
    assert errors or name == "parquet"  # Whose row groups are in memory by now.
    assert len(errors) + len(set(OLD).intersection(rest)) == len(rest) == COUNT - 1


@pytest.mark.parametrize("name", INDEXED)
def test_the_next_pass_indexes_a_rewritten_file_again(name, write):
    form = FORMATS[name]
    dataset = form.read(path := write(form.encode(OLD)))
    shuffled = dataset.global_shuffle(seed=0)
    assert (form.number(dataset[7]), sorted(numbers(form, shuffled))) == (OLD[7], list(OLD))
    CHANGES["backdated"](path, form)
    assert (form.number(dataset[7]), sorted(numbers(form, shuffled))) == (NEW[7], list(NEW))
    path.write_bytes(form.encode(NEW[:9]))
    assert (dataset.count(), form.number(dataset[-1])) == (9, NEW[8])
    with pytest.raises(fl.DataLossError, match="had 600 records"):
        list(shuffled)


def test_the_next_pass_infers_the_types_of_a_rewritten_file_again(write):
    dataset = fl.CsvDataset(write("a\n1\n"))
    assert list(dataset) == [{"a": 1}]
    write("b\nx\n")
    assert list(dataset) == [{"b": "x"}]


@pytest.mark.parametrize("select", [lambda x: x.shard(4, 3), lambda x: x.skip(2 * COUNT)])
def test_the_loss_of_a_files_rest_reaches_a_stage_that_passes_over_it(form, select, write):
    data = form.encode(OLD)
    data = data if form in (FORMATS["gzip"], FORMATS["parquet"]) else gzip.compress(data, 0)
    dataset = form.read([write(data, "whole"), write(data[: len(data) // 2], "cut")])
    errors = [x for x in outcomes(select(dataset)) if isinstance(x, Exception)]
    assert list(map(type, errors)) == [fl.DataLossError]


@pytest.mark.parametrize("names", NAMES)
@pytest.mark.parametrize("saves_first", [False, True])
@pytest.mark.parametrize("changed", ["finished", "open"])
def test_a_state_is_refused_once_a_file_that_was_read_has_another_size(
    form, names, saves_first, changed, write
):
    paths = [write(form.encode(OLD[:5]), "finished"), write(form.encode(OLD[:40]), "open")]
    iterator = started(form.read(NAMES[names](list(map(str, paths)))))
    state = saved(iterator) if saves_first else None
    write(form.encode(OLD[:60]), changed)
    with pytest.raises(fl.CheckpointError, match="other files"):
        restored(form.read(NAMES[names](list(map(str, paths)))), state or saved(iterator))


@pytest.mark.parametrize("names", NAMES)
def test_a_state_is_refused_once_a_file_that_is_still_to_come_has_another_size(names, write):
    paths = [str(write("a\nb\n", name)) for name in "12"]
    state = saved(started(fl.TextLineDataset(NAMES[names](paths)), 1))
    write("a\n", "2")
    with pytest.raises(fl.CheckpointError, match="other files"):
        restored(fl.TextLineDataset(NAMES[names](paths)), state)


PIPELINES = {
    "plain": lambda form, path: form.read(path),
    "shuffled": lambda form, path: form.read(path).shuffle(20, seed=0).prefetch(2),
    "interleaved": lambda form, path: fl.Dataset.from_tensor_slices([str(path)]).interleave(
        form.reader, 2, num_parallel_calls=2
    ),
    "computed name": lambda form, path: fl.Dataset.range(1).flat_map(lambda _: form.read(path)),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_state_fits_a_copy_of_its_file_but_no_other_of_that_size(form, pipeline, write):
    path, build = write(form.encode(OLD[:60])), PIPELINES[pipeline]
    state = saved(iterator := started(build(form, path)))
    rest = numbers(form, iterator)
    shutil.copy(path, path.with_name("copy")).replace(path)
    assert numbers(form, restored(build(form, path), state)) == rest
    write(form.encode(NEW[:60]))
    with pytest.raises(fl.CheckpointError, match="has changed since the saved pass"):
        next(restored(build(form, path), state))


@pytest.mark.parametrize("name", INDEXED)
def test_the_state_of_a_global_shuffle_is_refused_for_another_file_of_that_size(name, write):
    form = FORMATS[name]
    state = saved(started(form.read(write(form.encode(OLD))).global_shuffle(seed=0)))
    with pytest.raises(fl.CheckpointError, match="has changed since the saved pass"):
        next(restored(form.read(write(form.encode(NEW))).global_shuffle(seed=0), state))


def test_a_state_outlives_a_move_of_its_files(form, write, tmp_path):
    state = saved(started(form.read(path := write(form.encode(OLD[:60])))))
    (tmp_path / "moved").mkdir()
    moved = path.rename(tmp_path / "moved" / path.name)
    assert numbers(form, restored(form.read(moved), state)) == list(OLD[10:60])
