import dataclasses
import functools
import hashlib
import json
import pickle
import random
import threading
import time
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import feedline as fl
from feedline.tracing.primitives.opaque_calls import BATCHED_CALL, has_guessed_types
from tests.helpers import plain, stream
from tests.tracing.plain_calls import assert_as_called

WORDS = ["to be", "or not", "", "to be, é", "that is the question"] * 3
TABLE = {"to": 1, "be": 2}
GENERATOR = np.random.default_rng(0)


class Span(NamedTuple):
    start: int
    text: str


def rows():
    numbers = np.arange(len(WORDS))
    vectors = np.arange(3.0 * len(WORDS), dtype=np.float32).reshape(-1, 3)
    return fl.Dataset.from_tensor_slices({"text": WORDS, "n": numbers, "v": vectors})


def program_of(dataset):
    return dataset._node.analysis.evaluator.program


@fl.pure
def digest(text):
    return hashlib.md5(text.encode()).hexdigest()


@fl.pure
def codes(text, offset=0):
    return [code + offset for code in text.encode()]


@fl.pure
def summary(row):
    return {"size": len(row["text"]), "parts": (row["v"] * 2, Span(int(row["n"]), row["text"][:2]))}


@fl.pure
def described(*arguments, **options):
    return repr((arguments, options))


@fl.pure
def parsed(text):
    return json.loads(text)


square = fl.pure(lambda n: np.ones((n, n), np.uint8))
words = fl.pure(str.split)
head = fl.pure(lambda vector: vector[:2])
twice = fl.pure(lambda text: (ids := list(text.encode()), ids))


def appending(row):
    ids = codes(row["text"])
    ids.append(0)
    return ids


@pytest.mark.parametrize(
    "function",
    [
        summary,
        appending,
        lambda row: digest(row["text"])[:4].upper(),
        lambda row: codes(row["text"], offset=len(row["text"])) + codes("ab"),
        lambda row: summary(row)["parts"][0] + summary(row)["parts"][1].start,
        lambda row: digest(row["text"]) if row["n"] % 2 else "even",
        lambda row: [digest(word) for word in words(row["text"])],
        lambda row: square(row["n"] % 4),
        lambda row: square(row["n"] % 4 + 1).sum(),
        lambda row: described(row, [row["n"], 1.5], row["text"].split(), table=TABLE, to=float),
        lambda row: described(int(row["n"]), row["v"].tolist(), list(row["v"]), np.arange(2), ()),
        lambda row: int(parsed(f'{{"n": {row["n"]}}}')["n"]) * 2,
    ],
)
def test_a_pure_call_traces_and_gives_what_plain_calls_give(function):
    rows().map(function, vectorize=True)
    assert_as_called(rows(), function)


def changing_a_view(row):
    part = head(row["v"])
    part[0] = -1
    return row["v"]


def changing_an_alias(row):
    ids, labels = twice(row["text"])
    labels.append(-100)
    return ids


@pytest.mark.parametrize(
    "function",
    [
        changing_a_view,
        changing_an_alias,
        lambda row: parsed(str(row["n"])),
        lambda row: described(row["n"], digest, lambda: 0)[:20],
    ],
)
def test_what_a_trace_could_not_follow_is_called_per_element(function):
    assert "per element" in rows().map(function).explain()
    assert_as_called(rows(), function)


def test_a_result_of_unknown_type_names_the_cure():
    with pytest.raises(fl.InvalidArgumentError, match=r"what parsed returns.*output_signature"):
        fl.Dataset.from_tensor_slices(["1"]).map(parsed, vectorize=True)


@pytest.mark.parametrize("odd", [None, 0.5, 2**70, "text", (1, 2), True, np.int32(4), [1]])
def test_a_row_with_a_result_of_another_type_goes_through_the_function(odd):
    look_up = fl.pure(lambda n: odd if n == 11 else int(n))

    def function(row):
        found = look_up(row["n"])
        return row["text"] if found is None else repr(found)

    program = program_of(rows().map(function))
    assert has_guessed_types(program)
    assert program.reads(None) == {0, 1, 2}
    assert_as_called(rows(), function)


def test_a_type_that_is_wrong_for_every_row_costs_few_extra_calls():
    calls = []

    def halved(n):
        calls.append(n)
        return 0 if n < 100 else n / 2

    dataset = fl.Dataset.range(100, 20_100).map(fl.pure(halved), vectorize=True)
    assert plain(dataset) == [n / 2 for n in range(100, 20_100)]
    assert len(calls) < 1.5 * 20_000


def test_a_filter_takes_a_pure_predicate():
    dataset = fl.Dataset.from_tensor_slices(WORDS).filter(fl.pure(lambda x: digest(x) < "8"))
    assert "vectorised" in dataset.explain()
    assert list(dataset) == [word for word in WORDS if digest(word) < "8"]


