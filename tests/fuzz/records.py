"""Targets for tf.Example, TFRecord, CSV and text."""

import csv
import functools
import io
import struct
import tempfile
import warnings
from pathlib import Path

import numpy as np

import feedline as fl
from feedline.base import warmup
from tests import wire
from tests.fuzz.damage import damaged

DTYPES = {"i": np.int64, "": np.int64, "floats, by a long name": np.float32, "b": bytes}
LISTS = {np.int64: "integers", np.float32: "floats", bytes: "strings"}
WIRE_WORDS = [b"\x0b", b"\x0c", b"\x7b\x7c", b"\x78\0", b"\x0a\0", b"\x12\0", b"\xff" * 9 + b"\1"]


@functools.cache
def sequence_example_class():
    """Google's parser for a SequenceExample, whose first field is that of a tf.Example."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    messages = {
        "Strings": ["*values bytes"],
        "Floats": ["*values float"],
        "Integers": ["*values int64"],
        "Feature": ["strings Strings", "floats Floats", "integers Integers"],
        "Entry": ["key bytes", "value Feature"],
        "Features": ["*entries Entry"],
        "Steps": ["*steps Feature"],
        "ListEntry": ["key bytes", "value Steps"],
        "Lists": ["*entries ListEntry"],
        "Record": ["context Features", "lists Lists"],
    }
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        for number, (label, kind) in enumerate(map(str.split, fields), 1):
            field = message.field.add(name=label.strip("*"), number=number)
            field.label = field.LABEL_REPEATED if "*" in label else field.LABEL_OPTIONAL
            if kind in messages:
                field.type_name = kind
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name == "Feature":
                field.oneof_index = 0
        if name == "Feature":
            message.oneof_decl.add(name="kind")
    (pool := descriptor_pool.DescriptorPool()).Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))


def by_protobuf(record):
    """The two maps, or `None` if the record is malformed."""
    from google.protobuf.message import DecodeError

    try:
        parsed = sequence_example_class().FromString(record)
    except DecodeError:
        return None
    return [{x.key: x.value for x in part.entries} for part in (parsed.context, parsed.lists)]


def values_of(feature, dtype):
    """`LookupError` if it holds another kind of list."""
    if feature is None or not feature.WhichOneof("kind"):
        return None
    return {feature.WhichOneof("kind"): list(getattr(feature, LISTS[dtype]).values)}[LISTS[dtype]]


def some_values(draw, dtype, count):
    if dtype is bytes:
        return [draw.randbytes(draw.choice([0, 3, 8, 130])) for _ in range(count)]
    numbers = [
        draw.choice([1, 1, -1]) * draw.getrandbits(draw.randint(1, 63)) for _ in range(count)
    ]
    return np.array(numbers, dtype).tolist()


def some_feature(draw, dtype, count):
    """Damage within it leaves the lengths around it right, and so reaches the inner loops."""
    options = {} if dtype is bytes else {"packed": draw.random() < 0.9}
    feature = getattr(wire, LISTS[dtype])(*some_values(draw, dtype, count), **options)
    return damaged(draw, feature, WIRE_WORDS) if draw.random() < 0.1 else feature


def compared(parse, expect, is_well_formed):
    """Google's parser checks all of a record, and ours only the parts that are asked for."""
    try:
        found = parse()
    except fl.InvalidArgumentError:
        found = None
    if not is_well_formed:
        return "malformed" if found is None else "malformed where it is not read"
    try:
        expected = expect()
    except LookupError:
        expected = None
    assert repr(found) == repr(expected)  # NaN equals NaN in this way.
    return "not as declared" if found is None else "same"


def example(draw):
    count, is_fixed = draw.choice([1, 1, 2, 33]), draw.random() < 0.6
    records = []
    for _ in range(draw.randint(1, 2)):
        keys = draw.choices([*DTYPES, "other"], k=draw.randint(0, 5))
        entries = [wire.entry(x, some_feature(draw, DTYPES.get(x, bytes), count)) for x in keys]
        records.append(wire.field(1, *entries))
    records[-1] = damaged(draw, records[-1], [*WIRE_WORDS, records[0]])
    defaults = {
        key: [b"" if dtype is bytes else dtype(7).item()] * count for key, dtype in DTYPES.items()
    }
    features = {
        key: fl.io.FixedLenFeature([count], dtype, defaults[key])
        if is_fixed
        else fl.io.VarLenFeature(dtype)
        for key, dtype in DTYPES.items()
    }
    maps = list(map(by_protobuf, records))

    def parse():
        parsed = fl.io.parse_example(records, features)
        return [[row.tolist() for row in parsed[key]] for key in DTYPES]

    def row(context, key):
        values = values_of(context.get(key.encode()), DTYPES[key])
        if not is_fixed:
            return values or []
        return defaults[key] if values is None else {len(values): values}[count]

    return compared(parse, lambda: [[row(x[0], key) for x in maps] for key in DTYPES], all(maps))


