import collections
import dataclasses
import gc
import json
import mmap
import pickle
import threading

import numpy as np
import pyarrow.ipc
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import feedline as fl
from feedline import Dataset
from feedline.storage import writer
from tests.helpers import GOLDEN, assert_resumes, exact, outcomes, plain, stream

Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Sample:
    point: Point
    note: str | None


ROWS = np.arange(7)
DATASETS = {
    "nest": lambda: Dataset.from_tensor_slices(
        {"b": (ROWS, None, ()), 3: Sample(Point(ROWS > 2, np.ones((7, 2, 0))), ["é"] * 7)}
    ),
    "text": lambda: Dataset.from_tensor_slices(([["a", ""]] * 7, [b"\0", b"\xff"] * 3 + [b""])),
    "marked": lambda: Dataset.from_tensor_slices(fl.Ragged(["a", "b", "c"], [0, 0, 1, 3])),
    "batches": lambda: Dataset.range(7).batch(3),
    "ragged": lambda: Dataset.from_tensor_slices(fl.Ragged(ROWS, [0, 0, 4, 7])).batch(2).batch(2),
    "sparse": lambda: Dataset.range(7).batch(3).sparse_batch(2, [None]),
    "images": lambda: Dataset.range(7).map(lambda n: np.full((int(n), 7 - int(n), 3), n, np.uint8)),
    "empty": lambda: Dataset.range(0, output_type=np.int8),
    "nothing": lambda: Dataset.from_tensors(None),
}
MIXED = [1, "a", {"k": 2.5}, 2, [[1, 2]], np.array([], object), "b", (), None]


@pytest.fixture(params=[1, 1 << 20], ids=["many batches", "one batch"])
def _batch_bytes(request, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", request.param)


@pytest.mark.usefixtures("_batch_bytes")
@pytest.mark.parametrize("compression", [None, "GZIP", "SNAPPY"])
@pytest.mark.parametrize("name", DATASETS)
def test_structure_dtypes_and_shapes_are_kept(name, compression, tmp_path):
    dataset = DATASETS[name]()
    dataset.with_options(fl.Options(block_bytes=30)).save(tmp_path, compression)
    loaded, expected = Dataset.load(tmp_path), stream(dataset)
    assert (stream(loaded), loaded.element_spec) == (expected, dataset.element_spec)
    order = plain(Dataset.range(len(loaded)).global_shuffle(1))
    assert stream(loaded.global_shuffle(1)) == [expected[index] for index in order]
    assert stream(loaded.batch(2)) == stream(dataset.batch(2))


@pytest.mark.usefixtures("_batch_bytes")
def test_elements_need_not_be_alike(tmp_path):
    Dataset.from_sequence(MIXED).save(tmp_path)
    loaded, expected = Dataset.load(tmp_path), stream(Dataset.from_sequence(MIXED))
    assert stream(loaded) == [exact(loaded[i]) for i in range(len(MIXED))] == expected
    assert_resumes(lambda: Dataset.load(tmp_path).shuffle(4, 0))


@given(st.data(), arrays.scalar_dtypes() | arrays.array_dtypes(), st.integers(0, 2))
def test_any_arrays_come_back_bit_for_bit(tmp_path_factory, data, dtype, rank):
    shapes = arrays.array_shapes(min_dims=rank, max_dims=rank, min_side=0, max_side=2)
    dataset = Dataset.from_sequence(data.draw(st.lists(arrays.arrays(dtype, shapes), max_size=4)))
    dataset.save(folder := tmp_path_factory.getbasetemp() / "arrays")
    assert stream(Dataset.load(folder)) == stream(dataset)


def test_files_are_plain_arrow_and_are_mapped_not_read(tmp_path):
    Dataset.from_tensor_slices({"x": np.eye(2, dtype=np.float32), "y": ["a", "b"]}).save(tmp_path)
    (path,) = tmp_path.glob("*/*")
    assert pyarrow.ipc.open_file(path).read_all().to_pydict() == {
        "element['x']": [[1, 0], [0, 1]],
        "element['y']": ["a", "b"],
    }
    loaded = Dataset.load(tmp_path)
    loaded[0]["x"][:] = 5
    assert loaded[0]["x"].tolist() == [1, 0]
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[(at := mapped.find(b"ab\0")) : at + 1] = b"c"
    assert loaded[0]["y"] == "c"


def test_saving_again_replaces_the_data_and_spares_those_who_read_it(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    Dataset.range(3).save(tmp_path)
    old = Dataset.load(tmp_path)
    state = iter(old).state_dict()
    assert plain(pickle.loads(pickle.dumps(old))) == [0, 1, 2]
    old.map(lambda x: x * 2).save(tmp_path)
    assert (plain(old), plain(Dataset.load(tmp_path))) == ([0, 1, 2], [0, 2, 4])
    assert len(list(tmp_path.iterdir())) == 3
    with pytest.raises(fl.CheckpointError):
        iter(Dataset.load(tmp_path)).load_state_dict(state)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (Dataset.range(9).map(lambda x: 1 // int(x - 8)), "by zero"),
        (Dataset.from_sequence([1, {"a": object()}]), r"element\['a'\] holds other objects"),
        (Dataset.range(4).window(2), "holds other objects"),
        (Dataset.range(4).repeat(), "infinite"),
    ],
)
def test_a_save_that_fails_leaves_what_was_there(dataset, message, tmp_path):
    Dataset.range(3).save(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises((ValueError, ZeroDivisionError), match=message):
        dataset.save(tmp_path)
    assert (plain(Dataset.load(tmp_path)), sorted(tmp_path.rglob("*"))) == ([0, 1, 2], before)


def test_no_flipped_or_missing_byte_changes_an_element(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_BATCH_BYTES", 1)
    Dataset.from_sequence([("a", [1]), ("b", [2, 3])]).save(tmp_path)
    expected = stream(Dataset.load(tmp_path))
    for path in (tmp_path / "feedline.json", *tmp_path.glob("*/*")):
        whole = path.read_bytes()
        for at in range(0, len(whole), 7):
            for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 4]) + whole[at + 1 :]):
                path.write_bytes(damaged)
                try:
                    found = stream(Dataset.load(tmp_path))
                except (fl.DataLossError, fl.FailedPreconditionError):
                    continue
                pairs = zip(found, expected, strict=True)
                assert all(ours in (right, ("error", "DataLossError")) for ours, right in pairs)
        path.write_bytes(whole)
    path.write_bytes(whole[:-700])
    assert f"{path}, offset" in str(list(outcomes(Dataset.load(tmp_path)))[1])


def test_shards_reach_a_reader_func(tmp_path):
    Dataset.range(7).save(tmp_path, shard_func=lambda x: x % 3)
    assert plain(Dataset.load(tmp_path)) == list(range(7))
    loaded = Dataset.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda x: x))
    assert plain(loaded) == [0, 3, 6, 1, 4, 2, 5]
    with pytest.raises(TypeError, match="one integer"):
        Dataset.range(7).save(tmp_path, shard_func=str)