def test_the_batch_form_gets_a_list_for_each_argument():
    seen = []

    def many(texts, counts, *, end):
        seen.append((texts, counts, end))
        return [text * count + last for text, count, last in zip(texts, counts, end, strict=True)]

    @fl.pure(batched=many)
    def repeated(text, count, *, end):
        return text * count + end

    dataset = rows().map(lambda row: repeated(row["text"], 2, end=str(row["n"])))
    assert list(dataset) == [f"{word}{word}{n}" for n, word in enumerate(WORDS)]
    assert seen == [(WORDS, [2] * 15, [str(n) for n in range(15)])]
    assert BATCHED_CALL in {step.primitive for step in program_of(dataset).steps}


def share(n):
    return 60 // int(n - 9)


@pytest.mark.parametrize(
    "batched",
    [None, lambda ns: list(map(share, ns)), lambda ns: [*map(share, ns), 0], lambda ns: None],
    ids=["none", "right", "too long", "no list"],
)
def test_a_row_that_raises_fails_alone(batched):
    function = fl.pure(share, batched)
    numbers = fl.Dataset.range(40)
    found = stream(numbers.map(function, vectorize=True))
    assert found == stream(numbers.map(function, vectorize=False))
    assert [n for n, outcome in enumerate(found) if outcome[0] == "error"] == [9]


def test_a_declared_result_is_converted_or_checked_in_every_call():
    signature = {"v": fl.TensorSpec([2], np.float32), "ids": list[int], "name": str}

    @fl.pure(output_signature=signature)
    def load(text):
        return {"name": (record := json.loads(text))[0], "ids": record[1], "v": record[2]}

    lines = ['["a", [1], [1, 2]]', '["b", [], [0.5, 2]]', '["c", [1.5], [1, 2]]', '["d", [], [1]]']
    assert load(lines[0])["v"].dtype == np.float32
    with pytest.raises(fl.InvalidArgumentError, match=r"Expected list\[int\], as declared"):
        load(lines[2])

    def function(line):
        record = load(line)
        return record["ids"] + [9], record["v"] / 2, record["name"]

    source = fl.Dataset.from_tensor_slices(lines * 3)
    assert plain(source.map(function, vectorize=True).take(2)) == [
        ([1, 9], [0.5, 1], "a"),
        ([9], [0.25, 1], "b"),
    ]
    assert_as_called(source, function)


def test_a_declared_result_lets_columns_be_pruned_and_needs_no_examples():
    calls = []
    size = fl.pure(lambda text: calls.append(text) or len(text), output_signature=int)
    program = program_of(rows().map(lambda row: size(row["text"]) + 1))
    assert (program.reads(None), calls, has_guessed_types(program)) == ({0}, [], False)


@pytest.mark.parametrize(
    "arguments", [(3,), (len, 3), (len, None, list), (len, None, [int]), (functools.partial,)]
)
def test_wrong_arguments_are_refused(arguments):
    with pytest.raises(TypeError):
        fl.pure(*arguments)


@dataclasses.dataclass
class Scaler:
    scale: int

    def _many(self, numbers):
        return [int(n) * self.scale for n in numbers]

    @fl.pure(batched=_many)
    def scaled(self, number):
        return int(number) * self.scale

    @fl.pure
    def __call__(self, number):
        return self.scaled(number) + 1

    @fl.pure
    @staticmethod
    def negated(number):
        return -int(number)

    def combined(self, number):
        return self.scaled(number) + self.negated(number)


def test_methods_and_callable_objects_may_be_pure():
    scaler = Scaler(3)
    expected = {
        "method": (scaler.scaled, [0, 3, 6]),
        "object": (scaler, [1, 4, 7]),
        "marked object": (fl.pure(scaler), [1, 4, 7]),
        "through self": (scaler.combined, [0, 2, 4]),
        "in a lambda": (lambda n: scaler(n) + scaler.scaled(n), [1, 7, 13]),
        "partial": (functools.partial(Scaler.negated), [0, -1, -2]),
    }
    for name, (function, values) in expected.items():
        assert plain(fl.Dataset.range(3).map(function, vectorize=True)) == values, name


def test_a_later_pass_sees_a_new_result_of_a_call_on_constants():
    scaler = Scaler(2)
    dataset = fl.Dataset.range(50).map(lambda n: n + scaler.scaled(10), vectorize=True)
    assert plain(dataset) == list(range(20, 70))
    scaler.scale = 3
    assert plain(dataset) == list(range(30, 80))


def test_a_wrapper_around_a_pure_function_is_not_taken_for_it():
    @functools.wraps(digest)
    def shouted(text):
        return digest(text).upper()

    assert list(fl.Dataset.from_tensor_slices(WORDS).map(shouted)) == list(map(shouted, WORDS))