def sequence_example(draw):
    lists = {
        key: [some_feature(draw, dtype, draw.randint(0, 3)) for _ in range(draw.randint(0, 3))]
        for key, dtype in DTYPES.items()
    }
    record = damaged(draw, wire.feature_lists(**lists), WIRE_WORDS)
    maps = by_protobuf(record)

    def parse():
        features = {key: fl.io.VarLenFeature(dtype) for key, dtype in DTYPES.items()}
        parsed = fl.io.parse_single_sequence_example(record, None, features)[1]
        return [[step.tolist() for step in parsed[key]] for key in DTYPES]

    def steps(key):
        found = getattr(maps[1].get(key.encode()), "steps", [])
        return [values_of(step, DTYPES[key]) or [] for step in found]

    return compared(parse, lambda: list(map(steps, DTYPES)), maps)


def written_example(draw):
    values = {key: some_values(draw, x, draw.choice([1, 2, 40])) for key, x in DTYPES.items()}
    arrays = {key: np.array(values[key], object if x is bytes else x) for key, x in DTYPES.items()}
    context, _ = by_protobuf(fl.io.serialize_example(arrays))
    assert {key: values_of(context[key.encode()], x) for key, x in DTYPES.items()} == values
    return "same"


def read_all(reader, contents, **options):
    """The elements before the first error, and that error."""
    found = []
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", fl.DataWarning)
        (path := Path(folder, "data")).write_bytes(contents)
        try:
            found.extend(reader(path, **options))
        except fl.Error as error:
            return found, f"{type(error).__name__}: {str(error).replace(folder, '')}"
    return found, None


def tf_record(draw):
    payloads = [draw.randbytes(draw.choice([0, 1, 7, 8, 9, 90])) for _ in range(draw.randint(0, 4))]
    lengths = [0, 1, 20, 1 << 31, 1 << 62, 1 << 63, (1 << 64) - 16, (1 << 64) - 1]
    data = damaged(
        draw, wire.frames(payloads), [wire.checked(struct.pack("<Q", x)) for x in lengths]
    )
    options = {"compression_type": "", "buffer_size": draw.choice([20, None])}
    found, error = read_all(fl.TFRecordDataset, data, **options)
    expected = []
    while data.startswith(frame := wire.frames([data[12:][: int.from_bytes(data[:8], "little")]])):
        expected.append(frame[12:-4])
        data = data[len(frame) :]
    assert (found, bool(error)) == (expected, bool(data))
    return "damaged" if error else "same"


def csv_file(draw):
    width, ending = draw.randint(2, 5), draw.choice([b"\n", b"\r\n"])
    cells = [b"", b"7", b"8 letter", b"9 letters", "é".encode(), b"x" * 40]
    first = b",".join([b"first"] * width) + ending
    rows = [b",".join(draw.choices(cells, k=width)) + ending for _ in range(draw.randint(1, 6))]
    data = damaged(draw, first + b"".join(rows), [b",", b"\n", b"\r", b'"', b" "], len(first))
    columns = sorted(draw.sample(range(width), draw.randint(1, width)))
    options = {
        "record_defaults": [""] * len(columns),
        "select_cols": columns,
        "field_delim": ",",
        "use_quote_delim": draw.random() < 0.7,
        "buffer_size": draw.choice([30, None]),
    }
    warmup.LONG = np.inf
    by_arrow = read_all(fl.CsvDataset, data, **options)
    warmup.LONG = 0
    found, error = read_all(fl.CsvDataset, data, **options)
    assert (found, error) == by_arrow
    if error:
        return "refused"
    if b"\r" in data.replace(b"\r\n", b""):
        return "same as Arrow"  # Parsers differ on whether a lone CR ends a line.
    quoting = csv.QUOTE_MINIMAL if options["use_quote_delim"] else csv.QUOTE_NONE
    table = csv.reader(io.StringIO(data.decode(errors="replace"), ""), quoting=quoting)
    expected = [tuple(row[x] for x in columns) for row in table if "".join(row).strip()]
    assert [row for row in found if "".join(row).strip()] == [
        x for x in expected if "".join(x).strip()
    ]
    return "same as Arrow and csv"


def text(draw):
    spaces = [bytes([byte]) for byte in b" \t\n\v\f\r\x08\x0e\x1f\x85\xa0"]
    parts = (draw.choices([*spaces, b"a", b"word"], k=draw.randint(0, 99)) for _ in range(3))
    lines = [damaged(draw, b"".join(x), spaces) for x in parts]
    assert fl.strings.split(lines).to_list() == [line.split() for line in lines]
    alone = [fl.strings.to_hash_bucket_fast(line, 1 << 62) for line in lines]
    assert fl.strings.to_hash_bucket_fast(lines, 1 << 62).tolist() == alone
    return "same"


TARGETS = {
    x.__name__: x for x in (example, sequence_example, written_example, tf_record, csv_file, text)
}
