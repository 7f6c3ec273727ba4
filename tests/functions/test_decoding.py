import numpy as np
import pytest

import feedline as fl
from feedline.io import decode_csv, decode_raw, read_file
from tests.helpers import exact, full_message, outcomes, plain, stream


def test_decode_csv_gives_tf_datas_types_and_fills():
    cells = decode_csv(b' 1,,"a,""\n",NA,7', [0, 1.5, "", np.float64(2), np.int64])
    assert exact(cells) == exact(
        (np.int32(1), np.float32(1.5), 'a,"\n', np.float64(2), np.int64(7))
    )
    assert plain(decode_csv([["1;a;x"], ["2;b;?"]], [0, "-"], ";", True, "?", [0, 2])) == (
        [[1], [2]],
        [["x"], ["-"]],
    )
    assert decode_csv("", [5]) == (5,)
    assert decode_csv('"a', [""], use_quote_delim=False) == ('"a',)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("id,name", "looks like a header"),
        ("1", "Expected 2 cells, but got 1"),
        (",a", "Column 0 is missing"),
        ("1.5,a", "Expected an int32 in column 0, but got '1.5'"),
        ('1,"a', "quotes closed"),
    ],
)
def test_a_bad_line_fails_alone_and_is_named(line, message, write):
    lines = fl.TextLineDataset(path := write("1,a\n" * 9 + line + '\n2,b"\n'))
    error = (results := list(outcomes(lines.map(lambda x: decode_csv(x, [int, ""]))))).pop(9)
    assert plain(results) == [(1, "a")] * 9 + [(2, 'b"')]
    assert message in str(error)
    assert f"{path}, line 10" in full_message(error)
    with pytest.raises(ValueError, match=message):
        decode_csv(["1,a", "2,b", line, "3,c"], [int, ""])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: decode_csv(x, [0, 0.0]),
        lambda x: decode_raw(x, np.uint8),
        lambda x: decode_raw(x, np.int16, False, fixed_length=4) + 1,
    ],
)
@pytest.mark.parametrize("size", [None, 3])
def test_blocks_give_what_single_calls_give(function, size):
    lines = fl.Dataset.from_tensor_slices([f"{i},{i % 7}" for i in range(40)])
    lines = lines.batch(size) if size else lines
    assert stream(lines.map(function, vectorize=True)) == stream(
        lines.map(function, vectorize=False)
    )


def test_decode_raw_reads_either_byte_order_and_pads():
    assert exact(decode_raw(b"\0\1\2", np.uint16, False, 4)) == exact(np.array([1, 512], np.uint16))
    assert decode_raw([b"\0\2", b"\1\0"], bool).tolist() == [[False, True], [True, False]]
    decode_raw(b"abcd", np.float32)[0] = 1
    with pytest.raises(ValueError, match="no whole number"):
        decode_raw(b"abc", np.int16)


def test_read_file_gives_the_bytes_as_they_are(write, tmp_path):
    write(b"\x1f\x8b\r\n", "a.bin")
    contents = fl.Dataset.list_files(tmp_path / "*").map(read_file)
    assert plain(contents) == [b"\x1f\x8b\r\n"]
    assert "vectorised" in contents.explain()
    with pytest.raises(fl.NotFoundError):
        read_file(tmp_path / "b.bin")
