import gzip
import hashlib
import os
import shutil
import struct
import tracemalloc
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.files import offsets
from feedline.files.locations import File
from feedline.files.versions import Stamp, Version
from feedline.formats.tf_record import reader as tf_record
from tests.helpers import GOLDEN, assert_resumes, full_message, outcomes, plain
from tests.wire import checked, frames

RECORDS = [b"first", b"", b"x" * 300, b"last one"]
PACKERS = {"": bytes, "GZIP": gzip.compress, "ZLIB": zlib.compress}


def numbered(start, stop):
    return [b"%d" % number for number in range(start, stop)]


@pytest.fixture
def shards(tmp_path):
    paths = [tmp_path / f"{index}.tfrecord" for index in range(4)]
    for path, bounds in zip(
        paths, [(0, 1500), (1500, 1500), (1500, 1900), (1900, 3000)], strict=True
    ):
        with fl.io.TFRecordWriter(path) as writer:
            for record in numbered(*bounds):
                writer.write(record)
    return paths


@pytest.fixture
def bytes_unframed(monkeypatch):
    sizes, unframed = [], tf_record._unframed
    monkeypatch.setattr(
        tf_record, "_unframed", lambda data, limit: sizes.append(len(data)) or unframed(data, limit)
    )
    return sizes


@pytest.mark.parametrize("size", [1, 40, None])
@pytest.mark.parametrize("compression", PACKERS)
def test_compression_is_recognised_whatever_the_name(compression, size, write):
    path = write(PACKERS[compression](frames(RECORDS)), "a.tfrecord")
    assert plain(fl.TFRecordDataset(path, buffer_size=size)) == RECORDS
    assert plain(fl.TFRecordDataset(path, compression, size)) == RECORDS


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_length_that_looks_like_a_magic_number_is_a_length(length, write):
    assert plain(fl.TFRecordDataset(write(frames([bytes(length)])))) == [bytes(length)]


@pytest.mark.parametrize("missing", [1, 4, 9, 13, 20])
def test_a_cut_file_gives_its_whole_records_and_then_says_where(missing, write):
    whole = frames(RECORDS)
    paths = [write(whole, "a"), write(whole[:-missing], "b"), write(whole, "c")]
    results = list(outcomes(fl.TFRecordDataset(paths)))
    error = results.pop(7)
    assert results == RECORDS + RECORDS[:3] + RECORDS
    assert isinstance(error, fl.DataLossError)
    assert f"{paths[1]}, record 3 at offset {len(frames(RECORDS[:3]))}" in str(error)


@pytest.mark.parametrize("compression", ["GZIP", "ZLIB"])
def test_a_compressed_file_that_lacks_its_end_is_never_short_in_silence(compression, write):
    data = PACKERS[compression](frames(RECORDS))
    for length in range(2, len(data)):
        *records, error = outcomes(fl.TFRecordDataset(write(data[:length])))
        assert records == RECORDS[: len(records)]
        assert isinstance(error, fl.DataLossError)


@pytest.mark.parametrize(
    ("offset", "kept", "report"),
    [(60, [0, 1, 3], "data fails its checksum"), (38, [0, 1], "with the rest of a file")],
)
def test_a_flipped_byte_under_ignore_errors_is_reported(offset, kept, report, write):
    damaged = bytearray(frames(RECORDS))
    damaged[offset] ^= 1
    dataset = fl.TFRecordDataset([write(bytes(damaged), "a"), write(frames(RECORDS), "b")])
    with pytest.warns(fl.DataWarning, match=report):
        assert plain(dataset.ignore_errors()) == [RECORDS[i] for i in kept] + RECORDS


