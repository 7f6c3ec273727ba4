import gzip
import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.formats import web_dataset
from tests.helpers import assert_resumes, outcomes, plain

MEMBERS = {
    "a.cls": b"1",
    "a.seg.PNG": b"x" * 700,
    "d/b.cls": b"2",
    "d/b.seg.png": b"",
    "c.cls": b"3",
}
SAMPLES = [
    {"__key__": "a", "cls": b"1", "seg.png": b"x" * 700},
    {"__key__": "d/b", "cls": b"2", "seg.png": b""},
    {"__key__": "c", "cls": b"3", "seg.png": b""},
]


def tar(members, form=tarfile.PAX_FORMAT):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=form) as archive:
        for name, content in members.items():
            (header := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_adjacent_members_of_one_key_are_a_sample(pack, write):
    path = write(pack(tar({"README": b"", "._a.cls": b"", **MEMBERS})))
    assert plain(fl.WebDataset(path)) == SAMPLES
    assert_resumes(lambda: fl.WebDataset([path, path], buffer_size=1))


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_long_names_survive_a_resume(form, write):
    path = write(tar({f"{'é' * 99}{i}.txt": b"%d" % i for i in range(3)}, form))
    assert_resumes(lambda: fl.WebDataset(path, buffer_size=1))
    assert next(iter(fl.WebDataset(path)))["__key__"] == "é" * 99 + "0"


def test_shards_are_named_by_a_range_and_each_has_to_exist(write, tmp_path):
    for number in ("08", "09", "10"):
        write(tar({f"{number}.txt": b""}), f"s-{number}.tar")
    assert [x["__key__"] for x in fl.WebDataset(tmp_path / "s-{08..10}.tar")] == ["08", "09", "10"]
    with pytest.raises(fl.NotFoundError, match="s-11"):
        fl.WebDataset(tmp_path / "s-{08..11}.tar")


@pytest.mark.parametrize("length", [2048, 2100, 2560, 2562, 3584, 4608])
def test_a_cut_shard_gives_only_whole_samples_and_then_an_error(length, write):
    *samples, error = outcomes(fl.WebDataset(write(tar(MEMBERS)[:length])))
    assert samples == SAMPLES[: len(samples)]
    assert isinstance(error, fl.DataLossError)
    assert f"record {len(samples)} at offset" in str(error)


def test_a_late_extension_is_an_error_that_columns_mends(write, monkeypatch):
    monkeypatch.setattr(web_dataset, "INFERENCE_BYTES", 1)
    path = write(tar({"a.x": b"1", "b.x": b"2", "b.y": b"3"}))
    assert "columns=['x', 'y']" in str(list(outcomes(fl.WebDataset(path)))[1])
    with pytest.warns(fl.DataWarning, match="first 64 MB has the extension 'y'"):
        assert [x["y"] for x in fl.WebDataset(path, columns=["x", "y"])] == [b"", b"3"]


def test_an_extension_that_no_sample_has_is_refused(write):
    with pytest.raises(ValueError, match=r"'jpg'. They have \['cls', 'seg.png'\]"):
        list(fl.WebDataset(write(tar(MEMBERS)), columns=["jpg"]))


def test_a_member_past_the_limit_is_refused(write):
    with pytest.raises(fl.DataLossError, match="max_record_bytes"):
        list(fl.WebDataset(write(tar(MEMBERS)), max_record_bytes=699))


@given(st.integers(0, 5200), st.binary(max_size=20), st.booleans())
def test_damage_is_never_a_crash(tmp_path_factory, start, patch, cut):
    data = tar(MEMBERS)
    path = tmp_path_factory.getbasetemp() / "fuzz"
    path.write_bytes(data[:start] + patch + (b"" if cut else data[start + len(patch) :]))
    results = list(outcomes(fl.WebDataset(path, "")))
    assert all(isinstance(result, dict | fl.Error) for result in results)
    assert len(results) == 3 or any(isinstance(result, fl.Error) for result in results)


def test_public_shards(public_data):
    folder = public_data / "webdataset" / "webdataset"
    with tarfile.open(folder / "sample.tgz") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    samples = list(fl.WebDataset(folder / "sample.tgz"))
    assert {f"{x['__key__']}.{key}": x[key] for x in samples for key in ("cls", "png")} == members
    texts = [gzip.decompress(x["txt.gz"]) for x in fl.WebDataset(folder / "compressed.tar")]
    assert texts[0] == b"hello\n"
