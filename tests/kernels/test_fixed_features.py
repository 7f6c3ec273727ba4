import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import feedline as fl
from feedline.data.elements import object_array
from feedline.data.text import Text
from feedline.functions.example.value_lists import FLOATS, INTEGERS, ExampleBlock, KeyTable
from tests.helpers import exact
from tests.wire import entry, example, field, floats, integers, strings

FEATURES = {
    "": fl.io.FixedLenFeature([], np.int64, -1),
    "a long name, of three words": fl.io.FixedLenFeature([2], np.int64, [1, 2]),
    "a long name, of three wordz": fl.io.FixedLenFeature([], np.float32, 0.5),
    "wide" * 40: fl.io.FixedLenFeature([8, 5], np.float32, 0),
    "text": fl.io.FixedLenFeature([], bytes, b""),
}
UNUSUAL = b"\x78\x00"  # An unknown field, which sends its block the general way.

numbers = st.integers(0, 63).flatmap(lambda bits: st.integers(-(2**bits), 2**bits - 1))
reals = st.floats(width=32, allow_nan=False)
values = [
    st.builds(integers, numbers),
    st.builds(integers, numbers, numbers),
    st.builds(floats, reals),
    reals.map(lambda x: floats(*range(39), x)),
    st.just(strings(b"abc")),
]
entries = st.one_of(
    *(st.builds(entry, st.just(k), v) for k, v in zip(FEATURES, values, strict=True))
)
misfits = st.builds(entry, st.sampled_from([*FEATURES, "other"]), st.one_of(*values, st.just(b"")))


@st.composite
def records(draw):
    record = bytearray(field(1, *draw(st.lists(entries | entries | misfits, max_size=5))))
    if draw(st.integers(0, 3)) == 0:
        record[draw(st.integers(0, len(record) - 1))] = draw(st.integers(0, 255))
    return bytes(record)


def parsed(batch):
    try:
        return exact(fl.io.parse_example(batch, FEATURES))
    except fl.InvalidArgumentError:
        return None


@given(st.lists(records(), min_size=1, max_size=2))
def test_one_pass_gives_what_the_general_ones_do(batch):
    assert parsed(batch) == parsed([UNUSUAL + record for record in batch])


def test_usual_records_take_one_pass_in_any_order_and_with_gaps():
    batch = [example(n=integers(-5), x=floats(1, 2)), example(x=floats(3, 4), other=strings(b""))]
    layout = KeyTable(["n", "x"]), np.array([INTEGERS, FLOATS]), np.array([1, 2])
    (n, x), present = ExampleBlock(Text(object_array(batch), bytes)).fixed(*layout)
    assert (n[0], x.tolist(), present.tolist()) == (-5, [1, 2, 3, 4], [[True, False], [True, True]])
    assert ExampleBlock(Text(object_array([UNUSUAL + batch[0]]), bytes)).fixed(*layout) is None
