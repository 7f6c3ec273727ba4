"""Hypothesis strategies for pipelines, as Python source that builds them.

The source refers to `D`, which is `fl.Dataset` or the reference, and to what `build` provides.
So a failing example can be pasted into a test.
"""

import atexit
import functools
import json
import re
import shutil
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from hypothesis import strategies as st

import feedline as fl
from tests.reference import EXAMPLES, Reference
from tests.wire import example, frames, integers

TABLE = np.arange(10, 16)
SCALAR = fl.TensorSpec((), np.int64)


def fails_sometimes(x):
    return TABLE[x % 7] + x


def breaking(stop):
    def generate():
        yield from range(stop)
        raise OSError("The connection broke.")

    return generate


def to_record(x):
    return {"id": x, "pair": np.stack([x, x * 2]) / 2, "tag": "row"}


def from_record(row):
    return row["id"] + (row["pair"][1] > 3) * (row["tag"] == "row")


TOTAL = fl.experimental.Reducer(
    lambda key: key, lambda total, x: total + x, lambda total: total % 50
)


def guarded(x):
    """It never traces, and reads nothing but its argument."""
    try:
        return 60 // int(x % 8) + 1 // int(x % 13 != 12)
    except ZeroDivisionError:
        if x % 13 == 12:
            raise
        return x


def halved(x):
    """It never traces, and reads a variable outside it."""
    while x > TABLE[0]:
        x //= 2
    return x


def to_chat(x):
    return {"turns": [{"n": int(x), "tags": [None, "a"]} for _ in range(1 + x % 2)], "n": x}


def answered(row):
    """It changes the lists that it is given, which are its own to change."""
    row["turns"].append({"n": 2})
    row["turns"][0]["n"] += 1
    return sum(turn["n"] for turn in row["turns"])


CHATS = [{"turns": [{"n": n}, {"n": 1}][: 1 + n % 2], "n": n} for n in range(40)]


def to_row(x):
    return {"n": x, "half": x / 2, "code": f"row {x}" if x % 3 else "none"}


def by_its_code(row):
    """With no number in the code, a row goes to the function itself, which reads another column."""
    number = re.match(r"[a-z]+( \d+)?", row["code"]).group(1)
    return int(row["half"] * 2) if number is None else int(number) + 1


def checked(row):
    if row["n"] % 7 == 5:
        raise (KeyError if f"{row['half']}" == "0.0" else ValueError)(row["code"])
    return row


def ragged_rows(count):
    lengths = np.arange(count) * 7 % 5
    return fl.Ragged(np.arange(lengths.sum()), np.cumsum([0, *lengths]))


def second_part(dataset, length):
    if isinstance(dataset, fl.Dataset):
        return dataset.split([0.3, 0.7], 1)[1]
    return dataset.part(0.3, 1, 1, length)


def cut(dataset):
    """Marks for the reference where `lanes` cuts a pipeline."""
    return dataset if isinstance(dataset, fl.Dataset) else dataset.cut()


@functools.cache
def scratch():
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return folder


def new_folder():
    return Path(scratch(), uuid.uuid4().hex)