def test_a_pure_function_may_call_itself():
    @fl.pure
    def factorial(n):
        return 1 if n < 2 else int(n) * factorial(n - 1)

    assert plain(fl.Dataset.range(5).map(factorial, vectorize=True)) == [1, 1, 2, 6, 24]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + random.random(),
        lambda x: x + np.random.rand(),
        lambda x: x + GENERATOR.random(),
        lambda x: x + fl.random.uniform([]),
        lambda x: x + time.time(),
    ],
)
def test_a_visible_draw_is_an_error(function):
    with pytest.raises(fl.InvalidArgumentError, match=r"marked with fl\.pure.*Draw outside it"):
        fl.pure(function)
    with pytest.raises(fl.InvalidArgumentError, match=r"marked with fl\.pure"):
        list(fl.Dataset.range(3).map(fl.pure(abs, batched=function)))


def test_a_draw_from_a_methods_object_is_an_error_in_each_pipeline():
    class Noise:
        def __init__(self):
            self.generator = np.random.default_rng(0)

        @fl.pure
        def add(self, x):
            return x + self.generator.random()

    noise = Noise()
    for _ in range(2):
        with pytest.raises(fl.InvalidArgumentError, match=r"draws from self\.generator"):
            list(fl.Dataset.range(3).map(lambda x: noise.add(x) * 2))


def test_a_generator_that_is_seeded_by_the_argument_is_no_draw():
    noise = fl.pure(lambda seed: np.random.default_rng(seed).random(2))
    assert_as_called(fl.Dataset.range(9), noise)


def test_pure_functions_travel_to_workers():
    assert pickle.loads(pickle.dumps(digest)) is digest
    offset = 5
    shifted = fl.pure(lambda n: int(n) + offset, lambda ns: [int(n) + offset for n in ns], int)
    dataset = fl.Dataset.range(20).map(
        lambda n: shifted(n) * 2, num_parallel_calls=1, executor="process"
    )
    assert plain(dataset) == [2 * (n + 5) for n in range(20)]


def test_a_cache_is_keyed_by_what_is_wrapped(tmp_path):
    def cached(function):
        values = list(fl.Dataset.range(2).map(function).cache(tmp_path / "cache"))
        return [(x.item(), x.dtype.name) for x in values]

    def adding(offset):
        return lambda n: n + offset

    assert cached(fl.pure(adding(1))) == [(1, "int64"), (2, "int64")]
    files = set(tmp_path.rglob("*.arrow"))
    assert cached(fl.pure(adding(1), batched=lambda ns: [n + 1 for n in ns]))[0] == (1, "int64")
    assert set(tmp_path.rglob("*.arrow")) == files
    with warnings.catch_warnings(action="ignore"):  # The path has another pipeline's data.
        assert cached(fl.pure(adding(2)))[0] == (2, "int64")
        assert cached(fl.pure(adding(1), None, fl.TensorSpec([], np.int8)))[0] == (1, "int8")
        assert [cached(Scaler(n).scaled)[1][0] for n in (2, 3)] == [2, 3]
        assert [cached(Scaler(n))[1][0] for n in (2, 3)] == [3, 4]


def test_a_guessed_type_converts_no_result_and_binds_no_later_stage(tmp_path):
    halved = fl.pure(lambda n: 0 if n < 100 else int(n) / 2)
    numbers = fl.Dataset.range(101, 141, 2)
    retyping = numbers.map(lambda n: (halved(n), 1.5 if n % 4 == 1 else 1))
    assert plain(retyping)[0] == (50.5, 1.5)
    dataset = numbers.map(halved, vectorize=True)
    assert dataset.element_spec == fl.TensorSpec([], np.float64)
    dataset.save(tmp_path / "saved")
    assert plain(fl.Dataset.load(tmp_path / "saved")) == [n / 2 for n in range(101, 141, 2)]
    assert plain(dataset.map(lambda x: x * 2).padded_batch(20)) == [list(range(101, 141, 2))]


def test_a_later_pass_sees_a_change_that_only_the_rewritten_function_read():
    scaler = Scaler(2)
    size = fl.pure(len, lambda texts: list(map(len, texts)), int)
    dataset = fl.Dataset.range(3).map(lambda n: size(f"{n}") * scaler.scaled(1), vectorize=True)
    assert plain(dataset) == [2, 2, 2]
    scaler.scale = 3
    assert plain(dataset) == [3, 3, 3]


def test_the_rows_that_a_batch_form_refuses_are_called_on_the_consumers_thread():
    threads = set()

    def many(numbers):
        if any(n % 1000 == 999 for n in numbers):
            raise ValueError
        return list(map(int, numbers))

    def one(number):
        threads.add(threading.current_thread())
        return int(number)

    numbers = fl.Dataset.range(999, 5000000, 250).map(fl.pure(one, many, int)).take(3000)
    assert plain(numbers.with_options(fl.Options(max_threads=2)))[-1] == 999 + 250 * 2999
    assert threads == {threading.current_thread()}
