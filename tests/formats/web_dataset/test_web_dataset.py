import gzip
import io
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.formats.web_dataset import reader as web_dataset
from tests.helpers import assert_resumes, outcomes, plain

MEMBERS = {
    "a.cls": b"1",
    "a.seg.PNG": b"x" * 700,
    "d/b.cls": b"2",
    "d/b.seg.png": b"",
    "c.cls": b"3",
    "c.seg.png": b"",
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
        assert [x["y"] for x in fl.WebDataset(path, columns=["x", "y"], optional=["y"])] == [
            b"",
            b"3",
        ]


def test_an_extension_that_no_sample_has_is_refused(write):
    with pytest.raises(ValueError, match=r"'jpg'. They have \['cls', 'seg.png'\]"):
        list(fl.WebDataset(write(tar(MEMBERS)), columns=["jpg"]))


def test_a_member_past_the_limit_is_refused(write):
    with pytest.raises(fl.DataLossError, match="max_record_bytes"):
        list(fl.WebDataset(write(tar(MEMBERS)), max_record_bytes=699))


@given(st.integers(0, 6200), st.binary(max_size=20), st.booleans())
def test_damage_is_never_a_crash(tmp_path_factory, start, patch, cut):
    data = tar(MEMBERS)
    path = tmp_path_factory.getbasetemp() / "fuzz"
    path.write_bytes(data[:start] + patch + (b"" if cut else data[start + len(patch) :]))
    results = list(outcomes(fl.WebDataset(path, "")))
    assert all(isinstance(result, dict | fl.Error) for result in results)
    assert len(results) == 3 or any(isinstance(result, fl.Error) for result in results)


def test_a_lacking_member_is_reported_once_unless_it_is_optional(write):
    path = write(tar({"a.x": b"1", "a.y": b"2", "b.x": b"3", "c.x": b"4"}))
    with pytest.warns(fl.DataWarning, match=r"'b' lacks \['y'\].*optional=\['y'\]") as caught:
        assert [x["y"] for x in fl.WebDataset(path)] == [b"2", b"", b""]
    assert len(caught) == 1
    assert [x["y"] for x in fl.WebDataset(path, optional=["y"])] == [b"2", b"", b""]


def test_split_samples_are_refused_before_any_half_is_given(write):
    path = write(tar(dict.fromkeys(["0.jpg", "1.jpg", "0.cls", "1.cls"], b"x")))
    with pytest.raises(ValueError, match=r"'0' is split.*--sort=name"):
        next(iter(fl.WebDataset(path)))


def test_a_dot_that_hides_a_sample_is_named(write):
    path = write(tar(dict.fromkeys(["a.txt", "take 2.0.txt"], b"x")))
    _, error = outcomes(fl.WebDataset(path, columns=["txt"]))
    assert "It has '0.txt', since a key ends at the first dot" in str(error)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("length", [2048, 10240], ids=["two zero blocks", "a filled record"])
def test_joined_archives_are_read_and_keep_their_samples_apart(pack, length, write):
    path = write(b"".join(pack(tar({"0.x": b"%d" % n})[:length]) for n in range(3)))
    assert [x["x"] for x in fl.WebDataset(path)] == [b"0", b"1", b"2"]
    assert_resumes(lambda: fl.WebDataset(path, buffer_size=1))


def test_zeroed_members_are_not_taken_for_a_joint(write):
    data = tar({f"{n}.x": b"x" for n in range(4)})
    _, error = outcomes(fl.WebDataset(write(data[:1024] + bytes(2048) + data[3072:])))
    assert isinstance(error, fl.DataLossError)


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.XGLTYPE, tarfile.GNUTYPE_LONGNAME])
def test_a_header_of_gigabytes_is_refused_unread(kind, write):
    header = tarfile.TarInfo("x")
    header.type, header.size = kind, 4 << 30
    with pytest.raises(fl.DataLossError, match="a header is past the limit"):
        list(fl.WebDataset(write(header.tobuf(tarfile.GNU_FORMAT))))


def test_public_shards(public_data):
    folder = public_data / "webdataset" / "webdataset"
    with tarfile.open(folder / "sample.tgz") as archive:
        members = {member.name: archive.extractfile(member).read() for member in archive}
    samples = list(fl.WebDataset(folder / "sample.tgz"))
    assert {f"{x['__key__']}.{key}": x[key] for x in samples for key in ("cls", "png")} == members
    texts = [gzip.decompress(x["txt.gz"]) for x in fl.WebDataset(folder / "compressed.tar")]
    assert texts[0] == b"hello\n"


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_split_samples_beyond_the_inferred_part_are_never_given(pack, write, monkeypatch):
    monkeypatch.setattr(web_dataset, "INFERENCE_BYTES", 1)
    names = ["a.x", "a.y", "b.x", "c.x", "c.y", "b.y"]
    path = write(pack(tar(dict.fromkeys(names, b"1"))))
    a, first_half, c, second_half = outcomes(fl.WebDataset(path))
    assert (a["__key__"], c["__key__"]) == ("a", "c")
    assert all("'b' is split" in str(half) for half in (first_half, second_half))


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("shards", [("a.x a.y b.x", "b.y c.x c.y"), ("b.x c.x", "b.y c.y")])
def test_a_sample_that_is_split_between_shards_is_an_error(shards, write):
    paths = [write(tar(dict.fromkeys(x.split(), b"1")), f"{i}.tar") for i, x in enumerate(shards)]
    with pytest.raises(ValueError, match="'b' is split"):
        list(fl.WebDataset(paths))
