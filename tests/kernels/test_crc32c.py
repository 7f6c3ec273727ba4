import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from feedline.kernels.compiler import kernel
from feedline.kernels.crc32c import crc32c, step_by_table
from tests import wire


@kernel("const uint8[1d], int64")
def checksum_from(data, start):
    return crc32c(data, start, len(data))


@kernel("int64")
def first_step(word):
    return step_by_table(0xFFFFFFFF, word)


def test_the_check_value_is_the_standards():
    assert checksum_from(np.frombuffer(b"123456789", np.uint8), 0) == 0xE3069283


@given(st.binary(max_size=70), st.integers(0, 9))
def test_any_run_of_bytes_has_the_plain_algorithms_checksum(data, start):
    start = min(start, len(data))
    assert checksum_from(np.frombuffer(data, np.uint8), start) == wire.crc32c(data[start:])


@given(st.binary(min_size=8, max_size=8))
def test_the_tables_stand_in_for_the_instruction(data):
    word = int.from_bytes(data, "little", signed=True)
    assert first_step(word) ^ 0xFFFFFFFF == wire.crc32c(data)