@functools.cache
def written(form, count):
    """`range(count)`, in three files or as a saved dataset."""
    (folder := new_folder()).mkdir()
    if form == "saved":
        fl.Dataset.range(count).save(folder)
        return folder
    for name, numbers in zip("abc", np.split(np.arange(count), [count // 3] * 2), strict=True):
        if form == "parquet":
            pq.write_table(pa.table({"n": numbers}), folder / name, row_group_size=4)
        elif form == "json":
            (folder / name).write_text("".join(f'{{"n": {n}}}\n' for n in numbers))
        elif form == "raw":
            numbers.tofile(folder / name)
        else:
            (folder / name).write_bytes(frames([example(n=integers(n)) for n in numbers.tolist()]))
    if form == "cut":
        (folder / "d").write_bytes(frames([example(n=integers(0))])[:-1])
    return folder / "*"


@functools.cache
def table_file(form, count):
    rows = pa.Table.from_pylist([to_row(n) for n in range(count)])
    write = {"csv": pyarrow.csv.write_csv, "parquet": pq.write_table}.get(form)
    if write is None:
        (path := new_folder()).write_text("".join(f"{json.dumps(x)}\n" for x in rows.to_pylist()))
    else:
        write(rows, path := new_folder())
    return path


TABLES = {
    "csv": lambda path: fl.CsvDataset(path, column_types={"half": np.float64}),
    "parquet": fl.ParquetDataset,
    "json": fl.JsonLinesDataset,
}


def table(dataset_class, form, count):
    """Rows of three columns, of which a reader parses only those that it finds to be needed."""
    if dataset_class is fl.Dataset:
        return TABLES[form](table_file(form, count))
    return dataset_class.range(count).map(to_row)


def parsed(record):
    return fl.io.parse_single_example(record, {"n": fl.io.FixedLenFeature([], np.int64)})["n"]


READERS = {
    "saved": fl.Dataset.load,
    "parquet": lambda path: fl.ParquetDataset(path).map(lambda row: row["n"]),
    "json": lambda path: fl.JsonLinesDataset(path).map(lambda row: row["n"]),
    "raw": lambda path: fl.FixedLengthRecordDataset(path, 8).map(
        lambda record: fl.io.decode_raw(record, np.int64)[0]
    ),
    "examples": lambda path: fl.TFRecordDataset(path).map(parsed),
    "listed": lambda path: (
        fl.Dataset.list_files(path, shuffle=False).flat_map(fl.TFRecordDataset).map(parsed)
    ),
}


def stored(dataset_class, form, count):
    if dataset_class is fl.Dataset:
        return READERS["examples" if form == "cut" else form](written(form, count))
    return dataset_class.cut_short(count) if form == "cut" else dataset_class.range(count)


def build(source, dataset_class, log):
    """The pipeline, whose functions with side effects append to `log`."""

    def counting(stop):
        def generate():
            for value in range(stop):
                log.append(("yield", value))
                yield value
            log.append(("end", stop))

        return generate

    def logged(x):
        log.append(("map", int(x)))
        return 1 // int(x % 9 != 8) + int(x)

    def logged_test(x):
        log.append(("test", int(x)))
        return int(x) % 3 != 1

    names = {"D": dataset_class, "counting": counting, "logged": logged, "logged_test": logged_test}
    dataset = eval(source, globals() | names)
    return dataset.delivering() if dataset_class is Reference else dataset


def formatted(template, *parts):
    return st.builds(template.format, *parts)


def chained(*parts):
    return st.tuples(*parts).map("".join)


def texts(*options):
    return st.sampled_from(options)


lengths = st.integers(0, 40)
sizes = st.integers(1, 12)
counts = st.integers(-1, 25)

sources = st.one_of(
    formatted("D.range({})", lengths),
    formatted("D.range({}, -9, {})", lengths, st.integers(-3, -1)),
    formatted("D.from_tensor_slices(np.arange({})[::-1] * 3)", lengths),
    formatted("D.from_tensors({})", lengths),
    formatted("stored(D, {!r}, {})", texts(*READERS), st.integers(1, 40)),
    formatted(
        "stored(D, {!r}, {}).global_shuffle(1)", texts("saved", "parquet", "raw", "examples"), sizes
    ),
    formatted("D.from_sequence(range({}))", lengths),
    formatted("D.from_sequence(CHATS[:{}]).map(lambda row: row['turns'][-1]['n'])", lengths),
    formatted("D.from_sequence(CHATS[:{}]).repeat(2).map(answered)", lengths),
    formatted(
        "D.from_sequence([[n] * (n % 4) for n in range({})]).map(lambda x: sum(x + [1]))", lengths
    ),
    formatted("D.range({}).map(fails_sometimes).skip(1).global_shuffle(2)", lengths),
    formatted("D.from_sequence(range({})).global_shuffle(0)", lengths),
    formatted("D.range({}).map(logged, num_parallel_calls=2).global_shuffle(0)", lengths),
    formatted("D.counter(3, {}).take({})", st.integers(-2, 2), lengths),
    formatted("D.from_generator(counting({}))", lengths),
    formatted("D.from_generator(breaking({})).repeat({})", st.integers(0, 9), st.integers(1, 3)),
    formatted("second_part(D.from_generator(breaking({})), None)", lengths),
    formatted("stored(D, 'cut', {}).repeat({})", st.integers(1, 9), st.integers(1, 3)),
    formatted("second_part(D.range({0}).map(fails_sometimes), {0})", lengths),
    formatted("second_part(D.from_generator(counting({})), None)", lengths),
    formatted("D.range({}).filter(lambda x: x >= 0).assert_cardinality({}).skip(0)", sizes, sizes),
    formatted("D.from_generator(counting({}), output_signature=SCALAR)", lengths),
)

on_any_elements = st.one_of(
    formatted(".shuffle({}, {}, {})", st.integers(1, 45), st.integers(0, 3), st.booleans()),
    formatted(".shuffle({}, 0)", sizes),
    formatted(".take({})", counts),
    formatted(".skip({})", counts),
    formatted(".repeat({})", st.integers(0, 3)),
    formatted(".repeat().take({})", st.integers(0, 60)),
    st.integers(1, 4).flatmap(lambda n: formatted(f".shard({n}, {{}})", st.integers(0, n - 1))),
    formatted(".prefetch({})", st.integers(-1, 3)),
    texts(".ignore_errors()", ".cache()", ".progress()"),
)
some_on_any = st.lists(on_any_elements, max_size=2).map("".join)
batches = formatted(".batch({}, {})", sizes, st.booleans())

inner_pipelines = texts(
    "D.range(x % 4)",
    "D.range(x, x + x % 5).shuffle(3, 1)",
    "D.range(x, x + 2).map(fails_sometimes)",
    "D.from_generator(counting(int(x) % 3))",
    "D.range(fails_sometimes(x) % 6, 0, -2).repeat(x % 3)",
    "D.from_tensors(x).repeat().take(x % 7).skip(x % 2)",
    "D.from_tensor_slices([x, x + 1, 5]).batch(2).unbatch()",
    "D.range(x % 9).batch(2).map(lambda pair: pair.sum())",
)
keys = texts("lambda x: x % 3", "lambda x: fails_sometimes(x) % 3", "lambda x: logged(x) % 3")
small = st.integers(1, 4)

# Stages from integers to vectors of varying length, and from those back to integers.
to_sequences = st.one_of(
    texts(".map(lambda x: np.arange(int(x) % 6))", ".flat_map(lambda x: D.range(x % 9).batch(4))"),
    formatted(".batch({})", small),
    formatted(
        ".window({}, {}, {}, {}).flat_map(lambda w: w.batch(3))", small, small, small, st.booleans()
    ),
    formatted(".group_by_window({}, lambda key, w: w.batch(3), {})", keys, sizes),
    formatted(".group_by_window({}, lambda key, w: w.batch(4), None, lambda key: key + 1)", keys),
)
packs = formatted(
    ".pack({}, {!r}, open_rows={})", st.integers(2, 9), texts("first_fit", "concat"), small
)
from_sequences = st.one_of(
    texts(".unbatch()", ".flat_map(D.from_tensor_slices)", ".cache(new_folder()).unbatch()"),
    formatted(".interleave(D.from_tensor_slices, {}, {})", small, small),
    formatted(".rebatch({}, {}).unbatch()", texts(3, [1, 4, 2]), st.booleans()),
    formatted(".ragged_batch({}){}.unbatch().unbatch()", small, some_on_any),
    formatted(".padded_batch({}).unbatch().unbatch()", small),
    chained(packs, texts(".map(lambda row: row['tokens'] + row['positions']).unbatch()")),
    formatted(
        ".bucket_by_sequence_length({}, [2, 4], [3, 1, 2], drop_remainder={}).unbatch().unbatch()",
        texts("len", "lambda x: logged(len(x))"),
        st.booleans(),
    ),
)
sequence_sources = formatted("D.from_tensor_slices(ragged_rows({})){}", lengths, some_on_any)
on_rows = st.one_of(
    on_any_elements,
    texts(
        ".filter(lambda row: row['half'] != 2)",
        ".filter(lambda row: row['code'] != 'row 4')",
        ".take_while(lambda row: row['n'] < 30)",
        ".map(checked)",
        ".map(lambda row: {**row, 'half': row['half'] + 1})",
        ".batch(3).unbatch()",
        ".enumerate().map(lambda index, row: row)",
    ),
)
table_sources = chained(
    formatted("table(D, {!r}, {})", texts(*TABLES), st.integers(1, 40)),
    st.lists(on_rows, max_size=3).map("".join),
    texts(
        ".map(lambda row: row['n'])",
        ".map(lambda row: len(row['code']))",
        ".map(by_its_code)",
        ".map(lambda row: logged(row['half'] * 2))",
    ),
)

to_lists = texts(
    ".map(lambda x: [x, x + 1])",
    ".map(lambda x: [int(x), 1, x % 3 == 0])",
    ".map(lambda x: [int(x)] * int(x % 4))",
    ".map(lambda x: list(range(guarded(x) % 5)))",
    ".map(lambda x: [logged(x), 2])",
)
from_lists = texts(
    ".map(lambda items: len(items * 2))",
    ".map(lambda items: int((items + [7])[0]))",
    ".map(lambda items: sum(type(item) is int for item in items))",
    ".filter(lambda items: len(items) != 1).map(lambda items: int(sum(items[1:])))",
)

on_integers = st.one_of(
    on_any_elements,
    texts(
        *EXAMPLES,
        ".map(lambda x: x * 3 % 50)",
        ".map(lambda x: x // 2 if x % 2 else min(x + 7, int(fails_sometimes(x))))",
        ".map(lambda x: f'{x} {x % 3}').map(lambda text: sum(map(int, text.split())))",
        ".map(fails_sometimes)",
        ".map(fails_sometimes, vectorize=False)",
        ".map(logged)",
        ".map(guarded)",
        ".batch(3, collate_fn=lambda rows: np.array([logged(x) for x in rows])).unbatch()",
        ".map(halved)",
        ".filter(lambda x: halved(x) % 3 != 0)",
        ".filter(lambda x: guarded(x) % 3 != 0)",
        ".map(fails_sometimes, num_parallel_calls=2)",
        ".map(fails_sometimes, num_parallel_calls=3, vectorize=False)",
        ".map(logged, num_parallel_calls=-1)",
        ".batch(3, num_parallel_calls=2).unbatch()",
        ".cache(new_folder())",
        ".snapshot(new_folder())",
        ".map(logged, output_signature=SCALAR)",
        ".filter(lambda x: x % 4 != 0)",
        ".filter(lambda x: x > 30)",
        ".filter(lambda x: fails_sometimes(x) % 2 == 0)",
        ".filter(logged_test)",
        ".split([0.4, 0.6], 1, key=lambda x: x // 2)[1]",
        ".split([0.4, 0.6], 1, key=lambda x: fails_sometimes(x))[0]",
        ".take_while(lambda x: fails_sometimes(x) < 40)",
        ".take_while(logged_test)",
        ".map(lambda x: x % 11).unique()",
        ".random_map(lambda x, rng: x + rng.integers(5), 3)",
        ".batch(3).padded_batch(2, [4]).unbatch().unbatch()",
        ".enumerate(2).map(lambda index, x: index + x)",
        ".scan(0, lambda total, x: ((total + x) % 50, total))",
        ".scan((0, 'a'), lambda state, x: ((fails_sometimes(state[0] + x) % 30, 'b'), state[0]))",
    ),
    formatted(".sliding_window({}, {}, {}).unbatch()", *[st.integers(1, 4)] * 3),
    formatted(".flat_map(lambda x: {})", inner_pipelines),
    formatted(
        ".interleave(lambda x: {}, {}, {})", inner_pipelines, st.integers(1, 5), st.integers(1, 3)
    ),
    formatted(
        ".interleave(lambda x: {}, {}, {}, num_parallel_calls=2)", inner_pipelines, small, small
    ),
    chained(batches, some_on_any, texts(".unbatch()", ".map(lambda x: x.sum())")),
    chained(to_sequences, some_on_any, from_sequences),
    formatted(
        ".window({}, {}, 1, False){}.interleave(lambda w: w, {}, 2)",
        small,
        small,
        some_on_any,
        small,
    ),
    formatted(".group_by_reducer({}, TOTAL)", keys),
    formatted(
        ".rejection_resample({}, [1, 2, 3], {}, 1).map(lambda label, x: label + x)",
        keys,
        texts(None, [0.5, 0.25, 0.25]),
    ),
    chained(texts(".map(to_record)"), some_on_any, texts(".map(from_record)")),
    chained(to_lists, some_on_any, from_lists),
    chained(texts(".map(to_chat)"), some_on_any, texts(".map(answered)")),
    chained(texts(".map(to_record)"), batches, some_on_any, texts(".unbatch().map(from_record)")),
)
some_on_integers = st.lists(on_integers, max_size=3).map("".join)


choices = formatted("D.range({}).map(lambda x: x * x % 3)", lengths)


def joined(parts):
    pairs = chained(formatted("D.zip({}, {})", parts, parts), some_on_any)
    return st.one_of(
        chained(pairs, texts(".map(lambda a, b: a * 2 + b)"), some_on_integers),
        formatted("D.choose_from_datasets([{}, {}], {}, {})", parts, parts, choices, st.booleans()),
        formatted("D.sample_from_datasets([{}, {}], [1, 3], 2, {})", parts, parts, st.booleans()),
        chained(formatted("{}.concatenate({})", parts, parts), some_on_integers),
    )


integer_sources = st.one_of(
    *[sources] * 3, table_sources, chained(sequence_sources, from_sequences)
)
integer_pipelines = st.recursive(chained(integer_sources, some_on_integers), joined, max_leaves=3)
on_sequences = st.one_of(
    texts("", ".ragged_batch(3)", ".padded_batch(3)", ".sparse_batch(3, [None])"),
    texts(
        ".padded_batch(3, padding_values=-1, padding_side='left')",
        ".pack(4, 'concat', open_rows=2, padding_values=-1)",
    ),
    packs,
)
endings = st.one_of(
    texts("", ".map(to_record)", ".map(to_chat)"),
    chained(
        texts(".map(lambda x: [x, 2])", ".map(lambda x: [halved(x), 2])"), st.just("") | batches
    ),
    batches,
    chained(texts(".map(to_record)"), batches),
    chained(to_sequences, on_sequences),
)

before_the_cut = chained(
    st.one_of(
        formatted("D.range({})", lengths),
        formatted("D.from_tensor_slices(np.arange({})[::-1] * 3)", lengths),
        formatted("D.from_sequence(range({}))", lengths),
        formatted("stored(D, 'saved', {})", st.integers(1, 40)),
        formatted("stored(D, 'parquet', {}).global_shuffle(1)", sizes),
        formatted("second_part(D.range({0}), {0})", lengths),
    ),
    texts(
        *("", "", ".global_shuffle(2)", ".skip(2)", ".shuffle(5, 1).take(17)", ".shard(2, 1)"),
        ".random_map(lambda x, rng: x + rng.integers(5), 3).global_shuffle(0)",
    ),
)
in_a_lane = st.one_of(
    formatted(".shuffle({}, {}, {})", sizes, st.integers(0, 3), st.booleans()),
    formatted(".repeat({})", st.integers(0, 3)),
    texts(
        *(".ignore_errors()", ".cache()", ".cache(new_folder())", ".prefetch(2)"),
        ".map(lambda x: x * 3 % 50)",
        ".map(fails_sometimes)",
        ".map(guarded)",
        ".map(logged)",
        ".map(halved, num_parallel_calls=2)",
        ".filter(lambda x: x % 4 != 0)",
        ".filter(lambda x: x > 20)",
        ".filter(logged_test)",
        ".random_map(lambda x, rng: x + rng.integers(5), 3)",
        ".batch(3).unbatch()",
        ".batch(3).pack(4, 'concat', open_rows=1).map(lambda row: row['tokens']).unbatch()",
        ".group_by_window(lambda x: x % 3, lambda key, w: w.batch(2), 2).unbatch()",
    ),
    formatted(".interleave(lambda x: {}, {}, 2)", inner_pipelines, small),
)
lane = chained(formatted("cut({})", before_the_cut), st.lists(in_a_lane, max_size=3).map("".join))
lane_pipelines = st.one_of(
    *[lane] * 3,
    formatted("{}.concatenate({})", lane, lane),
    formatted("D.sample_from_datasets([{}, {}], [1, 3], 2, {})", lane, lane, st.booleans()),
)


def has_enough_shards(source):
    try:
        build(source, fl.Dataset, [])
    except fl.InvalidArgumentError as error:
        if "the same rows at the same time" in str(error):
            return False
        raise
    return True


in_lanes = st.one_of(
    formatted("{}.lanes({})", lane_pipelines, st.integers(1, 6)),
    formatted("{}.repeat().lanes({}).take({})", lane_pipelines, st.integers(1, 6), lengths).filter(
        has_enough_shards
    ),
)

pipelines = st.one_of(
    *[chained(integer_pipelines, endings)] * 4,
    chained(sequence_sources, on_sequences),
    chained(in_lanes, some_on_any, endings),
)
options = st.builds(
    fl.Options,
    optimize=st.booleans(),
    debug=texts(False, False, False, True),
    max_threads=texts(1, 3),
    block_bytes=texts(1, 24, 100, 1 << 20),
    external_state=st.just("ignore"),
)
