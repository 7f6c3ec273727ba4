import bz2
import gzip
import io
import lzma
import zipfile
import zlib

import pyarrow
import pytest

import feedline as fl
from tests.helpers import assert_resumes, outcomes, plain

LINES = [f"line {number * 7919 % 10007}" for number in range(20_000)]
TEXT = "\n".join(LINES).encode()


def zipped(data, names=("folder/", "folder/rows.txt", "__MACOSX/._rows.txt")):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, b"" if name.endswith("/") else data)
    return buffer.getvalue()


CODECS = {
    "GZIP": gzip.compress,
    "ZLIB": zlib.compress,
    "BZIP2": bz2.compress,
    "XZ": lzma.compress,
    "ZIP": zipped,
    "ZSTD": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
    "LZ4": lambda data: pyarrow.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("codec", CODECS)
def test_compression_is_recognised_whatever_the_name(codec, write):
    path = write(CODECS[codec](TEXT), "plain.txt")
    assert plain(fl.TextLineDataset(path)) == plain(fl.TextLineDataset(path, codec)) == LINES


@pytest.mark.parametrize("codec", CODECS)
def test_a_file_that_was_cut_gives_whole_lines_and_then_an_error(codec, write):
    data = CODECS[codec](TEXT)
    *lines, error = outcomes(fl.TextLineDataset(write(data[: len(data) * 3 // 4])))
    assert lines == LINES[: len(lines)]
    assert isinstance(error, fl.DataLossError)
    assert "data.csv" in str(error)
    if codec == "GZIP":
        assert len(lines) > 10_000


def test_all_members_of_a_gzip_file_are_read(write):
    assert plain(fl.TextLineDataset(write(gzip.compress(b"a\n") * 2))) == ["a", "a"]


def test_a_zip_file_must_hold_one_file(write):
    with pytest.raises(ValueError, match="holds 2"):
        list(fl.TextLineDataset(write(zipped(b"", ["a", "b"]))))


def test_text_that_starts_like_a_magic_number_is_text(write):
    assert plain(fl.TextLineDataset(write("BZh9 and PK"))) == ["BZh9 and PK"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_every_kind_of_stream_resumes(encoding, compress, write):
    path = write(compress("é\r\nb\n\nüü\nlast".encode(encoding)))
    assert plain(fl.TextLineDataset(path, encoding=encoding)) == ["é", "b", "", "üü", "last"]
    assert_resumes(lambda: fl.TextLineDataset(path, buffer_size=3, encoding=encoding))


@pytest.mark.parametrize("option", [{"compression_type": "RAR"}, {"encoding": "klingon"}])
def test_unknown_options_are_refused(option, write):
    with pytest.raises(fl.InvalidArgumentError, match=next(iter(option.values()))):
        fl.TextLineDataset(write(""), **option)


@pytest.mark.parametrize(("field", "value"), [("flag_bits", 1), ("compress_type", 9)])
def test_a_zip_that_python_cannot_open_is_named(tmp_path, field, value):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.txt", "line\n")
        setattr(archive.filelist[0], field, value)
    with pytest.raises(fl.InvalidArgumentError, match=r"a\.zip can't be read"):
        list(fl.TextLineDataset(tmp_path / "a.zip"))


@pytest.mark.parametrize("codec", ["GZIP", "ZLIB", "BZIP2", "XZ", "ZSTD", "LZ4"])
def test_streams_that_follow_one_another_are_all_read(codec, write):
    path = write(CODECS[codec](TEXT + b"\n") + CODECS[codec](b"") + CODECS[codec](b"last"))
    assert plain(fl.TextLineDataset(path)) == [*LINES, "last"]


@pytest.mark.parametrize("codec", ["GZIP", "ZLIB", "BZIP2", "XZ", "ZSTD", "LZ4"])
@pytest.mark.parametrize(
    "damage",
    [lambda x: b"?" + x[1:], lambda x: bytes(len(x) | 1), lambda x: x[:3]],
    ids=["first byte", "zeroed", "cut"],
)
def test_a_damaged_stream_is_not_taken_for_the_end(codec, damage, write):
    first, second, third = (CODECS[codec](line) for line in (b"a\n", b"b\n", b"c\n"))
    *lines, error = outcomes(fl.TextLineDataset(write(first + damage(second) + third)))
    assert isinstance(error, fl.DataLossError)
    assert lines == ["a"] or (not lines and codec in ("ZSTD", "LZ4"))


@pytest.mark.parametrize("padding", [4, 1 << 16])
def test_xz_streams_may_be_padded(padding, write):
    path = write(b"".join(lzma.compress(line) + bytes(padding) for line in (b"a\n", b"b\n")))
    assert plain(fl.TextLineDataset(path)) == ["a", "b"]


@pytest.mark.parametrize("codec", ["GZIP", "BZIP2", "XZ"])
def test_zeros_may_follow_the_last_stream(codec, write):
    assert plain(fl.TextLineDataset(write(CODECS[codec](b"a") + bytes(510)))) == ["a"]