def test_load_says_what_is_wrong_with_a_folder(tmp_path):
    with pytest.raises(fl.NotFoundError, match="No dataset"):
        Dataset.load(tmp_path)
    Dataset.range(3).save(tmp_path)
    with pytest.raises(ValueError, match=r"holds TensorSpec.*int64"):
        Dataset.load(tmp_path, fl.TensorSpec((), np.float32))
    manifest = json.loads((path := tmp_path / "feedline.json").read_text())
    path.write_text(json.dumps(manifest | {"version": 3}))
    with pytest.raises(fl.FailedPreconditionError, match=r"version 3.*up to 2\. Upgrade feedline"):
        Dataset.load(tmp_path)


def test_load_can_wait_for_a_save(tmp_path):
    (timer := threading.Timer(0.05, Dataset.range(3).save, [tmp_path])).start()
    assert plain(Dataset.load(tmp_path, wait=True)) == [0, 1, 2]
    timer.join()


def test_a_class_that_the_program_lacks_has_a_stand_in(tmp_path):
    Dataset.from_tensors(collections.namedtuple("Gone", "a b")(1, 2)).save(tmp_path)
    gc.collect()
    (element,) = Dataset.load(tmp_path)
    assert (type(element).__name__, element.a, element.b) == ("Gone", 1, 2)


@pytest.mark.parametrize("name", [*DATASETS, "mixed"])
def test_a_dataset_of_version_1_is_read(name):
    loaded = Dataset.load(GOLDEN / "datasets_v1" / name)
    assert stream(loaded) == stream(DATASETS.get(name, lambda: Dataset.from_sequence(MIXED))())