@pytest.mark.parametrize("compression", ["", "GZIP"])
@pytest.mark.parametrize("length", [10**9, 2**40, 2**64 - 1])
def test_nothing_is_allocated_for_a_length_that_cannot_be_right(length, compression, write):
    data = frames([b"a"]) + checked(struct.pack("<Q", length)) + bytes(5000)
    dataset = fl.TFRecordDataset(write(PACKERS[compression](data)), buffer_size=100)
    list(outcomes(dataset))
    tracemalloc.start()
    first, error = outcomes(dataset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (first, type(error)) == (b"a", fl.DataLossError)
    assert peak < 1 << 20


def test_the_limit_on_a_record_can_be_moved(write):
    path = write(frames(RECORDS))
    with pytest.raises(fl.DataLossError, match=r"record 2 .* limit of 299\. .*max_record_bytes"):
        list(fl.TFRecordDataset(path, max_record_bytes=299))
    assert plain(fl.TFRecordDataset(path, max_record_bytes=300)) == RECORDS


def test_another_kind_of_file_is_called_that(write):
    with pytest.raises(fl.DataLossError, match="Is this a TFRecord file"):
        list(fl.TFRecordDataset(write("name,age\nAda,36\n")))


@given(st.lists(st.binary(max_size=30), max_size=5), st.data(), st.sampled_from([1, 50, None]))
def test_no_damage_gives_a_wrong_record_or_goes_unreported(tmp_path_factory, records, data, size):
    whole = frames(records)
    start = data.draw(st.integers(0, len(whole)))
    stop = data.draw(st.integers(start, min(start + 15, len(whole))))
    damaged = whole[:start] + data.draw(st.binary(max_size=15)) + whole[stop:]
    (path := tmp_path_factory.getbasetemp() / "fuzz").write_bytes(damaged)
    results = list(outcomes(fl.TFRecordDataset(path, "", size)))
    good = [result for result in results if not isinstance(result, fl.DataLossError)]
    assert set(good) <= set(records)
    assert (good == results) == (damaged == frames(good))


@pytest.mark.parametrize("compression", PACKERS)
def test_records_resume_at_any_position(compression, write):
    pack = PACKERS[compression]
    paths = [write(pack(frames(RECORDS)[:-2]), "a"), write(pack(frames(numbered(0, 9))), "b")]
    assert_resumes(lambda: fl.TFRecordDataset(paths, buffer_size=40, num_parallel_reads=2))


def test_resuming_seeks(shards, bytes_unframed):
    dataset = fl.TFRecordDataset(shards, buffer_size=500).with_options(fl.Options(max_threads=1))
    with iter(dataset) as iterator:
        for _ in range(2900):
            next(iterator)
        state = iterator.state_dict()
    bytes_unframed.clear()
    (restored := iter(dataset)).load_state_dict(state)
    assert plain(restored) == numbered(2900, 3000)
    assert sum(bytes_unframed) < 4000


@pytest.mark.parametrize("reads", [None, 2, 3, 16])
def test_an_index_gives_the_streams_order(shards, reads):
    dataset = fl.TFRecordDataset(shards, num_parallel_reads=reads)
    records = plain(dataset)
    assert dataset.count() == 3000
    assert [dataset[i] for i in range(-1, 3000, 97)] == [records[i] for i in range(-1, 3000, 97)]
    assert plain(dataset.skip(2345)) == records[2345:]
    order = plain(fl.Dataset.range(3000).global_shuffle(4))
    assert plain(dataset.global_shuffle(4)) == [records[index] for index in order]


def test_an_index_is_built_once_and_kept_in_the_cache_folder(shards, bytes_unframed):
    assert fl.TFRecordDataset(shards).count() == 3000
    assert offsets.path_for(File(str(shards[0])), "").is_relative_to(os.environ["FEEDLINE_CACHE"])
    assert sorted(shards[0].parent.iterdir()) == shards
    bytes_unframed.clear()
    assert fl.TFRecordDataset(shards).count() == 3000
    assert plain(fl.TFRecordDataset(shards).map(lambda x: x).skip(2998)) == [b"2998", b"2999"]
    assert sum(bytes_unframed) < 100


def test_a_cache_folder_that_cannot_be_written_costs_only_time(shards, write, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(write("")))
    assert fl.TFRecordDataset(shards)[2999] == b"2999"


def test_an_index_of_version_1_is_read(tmp_path):
    file = File(str(tmp_path / "a"), Version(Stamp(58, "1 2"), 0))
    (path := offsets.path_for(file, "")).parent.mkdir(parents=True, exist_ok=True)
    assert path.stem == hashlib.sha256(os.fsencode(file.name)).hexdigest()[:32]
    shutil.copy(GOLDEN / "offsets_v1.arrow", path)
    assert offsets.read(file, "").offset.tolist() == [0, 21, 37, 58]
    assert offsets.read(File(file.name, Version(Stamp(58, "3 2"), 0)), "") is None


def test_a_damaged_file_has_no_count(write):
    with pytest.raises(fl.DataLossError, match="record 3"):
        fl.TFRecordDataset(write(frames(RECORDS)[:-1])).count()


def test_a_compressed_file_is_counted_by_reading_and_has_no_random_access(write):
    dataset = fl.TFRecordDataset(write(gzip.compress(frames(RECORDS))))
    assert dataset.count() == 4
    with pytest.raises(TypeError, match=r"tf_record.* prevents"):
        dataset.global_shuffle()


def test_parts_of_a_split_stay_the_same_under_an_index(shards):
    train, test = fl.TFRecordDataset(shards).split([0.9, 0.1])
    assert (train.count(), test.count()) == (len(plain(train)), len(plain(test)))
    assert sorted(plain(train) + plain(test)) == sorted(numbered(0, 3000))


def test_an_error_downstream_names_the_record(write):
    path = write(frames([b"1", b"x"]))
    with pytest.raises(ValueError, match="invalid literal") as caught:
        list(fl.TFRecordDataset(path).map(int))
    assert f"{path}, record 1" in full_message(caught.value)


def test_interleaving_readers_works_on_blocks(shards):
    names = fl.Dataset.list_files(shards, shuffle=False)
    dataset = names.interleave(lambda name: fl.TFRecordDataset(name).skip(1), 2)
    assert "reads files in blocks" in dataset.explain()
    assert dataset.element_spec == fl.TensorSpec((), bytes)
    assert plain(dataset.take(4)) == [b"1", b"2", b"1501", b"3"]
    assert_resumes(lambda: names.interleave(lambda name: fl.TFRecordDataset(name).take(3), 2, 2))
