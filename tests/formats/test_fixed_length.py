import gzip

import pytest

import feedline as fl
from tests.helpers import assert_resumes, outcomes, plain

DATA = b"HEADab\0\0efghi.."
RECORDS = [b"ab\0", b"\0ef", b"ghi"]


@pytest.mark.parametrize("size", [1, 7, None])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_records_lie_between_header_and_footer(pack, size, write):
    path = write(pack(DATA))
    assert plain(fl.FixedLengthRecordDataset([path, path], 3, 4, 2, size)) == RECORDS * 2
    assert_resumes(lambda: fl.FixedLengthRecordDataset([path, path], 3, 4, 2, size))


def test_records_have_random_access(write):
    dataset = fl.FixedLengthRecordDataset([write(DATA)] * 2, 3, 4, 2)
    assert (dataset.count(), dataset[4]) == (6, RECORDS[1])
    assert sorted(plain(dataset.global_shuffle(0))) == sorted(RECORDS * 2)


def test_bytes_that_are_over_are_an_error_after_the_whole_records(write):
    *records, error = outcomes(fl.FixedLengthRecordDataset(write(b"abcdefg"), 3))
    assert records == [b"abc", b"def"]
    assert "record 2 at offset 6" in str(error)


@pytest.mark.parametrize("start", [b"\x1f\x8b\x08\0", b"\x78\x9c\x01\x02", b"PK\x03\x04"])
def test_a_record_may_start_as_a_compressed_file_does(start, write):
    assert plain(fl.FixedLengthRecordDataset(write(start * 9), 4)) == [start] * 9
