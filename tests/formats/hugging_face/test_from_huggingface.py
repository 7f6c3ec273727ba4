"""`from_huggingface` against what the library itself yields."""

import datetime
import decimal
import io
import pickle
import wave
import zipfile

import numpy as np
import PIL.Image
import pyarrow
import pytest

import feedline as fl
from tests.helpers import outcomes, plain, run_script, saved, stream

datasets = pytest.importorskip("datasets")
from_huggingface = fl.Dataset.from_huggingface
Value, List = datasets.Value, datasets.List


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def numbers(count=30):
    """In several chunks, as a dataset from files is."""
    rows = {"id": range(count), "text": [f"t{i}" for i in range(count)]}
    table = pyarrow.table(rows | {"tokens": [list(range(i % 4)) for i in range(count)]})
    return datasets.Dataset(pyarrow.Table.from_batches(table.to_batches(7)))


def ids(dataset):
    return [int(row["id"]) for row in dataset]


def png(shade):
    PIL.Image.new("L", (2, 2), shade).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


COLUMNS = {
    "label": (datasets.ClassLabel(names=["no", "yes"]), [1, 0, -1]),
    "float": (Value("float32"), [0.1, 2.0, -3.0]),
    "flag": (Value("bool"), [True, False, True]),
    "bytes": (Value("large_binary"), [b"\xff", b"", b"c"]),
    "views": (Value("string_view"), ["a", None, "c"]),
    "time": (Value("timestamp[s]"), [datetime.datetime(2020, 1, x) for x in (1, 2, 3)]),
    "decimal": (Value("decimal128(20, 19)"), [decimal.Decimal("0.1234567890123456789")] * 3),
    "tokens": (List(Value("int8")), [[1, 2], [], [127]]),
    "huge": (List(Value("uint64")), [np.array([2**64 - 1, 1][:n], np.uint64) for n in range(3)]),
    "words": (datasets.LargeList(Value("string")), [["a"], ["b", "c"], []]),
    "vector": (List(Value("float32"), length=2), [[0.1, 1], [2, 3], [4, 5]]),
    "nested lists": (List(List(Value("int64"))), [[[1], [2, 3]], [], [[4], [5]]]),
    "array": (datasets.Array2D((1, 2), "int16"), [[[1, 2]], [[3, 4]], [[5, 6]]]),
    "long array": (datasets.Array2D((None, 1), "float32"), [[[1], [2]], [[3]], [[5]]]),
    "struct": ({"a": {"b": List(Value("int32"))}}, [{"a": {"b": [x] * x}} for x in range(3)]),
    "structs": (List({"a": Value("int64")}), [[{"a": 1}, {"a": None}], [], [{"a": 2}]]),
    "translation": (datasets.Translation(["de", "en"]), [{"de": "ja", "en": "yes"}] * 3),
    "json": (datasets.Json(), [{"a": [1, "b"]}, {"c": None}, 3]),
    "missing text": (Value("string"), ["a", None, ""]),
    "missing number": (Value("int64"), [2**60 + 1, None, 3]),
    "missing list": (List(Value("int64")), [[1, None], None, []]),
    "missing struct": ({"a": Value("int64")}, [{"a": 1}, None, {"a": None}]),
    "nothing": (Value("null"), [None] * 3),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_feature_has_the_values_that_the_library_gives(kind):
    feature, values = COLUMNS[kind]
    theirs = datasets.Dataset.from_dict({"x": values}, datasets.Features({"x": feature}))
    for chosen in (theirs, theirs.select([2, 0, 2, 1]), theirs.select([1, 2])):
        expected = [row["x"] for row in chosen]
        assert [plain(row["x"]) for row in from_huggingface(chosen)] == expected
        assert plain(from_huggingface(chosen)[1]["x"]) == expected[1]
    streamed = from_huggingface(theirs.to_iterable_dataset(2))
    assert [plain(row["x"]) for row in streamed] == list(theirs["x"])


@pytest.mark.parametrize("kind", COLUMNS)
def test_a_look_up_gives_the_same_classes_and_dtypes_as_a_loop(kind):
    feature, values = COLUMNS[kind]
    theirs = datasets.Dataset.from_dict({"x": values}, datasets.Features({"x": feature}))
    rows = from_huggingface(datasets.concatenate_datasets([theirs.select([1, 2]), theirs]))
    for ours in (rows, rows.map(repr), rows.map(lambda row: row["x"]), rows.batch(1)):
        assert repr([ours[i] for i in range(5)]) == repr(list(ours))


@pytest.mark.parametrize("kind", ["label", "float", "flag", "vector", "array", "long array"])
def test_a_stream_has_the_dtypes_of_its_features(kind):
    feature, values = COLUMNS[kind]
    features = datasets.Features({"x": feature, "y": {"z": Value("int8")}})
    theirs = datasets.Dataset.from_dict({"x": values, "y": [{"z": 1}] * 3}, features)
    assert stream(from_huggingface(theirs.to_iterable_dataset())) == stream(
        from_huggingface(theirs)
    )


SELECTIONS = {
    "all": lambda x: x,
    "none": lambda x: x.filter(lambda row: False),
    "range": lambda x: x.select(range(5, 20)),
    "repeats": lambda x: x.select([29, 3, 3, 8, 4, 5]),
    "shuffle": lambda x: x.shuffle(seed=1),
    "filter": lambda x: x.shuffle(seed=1).filter(lambda row: row["id"] % 3),
    "split": lambda x: x.train_test_split(0.4, seed=0)["test"],
    "shard": lambda x: x.shard(2, 1, contiguous=False),
    "joined": lambda x: datasets.concatenate_datasets([x.select([4, 2]), x]),
    "columns": lambda x: x.with_format(None, columns=["tokens", "id"]),
}


@pytest.mark.parametrize("selection", SELECTIONS)
def test_rows_come_as_they_were_selected(selection):
    theirs = SELECTIONS[selection](numbers())
    ours = pickle.loads(pickle.dumps(from_huggingface(theirs)))
    assert (len(ours), plain(ours)) == (len(theirs), list(theirs))
    assert plain(ours.with_options(fl.Options(block_bytes=100))) == list(theirs)
    assert [plain(ours[i]) for i in range(len(ours))] == list(theirs)
    assert sorted(ids(ours.global_shuffle(0).lanes(4))) == sorted(theirs["id"])


def test_lists_reach_functions_as_lists_and_are_batched_as_arrays():
    rows = from_huggingface(numbers(4))
    for vectorize in (True, False):
        framed = rows.map(lambda row: [9, *row["tokens"], 8], vectorize=vectorize)
        assert plain(framed) == [[9, 8], [9, 0, 8], [9, 0, 1, 8], [9, 0, 1, 2, 8]]
    assert set(rows.map(lambda row: str(type(row["tokens"])), vectorize=False)) == {str(list)}
    assert next(iter(rows.padded_batch(3)))["tokens"].tolist() == [[0, 0], [0, 0], [0, 1]]


def test_missing_values_that_a_filter_drops_leave_plain_batches():
    theirs = datasets.Dataset.from_dict({"x": [1, None, 3]})
    before = from_huggingface(theirs.filter(lambda row: row["x"] is not None))
    after = from_huggingface(theirs).filter(lambda row: row["x"] is not None)
    assert before.element_spec == {"x": fl.TensorSpec([], np.int64)}
    assert stream(before.batch(2)) == stream(after.batch(2)) == stream([{"x": np.array([1, 3])}])


def with_media(values, feature):
    table = pyarrow.table(
        {"x": pyarrow.array(values, datasets.Features({"x": feature}).type[0].type)}
    )
    return datasets.Dataset(table, datasets.DatasetInfo(features=datasets.Features({"x": feature})))


def test_images_come_as_bytes_wherever_those_are_stored(write, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("b.png", png(3))
    paths = [str(write(png(2), "a.png")), f"zip://b.png::{tmp_path}/a.zip"]
    stored = [{"bytes": png(1), "path": "gone.png"}, *({"path": path} for path in paths)]
    expected = [png(1), png(2), png(3)]
    for values, feature, files in [
        (stored, datasets.Image(), expected),
        ([*stored, None], datasets.Image(), [*expected, None]),
        ([stored, []], List(datasets.Image()), [expected, []]),
        ([{"a": stored[1]}], {"a": datasets.Image(decode=False)}, [{"a": png(2)}]),
        ([[{"a": stored[1]}]], List({"a": datasets.Image()}), [[{"a": png(2)}]]),
    ]:
        theirs = with_media(values, feature)
        for form in (theirs, theirs.to_iterable_dataset()):
            assert [plain(row["x"]) for row in from_huggingface(form)] == files


def test_audio_comes_as_bytes_and_a_missing_file_fails_alone(tmp_path):
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(8))
    paths = [{"path": str(tmp_path / name)} for name in ("a.wav", "gone.wav", "a.wav")]
    theirs = with_media(paths, datasets.Audio())
    for form in (theirs, theirs.to_iterable_dataset()):
        first, second, third = outcomes(from_huggingface(form))
        assert first == third == {"x": (tmp_path / "a.wav").read_bytes()}
        assert isinstance(second, fl.NotFoundError)
    with pytest.raises(fl.NotFoundError):
        from_huggingface(theirs)[1]


def test_formats_and_transforms_are_applied():
    theirs = numbers().shuffle(seed=0)
    shouting = theirs.with_transform(lambda rows: {"text": [x.upper() for x in rows["text"]]})
    assert list(from_huggingface(shouting)) == list(shouting)
    arrays = theirs.with_format("numpy", columns=["tokens"], dtype=np.float32)
    ours = from_huggingface(arrays)
    expected = stream(arrays)
    arrays.reset_format()
    assert stream(ours) == expected
    streamed = theirs.to_iterable_dataset(3).with_format("numpy")
    assert plain(from_huggingface(streamed)) == plain(streamed)
    for tables in (theirs, streamed):
        with pytest.raises(fl.InvalidArgumentError, match=r"with_format\(None\)"):
            from_huggingface(tables.with_format("pandas"))


def test_a_column_is_sliced_as_a_list_is():
    theirs = numbers().shuffle(seed=0).select_columns(["id", "text"])
    columns = {"id": theirs["id"], "text": theirs["text"]}
    assert plain(fl.Dataset.from_tensor_slices(columns)) == list(theirs)


def test_what_is_no_single_split_is_refused():
    with pytest.raises(TypeError, match=r"\['train', 'test'\].*dataset\['train'\]"):
        from_huggingface(numbers().train_test_split(0.5))
    with pytest.raises(TypeError, match="but got a str"):
        from_huggingface("owner/name")


@pytest.mark.parametrize("form", [None, "numpy"])
def test_a_state_resumes_and_is_refused_by_other_rows(form):
    def build(seed=0, change=lambda x: x):
        return from_huggingface(change(numbers()).shuffle(seed=seed).with_format(form))

    fl.testing.assert_resumable(lambda: build().shuffle(5, seed=0).lanes(2).padded_batch(8))
    state = saved(iter(build()))
    iter(build(change=lambda x: x.flatten_indices())).load_state_dict(state)
    for other in (build(1), build(change=lambda x: x.map(lambda row: {"text": "other"}))):
        with pytest.raises(fl.CheckpointError):
            iter(other).load_state_dict(state)


@pytest.mark.parametrize(
    "form", [lambda x: x, lambda x: x.with_format("numpy"), lambda x: x.to_iterable_dataset(2)]
)
def test_a_cache_follows_the_rows_and_their_files(form, tmp_path, recwarn):
    def cached(theirs):
        return ids(from_huggingface(form(theirs)).cache(tmp_path / "cache"))

    for theirs in (numbers(), numbers().shuffle(seed=0), numbers().map(lambda x: {"id": -x["id"]})):
        assert cached(theirs) == theirs["id"][:]
        theirs.save_to_disk(tmp_path / "saved")
        for _ in range(2):
            assert cached(datasets.load_from_disk(tmp_path / "saved")) == theirs["id"][:]


def test_a_cache_follows_a_file_of_which_only_the_path_is_stored(write, tmp_path, recwarn):
    for shade in (1, 2):
        theirs = with_media([{"path": str(write(png(shade), "a.png"))}], datasets.Image())
        assert list(from_huggingface(theirs).cache(tmp_path / "cache")) == [{"x": png(shade)}]


@pytest.mark.slow
def test_a_key_is_the_same_in_the_next_process(tmp_path):
    numbers().save_to_disk(tmp_path / "saved")
    source = f"""
import datasets, feedline as fl
theirs = datasets.load_from_disk({str(tmp_path / "saved")!r}).shuffle(seed=0)
for number, form in enumerate([theirs, theirs.with_format("numpy"), theirs.to_iterable_dataset(2)]):
    list(fl.Dataset.from_huggingface(form).cache({str(tmp_path)!r} + f"/cache{{number}}"))
"""
    exec(source, {})
    assert run_script(source).communicate()[1] == b""
    assert [len(list(x.iterdir())) for x in sorted(tmp_path.glob("cache*"))] == [1, 1, 1]


def generate(shards):
    for shard in shards:
        yield from ({"id": 10 * shard + i} for i in range(shard + 1))


def generated():
    return datasets.IterableDataset.from_generator(generate, gen_kwargs={"shards": [0, 1, 2, 3, 4]})


def in_epoch(theirs, epoch):
    theirs.set_epoch(epoch)
    return theirs


DIVISIBLE = {
    "arrow": lambda: numbers(15).to_iterable_dataset(5).select_columns(["id"]),
    "generator": generated,
    "functions": lambda: generated().map(lambda x: {"y": 1}).filter(lambda x: x["id"] % 3),
    "shuffled": lambda: generated().shuffle(seed=0, buffer_size=4),
    "epoch": lambda: in_epoch(generated(), 3),
    "joined": lambda: datasets.concatenate_datasets([generated(), generated()]),
}
INDIVISIBLE = {
    "TakeExamplesIterable": lambda: generated().take(7),
    "SkipExamplesIterable": lambda: generated().skip(2).map(dict),
    "Cycling": lambda: datasets.interleave_datasets([generated(), generated().shard(2, 0)]),
    "takes indices": lambda: generated().map(lambda x, i: {"id": i}, with_indices=True),
    "takes batches": lambda: generated().map(lambda x: {"id": x["id"][:1]}, batched=True),
    "no seed": lambda: generated().shuffle(buffer_size=4),
    "too few": lambda: numbers().to_iterable_dataset(2),
}


@pytest.mark.parametrize("kind", DIVISIBLE)
def test_a_streams_shards_are_lanes_with_every_row_once(kind):
    theirs = DIVISIBLE[kind]()
    ours = from_huggingface(theirs)
    assert plain(ours) == plain(ours) == list(theirs)
    ranks = [ids(ours.lanes(3).for_rank(rank, 3, remainder="uneven")) for rank in range(3)]
    assert all(ranks)
    assert sorted(x for rank in ranks for x in rank) == sorted(ids(theirs))
    fl.testing.assert_resumable(ours.batch(4))
    fl.testing.assert_resumable(ours.lanes(2).batch(4))


@pytest.mark.parametrize("reason", INDIVISIBLE)
def test_a_stream_whose_shards_would_give_other_rows_has_no_lanes(reason):
    theirs = INDIVISIBLE[reason]()
    ours = from_huggingface(theirs)
    assert plain(fl.Dataset.zip(ours, ours)) == [(row, row) for row in theirs]
    with pytest.raises(fl.InvalidArgumentError, match=reason):
        from_huggingface(theirs).lanes(3)


@pytest.mark.parametrize("cut", [lambda x: x.shard(2, 0), lambda x: x.split([0.5, 0.5])[0]])
def test_a_stream_that_each_process_shuffles_its_own_way_is_not_cut(cut):
    assert ids(cut(from_huggingface(generated().shuffle(seed=0, buffer_size=4))))
    with pytest.raises(fl.LeakError, match=r"from_huggingface.* has no seed"):
        ids(cut(from_huggingface(generated().shuffle(buffer_size=4))))


def test_the_parts_of_a_stream_share_no_row_when_its_epoch_changes():
    theirs = generated()
    train, validation = from_huggingface(theirs).split([0.5, 0.5], seed=0)
    assert sorted(ids(train) + ids(validation)) == ids(theirs)
    theirs.set_epoch(2)
    with pytest.raises(fl.LeakError):
        ids(train)


def test_what_load_dataset_makes_of_a_folder_of_images_is_read_and_cached(tmp_path):
    for shade, name in enumerate(["cat/a.png", "cat/b.png", "dog/c.png"]):
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).write_bytes(png(shade))
    expected = [{"image": png(shade), "label": shade // 2} for shade in range(3)]
    options = {"data_dir": tmp_path / "pets", "cache_dir": tmp_path / "hf", "split": "train"}
    for streaming in (False, True):
        theirs = datasets.load_dataset("imagefolder", streaming=streaming, **options)
        cached = from_huggingface(theirs).cache(tmp_path / f"cache{streaming}")
        assert plain(cached) == plain(cached) == expected


def test_a_stream_resumes_without_reading_its_earlier_shards():
    seen = []
    theirs = generated().map(lambda row: seen.append(row["id"]) or row)
    iterator = iter(from_huggingface(theirs))
    assert ids(next(iterator) for _ in range(12))[-1] == 41
    state, restored = saved(iterator), iter(from_huggingface(theirs))
    seen.clear()
    restored.load_state_dict(state)
    assert ids(restored) == [42, 43, 44]
    assert min(seen) >= 30


def test_a_stream_follows_set_epoch_and_a_state_keeps_its_own():
    theirs = generated()
    ours = from_huggingface(theirs)
    iterator = iter(ours)
    _ = [next(iterator) for _ in range(8)]
    state = saved(iterator)
    theirs.set_epoch(2)
    assert ids(ours) == ids(theirs) != sorted(ids(theirs))
    (restored := iter(ours)).load_state_dict(state)
    assert ids(restored) == ids(iterator) == sorted(ids(theirs))[8:]
    assert theirs.epoch == 2


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
def test_a_loaders_workers_lose_no_row_of_a_stream():
    torch = pytest.importorskip("torch")
    rows = from_huggingface(generated()).batch(1).to_torch()
    loader = torch.utils.data.DataLoader(rows, batch_size=None, num_workers=2)
    assert ids(loader) == ids(generated())
